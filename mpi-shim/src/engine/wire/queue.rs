//! The accounts of a send queue: its free slots, and what to do as its requests complete.

use std::collections::VecDeque;

use verbs::raw::Region;

use super::Bounce;
use crate::engine::Request;
use crate::mapping::TransferId;

/// What waits for a work request.
#[derive(Clone, Copy, Debug)]
pub enum Token {
    /// A one-sided operation.
    Ticket,
    /// A send whose bytes the device reads in place.
    Send(Request),
    /// The READs or WRITEs of a rendezvous.
    Transfer(TransferId),
}

/// A step to take once a work request has completed.
pub enum Finish {
    Return(Bounce),
    CopyOut {
        from: Bounce,
        to: *mut u8,
        len: usize,
    },
    Revoke(Region),
    Report(Token),
}

/// Requests are numbered from 1, and `completed <= signalled <= posted`.
#[derive(Default)]
pub struct SendQueue {
    posted: u64,
    signalled: u64,
    completed: u64,
    /// Zero while the queue pair takes no requests.
    depth: u64,
    /// The most bytes that a request carries inline.
    pub inline: usize,
    /// The last request that reads the application's memory in place.
    pub lent: u64,
    /// The highest request whose completion has been seen, and the READs that it may have overtaken.
    highest: u64,
    overtakable: VecDeque<u64>,
    /// Steps with the request that each waits for, in order.
    pending: VecDeque<(u64, Finish)>,
}

impl SendQueue {
    pub fn open(&mut self, depth: usize, inline: usize) {
        (self.depth, self.inline) = (depth as u64, inline);
    }

    pub fn close(&mut self) {
        self.depth = 0;
    }

    pub fn abandon(&mut self) {
        self.close();
        self.pending.clear();
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.depth != 0
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.posted - self.completed < self.depth
    }

    /// Whether every signalled request has completed.
    #[inline]
    pub fn is_settled(&self) -> bool {
        self.completed == self.signalled
    }

    /// Whether the device may still be reading the application's memory.
    #[inline]
    pub fn is_lending(&self) -> bool {
        self.completed < self.lent
    }

    /// Takes a slot for a request that is signalled at the latest when it ends a run of `every`.
    /// Returns its number, and whether it is signalled.
    #[inline]
    pub fn claim(&mut self, every: u64) -> (u64, bool) {
        self.posted += 1;
        let signal = self.posted - self.signalled >= every.min(self.depth / 4);
        if signal {
            self.signalled = self.posted;
        }
        (self.posted, signal)
    }

    /// Takes a step once everything posted so far has completed.
    #[inline(always)]
    pub fn then(&mut self, finish: Finish) {
        self.pending.push_back((self.posted, finish));
    }

    /// Takes a step once `request`, which has not completed, has.
    pub fn after(&mut self, request: u64, finish: Finish) {
        let place = self.pending.partition_point(|(other, _)| *other <= request);
        self.pending.insert(place, (request, finish));
    }

    /// Notes the completion of the request whose number ends in `low`.
    #[inline]
    pub fn complete(&mut self, low: u32) {
        let request = self.posted - u64::from((self.posted as u32).wrapping_sub(low));
        self.overtakable.pop_front_if(|read| *read == request);
        self.highest = self.highest.max(request);
        let before_read = self.overtakable.front().map_or(u64::MAX, |read| read - 1);
        self.completed = self.highest.min(before_read);
    }

    /// Takes a slot for a READ that only its own completion vouches for. On iWARP a later request
    /// may complete first.
    pub fn claim_overtakable(&mut self) -> (u64, bool) {
        self.overtakable.push_back(self.posted + 1);
        self.claim(1)
    }

    #[inline]
    pub fn next_finished(&mut self) -> Option<Finish> {
        let is_due = |(request, _): &mut (u64, Finish)| *request <= self.completed;
        self.pending.pop_front_if(is_due).map(|(_, finish)| finish)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_completion_that_overtakes_a_read_does_not_finish_it() {
        let mut queue = SendQueue::default();
        queue.open(8, 0);
        let (read, _) = queue.claim_overtakable();
        queue.then(Finish::Report(Token::Ticket));
        let (send, _) = queue.claim(1);
        queue.complete(send as u32);
        assert!(queue.next_finished().is_none());
        queue.complete(read as u32);
        assert!(queue.next_finished().is_some() && queue.is_settled());
    }
}
