//! The ways in which an operation reaches a part of a window: one for each value of `FARSIDE_RMA`.
//!
//! Here the two sides of an operation are equally long, and not empty.

pub(super) mod message;
pub(super) mod native;
pub(super) mod server;
pub(super) mod shared;
