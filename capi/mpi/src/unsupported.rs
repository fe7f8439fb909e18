//! File I/O, dynamic processes and the tools interface, exported only so that programs load.

use std::sync::Once;

use crate::prelude::*;
use crate::{environment, errhandler};

/// The standard's default handler for files returns, and many programs never look at the code,
/// so the first refusal is also said aloud.
fn refuse_file(call: &str) -> c_int {
    static WARN: Once = Once::new();
    let error = Error::new(
        MPI_ERR_UNSUPPORTED_OPERATION,
        "Farside does not support MPI file I/O",
    );
    WARN.call_once(|| environment::complain(&format!("{call}: {}", error.message())));
    error.publish(call)
}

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
    refuse_file:
    MPI_File_call_errhandler MPI_File_close MPI_File_create_errhandler MPI_File_delete
    MPI_File_get_amode MPI_File_get_atomicity MPI_File_get_byte_offset MPI_File_get_errhandler
    MPI_File_get_group MPI_File_get_info MPI_File_get_position MPI_File_get_position_shared
    MPI_File_get_size MPI_File_get_type_extent MPI_File_get_view MPI_File_iread MPI_File_iread_all
    MPI_File_iread_at MPI_File_iread_at_all MPI_File_iread_shared MPI_File_iwrite
    MPI_File_iwrite_all MPI_File_iwrite_at MPI_File_iwrite_at_all MPI_File_iwrite_shared
    MPI_File_open MPI_File_preallocate MPI_File_read MPI_File_read_all MPI_File_read_all_begin
    MPI_File_read_all_end MPI_File_read_at MPI_File_read_at_all MPI_File_read_at_all_begin
    MPI_File_read_at_all_end MPI_File_read_ordered MPI_File_read_ordered_begin
    MPI_File_read_ordered_end MPI_File_read_shared MPI_File_seek MPI_File_seek_shared
    MPI_File_set_atomicity MPI_File_set_errhandler MPI_File_set_info MPI_File_set_size
    MPI_File_set_view MPI_File_sync MPI_File_write MPI_File_write_all MPI_File_write_all_begin
    MPI_File_write_all_end MPI_File_write_at MPI_File_write_at_all MPI_File_write_at_all_begin
    MPI_File_write_at_all_end MPI_File_write_ordered MPI_File_write_ordered_begin
    MPI_File_write_ordered_end MPI_File_write_shared MPI_Register_datarep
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
