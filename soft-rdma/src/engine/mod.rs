//! Drives the transport and the links, from the program's threads or from the background thread.
//!
//! `progress` is what a post and a poll do, and `background` what the thread does; `presence` and
//! `ticker` decide between them. Locks are taken in this order: the registry, the control plane, the
//! sockets' input, a lane, a queue pair, a shared receive queue, the key table, a completion queue,
//! the presence, the fabric, a ring.

mod background;
mod card;
mod control;
mod events;
mod fault_plan;
mod lanes;
mod presence;
mod progress;
mod regions;
mod registry;
mod state;
mod ticker;

pub use self::background::{BackgroundThread, without_signals};
pub use self::events::{AsyncEvents, Owner};
pub use self::regions::Extent;
pub use self::registry::Registry;
pub use self::state::{ControlPlane, Engine};
