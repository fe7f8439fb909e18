//! Windows whose memory the library owns, and the scopes of their epochs.
#![forbid(unsafe_code)]

use std::marker::PhantomData;

use bytemuck::{cast_slice, cast_slice_mut};

use super::communicator::Communicator;
use super::epoch::{Epoch, both, ending};
use super::reduction::Element;
use crate::error::Result;
use crate::rma::{self, Assertions, Hints, Lock};
use crate::types::Rank;

const NONE: Assertions = Assertions::empty();

/// An array of `T` on each rank of a communicator, which the others can read and change.
///
/// Other ranks may write at any time, so a window never lends a slice: even a rank's own part is
/// reached by copies. Operations that conflict leave some mixture of their values, and no worse.
/// Operations on other ranks are made in an [`Epoch`], which is a closure's scope.
///
/// End it with [`Window::free`]. Dropping it takes this rank's part away at once, and other ranks'
/// later operations on that part fail.
///
/// ```
/// use mpi_shim::{Lock, Op, Rank, Window};
///
/// # let settings = mpi_shim::Settings::default().with_device("soft0".into());
/// # mpi_shim::run_threads(2, &settings, |world| {
/// let counter = Window::<u64>::allocate(world, 1)?;
/// let ticket = counter.lock(Lock::Shared, Rank(0), |epoch| {
///     epoch.fetch_and_op(Rank(0), 0, 1, Op::Sum)
/// })?;
/// assert!(ticket < world.size() as u64);
/// counter.free()?;
/// # Ok(()) })?;
/// # Ok::<(), mpi_shim::Error>(())
/// ```
pub struct Window<T> {
    raw: rma::Window,
    items: PhantomData<fn(T) -> T>,
}

impl<T: Element> Window<T> {
    /// A window in which this rank has `len` zeroed items. Ranks may differ in `len`. This is the
    /// kind that peers reach fastest. Collective.
    pub fn allocate(comm: &Communicator, len: usize) -> Result<Self> {
        Self::allocate_with(comm, len, Hints::default())
    }

    /// As [`Window::allocate`], with promises about accumulates.
    pub fn allocate_with(comm: &Communicator, len: usize, hints: Hints) -> Result<Self> {
        let _call = comm.record("MPI_Win_allocate");
        let (bytes, hints) = (Self::bytes(len), untrusting(hints));
        rma::Window::allocate(comm.raw(), bytes, size_of::<T>(), hints).map(Self::new)
    }

    /// As [`Window::allocate`], for ranks of one host, which all map every part. Its operations
    /// are loads and stores under every mapping.
    pub fn allocate_shared(comm: &Communicator, len: usize) -> Result<Self> {
        let _call = comm.record("MPI_Win_allocate_shared");
        let (bytes, hints) = (Self::bytes(len), untrusting(Hints::default()));
        rma::Window::allocate_shared(comm.raw(), bytes, size_of::<T>(), false, hints).map(Self::new)
    }

    /// A window in which this rank has `items`, where they are. Collective.
    pub fn create(comm: &Communicator, items: Vec<T>) -> Result<Self> {
        let _call = comm.record("MPI_Win_create");
        rma::Window::adopt(comm.raw(), items, untrusting(Hints::default())).map(Self::new)
    }

    /// Makes a call, and records it under the standard's `name` for it.
    fn call(
        &self,
        name: &'static str,
        call: impl FnOnce(&rma::Window) -> Result<()>,
    ) -> Result<()> {
        let _call = self.raw.engine().recorder().call(name);
        call(&self.raw)
    }

    fn new(raw: rma::Window) -> Self {
        Self {
            raw,
            items: PhantomData,
        }
    }

    /// A size that saturates cannot be allocated, and all ranks learn of that.
    fn bytes(len: usize) -> usize {
        len.saturating_mul(size_of::<T>())
    }

    /// Waits for every rank, and frees the window. Collective.
    pub fn free(self) -> Result<()> {
        self.call("MPI_Win_free", |raw| raw.free())
    }

    /// The items in this rank's part.
    pub fn len(&self) -> usize {
        self.raw
            .own_part()
            .len
            .checked_div(size_of::<T>())
            .unwrap_or(0)
    }

    /// Whether this rank's part has no items.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Copies this rank's items from `at` on to `items`.
    pub fn read(&self, at: usize, items: &mut [T]) -> Result<()> {
        self.raw.load(at, cast_slice_mut::<T, u8>(items).into())
    }

    /// Overwrites this rank's items from `at` on.
    pub fn write(&self, at: usize, items: &[T]) -> Result<()> {
        self.raw.store(at, cast_slice::<T, u8>(items).into())
    }

    /// Makes progress, and orders this rank's reads and writes. Call it in any loop that reads
    /// this rank's part until another rank changes it.
    pub fn sync(&self) -> Result<()> {
        self.call("MPI_Win_sync", |raw| raw.sync())
    }

    /// Runs `work` between two fences. When it returns, every rank's operations are complete.
    /// Collective.
    pub fn fence<'env, R>(
        &'env self,
        work: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.call("MPI_Win_fence", |raw| raw.fence(Assertions::NO_PRECEDE))?;
        let outcome = Epoch::run(&self.raw, None, work);
        both(
            outcome,
            self.call("MPI_Win_fence", |raw| raw.fence(Assertions::NO_SUCCEED)),
        )
    }

    /// Runs `work` with the lock of `rank`, which is its only target. When it returns, its
    /// operations are complete there.
    pub fn lock<'env, R>(
        &'env self,
        lock: Lock,
        rank: Rank,
        work: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.call("MPI_Win_lock", |raw| raw.lock(lock, rank, NONE))?;
        ending(
            || Epoch::run(&self.raw, Some(rank), work),
            || self.call("MPI_Win_unlock", |raw| raw.unlock(rank)),
        )
    }

    /// Runs `work` with a shared lock on every rank. When it returns, its operations are complete.
    pub fn lock_all<'env, R>(
        &'env self,
        work: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.call("MPI_Win_lock_all", |raw| raw.lock_all(NONE))?;
        ending(
            || Epoch::run(&self.raw, None, work),
            || self.call("MPI_Win_unlock_all", |raw| raw.unlock_all()),
        )
    }

    /// Waits until each of `targets` has called [`Window::expose`] with this rank, and runs `work`
    /// on them: `MPI_Win_start` and `MPI_Win_complete`.
    pub fn access<'env, R>(
        &'env self,
        targets: &[Rank],
        work: impl FnOnce(&Epoch<'env, T>) -> Result<R>,
    ) -> Result<R> {
        self.call("MPI_Win_start", |raw| raw.start(targets, NONE))?;
        ending(
            || Epoch::run(&self.raw, None, work),
            || self.call("MPI_Win_complete", |raw| raw.complete()),
        )
    }

    /// Lets `origins` [`access`](Window::access) this rank's part, runs `work`, and waits until
    /// their operations are complete: `MPI_Win_post` and `MPI_Win_wait`.
    pub fn expose<R>(&self, origins: &[Rank], work: impl FnOnce() -> Result<R>) -> Result<R> {
        self.call("MPI_Win_post", |raw| raw.post(origins, NONE))?;
        both(work(), self.call("MPI_Win_wait", |raw| raw.wait()))
    }
}

/// `hints`, for a window that must be sound whatever the program does with it.
fn untrusting(hints: Hints) -> Hints {
    Hints {
        may_conflict: true,
        ..hints
    }
}

impl<T: Element> std::fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Window")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}
