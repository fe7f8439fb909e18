//! A lock that one call takes and a later call releases, as `ibv_wr_start` and `ibv_start_poll` do.

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// The state of a section of calls that one thread at a time may be in.
#[derive(Default)]
pub struct Section<T> {
    entered: AtomicBool,
    state: UnsafeCell<T>,
}

// SAFETY: the state is reached only by the thread that is in the section. What it holds are
// numbers and the program's pointers, which belong to no thread.
unsafe impl<T> Send for Section<T> {}
// SAFETY: as for `Send`.
unsafe impl<T> Sync for Section<T> {}

impl<T> Section<T> {
    pub fn new(state: T) -> Self {
        Self {
            entered: AtomicBool::new(false),
            state: UnsafeCell::new(state),
        }
    }

    pub fn enter(&self) {
        while self.entered.swap(true, Ordering::Acquire) {
            thread::yield_now();
        }
    }

    pub fn leave(&self) {
        self.entered.store(false, Ordering::Release);
    }

    /// Runs `work` on the state, unless nobody has entered the section.
    ///
    /// # Safety
    ///
    /// No other thread may be in the section, and `work` must not come back here.
    pub unsafe fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        let entered = self.entered.load(Ordering::Relaxed);
        // SAFETY: the caller's promise.
        entered.then(|| work(unsafe { &mut *self.state.get() }))
    }
}
