//! What every layer of the engine uses, and that knows nothing of devices.

mod lent;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use lent::{Lent, LentMut};

/// Locks a mutex whose contents no panic leaves half-changed.
pub(crate) fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
