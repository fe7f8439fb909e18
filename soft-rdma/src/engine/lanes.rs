//! The lanes, and which of them a thread serves when it polls.
//!
//! A lane is the queue pairs of some completion queues, with the rings that bring their packets and
//! the lists of their pending work. Threads that poll queues of different lanes share nothing.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

use super::ticker::SharedInstant;
use crate::limits::LANES;
use crate::link::{Links, Rings};
use crate::os::{Lock, bits};
use crate::transport::{Transport, WorkLists};

/// What a thread holds while it serves a lane.
pub struct Served {
    pub rings: Rings,
    pub lists: WorkLists,
}

impl Served {
    /// Sends and receives what can be, and says whether any packet moved.
    #[inline(always)]
    pub fn step(&mut self, links: &Links, transport: &Transport) -> bool {
        transport.send_pending(&mut self.lists)
            | self.rings.receive(links, transport, &mut self.lists)
    }
}

/// Threads that share a lane may lose an update of its counts, which are only hints.
#[repr(align(128))]
pub struct Lane {
    pub served: Lock<Served>,
    polls: AtomicU32,
    /// Since when its polls have found nothing, and nothing has been posted.
    pub idle_since: SharedInstant,
    /// When a poll last looked at its timers.
    pub swept: SharedInstant,
}

impl Lane {
    /// Returns how many there have been.
    #[inline(always)]
    pub fn count_poll(&self) -> u32 {
        let polls = self.polls.load(Relaxed).wrapping_add(1);
        self.polls.store(polls, Relaxed);
        polls
    }
}

pub struct Lanes {
    lanes: [Lane; LANES],
    /// The thread that last polled each, or zero.
    pollers: [AtomicUsize; LANES],
}

impl Lanes {
    pub fn new(rings: [Rings; LANES]) -> Self {
        let mut numbers = 0..;
        let lanes = rings.map(|rings| Lane {
            served: Lock::new(Served {
                rings,
                lists: WorkLists::new(numbers.next().unwrap_or(0)),
            }),
            polls: 0.into(),
            idle_since: SharedInstant::default(),
            swept: SharedInstant::default(),
        });
        Self {
            lanes,
            pollers: Default::default(),
        }
    }

    #[inline(always)]
    pub fn get(&self, lane: usize) -> &Lane {
        &self.lanes[lane % LANES]
    }

    /// The lanes that have a bit in `mask`.
    #[inline(always)]
    pub fn of(&self, mask: u32) -> impl Iterator<Item = &Lane> {
        bits(mask).map(|lane| self.get(lane))
    }

    /// Which of the lanes `in_use` the caller serves when it polls a queue of the lanes `own`: those,
    /// and any that no other thread has polled since it did.
    #[inline(always)]
    pub fn claim(&self, own: u32, in_use: u32) -> u32 {
        if own == in_use {
            own
        } else {
            self.claim_among_threads(own, in_use)
        }
    }

    fn claim_among_threads(&self, own: u32, in_use: u32) -> u32 {
        thread_local!(static MARK: u8 = const { 0 });
        let thread = MARK.with(|mark| std::ptr::from_ref(mark).addr());
        bits(in_use).fold(0, |claimed, lane| {
            let poller = self.pollers[lane].load(Relaxed);
            let takes_over = poller != thread && (poller == 0 || own >> lane & 1 == 1);
            if takes_over {
                self.pollers[lane].store(thread, Relaxed);
            }
            claimed | u32::from(takes_over || poller == thread) << lane
        })
    }

    /// A number that changes with every poll.
    pub fn polls(&self) -> u32 {
        (self.lanes.iter()).fold(0, |sum, lane| sum.wrapping_add(lane.polls.load(Relaxed)))
    }

    /// Whether a thread is serving a lane this instant.
    pub fn is_any_served(&self) -> bool {
        self.lanes.iter().any(|lane| lane.served.is_held())
    }
}
