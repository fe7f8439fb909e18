//! Turns the drivers' several ways of reporting failure into one.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::{io, ptr};

use provider::abi::objects::{self, Post};
use provider::abi::{RecvWr, SendWr};
use provider::{Error, PostError, Result};

/// The kernel's private spelling of `EOPNOTSUPP`, which some drivers let out.
const ENOTSUPP: c_int = 524;

/// The outcome of a call that returns 0, or else an `errno`, its negative, or -1 with `errno` set.
#[inline]
pub(super) fn check(status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(failure(status)),
    }
}

/// The outcome of a call that returns an object, or null with `errno` set.
pub(super) fn made<T>(object: *mut T) -> Result<*mut T> {
    match object.is_null() {
        false => Ok(object),
        true => Err(failure(-1)),
    }
}

/// Whether a non-blocking call took an event.
pub(super) fn took_event(status: c_int) -> Result<bool> {
    match check(status) {
        Ok(()) => Ok(true),
        Err(error) if matches!(error.errno, libc::EAGAIN | libc::EINTR) => Ok(false),
        Err(error) => Err(error),
    }
}

/// What a `status` other than 0 means.
#[cold]
pub(super) fn failure(status: c_int) -> Error {
    let errno = match status {
        -1 => io::Error::last_os_error().raw_os_error().unwrap_or(0),
        _ => status.saturating_abs(),
    };
    let errno = match errno {
        0 => libc::EIO,
        libc::ENOSYS | libc::EPROTONOSUPPORT | ENOTSUPP => libc::EOPNOTSUPP,
        _ => errno,
    };
    Error::new(errno, "")
}

/// A driver's posts. One that it lacks refuses every request, which spares each post a test.
pub(super) struct Posts {
    pub send: Post<objects::Qp, SendWr>,
    pub recv: Post<objects::Qp, RecvWr>,
    pub srq_recv: Post<objects::Srq, RecvWr>,
}

impl Posts {
    pub fn of(ops: &objects::ContextOps) -> Self {
        extern "C" fn lacking<Queue, Request>(
            _: *mut Queue,
            _: *const Request,
            _: *mut *const Request,
        ) -> c_int {
            libc::EOPNOTSUPP
        }
        Self {
            send: ops.post_send.unwrap_or(lacking),
            recv: ops.post_recv.unwrap_or(lacking),
            srq_recv: ops.post_srq_recv.unwrap_or(lacking),
        }
    }
}

/// Posts a list. Soft-iWARP returns 0 for a list that overflows the queue, and only its pointer to
/// the first refused request shows it; SoftRoCE can fail and leave that pointer null.
///
/// # Safety
///
/// As for the call itself.
#[inline]
pub(super) unsafe fn post<Queue, Request>(
    call: Post<Queue, Request>,
    queue: *mut Queue,
    first: *const Request,
) -> std::result::Result<(), PostError<Request>> {
    let mut refused = ptr::null();
    // SAFETY: the caller vouches for the queue and the list.
    let status = unsafe { call(queue, first, &mut refused) };
    if status == 0 && refused.is_null() {
        return Ok(());
    }
    Err(PostError {
        error: failure(if status == 0 { libc::ENOMEM } else { status }),
        first_refused: if refused.is_null() { first } else { refused },
    })
}

/// The limit on locked memory, unless there is none or this process may exceed it.
pub(super) fn binding_memlock() -> Option<u64> {
    let mut limit = libc::rlimit {
        rlim_cur: libc::RLIM_INFINITY,
        rlim_max: libc::RLIM_INFINITY,
    };
    // SAFETY: the call only writes the struct.
    unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) };
    let beyond = limit.rlim_cur.checked_add(1)? as usize;
    // Only the kernel knows whether a `CAP_IPC_LOCK` counts: that of a user namespace does not. So
    // this locks a mapping beyond the limit, which takes no memory since nothing may touch it.
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_LOCKED;
    // SAFETY: a new mapping overlaps nothing, and only it is unmapped.
    unsafe {
        match libc::mmap(std::ptr::null_mut(), beyond, libc::PROT_NONE, flags, -1, 0) {
            libc::MAP_FAILED => return Some(limit.rlim_cur),
            mapping => libc::munmap(mapping, beyond),
        }
    };
    None
}

/// Adds the usual cause to a failure to pin memory.
pub(super) fn blame_memlock(error: Error) -> Error {
    let is_short = matches!(error.errno, libc::ENOMEM | libc::EPERM);
    let Some(limit) = is_short.then(binding_memlock).flatten() else {
        return error;
    };
    let reason = format!(
        "{error}; the device locks this memory, and the memlock limit is {} KiB. Raise it with \
         `ulimit -l unlimited`, in /etc/security/limits.conf, with `LimitMEMLOCK=infinity` under \
         systemd or with `--ulimit memlock=-1` in Docker",
        limit / 1024
    );
    Error::new(error.errno, reason)
}

/// Makes reading an event fail at once when none waits.
pub(super) fn make_nonblocking(fd: RawFd) -> Result<()> {
    // SAFETY: neither call touches memory.
    check(unsafe {
        match libc::fcntl(fd, libc::F_GETFL) {
            -1 => -1,
            flags => libc::fcntl(fd, libc::F_SETFL, flags | libc::O_NONBLOCK),
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A driver that returns what its "queue" holds, and refuses the request that many places on.
    unsafe extern "C" fn driver(
        script: *mut (c_int, Option<usize>),
        first: *const u8,
        refused: *mut *const u8,
    ) -> c_int {
        // SAFETY: `post_to` passes a live script, and `post` a live pointer.
        unsafe {
            *refused = (*script).1.map_or(ptr::null(), |n| first.wrapping_add(n));
            (*script).0
        }
    }

    /// The error and the index of the first refused request.
    fn post_to(status: c_int, refused: Option<usize>) -> Option<(c_int, usize)> {
        let list = [0; 4];
        // SAFETY: the driver reads only its script.
        let error = unsafe { post(driver, &mut (status, refused), list.as_ptr()) }.err()?;
        let index = error.first_refused.addr() - list.as_ptr().addr();
        Some((error.error.errno, index))
    }

    #[test]
    fn a_list_cut_short_is_an_error_however_the_driver_says_so() {
        assert_eq!(post_to(0, None), None);
        assert_eq!(post_to(0, Some(2)), Some((libc::ENOMEM, 2)));
        assert_eq!(post_to(-libc::ENOMEM, Some(3)), Some((libc::ENOMEM, 3)));
        assert_eq!(post_to(libc::EINVAL, None), Some((libc::EINVAL, 0)));
    }

    #[test]
    fn every_spelling_of_unsupported_is_one_error() {
        for status in [libc::EOPNOTSUPP, -libc::ENOSYS, ENOTSUPP] {
            assert_eq!(failure(status).errno, libc::EOPNOTSUPP);
        }
    }

    #[test]
    fn minus_one_stands_for_errno() {
        assert_eq!(make_nonblocking(-1).unwrap_err().errno, libc::EBADF);
    }
}
