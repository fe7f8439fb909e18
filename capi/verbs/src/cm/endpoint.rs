//! Endpoints: synchronous ids that one call takes from an address to a queue pair.

use std::ffi::c_int;
use std::ptr;

use provider::abi::objects::QpInitAttr;
use provider::abi::rdmacm::{self, AddrInfo, from_sockaddr};
use provider::{Error, Result};

use super::addrinfo::PASSIVE;
use super::connection::{resolve_addr, resolve_route};
use super::dispatch::next_event;
use super::id::Id;
use super::manager::{create_id, destroy_id};
use super::queues;
use crate::call::{Arg, blocking, field, guarded, or_errno};
use crate::ibv::pd::Pd;
use crate::ibv::qp::report_sizes;
use crate::object::Object;

const RESOLUTION_MS: u32 = 2000;

/// Binds a passive endpoint, or takes an active one as far as it can go without its peer.
fn prepare(id: &Id, info: &AddrInfo, pd: &Arg<Object<Pd>>, attr: &Arg<QpInitAttr>) -> Result<()> {
    let addresses = [info.ai_src_addr, info.ai_dst_addr];
    // SAFETY: the program's addresses are null or whole.
    let [source, destination] = addresses.map(|address| unsafe { from_sockaddr(address) });
    let lacking = |name| Error::invalid(format!("{name} is not an IP address"));
    field!(id, qp_type).set(info.ai_qp_type);
    let template = attr.optional().map(|attr| QpInitAttr {
        qp_type: info.ai_qp_type,
        ..*attr
    });
    if info.ai_flags & PASSIVE != 0 {
        field!(id, pd).set(pd.raw().cast());
        id.state().template = template;
        return guarded(|| id.bind(source.ok_or_else(|| lacking("ai_src_addr"))?));
    }
    let destination = destination.ok_or_else(|| lacking("ai_dst_addr"))?;
    resolve_addr(id, source, destination, RESOLUTION_MS)?;
    resolve_route(id, RESOLUTION_MS)?;
    if let Some(mut init) = template {
        guarded(|| queues::create_qp(id, pd, &mut init, None))?;
        report_sizes(attr, init.cap);
    }
    Ok(())
}

fn destroy(id: &Id) -> Result<()> {
    queues::destroy_qp(id)?;
    queues::destroy_srq(id)?;
    destroy_id(id).map(drop)
}

/// Waits for a synchronous listener's next request, and gives it the listener's kind of queue pair.
fn get_request(listener: &Id) -> Result<*mut rdmacm::CmId> {
    let (channel, template) = match &*listener.state() {
        state if state.is_synchronous => (state.channel.clone(), state.template),
        _ => return Err(Error::invalid("the listener has an event channel")),
    };
    let mut event = next_event(&channel)?;
    guarded(|| {
        if event.public.listen_id.is_null() {
            let reason = format!("the next event is {}", event.public.event);
            return Err(Error::invalid(reason));
        }
        event.release_id();
        let pd = field!(listener, pd).get();
        // SAFETY: the request's id is live, and so is the listener's domain if it has one.
        let (id, pd) = unsafe { (&*event.public.id.cast::<Id>(), Object::behind(pd)) };
        field!(id, event).set(event.into_raw());
        if let Some(Err(error)) =
            template.map(|mut init| queues::create_qp(id, &pd, &mut init, None))
        {
            return destroy(id).and(Err(error));
        }
        Ok(id.pointer())
    })
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_create_ep(
    endpoint: Arg<*mut rdmacm::CmId>,
    info: Arg<AddrInfo>,
    pd: Arg<Object<Pd>>,
    attr: Arg<QpInitAttr>,
) -> c_int {
    blocking("rdma_create_ep", || {
        let (endpoint, info) = (endpoint.output("id")?, info.get("res")?);
        let id = guarded(|| create_id(ptr::null_mut(), info.ai_port_space, ptr::null_mut()))?;
        prepare(&id, info, &pd, &attr).or_else(|e| guarded(|| destroy(&id)).and(Err(e)))?;
        endpoint.set(id.pointer());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_ep(id: Arg<Id>) {
    or_errno("rdma_destroy_ep", || destroy(id.get("id")?));
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_get_request(listener: Arg<Id>, id: Arg<*mut rdmacm::CmId>) -> c_int {
    blocking("rdma_get_request", || {
        let (listener, result) = (listener.get("listen")?, id.output("id")?);
        get_request(listener).map(|id| result.set(id))
    })
}
