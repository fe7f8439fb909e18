//! Epochs in which the target takes no part: locks and flushes.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use super::epoch::{Access, Assertions, Epochs, sync_error};
use super::lock::Lock;
use super::protocol::origin::Completion;
use super::window::{Flavor, Peer, Window};
use crate::base::locked;
use crate::error::Result;
use crate::types::Rank;

/// A round of progress takes some 1,000 instructions, and a flush of a mapped part 25.
const FLUSHES_PER_PROGRESS: u32 = 256;

impl Window {
    /// `MPI_Win_lock`. It waits for the lock.
    pub fn lock(&self, lock: Lock, rank: Rank, assertions: Assertions) -> Result<()> {
        let Some(peer) = self.peer(rank)? else {
            return Ok(());
        };
        let mut epochs = locked(&self.epochs);
        epochs.check_only_locks()?;
        self.fence.leave()?;
        if !peer.access.change(Access::Closed, Access::Acquiring) {
            return Err(sync_error(format!("rank {} is locked already", rank.0)));
        }
        epochs.locks += 1;
        drop(epochs);
        if assertions.contains(Assertions::NO_CHECK) {
            peer.access.set(Access::Unchecked);
            return Ok(());
        }
        self.acquire(peer, lock)
    }

    /// `MPI_Win_unlock`.
    pub fn unlock(&self, rank: Rank) -> Result<()> {
        let Some(peer) = self.peer(rank)? else {
            return Ok(());
        };
        locked(&self.epochs).check_only_locks()?;
        peer.access.check_passive()?;
        let completed = self.flush_peer(peer, Completion::Remote);
        // Of two threads that unlock one target, only the first finds it open.
        if self.release(peer) {
            locked(&self.epochs).locks -= 1;
        }
        completed
    }

    /// `MPI_Win_lock_all`.
    pub fn lock_all(&self, assertions: Assertions) -> Result<()> {
        let mut epochs = locked(&self.epochs);
        epochs.check_no_access()?;
        self.fence.leave()?;
        epochs.is_all_locked = true;
        drop(epochs);
        let access = match assertions.contains(Assertions::NO_CHECK) {
            true => Access::Unchecked,
            false => Access::Deferred,
        };
        self.peers.iter().for_each(|peer| peer.access.set(access));
        // Loads and stores come with no call, so the parts that they can reach are locked now.
        match self.flavor {
            Flavor::Shared => self
                .peers
                .iter()
                .try_for_each(|peer| self.acquire_deferred(peer)),
            _ => self.acquire_deferred(self.own_peer()),
        }
    }

    /// `MPI_Win_unlock_all`.
    pub fn unlock_all(&self) -> Result<()> {
        if !locked(&self.epochs).is_all_locked {
            return Err(sync_error("MPI_Win_lock_all has not been called"));
        }
        let completed = self.complete_all(Completion::Remote);
        self.peers.iter().for_each(|peer| _ = self.release(peer));
        locked(&self.epochs).is_all_locked = false;
        completed
    }

    /// `MPI_Win_flush`.
    #[inline(always)]
    pub fn flush(&self, rank: Rank) -> Result<()> {
        self.flush_rank(rank, Completion::Remote)
    }

    /// `MPI_Win_flush_local`.
    #[inline(always)]
    pub fn flush_local(&self, rank: Rank) -> Result<()> {
        self.flush_rank(rank, Completion::Local)
    }

    /// `MPI_Win_flush_all`.
    pub fn flush_all(&self) -> Result<()> {
        self.flush_everyone(Completion::Remote)
    }

    /// `MPI_Win_flush_local_all`.
    pub fn flush_local_all(&self) -> Result<()> {
        self.flush_everyone(Completion::Local)
    }

    /// `MPI_Win_sync`. It also makes progress, since programs call it while they poll their part.
    #[inline(never)]
    pub fn sync(&self) -> Result<()> {
        fence(SeqCst);
        self.engine().poll(|_| None::<()>)?;
        Ok(())
    }

    /// Waits until the operations to `rank` are locally complete, in an epoch of any kind.
    #[inline(always)]
    pub(crate) fn complete_locally(&self, rank: Rank) -> Result<()> {
        let peer = self.peer(rank)?;
        peer.map_or(Ok(()), |peer| self.flush_peer(peer, Completion::Local))
    }

    /// As [`Window::complete_locally`], for every rank.
    pub(crate) fn complete_all_locally(&self) -> Result<()> {
        self.complete_all(Completion::Local)
    }

    /// Takes the lock that `lock_all` has put off, or waits for the thread that is taking it.
    #[cold]
    pub(super) fn acquire_deferred(&self, peer: &Peer) -> Result<()> {
        if peer.access.change(Access::Deferred, Access::Acquiring) {
            return self.acquire(peer, Lock::Shared);
        }
        let is_acquired = |_: &mut _| (peer.access.get() != Access::Acquiring).then_some(());
        Ok(self.engine().watch_until(is_acquired)?)
    }

    fn acquire(&self, peer: &Peer, lock: Lock) -> Result<()> {
        let outcome = peer.route.lock(self.engine(), lock);
        peer.access.set(match lock {
            _ if outcome.is_err() => Access::Unchecked,
            Lock::Shared => Access::Shared,
            Lock::Exclusive => Access::Exclusive,
        });
        outcome
    }

    /// Closes the passive epoch to `peer`, and says whether it was open.
    fn release(&self, peer: &Peer) -> bool {
        let access = peer.access.get();
        let was_open = access != Access::Closed && peer.access.change(access, Access::Closed);
        match access {
            Access::Shared if was_open => peer.route.unlock(self.engine(), Lock::Shared),
            Access::Exclusive if was_open => peer.route.unlock(self.engine(), Lock::Exclusive),
            _ => {}
        }
        was_open
    }

    #[inline(always)]
    fn flush_rank(&self, rank: Rank, completion: Completion) -> Result<()> {
        let Some(peer) = self.peer(rank)? else {
            return Ok(());
        };
        peer.access.check_passive()?;
        self.flush_peer(peer, completion)
    }

    /// Completes the operations to `peer`.
    #[inline(always)]
    fn flush_peer(&self, peer: &Peer, completion: Completion) -> Result<()> {
        peer.route.complete(self.engine(), completion)?;
        self.count_flush()
    }

    /// A flush that never has to wait makes no progress. Some must, for a program that loops on a
    /// fetch and a flush while it waits for other ranks' operations.
    #[inline(always)]
    fn count_flush(&self) -> Result<()> {
        let flushes = self.flushes.load(Relaxed).wrapping_add(1);
        self.flushes.store(flushes, Relaxed);
        match flushes % FLUSHES_PER_PROGRESS {
            0 => self.sync(),
            _ => Ok(()),
        }
    }

    fn flush_everyone(&self, completion: Completion) -> Result<()> {
        let is_locked = |epochs: &Epochs| epochs.is_all_locked || epochs.locks > 0;
        if !is_locked(&locked(&self.epochs)) {
            return Err(sync_error("no target is locked"));
        }
        self.complete_all(completion)?;
        self.count_flush()
    }
}
