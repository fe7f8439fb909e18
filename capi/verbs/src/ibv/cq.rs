//! Completion queues.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::MaybeUninit;
use std::slice;
use std::sync::Arc;

use provider::abi::objects::{self, Slot};
use provider::abi::{Wc, WcStatus};
use provider::{CqHandle, CqInit, Error, Result};

use super::channel::Channel;
use super::section::Section;
use crate::call::{Arg, explain, field, guarded, null, or_errno, or_null};
use crate::context::{COMPLETION_VECTORS, Context, ContextArg, DestroyOrder};
use crate::object::{Kind, Object};

/// `struct ibv_cq_ex`. Every queue is one, since it starts as `struct ibv_cq` does, but only
/// `ibv_create_cq_ex` fills in the calls.
#[derive(Default)]
#[repr(C)]
pub struct CqEx {
    base: objects::Cq,
    comp_mask: u32,
    pub status: WcStatus,
    pub wr_id: u64,
    pub polling: [Slot; 3],
    pub readers: [Slot; 10],
    pub read_completion_ts: Slot,
    /// VLANs, flow tags and tag matching, which creation refuses.
    pub absent_readers: [Slot; 3],
    pub read_completion_wallclock_ns: Slot,
}

pub struct Cq {
    pub handle: CqHandle,
    channel: Option<Channel>,
    /// The completion that the extended calls read, between `ibv_start_poll` and `ibv_end_poll`.
    pub current: Section<Wc>,
}

impl Kind for Cq {
    type Public = CqEx;
    const NAME: &str = "completion queue";
    const DESTROY_ORDER: DestroyOrder = DestroyOrder::Cq;

    unsafe fn release(cq: &Object<Self>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { cq.device().destroy_cq(cq.handle)? };
        if let Some(channel) = &cq.channel {
            channel.remove_queue(cq.token);
        }
        Ok(())
    }
}

pub fn create(
    context: &Context,
    entries: u32,
    cq_context: *mut c_void,
    channel: Option<&Object<Channel>>,
    vector: u32,
) -> Result<Arc<Object<Cq>>> {
    if vector >= COMPLETION_VECTORS {
        let reason = format!("comp_vector is {vector}, and there are {COMPLETION_VECTORS}");
        return Err(Error::invalid(reason));
    }
    let channel = channel.map(|channel| channel.within(context)).transpose()?;
    let cq = Object::create(context, |token| {
        let init = CqInit {
            entries,
            channel: channel.map(|channel| channel.handle),
            token,
        };
        // SAFETY: the channel is live.
        let (handle, entries) = unsafe { context.device.create_cq(&init)? };
        let base = objects::Cq {
            context: context.public(),
            channel: channel.map(Object::pointer).unwrap_or_default(),
            cq_context,
            handle: token as u32,
            cqe: entries as c_int,
            ..Default::default()
        };
        let private = Cq {
            handle,
            channel: channel.map(|channel| Channel::clone(channel)),
            current: Section::default(),
        };
        Ok((
            CqEx {
                base,
                ..CqEx::default()
            },
            private,
        ))
    })?;
    if let Some(channel) = channel {
        channel.add_queue(cq.token, cq.clone());
    }
    Ok(cq)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_cq(
    context: ContextArg,
    entries: u32,
    cq_context: *mut c_void,
    channel: Arg<Object<Channel>>,
    vector: u32,
) -> *mut objects::Cq {
    or_null("ibv_create_cq", || {
        let (context, channel) = (context.get()?, channel.optional());
        Ok(create(context, entries, cq_context, channel, vector)?.pointer())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_resize_cq(cq: Arg<Object<Cq>>, entries: u32) -> c_int {
    or_errno("ibv_resize_cq", || {
        let cq = cq.get("cq")?;
        // SAFETY: the queue is live.
        let entries = unsafe { cq.device().resize_cq(cq.handle, entries)? };
        field!(cq, base.cqe).set(entries as c_int);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_cq(cq: Arg<Object<Cq>>) -> c_int {
    Object::destroy_for("ibv_destroy_cq", cq)
}

pub unsafe extern "C" fn poll_cq(
    cq: Arg<Object<Cq>>,
    room: c_int,
    completions: *mut MaybeUninit<Wc>,
) -> c_int {
    let polled = guarded(|| {
        let cq = cq.get("cq")?;
        let completions = match room {
            ..=0 => &mut [],
            _ if completions.is_null() => return Err(null("wc")),
            // SAFETY: the program's array has `room` elements.
            _ => unsafe { slice::from_raw_parts_mut(completions, room as usize) },
        };
        // SAFETY: the queue is live.
        unsafe { cq.device().poll_cq(cq.handle, completions) }
    });
    polled.map_or_else(|error| -explain("ibv_poll_cq", &error), |n| n as c_int)
}

pub extern "C" fn req_notify_cq(cq: Arg<Object<Cq>>, solicited_only: c_int) -> c_int {
    or_errno("ibv_req_notify_cq", || {
        let cq = cq.get("cq")?;
        // SAFETY: the queue is live.
        unsafe { cq.device().req_notify_cq(cq.handle, solicited_only != 0) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: Arg<Object<Cq>>, count: c_uint) {
    if let Some(cq) = cq.optional() {
        cq.events.acknowledge(count);
    }
}
