//! Readies the pages and cache lines that a run of direct WRITEs will soon reach.
//!
//! A ring's lines were last read by the peer, so each WRITE would wait for its line to come back.
//! The processor's own prefetcher fetches them only for reading.

use std::sync::atomic::{AtomicU8, Ordering};

use super::{Span, Stores};

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// How many WRITEs ahead. The very next line is the one that the peer polls.
const AHEAD: usize = 3;
/// The lines of a longer WRITE are fetched as it is copied.
const LONGEST: usize = 6 << 10;

/// A fault on a load maps all that the owner has of this much memory. One on a store maps one page.
const FAULT_AROUND: usize = 64 << 10;

#[derive(Default)]
pub struct Stride {
    last: usize,
}

impl Stride {
    /// Precedes a WRITE to `target`, which is in a peer's heap.
    #[inline(always)]
    pub fn approach(&self, target: Span<'_>) {
        if (target.start().addr() ^ self.last) | target.len() >= FAULT_AROUND {
            map_around(target);
        }
    }

    /// Follows it.
    #[inline(always)]
    pub fn follow(&mut self, written: Span<'_>, stores: Stores) {
        let start = written.start().addr();
        let step = start.wrapping_sub(std::mem::replace(&mut self.last, start));
        if step == LINE || step == LINE.wrapping_neg() {
            prefetch_for_writing(start.wrapping_add(step.wrapping_mul(AHEAD)));
        } else if step.wrapping_neg() == written.len()
            && written.len() <= LONGEST
            && stores == Stores::Cached
        {
            // As many lines again, but for the one next to this WRITE.
            let next = start.wrapping_sub(written.len())..start.wrapping_sub(LINE);
            next.step_by(LINE).for_each(prefetch_for_writing);
        }
    }
}

#[inline(never)]
fn map_around(target: Span<'_>) {
    for offset in (0..target.len()).step_by(FAULT_AROUND) {
        // SAFETY: the byte is in the span, and a peer's heap stays mapped.
        let byte = unsafe { AtomicU8::from_ptr(target.start().add(offset)) };
        std::hint::black_box(byte.load(Ordering::Relaxed));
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
