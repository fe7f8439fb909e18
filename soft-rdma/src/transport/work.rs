//! Which queue pairs need attention later, so that no step looks at all of them.

use std::collections::VecDeque;

use crossbeam_queue::{ArrayQueue, SegQueue};

use super::network::Route;
use crate::wire::Qpn;

bitflags::bitflags! {
    /// What a queue pair's roles leave for later.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Work: u8 {
        /// It has something to send, which it does before its lock is released.
        const SEND = 1;
        /// It has moved to ERR, and is flushed before its lock is released.
        const FLUSH = 1 << 1;
        /// It owes an acknowledgement that a reply might carry, if one is posted before the next poll.
        const ACK_SOON = 1 << 2;
        /// It owes an acknowledgement that nobody has asked for.
        const ACK_LATER = 1 << 3;
        /// It has a timer to watch.
        const TIMER = 1 << 4;
        /// It has more to send, once its route has room or its turn comes again.
        const ROOM = 1 << 5;
    }
}

/// A queue pair's request to be put on lists.
#[derive(Clone, Copy)]
pub struct Listing {
    pub qp: Qpn,
    pub work: Work,
    /// Where it waits for room.
    pub route: Route,
}

/// The lists of one lane, which belong to whoever is serving it. An entry may outlive its queue pair,
/// and is then passed over.
#[derive(Default)]
pub struct WorkLists {
    pub lane: usize,
    pub acks_soon: VecDeque<Qpn>,
    pub acks_later: VecDeque<Qpn>,
    pub timers: VecDeque<Qpn>,
    /// Those that wait for room on each route, in turn.
    pub blocked: Vec<(Route, VecDeque<Qpn>)>,
}

impl WorkLists {
    pub fn new(lane: usize) -> Self {
        Self {
            lane,
            ..Self::default()
        }
    }

    #[inline]
    pub fn add(&mut self, Listing { qp, work, route }: Listing) {
        for (kind, list) in [
            (Work::ACK_SOON, &mut self.acks_soon),
            (Work::ACK_LATER, &mut self.acks_later),
            (Work::TIMER, &mut self.timers),
        ] {
            if work.contains(kind) {
                list.push_back(qp);
            }
        }
        if work.contains(Work::ROOM) {
            match self.blocked.iter_mut().find(|(known, _)| *known == route) {
                Some((_, queue)) => queue.push_back(qp),
                None => self.blocked.push((route, VecDeque::from([qp]))),
            }
        }
    }
}

/// Carries listings to a lane from the threads that are not serving it.
pub struct Handoff {
    ring: ArrayQueue<Listing>,
    /// It allocates as it goes, so it takes only what the ring cannot.
    overflow: SegQueue<Listing>,
}

impl Default for Handoff {
    fn default() -> Self {
        Self {
            ring: ArrayQueue::new(256),
            overflow: SegQueue::new(),
        }
    }
}

impl Handoff {
    pub fn push(&self, listing: Listing) {
        if let Err(listing) = self.ring.push(listing) {
            self.overflow.push(listing);
        }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.ring.is_empty() && self.overflow.is_empty()
    }

    /// Moves what has been handed over to `lists`.
    #[inline(never)]
    pub fn drain(&self, lists: &mut WorkLists) {
        // Asking first spares the fence of a pop that finds nothing.
        while !self.is_empty()
            && let Some(listing) = self.ring.pop().or_else(|| self.overflow.pop())
        {
            lists.add(listing);
        }
    }
}
