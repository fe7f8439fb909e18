//! What librdmacm keeps for a device: its context, and the ids that are alive.

use std::collections::HashMap;
use std::ffi::{c_int, c_void};
use std::sync::{Arc, Mutex, MutexGuard};

use provider::abi::rdmacm::{self, EventChannel};
use provider::abi::{PortSpace, objects};
use provider::{CmId, Error, Result};

use super::channel::Channel;
use super::event;
use super::id::Id;
use crate::call::{Arg, lock, or_minus_one, or_null};
use crate::context::Owner;
use crate::device::{self, List, free_list, list_of};
use crate::ibv::pd::{self, Pd};
use crate::instance::PerProcess;
use crate::object::Object;

pub type Ids = HashMap<CmId, Arc<Id>>;

pub struct Manager {
    /// Every id's default domain, on the context that they share.
    pub pd: Arc<Object<Pd>>,
    ids: Mutex<Ids>,
}

impl Manager {
    pub fn get() -> Result<&'static Self> {
        static MANAGER: PerProcess<Manager> = PerProcess::new(|m| m.pd.context.is_inherited());
        MANAGER.get_or_make(|| {
            let pd = pd::create(&*device::open(Owner::Librdmacm)?)?;
            let ids = Mutex::default();
            Ok(Self { pd, ids })
        })
    }

    /// While this is held, no event is taken and no id is destroyed.
    pub fn ids(&self) -> MutexGuard<'_, Ids> {
        lock(&self.ids)
    }
}

/// Makes an id, which is synchronous if `channel` is null.
pub fn create_id(
    channel: *mut EventChannel,
    space: PortSpace,
    context: *mut c_void,
) -> Result<Arc<Id>> {
    let (manager, is_synchronous) = (Manager::get()?, channel.is_null());
    let channel = Channel::given_or_new(channel, &manager.pd.context)?;
    let cm = channel.context.device.connection_manager()?;
    // SAFETY: the channel is live.
    let handle = unsafe { cm.create_id(channel.handle, space) };
    if handle.is_err() && is_synchronous {
        Channel::release(channel.pointer());
    }
    let id = Arc::new(Id::new(
        handle?,
        channel,
        manager.pd.clone(),
        space,
        context,
    ));
    id.state().is_synchronous = is_synchronous;
    manager.ids().insert(id.handle, id.clone());
    Ok(id)
}

/// Destroys an id once its events are acknowledged. The result is what keeps `id` alive.
pub fn destroy_id(id: &Id) -> Result<Option<Arc<Id>>> {
    if id.context().is_inherited() {
        return Ok(None);
    }
    let mut ids = Manager::get()?.ids();
    // SAFETY: the id is live.
    id.call(|cm, id| unsafe { cm.destroy_id(id) })?;
    let last_reference = ids.remove(&id.handle);
    drop(ids);
    event::acknowledge_kept(id);
    id.events.wait("connection manager id");
    let state = id.state();
    if state.is_synchronous {
        Channel::release(state.channel.pointer());
    }
    Ok(last_reference)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_devices(count: Arg<c_int>) -> *mut List<objects::Context> {
    count.set_if_given(0);
    or_null("rdma_get_devices", || {
        Ok(list_of(Manager::get()?.pd.context.public(), &count))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn rdma_free_devices(list: *mut List<objects::Context>) {
    // SAFETY: the call's contract.
    unsafe { free_list(list) }
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_event_channel() -> *mut EventChannel {
    or_null("rdma_create_event_channel", || {
        Ok(Channel::create(&Manager::get()?.pd.context)?.pointer())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_create_id(
    channel: *mut EventChannel,
    id: Arg<*mut rdmacm::CmId>,
    context: *mut c_void,
    space: PortSpace,
) -> c_int {
    or_minus_one("rdma_create_id", || {
        let id = id.output("id")?;
        id.set(create_id(channel, space, context)?.pointer());
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_destroy_id(id: Arg<Id>) -> c_int {
    or_minus_one("rdma_destroy_id", || destroy_id(id.get("id")?).map(drop))
}

#[unsafe(no_mangle)]
extern "C" fn rdma_migrate_id(id: Arg<Id>, channel: *mut EventChannel) -> c_int {
    or_minus_one("rdma_migrate_id", || {
        let id = id.get("id")?;
        if channel.is_null() && id.state().is_synchronous {
            return Err(Error::invalid("the id is synchronous already"));
        }
        event::acknowledge_kept(id);
        id.migrate(channel)
    })
}
