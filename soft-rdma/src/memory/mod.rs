//! Registered memory: keys and their checks, the memory that same-host peers reach directly, and
//! the copies and atomics themselves.

mod directory;
mod doorbell;
mod free_list;
mod gate;
pub mod guard;
mod heap;
mod keys;
#[cfg(test)]
mod model;
mod peer;
mod span;
mod stores;
mod window;

use std::sync::atomic;

pub use directory::{Directory, PRIVATE, Published, Terms};
pub use doorbell::Interest;
pub use guard::Fault;
pub use heap::Heap;
pub use keys::{Domain, KeyError, Keys};
pub use peer::{Grant, Hazards, Held, KeptGrant, PeerMemory};
pub use span::{Span, Spans};
pub use stores::{Chooser, Landing, Stores};
pub use window::Binding;

/// The bytes in a cache line.
const LINE: usize = 64;

/// Stands between two SeqCst accesses, where the model needs a fence to keep them in order.
#[inline(always)]
fn after_seq_cst() {}
