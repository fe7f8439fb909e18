//! When a device wants its same-host peers to wake it, and whether one has.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::atomic::{AtomicBool, AtomicU32, fence};

bitflags::bitflags! {
    /// Kinds of packet, by who may be waiting for them.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Interest: u32 {
        /// Every packet: the receiver may sleep on a completion event.
        const ANY = 1;
        /// The packet may make a solicited or failed completion.
        const SOLICITED = 1 << 1;
        /// Someone waits for it whether or not the receiver ever calls the library again.
        const SERVICE = 1 << 2;
    }
}

#[derive(Default)]
#[repr(C, align(128))]
struct Line<T>(T);

#[derive(Default)]
#[repr(C)]
pub struct Doorbell {
    interest: Line<AtomicU32>,
    rung: Line<AtomicBool>,
    /// A bit for each lane whose rings the owner reads.
    lanes: Line<AtomicU32>,
}

impl Doorbell {
    /// Relaxed: a peer learns of a queue pair of the lane only later.
    pub fn open_lane(&self, lane: usize) {
        self.lanes.0.fetch_or(1 << lane, Relaxed);
    }

    #[inline(always)]
    pub fn lanes(&self) -> u32 {
        self.lanes.0.load(Relaxed)
    }

    /// The lane whose ring takes the packets for `lane`: the first, if that has had no queue pair.
    #[inline(always)]
    pub fn served_lane(&self, lane: usize) -> usize {
        if self.lanes() >> lane & 1 == 1 {
            lane
        } else {
            0
        }
    }

    /// Says which packets should wake the owner. The owner must look at its rings afterwards: the
    /// fence pairs with the one in [`Self::should_ring`], so one side sees the other's store.
    pub fn set_interest(&self, interest: Interest) {
        self.interest.0.store(interest.bits(), Relaxed);
        fence(SeqCst);
    }

    /// Whether a sender that has just published packets of these `kinds` must ring the bell.
    #[inline]
    pub fn should_ring(&self, kinds: Interest) -> bool {
        fence(SeqCst);
        self.interest.0.load(Relaxed) & kinds.bits() != 0 && self.claim_ring()
    }

    /// Whether the caller is the first to ring since the owner last answered.
    pub fn claim_ring(&self) -> bool {
        let rung = &self.rung.0;
        !rung.load(SeqCst) && !rung.swap(true, SeqCst)
    }

    /// Lets peers ring again. The owner must look at its rings afterwards.
    pub fn answer_ring(&self) {
        self.rung.0.store(false, Relaxed);
        fence(SeqCst);
    }
}
