//! Memory that peers can reach. It is registered with a device when a path first needs it.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use record::Recorder;
use settings::Registration;
use verbs::raw::Region;
use verbs::{Access, Buffer, Capability, Device, Exposed, LocalKey, ProtectionDomain, RemoteKey};

pub use super::address::RemoteAddress;
use super::devices::Devices;
use super::hosts::{ByLocality, Locality};
use super::kept::{Advice, Kept, Rights};
use super::monitor::Monitor;
use super::pinned::{Allowance, Charge, Pinned};
use crate::base::{Counters, Failure, Lent, LentMut, Result, locked};

/// Below this, copying a buffer costs less than pinning it once. UCX takes a registration to cost
/// 16 µs and 0.06 ns a byte on every card, and a core copies a byte in about 0.2 ns.
const WORTH_PINNING: usize = 128 << 10;
/// What making connections may pin, beside the buffers and queues of the plan.
const SETUP_BYTES: usize = 128 << 10;

/// A device's keys to some of the application's memory, for one transfer.
pub struct Exposure {
    pub(super) local: LocalKey,
    pub remote: RemoteAddress,
    _hold: Hold,
}

/// What keeps an exposure's keys good.
#[allow(dead_code, reason = "they are held until they are dropped")]
enum Hold {
    /// They are those of allocated memory, which outlives the transfer.
    Nothing,
    Own(Pinned),
    Kept(Arc<Pinned>),
}

impl Exposure {
    fn new(bytes: Lent<'_>, (local, remote): (LocalKey, RemoteKey), _hold: Hold) -> Self {
        let remote = RemoteAddress::new(bytes.as_ptr(), remote);
        Self {
            local,
            remote,
            _hold,
        }
    }

    /// Takes the keys back, unless they are kept. The memory is the application's again once this returns.
    pub fn revoke(self) {}
}

pub(super) struct Domain {
    pub pd: ProtectionDomain,
    /// Local rights over the whole address space, where the device offers that.
    implicit: Option<Region>,
    pins: bool,
}

impl Domain {
    fn new(device: &Device) -> Result<Self> {
        let (pd, access) = (device.create_pd()?, Access::LOCAL_WRITE | Access::ON_DEMAND);
        // SAFETY: it has no remote right, so the device touches only what a request names.
        let register = || unsafe { pd.register(std::ptr::null_mut(), usize::MAX, access) };
        let has_implicit = device.supports(Capability::ImplicitRegion);
        let implicit = has_implicit.then(register).transpose()?;
        let pins = !device.supports(Capability::CheapRegistration);
        Ok(Self { pd, implicit, pins })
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
    regions: [Option<Pinned>; 2],
    /// It is freed once the regions are gone.
    allocation: Option<(Buffer<Exposed>, Option<Charge>)>,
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
    allowance: Arc<Allowance>,
    policy: Registration,
    /// Locked after `allocations`.
    kept: Mutex<Kept>,
    may_keep_remote_keys: AtomicBool,
    pub recorder: Recorder,
}

impl Registry {
    /// The library's own buffers and queues will pin at most `reserved` bytes.
    pub fn new(
        devices: &Devices,
        policy: Registration,
        reserved: usize,
        ranks_per_host: usize,
        recorder: Recorder,
    ) -> Result<Arc<Self>> {
        if policy == Registration::Cache {
            let refuse = |why| format!("FARSIDE_REGISTRATION=cache cannot work, since {why}");
            Monitor::get().map_err(|why| Failure::Startup(refuse(why)))?;
        }
        let memlock = devices.open.iter().filter_map(Device::lockable_bytes).min();
        let memlock = memlock.map_or(usize::MAX, |bytes| bytes as usize);
        // Freed memory stays pinned until the next look at what is kept.
        let most_kept = runtime::fork::physical_memory() / 8 / ranks_per_host;
        Ok(Arc::new(Self {
            domains: devices
                .open
                .iter()
                .map(Domain::new)
                .collect::<Result<_>>()?,
            devices: ByLocality::from_fn(|locality| devices.index_of(locality)),
            allocations: Mutex::default(),
            registered: Default::default(),
            allowance: Allowance::new(memlock.saturating_sub(reserved + SETUP_BYTES)),
            policy,
            kept: Mutex::new(Kept::new(most_kept, policy == Registration::Cache)),
            may_keep_remote_keys: false.into(),
            recorder,
        }))
    }

    /// # Safety
    /// As for `Engine::keep_remote_keys`.
    pub unsafe fn keep_remote_keys(&self) {
        self.may_keep_remote_keys.store(true, Relaxed);
    }

    /// Revokes the kept keys, each once no transfer uses it.
    pub(super) fn forget_kept(&self) {
        locked(&self.kept).clear();
    }

    /// Repeats an attempt to pin memory for as long as a kept registration can give way to it.
    pub(super) fn making_room<T, E>(
        &self,
        mut attempt: impl FnMut() -> std::result::Result<T, E>,
    ) -> std::result::Result<T, E> {
        loop {
            match attempt() {
                Err(_) if locked(&self.kept).give_way() => {}
                outcome => return outcome,
            }
        }
    }

    /// Has `register` give `device` some `len` bytes of the application's, within the allowance.
    fn pin<T>(
        &self,
        (device, len): (usize, usize),
        register: impl Fn(&ProtectionDomain) -> verbs::Result<T>,
    ) -> Result<(T, Option<Charge>)> {
        let Domain { pd, pins, .. } = &self.domains[device];
        pins.then(|| self.allowance.check(len)).transpose()?;
        let is_card = device == self.device_of(Locality::BetweenHosts);
        let _registering = is_card.then(|| self.recorder.registering(len));
        let pinned = self.making_room(|| -> Result<_> {
            let charge = pins.then(|| self.allowance.charge(len)).transpose()?;
            let short = |error: verbs::Error| Failure::Memory(error.to_string());
            Ok((register(pd).map_err(short)?, charge))
        })?;
        self.count(len);
        Ok(pinned)
    }

    /// The place among the devices of that of a path.
    #[inline]
    pub(super) fn device_of(&self, locality: Locality) -> usize {
        self.devices[locality]
    }

    /// `len` zeroed, page-aligned bytes of the kind that peers reach fastest; `len` may be 0.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Memory> {
        let rights = self.domains[0].all_rights();
        let (buffer, charge) = self.pin((0, len), |pd| pd.allocate_exposed(len.max(1), rights))?;
        // SAFETY: the block keeps the buffer, whose holder lends it only while it has the block.
        let bytes = unsafe { LentMut::new(buffer.as_ptr(), len) };
        let block = Block {
            bytes,
            regions: Default::default(),
            allocation: Some((buffer, charge)),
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
        let keys = self.keys(holder(&mut allocations, bytes)?, device).ok()?;
        Some(Exposure::new(bytes, keys, Hold::Nothing))
    }

    /// Gives `device` at least `access` to `bytes`, which must be lent for writing if that allows it.
    /// If this declines, the caller copies them: it is cheaper, or they are beyond the allowance.
    pub(super) fn lend(
        &self,
        device: usize,
        bytes: Lent<'static>,
        mut access: Access,
    ) -> Option<Exposure> {
        if let Some(exposure) = self.keys_of_allocated(device, bytes) {
            return Some(exposure);
        }
        let pins = self.domains[device].pins;
        // Nobody looks at such memory before a completion has said that all of it has landed.
        access.set(Access::RELAXED_ORDERING, pins);
        if let Some(kept) = self.keep(device, bytes, access) {
            let keys = (kept.local, kept.remote);
            return Some(Exposure::new(bytes, keys, Hold::Kept(kept)));
        } else if pins && self.policy != Registration::Each && bytes.len() < WORTH_PINNING {
            return None;
        }
        let pinned = self.register(device, bytes, access);
        let refused = |error: &_| log::info!("copying {} bytes instead: {error}", bytes.len());
        let pinned = pinned.inspect_err(refused).ok()?;
        let keys = (pinned.local, pinned.remote);
        Some(Exposure::new(bytes, keys, Hold::Own(pinned)))
    }

    /// A kept registration for `bytes`, if there is one or should be one.
    fn keep(&self, device: usize, bytes: Lent<'static>, access: Access) -> Option<Arc<Pinned>> {
        let is_worth_it = match self.policy {
            Registration::Auto => self.domains[device].pins,
            policy => policy == Registration::Cache,
        };
        let is_safe = !access.intersects(Access::REMOTE) || self.may_keep_remote_keys.load(Relaxed);
        (is_worth_it && is_safe).then_some(())?;
        let start = bytes.as_ptr().addr();
        let advice = locked(&self.kept).look_up(Rights {
            device,
            bytes: start..start + bytes.len(),
            access,
        });
        match advice {
            Advice::Use(pinned) => Some(pinned),
            Advice::Keep(rights) => {
                let pinned = self.register(device, bytes, rights.access).ok()?;
                Some(locked(&self.kept).insert(rights, pinned))
            }
            Advice::Pass => None,
        }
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
            (Some((buffer, _)), _) if device == 0 => {
                return Ok((buffer.local_key(), buffer.remote().key));
            }
            _ if block.bytes.is_empty() => return Ok((LocalKey(0), RemoteKey(0))),
            (_, Some(region)) => region,
            (_, none) => {
                let rights = self.domains[device].all_rights();
                none.insert(self.register(device, block.bytes.into(), rights)?)
            }
        };
        Ok((region.local, region.remote))
    }

    fn register(&self, device: usize, bytes: Lent<'static>, access: Access) -> Result<Pinned> {
        let (start, len) = (bytes.as_ptr().cast_mut(), bytes.len());
        // SAFETY: the bytes are lent for what requests will do to them. A region outlives the loan
        // only if it is kept: then no peer has a right to it, or `keep_remote_keys` vouches for the
        // peers, and no request names it once its pages have changed.
        let register = |pd: &ProtectionDomain| unsafe { pd.register(start, len, access) };
        let (region, charge) = self.pin((device, len), register)?;
        Ok(Pinned::new(region, charge))
    }
}

fn holder<'a>(blocks: &'a mut BTreeMap<usize, Block>, bytes: Lent<'_>) -> Option<&'a mut Block> {
    let start = bytes.as_ptr().addr();
    let (base, block) = blocks.range_mut(..=start).next_back()?;
    (start - base + bytes.len() <= block.bytes.len()).then_some(block)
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
