//! Request handles, and the calls on one request.

use std::cell::UnsafeCell;
use std::sync::Arc;

use mpi_shim::Status;

use crate::argument::length;
use crate::generalized::Generalized;
use crate::prelude::*;
use crate::status::StatusOut;

/// What a request handle stands for.
pub struct Pending {
    request: UnsafeCell<raw::Request>,
    /// The communicator or window whose handler gets the request's error.
    pub culprit: c_int,
    pub companion: Option<Companion>,
}

/// The part of a request that other threads may use while one waits for it.
pub enum Companion {
    Generalized(Arc<Generalized>),
    PartitionedSend(Arc<raw::PartitionedSend>),
    PartitionedReceive(Arc<raw::PartitionedReceive>),
}

// SAFETY: the standard lets only one thread at a time complete, start or free a request.
unsafe impl Sync for Pending {}

object!(Pending, MPI_REQUEST_NULL, MPI_ERR_REQUEST, "request");
c_types!(Pending = "MPI_Request");

pub type Request = Handle<Pending>;

type Outcome = mpi_shim::Result<()>;

/// The handle of every send that was complete when it started. It takes no slot in the table.
pub const SENT: c_int = MPI_REQUEST_NULL | 0x4000_0001;

/// What [`Request::peek`] finds.
pub enum Peeked {
    /// The request is null, or is persistent and has not been started.
    Inactive,
    InProgress,
    Complete(Status, Result<()>),
}

impl Request {
    /// The request, unless it is null or [`SENT`], which both complete at once with no status.
    #[inline(always)]
    pub fn pending(self) -> Result<Option<Ref<Pending>>> {
        if self.0 == SENT {
            Ok(None)
        } else {
            self.get_or_null()
        }
    }

    /// How far the request has come, after some progress. It stays as it is.
    pub fn peek(self) -> Result<Peeked> {
        let Some(pending) = self.pending()? else {
            return Ok(match self.0 {
                SENT => Peeked::Complete(Status::EMPTY, Ok(())),
                _ => Peeked::Inactive,
            });
        };
        if !pending.with(|request| request.is_active()) {
            return Ok(Peeked::Inactive);
        }
        let (process, mut status) = (process()?, Status::EMPTY);
        Ok(
            match pending.with(|request| request.peek(process, &mut status)) {
                Some(outcome) => {
                    Peeked::Complete(status, outcome.map_err(|error| pending.explain(error)))
                }
                None => Peeked::InProgress,
            },
        )
    }
}

impl Pending {
    #[inline(always)]
    fn new(request: raw::Request, culprit: c_int) -> Self {
        Self {
            request: request.into(),
            culprit,
            companion: None,
        }
    }

    pub fn generalized(&self) -> Option<&Arc<Generalized>> {
        match &self.companion {
            Some(Companion::Generalized(shared)) => Some(shared),
            _ => None,
        }
    }

    /// # Safety
    /// The result is the only reference to the request while it is used.
    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "the table holds requests in cells")]
    pub unsafe fn request(&self) -> &mut raw::Request {
        // SAFETY: the caller's promise.
        unsafe { &mut *self.request.get() }
    }

    /// Runs one call of `mpi-shim` on the request.
    #[inline(always)]
    fn with<R>(&self, call: impl FnOnce(&mut raw::Request) -> R) -> R {
        // SAFETY: the reference ends with the call, and no other thread uses this request.
        call(unsafe { self.request() })
    }

    #[cold]
    fn explain(&self, error: mpi_shim::Error) -> Error {
        let from_callback = self.generalized().and_then(|shared| shared.take_failure());
        from_callback
            .unwrap_or_else(|| error.into())
            .or_on(Some(self.culprit))
    }
}

impl New<Pending> {
    /// Gives `request` a handle. `culprit` is its communicator or window.
    #[inline(always)]
    pub fn start(&self, request: raw::Request, culprit: c_int) -> Result<()> {
        if request.is_finished_send() {
            // It owns nothing, and this spares a call to the drop glue.
            std::mem::forget(request);
            self.set(Handle::new(SENT));
        } else {
            self.set(Handle::create(Pending::new(request, culprit))?);
        }
        Ok(())
    }

    /// As [`Self::start`], for a request with a `companion`.
    pub fn accompany(
        &self,
        request: raw::Request,
        culprit: c_int,
        companion: Companion,
    ) -> Result<()> {
        let mut pending = Pending::new(request, culprit);
        pending.companion = Some(companion);
        self.create(pending).map(drop)
    }

    /// [`Self::start`] for a request on `comm`, as a function.
    #[inline(always)]
    pub fn keeper(&self, comm: Comm) -> impl FnOnce(raw::Request) -> Result<()> {
        #[inline(always)]
        move |request| self.start(request, comm.handle())
    }
}

/// Ends a request that completed with `outcome`, and returns what its handle is now.
#[inline(always)]
pub fn retire(handle: Request, outcome: Outcome) -> (Request, Result<()>) {
    let Some(pending) = Pending::table().get(handle.0) else {
        return (Handle::NULL, Ok(()));
    };
    let outcome = outcome.map_err(|error| pending.explain(error));
    if pending.with(|request| request.is_persistent()) {
        return (handle, outcome);
    }
    // SAFETY: `pending` is not used again, and callers keep no reference of their own.
    drop(unsafe { handle.remove() });
    (Handle::NULL, outcome)
}

/// Completes one request through `attempt`, and returns whether it did complete.
#[inline(always)]
fn complete(
    variable: &Out<Request>,
    status: &StatusOut,
    attempt: impl FnOnce(&mut raw::Request, &raw::Process, &mut Status) -> Option<Outcome>,
) -> Result<bool> {
    let Some(pending) = variable.get().pending()? else {
        variable.set(Handle::NULL);
        status.set_empty();
        return Ok(true);
    };
    let (process, mut found) = (process()?, Status::EMPTY);
    let Some(outcome) = pending.with(|request| attempt(request, process, &mut found)) else {
        return Ok(false);
    };
    status.set(found);
    let (handle, outcome) = retire(variable.get(), outcome);
    variable.set(handle);
    outcome.map(|()| true)
}

fn start(handle: Request) -> Result<()> {
    let (pending, process) = (handle.get()?, process()?);

    pending
        .with(|request| request.start(process))
        .map_err(|error| pending.explain(error))
}

/// Frees a request, whose operation goes on.
pub fn free(handle: Request) -> Result<()> {
    let process = process()?;
    // SAFETY: callers keep no reference to the request.
    let pending = unsafe { handle.remove() }?;
    let generalized = pending.generalized().cloned();
    let outcome = pending
        .request
        .into_inner()
        .free(process)
        .map_err(Error::on(pending.culprit));
    generalized
        .and_then(|shared| shared.take_failure())
        .map_or(outcome, Err)
}

entry! {
    fn MPI_Wait(request: Out<Request>, status: StatusOut) {
        complete(&request, &status, |it, process, status| Some(it.wait(process, status)))?;
    }

    fn MPI_Test(request: Out<Request>, flag: Out<c_int>, status: StatusOut) {
        let completed = complete(&request, &status, raw::Request::test);
        flag.set(!matches!(completed, Ok(false)));
        completed?;
    }

    fn MPI_Cancel(request: Out<Request>) {
        if request.get().0 == SENT {
            return Ok(());
        }
        let (pending, process) = (request.get().get()?, process()?);
        pending.with(|request| request.cancel(process)).map_err(|error| pending.explain(error))?
    }

    fn MPI_Request_free(request: Out<Request>) {
        let handle = request.get();
        // The program still needs a generalized request's handle to complete it.
        let stays = handle.0 == SENT
            || handle.get()?.generalized().is_some_and(|shared| shared.abandon());
        request.set(Handle::NULL);
        if !stays {
            free(handle)?;
        }
    }

    fn MPI_Start(request: Out<Request>) { start(request.get())? }

    fn MPI_Startall(count: c_int, requests: Array<Request>) {
        requests.read(length(count, MPI_ERR_COUNT, "count")?)?.iter().copied().try_for_each(start)?
    }
}
