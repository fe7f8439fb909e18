//! The newest receives, in a ring. A `VecDeque`'s push is a call, which costs a tenth of `MPI_Irecv`.

use crate::base::Envelope;

const CAPACITY: usize = 128;

#[derive(Debug)]
pub(super) struct Recent<T> {
    entries: [(Envelope, T); CAPACITY],
    /// How many have ever been pushed, and removed.
    pushed: usize,
    removed: usize,
}

impl<T: Copy + Default> Default for Recent<T> {
    fn default() -> Self {
        Self {
            entries: [Default::default(); CAPACITY],
            pushed: 0,
            removed: 0,
        }
    }
}

impl<T: Copy> Recent<T> {
    #[inline(always)]
    pub fn is_full(&self) -> bool {
        self.pushed - self.removed == CAPACITY
    }

    /// It must not be full.
    #[inline(always)]
    pub fn push(&mut self, pattern: Envelope, receive: T) {
        self.entries[self.pushed % CAPACITY] = (pattern, receive);
        self.pushed += 1;
    }

    /// The pattern of the receive that has `place` older ones.
    #[inline(always)]
    pub fn pattern(&self, place: usize) -> Option<Envelope> {
        let count = self.removed + place;
        (count < self.pushed).then(|| self.entries[count % CAPACITY].0)
    }

    /// Takes out that receive, which must be there.
    #[inline(always)]
    pub fn remove(&mut self, place: usize) -> T {
        let receive = self.entries[(self.removed + place) % CAPACITY].1;
        for count in (self.removed..self.removed + place).rev() {
            self.entries[(count + 1) % CAPACITY] = self.entries[count % CAPACITY];
        }
        self.removed += 1;
        receive
    }
}
