//! Dynamic processes and the tools interface, exported only so that programs load.

use crate::errhandler;
use crate::prelude::*;

/// The tools interface has no error handler, and tools go on without it.
fn refuse_tool(call: &str) -> c_int {
    let message = "Farside does not support the MPI tools interface";
    Error::new(MPI_ERR_UNSUPPORTED_OPERATION, message).publish(call)
}

#[unsafe(no_mangle)]
static MPI_T_PVAR_ALL_HANDLES: isize = -1;

fn refuse_dynamic(call: &str, comm: c_int) -> c_int {
    let message = "Farside does not support dynamic processes";
    let error = Error::new(MPI_ERR_UNSUPPORTED_OPERATION, message);
    errhandler::raise(call, error.or_on(Some(comm)))
}

/// These read no argument, so they declare none: in C's calling convention the caller cleans up.
macro_rules! refuse {
    ($refuse:ident: $($name:ident)*) => {
        $(symbols! { stringify!($name), () -> c_int { $refuse(stringify!($name)) } })*
    };
}

/// Each declares its parameters as far as the communicator whose handler runs.
macro_rules! refuse_dynamic {
    ($($name:ident($($ignored:ident)* $(; $comm:ident)?))*) => {
        $(symbols! {
            stringify!($name), ($($ignored: usize,)* $($comm: c_int)?) -> c_int {
                refuse_dynamic(stringify!($name), [$($comm,)? NO_OBJECT][0])
            }
        })*
    };
}

refuse_dynamic! {
    MPI_Comm_accept(_port _info _root; comm)
    MPI_Comm_connect(_port _info _root; comm)
    MPI_Comm_spawn(_command _argv _count _info _root; comm)
    MPI_Comm_spawn_multiple(_count _commands _argvs _counts _infos _root; comm)
    MPI_Comm_join() MPI_Open_port() MPI_Close_port()
    MPI_Publish_name() MPI_Unpublish_name() MPI_Lookup_name()
}

refuse! {
    refuse_tool:
    MPI_T_category_changed MPI_T_category_get_categories MPI_T_category_get_cvars
    MPI_T_category_get_index MPI_T_category_get_info MPI_T_category_get_num MPI_T_category_get_pvars
    MPI_T_cvar_get_index MPI_T_cvar_get_info MPI_T_cvar_get_num MPI_T_cvar_handle_alloc
    MPI_T_cvar_handle_free MPI_T_cvar_read MPI_T_cvar_write MPI_T_enum_get_info MPI_T_enum_get_item
    MPI_T_finalize MPI_T_init_thread MPI_T_pvar_get_index MPI_T_pvar_get_info MPI_T_pvar_get_num
    MPI_T_pvar_handle_alloc MPI_T_pvar_handle_free MPI_T_pvar_read MPI_T_pvar_readreset
    MPI_T_pvar_reset MPI_T_pvar_session_create MPI_T_pvar_session_free MPI_T_pvar_start
    MPI_T_pvar_stop MPI_T_pvar_write
}
