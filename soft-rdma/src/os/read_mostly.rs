//! A lock for a table that every post reads, and that seldom changes.
//!
//! Each lane reads under a lock of its own, so that threads share no cache line. A writer takes them all.

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use arrayvec::ArrayVec;

use super::lock::{Guard, Lock};
use crate::limits::LANES;

#[repr(align(128))]
struct Line(Lock<()>);

pub struct ReadMostly<T> {
    locks: [Line; LANES],
    /// A bit for each lane that has ever read. It changes under the first lock, which every writer takes.
    readers: AtomicU32,
    value: UnsafeCell<T>,
}

// SAFETY: a writer holds every lock under which anyone may read.
unsafe impl<T: Send + Sync> Sync for ReadMostly<T> {}

pub struct ReadGuard<'a, T> {
    table: &'a ReadMostly<T>,
    _lock: Guard<'a, ()>,
}

pub struct WriteGuard<'a, T> {
    table: &'a ReadMostly<T>,
    _locks: ArrayVec<Guard<'a, ()>, LANES>,
}

impl<T> ReadMostly<T> {
    pub fn new(value: T) -> Self {
        Self {
            locks: std::array::from_fn(|_| Line(Lock::new(()))),
            readers: 1.into(),
            value: value.into(),
        }
    }

    /// A thread holds one guard at a time.
    #[inline(always)]
    pub fn read(&self, lane: usize) -> ReadGuard<'_, T> {
        if self.readers.load(Acquire) >> lane & 1 == 0 {
            self.admit(lane);
        }
        ReadGuard {
            table: self,
            _lock: self.locks[lane].0.lock(),
        }
    }

    #[cold]
    fn admit(&self, lane: usize) {
        let _no_writer = self.locks[0].0.lock();
        self.readers.fetch_or(1 << lane, Release);
    }

    pub fn write(&self) -> WriteGuard<'_, T> {
        let mut locks = ArrayVec::new();
        locks.push(self.locks[0].0.lock_first());
        let others = super::bits(self.readers.load(Acquire) & !1);
        locks.extend(others.map(|lane| self.locks[lane].0.lock_first()));
        WriteGuard {
            table: self,
            _locks: locks,
        }
    }
}

impl<T> Deref for ReadGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a writer would need the guard's lock.
        unsafe { &*self.table.value.get() }
    }
}

impl<T> Deref for WriteGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the guard holds every lock that is in use.
        unsafe { &*self.table.value.get() }
    }
}

impl<T> DerefMut for WriteGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as for `deref`, and the guard is borrowed exclusively.
        unsafe { &mut *self.table.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_lane_reads_a_change_that_is_half_made() {
        let table = &ReadMostly::new([0; 2]);
        std::thread::scope(|scope| {
            for lane in [0, 3, LANES - 1] {
                scope.spawn(move || {
                    for _ in 0..2_000 {
                        let pair = table.read(lane);
                        assert_eq!(pair[0], pair[1]);
                    }
                });
            }
            for _ in 0..200 {
                let mut pair = table.write();
                pair[0] += 1;
                std::thread::yield_now();
                pair[1] += 1;
            }
        });
    }
}
