//! The two locks that each rank's part of a window has, built from atomic words.
//!
//! The epoch lock is `MPI_Win_lock`'s: a ticket lock, so that nobody starves. The accumulate lock
//! keeps accumulates atomic with each other, and is held for one operation.

use std::mem::offset_of;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use super::words::{Atomic, Words};
use crate::Result;
use crate::engine::Engine;

/// How a passive-target epoch shares its target with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(clippy::exhaustive_enums, reason = "the standard has two")]
pub enum Lock {
    /// With other shared epochs.
    Shared,
    /// With none.
    Exclusive,
}

impl Lock {
    /// What it adds to a ticket word: exclusive locks count in the low half, shared ones above.
    fn weight(self) -> u64 {
        match self {
            Self::Shared => 1 << 32,
            Self::Exclusive => 1,
        }
    }

    /// Whether everyone who drew a ticket earlier, and conflicts with it, has left.
    fn is_due(self, ticket: u64, released: u64) -> bool {
        match self {
            Self::Shared => ticket as u32 == released as u32,
            Self::Exclusive => ticket == released,
        }
    }
}

/// The words of both locks. All zero is unlocked.
#[repr(C, align(64))]
pub(super) struct Control {
    requested: AtomicU64,
    released: AtomicU64,
    accumulating: AtomicU64,
}

impl Control {
    /// Runs `work` under the accumulate lock without calling the engine, as a handler must. Where
    /// accumulates come as messages, only CPUs that need no progress ever hold that lock.
    pub fn while_accumulating(&self, work: impl FnOnce()) {
        let word = &self.accumulating;
        while word.compare_exchange(0, 1, Acquire, Relaxed).is_err() {
            std::thread::yield_now();
        }
        work();
        word.store(0, Release);
    }
}

/// A [`Control`], wherever it is.
#[derive(Clone, Copy)]
pub(super) struct Locks(Words);

impl Locks {
    const REQUESTED: usize = offset_of!(Control, requested);
    const RELEASED: usize = offset_of!(Control, released);
    const ACCUMULATING: usize = offset_of!(Control, accumulating);

    /// # Safety
    /// If `words` is mapped, it is a `Control` for as long as the result is used.
    pub unsafe fn new(words: Words) -> Self {
        Self(words)
    }

    pub fn lock(self, engine: &Engine, lock: Lock) -> Result<()> {
        let mut ticket = 0;
        let draw = Atomic::Add(lock.weight());
        // SAFETY: the word is a field of `Control`; the next operation waits for this one too.
        unsafe { self.0.start(engine, Self::REQUESTED, draw, &raw mut ticket) };
        let mut released = self.run(engine, Self::RELEASED, Atomic::Add(0))?;
        let mut backoff = Backoff::default();
        while !lock.is_due(ticket, released) {
            backoff.pause(engine)?;
            released = self.run(engine, Self::RELEASED, Atomic::Add(0))?;
        }
        Ok(())
    }

    /// Starts to release the epoch lock.
    pub fn unlock(self, engine: &Engine, lock: Lock) {
        self.start(engine, Self::RELEASED, Atomic::Add(lock.weight()));
    }

    /// Runs `work` under the accumulate lock, and starts to release it. A WRITE that `work` leaves
    /// unfinished lands before the release does; a READ might not.
    pub fn while_accumulating(
        self,
        engine: &Engine,
        work: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let swap = |expected, new| Atomic::CompareSwap { expected, new };
        let mut backoff = Backoff::default();
        while self.run(engine, Self::ACCUMULATING, swap(0, 1))? != 0 {
            backoff.pause(engine)?;
        }
        let outcome = work();
        self.start(engine, Self::ACCUMULATING, swap(1, 0));
        outcome
    }

    fn start(self, engine: &Engine, field: usize, atomic: Atomic) {
        // SAFETY: the word is a field of `Control`.
        unsafe { self.0.start(engine, field, atomic, ptr::null_mut()) };
    }

    fn run(self, engine: &Engine, field: usize, atomic: Atomic) -> Result<u64> {
        // SAFETY: the word is a field of `Control`.
        unsafe { self.0.run(engine, field, atomic) }
    }
}

/// Waits ever more politely for a word that changes with no notice.
#[derive(Default)]
struct Backoff {
    tries: u32,
}

impl Backoff {
    const SPINS: u32 = 8;
    const YIELDS: u32 = 2000;
    const NAP: Duration = Duration::from_micros(50);

    fn pause(&mut self, engine: &Engine) -> Result<()> {
        self.tries = self.tries.saturating_add(1);
        match self.tries {
            tries if tries <= Self::SPINS => std::hint::spin_loop(),
            tries if tries <= Self::YIELDS => std::thread::yield_now(),
            _ => std::thread::sleep(Self::NAP),
        }
        Ok(engine.progress()?)
    }
}

#[cfg(test)]
mod tests {
    use super::Lock::{Exclusive, Shared};

    #[test]
    fn tickets_keep_their_order_when_the_counts_wrap() {
        for start in [0, u64::from(u32::MAX), u64::MAX, u64::MAX << 32] {
            let after = |locks: &[super::Lock]| {
                let weights = locks.iter().map(|lock| lock.weight());
                weights.fold(start, u64::wrapping_add)
            };
            assert!(Shared.is_due(after(&[Shared]), start));
            assert!(!Exclusive.is_due(after(&[Shared]), start));
            assert!(Exclusive.is_due(after(&[Shared]), after(&[Shared])));
            let queue = after(&[Shared, Exclusive]);
            assert!(!Shared.is_due(queue, after(&[Shared])));
            assert!(Shared.is_due(queue, queue));
        }
    }
}
