//! Requests that the application completes itself.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::{Operation, Request};
use crate::comm::Process;
use crate::engine::Core;
use crate::error::Result;
use crate::types::Status;

/// The application's side of a generalized request. None runs under the engine's lock.
pub trait Callbacks: Send {
    /// Fills in the status of the complete request.
    fn query(&mut self, status: &mut Status) -> Result<()>;
    /// Runs once, last.
    fn free(&mut self) -> Result<()>;
    /// Runs for each `MPI_Cancel`.
    fn cancel(&mut self, is_complete: bool) -> Result<()>;
}

/// The right to complete a generalized request.
pub struct Completer(Arc<AtomicBool>);

impl Completer {
    /// `MPI_Grequest_complete`.
    pub fn complete(self, process: &Process) {
        // Whoever sees the request complete must also see the work that it stands for.
        self.0.store(true, Release);
        process.engine().wake();
    }
}

struct Generalized<C> {
    callbacks: C,
    is_complete: Arc<AtomicBool>,
}

impl<C: Callbacks> Operation for Generalized<C> {
    fn is_complete(&mut self, _: &mut Core) -> bool {
        self.is_complete.load(Acquire)
    }

    fn status(&mut self, status: &mut Status) -> Result<()> {
        self.callbacks.query(status)
    }

    fn cancel(&mut self, _: &Process) -> Result<()> {
        self.callbacks.cancel(self.is_complete.load(Acquire))
    }

    fn free(mut self: Box<Self>, _: &Process) -> Result<()> {
        self.callbacks.free()
    }
}

impl Request {
    /// `MPI_Grequest_start`.
    pub fn generalized(callbacks: impl Callbacks + 'static) -> (Self, Completer) {
        let is_complete = Arc::<AtomicBool>::default();
        let completer = Completer(Arc::clone(&is_complete));
        (
            Self::custom(Generalized {
                callbacks,
                is_complete,
            }),
            completer,
        )
    }
}
