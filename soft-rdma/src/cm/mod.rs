//! The connection manager, which behaves as Linux's does on RoCE.
//!
//! `manager` holds the endpoints and their event channels, and `protocol` connects and disconnects
//! them. `port` reserves addresses among processes, and finds the device that listens at one.

mod connections;
mod endpoint;
mod manager;
mod message;
mod port;
mod protocol;
#[cfg(test)]
mod tests;

pub use self::connections::Connection;
pub use manager::Manager;
#[cfg(any(test, feature = "fuzzing"))]
pub use message::Message;
