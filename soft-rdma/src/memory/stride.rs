//! Fetches the cache line that a run of small WRITEs will soon reach.
//!
//! A ring's lines were last read by the peer, so each WRITE would wait for its line to come back.
//! The processor's own prefetcher fetches them only for reading.

use super::Span;
use super::copy::{LINE, prefetch_for_writing};

/// How many WRITEs ahead. The very next line is the one that the peer polls.
const AHEAD: usize = 3;

#[derive(Default)]
pub struct Stride {
    last: usize,
}

impl Stride {
    #[inline(always)]
    pub fn follow(&mut self, written: Span<'_>) {
        let start = written.start().addr();
        let step = start.wrapping_sub(std::mem::replace(&mut self.last, start));
        if step == LINE || step == LINE.wrapping_neg() {
            prefetch_for_writing(start.wrapping_add(step.wrapping_mul(AHEAD)));
        }
    }
}
