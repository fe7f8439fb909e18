//! Memory that peers can reach, and the keys that need no new registration.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use verbs::raw::Region;
use verbs::{Access, Buffer, Capability, Device, Exposed, LocalKey, ProtectionDomain, RemoteKey};

use super::{Engine, Error, RemoteAddress, Result};

/// The length and keys of each allocation, by its address.
type Allocations = BTreeMap<usize, (usize, LocalKey, RemoteKey)>;

pub(crate) struct Domain {
    pub pd: ProtectionDomain,
    /// Local rights over the whole address space, where the device offers that.
    implicit: Option<Region>,
    allocations: Mutex<Allocations>,
}

impl Domain {
    pub fn new(device: &Device) -> Result<Self> {
        let pd = device.create_pd()?;
        // SAFETY: it has no remote right, so the device touches only what a request names.
        let register = || unsafe {
            pd.register(
                std::ptr::null_mut(),
                usize::MAX,
                Access::LOCAL_WRITE | Access::ON_DEMAND,
            )
        };
        let implicit = device
            .supports(Capability::ImplicitRegion)
            .then(register)
            .transpose()?;
        Ok(Self {
            pd,
            implicit,
            allocations: Mutex::default(),
        })
    }

    #[inline]
    pub fn implicit_key(&self) -> Option<LocalKey> {
        self.implicit.as_ref().map(Region::local_key)
    }

    /// The keys of a range that lies in one result of [`Engine::allocate`].
    pub fn allocated(&self, start: *const u8, len: usize) -> Option<(LocalKey, RemoteKey)> {
        let (&base, &(size, local, remote)) =
            self.allocations().range(..=start.addr()).next_back()?;
        (start.addr() - base + len <= size).then_some((local, remote))
    }

    fn allocations(&self) -> MutexGuard<'_, Allocations> {
        self.allocations
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn all_rights(&self) -> Access {
        let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        access.set(
            Access::REMOTE_ATOMIC,
            self.pd.device().supports(Capability::Atomics),
        );
        access
    }
}

/// Memory that peers can reach. Dropping it revokes its key, and frees it if it was allocated;
/// that does not take the engine's lock. It is `Send` and `Sync`.
pub struct Memory {
    remote: RemoteAddress,
    backing: Backing,
}

enum Backing {
    Allocated {
        _buffer: Buffer<Exposed>,
        domain: Arc<Domain>,
    },
    Exposed {
        _region: Option<Region>,
    },
}

impl Memory {
    /// Its first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.remote.address as usize)
    }

    /// Its first byte, as peers name it.
    #[inline]
    pub fn remote(&self) -> RemoteAddress {
        self.remote
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if let Backing::Allocated { domain, .. } = &self.backing {
            domain.allocations().remove(&(self.remote.address as usize));
        }
    }
}

impl Engine {
    /// `len` zeroed, page-aligned bytes of the kind that peers reach fastest; `len` may be 0.
    pub fn allocate(&self, len: usize) -> Result<Memory> {
        let domain = Arc::clone(&self.domain);
        let buffer = domain
            .pd
            .allocate_exposed(len.max(1), domain.all_rights())
            .map_err(short_of_memory)?;
        let (start, key) = (buffer.as_ptr(), buffer.remote().key);
        domain
            .allocations()
            .insert(start.addr(), (len, buffer.local_key(), key));
        self.lock().counters_mut().count_registration(len);
        Ok(Memory {
            remote: RemoteAddress::new(start, key),
            backing: Backing::Allocated {
                _buffer: buffer,
                domain,
            },
        })
    }

    /// Lets peers reach the caller's memory; `len` may be 0.
    ///
    /// # Safety
    /// The memory must outlive the result, and peers may change it at any time.
    pub unsafe fn expose(&self, start: *mut u8, len: usize) -> Result<Memory> {
        // SAFETY: the caller's promise.
        let register = || unsafe {
            self.domain
                .pd
                .register(start, len, self.domain.all_rights())
        };
        let region = (len > 0)
            .then(register)
            .transpose()
            .map_err(short_of_memory)?;
        if region.is_some() {
            self.lock().counters_mut().count_registration(len);
        }
        let key = region.as_ref().map_or(RemoteKey(0), Region::remote_key);
        Ok(Memory {
            remote: RemoteAddress::new(start, key),
            backing: Backing::Exposed { _region: region },
        })
    }
}

fn short_of_memory(error: verbs::Error) -> Error {
    Error::Memory(error.to_string())
}
