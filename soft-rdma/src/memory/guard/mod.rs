//! Turns a touch of memory that a C program unmapped after registering it into an error.
//!
//! A card pins pages, so such a program does not crash there. Here each touch is a routine that uses
//! no stack, and a signal handler makes one that faults return a failure. Faults anywhere else go to
//! the handler that was there before.

#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use provider::{Error, Result as DeviceResult};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MsyncFlags};

#[cfg(target_arch = "x86_64")]
use super::LINE;

/// Registered memory was unmapped or protected after its registration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fault;

static INSTALLED: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_installed() -> bool {
    INSTALLED.load(Relaxed)
}

pub fn install() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        #[cfg(target_arch = "x86_64")]
        x86::install_handlers();
        INSTALLED.store(true, SeqCst);
    });
}

/// Checks that a range can be read, or written, by faulting it in as pinning it would.
pub fn check_mapped(start: *mut u8, len: usize, write: bool) -> DeviceResult<()> {
    let lead = start.addr() % rustix::param::page_size();
    let (page, len_from_page) = (start.wrapping_sub(lead).cast(), len.saturating_add(lead));
    let advice = if write {
        Advice::LinuxPopulateWrite
    } else {
        Advice::LinuxPopulateRead
    };
    // SAFETY: populating and `msync` change no contents, and fail on what is not mapped.
    let result = unsafe {
        mm::madvise(page, len_from_page, advice).or_else(|errno| {
            let kernel_lacks_advice = mm::madvise(page, 0, advice) == Err(Errno::INVAL);
            if kernel_lacks_advice {
                mm::msync(page, len_from_page, MsyncFlags::ASYNC)
            } else {
                Err(errno)
            }
        })
    };
    result.map_err(|_| {
        let purpose = if write { "writing" } else { "reading" };
        let reason = format!("the {len} bytes at {start:p} are not all mapped for {purpose}");
        Error::new(libc::EFAULT, reason)
    })
}

/// # Safety
/// Both ranges must be valid, unless the guard is installed.
#[inline]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) -> Result<(), Fault> {
    #[cfg(target_arch = "x86_64")]
    if is_installed() {
        // SAFETY: the handlers catch a fault in the routine.
        return unsafe { x86::copy(to, from, 0, len) }
            .into_result()
            .map(drop);
    }
    // SAFETY: the caller's promise. A WRITE to one's own memory may overlap its source.
    unsafe { provider::copy_racing(from, to, len) };
    Ok(())
}

/// As [`copy`], with stores that pass the cache by where the processor has them. They are complete, and
/// so ordered before any later store, when it returns.
///
/// # Safety
/// As for [`copy`].
#[inline(never)]
pub unsafe fn stream(to: *mut u8, from: *const u8, len: usize) -> Result<(), Fault> {
    #[cfg(target_arch = "x86_64")]
    if len >= 2 * LINE && to.addr().abs_diff(from.addr()) >= len {
        let head = to.addr().wrapping_neg() % LINE;
        let lines = (len - head) / LINE * LINE;
        let end = head + lines;
        // SAFETY: the three parts make up the caller's ranges, and the middle one is whole lines.
        return unsafe {
            copy(to, from, head)?;
            x86::stream(to.wrapping_add(head), from.wrapping_add(head), 0, lines).into_result()?;
            copy(to.wrapping_add(end), from.wrapping_add(end), len - end)
        };
    }
    // SAFETY: the caller's promise.
    unsafe { copy(to, from, len) }
}

/// # Safety
/// The word must be aligned, and valid unless the guard is installed.
pub unsafe fn compare_swap(word: *mut u64, expected: u64, new: u64) -> Result<u64, Fault> {
    #[cfg(target_arch = "x86_64")]
    if is_installed() {
        // SAFETY: the handlers catch a fault in the routine.
        return unsafe { x86::compare_swap(word, new, expected) }.into_result();
    }
    // SAFETY: the caller's promise.
    let word = unsafe { AtomicU64::from_ptr(word) };
    Ok(word
        .compare_exchange(expected, new, SeqCst, SeqCst)
        .unwrap_or_else(|held| held))
}

/// # Safety
/// As for [`compare_swap`].
pub unsafe fn fetch_add(word: *mut u64, addend: u64) -> Result<u64, Fault> {
    #[cfg(target_arch = "x86_64")]
    if is_installed() {
        // SAFETY: the handlers catch a fault in the routine.
        return unsafe { x86::fetch_add(word, addend) }.into_result();
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { AtomicU64::from_ptr(word) }.fetch_add(addend, SeqCst))
}
