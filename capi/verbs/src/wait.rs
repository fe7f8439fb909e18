//! Sleeping until an event arrives, and until the program has acknowledged those it took.

use std::ffi::c_int;
use std::os::fd::RawFd;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{io, mem, ptr};

use provider::{Error, Result};

use crate::call::{guarded, lock};

// Declared here because `pthread_cancel` unwinds out of them.
unsafe extern "C-unwind" {
    fn poll(fds: *mut libc::pollfd, count: libc::nfds_t, timeout: c_int) -> c_int;
    safe fn pause() -> c_int;
}

/// What a look at a queue of events found.
pub enum Found<T> {
    Event(T),
    Nothing,
    /// Another thread has destroyed the queue.
    Destroyed,
}

/// Takes an event with `look`, and sleeps on `fd` while there is none, as a `read` of it would.
pub fn for_event<T>(fd: RawFd, mut look: impl FnMut() -> Result<Found<T>>) -> Result<T> {
    let mut slept = Ok(());
    loop {
        match guarded(&mut look)? {
            Found::Event(event) => return Ok(event),
            Found::Nothing => slept?,
            Found::Destroyed => forever("completion channel"),
        }
        slept = sleep_until_readable(fd);
        if slept.as_ref().is_err_and(|e| e.errno != libc::EBADF) {
            slept.clone()?;
        }
    }
}

/// Waits on a `queue` that has been destroyed. Programs leave a thread behind in such a wait when
/// they shut down. Closing a descriptor does not wake its reader, so they expect no return.
pub fn forever(queue: &str) -> ! {
    let _ = guarded(|| {
        log::info!("a thread waits on a destroyed {queue}, and will not wake");
        Ok(())
    });
    loop {
        pause();
    }
}

fn sleep_until_readable(fd: RawFd) -> Result<()> {
    // SAFETY: `F_GETFL` touches no memory.
    match unsafe { libc::fcntl(fd, libc::F_GETFL) } {
        -1 => return Err(Error::new(libc::EBADF, "the descriptor has been closed")),
        flags if flags & libc::O_NONBLOCK != 0 => {
            return Err(Error::new(libc::EAGAIN, "no event is waiting"));
        }
        _ => {}
    }
    let (events, revents) = (libc::POLLIN, 0);
    let mut watched = libc::pollfd {
        fd,
        events,
        revents,
    };
    // SAFETY: the array has the one element.
    if unsafe { poll(&mut watched, 1, -1) } >= 0 {
        return Ok(());
    }
    match io::Error::last_os_error() {
        error if error.kind() == io::ErrorKind::Interrupted && handlers_restart_calls() => Ok(()),
        error => Err(Error::os("waiting for an event", error)),
    }
}

/// Whether every handler that could have interrupted a sleep has `SA_RESTART`. `poll` ignores that
/// flag, which the `read` in libibverbs honours.
fn handlers_restart_calls() -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    const SYNCHRONOUS: [c_int; 7] = [SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP];
    let restarts = |signal| {
        // SAFETY: all zeros is `SIG_DFL`, which a failed query leaves in place.
        let action = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action
        };
        matches!(action.sa_sigaction, libc::SIG_DFL | libc::SIG_IGN)
            && action.sa_flags & libc::SA_RESETHAND == 0
            || action.sa_flags & libc::SA_RESTART != 0
    };
    (1..=libc::SIGRTMAX()).all(|signal| SYNCHRONOUS.contains(&signal) || restarts(signal))
}

/// How many events about one object the program has taken and not yet acknowledged.
#[derive(Default)]
pub struct Unacknowledged {
    count: Mutex<i64>,
    settled: Condvar,
}

impl Unacknowledged {
    /// How long a wait lasts before it is reported as a likely mistake.
    const WARN_AFTER: Duration = Duration::from_secs(2);

    pub fn add(&self) {
        *lock(&self.count) += 1;
    }

    pub fn acknowledge(&self, events: u32) {
        let mut count = lock(&self.count);
        *count -= i64::from(events);
        if *count <= 0 {
            self.settled.notify_all();
        }
    }

    /// Returns once there are none. `object` is what the log calls their subject.
    pub fn wait(&self, object: &str) {
        let pending = |count: &mut i64| *count > 0;
        let (count, wait) = (self.settled)
            .wait_timeout_while(lock(&self.count), Self::WARN_AFTER, pending)
            .unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() {
            log::warn!("waiting for the program to acknowledge {count} event(s) of a {object}");
            drop(self.settled.wait_while(count, pending));
        }
    }
}
