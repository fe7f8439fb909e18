//! Error handlers, and raising an error on one.

use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};

use crate::error::{class_of, string_of};
use crate::extra_state::ExtraState;
use crate::prelude::*;
use crate::prototype::CType;
use crate::table::is_of_kind;
use crate::{environment, notes};

// Both get the handle as a whole word, which also reads as an `int`, since `MPI_File` is a pointer.
pub type PlainFunction = unsafe extern "C" fn(handle: *mut isize, code: *mut c_int, ...);
pub type StatefulFunction = unsafe extern "C" fn(handle: isize, code: c_int, state: Pointer);

/// A function of the program's, in the form that it was given in.
pub enum Callback {
    Plain(PlainFunction),
    Stateful(StatefulFunction, ExtraState),
}

/// A handler of the program's.
pub struct Handler {
    callback: Callback,
    /// The null handle of the kind of object that it serves.
    kind: c_int,
    /// Every [`Reference`], and every copy of the handle that the program has yet to free.
    references: AtomicUsize,
}

object!(
    Handler,
    MPI_ERRHANDLER_NULL,
    MPI_ERR_ERRHANDLER,
    "error handler"
);
c_types!(Handler = "MPI_Errhandler");

/// The program's handler behind `handle`, or `None` for a predefined one.
fn find(handle: c_int) -> Result<Option<Ref<Handler>>> {
    match handle {
        MPI_ERRORS_ARE_FATAL | MPI_ERRORS_RETURN | MPI_ERRORS_ABORT => Ok(None),
        _ => Handle::new(handle).get().map(Some),
    }
}

/// Keeps a handler alive. Dropping the last one may run a destructor of the program's.
pub struct Reference(c_int);

impl Reference {
    const FATAL: Self = Self(MPI_ERRORS_ARE_FATAL);
    pub const RETURN: Self = Self(MPI_ERRORS_RETURN);

    /// A reference to `handler`, which must have been created for the kind of object that `T` is.
    pub fn new<T: Object>(handler: Handle<Handler>) -> Result<Self> {
        if find(handler.0)?.is_some_and(|handler| handler.kind != T::NULL) {
            let message = format!("the error handler was not created for a {}", T::NOUN);
            return Err(Error::new(MPI_ERR_ARG, message));
        }
        Ok(Self::add(handler.0))
    }

    fn add(handle: c_int) -> Self {
        if let Ok(Some(handler)) = find(handle) {
            handler.references.fetch_add(1, Relaxed);
        }
        Self(handle)
    }

    /// Passes the reference to the program, which ends it with `MPI_Errhandler_free`.
    fn into_handle(self) -> Handle<Handler> {
        Handle::new(std::mem::ManuallyDrop::new(self).0)
    }

    /// Runs the handler for the object `handle`. `explain` words the error for a fatal one.
    fn invoke(&self, handle: c_int, mut code: c_int, explain: impl FnOnce() -> String) {
        let mut word = handle as isize;
        match find(self.0)
            .ok()
            .flatten()
            .map(|handler| &handler.object().callback)
        {
            // SAFETY: the program gave this function for this kind of object.
            Some(Callback::Plain(function)) => unsafe { function(&mut word, &mut code) },
            // SAFETY: as above, and with this state.
            Some(Callback::Stateful(function, state)) => unsafe {
                function(word, code, state.get())
            },
            None if self.0 == MPI_ERRORS_RETURN => {}
            None => {
                environment::complain(&explain());
                environment::abort(class_of(code).clamp(1, 125));
            }
        }
    }
}

impl Clone for Reference {
    fn clone(&self) -> Self {
        Self::add(self.0)
    }
}

impl Drop for Reference {
    fn drop(&mut self) {
        if let Ok(Some(handler)) = find(self.0)
            && handler.references.fetch_sub(1, AcqRel) == 1
        {
            // SAFETY: this was the last reference, and `handler` is not used again.
            drop(unsafe { Handle::<Handler>::new(self.0).remove() });
        }
    }
}

/// The handler that a call is to give its new `T`. It gets that call's errors too.
pub struct Initial<T> {
    pub reference: Reference,
    kind: PhantomData<T>,
}

impl<T: Object> Argument for Initial<T> {
    type Raw = Handle<Handler>;

    unsafe fn convert(raw: Self::Raw, _: &'static str) -> Result<Self> {
        let (reference, kind) = (Reference::new::<T>(raw)?, PhantomData);
        Ok(Self { reference, kind })
    }

    unsafe fn culprit(raw: Self::Raw) -> Option<c_int> {
        Reference::new::<T>(raw).ok().map(|_| raw.0)
    }
}

impl<T> CType for Initial<T> {
    const NAME: &str = Handler::NAME;
}

/// Makes a handler for the kind of object that `T` is.
pub fn create<T: Object>(callback: Callback, handler: &New<Handler>) -> Result<()> {
    let (kind, references) = (T::NULL, 1.into());
    handler
        .create(Handler {
            callback,
            kind,
            references,
        })
        .map(drop)
}

/// Gives the object `handle` a handler.
pub fn set(handle: c_int, handler: Reference) {
    // The old one is dropped after the notes are unlocked.
    drop(notes::edit(handle, |notes| {
        notes.error_handler.replace(handler)
    }));
}

fn assigned_to(handle: c_int) -> Option<Reference> {
    notes::read(handle, |notes| notes.error_handler.clone())
}

fn handler_of(handle: c_int) -> Reference {
    assigned_to(handle).unwrap_or(Reference::FATAL)
}

/// The handler of the object `handle`, for the program to free.
pub fn get(handle: c_int) -> Handle<Handler> {
    handler_of(handle).into_handle()
}

/// Gives the new object `child` the handler of `parent`.
pub fn inherit(parent: c_int, child: c_int) {
    set(child, handler_of(parent));
}

fn text_of(code: c_int) -> String {
    String::from_utf8_lossy(&string_of(code)).into_owned()
}

/// Runs the handler of the object `handle` because the program asks.
pub fn call(handle: c_int, code: c_int) {
    handler_of(handle).invoke(handle, code, || {
        format!("the program raised an error: {}", text_of(code))
    });
}

/// Whose handler gets an error that has no object. MPI 4 names `MPI_COMM_SELF`, and programs
/// written for MPI 3 set only that of `MPI_COMM_WORLD`.
fn default_culprit() -> c_int {
    assigned_to(MPI_COMM_SELF).map_or(MPI_COMM_WORLD, |_| MPI_COMM_SELF)
}

/// The handler for an error that blames `culprit`, and the handle to give it.
fn responsible(culprit: Option<c_int>) -> (Reference, c_int) {
    if let Some(initial) = culprit.filter(|&it| is_of_kind(it, MPI_ERRHANDLER_NULL)) {
        let null = find(initial).ok().flatten().map_or(0, |it| it.kind);
        return (Reference::add(initial), null);
    }
    // A request can outlive its window.
    let culprit = culprit
        .filter(|&handle| notes::read(handle, |_| Some(())).is_some())
        .unwrap_or_else(default_culprit);
    (handler_of(culprit), culprit)
}

/// Reports that `call` failed, and returns the code for it if the handler returns.
#[cold]
#[inline(never)]
pub fn raise(call: &str, error: Error) -> c_int {
    let code = error.publish(call);
    let (handler, culprit) = responsible(error.culprit());
    handler.invoke(culprit, code, || match code == error.code() {
        true => format!("{call}: {}", error.message()),
        false => text_of(code),
    });
    code
}

/// The calls that make a handler for one kind of object, whose function is `$declaration` in C.
macro_rules! create_errhandler_calls {
    ($object:ty, $($plain:ident)|+, $stateful:ident, $declaration:literal) => {
        const _: () = {
            use $crate::errhandler::{Callback, Handler, PlainFunction, StatefulFunction, create};
            use $crate::extra_state::{Destructor, ExtraState};

            entry! {
                fn $($plain)|+(function: Function<PlainFunction> as $declaration, handler: New<Handler>) {
                    create::<$object>(Callback::Plain(function.0), &handler)?
                }

                #[undeclared]
                fn $stateful(
                    function: Function<StatefulFunction>, destructor: Destructor, state: Pointer,
                    handler: New<Handler>,
                ) {
                    let callback = Callback::Stateful(function.0, ExtraState::new(state, destructor));
                    create::<$object>(callback, &handler)?
                }
            }
        };
    };
}

/// The calls that set, get and run the handler of one kind of object.
macro_rules! errhandler_calls {
    ($object:ty, $($set:ident)|+, $($get:ident)|+, $call:ident) => {
        const _: () = {
            use $crate::errhandler::{Handler, Reference, call, get, set};

            entry! {
                fn $($set)|+(object: Ref<$object>, handler: Handle<Handler>) {
                    set(object.handle(), Reference::new::<$object>(handler)?)
                }

                fn $($get)|+(object: Ref<$object>, handler: New<Handler>) {
                    handler.set(get(object.handle()))
                }

                fn $call(object: Ref<$object>, code: c_int) { call(object.handle(), code) }
            }
        };
    };
}

create_errhandler_calls! {
    raw::Comm, MPI_Comm_create_errhandler | MPI_Errhandler_create, MPIX_Comm_create_errhandler_x,
    "MPI_Comm_errhandler_function *function"
}

errhandler_calls! {
    raw::Comm, MPI_Comm_set_errhandler | MPI_Errhandler_set,
    MPI_Comm_get_errhandler | MPI_Errhandler_get, MPI_Comm_call_errhandler
}

create_errhandler_calls! {
    mpi_shim::rma::Window, MPI_Win_create_errhandler, MPIX_Win_create_errhandler_x,
    "MPI_Win_errhandler_function *function"
}

errhandler_calls! {
    mpi_shim::rma::Window, MPI_Win_set_errhandler, MPI_Win_get_errhandler, MPI_Win_call_errhandler
}

entry! {
    fn MPI_Errhandler_free(handler: Out<Handle<Handler>>) {
        find(handler.get().0)?;
        drop(Reference(handler.get().0));
        handler.set(Handle::NULL)
    }
}
