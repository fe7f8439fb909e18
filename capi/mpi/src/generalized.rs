//! Generalized requests, whose callbacks are the program's, in C or Fortran.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use mpi_shim::{Class, Status};

use crate::error::from_callback;
use crate::lock;
use crate::prelude::*;
use crate::request::{self, Companion, Request};
use crate::status::CStatus;

// Fortran's callbacks take the error code as a last argument, which C's ignore.
type Query = unsafe extern "C" fn(state: isize, *mut CStatus, *mut c_int) -> c_int;
type Free = unsafe extern "C" fn(state: isize, *mut c_int) -> c_int;
/// C takes the flag by value and Fortran by address.
type Cancel = unsafe extern "C" fn(state: isize, complete: usize, *mut c_int) -> c_int;

c_types! {
    Function<Query> = "MPI_Grequest_query_function *";
    Function<Free> = "MPI_Grequest_free_function *";
    Function<Cancel> = "MPI_Grequest_cancel_function *";
}

/// What a request's handle shares with its callbacks.
#[derive(Default)]
pub struct Generalized {
    is_fortran: AtomicBool,
    progress: Mutex<Progress>,
    /// The error of a callback, whose code `mpi-shim` could not carry.
    failure: Mutex<Option<Error>>,
}

#[derive(Default)]
struct Progress {
    /// `None` once the program has completed the request.
    completer: Option<raw::Completer>,
    is_abandoned: bool,
}

impl Generalized {
    pub fn take_failure(&self) -> Option<Error> {
        lock(&self.failure).take()
    }

    /// Notes that the program freed the request. Returns whether it has yet to complete it.
    pub fn abandon(&self) -> bool {
        let mut progress = lock(&self.progress);
        progress.is_abandoned = true;
        progress.completer.is_some()
    }
}

struct Callbacks {
    query: Query,
    free: Free,
    cancel: Cancel,
    state: isize,
    shared: Arc<Generalized>,
}

impl Callbacks {
    /// Runs `callback`, which gets the place for Fortran's code and returns C's.
    fn call(&self, name: &str, callback: impl FnOnce(*mut c_int) -> c_int) -> mpi_shim::Result<()> {
        let mut fortran_code = MPI_SUCCESS;
        let c_code = callback(&mut fortran_code);
        let code = if self.shared.is_fortran.load(Relaxed) {
            fortran_code
        } else {
            c_code
        };
        from_callback(code, name).map_err(|error| {
            let stand_in = mpi_shim::Error::new(Class::Other, error.message());
            lock(&self.shared.failure).get_or_insert(error);
            stand_in
        })
    }
}

impl raw::Callbacks for Callbacks {
    fn query(&mut self, status: &mut Status) -> mpi_shim::Result<()> {
        let mut filled = CStatus::new(Status::EMPTY, MPI_SUCCESS);
        // SAFETY: the program gave this function for this state.
        let outcome = self.call("query", |code| unsafe {
            (self.query)(self.state, &mut filled, code)
        });
        *status = filled.status();
        outcome
    }

    fn free(&mut self) -> mpi_shim::Result<()> {
        // SAFETY: the program gave this function for this state.
        self.call("free", |code| unsafe { (self.free)(self.state, code) })
    }

    fn cancel(&mut self, complete: bool) -> mpi_shim::Result<()> {
        let logical = c_int::from(complete);
        let complete = match self.shared.is_fortran.load(Relaxed) {
            true => (&raw const logical).expose_provenance(),
            false => complete.into(),
        };
        // SAFETY: the program gave this function for this state.
        self.call("cancel", |code| unsafe {
            (self.cancel)(self.state, complete, code)
        })
    }
}

fn shared_of(request: Request) -> Result<Arc<Generalized>> {
    let shared = request.get()?.generalized().cloned();
    shared.ok_or_else(|| Error::new(MPI_ERR_REQUEST, "this is not a generalized request"))
}

entry! {
    fn MPI_Grequest_start(
        query: Function<Query>, free: Function<Free>, cancel: Function<Cancel>,
        state: isize as "void *extra_state", request: New<Pending>,
    ) {
        let shared = Arc::<Generalized>::default();
        let (query, free, cancel) = (query.0, free.0, cancel.0);
        let callbacks = Callbacks { query, free, cancel, state, shared: shared.clone() };
        let (started, completer) = raw::Request::generalized(callbacks);
        lock(&shared.progress).completer = Some(completer);
        request.accompany(started, NO_OBJECT, Companion::Generalized(shared))?
    }

    fn MPI_Grequest_complete(request: Request) {
        let (shared, process) = (shared_of(request)?, process()?);
        let mut progress = lock(&shared.progress);
        let twice = || Error::new(MPI_ERR_REQUEST, "the request is already complete");
        progress.completer.take().ok_or_else(twice)?.complete(process);
        if progress.is_abandoned {
            drop(progress);
            request::free(request)?;
        }
    }

    #[undeclared]
    fn MPII_Grequest_set_lang_f77(request: Request) {
        shared_of(request)?.is_fortran.store(true, Relaxed)
    }
}
