//! A poller's private cache of the work queues that complete into its queue.

use std::sync::Arc;

use crate::ledger::WorkQueue;

/// How many places each work queue may cost before two must share one.
const SPARSENESS: usize = 64;

/// Work queues by the low bits of their ids. Its length is a power of two. One that has been
/// destroyed holds no memory, and stays until another takes its place.
pub(super) struct Routes(Box<[Option<Arc<WorkQueue>>]>);

impl Routes {
    pub fn new() -> Self {
        Self([None].into())
    }

    #[inline(always)]
    pub fn get(&self, id: u64) -> Option<&WorkQueue> {
        self.0
            .get(self.place(id))?
            .as_deref()
            .filter(|queue| queue.id == id)
    }

    /// Adds one of the completion queue's `members`, and may forget others.
    pub fn insert(&mut self, queue: Arc<WorkQueue>, members: usize) {
        if self.0[self.place(queue.id)].is_some() && self.0.len() < members * SPARSENESS {
            self.0 = vec![None; self.0.len() * 2].into();
        }
        let place = self.place(queue.id);
        self.0[place] = Some(queue);
    }

    #[inline(always)]
    fn place(&self, id: u64) -> usize {
        id as usize & (self.0.len() - 1)
    }
}
