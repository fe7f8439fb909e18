//! `MPI_File` and `MPI_Offset` as arguments, and the error handlers of files.
//!
//! MPICH's `MPI_File` is a pointer. Here it holds an ordinary handle, which is also its number in
//! Fortran, so a closed or made-up file is refused like any other object.

use std::ops::Deref;
use std::sync::Once;

use mpi_shim::file::File;

use crate::errhandler::{self, Handler, Reference};
use crate::prelude::*;

/// The bits of a handle that say that it is a file's.
const KIND: c_int = 0x1000_0000;

object!(File, KIND, MPI_ERR_FILE, "file");

c_types! {
    FileHandle = "MPI_File";
    OpenFile = "MPI_File";
    Closing = "MPI_File *";
    Offset = "MPI_Offset";
    Name = "const char *";
}

/// An `MPI_File` that has not been checked.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct FileHandle(isize);

impl FileHandle {
    pub const NULL: Self = Self(0);

    pub fn of(handle: c_int) -> Self {
        Self(handle as isize)
    }

    fn get(self) -> Result<Ref<File>> {
        if self == Self::NULL {
            return Err(Error::new(MPI_ERR_FILE, "the file is MPI_FILE_NULL"));
        }
        Handle::new(self.0.try_into().unwrap_or(-1)).get()
    }

    /// Whose error handler it names, which may be that of `MPI_FILE_NULL`.
    fn owner(self) -> Result<c_int> {
        match self {
            Self::NULL => Ok(null_file()),
            _ => self.get().map(Ref::handle),
        }
    }
}

/// The owner of the handler that new files inherit, and that gets errors with no file.
pub fn null_file() -> c_int {
    static DEFAULT: Once = Once::new();
    let owner = FileHandle::NULL.0 as c_int;
    DEFAULT.call_once(|| errhandler::set(owner, Reference::RETURN));
    owner
}

impl Argument for FileHandle {
    type Raw = Self;

    unsafe fn convert(raw: Self, _: &'static str) -> Result<Self> {
        Ok(raw)
    }

    unsafe fn culprit(raw: Self) -> Option<c_int> {
        Some(raw.owner().unwrap_or_else(|_| null_file()))
    }
}

/// A file that is open.
#[derive(Clone, Copy)]
pub struct OpenFile(pub Ref<File>);

impl Deref for OpenFile {
    type Target = File;

    fn deref(&self) -> &File {
        &self.0
    }
}

impl Argument for OpenFile {
    type Raw = FileHandle;

    unsafe fn convert(raw: FileHandle, _: &'static str) -> Result<Self> {
        raw.get().map(Self)
    }

    unsafe fn culprit(raw: FileHandle) -> Option<c_int> {
        // SAFETY: the contract is the same.
        unsafe { FileHandle::culprit(raw) }
    }
}

/// A variable that holds the file which the call closes.
pub struct Closing(Out<FileHandle>);

impl Closing {
    /// Nulls the variable, and returns the file with the handle that it had.
    pub fn take(self) -> Result<(File, c_int)> {
        let handle = self.0.get().get()?.handle();
        self.0.set(FileHandle::NULL);
        // SAFETY: the call has no reference to the file.
        Ok((unsafe { Handle::new(handle).remove() }?, handle))
    }
}

impl Argument for Closing {
    type Raw = *mut FileHandle;

    unsafe fn convert(raw: Self::Raw, name: &'static str) -> Result<Self> {
        // SAFETY: the contract is the same.
        unsafe { Out::convert(raw, name) }.map(Self)
    }

    unsafe fn culprit(_: Self::Raw) -> Option<c_int> {
        Some(null_file())
    }
}

/// The name of a file or of a data representation, in a call that has no file.
pub struct Name(Text);

impl Name {
    pub fn bytes(&self) -> &[u8] {
        self.0.to_bytes()
    }
}

impl Argument for Name {
    type Raw = <Text as Argument>::Raw;

    unsafe fn convert(raw: Self::Raw, name: &'static str) -> Result<Self> {
        // SAFETY: the contract is the same.
        unsafe { Text::convert(raw, name) }.map(Self)
    }

    unsafe fn culprit(_: Self::Raw) -> Option<c_int> {
        Some(null_file())
    }
}

/// `MPI_Offset`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Offset(pub i64);

impl From<u64> for Offset {
    fn from(offset: u64) -> Self {
        Self(offset.try_into().unwrap_or(i64::MAX))
    }
}

impl Argument for Offset {
    type Raw = i64;

    unsafe fn convert(raw: i64, _: &'static str) -> Result<Self> {
        Ok(Self(raw))
    }
}

create_errhandler_calls! {
    File, MPI_File_create_errhandler, MPIX_File_create_errhandler_x,
    "MPI_File_errhandler_function *function"
}

entry! {
    fn MPI_File_set_errhandler(file: FileHandle, handler: Handle<Handler>) {
        errhandler::set(file.owner()?, Reference::new::<File>(handler)?)
    }

    fn MPI_File_get_errhandler(file: FileHandle, handler: New<Handler>) {
        handler.set(errhandler::get(file.owner()?))
    }

    fn MPI_File_call_errhandler(file: FileHandle, code: c_int) {
        errhandler::call(file.owner()?, code)
    }
}

export! {
    fn MPI_File_c2f(file: FileHandle) -> c_int as "MPI_Fint" { file.0 as c_int }

    fn MPI_File_f2c(file: c_int as "MPI_Fint file") -> FileHandle { FileHandle::of(file) }
}
