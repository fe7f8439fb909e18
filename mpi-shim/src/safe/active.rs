//! Active messages, safely.
#![forbid(unsafe_code)]

use super::buffers::source;
use super::communicator::Communicator;
use super::reduction::Element;
use crate::error::Result;
use crate::rma::{Delivery, Endpoint, Handler};
use crate::types::Rank;

/// A set of handlers that the ranks of a communicator send messages to.
///
/// Handlers run one at a time, and one rank's messages run in the order in which it sent them.
/// They run inside MPI calls, or on the progress thread while the application computes. A handler
/// must not wait, and the only MPI call that it may make is [`Delivery::reply`].
///
/// End it with [`ActiveMessages::free`]: a message to a set that has been dropped ends the job.
///
/// ```
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
///
/// use mpi_shim::{ActiveMessages, Rank};
///
/// # let settings = mpi_shim::Settings::default().with_device("soft0".into());
/// # mpi_shim::run_threads(2, &settings, |world| {
/// let messages = ActiveMessages::new(world)?;
/// let bytes = Arc::new(AtomicUsize::new(0));
/// let seen = Arc::clone(&bytes);
/// let count = messages.register(move |message| {
///     seen.fetch_add(message.payload().len(), Relaxed);
/// })?;
/// messages.send(Rank(0), count, b"hello")?;
/// messages.free()?;
/// if world.rank() == Rank(0) {
///     assert_eq!(bytes.load(Relaxed), 5 * world.size());
/// }
/// # Ok(()) })?;
/// # Ok::<(), mpi_shim::Error>(())
/// ```
pub struct ActiveMessages(Endpoint);

impl ActiveMessages {
    /// A set with no handlers yet. Collective.
    pub fn new(comm: &Communicator) -> Result<Self> {
        let _call = comm.record("MPIX_Am_create");
        Endpoint::new(comm.raw()).map(Self)
    }

    /// Adds a handler. Collective, so that no message can arrive before its handler. If the
    /// handler panics, this rank's MPI calls fail from then on.
    pub fn register(&self, function: impl FnMut(Delivery<'_>) + Send + 'static) -> Result<Handler> {
        let _call = self.record("MPIX_Am_register");
        self.0.register(function)
    }

    /// Sends `data` to `handler` on `rank`, without waiting for it to run.
    pub fn send<T: Element>(&self, rank: Rank, handler: Handler, data: &[T]) -> Result<()> {
        let _call = self.record("MPIX_Am_send");
        self.0.send(rank, handler, source(data))
    }

    /// Waits until this rank's messages, and the replies to them, have been handled.
    pub fn flush(&self) -> Result<()> {
        let _call = self.record("MPIX_Am_flush");
        self.0.flush()
    }

    /// Waits until every rank's messages, and the replies to them, have been handled. Collective.
    pub fn fence(&self) -> Result<()> {
        let _call = self.record("MPIX_Am_fence");
        self.0.fence()
    }

    /// Runs the handlers of messages that have arrived.
    pub fn poll(&self) -> Result<()> {
        let _call = self.record("MPIX_Am_poll");
        self.0.poll()
    }

    /// Runs handlers until `is_ready` says yes. It must not wait, or call MPI.
    pub fn wait_until(&self, is_ready: impl FnMut() -> bool) -> Result<()> {
        let _call = self.record("MPIX_Am_wait");
        self.0.wait_until(is_ready)
    }

    /// Makes a [`fence`](Self::fence), and drops the handlers. Collective.
    pub fn free(self) -> Result<()> {
        self.fence()
    }

    fn record(&self, name: &'static str) -> Option<record::Section> {
        self.0.engine().recorder().call(name)
    }
}

impl std::fmt::Debug for ActiveMessages {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ActiveMessages").finish_non_exhaustive()
    }
}
