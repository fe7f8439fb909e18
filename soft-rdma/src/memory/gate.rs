//! The handshake by which an owner takes its memory back from peers that use it directly.
//!
//! A requester raises a hazard and then reads the epochs; the owner advances an epoch and then reads
//! the hazards. All four are SeqCst, so the requester sees the change or the owner sees it inside.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::atomic::AtomicU64;

/// Says who may use a queue pair or a key. All zeros is closed.
#[derive(Default)]
#[repr(C)]
pub struct Gate {
    terms: AtomicU64,
    /// Counts closings, so that terms that come back after one are not taken for the old ones.
    epoch: AtomicU64,
}

/// A gate as it was once seen.
#[derive(Clone, Copy)]
pub struct Seen<'a> {
    gate: &'a Gate,
    epoch: u64,
}

/// The gates of a key and of a connection, as they were once seen.
#[derive(Clone, Copy)]
pub struct Gates<'a>(pub [Seen<'a>; 2]);

impl Gates<'_> {
    /// Whether neither has been closed since, not even during this thread's loads so far.
    pub fn are_unchanged(&self) -> bool {
        super::atomic::fence(SeqCst);
        self.0.iter().all(Seen::holds)
    }
}

impl Seen<'_> {
    #[inline(always)]
    fn holds(&self) -> bool {
        self.gate.epoch.load(SeqCst) == self.epoch
    }
}

impl Gate {
    /// Opens a closed gate. Whoever reads `terms` also sees what was stored before.
    pub fn open(&self, terms: u64) {
        self.terms.store(terms, Release);
    }

    /// Says whether it was open. If so, the hazards must be waited out before the memory is reused.
    pub fn close(&self) -> bool {
        let was_open = self.terms.load(Relaxed) != 0;
        if was_open {
            self.terms.store(0, Relaxed);
            self.epoch.fetch_add(1, SeqCst);
            // Whoever reads what is stored after this, with no hazard, also finds the gate changed.
            super::atomic::fence(Release);
        }
        was_open
    }

    /// Its terms. They, and whatever is acquired after them, hold for as long as the epoch does.
    #[inline(always)]
    pub fn read(&self) -> (u64, Seen<'_>) {
        let epoch = self.epoch.load(Acquire);
        (self.terms.load(Acquire), Seen { gate: self, epoch })
    }
}

/// Names what a requester is using this instant, or is zero.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Hazard(AtomicU64);

/// A hazard that stays raised until this is dropped.
pub struct Raised<'a>(&'a Hazard);

impl Hazard {
    /// Raises it with `name`, unless another thread has it or one of `gates` has been closed.
    #[inline(always)]
    pub fn raise(&self, name: u64, gates: &[Seen<'_>; 2]) -> Option<Raised<'_>> {
        self.0.compare_exchange(0, name, SeqCst, Relaxed).ok()?;
        let raised = Raised(self);
        super::after_seq_cst();
        (gates[0].holds() && gates[1].holds()).then_some(raised)
    }

    pub fn name(&self) -> u64 {
        super::after_seq_cst();
        self.0.load(SeqCst)
    }
}

impl Drop for Raised<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // Release: an owner that sees the hazard gone also sees everything that was written.
        self.0.0.store(0, Release);
    }
}
