//! The steps of a connection: resolving, listening, connecting, accepting and disconnecting.

use std::ffi::c_int;
use std::net::{Ipv4Addr, SocketAddr};

use libc::sockaddr;
use provider::abi::EventType;
use provider::abi::rdmacm::{self, from_sockaddr};
use provider::cm::ConnParam;
use provider::{Error, Result};

use super::dispatch::call_and_wait;
use super::id::{End, Id, ip_address};
use super::manager::Manager;
use super::queues;
use crate::call::{Arg, blocking, field, guarded, or_minus_one};

/// `RDMA_MAX_RESP_RES` and `RDMA_MAX_INIT_DEPTH`: as many as possible.
const ANY_DEPTH: u8 = 0xff;
/// The retries of a program that states none.
const MOST_RETRIES: u8 = 7;

pub fn resolve_addr(
    id: &Id,
    source: Option<SocketAddr>,
    destination: SocketAddr,
    timeout_ms: u32,
) -> Result<()> {
    call_and_wait(id, || {
        // Another thread that takes the event stores the addresses too.
        let _ids = Manager::get()?.ids();
        // SAFETY: the id is live.
        id.call(|cm, id| unsafe { cm.resolve_addr(id, source, destination, timeout_ms) })?;
        id.update_addresses()
    })
}

pub fn resolve_route(id: &Id, timeout_ms: u32) -> Result<()> {
    call_and_wait(id, || {
        // SAFETY: the id is live.
        id.call(|cm, id| unsafe { cm.resolve_route(id, timeout_ms) })
    })
}

fn listen(id: &Id, backlog: u32) -> Result<()> {
    if id.address(End::Local).is_none() {
        id.bind((Ipv4Addr::UNSPECIFIED, 0).into())?;
    }
    // SAFETY: the id is live.
    id.call(|cm, id| unsafe { cm.listen(id, backlog) })?;
    if let Some(address) = id.address(End::Local) {
        log::info!("rdma_listen: listening at {address}");
    }
    Ok(())
}

/// The offer that `given` stands for. Where it leaves a depth open, that is at most `open`.
fn offer(id: &Id, given: &Arg<rdmacm::ConnParam>, open: [u8; 2]) -> Result<ConnParam> {
    let given = given.optional().copied().unwrap_or(rdmacm::ConnParam {
        responder_resources: ANY_DEPTH,
        initiator_depth: ANY_DEPTH,
        retry_count: MOST_RETRIES,
        rnr_retry_count: MOST_RETRIES,
        ..Default::default()
    });
    let device = id.context().device.query_device()?;
    let depth = |name: &str, asked: u8, most: i32, open: u8| match asked {
        ANY_DEPTH => Ok(most.min(open.into()) as u8),
        _ if i32::from(asked) <= most => Ok(asked),
        _ => Err(Error::invalid(format!(
            "{name} is {asked}, and the device allows {most}"
        ))),
    };
    let (qp_num, srq) = match queues::qp_of(id).optional() {
        Some(qp) => {
            let srq = field!(qp, base.srq).get();
            (field!(qp, base.qp_num).get(), !srq.is_null())
        }
        None => (given.qp_num, given.srq != 0),
    };
    // SAFETY: the pointer is the program's, and valid during its call.
    let data = unsafe { Arg::new(given.private_data.cast_mut()) };
    Ok(ConnParam {
        private_data: private_data(&data, given.private_data_len)?.into(),
        responder_resources: depth(
            "responder_resources",
            given.responder_resources,
            device.max_qp_rd_atom,
            open[0],
        )?,
        initiator_depth: depth(
            "initiator_depth",
            given.initiator_depth,
            device.max_qp_init_rd_atom,
            open[1],
        )?,
        retry_count: given.retry_count.min(MOST_RETRIES),
        rnr_retry_count: given.rnr_retry_count.min(MOST_RETRIES),
        srq,
        qp_num,
    })
}

fn accept(id: &Id, given: &Arg<rdmacm::ConnParam>) -> Result<()> {
    let offered = id.state().offered_depths;
    let offer = offer(id, given, offered)?;
    if !id.is_datagram() {
        queues::move_qp_to_rts(id, Some(&offer))?;
    }
    // SAFETY: the id is live.
    let accepted = id.call(|cm, id| unsafe { cm.accept(id, &offer) });
    accepted.or_else(|error| queues::move_qp_to_error(id).and(Err(error)))
}

fn disconnect(id: &Id) -> Result<()> {
    let disconnect = || {
        queues::move_qp_to_error(id)?;
        // SAFETY: the id is live.
        id.call(|cm, id| unsafe { cm.disconnect(id) })
    };
    if id.state().has_ended {
        return guarded(disconnect);
    }
    call_and_wait(id, disconnect)
}

fn private_data(data: &Arg<u8>, len: u8) -> Result<&[u8]> {
    let len = if data.raw().is_null() { 0 } else { len };
    // SAFETY: this is at most the length that the program gave.
    unsafe { data.array("private_data", len.into()) }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_resolve_addr(
    id: Arg<Id>,
    source: Arg<sockaddr>,
    destination: Arg<sockaddr>,
    timeout_ms: u32,
) -> c_int {
    blocking("rdma_resolve_addr", || {
        // SAFETY: the program's address is whole. One of no family stands for none.
        let source = unsafe { from_sockaddr(source.raw()) };
        let destination = ip_address(&destination, "dst_addr")?;
        resolve_addr(id.get("id")?, source, destination, timeout_ms)
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_resolve_route(id: Arg<Id>, timeout_ms: u32) -> c_int {
    blocking("rdma_resolve_route", || {
        resolve_route(id.get("id")?, timeout_ms)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_listen(id: Arg<Id>, backlog: c_int) -> c_int {
    or_minus_one("rdma_listen", || {
        listen(id.get("id")?, backlog.try_into().unwrap_or(0))
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_connect(id: Arg<Id>, param: Arg<rdmacm::ConnParam>) -> c_int {
    blocking("rdma_connect", || {
        let id = id.get("id")?;
        call_and_wait(id, || {
            let offer = offer(id, &param, [ANY_DEPTH; 2])?;
            // SAFETY: the id is live.
            id.call(|cm, id| unsafe { cm.connect(id, &offer) })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_establish(id: Arg<Id>) -> c_int {
    or_minus_one("rdma_establish", || {
        let id = id.get("id")?;
        if queues::qp_of(id).optional().is_some() {
            return Err(Error::invalid("an id with a queue pair establishes itself"));
        }
        // SAFETY: the id is live.
        id.call(|cm, id| unsafe { cm.establish(id) })
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_accept(id: Arg<Id>, param: Arg<rdmacm::ConnParam>) -> c_int {
    blocking("rdma_accept", || match id.get("id")? {
        id if id.is_datagram() => guarded(|| accept(id, &param)),
        id => call_and_wait(id, || accept(id, &param)),
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_reject(id: Arg<Id>, data: Arg<u8>, len: u8) -> c_int {
    or_minus_one("rdma_reject", || {
        let data = private_data(&data, len)?;
        // SAFETY: the id is live.
        id.get("id")?.call(|cm, id| unsafe { cm.reject(id, data) })
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_reject_ece(id: Arg<Id>, data: Arg<u8>, len: u8) -> c_int {
    rdma_reject(id, data, len)
}

/// On a card this stands in for a lost last message of the handshake, which here is never lost.
#[unsafe(no_mangle)]
extern "C" fn rdma_notify(id: Arg<Id>, event: EventType) -> c_int {
    or_minus_one("rdma_notify", || match (id.get("id")?, event) {
        (_, EventType::COMM_EST) => Ok(()),
        _ => Err(Error::invalid("the only event to pass on is COMM_EST")),
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_disconnect(id: Arg<Id>) -> c_int {
    blocking("rdma_disconnect", || disconnect(id.get("id")?))
}
