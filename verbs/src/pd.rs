//! Protection domains.

use std::fmt;
use std::sync::{Arc, Mutex, Weak};

use provider::{Context, PdHandle};
use rustc_hash::FxHashMap;

use crate::error::Call;
use crate::qp::QpCore;
use crate::sync::unique_id;
use crate::{Device, Result};

/// A group of memory regions and of the queue pairs that may use them. Clones share it.
#[derive(Clone)]
pub struct ProtectionDomain(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    device: Device,
    pub handle: PdHandle,
    pub id: u64,
    /// By id, each queue pair that the device still has, even if its owner has forgotten it.
    pub queue_pairs: Mutex<FxHashMap<u64, Weak<QpCore>>>,
}

impl Device {
    /// Makes a protection domain.
    pub fn create_pd(&self) -> Result<ProtectionDomain> {
        let call = self.call("create a protection domain");
        Ok(ProtectionDomain(Arc::new(Inner {
            handle: call.check(self.context().alloc_pd())?,
            device: self.clone(),
            id: unique_id(),
            queue_pairs: Mutex::default(),
        })))
    }
}

impl ProtectionDomain {
    /// The device that it is on.
    #[inline]
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    #[inline]
    pub(crate) fn context(&self) -> &dyn Context {
        self.device().context()
    }

    #[inline]
    pub(crate) fn call(&self, what: &'static str) -> Call {
        self.device().call(what)
    }

    #[inline]
    pub(crate) fn check_owns(&self, call: Call, other: &Self, object: &str) -> Result<()> {
        match Arc::ptr_eq(&self.0, &other.0) {
            true => Ok(()),
            false => Err(call.invalid(format!("the {object} is of another protection domain"))),
        }
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and every child held a share of `self`.
        let destroyed = unsafe { self.device.context().dealloc_pd(self.handle) };
        self.device.leak_unless(destroyed, || self.device.clone());
    }
}

impl fmt::Debug for ProtectionDomain {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "ProtectionDomain({} on {})",
            self.0.id,
            self.device().name()
        )
    }
}
