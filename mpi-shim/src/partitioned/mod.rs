//! Partitioned sends and receives.
//!
//! A send greets its receive once, when it is made, and the greetings match as ordinary messages
//! would. From then on the two have a tag of their own. Each run of partitions that is marked ready
//! leaves at once, as one message behind a short one that says where it belongs. The sender never
//! needs to know how the receiver has cut the buffer.

mod assembly;
mod partitions;
mod receive;
mod send;
mod wire;

pub use receive::PartitionedReceive;
pub use send::PartitionedSend;
