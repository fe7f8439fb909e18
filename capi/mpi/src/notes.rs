//! What a program attaches to a communicator, datatype or window: a name, an error handler and
//! attributes. They are kept beside the handle tables, off the paths that move data.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::attribute::Attribute;
use crate::prelude::*;
use crate::table::is_of_kind;
use crate::{errhandler, lock};

#[derive(Default)]
pub struct Notes {
    pub name: Vec<u8>,
    pub error_handler: Option<errhandler::Reference>,
    /// The `mpi_assert_` hints of a communicator that are true.
    pub assertions: Vec<&'static str>,
    /// In the order in which they were set.
    pub attributes: Vec<Attribute>,
}

/// By handle. No callback of the program's runs while it is locked.
static NOTES: Mutex<BTreeMap<c_int, Notes>> = Mutex::new(BTreeMap::new());

pub fn read<R>(handle: c_int, read: impl FnOnce(&Notes) -> Option<R>) -> Option<R> {
    lock(&NOTES).get(&handle).and_then(read)
}

pub fn edit<R>(handle: c_int, edit: impl FnOnce(&mut Notes) -> R) -> R {
    edit(lock(&NOTES).entry(handle).or_default())
}

/// Forgets the notes of a freed object. A communicator's error handler stays until the handle is
/// reused, for the requests and matched messages that outlive it.
pub fn discard(handle: c_int) {
    let discarded = lock(&NOTES).remove(&handle);
    if let Some(handler) = discarded.and_then(|notes| notes.error_handler)
        && is_of_kind(handle, MPI_COMM_NULL)
    {
        errhandler::set(handle, handler);
    }
}

pub fn set_name(handle: c_int, name: &[u8]) {
    edit(handle, |notes| notes.name = name.into());
}

/// The name of an object, which is `null` for the null handle.
fn get_name<T: Object>(handle: Handle<T>, null: &str, name: TextOut) -> Result<c_int> {
    let stored = match handle.get_or_null()? {
        Some(_) => read(handle.0, |notes| Some(notes.name.clone())),
        None => Some(null.into()),
    };
    Ok(name.set(stored.unwrap_or_default(), MPI_MAX_OBJECT_NAME))
}

entry! {
    fn MPI_Comm_set_name(comm: Comm, name: Text) { set_name(comm.handle(), name.to_bytes()) }

    fn MPI_Comm_get_name(comm: Handle<raw::Comm>, name: TextOut, length: Out<c_int>) {
        length.set(get_name(comm, "MPI_COMM_NULL", name)?)
    }

    fn MPI_Type_set_name(datatype: Type, name: Text) {
        set_name(datatype.handle(), name.to_bytes())
    }

    fn MPI_Type_get_name(datatype: Handle<raw::Datatype>, name: TextOut, length: Out<c_int>) {
        length.set(get_name(datatype, "MPI_DATATYPE_NULL", name)?)
    }

    fn MPI_Win_set_name(win: Win, name: Text) { set_name(win.handle(), name.to_bytes()) }

    fn MPI_Win_get_name(win: Handle<mpi_shim::rma::Window>, name: TextOut, length: Out<c_int>) {
        length.set(get_name(win, "MPI_WIN_NULL", name)?)
    }
}
