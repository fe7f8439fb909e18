//! Event channels.

use std::collections::BTreeMap;
use std::os::fd::RawFd;
use std::ptr;
use std::sync::{Arc, Mutex};

use provider::abi::rdmacm::EventChannel;
use provider::{CmChannelHandle, Error, Result};

use crate::call::{lock, null, or_errno};
use crate::context::Context;

/// A channel lasts while the program, an id or a sleeping thread has it, as an open file does.
#[repr(C)]
pub struct Channel {
    public: EventChannel,
    pub handle: CmChannelHandle,
    pub context: Arc<Context>,
}

/// The channels that the program holds, by address. Programs shut down without stopping the thread
/// that takes their events, so a pointer to a channel is looked up and never followed.
static HELD: Mutex<BTreeMap<usize, Arc<Channel>>> = Mutex::new(BTreeMap::new());

impl Channel {
    pub fn create(context: &Context) -> Result<Arc<Self>> {
        let (handle, fd) = context
            .device
            .connection_manager()?
            .create_event_channel()?;
        let channel = Arc::new(Self {
            public: EventChannel { fd },
            handle,
            context: context.share(),
        });
        lock(&HELD).insert(channel.pointer().addr(), channel.clone());
        Ok(channel)
    }

    /// The channel at `pointer`, unless it has been destroyed.
    pub fn find(pointer: *mut EventChannel) -> Result<Option<Arc<Self>>> {
        if pointer.is_null() {
            return Err(null("channel"));
        }
        Ok(lock(&HELD).get(&pointer.addr()).cloned())
    }

    /// The channel at `pointer`, or a new one on `context` if that is null.
    pub fn given_or_new(pointer: *mut EventChannel, context: &Context) -> Result<Arc<Self>> {
        if pointer.is_null() {
            return Self::create(context);
        }
        Self::find(pointer)?.ok_or_else(|| Error::new(libc::EBADF, "the channel was destroyed"))
    }

    /// Takes the channel at `pointer` from the program.
    pub fn release(pointer: *mut EventChannel) {
        let channel = lock(&HELD).remove(&pointer.addr());
        drop(channel);
    }

    pub fn pointer(&self) -> *mut EventChannel {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub fn fd(&self) -> RawFd {
        self.public.fd
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: the channel is live, and no id has it.
        let destroy = |cm: &dyn provider::cm::ConnectionManager| unsafe {
            cm.destroy_event_channel(self.handle)
        };
        if let Err(error) = self.context.device.connection_manager().and_then(destroy) {
            log::debug!("an event channel is left behind: {error}");
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_event_channel(channel: *mut EventChannel) {
    or_errno("rdma_destroy_event_channel", || {
        Channel::release(channel);
        Ok(())
    });
}
