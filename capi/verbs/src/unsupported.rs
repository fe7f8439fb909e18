//! Calls that exist only so that programs load, or can be told why not. Each fails with
//! `EOPNOTSUPP` in its own convention, and ignores its arguments.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use provider::Error;
use provider::abi::objects::{Slot, VerbsContext};

use crate::call::explain;

fn errno(call: &str, feature: &str) -> c_int {
    let reason = format!("{} has no {feature}", soft_rdma::NAME);
    explain(call, &Error::unsupported(reason))
}

fn null(call: &str, feature: &str) -> *mut c_void {
    errno(call, feature);
    ptr::null_mut()
}

/// As wide as a register, so that it serves for `int`, `ssize_t` and `off_t`.
fn minus_one(call: &str, feature: &str) -> isize {
    errno(call, feature);
    -1
}

macro_rules! returned_by {
    (errno) => { c_int };
    (null) => { *mut c_void };
    (minus_one) => { isize };
}

/// Exports refusals. One that returns nothing in C is listed under `errno`.
macro_rules! refuse {
    ($($feature:literal { $($convention:ident: $($call:ident)*;)* })*) => {$($($(
        #[unsafe(no_mangle)]
        extern "C" fn $call() -> returned_by!($convention) {
            $convention(stringify!($call), $feature)
        }
    )*)*)*};
}

refuse! {
    "objects shared between processes" {
        null: ibv_import_device ibv_import_pd ibv_import_mr ibv_import_dm;
        errno: ibv_unimport_pd ibv_unimport_mr ibv_unimport_dm;
    }
    "dma-buf or device memory" {
        null: ibv_reg_dmabuf_mr ibv_alloc_dmah ibv_reg_mr_ex ibv_alloc_buf ibv_reg_buf_mr;
        errno: ibv_dealloc_dmah ibv_free_buf;
        minus_one: ibv_dm_export_dmabuf_fd ibv_export_buf_dmabuf_fd;
    }
    "completion counters" {
        null: ibv_create_comp_cntr;
        errno: _ibv_query_comp_cntr_caps ibv_destroy_comp_cntr ibv_qp_attach_comp_cntr
            ibv_inc_comp_cntr ibv_inc_err_comp_cntr ibv_read_comp_cntr ibv_read_err_comp_cntr
            ibv_set_comp_cntr ibv_set_err_comp_cntr;
    }
    "enhanced connection establishment" {
        errno: ibv_query_ece ibv_set_ece;
        minus_one: rdma_get_remote_ece rdma_set_local_ece;
    }
    "Ethernet address or line speed" {
        errno: ibv_resolve_eth_l2_from_gid ibv_query_port_speed;
    }
    "kernel driver" {
        errno: ibv_copy_ah_attr_from_kern ibv_copy_qp_attr_from_kern ibv_copy_path_rec_from_kern
            ibv_copy_path_rec_to_kern;
    }
    "service resolution or user events" {
        minus_one: rdma_resolve_addrinfo rdma_query_addrinfo rdma_write_cm_event;
    }
}

/// Fills the slots through which `verbs.h` would make what the device lacks. The header refuses
/// an empty slot by itself, but then the log would not say why.
pub fn fill_slots(verbs: &mut VerbsContext) {
    macro_rules! refusal {
        ($convention:ident, $call:literal, $feature:literal) => {{
            extern "C" fn refusal() -> returned_by!($convention) {
                $convention($call, $feature)
            }
            refusal as Slot
        }};
    }
    verbs.advise_mr = refusal!(errno, "ibv_advise_mr", "on-demand paging");
    verbs.alloc_null_mr = refusal!(null, "ibv_alloc_null_mr", "null region");
    verbs.counters[2] = refusal!(null, "ibv_create_counters", "flow counters");
    verbs.device_memory[1] = refusal!(null, "ibv_alloc_dm", "device memory");
    verbs.flow_actions[2] = refusal!(null, "ibv_create_flow_action_esp", "flow steering");
    verbs.flows[2] = refusal!(null, "ibv_create_flow", "flow steering");
    verbs.modify_qp_rate_limit = refusal!(errno, "ibv_modify_qp_rate_limit", "packet pacing");
    verbs.alloc_parent_domain = refusal!(null, "ibv_alloc_parent_domain", "parent domains");
    verbs.alloc_td = refusal!(null, "ibv_alloc_td", "thread domains");
    verbs.modify_cq = refusal!(errno, "ibv_modify_cq", "event moderation");
    verbs.post_srq_ops = refusal!(errno, "ibv_post_srq_ops", "tag matching");
    verbs.work_queues[1] = refusal!(null, "ibv_create_rwq_ind_table", "receive-side scaling");
    verbs.work_queues[4] = refusal!(null, "ibv_create_wq", "receive-side scaling");
    verbs.open_qp = refusal!(null, "ibv_open_qp", "XRC");
    verbs.get_srq_num = refusal!(errno, "ibv_get_srq_num", "XRC");
    verbs.create_srq_ex = refusal!(null, "ibv_create_srq_ex", "XRC or tag matching");
    verbs.open_xrcd = refusal!(null, "ibv_open_xrcd", "XRC");
}

/// For `link/rsockets.c`.
#[unsafe(no_mangle)]
unsafe extern "C" fn farside_refuse_rsockets(call: *const c_char) -> isize {
    // SAFETY: it is given a string literal.
    minus_one(
        &unsafe { CStr::from_ptr(call) }.to_string_lossy(),
        "rsockets",
    )
}
