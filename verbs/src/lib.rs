//! Safe RDMA verbs, on InfiniBand, RoCE and iWARP cards and on the software device `soft0`.
#[allow(dead_code)]
mod hardware;
