//! Gets by when the process has no descriptor left, so that no peer waits for ever for an answer.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SendFlags};

use super::hello::{Hello, OUT_OF_DESCRIPTORS, Verdict};
use crate::address::Address;
use crate::os::{Bell, Descriptor, socket};

/// How long callers wait for the program to close something.
const GRACE: Duration = Duration::from_secs(1);

/// One descriptor in reserve.
pub struct Spare(Mutex<State>);

struct State {
    /// Any descriptor would do. `None` if another thread took its number while it was lent.
    held: Option<Bell>,
    /// When a caller first could not be accepted.
    short_since: Option<Instant>,
}

impl Spare {
    pub fn new() -> provider::Result<Self> {
        let held = Some(Bell::new()?);
        Ok(Self(Mutex::new(State {
            held,
            short_since: None,
        })))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `work` with one more descriptor free, which it must leave free.
    pub fn lend<T>(&self, work: impl FnOnce() -> T) -> T {
        let mut state = self.state();
        state.held = None;
        let outcome = work();
        state.held = Bell::new().ok();
        outcome
    }

    /// As [`socket::accept`], but once descriptors have run out for a while, tells the callers so.
    pub fn accept(&self, listener: &Descriptor, own: Address) -> Result<Option<Descriptor>> {
        let accepted = socket::accept(listener);
        let since = self.state().short_since.take();
        if let Err(Errno::MFILE | Errno::NFILE) = accepted {
            let since = since.unwrap_or_else(Instant::now);
            if since.elapsed() < GRACE {
                self.state().short_since = Some(since);
            } else {
                runtime::error!("a peer is turned away: this process {OUT_OF_DESCRIPTORS}");
                while self.lend(|| turn_away(listener, own)) {}
            }
        }
        accepted
    }
}

/// Says whether there was a caller.
fn turn_away(listener: &Descriptor, own: Address) -> bool {
    let Ok(Some(caller)) = socket::accept(listener) else {
        return false;
    };
    // Closing a socket with unread input resets it, and the caller would miss the answer.
    let _ = net::recv(&caller, &mut [0; size_of::<Hello>()], RecvFlags::empty());
    let refusal = Hello::new(own, Verdict::NO_DESCRIPTORS);
    let _ = net::send(&caller, bytemuck::bytes_of(&refusal), SendFlags::NOSIGNAL);
    true
}
