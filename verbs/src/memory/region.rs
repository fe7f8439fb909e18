//! Registration, and the ownership of registered memory.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::{fmt, mem};

use provider::MrHandle;

use crate::{Access, Device, LocalKey, ProtectionDomain, RemoteKey, Result};

/// A registration of memory that the caller manages. Dropping it revokes its keys; where the
/// memory is to be freed next, [`Self::deregister`] also says whether that worked.
pub struct Region {
    pub(super) pd: ProtectionDomain,
    /// `None` once deregistration has been tried.
    handle: Option<MrHandle>,
    local_key: LocalKey,
    remote_key: RemoteKey,
}

impl ProtectionDomain {
    /// Registers any memory, for [`raw`](crate::raw) requests. They name it by its own addresses.
    ///
    /// # Safety
    ///
    /// Until the region has been deregistered, the caller must allow for every access that `access`
    /// permits: with a remote right, a peer may use it at any moment, so no reference to the memory
    /// may exist. No request may name the region once it is gone, or once any of the `len` bytes at
    /// `start` has been unmapped.
    #[inline]
    pub unsafe fn register(&self, start: *mut u8, len: usize, access: Access) -> Result<Region> {
        let (context, address) = (self.context(), start.expose_provenance() as u64);
        // SAFETY: the domain is alive, and the caller vouches for the memory.
        let handle = unsafe { context.reg_mr(self.0.handle, start, len, address, access) };
        let handle = self.call("register memory").check(handle)?;
        // SAFETY: a region's keys can be read until it is deregistered.
        let (local_key, remote_key) = unsafe { ((*handle.0).lkey, (*handle.0).rkey) };
        Ok(Region {
            pd: self.clone(),
            handle: Some(handle),
            local_key: LocalKey(local_key),
            remote_key: RemoteKey(remote_key),
        })
    }
}

impl Region {
    /// The key for this side's requests.
    #[inline]
    pub fn local_key(&self) -> LocalKey {
        self.local_key
    }

    /// The key for peers' requests.
    #[inline]
    pub fn remote_key(&self) -> RemoteKey {
        self.remote_key
    }

    /// Revokes the keys. After an error the device may still reach the memory, for ever.
    pub fn deregister(mut self) -> Result<()> {
        self.revoke()
    }

    pub(super) fn handle(&self) -> Option<MrHandle> {
        self.handle
    }

    fn revoke(&mut self) -> Result<()> {
        let Some(handle) = self.handle.take() else {
            return Ok(());
        };
        // SAFETY: the handle was ours, and has just been taken.
        let revoked = unsafe { self.pd.context().dereg_mr(handle) };
        let revoked = self.pd.call("deregister memory").check(revoked);
        revoked.inspect_err(|_| mem::forget(self.pd.clone()))
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        if let Err(error) = self.revoke() {
            log::warn!("{error}");
        }
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({:?}, {:?})", self.local_key, self.remote_key)
    }
}

/// Memory from the device's allocator, which dropping gives back.
pub(super) struct Allocation {
    device: Device,
    pub start: NonNull<u8>,
    len: usize,
}

impl Allocation {
    /// At least `len` zeroed bytes, in one or more whole words.
    pub fn new(device: &Device, len: usize) -> Result<Self> {
        let (call, len) = (device.call("allocate memory"), len.max(1));
        if len > isize::MAX as usize {
            return Err(call.invalid(format!("{len} bytes are more than an address space holds")));
        }
        let len = len.next_multiple_of(size_of::<u64>());
        Ok(Self {
            start: call.check(device.context().allocate(len))?,
            device: device.clone(),
            len,
        })
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: this is one whole allocation, and `Backing` lets go of it only once deregistered.
        unsafe { self.device.context().free(self.start, self.len) }
    }
}

/// What the buffers of one region share.
pub(super) struct Backing {
    /// The id of the domain whose queues may take these buffers; 0 once a scope has ended.
    pub domain: AtomicU64,
    pub start: NonNull<u8>,
    pub len: usize,
    pub local_key: LocalKey,
    pub remote_key: RemoteKey,
    /// Whether it is a shared borrow, which no request may fill.
    pub is_read_only: bool,
    /// `None` for borrowed memory, whose region its scope holds, and for a part of a pool.
    pub region: Option<Region>,
    /// The pool's memory, if it is a part of that.
    pub whole: Option<Arc<Backing>>,
    /// `None` where the memory is the caller's. It is dropped only after deregistration.
    allocation: ManuallyDrop<Option<Allocation>>,
}

// SAFETY: the pointers are only addresses here. `Buffer` governs access to the bytes, and a
// device's objects may be used from any thread.
unsafe impl Send for Backing {}
// SAFETY: as for `Send`.
unsafe impl Sync for Backing {}

impl Backing {
    /// Describes `region`, which covers `len` bytes at `start`, without owning it.
    pub fn describing(region: &Region, start: NonNull<u8>, len: usize) -> Self {
        Self {
            domain: AtomicU64::new(region.pd.0.id),
            start,
            len,
            local_key: region.local_key,
            remote_key: region.remote_key,
            is_read_only: false,
            region: None,
            whole: None,
            allocation: ManuallyDrop::new(None),
        }
    }

    /// The `len` bytes at `offset` in `whole`, which owns its region.
    pub fn part_of(whole: &Arc<Self>, offset: usize, len: usize) -> Self {
        assert!(offset <= whole.len && len <= whole.len - offset);
        let region = whole.region.as_ref().expect("a pool owns its region");
        // SAFETY: the offset is within the region.
        let mut part = Self::describing(region, unsafe { whole.start.add(offset) }, len);
        part.whole = Some(whole.clone());
        part
    }

    /// Registers memory, and owns the region and `allocation`.
    ///
    /// # Safety
    ///
    /// As for [`ProtectionDomain::register`].
    pub unsafe fn register(
        pd: &ProtectionDomain,
        (start, len): (NonNull<u8>, usize),
        access: Access,
        allocation: Option<Allocation>,
    ) -> Result<Self> {
        // Drivers refuse an empty region; an allocation always has a byte to spare for it.
        let covered = len.max(allocation.is_some().into());
        // SAFETY: the caller vouches for the memory.
        let region = unsafe { pd.register(start.as_ptr(), covered, access) }?;
        let mut backing = Self::describing(&region, start, len);
        backing.region = Some(region);
        *backing.allocation = allocation;
        Ok(backing)
    }

    pub fn is_allocated(&self) -> bool {
        self.allocation.is_some()
    }

    /// Deregisters, and gives up the allocation unless that failed.
    pub fn release(&mut self) -> Result<Option<Allocation>> {
        let allocation = self.allocation.take();
        match self.region.take().map_or(Ok(()), Region::deregister) {
            Ok(()) => Ok(allocation),
            Err(error) => {
                mem::forget(allocation);
                Err(error)
            }
        }
    }
}

impl Drop for Backing {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            log::warn!("{error}; leaking its {} bytes", self.len);
        }
    }
}

/// The rights of an exposed region or a window, checked. The other flags change how requests
/// address memory, or relax the order that completions rely on.
pub(super) fn check_rights(pd: &ProtectionDomain, access: Access) -> Result<Access> {
    let surplus = access - (Access::REMOTE | Access::MW_BIND | Access::LOCAL_WRITE);
    if surplus.is_empty() {
        return Ok(access);
    }
    let reason = format!("{surplus:?} is only for `ProtectionDomain::register`");
    Err(pd.call("expose memory").invalid(reason))
}
