//! Keeps the libraries' descriptors off 0, 1 and 2 when the program has closed those. What it prints
//! would otherwise go into a socket or into shared memory.

use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::OpenOptionsExt;

const COUNT: i32 = 3;

/// Moves a new descriptor above the standard streams, unless no other number is free.
pub fn lift(descriptor: OwnedFd) -> OwnedFd {
    match descriptor.as_raw_fd() {
        // A clone is never given one of their numbers.
        ..COUNT => descriptor.try_clone().unwrap_or(descriptor),
        _ => descriptor,
    }
}

/// Runs `open` with the closed standard streams' numbers taken, for descriptors that another library keeps.
pub fn avoiding<T>(open: impl FnOnce() -> T) -> T {
    // Reading and writing it fail, as they do on a closed descriptor.
    let placeholder = || {
        File::options()
            .read(true)
            .custom_flags(libc::O_PATH)
            .open("/")
    };
    let _held: Vec<File> = std::iter::from_fn(|| placeholder().ok())
        .take_while(|file| file.as_raw_fd() < COUNT)
        .collect();
    open()
}
