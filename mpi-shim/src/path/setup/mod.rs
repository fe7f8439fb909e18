//! The two ways to connect a queue pair: through the connection manager, or by datagrams where a
//! rank has no IP address. Each carries a call and its answer, and decides nothing.

mod datagram;
mod mailbox;
mod manager;
mod notice;

pub use datagram::ByDatagram;
pub use manager::ByManager;
pub use notice::{Notice, Setup};
