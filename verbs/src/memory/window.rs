//! Memory windows: keys to a part of a region, granted and revoked through a send queue.

use std::fmt;
use std::sync::{Arc, Mutex};

use provider::MwHandle;
use provider::abi::{MwBindInfo, MwType, next_rkey};

use super::region::Backing;
use crate::sync::lock;
use crate::{
    Access, Buffer, Capability, Connected, Exposed, ProtectionDomain, QueuePair, RemoteBuffer,
    RemoteKey, Result, raw,
};

/// The two kinds of window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum WindowType {
    /// Serves every queue pair of its domain. Binding it again revokes its key, and binding it to
    /// an empty buffer only revokes.
    Type1,
    /// Serves the queue pair that bound it, and must be invalidated before it is bound again:
    /// by [`Request::invalidate`](crate::Request::invalidate), or by a peer's
    /// [`Request::invalidating`](crate::Request::invalidating).
    Type2,
}

/// A memory window. Dropping it revokes its key, once no bind of it is outstanding.
pub struct Window {
    inner: Arc<Inner>,
    window_type: WindowType,
    key: RemoteKey,
}

struct Inner {
    pd: ProtectionDomain,
    handle: MwHandle,
    /// The region of the latest bind, which cannot be deregistered while the window is on it.
    target: Mutex<Option<Arc<Backing>>>,
}

impl ProtectionDomain {
    /// Makes an unbound window.
    pub fn create_window(&self, window_type: WindowType) -> Result<Window> {
        let (capability, mw_type) = match window_type {
            WindowType::Type1 => (Capability::WindowType1, MwType::TYPE_1),
            WindowType::Type2 => (Capability::WindowType2, MwType::TYPE_2),
        };
        let call = self.device().call_needing("create a window", capability)?;
        // SAFETY: the domain is alive.
        let handle = unsafe { self.context().alloc_mw(self.0.handle, mw_type) };
        let handle = handle.map_err(|error| call.failed_or_lacks(capability, error))?;
        Ok(Window {
            // SAFETY: a window's first key can be read until it is deallocated.
            key: RemoteKey(unsafe { (*handle.0).rkey }),
            window_type,
            inner: Arc::new(Inner {
                pd: self.clone(),
                handle,
                target: Mutex::default(),
            }),
        })
    }
}

impl Window {
    /// The key of its latest bind.
    pub fn key(&self) -> RemoteKey {
        self.key
    }
}

impl<T: Connected> QueuePair<T> {
    /// Posts a bind of `window` to the selection of `target`, whose region needs
    /// `Access::MW_BIND`. The result gives a peer the rights in `access` once the bind has
    /// completed; a SEND that is posted next may already carry it.
    pub fn bind(
        &self,
        id: u64,
        window: &mut Window,
        target: &Buffer<Exposed>,
        access: Access,
    ) -> Result<RemoteBuffer> {
        let (pd, inner) = (self.pd(), &window.inner);
        let call = pd.call("bind a window");
        pd.check_owns(call, &inner.pd, "window")?;
        pd.check_owns(call, target.pd(), "buffer")?;
        if !Access::REMOTE.contains(access) {
            return Err(call.invalid("a window takes only the three remote rights"));
        }
        if window.window_type == WindowType::Type2 && target.is_empty() {
            return Err(call.invalid("a type 2 window cannot be empty; invalidate it instead"));
        }
        let (backing, remote) = (&target.span.backing, target.remote());
        let region = backing.region.as_ref().and_then(raw::Region::handle);
        let info = MwBindInfo {
            mr: region.expect("an exposed buffer is registered").0,
            addr: remote.address,
            length: remote.len,
            mw_access_flags: access,
        };
        // The request keeps the window and both of its regions until it completes.
        let earlier = lock(&inner.target).clone();
        let keep = Arc::new((inner.clone(), earlier, backing.clone()));
        let new_key = match window.window_type {
            WindowType::Type1 => None,
            WindowType::Type2 => Some(next_rkey(window.key.0)),
        };
        // SAFETY: `keep` holds the window and the region, and both are of this domain.
        let key = unsafe {
            self.core
                .post_bind(call, id, inner.handle, new_key, info, keep)
        }?;
        *lock(&inner.target) = (!target.is_empty()).then(|| backing.clone());
        window.key = RemoteKey(key);
        // SAFETY: the window is alive and borrowed exclusively. Drivers read its present key from
        // here at the next bind, and libibverbs leaves it to the program to keep that up to date.
        unsafe { (*inner.handle.0).rkey = key };
        Ok(RemoteBuffer {
            key: window.key,
            ..remote
        })
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and each outstanding bind held a share of `self`.
        let destroyed = unsafe { self.pd.context().dealloc_mw(self.handle) };
        let parents = || (self.pd.clone(), lock(&self.target).clone());
        self.pd.device().leak_unless(destroyed, parents);
    }
}

impl fmt::Debug for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Window({:?}, {:?})", self.window_type, self.key)
    }
}
