//! Taking and acknowledging asynchronous events.

use std::ffi::c_int;

use provider::abi::EventType;
use provider::abi::objects::{AsyncEvent, Element};
use provider::{EventSource, Result};

use super::cq::Cq;
use super::qp::Qp;
use super::srq::Srq;
use crate::call::{Arg, blocking};
use crate::context::{Context, ContextArg};
use crate::object::Object;
use crate::wait::{self, Found};

fn next_async_event(context: &Context) -> Result<Found<AsyncEvent>> {
    let children = context.children();
    while let Some(event) = context.device.next_async_event()? {
        let element = match event.source {
            EventSource::Device => Element { port_num: 0 },
            EventSource::Port(port) => Element {
                port_num: port.into(),
            },
            EventSource::Cq(token) | EventSource::Qp(token) | EventSource::Srq(token) => {
                let Some(object) = children.get(&token) else {
                    continue;
                };
                let cq = object.take_event().cast(); // The union's pointers are all alike.
                Element { cq }
            }
        };
        let event_type = event.event_type;
        return Ok(Found::Event(AsyncEvent {
            element,
            event_type,
        }));
    }
    Ok(Found::Nothing)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_async_event(context: ContextArg, event: Arg<AsyncEvent>) -> c_int {
    blocking("ibv_get_async_event", || {
        let (context, event) = (context.get()?.share(), event.output("event")?);
        let fd = context.device.async_fd();
        event.set(wait::for_event(fd, || next_async_event(&context))?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_async_event(event: Arg<AsyncEvent>) {
    use EventType as Type;
    let Some(event) = event.optional() else {
        return;
    };
    // SAFETY: the type says which object the event names, and that lives until now.
    let events = unsafe {
        match event.event_type {
            Type::CQ_ERR => &(*event.element.cq.cast::<Object<Cq>>()).events,
            Type::SRQ_ERR | Type::SRQ_LIMIT_REACHED => {
                &(*event.element.srq.cast::<Object<Srq>>()).events
            }
            Type::QP_FATAL
            | Type::QP_REQ_ERR
            | Type::QP_ACCESS_ERR
            | Type::COMM_EST
            | Type::SQ_DRAINED
            | Type::PATH_MIG
            | Type::PATH_MIG_ERR
            | Type::QP_LAST_WQE_REACHED => &(*event.element.qp.cast::<Object<Qp>>()).events,
            _ => return,
        }
    };
    events.acknowledge(1);
}
