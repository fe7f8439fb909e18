//! The conformance suite.

#[cfg(feature = "rdma-sys")]
mod rdma_sys_layouts;
