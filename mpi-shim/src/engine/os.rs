//! What the engine asks of the operating system.

use std::os::fd::RawFd;
use std::time::Duration;

/// Waits until a descriptor is readable or closed, and says which are. A signal ends the wait.
pub(crate) fn wait_readable<const N: usize>(
    descriptors: [RawFd; N],
    patience: Option<Duration>,
) -> [bool; N] {
    let mut entries = descriptors.map(|fd| libc::pollfd {
        fd,
        events: libc::POLLIN,
        revents: 0,
    });
    let timeout = patience.map(|patience| libc::timespec {
        tv_sec: patience.as_secs() as _,
        tv_nsec: patience.subsec_nanos() as _,
    });
    let timeout = timeout
        .as_ref()
        .map_or(std::ptr::null(), std::ptr::from_ref);
    // SAFETY: there are `N` entries, and the timeout is null or outlives the call.
    unsafe { libc::ppoll(entries.as_mut_ptr(), N as _, timeout, std::ptr::null()) };
    entries.map(|entry| entry.revents != 0)
}
