//! Moves bytes between ranks. The engine knows world ranks, contexts, tags and contiguous memory;
//! datatypes, communicators, collectives and windows are built on it.
//!
//! An [`Engine`] has the calls that block. Those that do not are on the [`Core`] behind its one
//! lock, which is what handlers, tasks and the predicates of [`Engine::wait_until`] are given.
//! Whoever holds the `Core` must not call the `Engine`.
#![allow(unused, clippy::missing_safety_doc)]

mod error;
mod harness;
mod os;
mod types;

use settings::{Eager, Progress, Rendezvous, Rma, Settings};

pub use error::{Error, Result};
pub use harness::run_threads;
pub(crate) use os::wait_readable;
pub use types::*;

use crate::Counters;
use crate::pmi::Bootstrap;

/// The longest header of an active message.
pub const MAX_HEADER: usize = 256;

/// The mappings in use, which all ranks share. None is `Auto`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// How small messages travel.
    pub eager: Eager,
    /// How large messages travel.
    pub rendezvous: Rendezvous,
    /// How one-sided operations travel.
    pub rma: Rma,
    /// When progress is made.
    pub progress: Progress,
    /// The largest message that is sent without a rendezvous.
    pub eager_limit: usize,
    /// The bytes in each segment of a large message.
    pub segment_size: usize,
    /// How many of the last ranks are hidden servers; 0 unless `rma` is `Server`.
    pub servers: usize,
}

/// One rank of a job. It is `Send` and `Sync`.
pub struct Engine(());

/// The engine's state, behind its lock.
pub struct Core(());

/// The lock, held.
pub struct Guard<'a>(&'a mut Core);

impl std::ops::Deref for Guard<'_> {
    type Target = Core;
    fn deref(&self) -> &Core {
        self.0
    }
}
impl std::ops::DerefMut for Guard<'_> {
    fn deref_mut(&mut self) -> &mut Core {
        self.0
    }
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

/// An active message, as its handler sees it. Neither slice is aligned.
#[derive(Clone, Copy, Debug)]
pub struct ActiveMessage<'a> {
    /// Who sent it.
    pub source: WorldRank,
    /// Its header.
    pub header: &'a [u8],
    /// Its payload; empty if it was `placed`.
    pub payload: &'a [u8],
    /// Whether the payload is already where [`Handler::place`] asked for it.
    pub placed: bool,
}

/// Runs active messages, one at a time and in the order in which each peer sent them.
pub trait Handler: Send {
    /// Runs a message. It may send, and must not wait.
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>);

    /// Where the `len` bytes of a large payload should land, to save a copy. It is asked only for
    /// payloads that travel by rendezvous, once the peer's earlier messages have been handled.
    fn place(&mut self, _source: WorldRank, _header: &[u8], _len: usize) -> Option<Placement> {
        None
    }
}

/// Memory for a payload to land in.
#[derive(Debug)]
pub struct Placement(*mut u8);

impl Placement {
    /// # Safety
    ///
    /// The payload's length must be writable at `start` until the message has been handled.
    pub unsafe fn new(start: *mut u8) -> Self {
        Self(start)
    }
}

/// Memory that peers can reach. Dropping it revokes its key, and frees it if it was allocated;
/// that takes no lock. It is `Send` and `Sync`.
pub struct Memory(());

impl Memory {
    /// Its first byte.
    pub fn as_ptr(&self) -> *mut u8 {
        todo!()
    }
    /// Its first byte, as peers name it.
    pub fn remote(&self) -> RemoteAddress {
        todo!()
    }
}

impl Engine {
    /// Joins the job, with `pmi::from_env()` or a member of `pmi::InMemory::job`.
    pub fn start(settings: &Settings, bootstrap: Box<dyn Bootstrap>) -> Result<Self> {
        todo!()
    }
    /// Finishes this rank's sends, serves peers until all have called this, and stops.
    pub fn finalize(&self) -> Result<()> {
        todo!()
    }
    /// Asks the launcher to end the job. The caller then exits.
    pub fn abort(&self, code: i32) {
        todo!()
    }
    /// This rank.
    pub fn rank(&self) -> WorldRank {
        todo!()
    }
    /// How many ranks there are, hidden servers included.
    pub fn size(&self) -> usize {
        todo!()
    }
    /// The number of the host that `rank` runs on.
    pub fn host_of(&self, rank: WorldRank) -> u32 {
        todo!()
    }
    /// `MPI_APPNUM`.
    pub fn application(&self) -> Option<u32> {
        todo!()
    }
    /// The mappings in use.
    pub fn mapping(&self) -> Mapping {
        todo!()
    }
    /// The device's name.
    pub fn device_name(&self) -> &str {
        todo!()
    }
    /// The atomics that every rank's device has.
    pub fn atomics(&self) -> Atomics {
        todo!()
    }
    /// The counters so far.
    pub fn counters(&self) -> Counters {
        todo!()
    }
    /// Has waiting threads ask their predicates again, after a change outside the engine.
    pub fn wake(&self) {
        todo!()
    }
    /// Takes the lock.
    pub fn lock(&self) -> Guard<'_> {
        todo!()
    }

    /// Sends and waits. A small standard send needs no request.
    pub unsafe fn send(
        &self,
        to: Envelope,
        data: *const u8,
        len: usize,
        mode: SendMode,
    ) -> Result<()> {
        todo!()
    }
    /// Receives and waits.
    pub unsafe fn recv(&self, from: Envelope, buffer: *mut u8, capacity: usize) -> Result<Status> {
        todo!()
    }
    /// Waits for a request, and takes its status.
    pub fn wait(&self, request: Request) -> Result<Status> {
        todo!()
    }
    /// Makes progress until `ready` gives a value. It is asked first, and then whenever anything
    /// has happened in the engine; for a change outside the engine, at least every few milliseconds.
    pub fn wait_until<T>(&self, ready: impl FnMut(&mut Core) -> Option<T>) -> Result<T> {
        todo!()
    }
    /// As `wait_until`, with at most one round of progress: for `MPI_Test` and `MPI_Iprobe`. It
    /// yields the core when calls keep finding nothing and ranks outnumber cores.
    pub fn poll<T>(&self, ready: impl FnMut(&mut Core) -> Option<T>) -> Result<Option<T>> {
        todo!()
    }
    /// One round of progress.
    pub fn progress(&self) -> Result<()> {
        todo!()
    }

    /// `len` zeroed, page-aligned bytes of the kind that peers reach fastest; `len` may be 0.
    pub fn allocate(&self, len: usize) -> Result<Memory> {
        todo!()
    }
    /// Lets peers reach the caller's memory, which must outlive the result; `len` may be 0.
    pub unsafe fn expose(&self, start: *mut u8, len: usize) -> Result<Memory> {
        todo!()
    }
}

impl Core {
    /// This rank.
    pub fn rank(&self) -> WorldRank {
        todo!()
    }
    /// The counters, for the layers above to add to.
    pub fn counters_mut(&mut self) -> &mut Counters {
        todo!()
    }
    /// Stops the engine: every wait from now on gives `error`.
    pub fn fail(&mut self, error: Error) {
        todo!()
    }

    /// Starts a send. The bytes must stay valid and unchanged until it completes or a wait fails.
    pub unsafe fn isend(
        &mut self,
        to: Envelope,
        data: *const u8,
        len: usize,
        mode: SendMode,
    ) -> Request {
        todo!()
    }
    /// Starts a receive. The buffer is the engine's until it completes or a wait fails.
    pub unsafe fn irecv(&mut self, from: Envelope, buffer: *mut u8, capacity: usize) -> Request {
        todo!()
    }
    /// The first message that a receive would match now.
    pub fn probe(&mut self, from: Envelope) -> Option<Status> {
        todo!()
    }
    /// As `probe`, and takes the message out of the queue.
    pub fn probe_matched(&mut self, from: Envelope) -> Option<(Matched, Status)> {
        todo!()
    }
    /// Starts to receive a message that `probe_matched` took.
    pub unsafe fn irecv_matched(
        &mut self,
        message: Matched,
        buffer: *mut u8,
        capacity: usize,
    ) -> Request {
        todo!()
    }
    /// Cancels a request if it has not matched. Either way it must still complete.
    pub fn cancel(&mut self, request: Request) {
        todo!()
    }
    /// A complete request's status; the request stays.
    pub fn peek(&self, request: Request) -> Option<Status> {
        todo!()
    }
    /// A complete request's status; the request is then gone.
    pub fn take(&mut self, request: Request) -> Option<Status> {
        todo!()
    }
    /// Lets a request finish by itself.
    pub fn detach(&mut self, request: Request) {
        todo!()
    }
    /// As `detach`, and calls `then` once it is complete: at once if it is already, else during
    /// anyone's progress.
    pub fn detach_then(
        &mut self,
        request: Request,
        then: impl FnOnce(&mut Core, Status) + Send + 'static,
    ) {
        todo!()
    }
    /// Starts a task. The request completes once the task has finished and been dropped.
    pub fn spawn(&mut self, task: Box<dyn Task>) -> Request {
        todo!()
    }

    /// Installs a handler. A message that came before its handler waits for it, and holds up that
    /// peer's later active messages.
    pub fn set_handler(&mut self, id: HandlerId, handler: Box<dyn Handler>) {
        todo!()
    }
    /// Sends an active message, to this rank too, copying whatever cannot leave at once.
    pub fn send_active(&mut self, to: WorldRank, id: HandlerId, header: &[u8], payload: &[u8]) {
        todo!()
    }
    /// As `send_active`, but a large payload is not copied: it must stay valid until the request completes.
    pub unsafe fn isend_active(
        &mut self,
        to: WorldRank,
        id: HandlerId,
        header: &[u8],
        payload: *const u8,
        len: usize,
    ) -> Request {
        todo!()
    }
    /// Whether so much is queued for `peer` that a caller who can wait should, before sending more.
    pub fn is_congested(&self, peer: WorldRank) -> bool {
        todo!()
    }

    /// Starts an RDMA WRITE of any length. The ticket is done when `data` may be used again.
    pub unsafe fn put(
        &mut self,
        peer: WorldRank,
        data: *const u8,
        len: usize,
        to: RemoteAddress,
    ) -> Ticket {
        todo!()
    }
    /// Starts an RDMA READ of any length. The ticket is done when `buffer` is filled.
    pub unsafe fn get(
        &mut self,
        peer: WorldRank,
        buffer: *mut u8,
        len: usize,
        from: RemoteAddress,
    ) -> Ticket {
        todo!()
    }
    /// Adds to an aligned word. The ticket is done when `old` (unaligned, or null) has its old value.
    pub unsafe fn fetch_add(
        &mut self,
        peer: WorldRank,
        at: RemoteAddress,
        add: u64,
        old: *mut u64,
    ) -> Ticket {
        todo!()
    }
    /// Replaces an aligned word if it is `expected`; otherwise as `fetch_add`.
    pub unsafe fn compare_swap(
        &mut self,
        peer: WorldRank,
        at: RemoteAddress,
        expected: u64,
        new: u64,
        old: *mut u64,
    ) -> Ticket {
        todo!()
    }
    /// A ticket that is done when all one-sided operations so far to `peer` are complete here.
    pub fn flush_local(&mut self, peer: WorldRank) -> Ticket {
        todo!()
    }
    /// A ticket that is done when they are complete in `peer`'s memory too.
    pub fn flush(&mut self, peer: WorldRank) -> Ticket {
        todo!()
    }
    /// Whether a ticket is done.
    pub fn is_done(&self, ticket: Ticket) -> bool {
        todo!()
    }
}
