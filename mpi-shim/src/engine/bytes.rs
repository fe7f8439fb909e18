//! Views and copies of the bytes that callers lend.

use verbs::raw::copy_racing;

/// The `len` bytes at `start`, which may be null if there are none.
///
/// # Safety
/// They must be readable, and stay unchanged, for `'a`.
#[inline]
pub unsafe fn bytes_at<'a>(start: *const u8, len: usize) -> &'a [u8] {
    if len == 0 {
        return &[];
    }
    // SAFETY: the caller's promise.
    unsafe { std::slice::from_raw_parts(start, len) }
}

/// Copies `bytes` to `to`. A call of `memcpy` would be a tenth of a small message's cost.
///
/// # Safety
/// `to` must be writable for that many bytes.
#[inline(always)]
pub unsafe fn copy_bytes(to: *mut u8, bytes: &[u8]) {
    /// Copies the first and the last `T`, which together cover the bytes.
    #[inline(always)]
    unsafe fn copy_ends<T>(to: *mut u8, bytes: &[u8]) {
        let (from, last) = (bytes.as_ptr(), bytes.len() - size_of::<T>());
        // SAFETY: both sides hold at least one `T`, which is an integer.
        unsafe {
            let ends = [0, last].map(|offset| from.add(offset).cast::<T>().read_unaligned());
            let [front, back] = ends;
            to.cast::<T>().write_unaligned(front);
            to.add(last).cast::<T>().write_unaligned(back);
        }
    }

    // SAFETY: the caller's promise, and each type is at most as long as the bytes.
    unsafe {
        match bytes.len() {
            0 => {}
            8..=16 => copy_ends::<u64>(to, bytes),
            4..8 => copy_ends::<u32>(to, bytes),
            len => copy_racing(bytes.as_ptr(), to, len),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_any_length_touches_only_its_bytes() {
        let source: Vec<u8> = (1..=40).collect();
        for len in 0..=source.len() {
            let mut target = [0; 42];
            // SAFETY: the target has room.
            unsafe { copy_bytes(target.as_mut_ptr().add(1), &source[..len]) };
            assert_eq!(target[1..=len], source[..len]);
            assert_eq!((target[0], target[len + 1]), (0, 0));
        }
    }
}
