//! The path to each peer: its device, its connection, what it can do, and registered memory.
//!
//! This is the only layer that knows devices. It knows nothing of messages, and never calls the
//! layers above during a post or a poll, so either is safe from anywhere.

mod adapter;
mod address;
mod attributes;
mod buffers;
mod connector;
mod devices;
mod directory;
mod fabric;
mod health;
mod hosts;
mod kept;
mod link;
mod memory;
mod monitor;
mod operations;
mod paths;
mod pinned;
mod poster;
mod recording;
mod send_queue;
mod setup;
mod sizes;

pub use attributes::{Atomics, PathAttributes, Survey};
pub use buffers::{Bounce, Registered, Word};
pub use connector::{Connector, Greeter, Greeting};
pub use devices::Devices;
pub use directory::Directory;
pub use health::Health;
pub use hosts::{ByLocality, Hosts, Locality};
pub use link::LinkId;
pub use memory::{Exposure, Memory, Registry, RemoteAddress};
pub use monitor::Monitor;
pub use operations::{Ticket, Verb};
pub use paths::{Arrival, Paths};
pub use poster::Destination;
pub use send_queue::Signal;
pub use sizes::QueueSizes;
