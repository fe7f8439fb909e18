//! The engine's one lock.
//!
//! A waiting thread keeps it while it spins, and gives way when another thread wants it. So it
//! costs one atomic swap for each call and not for each round, and is released by a plain store.

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use super::policy::SPIN;
use super::sleepers::{Descriptors, Sleepers};
use crate::protocol::Core;

pub(super) struct Lock {
    is_held: AtomicBool,
    /// How many threads wait for it. Only a hint, which orders nothing.
    wanted: AtomicU32,
    core: UnsafeCell<Core>,
    sleepers: UnsafeCell<Sleepers>,
    pub descriptors: Descriptors,
}

// SAFETY: `is_held` lets one thread at a time reach the core and the sleepers, which are `Send`.
unsafe impl Sync for Lock {}

/// The lock, held.
pub struct Guard<'a>(&'a Lock, PhantomData<&'a mut Core>);

impl Lock {
    pub fn new(core: Core, descriptors: Descriptors) -> Self {
        Self {
            is_held: false.into(),
            wanted: 0.into(),
            core: core.into(),
            sleepers: Sleepers::default().into(),
            descriptors,
        }
    }

    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        self.acquire();
        Guard(self, PhantomData)
    }

    pub fn try_lock(&self) -> Option<Guard<'_>> {
        (!self.is_held.load(Relaxed) && self.take()).then(|| Guard(self, PhantomData))
    }

    #[inline]
    fn acquire(&self) {
        if !self.take() {
            self.contend();
        }
    }

    #[inline]
    fn take(&self) -> bool {
        // Acquire pairs with the store in `Guard::release`.
        !self.is_held.swap(true, Acquire)
    }

    #[cold]
    fn contend(&self) {
        assert!(
            !Core::is_calling(self.core.get()),
            "a handler or a reduction made an MPI call, which would wait for ever"
        );
        self.wanted.fetch_add(1, Relaxed);
        let mut tries = 0u32;
        while self.is_held.load(Relaxed) || !self.take() {
            tries = tries.saturating_add(1);
            match tries {
                ..128 => std::hint::spin_loop(),
                128..144 => std::thread::yield_now(),
                _ => std::thread::sleep(SPIN / 2),
            }
        }
        self.wanted.fetch_sub(1, Relaxed);
    }
}

impl<'a> Guard<'a> {
    #[inline]
    pub(super) fn is_wanted(&self) -> bool {
        self.0.wanted.load(Relaxed) != 0
    }

    #[inline]
    pub(super) fn descriptors(&self) -> &'a Descriptors {
        &self.0.descriptors
    }

    #[inline]
    pub(super) fn sleepers(&mut self) -> &mut Sleepers {
        self.parts().1
    }

    /// Runs `pause`, which must not panic, without the lock.
    pub(super) fn unlocked<T>(&mut self, pause: impl FnOnce() -> T) -> T {
        self.release();
        let outcome = pause();
        self.0.acquire();
        outcome
    }

    /// Lets a thread that wants the lock have it first.
    pub(super) fn give_way(&mut self) {
        let lock = self.0;
        self.unlocked(|| {
            while lock.wanted.load(Relaxed) != 0 && !lock.is_held.load(Relaxed) {
                std::thread::yield_now();
            }
        });
    }

    #[inline(always)]
    fn parts(&mut self) -> (&mut Core, &mut Sleepers) {
        // SAFETY: the guard holds the lock, and is borrowed exclusively.
        unsafe { (&mut *self.0.core.get(), &mut *self.0.sleepers.get()) }
    }

    #[inline(always)]
    fn release(&mut self) {
        let (descriptors, (core, sleepers)) = (self.descriptors(), self.parts());
        if core.activity().may_need_waking {
            sleepers.wake(core, descriptors);
        }
        self.0.is_held.store(false, Release);
    }
}

impl Deref for Guard<'_> {
    type Target = Core;

    #[inline(always)]
    fn deref(&self) -> &Core {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.0.core.get() }
    }
}

impl DerefMut for Guard<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Core {
        self.parts().0
    }
}

impl Drop for Guard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.release();
    }
}
