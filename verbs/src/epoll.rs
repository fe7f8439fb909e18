//! One descriptor that stands for several.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

/// It is readable while one of its members is.
pub(crate) struct Epoll(OwnedFd);

/// Owns the descriptor that a call has just returned.
///
/// # Safety
///
/// Nothing else owns it.
pub(crate) unsafe fn own(returned: RawFd) -> io::Result<OwnedFd> {
    match returned {
        -1 => Err(io::Error::last_os_error()),
        // SAFETY: the caller vouches for it.
        fd => Ok(runtime::streams::lift(unsafe { OwnedFd::from_raw_fd(fd) })),
    }
}

impl Epoll {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the descriptor is new.
        unsafe { own(libc::epoll_create1(libc::EPOLL_CLOEXEC)) }.map(Self)
    }

    /// Adds `fd`, which counts for as long as it is readable.
    pub fn add(&self, fd: BorrowedFd<'_>, token: u64) -> io::Result<()> {
        self.add_for(libc::EPOLLIN, fd, token)
    }

    /// Adds `fd`, which counts once for each time that something arrives.
    pub fn add_edge(&self, fd: BorrowedFd<'_>, token: u64) -> io::Result<()> {
        self.add_for(libc::EPOLLIN | libc::EPOLLET, fd, token)
    }

    fn add_for(&self, events: i32, fd: BorrowedFd<'_>, u64: u64) -> io::Result<()> {
        let events = events as u32;
        let (epoll, mut event) = (self.0.as_raw_fd(), libc::epoll_event { events, u64 });
        // SAFETY: the call only reads the event.
        match unsafe { libc::epoll_ctl(epoll, libc::EPOLL_CTL_ADD, fd.as_raw_fd(), &mut event) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    /// The tokens of up to `MOST` members that count now.
    pub fn ready<const MOST: usize>(&self) -> impl ExactSizeIterator<Item = u64> {
        let mut events = [libc::epoll_event { events: 0, u64: 0 }; MOST];
        // SAFETY: the call writes at most that many events.
        let count =
            unsafe { libc::epoll_wait(self.0.as_raw_fd(), events.as_mut_ptr(), MOST as i32, 0) };
        let events = events.into_iter().take(count.max(0) as usize);
        events.map(|event| event.u64)
    }
}

impl AsFd for Epoll {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
