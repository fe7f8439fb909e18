//! What every layer of the engine uses, and that knows nothing of devices.

mod activity;
mod counters;
mod envelope;
mod failure;
mod lent;
pub mod os;
mod spare;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use activity::Activity;
pub use counters::{Counters, SharedOperations};
pub use envelope::{ContextId, Envelope, MatchTag, Outcome, RequestId, SendMode, WorldRank};
pub use failure::{Failure, Result};
pub use lent::{Lent, LentMut};
pub use spare::Spare;

/// Locks a mutex whose contents no panic leaves half-changed.
pub fn locked<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
