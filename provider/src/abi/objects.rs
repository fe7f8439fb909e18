//! The objects that libibverbs hands to C programs. Each is the `struct ibv_*` of the same name.

use std::ffi::{c_char, c_int, c_void};

use libc::{pthread_cond_t, pthread_mutex_t};

use super::{
    EventType, Mw, MwBindInfo, MwType, PortAttr, QpCap, QpState, QpType, RecvWr, SendFlags, SendWr,
    SrqAttr, Transport, Wc,
};

/// A function pointer whose signature is left to whoever fills or calls it; null if absent.
pub type Slot = *const c_void;

/// [`Context::abi_compat`] of a context that is the tail of a [`VerbsContext`].
pub const ABI_IS_EXTENDED: usize = usize::MAX;

#[repr(C)]
pub struct Device {
    pub ops: [Slot; 2],
    pub node_type: c_int,
    pub transport_type: Transport,
    pub name: [c_char; 64],
    pub dev_name: [c_char; 64],
    pub dev_path: [c_char; 256],
    pub ibdev_path: [c_char; 256],
}

/// A call that posts a list of requests, and points its last argument at the first one refused.
pub type Post<Queue, Request> =
    unsafe extern "C" fn(*mut Queue, *const Request, *mut *const Request) -> c_int;

/// The calls that `verbs.h` inlines. The `compat` slots served libibverbs 1.0.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ContextOps {
    pub compat_query_device: Slot,
    pub compat_query_port: Slot,
    pub compat_pd_and_mr: [Slot; 5],
    pub alloc_mw: Option<unsafe extern "C" fn(*mut Pd, MwType) -> *mut Mw>,
    pub bind_mw: Option<unsafe extern "C" fn(*mut Qp, *mut Mw, *mut MwBind) -> c_int>,
    pub dealloc_mw: Option<unsafe extern "C" fn(*mut Mw) -> c_int>,
    pub compat_create_cq: Slot,
    pub poll_cq: Option<unsafe extern "C" fn(*mut Cq, c_int, *mut Wc) -> c_int>,
    pub req_notify_cq: Option<unsafe extern "C" fn(*mut Cq, c_int) -> c_int>,
    pub compat_cq_and_srq: [Slot; 7],
    pub post_srq_recv: Option<Post<Srq, RecvWr>>,
    pub compat_qp: [Slot; 4],
    pub post_send: Option<Post<Qp, SendWr>>,
    pub post_recv: Option<Post<Qp, RecvWr>>,
    pub compat_ah_and_events: [Slot; 5],
}

#[repr(C)]
pub struct Context {
    pub device: *mut Device,
    pub ops: ContextOps,
    pub cmd_fd: c_int,
    pub async_fd: c_int,
    pub num_comp_vectors: c_int,
    pub mutex: pthread_mutex_t,
    pub abi_compat: usize,
}

/// `struct verbs_context`. It grows at the front, and `sz` says how much of it exists.
#[repr(C)]
pub struct VerbsContext {
    pub query_port: Option<unsafe extern "C" fn(*mut Context, u8, *mut PortAttr, usize) -> c_int>,
    pub advise_mr: Slot,
    pub alloc_null_mr: Slot,
    pub counters: [Slot; 4],
    pub device_memory: [Slot; 3],
    pub flow_actions: [Slot; 3],
    pub modify_qp_rate_limit: Slot,
    pub alloc_parent_domain: Slot,
    pub dealloc_td: Slot,
    pub alloc_td: Slot,
    pub modify_cq: Slot,
    pub post_srq_ops: Slot,
    pub work_queues: [Slot; 5],
    pub query_rt_values: Slot,
    pub create_cq_ex: Slot,
    pub private: *mut c_void,
    pub query_device_ex: Slot,
    pub flows: [Slot; 4],
    pub open_qp: Slot,
    pub create_qp_ex: Slot,
    pub get_srq_num: Slot,
    pub create_srq_ex: Slot,
    pub open_xrcd: Slot,
    pub close_xrcd: Slot,
    pub placeholder: u64,
    pub sz: usize,
    pub context: Context,
}

#[repr(C)]
pub struct Pd {
    pub context: *mut Context,
    pub handle: u32,
}

#[repr(C)]
pub struct CompChannel {
    pub context: *mut Context,
    pub fd: c_int,
    pub refcnt: c_int,
}

#[repr(C)]
pub struct Cq {
    pub context: *mut Context,
    pub channel: *mut CompChannel,
    pub cq_context: *mut c_void,
    pub handle: u32,
    pub cqe: c_int,
    pub mutex: pthread_mutex_t,
    pub cond: pthread_cond_t,
    pub comp_events_completed: u32,
    pub async_events_completed: u32,
}

#[repr(C)]
pub struct Srq {
    pub context: *mut Context,
    pub srq_context: *mut c_void,
    pub pd: *mut Pd,
    pub handle: u32,
    pub mutex: pthread_mutex_t,
    pub cond: pthread_cond_t,
    pub events_completed: u32,
}

#[repr(C)]
pub struct Qp {
    pub context: *mut Context,
    pub qp_context: *mut c_void,
    pub pd: *mut Pd,
    pub send_cq: *mut Cq,
    pub recv_cq: *mut Cq,
    pub srq: *mut Srq,
    pub handle: u32,
    pub qp_num: u32,
    pub state: QpState,
    pub qp_type: QpType,
    pub mutex: pthread_mutex_t,
    pub cond: pthread_cond_t,
    pub events_completed: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AsyncEvent {
    pub element: Element,
    pub event_type: EventType,
}

/// The `element` union of `struct ibv_async_event`.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Element {
    pub cq: *mut Cq,
    pub qp: *mut Qp,
    pub srq: *mut Srq,
    pub port_num: c_int,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct SrqInitAttr {
    pub srq_context: *mut c_void,
    pub attr: SrqAttr,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct QpInitAttr {
    pub qp_context: *mut c_void,
    pub send_cq: *mut Cq,
    pub recv_cq: *mut Cq,
    pub srq: *mut Srq,
    pub cap: QpCap,
    pub qp_type: QpType,
    pub sq_sig_all: c_int,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct MwBind {
    pub wr_id: u64,
    pub send_flags: SendFlags,
    pub bind_info: MwBindInfo,
}

super::zeroed_default!(Device, ContextOps, Context, VerbsContext, Pd, CompChannel);
super::zeroed_default!(Cq, Srq, Qp, AsyncEvent, SrqInitAttr, QpInitAttr, MwBind);
