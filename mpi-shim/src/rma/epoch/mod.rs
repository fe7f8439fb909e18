//! Which epochs are open on a window, and which calls they allow.

mod active_target;
mod passive_target;

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use super::locked;
use super::route::Completion;
use super::window::{Peer, Window};
use crate::raw::Request;
use crate::{Class, Error, Rank, Result};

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
enum Access {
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
    #[inline]
    fn get(&self) -> Access {
        use Access::*;
        [
            Closed, Deferred, Acquiring, Started, Unchecked, Shared, Exclusive, Closed,
        ][usize::from(self.0.load(Acquire) & 7)]
    }

    fn set(&self, access: Access) {
        self.0.store(access as u8, Release);
    }

    fn change(&self, from: Access, to: Access) -> bool {
        self.0
            .compare_exchange(from as u8, to as u8, AcqRel, Acquire)
            .is_ok()
    }
}

/// A fence opens an epoch only if an operation follows it.
#[derive(Default)]
pub(super) struct Fence {
    is_open: AtomicBool,
    is_used: AtomicBool,
}

#[derive(Default)]
pub(super) struct Epochs {
    /// How many targets are locked one by one.
    locks: usize,
    is_all_locked: bool,
    /// The targets of `start`.
    started: Option<Vec<Rank>>,
    /// The receives that `wait` waits for.
    posted: Option<Vec<Request>>,
}

impl Epochs {
    /// The call that opened an access epoch which is still open.
    fn access(&self) -> Option<&'static str> {
        let lock = (self.locks > 0).then_some("MPI_Win_lock");
        lock.or(self.access_to_many())
    }

    fn access_to_many(&self) -> Option<&'static str> {
        let start = self.started.is_some().then_some("MPI_Win_start");
        start.or(self.is_all_locked.then_some("MPI_Win_lock_all"))
    }

    fn exposure(&self) -> Option<&'static str> {
        self.posted.is_some().then_some("MPI_Win_post")
    }
}

#[cold]
fn out_of_turn(message: impl Into<String>) -> Error {
    Error::new(Class::RmaSync, message.into())
}

/// Fails if there is an `opener`, whose epoch is in the way.
fn refuse(opener: Option<&str>) -> Result<()> {
    opener.map_or(Ok(()), |call| {
        Err(out_of_turn(format!(
            "the epoch that {call} began is still open"
        )))
    })
}

impl Peer {
    #[inline]
    pub(super) fn check_passive(&self) -> Result<()> {
        match self.access.get() {
            Access::Closed | Access::Started => Err(out_of_turn("the target is not locked")),
            _ => Ok(()),
        }
    }
}

impl Window {
    /// Checks that no epoch is open, other than a fence's.
    pub fn check_closed(&self) -> Result<()> {
        let epochs = locked(&self.epochs);
        refuse(epochs.access().or(epochs.exposure()))
    }

    /// Makes way for another kind of access epoch.
    fn leave_fence(&self) -> Result<()> {
        refuse(self.fence.is_used.load(Relaxed).then_some("MPI_Win_fence"))?;
        self.fence.is_open.store(false, Relaxed);
        Ok(())
    }

    /// Waits until the operations to `rank` are locally complete, in an epoch of any kind.
    pub fn settle(&self, rank: Rank) -> Result<()> {
        let complete = |peer: &Peer| peer.route.complete(self.engine(), Completion::Local);
        self.peer(rank)?.map_or(Ok(()), complete)?;
        self.count_flush()
    }

    /// As [`Window::settle`], for every rank.
    pub fn settle_all(&self) -> Result<()> {
        self.complete_at(&self.peers, Completion::Local)
    }

    /// Checks that an operation may go to `peer` now, and takes its lock if that was put off.
    #[inline]
    pub(super) fn enter(&self, peer: &Peer) -> Result<()> {
        match peer.access.get() {
            access if access >= Access::Started => Ok(()),
            Access::Closed if self.fence.is_open.load(Relaxed) => {
                self.fence.is_used.store(true, Relaxed);
                Ok(())
            }
            Access::Closed => Err(out_of_turn("no epoch is open to the target")),
            _ => self.acquire_deferred(peer),
        }
    }

    /// Completes the operations to all of `peers` at once, even if some of them fail.
    pub(super) fn complete_at<'a>(
        &self,
        peers: impl IntoIterator<Item = &'a Peer>,
        completion: Completion,
    ) -> Result<()> {
        let (mut peers, mut pending, mut result) = (peers.into_iter().fuse(), Vec::new(), Ok(()));
        self.engine().wait_until(|core| {
            let mut note = |outcome: Result<()>| _ = outcome.map_err(|error| result = Err(error));
            for Peer { route, .. } in &mut peers {
                let mark = route.flush(core, completion);
                match route.outcome(core, mark) {
                    None => pending.push((route, mark)),
                    Some(outcome) => note(outcome),
                }
            }
            while let Some((route, mark)) = pending.last() {
                note(route.outcome(core, *mark)?);
                pending.pop();
            }
            Some(())
        })?;
        result
    }
}
