//! The tasks that have not finished, and whether they have anything new to see.

use crate::base::RequestId;

/// Each task with the request that its end completes, oldest first.
pub struct Tasks<T> {
    unfinished: Vec<(T, RequestId)>,
    /// The count of events when tasks last ran: all of them, and those that run in the background.
    seen: [u64; 2],
}

impl<T> Tasks<T> {
    pub fn new() -> Self {
        Self {
            unfinished: Vec::new(),
            seen: [0; 2],
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.unfinished.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.unfinished.iter().map(|(task, _)| task)
    }

    pub fn push(&mut self, task: T, request: RequestId) {
        self.unfinished.push((task, request));
    }

    /// Takes them all out to run them, if the count of `events` has changed. A run `in_background`
    /// passes some over, so it does not count as a run of all.
    #[inline]
    pub fn take_if_due(&mut self, events: u64, in_background: bool) -> Option<Vec<(T, RequestId)>> {
        let seen = &mut self.seen[usize::from(in_background)..];
        if seen[0] == events {
            return None;
        }
        seen.fill(events);
        Some(std::mem::take(&mut self.unfinished))
    }

    /// Gives back those that have not finished, ahead of any that they have spawned.
    #[inline]
    pub fn put_back(&mut self, mut unfinished: Vec<(T, RequestId)>) {
        unfinished.append(&mut self.unfinished);
        self.unfinished = unfinished;
    }
}
