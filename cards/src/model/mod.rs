//! Applies a card to the software device: a wrapper around its verbs and its connection manager.
//!
//! The wrapper refuses, rounds and translates calls. What must happen while no call is made, such as
//! the order in which bytes land, it leaves to the device as [`TransportRules`].

mod addressing;
mod attributes;
mod context;
mod iwarp;
mod manager;
mod memlock;
mod posting;
mod queues;
mod quota;

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use provider::abi::{Access, AhAttr, QpType};
use provider::cm::ConnParam;
use provider::{CmId, Context, CqHandle, Error, MrHandle, QpHandle, Result, SrqHandle};
use rustc_hash::{FxHashMap, FxHashSet};

use self::addressing::Addressing;
pub use self::addressing::{lid_of, port_gid_of};
use self::memlock::Locked;
use self::quota::Quota;
use crate::{Atomics, Card, Fabric};

/// What a card asks of the device's transport. The default asks nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct TransportRules {
    /// No request is done on a peer's memory directly, and relaxed ordering is taken at its word. The
    /// checker asks for this too.
    pub is_card: bool,
    /// Every WRITE's bytes land out of order.
    pub reorders_writes: bool,
    /// An atomic is a load and a store, between which the processor may change the word.
    pub splits_atomics: bool,
    /// A datagram names its sender by [`lid_of`], and has a header only if it is multicast.
    pub has_lids: bool,
    /// A SEND or WRITE completes once it has left; a SEND with no receive is fatal; and a queue pair
    /// and its connection end together. A queue pair in SQD moves to RTS at its first request.
    pub is_iwarp: bool,
    /// On iWARP, a queue pair in SQD moves to RTS as soon as its connection is established.
    pub either_side_sends_first: bool,
}

impl From<&Card> for TransportRules {
    fn from(card: &Card) -> Self {
        Self {
            is_card: true,
            reorders_writes: !card.features.data_in_order,
            splits_atomics: card.features.atomic_cap == Atomics::Hca,
            has_lids: card.fabric == Fabric::InfiniBand,
            is_iwarp: card.fabric == Fabric::Iwarp,
            either_side_sends_first: !card.behaviour.caller_sends_first,
        }
    }
}

/// One instance of the software device, acting as a card.
pub struct Model {
    card: Card,
    addressing: Addressing,
    process: u32,
    objects: Mutex<Objects>,
}

/// What the model remembers of the device's objects. Locked before the device's own lock.
struct Objects {
    quota: Quota,
    qps: FxHashMap<QpHandle, Qp>,
    qps_by_number: FxHashMap<u32, QpHandle>,
    cqs: FxHashMap<CqHandle, Locked>,
    srqs: FxHashMap<SrqHandle, Locked>,
    /// By local key.
    regions: FxHashMap<u32, Region>,
    /// The `handle` of each address handle whose LID no port has.
    unroutable: FxHashSet<u32>,
    /// On iWARP, what each endpoint that is connecting has offered.
    offers: FxHashMap<CmId, ConnParam>,
}

struct Qp {
    number: u32,
    qp_type: QpType,
    /// Its place in the host's quota.
    place: u32,
    _rings: Locked,
    /// The address and peer that the program gave, which the device knows in its own terms.
    path: Option<(AhAttr, u32)>,
    /// The id of a request that must fail as too long.
    too_long: Option<u64>,
    /// Whether the program has moved it to ERR, or has seen it there by a query or a completion.
    is_known_to_have_failed: bool,
    /// On iWARP, whether it has accepted a connection and has not posted a request since.
    has_just_accepted: bool,
}

struct Region {
    access: Access,
    _pages: Locked,
}

impl Model {
    /// A model for the instance at `ip`. Instances that have the same card and `host` share the
    /// card's queue pairs.
    pub fn new(card: Card, ip: IpAddr, host: u64) -> Result<Arc<Self>> {
        let objects = Objects {
            quota: Quota::open(&card, host)?,
            qps: FxHashMap::default(),
            qps_by_number: FxHashMap::default(),
            cqs: FxHashMap::default(),
            srqs: FxHashMap::default(),
            regions: FxHashMap::default(),
            unroutable: FxHashSet::default(),
            offers: FxHashMap::default(),
        };
        Ok(Arc::new(Self {
            addressing: Addressing::new(card.fabric, ip),
            card,
            process: std::process::id(),
            objects: Mutex::new(objects),
        }))
    }

    /// Makes one of the instance's contexts act as the card.
    pub fn wrap(self: &Arc<Self>, device: Box<dyn Context>) -> Box<dyn Context> {
        let model = self.clone();
        Box::new(Wrapper { model, device })
    }

    /// Counts a region's new range against the card's limits, around the call that `changes` it.
    ///
    /// # Safety
    /// The region must be registered.
    pub unsafe fn reregister(
        &self,
        mr: MrHandle,
        (memory, len): (*mut u8, usize),
        access: Access,
        changes: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (mut objects, region) = (self.objects()?, self.region(memory, len, access)?);
        changes()?;
        // SAFETY: the caller's promise.
        objects.regions.insert(unsafe { (*mr.0).lkey }, region);
        Ok(())
    }

    fn region(&self, memory: *mut u8, len: usize, access: Access) -> Result<Region> {
        let _pages = if access.contains(Access::ON_DEMAND) {
            let has = self.card.features.implicit_region;
            require(has, "paging on demand, and so no implicit region")?;
            Locked::default()
        } else {
            Locked::new(self.card.memlock, memory.addr(), len)?
        };
        Ok(Region { access, _pages })
    }

    /// Fails in a forked child, which may have inherited the lock while it was held.
    fn objects(&self) -> Result<MutexGuard<'_, Objects>> {
        if self.process != std::process::id() {
            let reason = "soft0 was opened before a fork, and only the parent can use it";
            return Err(Error::new(libc::EBADF, reason));
        }
        Ok(self.objects.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn is_iwarp(&self) -> bool {
        self.card.fabric == Fabric::Iwarp
    }
}

/// A context, and its connection manager, as the card would have them.
struct Wrapper {
    model: Arc<Model>,
    device: Box<dyn Context>,
}

impl Wrapper {
    /// Runs `destroy`, and then `forget`, before the device can give the handle out again.
    fn destroy(
        &self,
        destroy: impl FnOnce() -> Result<()>,
        forget: impl FnOnce(&mut Objects),
    ) -> Result<()> {
        let objects = self.model.objects();
        destroy()?;
        if let Ok(mut objects) = objects {
            forget(&mut objects);
        }
        Ok(())
    }
}

impl Objects {
    fn qp(&mut self, qp: QpHandle) -> Result<&mut Qp> {
        let missing = || Error::invalid("the queue pair does not exist");
        self.qps.get_mut(&qp).ok_or_else(missing)
    }
}

fn lacks(feature: &str) -> Error {
    Error::unsupported(format!("the card has no {feature}"))
}

fn require(has: bool, feature: &str) -> Result<()> {
    has.then_some(()).ok_or_else(|| lacks(feature))
}

/// Fails with `EINVAL` if `asked` is beyond the card's limit called `name`.
fn at_most(asked: impl Into<u64>, name: &str, limit: u32) -> Result<()> {
    match asked.into() {
        asked if asked <= limit.into() => Ok(()),
        asked => Err(Error::invalid(format!(
            "{asked} is more than the card's {name} of {limit}"
        ))),
    }
}

/// The card has no more `objects` than its limit called `name`.
fn exhausted(objects: &str, name: &str, limit: u32) -> Error {
    let reason = format!("all of the card's {limit} {objects} are in use ({name})");
    Error::new(libc::ENOMEM, reason)
}
