//! Conversions of handles to and from Fortran, and the variables that `libmpichfort` imports.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicPtr};

use crate::prelude::*;

/// Both languages use the same integers.
macro_rules! unchanged {
    ($($object:ty: $to_fortran:ident $to_c:ident;)*) => {$(export! {
        fn $to_fortran(handle: Handle<$object>) -> c_int as "MPI_Fint" { handle.0 }

        fn $to_c(handle: c_int as "MPI_Fint handle") -> Handle<$object> { Handle::new(handle) }
    })*};
}

unchanged! {
    raw::Comm: MPI_Comm_c2f MPI_Comm_f2c;
    crate::errhandler::Handler: MPI_Errhandler_c2f MPI_Errhandler_f2c;
    raw::Group: MPI_Group_c2f MPI_Group_f2c;
    Info: MPI_Info_c2f MPI_Info_f2c;
    crate::point_to_point::Claimed: MPI_Message_c2f MPI_Message_f2c;
    crate::op::Operation: MPI_Op_c2f MPI_Op_f2c;
    Pending: MPI_Request_c2f MPI_Request_f2c;
    crate::session::Session: MPI_Session_c2f MPI_Session_f2c;
    raw::Datatype: MPI_Type_c2f MPI_Type_f2c;
    mpi_shim::rma::Window: MPI_Win_c2f MPI_Win_f2c;
}

// The bits of `.TRUE.` and `.FALSE.`, which MPICH 5's bindings read. They are gfortran's.
#[unsafe(no_mangle)]
static MPIR_fortran_true: AtomicI32 = AtomicI32::new(1);
#[unsafe(no_mangle)]
static MPIR_fortran_false: AtomicI32 = AtomicI32::new(0);

// `libmpichfort` stores the addresses of its own markers in these two.
#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: AtomicPtr<c_int> = AtomicPtr::new(null_mut());
#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: AtomicPtr<c_int> = AtomicPtr::new(null_mut());

// The `mpi_f08` module's markers are common blocks. `libmpichfort` defines them too, and the
// loader makes every reference mean the same one.
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_STATUS_IGNORE_OBJ: [c_int; 5] = [0; 5];
#[unsafe(no_mangle)]
static mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ: [c_int; 5] = [0; 5];
#[unsafe(no_mangle)]
static MPI_F08_STATUS_IGNORE: AtomicPtr<[c_int; 5]> =
    AtomicPtr::new(&raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ);
#[unsafe(no_mangle)]
static MPI_F08_STATUSES_IGNORE: AtomicPtr<[c_int; 5]> =
    AtomicPtr::new(&raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ);
