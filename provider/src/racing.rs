//! The copy for memory that a device, another process or another thread may be using.

use std::ffi::c_void;

type Move = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

static MOVE: Move = libc::memmove;

/// Copies `len` bytes, as [`std::ptr::copy`] does and as fast, while others may write either side.
///
/// The compiler assumes that nothing races with a plain copy. This one is
/// machine code that it cannot see through, so to the program it is relaxed atomic accesses in no
/// particular order. A race leaves some mixture of the old and new bytes, and no worse.
///
/// # Safety
///
/// `from` must be readable and `to` writable for `len` bytes. Whatever races with the copy must be
/// a device, an atomic operation or another such copy.
#[inline(always)]
pub unsafe fn copy_racing(from: *const u8, to: *mut u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if x86::suits(from, to, len) {
        // SAFETY: the caller vouches for the bytes, and the rest has just been checked.
        return unsafe { x86::copy_packet(from, to, len) };
    }
    // SAFETY: the static is a valid function, which the volatile read keeps the compiler from
    // recognizing. The caller vouches for the bytes.
    unsafe { (&raw const MOVE).read_volatile()(to.cast(), from.cast(), len) };
}

/// A packet's source or target is usually in another core's cache.
#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::__cpuid;
    use std::sync::LazyLock;

    const LINE: usize = 64;
    const AHEAD: usize = 16 * LINE;
    /// Shorter copies end before a prefetch could help. For longer ones, `memmove` can
    /// overwrite lines without fetching them.
    const PACKET_SIZED: std::ops::RangeInclusive<usize> = 4 * AHEAD..=128 << 10;

    #[inline(always)]
    pub fn suits(from: *const u8, to: *mut u8, len: usize) -> bool {
        PACKET_SIZED.contains(&len)
            && to.addr().abs_diff(from.addr()) >= len
            && is_x86_feature_detected!("avx")
    }

    /// Whether `rep movsb` takes lines from another core without fetching them, as it does on AMD's Zen 5.
    /// It is then up to three times as fast as any loop, but slower to start.
    static STRINGS_OVERWRITE: LazyLock<bool> = LazyLock::new(|| {
        let signature = __cpuid(1).eax;
        let family = (signature >> 8 & 0xf) + (signature >> 20 & 0xff);
        __cpuid(0).ebx.to_le_bytes() == *b"Auth" && family >= 0x1a
    });

    /// # Safety
    /// Both ranges must be valid, and [`suits`] must accept them.
    pub unsafe fn copy_packet(from: *const u8, to: *mut u8, len: usize) {
        let copy = if len >= 8 << 10 && *STRINGS_OVERWRITE {
            copy_string
        } else {
            copy_ahead
        };
        // SAFETY: the contract is the same.
        unsafe { copy(from, to, len) }
    }

    /// # Safety
    /// As for [`copy_packet`].
    pub unsafe fn copy_string(from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the ranges are valid and apart, and the ABI keeps the direction flag clear.
        unsafe {
            std::arch::asm!(
                "rep movsb",
                inout("rsi") from => _,
                inout("rdi") to => _,
                inout("rcx") len => _,
                options(nostack, preserves_flags),
            );
        }
    }

    /// `memmove` waits for another core's lines a few at a time, and the processor's own prefetcher stops at
    /// each page. Asking for both sides well ahead moves a stream through a ring about 1.3 times as fast.
    ///
    /// # Safety
    /// As for [`copy_packet`].
    #[target_feature(enable = "avx")]
    pub unsafe fn copy_ahead(from: *const u8, to: *mut u8, len: usize) {
        macro_rules! copy_line {
            ($offset:literal) => {
                concat!(
                    "vmovdqu ymm0, [{from} + ",
                    $offset,
                    "]\n",
                    "vmovdqu ymm1, [{from} + ",
                    $offset,
                    " + 32]\n",
                    "vmovdqu [{to} + ",
                    $offset,
                    "], ymm0\n",
                    "vmovdqu [{to} + ",
                    $offset,
                    " + 32], ymm1",
                )
            };
        }
        // SAFETY: each offset leaves a line before the end of both ranges. The first and the last
        // line overlap the aligned ones between them. Nothing beyond the end is prefetched, as the
        // peer may be using it.
        unsafe {
            std::arch::asm!(
                copy_line!("0"),
                "2:",
                "prefetcht0 [{from} + {offset} + {ahead}]",
                "prefetchw [{to} + {offset} + {ahead}]",
                copy_line!("{offset}"),
                "add {offset}, {line}",
                "cmp {offset}, {near_end}",
                "jb 2b",
                "3:",
                copy_line!("{offset}"),
                "add {offset}, {line}",
                "cmp {offset}, {last}",
                "jb 3b",
                copy_line!("{last}"),
                "vzeroupper",
                from = in(reg) from,
                to = in(reg) to,
                offset = inout(reg) LINE - to.addr() % LINE => _,
                near_end = in(reg) len - AHEAD,
                last = in(reg) len - LINE,
                ahead = const AHEAD,
                line = const LINE,
                out("ymm0") _, out("ymm1") _, out("ymm2") _, out("ymm3") _, out("ymm4") _, out("ymm5") _, out("ymm6") _, out("ymm7") _,
                out("ymm8") _, out("ymm9") _, out("ymm10") _, out("ymm11") _, out("ymm12") _, out("ymm13") _, out("ymm14") _, out("ymm15") _,
                options(nostack),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_range_is_copied_at_any_alignment_and_overlap() {
        let mut random = fastrand::Rng::with_seed(1);
        let before: Vec<u8> = (0..24 << 10).map(|_| random.u8(..)).collect();
        for _ in 0..2000 {
            let len = random.usize(4000..6000);
            let [to, from] = [(); 2].map(|()| random.usize(..=before.len() - len));
            let mut expected = before.clone();
            expected.copy_within(from..from + len, to);
            let check = |copy: unsafe fn(*const u8, *mut u8, usize)| {
                let mut found = before.clone();
                let start = found.as_mut_ptr();
                // SAFETY: both ranges lie in `found`, and suit the copy.
                unsafe { copy(start.add(from), start.add(to), len) };
                assert!(found == expected, "{len} bytes from {from} to {to}");
            };
            check(copy_racing);
            #[cfg(target_arch = "x86_64")]
            if x86::suits(&before[from], (&raw const before[to]).cast_mut(), len) {
                check(x86::copy_string);
                check(x86::copy_ahead);
            }
        }
    }
}
