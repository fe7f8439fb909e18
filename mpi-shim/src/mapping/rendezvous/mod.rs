//! The rendezvous mappings. The sender offers a message, and its bytes move once a receive has
//! matched it. Either side falls back to `copy` if it cannot register its buffer.

mod copy;
mod read;
mod transfer;
mod transfers;
mod write;

pub use transfer::{Offer, TransferId};
pub use transfers::Transfers;
