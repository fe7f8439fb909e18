//! The back end for InfiniBand, RoCE and iWARP devices, over libibverbs and librdmacm.
//!
//! Work requests and completions pass through untouched. Everything else is made to keep the
//! contract of [`provider::Context`], whatever the driver's habits.

mod cm;
mod context;
mod features;
mod fork;
mod library;
mod quirks;
mod status;

use std::ffi::CStr;
use std::slice;

use provider::abi::{Transport, objects};
use provider::{Context, Error, Result};

pub use fork::withholds_pages_from_children;
use library::Verbs;

/// A device that libibverbs offers.
#[derive(Clone, Debug)]
pub(crate) struct Listed {
    pub name: String,
    /// In host byte order.
    pub guid: u64,
    pub transport: Transport,
}

/// The InfiniBand, RoCE and iWARP devices; none where rdma-core or the kernel's part is missing.
pub(crate) fn list() -> Vec<Listed> {
    match DeviceList::get() {
        Ok(list) => list.devices().map(|(_, listed)| listed).collect(),
        Err(error) => {
            log::debug!("no hardware devices: {error}");
            Vec::new()
        }
    }
}

/// Opens the device that [`list`] calls `name`.
pub(crate) fn open(name: &str) -> Result<Box<dyn Context>> {
    runtime::streams::avoiding(|| open_listed(name))
}

fn open_listed(name: &str) -> Result<Box<dyn Context>> {
    let list = DeviceList::get()?;
    let (device, listed) = list
        .devices()
        .find(|(_, listed)| listed.name == name)
        .ok_or_else(|| Error::new(libc::ENODEV, format!("libibverbs has no device {name}")))?;
    fork::protect(list.verbs);
    // SAFETY: the device comes from a list that is still alive.
    let context = unsafe { context::Hardware::open(list.verbs, device, listed) }?;
    Ok(Box::new(context))
}

/// A result of `ibv_get_device_list`. Devices that were opened outlive it.
struct DeviceList {
    verbs: &'static Verbs,
    first: *mut *mut objects::Device,
    len: usize,
}

impl DeviceList {
    fn get() -> Result<Self> {
        let verbs = Verbs::get()?;
        let mut len = 0;
        // SAFETY: the call only writes the length.
        let first = status::made(unsafe { (verbs.ibv_get_device_list)(&mut len) })?;
        let len = len as usize;
        Ok(Self { verbs, first, len })
    }

    fn devices(&self) -> impl Iterator<Item = (*mut objects::Device, Listed)> {
        // SAFETY: the list has `len` entries until it is freed.
        let devices = unsafe { slice::from_raw_parts(self.first, self.len) };
        devices.iter().filter_map(|&device| {
            // SAFETY: the list keeps its devices alive.
            let listed = unsafe {
                Listed {
                    name: device_name(device),
                    guid: u64::from_be((self.verbs.ibv_get_device_guid)(device)),
                    transport: (*device).transport_type,
                }
            };
            // The other transports (usNIC, EFA) have no reliable connections.
            matches!(listed.transport, Transport::IB | Transport::IWARP).then_some((device, listed))
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        // SAFETY: the list is ours, and nothing borrows from it any more.
        unsafe { (self.verbs.ibv_free_device_list)(self.first) }
    }
}

/// # Safety
///
/// `device` is listed or open.
unsafe fn device_name(device: *const objects::Device) -> String {
    // SAFETY: the device is alive, and libibverbs ends its name with a zero.
    let name = unsafe { CStr::from_ptr((&raw const (*device).name).cast()) };
    name.to_string_lossy().into_owned()
}
