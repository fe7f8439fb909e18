//! Memory that peers can reach. It is registered with a device when a path first needs it.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use verbs::raw::Region;
use verbs::{Access, Buffer, Capability, Device, Exposed, LocalKey, ProtectionDomain, RemoteKey};

use super::devices::Devices;
use super::hosts::{ByLocality, Locality};
use crate::base::{Counters, Failure, Lent, LentMut, Result, locked};

/// A place in a peer's exposed memory, as plain bytes that can be sent to other ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteAddress {
    address: u64,
    /// By device.
    keys: [u32; 2],
}

impl RemoteAddress {
    /// An address that only one device's peers are told.
    pub(super) fn new(start: *const u8, RemoteKey(key): RemoteKey) -> Self {
        Self {
            address: start.expose_provenance() as u64,
            keys: [key; 2],
        }
    }

    #[inline(always)]
    pub(super) fn key(self, device: usize) -> RemoteKey {
        RemoteKey(self.keys[device & 1])
    }

    /// The place `bytes` further on.
    #[inline]
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        let address = self.address.wrapping_add(bytes);
        Self { address, ..self }
    }

    /// The virtual address in the process that exposed it.
    #[inline]
    pub fn address(self) -> u64 {
        self.address
    }
}

/// A device's keys to some of the application's memory, for one transfer.
pub struct Exposure {
    pub(super) local: LocalKey,
    pub remote: RemoteAddress,
    /// `None` if the keys are those of a region that outlives the transfer.
    region: Option<Region>,
}

impl Exposure {
    /// Takes the keys back. The memory is the application's again once this returns.
    pub fn revoke(self) {
        if let Some(Err(error)) = self.region.map(Region::deregister) {
            abort_unless_stopped(&error);
        }
    }
}

/// Ends the process, since a device that cannot be stopped may still write memory that safe code
/// is about to get back.
#[cold]
pub(super) fn abort_unless_stopped(error: &verbs::Error) -> ! {
    use std::io::Write;
    // The logger is the application's, and might unwind.
    let _ = writeln!(
        std::io::stderr(),
        "farside: aborting, since the device will not let go of the program's memory: {error}"
    );
    std::process::abort()
}

pub(super) struct Domain {
    pub pd: ProtectionDomain,
    /// Local rights over the whole address space, where the device offers that.
    implicit: Option<Region>,
}

impl Domain {
    fn new(device: &Device) -> Result<Self> {
        let (pd, access) = (device.create_pd()?, Access::LOCAL_WRITE | Access::ON_DEMAND);
        // SAFETY: it has no remote right, so the device touches only what a request names.
        let register = || unsafe { pd.register(std::ptr::null_mut(), usize::MAX, access) };
        let has_implicit = device.supports(Capability::ImplicitRegion);
        let implicit = has_implicit.then(register).transpose()?;
        Ok(Self { pd, implicit })
    }

    #[inline]
    pub fn implicit_key(&self) -> Option<LocalKey> {
        self.implicit.as_ref().map(Region::local_key)
    }

    fn all_rights(&self) -> Access {
        let mut access = Access::LOCAL_WRITE | Access::REMOTE_READ | Access::REMOTE_WRITE;
        let has_atomics = self.pd.device().supports(Capability::Atomics);
        access.set(Access::REMOTE_ATOMIC, has_atomics);
        access
    }
}

/// What a [`Memory`] is registered as.
struct Block {
    bytes: LentMut<'static>,
    /// By device. An allocation is registered with the first from the start, and has no entry for it.
    regions: [Option<Region>; 2],
    allocation: Option<Buffer<Exposed>>,
}

impl Drop for Block {
    fn drop(&mut self) {
        for region in self.regions.iter_mut().filter_map(Option::take) {
            if let Err(error) = region.deregister() {
                abort_unless_stopped(&error);
            }
        }
    }
}

/// A rank's protection domains, and the memory that it has allocated. It has a lock of its own.
pub struct Registry {
    /// By device.
    pub(super) domains: Vec<Domain>,
    devices: ByLocality<usize>,
    /// By address.
    allocations: Mutex<BTreeMap<usize, Block>>,
    /// How many registrations it has made, and their bytes.
    registered: [AtomicU64; 2],
}

impl Registry {
    pub fn new(devices: &Devices) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            domains: devices
                .open
                .iter()
                .map(Domain::new)
                .collect::<Result<_>>()?,
            devices: ByLocality::from_fn(|locality| devices.index_of(locality)),
            allocations: Mutex::default(),
            registered: Default::default(),
        }))
    }

    /// The place among the devices of that of a path.
    #[inline]
    pub(super) fn device_of(&self, locality: Locality) -> usize {
        self.devices[locality]
    }

    /// `len` zeroed, page-aligned bytes of the kind that peers reach fastest; `len` may be 0.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Memory> {
        let Domain { pd, .. } = &self.domains[0];
        let buffer = pd.allocate_exposed(len.max(1), self.domains[0].all_rights());
        let buffer = buffer.map_err(short_of_memory)?;
        self.count(len);
        // SAFETY: the block keeps the buffer, whose holder lends it only while it has the block.
        let bytes = unsafe { LentMut::new(buffer.as_ptr(), len) };
        let block = Block {
            bytes,
            regions: Default::default(),
            allocation: Some(buffer),
        };
        locked(&self.allocations).insert(bytes.as_ptr().addr(), block);
        Ok(Memory {
            registry: Arc::clone(self),
            bytes,
            exposed: None,
        })
    }

    /// Lets peers reach `bytes`, which may be empty, while the result lives.
    pub fn expose(self: &Arc<Self>, bytes: LentMut<'static>) -> Memory {
        let block = Block {
            bytes,
            regions: Default::default(),
            allocation: None,
        };
        Memory {
            registry: Arc::clone(self),
            bytes,
            exposed: Some(Mutex::new(block)),
        }
    }

    /// Whether `bytes` lie in one result of [`Self::allocate`].
    pub fn is_allocated(&self, bytes: Lent<'_>) -> bool {
        holder(&mut locked(&self.allocations), bytes).is_some()
    }

    /// The keys of `device` to `bytes`, if they lie in allocated memory.
    pub(super) fn keys_of_allocated(&self, device: usize, bytes: Lent<'_>) -> Option<Exposure> {
        let mut allocations = locked(&self.allocations);
        let (local, remote) = self.keys(holder(&mut allocations, bytes)?, device).ok()?;
        Some(Exposure {
            local,
            remote: RemoteAddress::new(bytes.as_ptr(), remote),
            region: None,
        })
    }

    /// Gives `device` at least `access` to `bytes`, which must be lent for writing if that allows it.
    /// The caller has a slower way if this is refused, as it is beyond the limit on locked memory.
    pub(super) fn lend(
        &self,
        device: usize,
        bytes: Lent<'static>,
        access: Access,
    ) -> Option<Exposure> {
        if let Some(exposure) = self.keys_of_allocated(device, bytes) {
            return Some(exposure);
        }
        let region = self.register(device, bytes, access);
        let refused = |error: &_| log::info!("copying {} bytes instead: {error}", bytes.len());
        let region = region.inspect_err(refused).ok()?;
        Some(Exposure {
            local: region.local_key(),
            remote: RemoteAddress::new(bytes.as_ptr(), region.remote_key()),
            region: Some(region),
        })
    }

    pub(super) fn count(&self, len: usize) {
        self.registered[0].fetch_add(1, Relaxed);
        self.registered[1].fetch_add(len as u64, Relaxed);
    }

    /// Fills in the counters of registrations.
    pub fn report(&self, counters: &mut Counters) {
        [counters.registrations, counters.registered_bytes] =
            self.registered.each_ref().map(|count| count.load(Relaxed));
    }

    fn keys(&self, block: &mut Block, device: usize) -> Result<(LocalKey, RemoteKey)> {
        let region = match (&block.allocation, &mut block.regions[device]) {
            (Some(buffer), _) if device == 0 => {
                return Ok((buffer.local_key(), buffer.remote().key));
            }
            _ if block.bytes.is_empty() => return Ok((LocalKey(0), RemoteKey(0))),
            (_, Some(region)) => region,
            (_, none) => {
                let rights = self.domains[device].all_rights();
                none.insert(self.register(device, block.bytes.into(), rights)?)
            }
        };
        Ok((region.local_key(), region.remote_key()))
    }

    fn register(&self, device: usize, bytes: Lent<'static>, access: Access) -> Result<Region> {
        let (pd, start) = (&self.domains[device].pd, bytes.as_ptr().cast_mut());
        // SAFETY: the bytes are lent for what `access` allows, and each holder of a region revokes
        // it before the loan ends.
        let region = unsafe { pd.register(start, bytes.len(), access) }.map_err(short_of_memory)?;
        self.count(bytes.len());
        Ok(region)
    }
}

fn holder<'a>(blocks: &'a mut BTreeMap<usize, Block>, bytes: Lent<'_>) -> Option<&'a mut Block> {
    let start = bytes.as_ptr().addr();
    let (base, block) = blocks.range_mut(..=start).next_back()?;
    (start - base + bytes.len() <= block.bytes.len()).then_some(block)
}

fn short_of_memory(error: verbs::Error) -> Failure {
    Failure::Memory(error.to_string())
}

/// Memory that peers can reach. Dropping it revokes its keys, and frees it if it was allocated;
/// that does not take the engine's lock. It is `Send` and `Sync`.
pub struct Memory {
    registry: Arc<Registry>,
    bytes: LentMut<'static>,
    /// `None` for allocated memory, whose block is in the registry.
    exposed: Option<Mutex<Block>>,
}

impl Memory {
    /// Its first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.bytes.as_ptr()
    }

    /// Its first byte, as the peers on `paths` name it. It is registered for them if it was not.
    pub fn remote(&self, paths: impl IntoIterator<Item = Locality>) -> Result<RemoteAddress> {
        let (registry, mut is_needed) = (&self.registry, [false; 2]);
        for locality in paths {
            is_needed[registry.device_of(locality)] = true;
        }
        let name = |block: &mut Block| {
            let mut remote = RemoteAddress::new(self.as_ptr(), RemoteKey(0));
            for device in (0..2).filter(|&device| is_needed[device]) {
                remote.keys[device] = registry.keys(block, device)?.1.0;
            }
            Ok(remote)
        };
        match &self.exposed {
            Some(block) => name(&mut locked(block)),
            None => {
                let mut allocations = locked(&registry.allocations);
                let block = allocations.get_mut(&self.as_ptr().addr());
                name(block.expect("it is listed until it is dropped"))
            }
        }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if self.exposed.is_none() {
            let block = locked(&self.registry.allocations).remove(&self.as_ptr().addr());
            drop(block);
        }
    }
}
