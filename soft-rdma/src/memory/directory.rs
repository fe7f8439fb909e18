//! What a device publishes to its same-host peers: enough to check a one-sided request without
//! the owner's help, and when the owner wants waking.
//!
//! Only the owner writes it, but for the doorbell. It lies at the front of the owner's heap file.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use provider::Result;
use provider::abi::Access;

use super::{Domain, Doorbell};
use crate::limits::{MAX_KEYS, MAX_QPS};
use crate::os::Mapping;
use crate::wire::{Key, Psn, Qpn};

#[repr(C, align(64))]
pub struct QpEntry {
    /// The domain, the connected peer and the remote rights; zero unless requests are served.
    gate: AtomicU64,
    /// The sequence number that the responder expects next.
    expected: AtomicU32,
}

#[repr(C)]
pub struct KeyEntry {
    /// The domain, the key and the remote rights; zero unless the entry is in force.
    gate: AtomicU64,
    iova: AtomicU64,
    len: AtomicU64,
    /// Where the region starts in the heap file.
    offset: AtomicU64,
}

#[repr(C)]
struct Layout {
    doorbell: Doorbell,
    qps: [QpEntry; MAX_QPS],
    keys: [KeyEntry; MAX_KEYS],
}

/// A queue pair's or key's domain, name and rights, in one word so that they change together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Gate(u64);

impl Gate {
    fn new(domain: Domain, name: u32, rights: Access) -> Self {
        let rights = (rights & Access::REMOTE).bits();
        Self(u64::from(name) << 32 | u64::from(domain.0) << 8 | u64::from(rights))
    }

    #[inline]
    pub fn admits(self, name: u32, right: Access) -> bool {
        let right = u64::from(right.bits());
        self.0 & (u64::MAX << 32 | right) == u64::from(name) << 32 | right
    }

    #[inline]
    pub fn domain(self) -> Domain {
        Domain(self.0 as u32 >> 8)
    }
}

pub struct Directory(Mapping);

impl Directory {
    pub const LEN: usize = size_of::<Layout>();

    pub fn map(heap_file: impl AsFd) -> Result<Self> {
        Mapping::new(heap_file, 0, Self::LEN).map(Self)
    }

    #[inline]
    fn layout(&self) -> &Layout {
        // SAFETY: the mapping is page-aligned and as large as the layout, which holds only
        // atomics; its one flag is only ever given 0 or 1.
        unsafe { self.0.start().cast().as_ref() }
    }

    #[inline]
    pub fn doorbell(&self) -> &Doorbell {
        &self.layout().doorbell
    }

    pub fn open_qp(&self, qp: Qpn, domain: Domain, peer: Qpn, rights: Access) {
        let gate = Gate::new(domain, peer.get(), rights);
        self.layout().qps[qp.index()].gate.store(gate.0, SeqCst);
    }

    /// SeqCst, so that a later look at the peers' hazards sees whoever missed this store.
    pub fn close_qp(&self, qp: Qpn) {
        self.layout().qps[qp.index()].gate.store(0, SeqCst);
    }

    #[inline(always)]
    pub fn qp(&self, qp: Qpn) -> &QpEntry {
        &self.layout().qps[qp.index()]
    }

    /// Release: whoever reads it also sees what the packets before it wrote.
    #[inline]
    pub fn set_expected(&self, qp: Qpn, psn: Psn) {
        self.layout().qps[qp.index()]
            .expected
            .store(psn.get(), Release);
    }

    pub fn open_key(
        &self,
        key: Key,
        domain: Domain,
        rights: Access,
        iova: u64,
        len: u64,
        offset: u64,
    ) {
        let entry = &self.layout().keys[key.index()];
        entry.iova.store(iova, Relaxed);
        entry.len.store(len, Relaxed);
        entry.offset.store(offset, Relaxed);
        // Publishes the three stores above.
        entry
            .gate
            .store(Gate::new(domain, key.0, rights).0, Release);
    }

    /// Says whether it was open. SeqCst, as for [`Self::close_qp`].
    pub fn close_key(&self, key: Key) -> bool {
        let gate = &self.layout().keys[key.index()].gate;
        gate.load(Relaxed) != 0 && gate.swap(0, SeqCst) != 0
    }

    /// Makes a closed key count as open for [`Self::close_key`], while it admits nothing.
    pub fn quarantine_key(&self, key: Key) {
        self.layout().keys[key.index()]
            .gate
            .store(Gate::new(Domain(0), key.0, Access::empty()).0, SeqCst);
    }

    #[inline(always)]
    pub fn key(&self, key: Key) -> &KeyEntry {
        &self.layout().keys[key.index()]
    }
}

impl QpEntry {
    #[inline(always)]
    pub fn gate(&self) -> Gate {
        Gate(self.gate.load(SeqCst))
    }

    #[inline(always)]
    pub fn expected(&self) -> Psn {
        Psn::new(self.expected.load(Acquire))
    }
}

impl KeyEntry {
    #[inline(always)]
    pub fn gate(&self) -> Gate {
        Gate(self.gate.load(SeqCst))
    }

    /// Where `len` bytes at `address` lie in the heap file, if the key covers them all. The answer
    /// holds only under a hazard that was raised before the key's gate was read.
    #[inline(always)]
    pub fn locate(&self, address: u64, len: u64) -> Option<u64> {
        let start = address.checked_sub(self.iova.load(Relaxed))?;
        let fits = start.checked_add(len)? <= self.len.load(Relaxed);
        fits.then(|| self.offset.load(Relaxed).wrapping_add(start))
    }
}
