//! The functions of libibverbs and librdmacm, as tables that are filled once: by `dlopen`, or with
//! the `rdma-sys` feature from that crate's linked symbols.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

use libc::sockaddr;
use provider::abi::objects::{
    AsyncEvent, CompChannel, Context, Cq, Device, Pd, Qp, QpInitAttr, Srq, SrqInitAttr,
};
use provider::abi::rdmacm::{CmEvent, CmId, ConnParam, EventChannel};
use provider::abi::{
    Access, Ah, AhAttr, DeviceAttr, Gid, GidEntry, Mr, PortAttr, PortSpace, QpAttr, QpAttrMask,
    SrqAttr, SrqAttrMask, WrOpcode,
};
use provider::{Error, Result};

/// Declares a table of the functions in one library. Those under `newer` may be absent.
macro_rules! table {
    (
        $(#[$doc:meta])* $table:ident from $file:literal {
            $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)*
        } newer {
            $(fn $newer:ident($($newer_argument:ty),*) -> $newer_result:ty;)*
        }
    ) => {
        $(#[$doc])*
        pub(super) struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)*
        }

        impl $table {
            /// The table, or why the library cannot be used.
            pub fn get() -> Result<&'static Self> {
                static TABLE: OnceLock<Result<$table>> = OnceLock::new();
                let fill = || Self::fill().map_err(|cause| unusable($file, &cause));
                TABLE.get_or_init(fill).as_ref().map_err(Error::clone)
            }

            #[cfg(not(feature = "rdma-sys"))]
            fn fill() -> std::result::Result<Self, libloading::Error> {
                // SAFETY: the library's initialisers are harmless, and it is never unloaded. Each
                // signature is the one in its header, in types that have the same layout.
                unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new($file)?);
                    Ok(Self {
                        $($name: *library.get(stringify!($name).as_bytes())?,)*
                        $($newer: library.get(stringify!($newer).as_bytes()).ok().map(|f| *f),)*
                    })
                }
            }

            #[cfg(feature = "rdma-sys")]
            fn fill() -> std::result::Result<Self, std::convert::Infallible> {
                // SAFETY: each signature is the one in the header, in types that have the same
                // layout as the crate's.
                unsafe {
                    Ok(Self {
                        $($name: linked::retype(linked::$name as *const ()),)*
                        $($newer: linked::retype(linked::$newer as *const ()),)*
                    })
                }
            }
        }
    };
}

fn unusable(file: &str, cause: &dyn std::error::Error) -> Error {
    let reason = format!("cannot load {file} ({cause}); install rdma-core 32 or later");
    Error::new(libc::ENODEV, reason)
}

#[cfg(feature = "rdma-sys")]
mod linked {
    pub use rdma_sys::*;

    unsafe extern "C" {
        /// The crate binds only names that start with `ibv_`. The table gives the signature.
        pub fn _ibv_query_gid_ex();
        /// Likewise.
        pub fn _ibv_query_gid_table();
    }

    /// # Safety
    ///
    /// `Function` is a pointer to a function that can be called in place of the one at `address`.
    pub unsafe fn retype<Function>(address: *const ()) -> Function {
        // SAFETY: the caller vouches for it.
        unsafe { std::mem::transmute_copy(&address) }
    }
}

table! {
    /// libibverbs. Posting, polling and memory windows go through each context's own table.
    Verbs from "libibverbs.so.1" {
        fn ibv_fork_init() -> c_int;
        fn ibv_get_device_list(*mut c_int) -> *mut *mut Device;
        fn ibv_free_device_list(*mut *mut Device);
        fn ibv_get_device_guid(*mut Device) -> u64;
        fn ibv_open_device(*mut Device) -> *mut Context;
        fn ibv_close_device(*mut Context) -> c_int;
        fn ibv_query_device(*mut Context, *mut DeviceAttr) -> c_int;
        fn ibv_query_port(*mut Context, u8, *mut PortAttr) -> c_int;
        fn _ibv_query_gid_ex(*mut Context, u32, u32, *mut GidEntry, u32, usize) -> c_int;
        fn _ibv_query_gid_table(*mut Context, *mut GidEntry, usize, u32, usize) -> isize;
        fn ibv_query_pkey(*mut Context, u8, c_int, *mut u16) -> c_int;
        fn ibv_get_async_event(*mut Context, *mut AsyncEvent) -> c_int;
        fn ibv_ack_async_event(*mut AsyncEvent);
        fn ibv_alloc_pd(*mut Context) -> *mut Pd;
        fn ibv_dealloc_pd(*mut Pd) -> c_int;
        fn ibv_reg_mr_iova2(*mut Pd, *mut u8, usize, u64, Access) -> *mut Mr;
        fn ibv_dereg_mr(*mut Mr) -> c_int;
        fn ibv_create_comp_channel(*mut Context) -> *mut CompChannel;
        fn ibv_destroy_comp_channel(*mut CompChannel) -> c_int;
        fn ibv_get_cq_event(*mut CompChannel, *mut *mut Cq, *mut *mut c_void) -> c_int;
        fn ibv_ack_cq_events(*mut Cq, u32);
        fn ibv_create_cq(*mut Context, c_int, *mut c_void, *mut CompChannel, c_int) -> *mut Cq;
        fn ibv_resize_cq(*mut Cq, c_int) -> c_int;
        fn ibv_destroy_cq(*mut Cq) -> c_int;
        fn ibv_create_srq(*mut Pd, *mut SrqInitAttr) -> *mut Srq;
        fn ibv_modify_srq(*mut Srq, *mut SrqAttr, SrqAttrMask) -> c_int;
        fn ibv_query_srq(*mut Srq, *mut SrqAttr) -> c_int;
        fn ibv_destroy_srq(*mut Srq) -> c_int;
        fn ibv_create_qp(*mut Pd, *mut QpInitAttr) -> *mut Qp;
        fn ibv_modify_qp(*mut Qp, *mut QpAttr, QpAttrMask) -> c_int;
        fn ibv_query_qp(*mut Qp, *mut QpAttr, QpAttrMask, *mut QpInitAttr) -> c_int;
        fn ibv_destroy_qp(*mut Qp) -> c_int;
        fn ibv_create_ah(*mut Pd, *mut AhAttr) -> *mut Ah;
        fn ibv_destroy_ah(*mut Ah) -> c_int;
        fn ibv_attach_mcast(*mut Qp, *const Gid, u16) -> c_int;
        fn ibv_detach_mcast(*mut Qp, *const Gid, u16) -> c_int;
    } newer {
        fn ibv_is_fork_initialized() -> c_int;
        fn ibv_query_qp_data_in_order(*mut Qp, WrOpcode, u32) -> c_int;
    }
}

table! {
    /// librdmacm.
    Rdmacm from "librdmacm.so.1" {
        fn rdma_create_event_channel() -> *mut EventChannel;
        fn rdma_destroy_event_channel(*mut EventChannel);
        fn rdma_get_cm_event(*mut EventChannel, *mut *mut CmEvent) -> c_int;
        fn rdma_ack_cm_event(*mut CmEvent) -> c_int;
        fn rdma_create_id(*mut EventChannel, *mut *mut CmId, *mut c_void, PortSpace) -> c_int;
        fn rdma_destroy_id(*mut CmId) -> c_int;
        fn rdma_migrate_id(*mut CmId, *mut EventChannel) -> c_int;
        fn rdma_set_option(*mut CmId, c_int, c_int, *mut c_void, usize) -> c_int;
        fn rdma_bind_addr(*mut CmId, *mut sockaddr) -> c_int;
        fn rdma_listen(*mut CmId, c_int) -> c_int;
        fn rdma_resolve_addr(*mut CmId, *mut sockaddr, *mut sockaddr, c_int) -> c_int;
        fn rdma_resolve_route(*mut CmId, c_int) -> c_int;
        fn rdma_init_qp_attr(*mut CmId, *mut QpAttr, *mut QpAttrMask) -> c_int;
        fn rdma_connect(*mut CmId, *mut ConnParam) -> c_int;
        fn rdma_establish(*mut CmId) -> c_int;
        fn rdma_accept(*mut CmId, *mut ConnParam) -> c_int;
        fn rdma_reject(*mut CmId, *const u8, u8) -> c_int;
        fn rdma_disconnect(*mut CmId) -> c_int;
    } newer {}
}
