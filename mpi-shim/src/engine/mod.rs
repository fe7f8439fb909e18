//! One rank of a job, shared between threads: start-up, the one lock, waiting and the end.
//!
//! An [`Engine`] has the calls that block. Those that do not are on the [`Core`] behind its lock,
//! which is what handlers, tasks and the predicates of [`Engine::wait_until`] are given. Whoever
//! holds the `Core` must not call the `Engine`.

mod forecast;
mod harness;
mod lock;
mod policy;
mod progress_thread;
mod rank;
mod recording;
mod sleepers;
mod start;
mod stats;
#[cfg(test)]
mod tests;
mod wait;

pub use forecast::{Forecast, check_monitor, forecast};
pub use harness::run_threads;
pub use lock::Guard;
pub use rank::Engine;

pub use crate::base::{
    ContextId, Envelope, Failure, Lent, LentMut, MatchTag, Outcome, RequestId, Result, SendMode,
    WorldRank,
};
pub use crate::mapping::Mapping;
pub use crate::path::{
    Atomics, LinkId, Locality, Memory, PathAttributes, RemoteAddress, Ticket, Verb,
};
pub use crate::protocol::{
    ActiveMessage, Core, Handler, HandlerId, MAX_HEADER, Matched, Task, Unmatched,
};
