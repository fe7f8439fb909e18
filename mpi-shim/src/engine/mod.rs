//! Moves bytes between ranks. The engine knows world ranks, contexts, tags and contiguous memory;
//! datatypes, communicators, collectives and windows are built on it.
//!
//! An [`Engine`] has the calls that block. Those that do not are on the [`Core`] behind its one
//! lock, which is what handlers, tasks and the predicates of [`Engine::wait_until`] are given.
//! Whoever holds the `Core` must not call the `Engine`.

mod active;
mod background;
mod bytes;
mod error;
mod finish;
mod harness;
mod inbox;
mod lock;
mod manners;
mod memory;
mod one_sided;
mod os;
mod outbox;
mod requests;
mod spare;
mod start;
mod state;
mod tagged;
#[cfg(test)]
mod tests;
mod types;
mod wait;
pub(crate) mod wire;

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

pub use active::{ActiveMessage, Handler, MAX_HEADER, Placement};
pub(crate) use bytes::{bytes_at, copy_bytes};
pub use error::{Error, Result};
pub use harness::run_threads;
pub use lock::Guard;
pub use memory::Memory;
pub(crate) use os::{populate, random, wait_readable};
pub use state::Core;
pub use types::*;

use crate::Counters;
pub use crate::base::{Lent, LentMut};
pub use crate::mapping::Mapping;
use crate::mapping::Plan;
use crate::pmi::Bootstrap;

/// One rank of a job. It is `Send` and `Sync`.
pub struct Engine {
    lock: Arc<lock::Lock>,
    background: Mutex<Option<background::Background>>,
    /// Apart from the core, so that a rank can abort whoever holds that.
    bootstrap: Mutex<Box<dyn Bootstrap>>,
    domain: Arc<memory::Domain>,
    plan: Plan,
    path: PathAttributes,
    shares_memory: bool,
    manners: manners::Manners,
    rank: WorldRank,
    hosts: Vec<u32>,
    application: Option<u32>,
    /// Whether ranks outnumber cores on any host, and on this one.
    crowded: bool,
    crowded_here: bool,
    stats: Option<PathBuf>,
    started: Instant,
    shared_operations: AtomicU64,
}

/// Work that advances during anyone's progress, such as a collective's schedule.
pub trait Task: Send {
    /// Does what can be done without waiting, and says whether the task has finished. It is called
    /// when spawned, and then after each round of progress in which anything happened.
    fn advance(&mut self, core: &mut Core) -> bool;

    /// Whether the progress thread may advance it. Say no if it calls the application's code.
    fn runs_in_background(&self) -> bool {
        true
    }
}

impl Engine {
    /// This rank.
    #[inline]
    pub fn rank(&self) -> WorldRank {
        self.rank
    }

    /// How many ranks there are, hidden servers included.
    #[inline]
    pub fn size(&self) -> usize {
        self.plan.ranks
    }

    /// The number of the host that `rank` runs on.
    pub fn host_of(&self, rank: WorldRank) -> u32 {
        self.hosts[rank.index()]
    }

    /// Whether some host has more ranks than cores. Every rank gives the same answer.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.crowded
    }

    /// `MPI_APPNUM`.
    pub fn application(&self) -> Option<u32> {
        self.application
    }

    /// The mappings in use.
    #[inline]
    pub fn mapping(&self) -> Mapping {
        self.plan.mapping
    }

    /// The device's name.
    pub fn device_name(&self) -> &str {
        self.domain.pd.device().name()
    }

    /// What the path to `rank` can do.
    pub fn path_to(&self, _rank: WorldRank) -> &PathAttributes {
        &self.path
    }

    /// Whether `rank` is on this host, and the settings let the two share memory.
    pub fn shares_memory_with(&self, rank: WorldRank) -> bool {
        self.shares_memory && self.host_of(rank) == self.host_of(self.rank)
    }

    /// The atomics that every rank's device has.
    #[inline]
    pub fn atomics(&self) -> Atomics {
        self.plan.atomics
    }

    /// The counters so far.
    pub fn counters(&self) -> Counters {
        Counters {
            wall_nanoseconds: self.started.elapsed().as_nanos() as u64,
            rma_shared: self.shared_operations.load(Relaxed),
            ..self.lock().wire.counters.clone()
        }
    }

    /// Counts an operation that takes no lock, and so cannot afford an exact count.
    #[inline(always)]
    pub fn count_shared(&self) {
        let count = &self.shared_operations;
        count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
    }

    /// Has waiting threads ask their predicates again, after a change outside the engine.
    pub fn wake(&self) {
        self.lock().wire.activity += 1;
    }

    /// Takes the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_> {
        self.lock.lock()
    }

    /// Sends and waits. A small standard send needs no request.
    ///
    /// # Safety
    /// `data` must be readable for `len` bytes.
    #[inline(always)]
    pub unsafe fn send(
        &self,
        to: Envelope,
        data: *const u8,
        len: usize,
        mode: SendMode,
    ) -> Result<()> {
        let mut core = self.lock();
        // SAFETY: the caller's promise, and the send ends before this returns.
        match unsafe { core.isend(to, data, len, mode) } {
            Request::COMPLETE => Ok(()),
            request => self.finish_send(&mut core, request),
        }
    }

    #[inline(never)]
    fn finish_send(&self, core: &mut Guard<'_>, request: Request) -> Result<()> {
        self.finish(core, request).map(drop)
    }

    /// Receives and waits.
    ///
    /// # Safety
    /// `buffer` must be writable for `capacity` bytes.
    #[inline(always)]
    pub unsafe fn recv(&self, from: Envelope, buffer: *mut u8, capacity: usize) -> Result<Status> {
        let mut core = self.lock();
        // SAFETY: the caller's promise, and the receive ends before this returns.
        unsafe {
            match core.receive_in_place(from, buffer, capacity, self.manners.looks) {
                Some(status) => Ok(status),
                None => self.recv_by_request(&mut core, from, buffer, capacity),
            }
        }
    }

    #[inline(never)]
    unsafe fn recv_by_request(
        &self,
        core: &mut Guard<'_>,
        from: Envelope,
        buffer: *mut u8,
        capacity: usize,
    ) -> Result<Status> {
        // SAFETY: the contract is that of `recv`.
        let request = unsafe { core.irecv(from, buffer, capacity) };
        self.finish(core, request)
    }

    /// Waits for a request, and takes its status.
    #[inline]
    pub fn wait(&self, request: Request) -> Result<Status> {
        self.finish(&mut self.lock(), request)
    }

    #[inline]
    fn finish(&self, core: &mut Guard<'_>, request: Request) -> Result<Status> {
        self.wait_holding(core, |core| core.take(request))
    }

    fn bootstrap(&self) -> MutexGuard<'_, Box<dyn Bootstrap>> {
        self.bootstrap
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}
