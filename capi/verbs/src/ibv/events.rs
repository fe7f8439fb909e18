//! Completion channels, and taking and acknowledging completion and asynchronous events.

use std::ffi::{c_int, c_uint, c_void};
use std::sync::Arc;

use provider::abi::EventType;
use provider::abi::objects::{self, AsyncEvent, CompChannel, Element};
use provider::{ChannelHandle, EventSource, Result};

use super::context::{Context, ContextArg};
use super::cq::Cq;
use super::object::{Object, kind};
use super::qp::Qp;
use super::srq::Srq;
use crate::call::{Arg, blocking, field, or_null};
use crate::wait::{self, Found};

pub struct Channel {
    pub handle: ChannelHandle,
}
kind!(Channel, "completion channel", CompChannel, destroy_channel);

pub fn create_channel(context: &Context) -> Result<Arc<Object<Channel>>> {
    Object::create(context, |_| {
        let (handle, fd) = context.device.create_channel()?;
        let public = CompChannel {
            context: context.public(),
            fd,
            refcnt: 0,
        };
        Ok((public, Channel { handle }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: ContextArg) -> *mut CompChannel {
    or_null("ibv_create_comp_channel", || {
        Ok(create_channel(context.get()?)?.pointer())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_comp_channel(channel: Arg<Object<Channel>>) -> c_int {
    Object::destroy_for("ibv_destroy_comp_channel", channel)
}

/// The queue of the oldest event on the channel that has `token` and `handle`.
fn next_cq_event(
    context: &Context,
    token: u64,
    handle: ChannelHandle,
) -> Result<Found<*mut objects::Cq>> {
    let children = context.children();
    if !children.contains_key(&token) {
        return Ok(Found::Destroyed);
    }
    // SAFETY: the channel is among the live objects, and stays so under their lock.
    while let Some(queue) = unsafe { context.device.next_cq_event(handle)? } {
        if let Some(queue) = children.get(&queue) {
            return Ok(Found::Event(queue.take_event().cast()));
        }
    }
    Ok(Found::Nothing)
}

#[unsafe(no_mangle)]
extern "C-unwind" fn ibv_get_cq_event(
    channel: Arg<Object<Channel>>,
    cq: Arg<*mut objects::Cq>,
    cq_context: Arg<*mut c_void>,
) -> c_int {
    blocking("ibv_get_cq_event", || {
        let (channel, cq) = (channel.get("channel")?, cq.output("cq")?);
        // Copies, since another thread may destroy the channel while this one sleeps.
        let (context, token, handle) = (channel.context.clone(), channel.token, channel.handle);
        let fd = field!(channel, fd).get();
        let queue = wait::for_event(fd, || next_cq_event(&context, token, handle))?;
        cq.set(queue);
        // SAFETY: the queue lives until the event is acknowledged.
        cq_context.set_if_given(unsafe { (*queue).cq_context });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: Arg<Object<Cq>>, count: c_uint) {
    if let Some(cq) = cq.optional() {
        cq.events.acknowledge(count);
    }
}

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
