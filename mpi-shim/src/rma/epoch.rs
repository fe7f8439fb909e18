//! Which epochs are open on a window, and which calls they allow.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use crate::error::{Class, Error, Result};
use crate::request::Request;
use crate::types::Rank;

bitflags::bitflags! {
    /// The `MPI_MODE_*` promises of a synchronization call. The bits are MPICH's.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Assertions: i32 {
        /// Nobody conflicts, or the matching call has been made already.
        const NO_CHECK = 1024;
        /// This rank has not stored to its part.
        const NO_STORE = 2048;
        /// Nobody will change this rank's part.
        const NO_PUT = 4096;
        /// The fence ends no epoch.
        const NO_PRECEDE = 8192;
        /// The fence starts no epoch.
        const NO_SUCCEED = 16384;
    }
}

impl Assertions {
    /// The assertions in a call's `assert` argument.
    pub fn new(bits: i32) -> Result<Self> {
        let unknown = || {
            Error::new(
                Class::Assert,
                format!("{bits:#x} is no set of MPI_MODE_* assertions"),
            )
        };
        Self::from_bits(bits).ok_or_else(unknown)
    }
}

/// Which epoch is open to one target, fences aside. From `Started` on, operations may go ahead.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Access {
    Closed,
    /// `lock_all` takes a target's lock only when it is first used.
    Deferred,
    /// Some thread is waiting for the lock.
    Acquiring,
    Started,
    /// Locked by assertion alone.
    Unchecked,
    Shared,
    Exclusive,
}

#[derive(Default)]
pub(super) struct AccessCell(AtomicU8);

impl AccessCell {
    pub fn get(&self) -> Access {
        use Access::*;
        [
            Closed, Deferred, Acquiring, Started, Unchecked, Shared, Exclusive, Closed,
        ][usize::from(self.0.load(Acquire) & 7)]
    }

    /// Whether operations may go ahead.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.0.load(Acquire) >= Access::Started as u8
    }

    /// Whether any epoch to the target is one that it takes part in.
    #[inline(always)]
    pub fn is_active_target(&self) -> bool {
        let access = self.0.load(Acquire);
        access == Access::Closed as u8 || access == Access::Started as u8
    }

    #[inline(always)]
    pub fn check_passive(&self) -> Result<()> {
        match self.is_active_target() {
            true => Err(sync_error("the target is not locked")),
            false => Ok(()),
        }
    }

    pub fn set(&self, access: Access) {
        self.0.store(access as u8, Release);
    }

    pub fn change(&self, from: Access, to: Access) -> bool {
        self.0
            .compare_exchange(from as u8, to as u8, AcqRel, Acquire)
            .is_ok()
    }
}

/// A fence opens an epoch only if an operation follows it.
#[derive(Default)]
pub(super) struct Fence {
    pub is_open: AtomicBool,
    pub is_used: AtomicBool,
}

impl Fence {
    /// Makes way for another kind of access epoch.
    pub fn leave(&self) -> Result<()> {
        refuse(self.is_used.load(Relaxed), "MPI_Win_fence")?;
        self.is_open.store(false, Relaxed);
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Epochs {
    /// How many targets are locked one by one.
    pub locks: usize,
    pub is_all_locked: bool,
    /// The targets of `start`.
    pub started: Option<Vec<Rank>>,
    /// The receives that `wait` waits for.
    pub posted: Option<Vec<Request>>,
}

impl Epochs {
    pub fn check_no_access(&self) -> Result<()> {
        refuse(self.locks > 0, "MPI_Win_lock")?;
        self.check_only_locks()
    }

    pub fn check_only_locks(&self) -> Result<()> {
        refuse(self.started.is_some(), "MPI_Win_start")?;
        refuse(self.is_all_locked, "MPI_Win_lock_all")
    }

    pub fn check_no_exposure(&self) -> Result<()> {
        refuse(self.posted.is_some(), "MPI_Win_post")
    }
}

#[cold]
pub(super) fn sync_error(message: impl Into<String>) -> Error {
    Error::new(Class::RmaSync, message.into())
}

/// Fails if the epoch that `call` began `is_open`.
fn refuse(is_open: bool, call: &str) -> Result<()> {
    match is_open {
        true => Err(sync_error(format!(
            "the epoch that {call} began is still open"
        ))),
        false => Ok(()),
    }
}
