//! The copy for memory that a device, another process or another thread may be using.

use std::ffi::c_void;

type Move = unsafe extern "C" fn(*mut c_void, *const c_void, usize) -> *mut c_void;

static MOVE: Move = libc::memmove;

/// Copies `len` bytes, as [`std::ptr::copy`] does and as fast, while others may write either side.
///
/// The compiler assumes that nothing races with a plain copy. This one is a call to the C library's
/// machine code that it cannot see through, so to the program it is relaxed atomic accesses in no
/// particular order. A race leaves some mixture of the old and new bytes, and no worse.
///
/// # Safety
///
/// `from` must be readable and `to` writable for `len` bytes. Whatever races with the copy must be
/// a device, an atomic operation or another such copy.
#[inline(always)]
pub unsafe fn copy_racing(from: *const u8, to: *mut u8, len: usize) {
    // SAFETY: the static is a valid function, which the volatile read keeps the compiler from
    // recognizing. The caller vouches for the bytes.
    unsafe { (&raw const MOVE).read_volatile()(to.cast(), from.cast(), len) };
}
