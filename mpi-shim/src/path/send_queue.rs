//! The accounts of a send queue: its free slots, and what to do as its requests complete.

use std::collections::VecDeque;

/// The longest run of requests that may end in the next one, if only the last is to be signalled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    Always = 1,
    /// Often enough that an idle link holds few bounce buffers.
    Often = 4,
    /// As seldom as the queue's depth allows.
    Seldom = 1 << 30,
}

/// Requests are numbered from 1, and `completed <= signalled <= posted`.
pub struct SendQueue<Step> {
    posted: u64,
    signalled: u64,
    completed: u64,
    /// Zero while the queue pair takes no requests.
    depth: u64,
    /// The highest request whose completion has been seen, and the READs that it may have overtaken.
    highest: u64,
    overtakable: VecDeque<u64>,
    /// Steps with the request that each waits for, in order.
    pending: VecDeque<(u64, Step)>,
}

impl<Step> Default for SendQueue<Step> {
    fn default() -> Self {
        Self {
            posted: 0,
            signalled: 0,
            completed: 0,
            depth: 0,
            highest: 0,
            overtakable: VecDeque::new(),
            pending: VecDeque::new(),
        }
    }
}

impl<Step> SendQueue<Step> {
    pub fn open(&mut self, depth: usize) {
        self.depth = depth as u64;
    }

    pub fn close(&mut self) {
        self.depth = 0;
    }

    /// The steps that will never be taken, now that the queue pair is gone.
    pub fn abandon(&mut self) -> impl Iterator<Item = Step> {
        self.close();
        self.pending.drain(..).map(|(_, step)| step)
    }

    #[inline]
    pub fn is_open(&self) -> bool {
        self.depth != 0
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.posted == self.completed
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.posted - self.completed < self.depth
    }

    /// The low half of the next request's number, and whether it is to be signalled.
    #[inline]
    pub fn next(&self, signal: Signal) -> (u32, bool) {
        let run = self.posted + 1 - self.signalled;
        let is_signalled = run >= (signal as u64).min(self.depth / 4);
        ((self.posted + 1) as u32, is_signalled)
    }

    /// Takes a slot for the request that [`Self::next`] described.
    #[inline]
    pub fn note_posted(&mut self, is_signalled: bool) {
        self.posted += 1;
        if is_signalled {
            self.signalled = self.posted;
        }
    }

    /// Notes that only its own completion vouches for the last request. On iWARP a later one may
    /// complete before a READ.
    pub fn note_overtakable(&mut self) {
        self.overtakable.push_back(self.posted);
    }

    /// Takes a step once everything posted so far has completed.
    #[inline]
    pub fn after_posted(&mut self, step: Step) {
        self.pending.push_back((self.posted, step));
    }

    /// Takes a step once every signalled request has completed, as they may have already.
    #[inline]
    pub fn after_signalled(&mut self, step: Step) {
        let is_later = |(request, _): &&(u64, Step)| *request > self.signalled;
        let later = self.pending.iter().rev().take_while(is_later).count();
        let place = self.pending.len() - later;
        self.pending.insert(place, (self.signalled, step));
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

    #[inline]
    pub fn next_due(&mut self) -> Option<Step> {
        let is_due = |(request, _): &mut (u64, Step)| *request <= self.completed;
        self.pending.pop_front_if(is_due).map(|(_, step)| step)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post(queue: &mut SendQueue<&str>, signal: Signal) -> u32 {
        let (number, is_signalled) = queue.next(signal);
        queue.note_posted(is_signalled);
        number
    }

    #[test]
    fn a_completion_that_overtakes_a_read_does_not_finish_it() {
        let mut queue = SendQueue::default();
        queue.open(8);
        let read = post(&mut queue, Signal::Always);
        queue.note_overtakable();
        queue.after_signalled("read");
        let send = post(&mut queue, Signal::Always);
        queue.complete(send);
        assert_eq!(queue.next_due(), None);
        queue.complete(read);
        assert_eq!(queue.next_due(), Some("read"));
        assert_eq!(queue.completed, queue.signalled);
    }

    #[test]
    fn a_step_does_not_wait_for_a_request_that_will_never_be_reported() {
        let mut queue = SendQueue::default();
        queue.open(64);
        post(&mut queue, Signal::Seldom);
        queue.after_posted("bounce");
        queue.after_signalled("done at once");
        assert_eq!(queue.next_due(), Some("done at once"));
        assert_eq!(queue.next_due(), None);
    }
}
