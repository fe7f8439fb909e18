//! The two locks that each rank's part of a window has, built from atomic words.
//!
//! The epoch lock is `MPI_Win_lock`'s: a ticket lock, so that nobody starves. The accumulate lock
//! keeps accumulates atomic with each other, and is held for one operation.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use super::atomics::{Atomic, AtomicMemory};
use crate::engine::Engine;
use crate::error::{Class, Error, Result};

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
    /// Every mapped operation reads the next field, so it is kept out of the locks' cache line.
    _gap: [AtomicU64; 5],
    /// Whether the owner has dropped its window.
    is_withdrawn: AtomicBool,
}

impl Control {
    #[inline(always)]
    pub fn try_lock_accumulates(&self) -> bool {
        self.accumulating.swap(1, Acquire) == 0
    }

    #[inline(always)]
    pub fn unlock_accumulates(&self) {
        self.accumulating.store(0, Release);
    }

    #[inline(always)]
    pub fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Relaxed)
    }

    pub fn withdraw(&self) {
        self.is_withdrawn.store(true, Relaxed);
    }
}

/// The error of an operation on a part whose owner has dropped its window.
#[cold]
pub(super) fn withdrawn() -> Error {
    Error::new(Class::Win, "the target has freed the window")
}

/// A [`Control`], wherever it is.
#[derive(Clone, Copy)]
pub(super) struct Locks<'m>(pub AtomicMemory<'m>);

impl Locks<'_> {
    const REQUESTED: usize = offset_of!(Control, requested);
    const RELEASED: usize = offset_of!(Control, released);
    const ACCUMULATING: usize = offset_of!(Control, accumulating);

    /// Waits for the epoch lock, for as long as `check` passes.
    pub fn lock(self, engine: &Engine, lock: Lock, check: impl Fn() -> Result<()>) -> Result<()> {
        let draw = (Self::REQUESTED, Atomic::FetchAdd(lock.weight()));
        let look = (Self::RELEASED, Atomic::FetchAdd(0));
        let [ticket, mut released] = self.0.run(engine, [draw, look])?;
        let mut backoff = Backoff::default();
        while !lock.is_due(ticket, released) {
            check()?;
            backoff.pause(engine)?;
            [released] = self.0.run(engine, [look])?;
        }
        Ok(())
    }

    /// Starts to release the epoch lock.
    pub fn unlock(self, engine: &Engine, lock: Lock) {
        self.0.start(
            engine,
            Self::RELEASED,
            Atomic::FetchAdd(lock.weight()),
            None,
        );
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
        while self.0.run(engine, [(Self::ACCUMULATING, swap(0, 1))])? != [0] {
            backoff.pause(engine)?;
        }
        drop(backoff);
        let outcome = work();
        self.0.start(engine, Self::ACCUMULATING, swap(1, 0), None);
        outcome
    }
}

/// Waits ever more politely for a word that changes with no event.
#[derive(Default)]
pub(super) struct Backoff {
    tries: u32,
    /// From the first pause on.
    retrying: Option<record::Section>,
}

impl Backoff {
    const SPINS: u32 = 8;
    const YIELDS: u32 = 2000;
    const NAP: Duration = Duration::from_micros(50);

    #[cold]
    pub fn pause(&mut self, engine: &Engine) -> Result<()> {
        if self.tries == 0 {
            self.retrying = engine.recorder().retrying();
        }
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
