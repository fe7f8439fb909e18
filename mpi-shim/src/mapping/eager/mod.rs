//! The eager mappings. Each gives a peer a reliable, ordered stream of small packets.

mod channel;
mod datagram;
mod lanes;
mod pool;
mod send;
mod window;
mod write;

pub use channel::Channel;
