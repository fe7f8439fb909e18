//! Work requests, completions, and the objects that requests point at.

use std::ffi::c_void;

use super::{Access, MwType, SendFlags, WcFlags, WcOpcode, WcStatus, WrOpcode};

/// `struct ibv_sge`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

/// `struct ibv_send_wr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SendWr {
    pub wr_id: u64,
    pub next: *const SendWr,
    pub sg_list: *const Sge,
    pub num_sge: i32,
    pub opcode: WrOpcode,
    pub send_flags: SendFlags,
    /// Immediate data in network byte order, or the key to invalidate in host byte order.
    pub imm_data: u32,
    pub wr: Target,
    pub remote_srqn: u32,
    pub bind_mw: BindMw,
}

/// The `wr` union of `struct ibv_send_wr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub union Target {
    pub rdma: RdmaTarget,
    pub atomic: AtomicTarget,
    pub ud: UdTarget,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RdmaTarget {
    pub remote_addr: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AtomicTarget {
    pub remote_addr: u64,
    pub compare_add: u64,
    pub swap: u64,
    pub rkey: u32,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct UdTarget {
    pub ah: *const Ah,
    pub remote_qpn: u32,
    pub remote_qkey: u32,
}

/// The `bind_mw` member of `struct ibv_send_wr`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct BindMw {
    pub mw: *const Mw,
    pub rkey: u32,
    pub bind_info: MwBindInfo,
}

/// `struct ibv_mw_bind_info`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct MwBindInfo {
    pub mr: *const Mr,
    pub addr: u64,
    pub length: u64,
    pub mw_access_flags: Access,
}

/// `struct ibv_recv_wr`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct RecvWr {
    pub wr_id: u64,
    pub next: *const RecvWr,
    pub sg_list: *const Sge,
    pub num_sge: i32,
}

/// `struct ibv_wc`. After a failure only `wr_id`, `status`, `vendor_err` and `qp_num` are defined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Wc {
    pub wr_id: u64,
    pub status: WcStatus,
    pub opcode: WcOpcode,
    pub vendor_err: u32,
    pub byte_len: u32,
    /// Immediate data in network byte order, or the invalidated key in host byte order.
    pub imm_data: u32,
    pub qp_num: u32,
    pub src_qp: u32,
    pub wc_flags: WcFlags,
    pub pkey_index: u16,
    pub slid: u16,
    pub sl: u8,
    pub dlid_path_bits: u8,
}

/// `struct ibv_mr`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Mr {
    pub context: *mut c_void,
    pub pd: *mut c_void,
    pub addr: *mut c_void,
    pub length: usize,
    pub handle: u32,
    pub lkey: u32,
    pub rkey: u32,
}

/// `struct ibv_mw`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Mw {
    pub context: *mut c_void,
    pub pd: *mut c_void,
    pub rkey: u32,
    pub handle: u32,
    pub mw_type: MwType,
}

/// `struct ibv_ah`.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Ah {
    pub context: *mut c_void,
    pub pd: *mut c_void,
    pub handle: u32,
}

super::zeroed_default!(SendWr, Target, BindMw, MwBindInfo, RecvWr, Mr, Mw, Ah);

/// The key that follows `rkey` when a window is bound again (`ibv_inc_rkey`).
pub fn next_rkey(rkey: u32) -> u32 {
    rkey & !0xff | rkey.wrapping_add(1) & 0xff
}
