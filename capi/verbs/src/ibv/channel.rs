//! Completion channels.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex};

use provider::abi::objects::{self, CompChannel};
use provider::{ChannelHandle, Result};

use crate::call::{Arg, blocking, field, lock, or_null};
use crate::context::{Child, Context, ContextArg, DestroyOrder};
use crate::object::{Kind, Object};
use crate::wait::{self, Found};

/// Shared with its completion queues, and with the threads that sleep on it.
#[derive(Clone)]
pub struct Channel {
    pub handle: ChannelHandle,
    /// `None` once the channel is destroyed. An event is taken only under this lock.
    queues: Arc<Mutex<Option<Queues>>>,
}

/// Completion queues, by the token that names them in events.
type Queues = BTreeMap<u64, Arc<dyn Child>>;

impl Kind for Channel {
    type Public = CompChannel;
    const NAME: &str = "completion channel";
    const DESTROY_ORDER: DestroyOrder = DestroyOrder::Channel;

    unsafe fn release(channel: &Object<Self>) -> Result<()> {
        let mut queues = lock(&channel.queues);
        // SAFETY: the caller's promise.
        unsafe { channel.device().destroy_channel(channel.handle)? };
        *queues = None;
        Ok(())
    }
}

impl Channel {
    pub fn add_queue(&self, token: u64, queue: Arc<dyn Child>) {
        if let Some(queues) = &mut *lock(&self.queues) {
            queues.insert(token, queue);
        }
    }

    /// After this no further event names the queue.
    pub fn remove_queue(&self, token: u64) {
        if let Some(queues) = &mut *lock(&self.queues) {
            queues.remove(&token);
        }
    }

    /// The queue of the oldest event. `context` is the channel's.
    fn next_event(&self, context: &Context) -> Result<Found<*mut objects::Cq>> {
        let Some(queues) = &*lock(&self.queues) else {
            return Ok(Found::Destroyed);
        };
        // SAFETY: the channel is live, and stays so under its lock.
        while let Some(token) = unsafe { context.device.next_cq_event(self.handle)? } {
            if let Some(queue) = queues.get(&token) {
                return Ok(Found::Event(queue.take_event().cast()));
            }
        }
        Ok(Found::Nothing)
    }
}

pub fn create(context: &Context) -> Result<Arc<Object<Channel>>> {
    Object::create(context, |_| {
        let (handle, fd) = context.device.create_channel()?;
        let public = CompChannel {
            context: context.public(),
            fd,
            refcnt: 0,
        };
        let queues = Arc::new(Mutex::new(Some(Queues::new())));
        Ok((public, Channel { handle, queues }))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: ContextArg) -> *mut CompChannel {
    or_null("ibv_create_comp_channel", || {
        Ok(create(context.get()?)?.pointer())
    })
}

#[unsafe(no_mangle)]
extern "C" fn ibv_destroy_comp_channel(channel: Arg<Object<Channel>>) -> c_int {
    Object::destroy_for("ibv_destroy_comp_channel", channel)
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
        let (fd, context) = (field!(channel, fd).get(), channel.context.clone());
        let channel = Channel::clone(channel);
        let queue = wait::for_event(fd, || channel.next_event(&context))?;
        cq.set(queue);
        // SAFETY: the queue lives until the event is acknowledged.
        cq_context.set_if_given(unsafe { (*queue).cq_context });
        Ok(())
    })
}
