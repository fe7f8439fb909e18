//! The integer constants of `mpi.h`, which `build.rs` reads from it.

#![allow(dead_code, reason = "some constants matter only to programs")]

use std::ffi::c_int;

/// One `#define`.
pub struct Constant {
    pub name: &'static str,
    pub value: c_int,
    /// The comment beside it.
    pub meaning: &'static str,
}

include!(concat!(env!("OUT_DIR"), "/constants.rs"));

/// `MPI_IN_PLACE`, as an address.
pub const IN_PLACE: usize = usize::MAX;

/// `MPI_BUFFER_AUTOMATIC`, as an address.
pub const BUFFER_AUTOMATIC: usize = usize::MAX - 1;

/// `MPI_STATUS_IGNORE` and `MPI_STATUSES_IGNORE`, as an address.
pub const STATUS_IGNORE: usize = 1;
