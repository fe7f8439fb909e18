//! The ways of laying MPI's messages on verbs, one to a file, and the choice among them.

mod eager;
mod packet;
mod plan;
mod rendezvous;

pub use eager::{Carrier, Channel, LINE_PAYLOAD, Payload, Ring};
pub use packet::{Header, Kind, Packet};
pub use plan::{Mapping, Plan, Profile};
pub use rendezvous::{Offer, Transfer, TransferId};
