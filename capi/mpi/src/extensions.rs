//! MPICH's extensions and MPI 5's ABI queries, which MPICH's Fortran bindings import.
//!
//! `mpi.h` declares none of them. The questions get a truthful answer, and the rest are refused.

use crate::errhandler;
use crate::prelude::*;

symbols!("MPIX_Query_cuda_support", () -> c_int { 0 });
symbols!("MPIX_Query_hip_support", () -> c_int { 0 });
symbols!("MPIX_Query_ze_support", () -> c_int { 0 });

entry! {
    #[undeclared]
    fn MPIX_GPU_query_support(_kind: c_int, is_supported: Out<c_int>) { is_supported.set(false) }

    // This is the standard's answer for a library that has another ABI than MPI 5's.
    #[undeclared]
    fn MPI_Abi_get_version(major: Out<c_int>, minor: Out<c_int>) {
        major.set(-1);
        minor.set(-1)
    }

    #[undeclared]
    fn MPI_Abi_get_info(info: New<Info>) {
        let keys = ["mpi_aint_size", "mpi_count_size", "mpi_offset_size"];
        info.create(Info::from_pairs(keys.map(|key| (key, size_of::<i64>().to_string()))))?;
    }

    // The null handle says that no Fortran bindings have described themselves.
    #[undeclared]
    fn MPI_Abi_get_fortran_info(info: New<Info>) { info.set(Handle::NULL) }
}

fn refuse(call: &str, culprit: c_int) -> c_int {
    let error = Error::new(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "Farside does not support this call",
    );
    errhandler::raise(call, error.or_on(Some(culprit)))
}

/// These read no argument, so they declare none: in C's calling convention the caller cleans up.
macro_rules! refuse {
    ($($name:ident)*) => {$(
        symbols!(stringify!($name), () -> c_int { refuse(stringify!($name), NO_OBJECT) });
    )*};
}

/// These read only their first argument, the communicator whose handler runs.
macro_rules! refuse_on_comm {
    ($($name:ident)*) => {$(
        symbols!(stringify!($name), (comm: c_int) -> c_int { refuse(stringify!($name), comm) });
    )*};
}

refuse_on_comm! {
    MPIX_Comm_agree MPIX_Comm_failure_ack MPIX_Comm_failure_get_acked MPIX_Comm_get_failed
    MPIX_Comm_get_stream MPIX_Comm_revoke MPIX_Comm_shrink MPIX_Comm_test_threadcomm
}

refuse! {
    MPIX_Allreduce_enqueue MPIX_Allreduce_enqueue_c MPIX_Info_set_hex MPIX_Irecv_enqueue
    MPIX_Irecv_enqueue_c MPIX_Isend_enqueue MPIX_Isend_enqueue_c MPIX_Recv_enqueue
    MPIX_Recv_enqueue_c MPIX_Send_enqueue MPIX_Send_enqueue_c MPIX_Start_progress_thread
    MPIX_Stop_progress_thread MPIX_Stream_comm_create MPIX_Stream_comm_create_multiplex
    MPIX_Stream_create MPIX_Stream_free MPIX_Stream_irecv MPIX_Stream_irecv_c MPIX_Stream_isend
    MPIX_Stream_isend_c MPIX_Stream_progress MPIX_Stream_recv MPIX_Stream_recv_c MPIX_Stream_send
    MPIX_Stream_send_c MPIX_Threadcomm_finish MPIX_Threadcomm_free MPIX_Threadcomm_init
    MPIX_Threadcomm_start MPIX_Wait_enqueue MPIX_Waitall_enqueue MPI_Abi_get_fortran_booleans
    MPI_Abi_set_fortran_booleans MPI_Abi_set_fortran_info
}
