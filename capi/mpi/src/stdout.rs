//! Makes C's `stdout` write each line as it ends.
//!
//! A launcher gives a rank a pipe, for which C holds output back by the block. When one rank fails
//! the launcher kills the others, and what they hold would be lost.

use libc::FILE;

/// A longer line is written in pieces.
const BUFFER_BYTES: usize = 1 << 16;

unsafe extern "C" {
    static mut stdout: *mut FILE;
    fn __fbufsize(stream: *mut FILE) -> usize;
}

/// Under a launcher, flushes `stdout` and has it flush every line, unless it is unbuffered.
pub fn flush_by_line() {
    let is_launched = ["PMI_FD", "PMI_PORT"]
        .iter()
        .any(|name| std::env::var_os(name).is_some());
    // SAFETY: `stdout` is C's own stream, which these calls lock. The buffer is never freed.
    unsafe {
        if is_launched && __fbufsize(stdout) != 1 {
            libc::fflush(stdout);
            // Without a new buffer, glibc goes on filling the old one past the ends of lines.
            let buffer = libc::malloc(BUFFER_BYTES);
            libc::setvbuf(stdout, buffer.cast(), libc::_IOLBF, BUFFER_BYTES);
        }
    }
}
