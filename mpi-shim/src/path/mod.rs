//! The path to each peer: its device, its connection, what it can do, and registered memory.
//!
//! This is the only layer that knows devices. It knows nothing of messages, and never calls the
//! layers above during a post or a poll, so either is safe from anywhere.

mod adapter;
mod address;
mod attributes;
mod buffers;
mod completions;
mod connector;
mod destination;
mod devices;
mod directory;
mod fabric;
mod health;
mod hosts;
mod kept;
mod link;
mod links;
mod memory;
mod monitor;
mod one_sided;
mod operations;
mod paths;
mod pending;
mod pinned;
mod poster;
mod recording;
mod send_queue;
mod setup;
mod sizes;
mod tickets;

pub use attributes::{Atomics, PathAttributes, Survey};
pub use buffers::{Bounce, Registered, Word};
pub use completions::Arrival;
pub use connector::{Connector, Greeter, Greeting};
pub use destination::Destination;
pub use devices::Devices;
pub use directory::Directory;
pub use health::Health;
pub use hosts::{ByLocality, Hosts, Locality};
pub use link::LinkId;
pub use memory::{Exposure, Memory, Registry, RemoteAddress};
pub use monitor::Monitor;
pub use one_sided::OneSided;
pub use operations::Verb;
pub use paths::Paths;
pub use send_queue::Signal;
pub use sizes::QueueSizes;
pub use tickets::Ticket;
