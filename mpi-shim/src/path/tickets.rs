//! Counts a link's one-sided operations, so that a caller can wait for one.

use super::link::LinkId;

/// A point in the sequence of one-sided operations on one link. They complete in order, so a
/// ticket that is done vouches for every earlier one. It holds nothing, and may be forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(super) link: LinkId,
    pub(super) sequence: u64,
}

/// Operations are numbered from 1, and neither `done` nor `borrowing` passes `issued`. One that is
/// done within its call takes no number.
#[derive(Default)]
pub(super) struct Tickets {
    issued: u64,
    done: u64,
    /// The last operation that still used this side's memory when its call returned.
    borrowing: u64,
    ends_in_write: bool,
}

impl Tickets {
    /// Numbers the next operation.
    #[inline]
    pub fn issue(&mut self, is_write: bool) {
        (self.issued, self.ends_in_write) = (self.issued + 1, is_write);
    }

    /// The last operation uses this side's memory until it is done.
    #[inline]
    pub fn note_borrowing(&mut self) {
        self.borrowing = self.issued;
    }

    /// The oldest operation that was not done now is.
    #[inline]
    pub fn complete(&mut self) {
        self.done += 1;
    }

    #[inline(always)]
    pub fn last(&self) -> u64 {
        self.issued
    }

    /// Once this one is done, the memory of all so far is free again.
    #[inline(always)]
    pub fn last_borrowing(&self) -> u64 {
        self.borrowing
    }

    #[inline(always)]
    pub fn is_done(&self, sequence: u64) -> bool {
        sequence <= self.done
    }

    /// Whether the last operation is a WRITE, whose completion may not mean that it has landed.
    #[inline(always)]
    pub fn ends_in_write(&self) -> bool {
        self.ends_in_write
    }
}
