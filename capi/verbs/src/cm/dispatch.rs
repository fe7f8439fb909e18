//! Taking connection events, and what each one does to its id.

use std::ffi::c_int;
use std::ptr;
use std::sync::Arc;

use provider::Result;
use provider::abi::CmEventType as Type;
use provider::abi::rdmacm::{self, EventChannel};
use provider::cm::CmEvent;

use super::channel::Channel;
use super::event::{self, Event};
use super::id::Id;
use super::manager::{Ids, Manager};
use super::queues;
use crate::call::{Arg, blocking, field, guarded};
use crate::wait::{self, Found};

/// Takes the oldest event on `channel`, and sleeps while there is none.
pub fn next_event(channel: &Channel) -> Result<Box<Event>> {
    wait::for_event(channel.fd(), || {
        let cm = channel.context.device.connection_manager()?;
        let mut ids = Manager::get()?.ids();
        // SAFETY: the channel is live.
        while let Some(event) = unsafe { cm.next_event(channel.handle)? } {
            if let Some(event) = apply(&mut ids, event)? {
                return Ok(Found::Event(event));
            }
        }
        Ok(Found::Nothing)
    })
}

/// Makes a call that an event answers. A synchronous id waits for that event, and keeps it in its
/// C struct. This may sleep, so it is not for use within [`guarded`].
pub fn call_and_wait(id: &Id, call: impl FnOnce() -> Result<()>) -> Result<()> {
    guarded(call)?;
    let channel = match &*id.state() {
        state if state.is_synchronous => state.channel.clone(),
        _ => return Ok(()),
    };
    event::acknowledge_kept(id);
    let event = next_event(&channel)?;
    let outcome = event.outcome();
    field!(id, event).set(event.into_raw());
    outcome
}

/// Brings the event's id up to date, and makes what the program sees of the event, if anything.
fn apply(ids: &mut Ids, mut event: CmEvent) -> Result<Option<Box<Event>>> {
    let Some(owner) = ids.get(&event.listener.unwrap_or(event.id)).cloned() else {
        return Ok(None);
    };
    let id = match event.listener {
        Some(_) => {
            let id = id_for_request(&owner, &event)?;
            ids.insert(id.handle, id.clone());
            id
        }
        None => owner.clone(),
    };
    let (step, failure) = match event.event_type {
        Type::ADDR_RESOLVED => (id.update_addresses(), Type::ADDR_ERROR),
        Type::ROUTE_RESOLVED => (id.update_path(), Type::ROUTE_ERROR),
        Type::CONNECT_RESPONSE if queues::qp_of(&id).optional().is_some() => {
            event.event_type = Type::ESTABLISHED;
            (finish_connecting(&id), Type::CONNECT_ERROR)
        }
        Type::MULTICAST_JOIN => (attach_to_group(&id, &event), Type::MULTICAST_ERROR),
        Type::REJECTED | Type::DISCONNECTED => {
            id.state().has_ended = true;
            if event.event_type == Type::REJECTED {
                queues::move_qp_to_error(&id)?;
            }
            (Ok(()), event.event_type)
        }
        other => (Ok(()), other),
    };
    if let Err(error) = step {
        log::info!("{} became {failure}: {error}", event.event_type);
        (event.event_type, event.status) = (failure, -error.errno);
    }
    Ok(Some(Event::new(event, &id, owner)))
}

fn id_for_request(listener: &Id, request: &CmEvent) -> Result<Arc<Id>> {
    let (space, context) = (field!(listener, ps).get(), field!(listener, context).get());
    let (channel, pd) = (listener.state().channel.clone(), Manager::get()?.pd.clone());
    let (id, offer) = (
        Id::new(request.id, channel, pd, space, context),
        &request.param,
    );
    id.state().offered_depths = [offer.responder_resources, offer.initiator_depth];
    id.update_addresses()?;
    id.update_path()?;
    if listener.state().is_synchronous {
        id.migrate(ptr::null_mut())?;
    }
    Ok(Arc::new(id))
}

/// Answers the peer's acceptance, for an id that has a queue pair.
fn finish_connecting(id: &Id) -> Result<()> {
    // SAFETY: the id is live.
    let establish = |()| id.call(|cm, id| unsafe { cm.establish(id) });
    queues::move_qp_to_rts(id, None)
        .and_then(establish)
        .inspect_err(|_| {
            // The first failure is the one to report; the peer may be gone already.
            let _ = queues::move_qp_to_error(id);
            // SAFETY: the id is live.
            let _ = id.call(|cm, id| unsafe { cm.reject(id, &[]) });
        })
}

/// Adds the id's queue pair to the multicast group of a join's event.
fn attach_to_group(id: &Id, event: &CmEvent) -> Result<()> {
    let group = event.ud.map(|ud| ud.ah_attr.grh.dgid).unwrap_or_default();
    match queues::qp_of(id).optional() {
        Some(qp) if id.state().groups.contains(&(group, true)) => qp.attach(&group, 0),
        _ => Ok(()),
    }
}

#[unsafe(no_mangle)]
extern "C-unwind" fn rdma_get_cm_event(
    channel: *mut EventChannel,
    event: Arg<*mut rdmacm::CmEvent>,
) -> c_int {
    blocking("rdma_get_cm_event", || {
        let event = event.output("event")?;
        match guarded(|| Channel::find(channel))? {
            Some(channel) => event.set(next_event(&channel)?.into_raw()),
            None => wait::forever("event channel"),
        }
        Ok(())
    })
}
