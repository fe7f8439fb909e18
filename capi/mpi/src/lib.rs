//! `libmpi` with MPICH's ABI: the C face of `mpi-shim`.
//!
//! `entry`, `argument`, `count` and `handle` turn a C call into a Rust one, and `prototype` declares
//! it for `mpi.h`. `notes`, `attribute`, `info`, `hold`, `error` and `errhandler` keep the state that
//! only C programs have. `lifecycle` starts and ends the job, for `world` and `session`. Every other
//! module is the entry points of one chapter of the standard.

#[macro_use]
mod entry;
#[macro_use]
mod handle;
#[macro_use]
mod prototype;
#[macro_use]
mod errhandler;

mod abi;
mod aliasing;
mod argument;
mod attribute;
mod buffer;
mod collective;
mod comm;
mod comm_hints;
mod completion;
mod count;
mod datatype;
mod environment;
mod error;
mod extensions;
mod extra_state;
mod file;
mod fortran;
mod generalized;
mod group;
mod hold;
mod info;
mod lifecycle;
mod notes;
mod one_sided;
mod op;
mod pack;
mod partitioned;
mod peek;
mod point_to_point;
mod request;
mod session;
mod status;
mod stdout;
mod table;
mod thread_level;
mod topology;
mod unsupported;
mod world;

/// What every module of entry points uses.
mod prelude {
    pub(crate) use std::ffi::c_int;

    pub(crate) use mpi_shim::{Rank, Tag, raw};

    pub(crate) use crate::abi::*;
    pub(crate) use crate::argument::{
        Argument, Array, Const, ConstArray, ConstPointer, Function, Out, Pointer, Text, TextOut,
    };
    pub(crate) use crate::attribute;
    pub(crate) use crate::comm::Comm;
    pub(crate) use crate::count::Integer;
    pub(crate) use crate::datatype::Type;
    pub(crate) use crate::environment::process;
    pub(crate) use crate::error::{Error, NO_OBJECT, Result};
    pub(crate) use crate::group::Group;
    pub(crate) use crate::handle::{Freed, Handle, New, Object, Ref};
    pub(crate) use crate::info::{Hints, Info};
    pub(crate) use crate::one_sided::Win;
    pub(crate) use crate::op::Op;
    pub(crate) use crate::request::Pending;
}

/// Locks `mutex`. A caught panic must not make every later call fail, so poison is ignored.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
