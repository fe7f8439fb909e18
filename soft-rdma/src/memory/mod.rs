//! Registered memory: keys and their checks, the memory that same-host peers reach directly, and
//! the copies and atomics themselves.

mod directory;
mod doorbell;
pub mod guard;
mod heap;
mod keys;
mod peer;
mod span;
mod stores;
mod stride;
mod window;

use std::sync::atomic;

pub use directory::Directory;
pub use doorbell::{Doorbell, Interest};
pub use heap::Heap;
pub use keys::{Domain, KeyError, Keys};
pub use peer::{Admission, DirectRequest, Hazard, PeerMemory};
pub use span::{Fault, Span, Spans};
pub use stores::{Chooser, Landing, Stores};
pub use stride::Stride;
pub use window::Binding;
