//! Error handlers, and raising an error on one.

use std::sync::Mutex;

use crate::error::{class_of, string_of};
use crate::prelude::*;
use crate::{environment, lock, notes};

type Callback = unsafe extern "C" fn(handle: *mut c_int, code: *mut c_int, ...);

/// A handler of the program's. There is one for each function and kind, kept for ever, so no
/// references need counting.
pub struct Handler {
    callback: Callback,
    /// The null handle of the kind of object that it serves.
    kind: c_int,
}

object!(Handler, MPI_ERRHANDLER_NULL, MPI_ERR_ARG, "error handler");
c_types!(Handler = "MPI_Errhandler");

fn create(callback: Callback, kind: c_int) -> Result<Handle<Handler>> {
    static KNOWN: Mutex<Vec<(usize, c_int, Handle<Handler>)>> = Mutex::new(Vec::new());
    let (mut known, address) = (lock(&KNOWN), callback as usize);
    if let Some(&(.., handle)) = known.iter().find(|row| (row.0, row.1) == (address, kind)) {
        return Ok(handle);
    }
    let handle = Handle::create(Handler { callback, kind })?;
    known.push((address, kind, handle));
    Ok(handle)
}

/// The program's handler behind `handle`, or `None` for a predefined one.
fn find(handle: c_int) -> Result<Option<Ref<Handler>>> {
    match handle {
        MPI_ERRORS_ARE_FATAL | MPI_ERRORS_RETURN | MPI_ERRORS_ABORT => Ok(None),
        _ => Handle::new(handle).get().map(Some),
    }
}

fn set<T: Object>(object: Ref<T>, handler: c_int) -> Result<()> {
    if find(handler)?.is_some_and(|handler| handler.kind != T::NULL) {
        let message = format!("the error handler was not created for a {}", T::NOUN);
        return Err(Error::new(MPI_ERR_ARG, message));
    }
    notes::edit(object.handle(), |notes| notes.error_handler = Some(handler));
    Ok(())
}

fn handler_of(handle: c_int) -> Option<c_int> {
    notes::read(handle, |notes| notes.error_handler)
}

fn get(handle: c_int) -> c_int {
    handler_of(handle).unwrap_or(MPI_ERRORS_ARE_FATAL)
}

/// Gives the new communicator `child` the handler of `parent`.
pub fn inherit(parent: c_int, child: c_int) {
    let handler = get(parent);
    notes::edit(child, |notes| notes.error_handler = Some(handler));
}

/// Runs the handler of the object `handle`. `explain` words the error for a fatal one.
fn invoke(mut handle: c_int, mut code: c_int, explain: impl FnOnce() -> String) {
    let handler = get(handle);
    if let Ok(Some(handler)) = find(handler) {
        // SAFETY: the program gave this function for this kind of object.
        unsafe { (handler.callback)(&mut handle, &mut code) }
    } else if handler != MPI_ERRORS_RETURN {
        environment::complain(&explain());
        environment::abort(class_of(code).clamp(1, 125));
    }
}

fn text_of(code: c_int) -> String {
    String::from_utf8_lossy(&string_of(code)).into_owned()
}

fn call(handle: c_int, code: c_int) {
    invoke(handle, code, || {
        format!("the program raised an error: {}", text_of(code))
    });
}

/// Reports that `call` failed, and returns the code for it if the handler returns.
#[cold]
#[inline(never)]
pub fn raise(call: &str, error: Error) -> c_int {
    let code = error.publish(call);
    // A request can outlive its window.
    let culprit = error
        .culprit()
        .filter(|&handle| notes::read(handle, |_| Some(())).is_some());
    invoke(culprit.unwrap_or(MPI_COMM_WORLD), code, || {
        match code == error.code() {
            true => format!("{call}: {}", error.message()),
            false => text_of(code),
        }
    });
    code
}

entry! {
    fn MPI_Errhandler_free(handler: Out<Handle<Handler>>) {
        find(handler.get().0)?;
        handler.set(Handle::NULL)
    }

    fn MPI_Comm_create_errhandler | MPI_Errhandler_create(
        function: Function<Callback> as "MPI_Comm_errhandler_function *function",
        handler: New<Handler>,
    ) {
        handler.set(create(function.0, MPI_COMM_NULL)?)
    }

    fn MPI_Comm_set_errhandler | MPI_Errhandler_set(comm: Comm, handler: Handle<Handler>) {
        set(comm, handler.0)?
    }

    fn MPI_Comm_get_errhandler | MPI_Errhandler_get(comm: Comm, handler: Out<Handle<Handler>>) {
        handler.set(Handle::new(get(comm.handle())))
    }

    fn MPI_Comm_call_errhandler(comm: Comm, code: c_int) { call(comm.handle(), code) }

    fn MPI_Win_create_errhandler(
        function: Function<Callback> as "MPI_Win_errhandler_function *function",
        handler: New<Handler>,
    ) {
        handler.set(create(function.0, MPI_WIN_NULL)?)
    }

    fn MPI_Win_set_errhandler(win: Win, handler: Handle<Handler>) { set(win, handler.0)? }

    fn MPI_Win_get_errhandler(win: Win, handler: Out<Handle<Handler>>) { handler.set(Handle::new(get(win.handle()))) }

    fn MPI_Win_call_errhandler(win: Win, code: c_int) { call(win.handle(), code) }
}
