//! The lock of a queue, a lane or a table.
//!
//! A mutex releases with an atomic swap, to learn whether anyone sleeps. This lock releases with a
//! plain store and a plain load, which may miss a new sleeper, so sleepers also look again by
//! themselves. A thread that polls takes it back at once, so another thread can ask to go first.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};

use rustix::thread::{Timespec, futex};

const SPINS: u32 = 64;
const NAP: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000,
};

pub struct Lock<T> {
    held: AtomicBool,
    /// A hint, which orders nothing: a caller of [`Self::lock_first`] waits.
    give_way: AtomicBool,
    /// A futex, which is 1 if a thread may be asleep on it.
    has_sleepers: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: `held` lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub struct Guard<'a, T>(&'a Lock<T>);

impl<T> Lock<T> {
    pub fn new(value: T) -> Self {
        Self {
            held: false.into(),
            give_way: false.into(),
            has_sleepers: 0.into(),
            value: value.into(),
        }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        if !self.take_in_turn() {
            self.contend();
        }
        Guard(self)
    }

    #[cold]
    fn contend(&self) {
        self.wait_until(|| !self.is_held() && self.take_in_turn());
    }

    /// A hint, which orders nothing.
    #[inline]
    pub fn is_held(&self) -> bool {
        self.held.load(Relaxed)
    }

    /// Locks ahead of the callers of [`Self::lock`].
    #[inline]
    pub fn lock_first(&self) -> Guard<'_, T> {
        if !self.take() {
            self.wait_until(|| {
                self.give_way.store(true, Relaxed);
                self.take()
            });
            self.give_way.store(false, Relaxed);
        }
        Guard(self)
    }

    #[inline]
    fn take_in_turn(&self) -> bool {
        !self.give_way.load(Relaxed) && self.take()
    }

    #[inline]
    fn take(&self) -> bool {
        // Acquire pairs with the release in `Guard::drop`.
        !self.held.swap(true, Acquire)
    }

    /// Spins, and then sleeps. A yield could give a whole slice to a thread that computes.
    #[cold]
    fn wait_until(&self, mut done: impl FnMut() -> bool) {
        for _ in 0..SPINS {
            if done() {
                return;
            }
            std::hint::spin_loop();
        }
        loop {
            self.has_sleepers.store(1, SeqCst);
            if done() {
                return;
            }
            let _ = futex::wait(&self.has_sleepers, futex::Flags::PRIVATE, 1, Some(&NAP));
        }
    }

    #[cold]
    fn wake_sleepers(&self) {
        self.has_sleepers.store(0, Relaxed);
        let _ = futex::wake(&self.has_sleepers, futex::Flags::PRIVATE, i32::MAX as u32);
    }
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock, and is borrowed exclusively.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.held.store(false, Release);
        if self.0.has_sleepers.load(Relaxed) != 0 {
            self.0.wake_sleepers();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_in_exclude_each_other() {
        let count = Lock::new(0);
        std::thread::scope(|scope| {
            scope.spawn(|| (0..20_000).for_each(|_| *count.lock() += 1));
            (0..2_000).for_each(|_| *count.lock_first() += 1);
        });
        assert_eq!(*count.lock(), 22_000);
    }
}
