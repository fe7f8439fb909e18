//! Which queue pairs need attention, so that no step looks at all of them.

use std::collections::VecDeque;

use super::Route;
use crate::wire::Qpn;

#[derive(Clone, Copy)]
pub enum List {
    /// It has something to send now.
    Ready,
    /// It owes an acknowledgement that a reply might carry, if one is posted before the next poll.
    AckSoon,
    /// It owes an acknowledgement that nobody has asked for.
    AckLater,
    /// It has a timer to watch.
    Timed,
}

/// The lists that one queue pair is on, so that it is on each only once.
#[derive(Default)]
pub struct Listing {
    on: [bool; 4],
    blocked: bool,
}

impl Listing {
    pub fn leave(&mut self, list: List) {
        self.on[list as usize] = false;
    }

    pub fn unblock(&mut self) {
        self.blocked = false;
    }
}

/// An entry may outlive its queue pair, and is then passed over.
#[derive(Default)]
pub struct Agenda {
    lists: [VecDeque<Qpn>; 4],
    /// Those that wait for room on each route, in turn.
    pub blocked: Vec<(Route, VecDeque<Qpn>)>,
}

impl Agenda {
    #[inline]
    pub fn add(&mut self, list: List, qp: Qpn, listing: &mut Listing) {
        if !listing.on[list as usize] {
            listing.on[list as usize] = true;
            self.lists[list as usize].push_back(qp);
        }
    }

    /// The caller must call [`Listing::leave`].
    #[inline]
    pub fn next(&mut self, list: List) -> Option<Qpn> {
        self.lists[list as usize].pop_front()
    }

    #[inline]
    pub fn len(&self, list: List) -> usize {
        self.lists[list as usize].len()
    }

    #[inline]
    pub fn at(&self, list: List, index: usize) -> Qpn {
        self.lists[list as usize][index]
    }

    pub fn block(&mut self, route: Route, qp: Qpn, listing: &mut Listing) {
        if std::mem::replace(&mut listing.blocked, true) {
            return;
        }
        match self.blocked.iter_mut().find(|(known, _)| *known == route) {
            Some((_, queue)) => queue.push_back(qp),
            None => self.blocked.push((route, VecDeque::from([qp]))),
        }
    }
}
