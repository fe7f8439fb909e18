//! One-sided operations as active messages. The `origin` sends a request, and the `target`, or its
//! server, runs it and perhaps replies.
//!
//! Each origin's requests run in order, so one reply vouches for all earlier requests.

pub(super) mod header;
mod lock_queue;
pub(super) mod origin;
pub(super) mod target;
