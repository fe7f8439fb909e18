//! Active messages for C and Fortran, as `farside_am.h` declares them.

use std::cell::Cell;
use std::ptr;

use mpi_shim::rma::{Delivery, Endpoint, Handler};

use crate::environment::job;
use crate::prelude::*;

/// `MPIX_AM_NULL`: a kind of handle that MPICH's ABI shows to no program.
const AM_NULL: c_int = 0x3000_0000;

type Am = Ref<Endpoint>;

object!(
    Endpoint,
    AM_NULL,
    MPI_ERR_ARG,
    "set of active-message handlers"
);

type CHandler = unsafe extern "C" fn(*const u8, isize, c_int, Pointer);
type FortranHandler = unsafe extern "C" fn(*const u8, *const c_int, *const c_int, Pointer);

thread_local! {
    /// While this thread runs a handler: its message, until that has been replied to.
    static MESSAGE: Cell<*mut Option<Delivery<'static>>> = const { Cell::new(ptr::null_mut()) };
}

impl Argument for Handler {
    type Raw = c_int;

    unsafe fn convert(raw: c_int, name: &'static str) -> Result<Self> {
        let index = crate::argument::length(raw, MPI_ERR_ARG, name)?;
        Ok(Self::from_index(index as u32))
    }
}

/// Registers `call`, which is given each payload, its source and `state`.
fn register(
    am: Am,
    state: Pointer,
    call: impl Fn(&[u8], Rank, Pointer) + Send + 'static,
) -> Result<c_int> {
    let state = state.expose_provenance();
    let handler = am.register(move |message| {
        let (payload, source) = (message.payload(), message.source());
        let mut message = Some(message);
        MESSAGE.set((&raw mut message).cast());
        call(payload, source, ptr::with_exposed_provenance_mut(state));
        MESSAGE.set(ptr::null_mut());
    })?;
    Ok(handler.index().cast_signed())
}

entry! {
    #[undeclared]
    fn MPIX_Am_create(comm: Comm, am: New<Endpoint>) { am.create(Endpoint::new(&job()?.rma_comm(&comm))?)?; }

    #[undeclared]
    unsafe fn MPIX_Am_register(am: Am, function: Function<CHandler>, state: Pointer, handler: Out<c_int>) {
        handler.set(register(am, state, move |payload, source, state| {
            (function.0)(payload.as_ptr(), payload.len().cast_signed(), source.0, state)
        })?)
    }

    #[undeclared]
    unsafe fn MPIX_Am_send(
        buffer: Pointer, count: c_int, datatype: Type, destination: Rank, handler: Handler, am: Am,
    ) {
        am.send(destination, handler, datatype.buffer(buffer, count)?)?
    }

    #[undeclared]
    unsafe fn MPIX_Am_reply(buffer: Pointer, count: c_int, datatype: Type, handler: Handler) {
        let data = Endpoint::packed(datatype.buffer(buffer, count)?);
        // The pointer is set only while the message that it points to is on this thread's stack.
        let Some(message) = MESSAGE.get().as_mut().and_then(Option::take) else {
            return Err(Error::new(MPI_ERR_OTHER, "only a handler may reply, and only once"));
        };
        message.reply(handler, &data)?
    }

    #[undeclared]
    fn MPIX_Am_poll(am: Am) { am.poll()? }

    // Handlers and this condition run under one lock, so they do not race.
    #[undeclared]
    fn MPIX_Am_wait(counter: Out<c_int>, value: c_int, am: Am) {
        am.wait_until(|| counter.get() >= value)?
    }

    #[undeclared]
    fn MPIX_Am_flush(am: Am) { am.flush()? }

    #[undeclared]
    fn MPIX_Am_fence(am: Am) { am.fence()? }

    #[undeclared]
    fn MPIX_Am_free(am: Freed<Endpoint>) {
        am.object().fence()?;
        am.free()?;
    }
}

/// Defines Fortran subroutines that read the arguments marked `*` and pass all on to a C call.
macro_rules! fortran {
    ($($name:ident = $call:ident($($(*$read:ident)? $(&$passed:ident)?),*);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($($read: *const c_int)? $($passed: Pointer)?,)* error: *mut c_int) {
            unsafe extern "C" {
                fn $call($($($read: c_int)? $($passed: Pointer)?),*) -> c_int;
            }
            // SAFETY: Fortran passes a variable for each argument, and the C call has this signature.
            unsafe { *error = $call($($(*$read)? $($passed)?),*) }
        }
    )*};
}

fortran! {
    mpix_am_create_ = MPIX_Am_create(*comm, &am);
    mpix_am_send_ = MPIX_Am_send(&buffer, *count, *datatype, *destination, *handler, *am);
    mpix_am_reply_ = MPIX_Am_reply(&buffer, *count, *datatype, *handler);
    mpix_am_poll_ = MPIX_Am_poll(*am);
    mpix_am_wait_ = MPIX_Am_wait(&counter, *value, *am);
    mpix_am_flush_ = MPIX_Am_flush(*am);
    mpix_am_fence_ = MPIX_Am_fence(*am);
    mpix_am_free_ = MPIX_Am_free(&am);
}

/// A Fortran handler takes all of its arguments by reference, so it cannot go through the C call.
#[unsafe(no_mangle)]
extern "C" fn mpix_am_register_(
    am: &c_int,
    function: FortranHandler,
    state: Pointer,
    handler: &mut c_int,
    error: &mut c_int,
) {
    let call = move |payload: &[u8], source: Rank, state| {
        let bytes = c_int::or_undefined(Some(payload.len()));
        // SAFETY: the program gave a subroutine with these arguments.
        unsafe { function(payload.as_ptr(), &bytes, &source.0, state) }
    };
    let _observed = crate::entry::observe("MPIX_Am_register");
    let outcome = crate::entry::guard(|| {
        *handler = register(Handle::new(*am).get()?, state, call)?;
        Ok(())
    });
    let raise = |error| crate::errhandler::raise("MPIX_AM_REGISTER", error);
    *error = outcome.map_or_else(raise, |()| MPI_SUCCESS);
}
