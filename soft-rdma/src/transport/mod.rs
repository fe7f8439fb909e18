//! The InfiniBand transport, as a state machine that owns no socket, thread or clock.
//!
//! A queue pair has three roles, each a type with its own state. The `requester` turns the send
//! queue's requests into packets, the `responder` executes the peer's, and the `completer` takes
//! the responses. They share a `context` of attributes, and send through a [`Network`].

mod card;
mod checks;
mod completer;
mod context;
mod cq;
mod datagram;
mod delivery;
mod intake;
mod modify;
mod network;
mod objects;
mod qp;
mod receive_queue;
mod rejection;
mod replies;
mod requester;
mod responder;
mod send_queue;
mod table;
mod target;
mod timer;
mod work;

pub use checks::{Posted, refuse};
pub use context::AddressHandle;
pub use cq::{CompletionQueue, EventSink, Notifier};
pub use intake::Intake;
pub use network::{Link, Network, Path, Refusal, Remains, Route, Source};
pub use objects::{Objects, check_count};
pub use qp::QpSetup;
pub use receive_queue::SharedQueue;
pub use table::Transport;
pub use target::{DirectTarget, MappedRange};
pub use work::WorkLists;
