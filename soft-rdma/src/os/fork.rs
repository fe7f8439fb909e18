//! Keeps the device out of forked children: a child closes its copies of the device's
//! descriptors, so that it cannot mask its parent's death.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Once;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};

/// One bit per descriptor, up to Linux's default ceiling. A lock would not survive the fork.
static OURS: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];
static WORDS_IN_USE: AtomicUsize = AtomicUsize::new(0);
static GENERATION: AtomicU32 = AtomicU32::new(0);

/// How many forks lie between this process and the one that first used the device.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

extern "C" fn in_child() {
    GENERATION.fetch_add(1, Relaxed);
    super::placement::forget_regions();
    for (index, word) in OURS[..WORDS_IN_USE.load(Relaxed)].iter().enumerate() {
        let bits = word.swap(0, Relaxed);
        for bit in (0..64).filter(|bit| bits >> bit & 1 == 1) {
            // SAFETY: the descriptor's owner is part of an inherited device, which the child
            // neither uses nor drops.
            unsafe { libc::close(index as i32 * 64 + bit) };
        }
    }
}

/// A descriptor that a forked child closes.
#[derive(Debug)]
pub struct Descriptor<T: AsRawFd = OwnedFd>(T);

impl Descriptor {
    /// Takes a new descriptor, and moves it off the standard streams' numbers.
    pub fn new(descriptor: OwnedFd) -> Self {
        Self::of(runtime::streams::lift(descriptor))
    }
}

impl<T: AsRawFd> Descriptor<T> {
    /// Takes something that was opened within [`runtime::streams::avoiding`].
    pub fn of(owner: T) -> Self {
        static REGISTER: Once = Once::new();
        // SAFETY: the handler uses only atomics and `close`, which are safe after a fork.
        REGISTER.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
        let number = owner.as_raw_fd() as usize;
        if let Some(word) = OURS.get(number / 64) {
            WORDS_IN_USE.fetch_max(number / 64 + 1, Relaxed);
            word.fetch_or(1 << (number % 64), Relaxed);
        }
        Self(owner)
    }

    pub fn get_mut(&mut self) -> &mut T {
        &mut self.0
    }

    pub fn raw(&self) -> i32 {
        self.0.as_raw_fd()
    }
}

impl<T: AsRawFd> Drop for Descriptor<T> {
    fn drop(&mut self) {
        let number = self.raw() as usize;
        if let Some(word) = OURS.get(number / 64) {
            word.fetch_and(!(1 << (number % 64)), Relaxed);
        }
    }
}

impl AsFd for Descriptor {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
