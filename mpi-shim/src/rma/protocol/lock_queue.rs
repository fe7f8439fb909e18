//! The epoch lock that a target keeps for a part: first come, first served.

use std::collections::VecDeque;

use crate::rma::lock::Lock;

pub(super) struct LockQueue<W> {
    /// How the lock is held, and by how many.
    held: Option<(Lock, usize)>,
    waiting: VecDeque<(Lock, W)>,
}

impl<W> LockQueue<W> {
    pub fn new() -> Self {
        Self {
            held: None,
            waiting: VecDeque::new(),
        }
    }

    pub fn request(&mut self, lock: Lock, waiter: W) {
        self.waiting.push_back((lock, waiter));
    }

    pub fn release(&mut self) {
        self.held = self
            .held
            .and_then(|(lock, holders)| (holders > 1).then(|| (lock, holders - 1)));
    }

    pub fn into_waiters(self) -> impl Iterator<Item = W> {
        self.waiting.into_iter().map(|(_, waiter)| waiter)
    }

    /// Gives the lock to the next waiter, if it can have it now.
    pub fn grant(&mut self) -> Option<W> {
        self.held = Some(match (self.held, self.waiting.front()?.0) {
            (None, lock) => (lock, 1),
            (Some((Lock::Shared, holders)), Lock::Shared) => (Lock::Shared, holders + 1),
            _ => return None,
        });
        self.waiting.pop_front().map(|(_, waiter)| waiter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_waiting_writer_is_not_overtaken_by_later_readers() {
        let mut queue = LockQueue::new();
        let locks = [Lock::Shared, Lock::Shared, Lock::Exclusive, Lock::Shared];
        for (waiter, lock) in locks.into_iter().enumerate() {
            queue.request(lock, waiter);
        }
        let mut grants = vec![std::iter::from_fn(|| queue.grant()).collect::<Vec<_>>()];
        for _ in 0..3 {
            queue.release();
            grants.push(std::iter::from_fn(|| queue.grant()).collect());
        }
        assert_eq!(grants, [vec![0, 1], vec![], vec![2], vec![3]]);
    }
}
