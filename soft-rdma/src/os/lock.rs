//! The device's one lock.
//!
//! A mutex releases with an atomic swap, to learn whether anyone sleeps. This lock releases with a
//! plain store and a plain load, which may miss a new sleeper, so sleepers also look again by
//! themselves. A thread that polls takes it back at once, so the background thread can ask to go
//! first.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

use rustix::thread::{Timespec, futex};

const SPINS: u32 = 64;
const NAP: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000,
};

pub struct Lock<T> {
    held: AtomicBool,
    /// Hints, which order nothing: the background thread waits, or another thread does.
    give_way: AtomicBool,
    is_wanted: AtomicBool,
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
            is_wanted: false.into(),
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
        self.wait_until(|| {
            self.is_wanted.store(true, Relaxed);
            !self.held.load(Relaxed) && self.take_in_turn()
        });
        self.is_wanted.store(false, Relaxed);
    }

    /// Whether a caller of [`Self::lock`] is waiting.
    pub fn is_wanted(&self) -> bool {
        self.is_wanted.load(Relaxed)
    }

    /// Locks ahead of the callers of [`Self::lock`].
    pub fn lock_first(&self) -> Guard<'_, T> {
        self.give_way.store(true, Relaxed);
        self.wait_until(|| self.take());
        self.give_way.store(false, Relaxed);
        Guard(self)
    }

    /// Gives up after `patience`, for callers whose own thread may hold the lock.
    pub fn lock_within(&self, patience: Duration) -> Option<Guard<'_, T>> {
        let (start, mut taken) = (std::time::Instant::now(), false);
        self.wait_until(|| {
            taken = self.take();
            taken || start.elapsed() > patience
        });
        taken.then(|| Guard(self))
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

    #[test]
    fn giving_up_leaves_the_lock_with_its_holder() {
        let lock = Lock::new(());
        let _held = lock.lock();
        assert!(lock.lock_within(Duration::from_millis(1)).is_none());
        assert!(lock.lock_within(Duration::from_millis(1)).is_none());
    }
}
