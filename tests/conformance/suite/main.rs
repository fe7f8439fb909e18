//! The conformance suite: cases written once against the safe API, which every device must pass.
//!
//! In a case, A is the requester and B the responder. `docs/testing.md` says how to run the cases
//! on a device of your own.

mod card;
mod cases {
    mod atomics;
    mod connections;
    mod datagrams;
    mod devices;
    mod faults;
    mod notification;
    mod ordering;
    mod prepared_targets;
    mod processes;
    mod queues;
    mod shared_receives;
    mod states;
    mod transfers;
    mod unreliable_connected;
    mod windows;
}
mod models;
mod outcome;
#[cfg(feature = "rdma-sys")]
mod rdma_sys_layouts;
mod rig;
mod stock_programs;
mod subject;
mod targets;
