//! The copy of a packet's payload, whose source or target is usually in another core's cache.
//!
//! `memcpy` waits for such lines a few at a time, and the processor's own prefetcher stops at each
//! page. Asking for both sides well ahead moves a stream through a ring about 1.3 times as fast.

/// Shorter copies end before a prefetch could help. Longer ones are no packet's, and `memcpy` can
/// overwrite their lines without fetching them.
const PACKET_SIZED: std::ops::RangeInclusive<usize> = 6 << 10..=128 << 10;

/// # Safety
/// Both ranges must be valid. They may overlap.
#[inline]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if PACKET_SIZED.contains(&len)
        && to.addr().abs_diff(from.addr()) >= len
        && is_x86_feature_detected!("avx")
    {
        // SAFETY: the caller's promise; the ranges are apart, and the processor has AVX.
        return unsafe { copy_ahead(to, from, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { provider::copy_racing(from, to, len) }
}

/// # Safety
/// Both ranges must be valid and apart, and hold at least a line.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
unsafe fn copy_ahead(to: *mut u8, from: *const u8, len: usize) {
    use std::arch::x86_64::{__m256i, _MM_HINT_T0, _mm_prefetch};
    const AHEAD: usize = 16 * LINE;

    // SAFETY: each offset leaves a line before the end of both ranges.
    let copy_line = |offset: usize| unsafe {
        let line = from.add(offset).cast::<[__m256i; 2]>().read_unaligned();
        to.add(offset).cast::<[__m256i; 2]>().write_unaligned(line);
    };
    copy_line(0);
    let mut offset = LINE - to.addr() % LINE;
    while offset + LINE <= len {
        // The lines beyond the target may be ones that the peer is reading.
        let ahead = (offset + AHEAD).min(len - 1);
        _mm_prefetch::<_MM_HINT_T0>(from.wrapping_add(ahead).cast());
        prefetch_for_writing(to.addr() + ahead);
        copy_line(offset);
        offset += LINE;
    }
    copy_line(len - LINE);
}

/// The bytes in a cache line.
pub const LINE: usize = 64;

/// Starts to fetch the line at `_address`, and to take it from other cores.
#[inline(always)]
pub fn prefetch_for_writing(_address: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _address, options(nostack, preserves_flags, readonly));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_range_is_copied_at_any_alignment_and_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        let before: Vec<u8> = (0..16 << 10).map(|_| random.u8(..)).collect();
        for _ in 0..2000 {
            let len = random.usize(PACKET_SIZED.start() - LINE..5000);
            let [to, from] = [(); 2].map(|()| random.usize(..=before.len() - len));
            let (mut found, mut expected) = (before.clone(), before.clone());
            expected.copy_within(from..from + len, to);
            let start = found.as_mut_ptr();
            // SAFETY: both ranges lie in `found`.
            unsafe { copy(start.add(to), start.add(from), len) };
            assert!(found == expected, "{len} bytes from {from} to {to}");
        }
    }
}
