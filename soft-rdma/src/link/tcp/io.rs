//! Sends and receives on many sockets at once: one system call through io_uring, or one each where
//! that is denied.
//!
//! Every request completes at once or fails with `EAGAIN`. One that stayed parked in the kernel
//! would interrupt the application's own system calls, and die with the thread that made it.

use std::os::fd::RawFd;

use io_uring::{IoUring, opcode, types};
use provider::Result;
use rustix::io::Errno;

use settings::Io;

use crate::os::{Descriptor, Doing};

pub const BATCH: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Send,
    Receive,
}

pub struct Transfer {
    pub socket: RawFd,
    pub bytes: *mut u8,
    pub len: usize,
    /// A send leaves its bytes with the kernel until the next one.
    pub is_corked: bool,
    pub outcome: rustix::io::Result<usize>,
}

impl Transfer {
    pub fn new(socket: &Descriptor, bytes: *mut [u8]) -> Self {
        Self {
            socket: socket.raw(),
            bytes: bytes.cast(),
            len: bytes.len(),
            is_corked: false,
            outcome: Err(Errno::AGAIN),
        }
    }

    fn send_flags(&self) -> libc::c_int {
        let more = if self.is_corked { libc::MSG_MORE } else { 0 };
        libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL | more
    }
}

pub struct Batcher {
    ring: Option<Descriptor<IoUring>>,
    /// Smaller batches are quicker as plain calls.
    least: usize,
}

impl Batcher {
    pub fn new(choice: Io) -> Result<Self> {
        let ring = || {
            let ring: IoUring =
                runtime::streams::avoiding(|| IoUring::builder().dontfork().build(BATCH as u32))?;
            // A sandbox may allow a ring to be made, and deny its use.
            ring.submit()?;
            // The first kernels with io_uring fail every send and receive with `EINVAL`.
            match ring.params().is_feature_fast_poll() {
                true => Ok(Descriptor::of(ring)),
                false => Err(std::io::Error::other("it needs Linux 5.7 or later")),
            }
        };
        Ok(match choice {
            Io::Sockets => Self {
                ring: None,
                least: 0,
            },
            Io::Uring => Self {
                ring: Some(ring().doing("use io_uring, which FARSIDE_IO asks for")?),
                least: 1,
            },
            _ => Self {
                ring: ring()
                    .inspect_err(|error| {
                        log::debug!("using plain sockets, as io_uring is denied: {error}")
                    })
                    .ok(),
                least: 2,
            },
        })
    }

    pub fn describe(&self) -> &'static str {
        match (&self.ring, self.least) {
            (None, _) => "plain sockets and epoll",
            (Some(_), 1) => "io_uring",
            (Some(_), _) => "io_uring, whenever several peers have traffic at once",
        }
    }

    /// Tries each of at most [`BATCH`] transfers once.
    ///
    /// # Safety
    /// Each transfer's socket must be open, and its bytes the device's to use.
    pub unsafe fn run(&mut self, direction: Direction, transfers: &mut [Transfer]) {
        match &mut self.ring {
            // SAFETY: the caller's promise.
            Some(ring) if transfers.len() >= self.least => unsafe {
                run_together(ring.get_mut(), direction, transfers)
            },
            _ => {
                for transfer in transfers {
                    // SAFETY: the caller's promise.
                    transfer.outcome = unsafe { run_alone(direction, transfer) };
                }
            }
        }
    }
}

/// # Safety
/// As for [`Batcher::run`].
unsafe fn run_together(ring: &mut IoUring, direction: Direction, transfers: &mut [Transfer]) {
    for (index, transfer) in transfers.iter().enumerate() {
        let (socket, len) = (types::Fd(transfer.socket), transfer.len as u32);
        let request = match direction {
            Direction::Send => opcode::Send::new(socket, transfer.bytes, len)
                .flags(transfer.send_flags())
                .build(),
            Direction::Receive => opcode::Recv::new(socket, transfer.bytes, len)
                .flags(libc::MSG_DONTWAIT)
                .build(),
        };
        // SAFETY: the bytes stay valid until the request completes, which it does before this returns.
        unsafe { ring.submission().push(&request.user_data(index as u64)) }
            .expect("the ring holds a batch");
    }
    let mut left = transfers.len();
    while left > 0 {
        // It fails only for a signal or a passing lack of memory, and the requests stay queued.
        let _ = ring.submit_and_wait(left);
        for completion in ring.completion() {
            let result = completion.result();
            let transfer = &mut transfers[completion.user_data() as usize];
            transfer.outcome =
                usize::try_from(result).map_err(|_| Errno::from_raw_os_error(-result));
            if let (Direction::Receive, Ok(len)) = (direction, transfer.outcome) {
                runtime::valgrind::mark_defined(transfer.bytes, len);
            }
            left -= 1;
        }
    }
}

/// # Safety
/// As for [`Batcher::run`].
unsafe fn run_alone(direction: Direction, transfer: &Transfer) -> rustix::io::Result<usize> {
    let (call, flags) = match direction {
        Direction::Send => (libc::SYS_sendto, transfer.send_flags()),
        Direction::Receive => (libc::SYS_recvfrom, libc::MSG_DONTWAIT),
    };
    let Transfer {
        socket, bytes, len, ..
    } = *transfer;
    // SAFETY: the caller's promise, and no address is given. The bytes may be registered memory,
    // to which no reference may be made, and libc's wrappers would let C programs cancel the thread.
    let moved = unsafe { libc::syscall(call, socket, bytes, len, flags, 0usize, 0usize) };
    usize::try_from(moved)
        .map_err(|_| Errno::from_io_error(&std::io::Error::last_os_error()).unwrap_or(Errno::IO))
}
