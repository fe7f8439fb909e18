//! Non-blocking operations. A scope, not a request, owns each one, so that forgetting a request
//! cannot end a borrow while its buffer is still in use.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::from_mut;

use slab::Slab;

use bytemuck::Pod;

use super::buffers::{sink, source};
use super::communicator::Communicator;
use super::reduction::{Reduction, operands};
use crate::collective::Collective;
use crate::comm::Process;
use crate::error::{Class, Error, Result};
use crate::point_to_point::Mode;
use crate::raw;
use crate::request::Requests;
use crate::types::{Rank, Status, Tag};

thread_local! {
    /// The last scope's table, so that a scope in a loop allocates nothing.
    static SPARE: Cell<Slab<Entry>> = const { Cell::new(Slab::new()) };
}

/// Starts operations on buffers that are borrowed for `'env`. See [`Communicator::scope`].
pub struct Scope<'env> {
    comm: &'env Communicator,
    table: RefCell<Table>,
    /// If `'env` could shrink, a buffer could end before the scope.
    invariant: PhantomData<fn(&'env ()) -> &'env ()>,
}

struct Table {
    entries: Slab<Entry>,
    /// One past the greatest key so far.
    end: usize,
    /// The first error that has yet to be returned by [`Scope::wait_all`].
    error: Option<Error>,
}

struct Entry {
    request: raw::Request,
    outcome: Option<Result<Status>>,
    /// Whether a [`Request`] still wants the outcome.
    is_held: bool,
    /// Whether neither the caller nor the table has been given the outcome yet.
    is_news: bool,
}

impl Entry {
    /// Leaves an error that nobody has been given to the scope, unless that has one already.
    #[inline]
    fn pass_on(&mut self, first: &mut Option<Error>) {
        if let (true, Some(Err(error))) = (std::mem::take(&mut self.is_news), &self.outcome) {
            first.get_or_insert_with(|| error.clone());
        }
    }

    #[inline]
    fn settle(&mut self, status: Status, outcome: Result<()>) {
        (self.outcome, self.is_news) = (Some(outcome.map(|()| status)), true);
    }
}

impl Communicator {
    /// Runs `work`, which may start non-blocking operations, and then waits for all of them.
    ///
    /// If `work` fails, the operations that can be cancelled are, before the wait. If it panics with
    /// any in progress, they are torn down, and this rank's later calls fail.
    ///
    /// ```
    /// use mpi_shim::{Rank, Tag};
    ///
    /// # let settings = mpi_shim::Settings::default().with_device("soft0".into());
    /// # mpi_shim::run_threads(2, &settings, |world| {
    /// let peer = Rank(1 - world.rank().0);
    /// let (mine, mut theirs) = ([world.rank().0; 100], [0; 100]);
    /// world.scope(|scope| {
    ///     scope.receive(&mut theirs, peer, Tag(0))?;
    ///     scope.send(&mine, peer, Tag(0))?;
    ///     Ok(()) // Compute here, while both are under way.
    /// })?;
    /// assert_eq!(theirs, [peer.0; 100]);
    /// # Ok(()) })?;
    /// # Ok::<(), mpi_shim::Error>(())
    /// ```
    ///
    /// A buffer cannot be touched while it may be in use, even if its request is forgotten:
    ///
    /// ```compile_fail,E0506
    /// # use mpi_shim::{Rank, Tag};
    /// # fn example(world: &mpi_shim::Communicator) -> mpi_shim::Result<()> {
    /// let mut buffer = [0_u8; 4];
    /// world.scope(|scope| {
    ///     std::mem::forget(scope.receive(&mut buffer, Rank(1), Tag(0))?);
    ///     buffer = [1; 4];
    ///     Ok(())
    /// })
    /// # }
    /// ```
    ///
    /// Nor can it end before the scope does:
    ///
    /// ```compile_fail,E0597
    /// # use mpi_shim::{Rank, Tag};
    /// # fn example(world: &mpi_shim::Communicator) -> mpi_shim::Result<()> {
    /// world.scope(|scope| {
    ///     let data = vec![1_u8];
    ///     scope.send(&data, Rank(1), Tag(0))?;
    ///     Ok(())
    /// })
    /// # }
    /// ```
    pub fn scope<'env, R>(&'env self, work: impl FnOnce(&Scope<'env>) -> Result<R>) -> Result<R> {
        let entries = SPARE.try_with(Cell::take).unwrap_or_default();
        let table = RefCell::new(Table {
            entries,
            end: 0,
            error: None,
        });
        let scope = Scope {
            comm: self,
            table,
            invariant: PhantomData,
        };
        let outcome = work(&scope);
        if outcome.is_err() {
            scope.cancel_all();
        }
        let finished = scope.wait_all();
        outcome.and_then(|value| finished.map(|()| value))
    }
}

impl<'env> Scope<'env> {
    #[inline]
    fn process(&self) -> &'env Process {
        self.comm.raw().process()
    }

    /// Keeps the operation that `start` begins on `buffer`, which its request later gives back.
    #[inline]
    fn keep<B>(
        &self,
        buffer: B,
        start: impl FnOnce(&mut B) -> Result<raw::Request>,
    ) -> Result<Request<'_, B>> {
        // Unlike a bare reference, this makes no claim to be the only way to the memory.
        let mut buffer = MaybeUninit::new(buffer);
        // SAFETY: it was just initialized.
        let request = start(unsafe { buffer.assume_init_mut() })?;
        let key = (!request.is_finished_send()).then(|| {
            let table = &mut *self.table.borrow_mut();
            let key = table.entries.insert(Entry {
                request,
                outcome: None,
                is_held: true,
                is_news: false,
            });
            table.end = table.end.max(key + 1);
            key
        });
        Ok(Request {
            table: &self.table,
            process: self.process(),
            key,
            buffer,
        })
    }

    /// Starts a [`send`](Communicator::send).
    #[inline]
    pub fn send<T: Pod>(&self, data: &'env [T], to: Rank, tag: Tag) -> Result<Request<'_, ()>> {
        let _call = self.comm.record("MPI_Isend");
        self.keep((), |()| {
            self.comm
                .raw()
                .start_send(source(data), to, tag, Mode::Standard)
        })
    }

    /// Starts a [`send_synchronous`](Communicator::send_synchronous).
    pub fn send_synchronous<T: Pod>(
        &self,
        data: &'env [T],
        to: Rank,
        tag: Tag,
    ) -> Result<Request<'_, ()>> {
        let _call = self.comm.record("MPI_Issend");
        self.keep((), |()| {
            self.comm
                .raw()
                .start_send(source(data), to, tag, Mode::Synchronous)
        })
    }

    /// Starts a [`receive`](Communicator::receive).
    #[inline]
    pub fn receive<T: Pod>(
        &self,
        buffer: &'env mut [T],
        from: Rank,
        tag: Tag,
    ) -> Result<Request<'_, &'env mut [T]>> {
        let _call = self.comm.record("MPI_Irecv");
        self.keep(buffer, |buffer| {
            self.comm.raw().start_receive(sink(buffer), from, tag)
        })
    }

    /// Starts a collective whose buffers are borrowed for `'env`, and are inside `keep`'s care if
    /// they are written.
    fn start(&self, collective: Collective<'_>) -> Result<raw::Request> {
        self.comm.raw().start(collective)
    }

    /// Starts a [`barrier`](Communicator::barrier).
    pub fn barrier(&self) -> Result<Request<'_, ()>> {
        let _call = self.comm.record("MPI_Ibarrier");
        self.keep((), |()| self.start(Collective::Barrier))
    }

    /// Starts a [`broadcast`](Communicator::broadcast).
    pub fn broadcast<T: Pod>(
        &self,
        data: &'env mut [T],
        root: Rank,
    ) -> Result<Request<'_, &'env mut [T]>> {
        let _call = self.comm.record("MPI_Ibcast");
        self.keep(data, |data| {
            self.start(Collective::Broadcast {
                buffer: Some(sink(data)),
                root,
            })
        })
    }

    /// Starts an [`all_gather`](Communicator::all_gather).
    pub fn all_gather<T: Pod>(
        &self,
        own: &'env [T],
        all: &'env mut [T],
    ) -> Result<Request<'_, &'env mut [T]>> {
        let _call = self.comm.record("MPI_Iallgather");
        self.keep(all, |all| self.start(self.comm.all_gather_call(own, all)?))
    }

    /// Starts an [`all_to_all`](Communicator::all_to_all).
    pub fn all_to_all<T: Pod>(
        &self,
        send: &'env [T],
        receive: &'env mut [T],
    ) -> Result<Request<'_, &'env mut [T]>> {
        let _call = self.comm.record("MPI_Ialltoall");
        self.keep(receive, |receive| {
            self.start(self.comm.all_to_all_call(send, receive)?)
        })
    }

    /// Starts an [`all_reduce`](Communicator::all_reduce).
    pub fn all_reduce<T: Pod>(
        &self,
        own: &'env [T],
        result: &'env mut [T],
        op: impl Reduction<T>,
    ) -> Result<Request<'_, &'env mut [T]>> {
        let _call = self.comm.record("MPI_Iallreduce");
        self.keep(result, |result| {
            let (send, receive) = (Some(operands(&op, own)), operands(&op, from_mut(*result)));
            self.start(Collective::AllReduce {
                send,
                receive,
                op: &op.op(),
            })
        })
    }

    /// Waits for every operation that has been started, and returns the first error among them.
    pub fn wait_all(&self) -> Result<()> {
        let _call = self.comm.record("MPI_Waitall");
        let table = &mut *self.table.borrow_mut();
        if !table.entries.is_empty() {
            self.process().wait_all(table)?;
        }
        table.error.take().map_or(Ok(()), Err)
    }

    /// Waits until one of `requests`, which are this scope's, is complete, and returns its index.
    pub fn wait_any<B>(&self, requests: &[Request<'_, B>]) -> Result<usize> {
        let _call = self.comm.record("MPI_Waitany");
        if requests.is_empty()
            || requests
                .iter()
                .any(|it| !std::ptr::eq(it.table, &self.table))
        {
            return Err(Error::new(
                Class::Request,
                "it takes one or more of this scope's requests",
            ));
        }
        let table = &mut *self.table.borrow_mut();
        let is_complete = |table: &Table, it: &Request<B>| {
            it.key
                .is_none_or(|key| table.entries[key].outcome.is_some())
        };
        loop {
            match requests.iter().position(|it| is_complete(table, it)) {
                Some(index) => return Ok(index),
                None => self.process().wait_any(&mut Chosen { table, requests })?,
            };
        }
    }

    #[cold]
    fn cancel_all(&self) {
        for (_, entry) in &mut self.table.borrow_mut().entries {
            // Only a request that has ended already refuses.
            _ = entry.request.cancel(self.process());
        }
    }
}

impl Drop for Scope<'_> {
    fn drop(&mut self) {
        let mut entries = std::mem::take(&mut self.table.get_mut().entries);
        if entries.iter().any(|(_, entry)| entry.outcome.is_none()) {
            self.process()
                .stop("a scope ended with operations in progress");
        }
        entries.clear();
        _ = SPARE.try_with(|spare| spare.set(entries));
    }
}

impl Requests for Table {
    #[inline]
    fn count(&self) -> usize {
        self.end
    }

    #[inline]
    fn get(&mut self, key: usize) -> Option<&mut raw::Request> {
        self.entries.get_mut(key).map(|entry| &mut entry.request)
    }

    #[inline]
    fn completed(&mut self, key: usize, status: Status, outcome: Result<()>) {
        let Some(entry) = self.entries.get_mut(key) else {
            return;
        };
        if entry.outcome.is_none() {
            entry.settle(status, outcome);
        }
        entry.pass_on(&mut self.error);
        if !entry.is_held {
            self.entries.remove(key);
        }
    }
}

/// Some of a table's requests, none of which is complete.
struct Chosen<'a, 'scope, B> {
    table: &'a mut Table,
    requests: &'a [Request<'scope, B>],
}

impl<B> Requests for Chosen<'_, '_, B> {
    fn count(&self) -> usize {
        self.requests.len()
    }

    fn get(&mut self, index: usize) -> Option<&mut raw::Request> {
        self.table.get(self.requests[index].key?)
    }

    fn completed(&mut self, index: usize, status: Status, outcome: Result<()>) {
        if let Some(key) = self.requests[index].key {
            self.table.entries[key].settle(status, outcome);
        }
    }
}

/// An operation in a [`Scope`], which gives back the buffer `B` that it fills. Dropping the request
/// leaves the operation, and any error, to the scope.
pub struct Request<'scope, B> {
    table: &'scope RefCell<Table>,
    process: &'scope Process,
    /// `None` if it holds no entry: it was complete from the start, or has been waited for.
    key: Option<usize>,
    buffer: MaybeUninit<B>,
}

impl<B> Request<'_, B> {
    /// Waits until it is complete.
    #[inline]
    pub fn wait(mut self) -> Result<(B, Status)> {
        let _call = self.process.engine().recorder().call("MPI_Wait");
        let mut status = Status::EMPTY;
        if let Some(key) = self.key.take() {
            let entries = &mut self.table.borrow_mut().entries;
            let entry = &mut entries[key];
            let outcome = match entry.outcome.take() {
                Some(outcome) => outcome,
                None => entry
                    .request
                    .wait(self.process, &mut status)
                    .map(|()| status),
            };
            // Even a wait that fails has ended the operation's use of its buffers.
            entries.remove(key);
            status = outcome?;
        }
        // SAFETY: it is initialized, and is read only here.
        Ok((unsafe { self.buffer.assume_init_read() }, status))
    }

    /// Makes progress, and says whether [`wait`](Self::wait) would now return at once.
    pub fn test(&mut self) -> Result<bool> {
        let _call = self.process.engine().recorder().call("MPI_Test");
        let Some(key) = self.key else { return Ok(true) };
        let (entry, mut status) = (&mut self.table.borrow_mut().entries[key], Status::EMPTY);
        if entry.outcome.is_none() {
            let outcome = entry.request.test(self.process, &mut status);
            entry.outcome = outcome.map(|outcome| outcome.map(|()| status));
        }
        entry.is_news = false;
        entry
            .outcome
            .clone()
            .transpose()
            .map(|status| status.is_some())
    }

    /// Cancels a send or receive, unless it has matched. Its status says which happened.
    pub fn cancel(&mut self) {
        if let Some(key) = self.key {
            // Only a request that has ended already refuses.
            _ = self.table.borrow_mut().entries[key]
                .request
                .cancel(self.process);
        }
    }
}

impl<B> Drop for Request<'_, B> {
    #[inline]
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let table = &mut *self.table.borrow_mut();
        let entry = &mut table.entries[key];
        entry.is_held = false;
        entry.pass_on(&mut table.error);
        if entry.outcome.is_some() {
            table.entries.remove(key);
        }
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl<B> fmt::Debug for Request<'_, B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}
