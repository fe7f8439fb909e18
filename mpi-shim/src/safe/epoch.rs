//! The operations of an epoch, and the scope that keeps their buffers borrowed.
#![forbid(unsafe_code)]

use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::slice;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::buffers::typed;
use super::reduction::{Element, Op};
use crate::datatype::Buffer;
use crate::error::{Class, Error, Result};
use crate::rma::{self, Target};
use crate::types::Rank;

/// The time in which a rank may operate on other ranks' parts of a [`Window`](crate::Window).
/// A place is a rank and the index `at` of an item in its part.
///
/// [`put`](Self::put), [`get`](Self::get) and [`accumulate`](Self::accumulate) only start, so their
/// buffers stay borrowed, for `'env`, until the scope ends. The other operations wait until their
/// buffers are free. A change is sure to be at its target only after a [`flush`](Self::flush) or
/// the end of the epoch.
///
/// ```
/// use mpi_shim::{Rank, Window};
///
/// # let settings = mpi_shim::Settings::default().with_device("soft0".into());
/// # mpi_shim::run_threads(2, &settings, |world| {
/// let window = Window::create(world, vec![world.rank().0; 4])?;
/// let mut copy = [-1; 4];
/// window.fence(|epoch| epoch.get(Rank(0), 0, &mut copy))?;
/// assert_eq!(copy, [0; 4]);
/// window.free()?;
/// # Ok(()) })?;
/// # Ok::<(), mpi_shim::Error>(())
/// ```
///
/// A buffer cannot be read, or dropped, while an operation may be using it:
///
/// ```compile_fail,E0597
/// fn fetch(window: &mpi_shim::Window<i32>) -> mpi_shim::Result<()> {
///     window.lock_all(|epoch| {
///         let mut short_lived = [0; 4];
///         epoch.get(mpi_shim::Rank(0), 0, &mut short_lived)
///     })
/// }
/// ```
pub struct Epoch<'env, T> {
    window: &'env rma::Window,
    /// The one rank that it reaches, if it is a lock's.
    only: Option<Rank>,
    /// Whether an operation may still be using a buffer.
    has_borrowed: AtomicBool,
    /// Invariant, so that `'env` cannot shrink to a time that ends inside the scope.
    borrows: PhantomData<fn(&'env T) -> &'env T>,
}

impl<'env, T: Element> Epoch<'env, T> {
    /// Runs `work`, and returns or unwinds only once its buffers are free. `work` gets no more
    /// than a reference, so it cannot keep the epoch from being dropped.
    pub(super) fn run<R>(
        window: &'env rma::Window,
        only: Option<Rank>,
        work: impl FnOnce(&Self) -> Result<R>,
    ) -> Result<R> {
        let mut epoch = Self {
            window,
            only,
            has_borrowed: false.into(),
            borrows: PhantomData,
        };
        both(work(&epoch), epoch.give_back())
    }

    /// Runs `work` in a shorter scope, whose buffers are free again when this returns.
    pub fn batch<'short, R>(
        &'short self,
        work: impl FnOnce(&Epoch<'short, T>) -> Result<R>,
    ) -> Result<R> {
        Epoch::run(self.window, self.only, work)
    }

    /// Starts to overwrite the target's items with `items`.
    pub fn put(&self, rank: Rank, at: usize, items: &'env [T]) -> Result<()> {
        let _call = self.record("MPI_Put");
        self.start(rank, at, source(items), |origin, target| {
            self.window.put(origin, target)
        })
    }

    /// Starts to copy the target's items to `items`.
    pub fn get(&self, rank: Rank, at: usize, items: &'env mut [T]) -> Result<()> {
        let _call = self.record("MPI_Get");
        self.start(rank, at, sink(items), |origin, target| {
            self.window.get(origin, target)
        })
    }

    /// Starts to combine `items` into the target's. Each item changes atomically with respect to
    /// other accumulates, updates, fetches and swaps.
    pub fn accumulate(&self, rank: Rank, at: usize, items: &'env [T], op: Op) -> Result<()> {
        let _call = self.record("MPI_Accumulate");
        self.start(rank, at, source(items), |origin, target| {
            self.window.accumulate(origin, target, op.builtin())
        })
    }

    /// As [`Epoch::put`], and waits until `items` is free.
    pub fn write(&self, rank: Rank, at: usize, items: &[T]) -> Result<()> {
        let _call = self.record("MPI_Put");
        self.finish(rank, at, source(items), |origin, target| {
            self.window.put(origin, target)
        })
    }

    /// As [`Epoch::get`], and waits until `items` is filled.
    pub fn read(&self, rank: Rank, at: usize, items: &mut [T]) -> Result<()> {
        let _call = self.record("MPI_Get");
        self.finish(rank, at, sink(items), |origin, target| {
            self.window.get(origin, target)
        })
    }

    /// As [`Epoch::accumulate`], and waits until `items` is free.
    pub fn update(&self, rank: Rank, at: usize, items: &[T], op: Op) -> Result<()> {
        let _call = self.record("MPI_Accumulate");
        self.finish(rank, at, source(items), |origin, target| {
            self.window.accumulate(origin, target, op.builtin())
        })
    }

    /// Atomically combines `value` into one item, and returns what the item was.
    pub fn fetch_and_op(&self, rank: Rank, at: usize, value: T, op: Op) -> Result<T> {
        let _call = self.record("MPI_Fetch_and_op");
        let (origin, mut old) = (source(slice::from_ref(&value)), [T::zeroed()]);
        self.finish(rank, at, sink(&mut old), |result, target| {
            self.window
                .get_accumulate(Some(origin), result, target, op.builtin())
        })?;
        Ok(old[0])
    }

    /// Atomically replaces one integer if it is `expected`, and returns what it was.
    pub fn compare_and_swap(&self, rank: Rank, at: usize, expected: T, new: T) -> Result<T> {
        let _call = self.record("MPI_Compare_and_swap");
        let (compare, origin) = (
            source(slice::from_ref(&expected)),
            source(slice::from_ref(&new)),
        );
        let mut old = [T::zeroed()];
        self.finish(rank, at, sink(&mut old), |result, target| {
            self.window
                .compare_and_swap(origin, compare, result, target)
        })?;
        Ok(old[0])
    }

    /// Waits until the operations so far are complete at `rank`. Only locks have flushes.
    pub fn flush(&self, rank: Rank) -> Result<()> {
        let _call = self.record("MPI_Win_flush");
        self.window.flush(rank)
    }

    /// As [`Epoch::flush`], for every rank.
    pub fn flush_all(&self) -> Result<()> {
        let _call = self.record("MPI_Win_flush_all");
        self.window.flush_all()
    }

    #[inline]
    fn target(&self, rank: Rank, at: usize, shape: Buffer<'static>) -> Result<Target<'static>> {
        if self.only.is_some_and(|only| only != rank) && rank != Rank::NULL {
            return Err(Error::new(
                Class::RmaSync,
                "the epoch is a lock on another rank",
            ));
        }
        Ok(Target::like(
            shape,
            rank,
            at.try_into().unwrap_or(isize::MAX),
        ))
    }

    #[inline]
    fn start(
        &self,
        rank: Rank,
        at: usize,
        buffer: Buffer<'static>,
        operation: impl FnOnce(Buffer, Target) -> Result<()>,
    ) -> Result<()> {
        self.has_borrowed.store(true, Relaxed);
        operation(buffer, self.target(rank, at, buffer)?)
    }

    #[inline]
    fn finish(
        &self,
        rank: Rank,
        at: usize,
        buffer: Buffer<'static>,
        operation: impl FnOnce(Buffer, Target) -> Result<()>,
    ) -> Result<()> {
        let target = self.target(rank, at, buffer)?;
        ending(
            || operation(buffer, target),
            || self.window.complete_locally(rank),
        )
    }
}

impl<T> Epoch<'_, T> {
    #[inline(always)]
    fn record(&self, name: &'static str) -> Option<record::Section> {
        self.window.engine().recorder().call(name)
    }

    /// Waits until no operation uses a buffer. That holds even if the wait fails.
    fn give_back(&mut self) -> Result<()> {
        if !std::mem::take(self.has_borrowed.get_mut()) {
            return Ok(());
        }
        let _call = self.record("MPI_Win_flush_local");
        match self.only {
            Some(rank) => self.window.complete_locally(rank),
            None => self.window.complete_all_locally(),
        }
    }
}

impl<T> Drop for Epoch<'_, T> {
    fn drop(&mut self) {
        // There is something to wait for only during a panic, which outranks any error.
        _ = self.give_back();
    }
}

/// Runs `work` and then `end`, even after a panic.
#[inline]
pub(super) fn ending<R>(
    work: impl FnOnce() -> Result<R>,
    end: impl FnOnce() -> Result<()>,
) -> Result<R> {
    let (outcome, ended) = (catch_unwind(AssertUnwindSafe(work)), end());
    both(outcome.unwrap_or_else(|panic| resume_unwind(panic)), ended)
}

/// The first error of the two, or else the first's value.
#[inline]
pub(super) fn both<R>(work: Result<R>, end: Result<()>) -> Result<R> {
    work.and_then(|value| end.map(|()| value))
}

fn source<T: Element>(items: &[T]) -> Buffer<'static> {
    typed(items, T::datatype())
}

fn sink<T: Element>(items: &mut [T]) -> Buffer<'static> {
    typed(std::ptr::from_mut(items), T::datatype())
}

impl<T> std::fmt::Debug for Epoch<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Epoch").finish_non_exhaustive()
    }
}
