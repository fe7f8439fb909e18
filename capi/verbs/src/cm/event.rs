//! Taking and acknowledging connection events, and what each one does to its id.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::Arc;

use provider::abi::CmEventType as Type;
use provider::abi::rdmacm::{self, EventChannel, EventParam};
use provider::cm::{
    CmEvent, MAX_ACCEPT_DATA, MAX_CONNECT_DATA, MAX_LOOKUP_ANSWER_DATA, MAX_LOOKUP_DATA,
    MAX_REJECT_DATA,
};
use provider::{Error, Result};

use super::Ids;
use super::channel::Channel;
use super::id::Id;
use super::multicast;
use crate::call::{Arg, blocking, field, guarded, or_minus_one};
use crate::ibv::names::name_in;
use crate::wait::{self, Found};

/// The program's `struct rdma_cm_event *` is a pointer to this.
#[repr(C)]
pub struct Event {
    pub public: rdmacm::CmEvent,
    private_data: Vec<u8>,
    /// The id that cannot be destroyed until the event is acknowledged: for a request, the listener.
    holder: Option<Arc<Id>>,
}

impl Event {
    fn new(event: CmEvent, id: &Id, holder: Arc<Id>) -> Box<Self> {
        let offer = event.param;
        // A card delivers the whole field of its message, whatever the sender filled.
        let field_len = match (event.event_type, id.is_datagram()) {
            (Type::CONNECT_REQUEST, false) => MAX_CONNECT_DATA,
            (Type::CONNECT_REQUEST, true) => MAX_LOOKUP_DATA,
            (Type::ESTABLISHED | Type::UNREACHABLE, true) => MAX_LOOKUP_ANSWER_DATA,
            (Type::CONNECT_RESPONSE, _) => MAX_ACCEPT_DATA,
            (Type::ESTABLISHED, false) if offer.qp_num != 0 => MAX_ACCEPT_DATA,
            (Type::REJECTED, _) => MAX_REJECT_DATA,
            _ => 0,
        };
        let mut data = offer.private_data;
        data.resize(data.len().max(field_len), 0);
        let (private_data, private_data_len) = match event.event_type {
            Type::MULTICAST_JOIN | Type::MULTICAST_ERROR => (multicast::context_in(&data), 0),
            _ if data.is_empty() => (ptr::null(), 0),
            _ => (data.as_ptr(), data.len() as u8),
        };
        let mut param = EventParam {
            ud: rdmacm::UdParam::default(),
        };
        match event.ud {
            Some(ud) => {
                param.ud = rdmacm::UdParam {
                    private_data,
                    private_data_len,
                    ah_attr: ud.ah_attr,
                    qp_num: ud.qp_num,
                    qkey: ud.qkey,
                }
            }
            None => {
                param.conn = rdmacm::ConnParam {
                    private_data,
                    private_data_len,
                    responder_resources: offer.responder_resources,
                    initiator_depth: offer.initiator_depth,
                    flow_control: 0,
                    retry_count: offer.retry_count,
                    rnr_retry_count: offer.rnr_retry_count,
                    srq: offer.srq.into(),
                    qp_num: offer.qp_num,
                }
            }
        }
        holder.events.add();
        Box::new(Self {
            public: rdmacm::CmEvent {
                id: id.pointer(),
                listen_id: event.listener.map(|_| holder.pointer()).unwrap_or_default(),
                event: event.event_type,
                status: event.status,
                param,
            },
            private_data: data,
            holder: Some(holder),
        })
    }

    /// Takes the oldest event on `channel`, and sleeps while there is none.
    pub fn next(channel: &Arc<Channel>) -> Result<Box<Self>> {
        wait::for_event(channel.fd(), || {
            let mut ids = channel.manager.ids();
            // SAFETY: the channel is live.
            while let Some(event) = unsafe { channel.manager.cm()?.next_event(channel.handle)? } {
                if let Some(event) = apply(&mut ids, channel, event)? {
                    return Ok(Found::Event(event));
                }
            }
            Ok(Found::Nothing)
        })
    }

    /// Lets its id be destroyed while the event itself is kept.
    pub fn let_go(&mut self) {
        if let Some(holder) = self.holder.take() {
            holder.events.acknowledge(1);
        }
    }

    /// The failure that the event reports, as a synchronous call returns it.
    pub fn outcome(&self) -> Result<()> {
        let (event, status) = (self.public.event, self.public.status);
        let errno = match (event, status) {
            (_, 0) => return Ok(()),
            (Type::REJECTED, _) => libc::ECONNREFUSED,
            _ => status.abs(),
        };
        Err(Error::new(errno, format!("{event} with status {status}")))
    }

    pub fn into_raw(self: Box<Self>) -> *mut rdmacm::CmEvent {
        Box::into_raw(self).cast()
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.let_go();
    }
}

/// # Safety
///
/// `event` is null, or came from [`Event::into_raw`] and is not used again.
pub unsafe fn acknowledge(event: *mut rdmacm::CmEvent) {
    if !event.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(event.cast::<Event>()) });
    }
}

/// Brings the event's id up to date, and makes what the program sees of the event, if anything.
fn apply(ids: &mut Ids, channel: &Arc<Channel>, mut event: CmEvent) -> Result<Option<Box<Event>>> {
    let Some(holder) = ids.get(&event.listener.unwrap_or(event.id)).cloned() else {
        return Ok(None);
    };
    let id = match event.listener {
        Some(_) => adopt_request(ids, channel, &holder, &event)?,
        None => holder.clone(),
    };
    let (step, failure) = match event.event_type {
        Type::ADDR_RESOLVED => (id.show_addresses(), Type::ADDR_ERROR),
        Type::ROUTE_RESOLVED => (id.show_path(), Type::ROUTE_ERROR),
        Type::CONNECT_RESPONSE if id.qp().optional().is_some() => {
            event.event_type = Type::ESTABLISHED;
            (id.finish_connecting(), Type::CONNECT_ERROR)
        }
        Type::MULTICAST_JOIN => (multicast::attach(&id, &event), Type::MULTICAST_ERROR),
        Type::REJECTED | Type::DISCONNECTED => {
            id.state().has_ended = true;
            if event.event_type == Type::REJECTED {
                id.stop_qp()?;
            }
            (Ok(()), event.event_type)
        }
        other => (Ok(()), other),
    };
    if let Err(error) = step {
        log::info!("{} became {failure}: {error}", event.event_type);
        (event.event_type, event.status) = (failure, -error.errno);
    }
    Ok(Some(Event::new(event, &id, holder)))
}

fn adopt_request(
    ids: &mut Ids,
    channel: &Arc<Channel>,
    listener: &Id,
    request: &CmEvent,
) -> Result<Arc<Id>> {
    let (space, context) = (field!(listener, ps).get(), field!(listener, context).get());
    let id = Id::adopt(ids, request.id, channel.clone(), space, context);
    let offer = &request.param;
    id.state().offered_depths = [offer.responder_resources, offer.initiator_depth];
    id.show_addresses()?;
    id.show_path()?;
    if listener.state().is_synchronous {
        id.migrate(ptr::null_mut())?;
    }
    Ok(id)
}

impl Id {
    /// If the id is synchronous, waits for the event that answers a call and keeps it in the
    /// C struct. This may sleep, so it is not for use within [`guarded`].
    pub fn complete(&self) -> Result<()> {
        let channel = match &*self.state() {
            state if state.is_synchronous => state.channel.clone(),
            _ => return Ok(()),
        };
        self.release_kept_event();
        let event = Event::next(&channel)?;
        let outcome = event.outcome();
        field!(self, event).set(event.into_raw());
        outcome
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
            Some(channel) => event.set(Event::next(&channel)?.into_raw()),
            None => wait::for_ever("event channel"),
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_ack_cm_event(event: Arg<rdmacm::CmEvent>) -> c_int {
    or_minus_one("rdma_ack_cm_event", || {
        event.get("event")?;
        // SAFETY: the call's contract.
        unsafe { acknowledge(event.raw()) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_event_str(event: c_int) -> *const c_char {
    const NAMES: [&CStr; 16] = [
        c"RDMA_CM_EVENT_ADDR_RESOLVED",
        c"RDMA_CM_EVENT_ADDR_ERROR",
        c"RDMA_CM_EVENT_ROUTE_RESOLVED",
        c"RDMA_CM_EVENT_ROUTE_ERROR",
        c"RDMA_CM_EVENT_CONNECT_REQUEST",
        c"RDMA_CM_EVENT_CONNECT_RESPONSE",
        c"RDMA_CM_EVENT_CONNECT_ERROR",
        c"RDMA_CM_EVENT_UNREACHABLE",
        c"RDMA_CM_EVENT_REJECTED",
        c"RDMA_CM_EVENT_ESTABLISHED",
        c"RDMA_CM_EVENT_DISCONNECTED",
        c"RDMA_CM_EVENT_DEVICE_REMOVAL",
        c"RDMA_CM_EVENT_MULTICAST_JOIN",
        c"RDMA_CM_EVENT_MULTICAST_ERROR",
        c"RDMA_CM_EVENT_ADDR_CHANGE",
        c"RDMA_CM_EVENT_TIMEWAIT_EXIT",
    ];
    name_in(&NAMES, 0, event)
}
