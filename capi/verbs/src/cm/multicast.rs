//! Joining and leaving multicast groups. As on RoCEv2, a group's GID is its IP address.

use std::ffi::{c_int, c_void};
use std::net::IpAddr;

use libc::sockaddr;
use provider::abi::{AhAttr, CmEventType, Gid, GlobalRoute, MULTICAST_QPN};
use provider::cm::{CmEvent, ConnParam, UDP_QKEY, UdParam};
use provider::{Error, Result};

use super::dispatch::call_and_wait;
use super::id::{Id, ip_address};
use super::queues;
use crate::call::{Arg, blocking, field, or_minus_one};
use crate::ibv::PORT;

/// `struct rdma_cm_join_mc_attr_ex`.
#[repr(C)]
struct JoinAttr {
    comp_mask: u32,
    join_flags: u32,
    addr: Arg<sockaddr>,
}

const HAS_ADDRESS_AND_FLAGS: u32 = 3;
const FULL_MEMBER: u32 = 0;
const SEND_ONLY: u32 = 1;

/// Records the membership, and queues the event that reports it with the program's `context`.
fn join(id: &Id, address: &Arg<sockaddr>, receives: bool, context: *mut c_void) -> Result<()> {
    let ip = ip_address(address, "addr")?.ip().to_canonical();
    if !ip.is_multicast() {
        return Err(Error::invalid(format!("{ip} is not a multicast address")));
    }
    if !id.is_datagram() || field!(id, verbs).get().is_null() {
        let reason = "joining takes a bound or resolved id in the UDP port space";
        return Err(Error::invalid(reason));
    }
    let ah_attr = AhAttr {
        grh: GlobalRoute {
            dgid: ip.into(),
            hop_limit: 1,
            ..Default::default()
        },
        is_global: 1,
        port_num: PORT,
        ..Default::default()
    };
    let event = CmEvent {
        event_type: CmEventType::MULTICAST_JOIN,
        id: id.handle,
        listener: None,
        status: 0,
        param: ConnParam {
            private_data: context.expose_provenance().to_ne_bytes().into(),
            ..Default::default()
        },
        ud: Some(UdParam {
            ah_attr,
            qp_num: MULTICAST_QPN,
            qkey: UDP_QKEY,
        }),
    };
    id.state().groups.push((ip.into(), receives));
    // SAFETY: the id is live.
    unsafe { id.context().instance.post_cm_event(event) }
}

fn leave(id: &Id, ip: IpAddr) -> Result<()> {
    let (group, mut state) = (Gid::from(ip), id.state());
    let index = state.groups.iter().position(|joined| joined.0 == group);
    let stranger = || Error::new(libc::EADDRNOTAVAIL, format!("the id has not joined {ip}"));
    let (_, receives) = state.groups.swap_remove(index.ok_or_else(stranger)?);
    if let Some(qp) = queues::qp_of(id).optional().filter(|_| receives) {
        // It is not attached if the program has not taken the join's event yet.
        let _ = qp.detach(&group, 0);
    }
    Ok(())
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_join_multicast(
    id: Arg<Id>,
    address: Arg<sockaddr>,
    context: *mut c_void,
) -> c_int {
    blocking("rdma_join_multicast", || {
        let id = id.get("id")?;
        call_and_wait(id, || join(id, &address, true, context))
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_join_multicast_ex(
    id: Arg<Id>,
    attr: Arg<JoinAttr>,
    context: *mut c_void,
) -> c_int {
    blocking("rdma_join_multicast_ex", || {
        let (id, attr) = (id.get("id")?, attr.get("mc_join_attr")?);
        match (attr.comp_mask, attr.join_flags) {
            (HAS_ADDRESS_AND_FLAGS, flags @ (FULL_MEMBER | SEND_ONLY)) => {
                call_and_wait(id, || join(id, &attr.addr, flags == FULL_MEMBER, context))
            }
            _ => Err(Error::invalid("a join takes an address and a join flag")),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_leave_multicast(id: Arg<Id>, address: Arg<sockaddr>) -> c_int {
    or_minus_one("rdma_leave_multicast", || {
        leave(id.get("id")?, ip_address(&address, "addr")?.ip())
    })
}
