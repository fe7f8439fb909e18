//! The ways of laying messages on verbs, one to a file, and the choice among them. This layer knows
//! paths by what they can do, and nothing of matching or of MPI's objects.

mod eager;
mod laps;
pub mod nudge;
mod outbox;
mod packet;
mod plan;
mod rendezvous;
mod sizes;
mod transport;
mod wishes;

pub use eager::Channel;
pub use outbox::{Outbox, Payload};
pub use packet::{Header, Kind, Packet};
pub use plan::{Mapping, Plan};
pub use rendezvous::{Offer, TransferId};
pub use transport::Transport;
pub use wishes::Wishes;
