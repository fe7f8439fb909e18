//! The objects that librdmacm hands to C programs. Each is the `struct rdma_*` of the same name.

use std::ffi::{c_char, c_int, c_void};
use std::mem;
use std::net::{SocketAddr, SocketAddrV6};

use libc::{sockaddr, sockaddr_in, sockaddr_in6, sockaddr_storage, socklen_t};

use super::objects::{CompChannel, Context, Cq, Pd, Qp, Srq};
use super::{AhAttr, CmEventType, Gid, PortSpace, QpType};

/// The level of the options below in `rdma_set_option`.
pub const OPTION_ID: c_int = 0;
/// Takes a `u8`.
pub const OPTION_ID_TOS: c_int = 0;
/// Takes a `c_int`.
pub const OPTION_ID_REUSEADDR: c_int = 1;
/// Takes a `c_int`.
pub const OPTION_ID_AFONLY: c_int = 2;
/// Takes a `u8`.
pub const OPTION_ID_ACK_TIMEOUT: c_int = 3;

#[repr(C)]
pub struct EventChannel {
    pub fd: c_int,
}

/// `struct rdma_addr`, with the fields of its `struct rdma_ib_addr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Addr {
    pub src: sockaddr_storage,
    pub dst: sockaddr_storage,
    pub sgid: Gid,
    pub dgid: Gid,
    /// In network byte order.
    pub pkey: u16,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Route {
    pub addr: Addr,
    pub path_rec: *mut c_void,
    pub num_paths: c_int,
}

#[repr(C)]
pub struct CmId {
    pub verbs: *mut Context,
    pub channel: *mut EventChannel,
    pub context: *mut c_void,
    pub qp: *mut Qp,
    pub route: Route,
    pub ps: PortSpace,
    pub port_num: u8,
    pub event: *mut CmEvent,
    pub send_cq_channel: *mut CompChannel,
    pub send_cq: *mut Cq,
    pub recv_cq_channel: *mut CompChannel,
    pub recv_cq: *mut Cq,
    pub srq: *mut Srq,
    pub pd: *mut Pd,
    pub qp_type: QpType,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct ConnParam {
    pub private_data: *const u8,
    pub private_data_len: u8,
    pub responder_resources: u8,
    pub initiator_depth: u8,
    pub flow_control: u8,
    pub retry_count: u8,
    pub rnr_retry_count: u8,
    pub srq: u8,
    pub qp_num: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct UdParam {
    pub private_data: *const u8,
    pub private_data_len: u8,
    pub ah_attr: AhAttr,
    pub qp_num: u32,
    pub qkey: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct CmEvent {
    pub id: *mut CmId,
    pub listen_id: *mut CmId,
    pub event: CmEventType,
    pub status: c_int,
    pub param: EventParam,
}

/// The `param` union of `struct rdma_cm_event`; the endpoint's port space says which it holds.
#[derive(Clone, Copy)]
#[repr(C)]
pub union EventParam {
    pub conn: ConnParam,
    pub ud: UdParam,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct AddrInfo {
    pub ai_flags: c_int,
    pub ai_family: c_int,
    pub ai_qp_type: QpType,
    pub ai_port_space: PortSpace,
    pub ai_src_len: socklen_t,
    pub ai_dst_len: socklen_t,
    pub ai_src_addr: *mut sockaddr,
    pub ai_dst_addr: *mut sockaddr,
    pub ai_src_canonname: *mut c_char,
    pub ai_dst_canonname: *mut c_char,
    pub ai_route_len: usize,
    pub ai_route: *mut c_void,
    pub ai_connect_len: usize,
    pub ai_connect: *mut c_void,
    pub ai_next: *mut AddrInfo,
}

super::zeroed_default!(Addr, Route, CmId, ConnParam, UdParam, CmEvent, AddrInfo);

/// `address` as librdmacm takes and stores it.
pub fn to_sockaddr(address: SocketAddr) -> sockaddr_storage {
    // SAFETY: the struct holds only integers.
    let mut storage: sockaddr_storage = unsafe { mem::zeroed() };
    match address {
        SocketAddr::V4(address) => {
            // SAFETY: the storage is large and aligned enough for every kind of address.
            let raw = unsafe { &mut *(&raw mut storage).cast::<sockaddr_in>() };
            raw.sin_family = libc::AF_INET as _;
            raw.sin_port = address.port().to_be();
            raw.sin_addr.s_addr = address.ip().to_bits().to_be();
        }
        SocketAddr::V6(address) => {
            // SAFETY: as above.
            let raw = unsafe { &mut *(&raw mut storage).cast::<sockaddr_in6>() };
            raw.sin6_family = libc::AF_INET6 as _;
            raw.sin6_port = address.port().to_be();
            raw.sin6_flowinfo = address.flowinfo();
            raw.sin6_addr.s6_addr = address.ip().octets();
            raw.sin6_scope_id = address.scope_id();
        }
    }
    storage
}

/// The IP address and port at `address`, or `None` if it is null or of another family.
///
/// # Safety
///
/// `address` is null, or points at a whole socket address of the family that it names.
pub unsafe fn from_sockaddr(address: *const sockaddr) -> Option<SocketAddr> {
    // SAFETY: the caller vouches for the family, and the family for the rest.
    unsafe {
        match c_int::from(address.as_ref()?.sa_family) {
            libc::AF_INET => {
                let raw = address.cast::<sockaddr_in>().read_unaligned();
                let ip = raw.sin_addr.s_addr.to_ne_bytes();
                Some((ip, u16::from_be(raw.sin_port)).into())
            }
            libc::AF_INET6 => {
                let raw = address.cast::<sockaddr_in6>().read_unaligned();
                let (ip, port) = (raw.sin6_addr.s6_addr.into(), u16::from_be(raw.sin6_port));
                Some(SocketAddrV6::new(ip, port, raw.sin6_flowinfo, raw.sin6_scope_id).into())
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn socket_addresses_survive_the_round_trip() {
        for text in ["10.77.0.1:7471", "[fe80::1%3]:258"] {
            let address = text.parse().unwrap();
            let storage = to_sockaddr(address);
            // SAFETY: the storage holds a whole address.
            let found = unsafe { from_sockaddr((&raw const storage).cast()) };
            assert_eq!(found, Some(address));
        }
    }
}
