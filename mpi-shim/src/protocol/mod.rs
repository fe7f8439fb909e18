//! Point to point: matching, requests, eager against rendezvous, flow control and active messages.
//! It knows world ranks, contexts, tags and contiguous memory, and nothing of queue pairs.

mod active;
mod core;
mod flow;
mod matching;
mod messages;
mod reassembly;
mod requests;
mod tagged;

pub use self::core::{Core, Handler, Round, Task, stopping_on_panic};
pub use active::{ActiveMessage, HandlerId, MAX_HEADER};
#[cfg(test)]
pub use flow::UNEXPECTED_LIMIT;
pub use requests::Unmatched;
pub use tagged::Matched;
