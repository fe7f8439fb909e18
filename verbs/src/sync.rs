//! Locks, and the numbers that name objects.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The lock of a work queue. It costs one atomic read-modify-write where a mutex costs two, is
/// held only across one post, and yields the core while it waits.
pub(crate) type SpinLock<T> = spin::mutex::SpinMutex<T, spin::relax::Yield>;
pub(crate) type SpinGuard<'a, T> = spin::mutex::SpinMutexGuard<'a, T>;

/// No lock here is held across the caller's code, so a poisoned one guards nothing half-done.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// How many bits [`unique_id`] may use.
pub(crate) const ID_BITS: u32 = 42;

/// A number, never 0, that no other object in this process has had.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let id = NEXT.fetch_add(1, Relaxed);
    assert!(id >> ID_BITS == 0, "the process has made 2^42 objects");
    id
}
