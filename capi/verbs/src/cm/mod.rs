//! librdmacm. The device's connection manager speaks the protocol; this module keeps the C structs
//! in step with it, and moves the queue pairs that programs make on their ids.

mod addrinfo;
mod channel;
mod connection;
mod endpoint;
mod event;
mod id;
mod multicast;
mod queues;

use std::collections::HashMap;
use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard};

use provider::abi::objects;
use provider::cm::ConnectionManager;
use provider::{CmId, Result};

use crate::call::{Arg, lock, or_null};
use crate::ibv::context::Context;
use crate::ibv::device::{List, free_list, list_of};
use crate::ibv::memory::{Pd, create_pd};
use crate::ibv::object::Object;
use crate::instance::Instance;
use id::Id;

/// The live ids. While their lock is held no event is taken and no id is destroyed.
type Ids = HashMap<CmId, Arc<Id>>;

/// What librdmacm keeps for a device.
pub struct Manager {
    /// The context of every id.
    pub context: Arc<Context>,
    /// The domain of the queues for which the program names none.
    pd: Arc<Object<Pd>>,
    ids: Mutex<Ids>,
}

impl Manager {
    fn get() -> Result<&'static Self> {
        let instance = Instance::get()?;
        if let Some(manager) = instance.manager.get() {
            return Ok(manager);
        }
        let context = Context::open(instance)?;
        let (pd, ids) = (create_pd(&context)?, Mutex::default());
        Ok(instance.manager.get_or_init(|| Self { context, pd, ids }))
    }

    fn cm(&self) -> Result<&dyn ConnectionManager> {
        self.context.device.connection_manager()
    }

    fn ids(&self) -> MutexGuard<'_, Ids> {
        lock(&self.ids)
    }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_devices(count: Arg<c_int>) -> *mut List<objects::Context> {
    count.set_if_given(0);
    or_null("rdma_get_devices", || {
        Ok(list_of(Manager::get()?.context.public(), &count))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_free_devices(list: *mut List<objects::Context>) {
    // SAFETY: the call's contract.
    unsafe { free_list(list) }
}
