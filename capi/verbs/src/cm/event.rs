//! A connection event as the program sees it, until it is acknowledged.

use std::ffi::{CStr, c_char, c_int};
use std::ptr;
use std::sync::Arc;

use provider::abi::CmEventType as Type;
use provider::abi::rdmacm::{self, EventParam};
use provider::cm::{
    CmEvent, MAX_ACCEPT_DATA, MAX_CONNECT_DATA, MAX_LOOKUP_ANSWER_DATA, MAX_LOOKUP_DATA,
    MAX_REJECT_DATA,
};
use provider::{Error, Result};

use super::id::Id;
use crate::call::{Arg, field, or_minus_one};
use crate::ibv::names::name_in;

/// The program's `struct rdma_cm_event *` is a pointer to this.
#[repr(C)]
pub struct Event {
    pub public: rdmacm::CmEvent,
    private_data: Vec<u8>,
    /// The id that cannot be destroyed until the event is acknowledged: for a request, the listener.
    owner: Option<Arc<Id>>,
}

impl Event {
    pub fn new(event: CmEvent, id: &Id, owner: Arc<Id>) -> Box<Self> {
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
            Type::MULTICAST_JOIN | Type::MULTICAST_ERROR => {
                // A join carries the program's context in place of data.
                let context = data[..].try_into().map_or(0, usize::from_ne_bytes);
                (ptr::with_exposed_provenance(context), 0)
            }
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
        owner.events.add();
        Box::new(Self {
            public: rdmacm::CmEvent {
                id: id.pointer(),
                listen_id: event.listener.map(|_| owner.pointer()).unwrap_or_default(),
                event: event.event_type,
                status: event.status,
                param,
            },
            private_data: data,
            owner: Some(owner),
        })
    }

    /// Lets its id be destroyed while the event itself is kept.
    pub fn release_id(&mut self) {
        if let Some(owner) = self.owner.take() {
            owner.events.acknowledge(1);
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
        self.release_id();
    }
}

/// # Safety
///
/// `event` is null, or came from [`Event::into_raw`] and is not used again.
unsafe fn acknowledge(event: *mut rdmacm::CmEvent) {
    if !event.is_null() {
        // SAFETY: the caller's promise.
        drop(unsafe { Box::from_raw(event.cast::<Event>()) });
    }
}

/// Acknowledges the event that a synchronous call left in the id's C struct.
pub fn acknowledge_kept(id: &Id) {
    let kept = field!(id, event).take();
    // SAFETY: the field is null, or holds an event that has not been acknowledged.
    unsafe { acknowledge(kept) };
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
