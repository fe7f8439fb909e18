//! Sleeping on an event descriptor, in a thread or in a Tokio task.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::{Duration, Instant};

#[cfg(feature = "tokio")]
use {std::os::fd::OwnedFd, tokio::io::Interest, tokio::io::unix::AsyncFd};

use crate::error::Call;
use crate::{ErrorKind, Result};

/// Calls `attempt` until it gives a value, and between calls sleeps until `fd` is readable, but
/// for at most `nap`.
pub(crate) fn until<T>(
    call: Call,
    fd: BorrowedFd<'_>,
    timeout: Duration,
    nap: Option<Duration>,
    mut attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        // Reading the clock first gives a thread that was descheduled one more attempt.
        let left = timeout.saturating_sub(start.elapsed());
        if let Some(value) = attempt()? {
            return Ok(value);
        }
        if left.is_zero() {
            let reason = format!("nothing came within {timeout:?}");
            return Err(call.error(ErrorKind::TimedOut, reason));
        }
        sleep(fd, nap.map_or(left, |nap| nap.min(left))).map_err(|error| call.os(error))?;
    }
}

fn sleep(fd: BorrowedFd<'_>, limit: Duration) -> io::Result<()> {
    let mut entry = libc::pollfd {
        fd: fd.as_raw_fd(),
        events: libc::POLLIN,
        revents: 0,
    };
    let millis = limit.as_nanos().div_ceil(1_000_000);
    // SAFETY: the call writes only the one entry.
    match unsafe { libc::poll(&mut entry, 1, millis.try_into().unwrap_or(i32::MAX)) } {
        -1 => match io::Error::last_os_error() {
            error if error.kind() == io::ErrorKind::Interrupted => Ok(()),
            error => Err(error),
        },
        _ => Ok(()),
    }
}

/// A descriptor's registration with a Tokio runtime, which can be kept from one wait to the next.
#[cfg(feature = "tokio")]
#[derive(Default)]
pub(crate) struct Watch(Option<(tokio::runtime::Id, AsyncFd<OwnedFd>)>);

#[cfg(feature = "tokio")]
impl Watch {
    /// As [`until`], with no time limit and always the same `fd`. A value goes from `attempt` to
    /// the caller with no `await` between, so dropping the future loses nothing.
    pub async fn until<T>(
        &mut self,
        call: Call,
        fd: BorrowedFd<'_>,
        nap: Option<Duration>,
        mut attempt: impl FnMut() -> Result<Option<T>>,
    ) -> Result<T> {
        // A queue that is never empty must not starve the runtime's other tasks.
        tokio::task::coop::consume_budget().await;
        loop {
            if let Some(value) = attempt()? {
                return Ok(value);
            }
            let watched = self.register(fd).map_err(|error| call.os(error))?;
            let woken = match nap {
                Some(nap) => tokio::time::timeout(nap, watched.readable()).await.ok(),
                None => Some(watched.readable().await),
            };
            if let Some(ready) = woken {
                ready.map_err(|error| call.os(error))?.clear_ready();
            }
        }
    }

    fn register(&mut self, fd: BorrowedFd<'_>) -> io::Result<&AsyncFd<OwnedFd>> {
        let runtime = tokio::runtime::Handle::current().id();
        let watched = match self.0.take() {
            Some((known, watched)) if known == runtime => watched,
            _ => {
                // A runtime watches each descriptor once, and several tasks may wait on this one.
                let own = fd.try_clone_to_owned()?;
                // SAFETY: the registration owns the descriptor, which stays open and unchanged.
                unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?
            }
        };
        Ok(&self.0.insert((runtime, watched)).1)
    }
}

/// [`Watch::until`], for a wait that is too rare to keep its registration.
#[cfg(feature = "tokio")]
pub(crate) async fn until_async<T>(
    call: Call,
    fd: BorrowedFd<'_>,
    attempt: impl FnMut() -> Result<Option<T>>,
) -> Result<T> {
    Watch::default().until(call, fd, None, attempt).await
}
