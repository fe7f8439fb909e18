//! `rdma_getaddrinfo`, which asks the system's resolver.

use std::ffi::{CStr, c_char, c_int};
use std::net::SocketAddr;
use std::{mem, ptr};

use libc::{sockaddr, sockaddr_storage, socklen_t};
use provider::Error;
use provider::abi::rdmacm::{AddrInfo, from_sockaddr, to_sockaddr};
use provider::abi::{PortSpace, QpType};

use super::id::qp_type_of;
use crate::call::{Arg, explain, or_value};

/// `RAI_PASSIVE`.
pub const PASSIVE: c_int = 1;
const NUMERIC_HOST: c_int = 2;

/// The program's `struct rdma_addrinfo *` is a pointer to this.
#[repr(C)]
struct Answer {
    public: AddrInfo,
    source: sockaddr_storage,
    destination: sockaddr_storage,
}

/// The first address of `node` and `service`, or the resolver's `EAI_*` code.
fn look_up(
    node: &Arg<c_char>,
    service: &Arg<c_char>,
    hints: &AddrInfo,
) -> Result<SocketAddr, c_int> {
    // SAFETY: the struct holds only integers and pointers.
    let mut wanted: libc::addrinfo = unsafe { mem::zeroed() };
    for (ours, theirs) in [
        (PASSIVE, libc::AI_PASSIVE),
        (NUMERIC_HOST, libc::AI_NUMERICHOST),
    ] {
        if hints.ai_flags & ours != 0 {
            wanted.ai_flags |= theirs;
        }
    }
    wanted.ai_family = hints.ai_family;
    wanted.ai_socktype = match hints.ai_port_space {
        PortSpace::UDP => libc::SOCK_DGRAM,
        _ => libc::SOCK_STREAM,
    };
    let mut list = ptr::null_mut();
    // SAFETY: the names are null or C strings, and a list that comes back has an element.
    unsafe {
        match libc::getaddrinfo(node.raw(), service.raw(), &wanted, &mut list) {
            0 => {
                let address = from_sockaddr((*list).ai_addr);
                libc::freeaddrinfo(list);
                address.ok_or(libc::EAI_FAMILY)
            }
            code => Err(code),
        }
    }
}

/// Puts `address` in `storage`, and returns the pointer and length that describe it.
fn store(
    address: Option<SocketAddr>,
    storage: &mut sockaddr_storage,
) -> (*mut sockaddr, socklen_t) {
    let len = match address {
        Some(SocketAddr::V4(_)) => size_of::<libc::sockaddr_in>(),
        Some(SocketAddr::V6(_)) => size_of::<libc::sockaddr_in6>(),
        None => return (ptr::null_mut(), 0),
    };
    *storage = address.map_or(*storage, to_sockaddr);
    (ptr::from_mut(storage).cast(), len as socklen_t)
}

fn answer(
    hints: &AddrInfo,
    source: Option<SocketAddr>,
    destination: Option<SocketAddr>,
) -> *mut AddrInfo {
    // SAFETY: the struct holds only integers and pointers.
    let answer: &mut Answer = Box::leak(Box::new(unsafe { mem::zeroed() }));
    let info = &mut answer.public;
    info.ai_flags = hints.ai_flags;
    info.ai_family = match destination.or(source) {
        Some(SocketAddr::V4(_)) => libc::AF_INET,
        Some(SocketAddr::V6(_)) => libc::AF_INET6,
        None => hints.ai_family,
    };
    info.ai_port_space = match (hints.ai_port_space, hints.ai_qp_type) {
        (PortSpace(0), QpType::UD) => PortSpace::UDP,
        (PortSpace(0), _) => PortSpace::TCP,
        (space, _) => space,
    };
    info.ai_qp_type = match hints.ai_qp_type {
        QpType(0) => qp_type_of(info.ai_port_space),
        qp_type => qp_type,
    };
    (info.ai_src_addr, info.ai_src_len) = store(source, &mut answer.source);
    (info.ai_dst_addr, info.ai_dst_len) = store(destination, &mut answer.destination);
    ptr::from_mut(answer).cast()
}

/// Returns 0, -1 with `errno`, or the resolver's `EAI_*` code.
#[unsafe(no_mangle)]
extern "C" fn rdma_getaddrinfo(
    node: Arg<c_char>,
    service: Arg<c_char>,
    hints: Arg<AddrInfo>,
    result: Arg<*mut AddrInfo>,
) -> c_int {
    const CALL: &str = "rdma_getaddrinfo";
    or_value(CALL, -1, || {
        let result = result.output("res")?;
        let has_names = node.optional().or(service.optional()).is_some();
        if !has_names && hints.optional().is_none() {
            return Err(Error::invalid("node, service and hints are all null"));
        }
        let hints = hints.optional().copied().unwrap_or_default();
        // SAFETY: an address whose length is given is whole.
        let hinted = |address, len| (len != 0).then(|| unsafe { from_sockaddr(address) })?;
        let mut source = hinted(hints.ai_src_addr, hints.ai_src_len);
        let mut destination = hinted(hints.ai_dst_addr, hints.ai_dst_len);
        match has_names.then(|| look_up(&node, &service, &hints)) {
            Some(Ok(found)) if hints.ai_flags & PASSIVE != 0 => source = Some(found),
            Some(Ok(found)) => destination = Some(found),
            Some(Err(code)) => {
                // SAFETY: the resolver's messages are static C strings.
                let reason = unsafe { CStr::from_ptr(libc::gai_strerror(code)) };
                explain(CALL, &Error::new(libc::ENOENT, reason.to_string_lossy()));
                return Ok(code);
            }
            None => {}
        }
        result.set(answer(&hints, source, destination));
        Ok(0)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_freeaddrinfo(answer: *mut Answer) {
    if !answer.is_null() {
        // SAFETY: the call takes what `rdma_getaddrinfo` gave.
        drop(unsafe { Box::from_raw(answer) });
    }
}
