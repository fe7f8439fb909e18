//! Point to point: matching, requests, eager against rendezvous, flow control and active messages.
//! It knows world ranks, contexts, tags and contiguous memory, and nothing of queue pairs.

mod active;
mod core;
mod delivery;
mod flow;
mod handlers;
mod matching;
mod messages;
mod reassembly;
mod requests;
mod round;
mod tagged;
mod tasks;

pub use self::core::{Core, Handler, Task, stopping_on_panic};
pub use active::{ActiveMessage, HandlerId, MAX_HEADER};
pub use delivery::report_stall;
#[cfg(test)]
pub use flow::UNEXPECTED_LIMIT;
pub use requests::Unmatched;
pub use round::Round;
pub use tagged::Matched;
