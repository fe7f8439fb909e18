//! Fetches the cache lines that a run of small WRITEs will soon reach.
//!
//! A ring's lines were last read by the peer, so each WRITE would wait for its line to come back.
//! The processor's own prefetcher fetches them only for reading.

use super::Span;

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// How many WRITEs ahead. The very next line is the one that the peer polls.
const AHEAD: usize = 3;
/// The lines of a longer WRITE are fetched as it is copied.
const LONGEST: usize = 6 << 10;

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
        } else if step.wrapping_neg() == written.len() && written.len() <= LONGEST {
            // As many lines again, but for the one next to this WRITE.
            let next = start.wrapping_sub(written.len())..start.wrapping_sub(LINE);
            next.step_by(LINE).for_each(prefetch_for_writing);
        }
    }
}

/// Starts to fetch the line at `_address`, and to take it from other cores.
#[inline(always)]
fn prefetch_for_writing(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, preserves_flags, readonly));
    }
}
