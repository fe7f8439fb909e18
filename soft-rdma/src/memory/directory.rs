//! What a device publishes to its same-host peers: enough to check a one-sided request without
//! the owner's help, and when the owner wants waking.
//!
//! Only the owner writes it, but for the doorbell. It lies at the front of the owner's heap file.

use std::os::fd::AsFd;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use provider::Result;
use provider::abi::Access;

use super::doorbell::Doorbell;
use super::gate::{Gate, Seen};
use super::keys::Domain;
use crate::limits::{MAX_KEYS, MAX_QPS};
use crate::os::Mapping;
use crate::wire::{Key, Psn, Qpn};

#[repr(C, align(64))]
struct QpEntry {
    /// Open to the connected peer while requests are served.
    gate: Gate,
    /// The sequence number that the responder expects next.
    expected: AtomicU32,
}

#[repr(C)]
struct KeyEntry {
    gate: Gate,
    iova: AtomicU64,
    len: AtomicU64,
    offset: AtomicU64,
}

#[repr(C)]
struct Layout {
    doorbell: Doorbell,
    qps: [QpEntry; MAX_QPS],
    keys: [KeyEntry; MAX_KEYS],
}

/// What a gate is open for.
#[derive(Clone, Copy)]
pub struct Terms {
    pub domain: Domain,
    pub rights: Access,
}

impl Terms {
    /// With the key or queue pair that they are for, in one word so that all change together.
    fn encode(self, name: u32) -> u64 {
        let rights = (self.rights & Access::REMOTE).bits();
        u64::from(name) << 32 | u64::from(self.domain.0) << 8 | u64::from(rights)
    }

    #[inline(always)]
    fn of(gate: &Gate, name: u32) -> Option<(Self, Seen<'_>)> {
        let (word, seen) = gate.read();
        let terms = Self {
            domain: Domain(word as u32 >> 8),
            rights: Access::from_bits_retain(word as u32 & 0xff),
        };
        ((word >> 32) as u32 == name && !terms.rights.is_empty()).then_some((terms, seen))
    }
}

/// Set in the offset of a region that is outside the heap. The other bits are then its address.
pub const PRIVATE: u64 = 1 << 63;

/// A region that peers may reach without the owner's help.
pub struct Published {
    pub terms: Terms,
    pub iova: u64,
    pub len: u64,
    /// Where it starts in the heap file, unless it is [`PRIVATE`].
    pub offset: u64,
}

pub struct Directory(Mapping);

impl Directory {
    pub const LEN: usize = size_of::<Layout>();

    /// An empty file is that of a device that has no same-host peers.
    pub fn map(heap_file: impl AsFd) -> Result<Self> {
        if rustix::fs::fstat(&heap_file).is_ok_and(|status| status.st_size == 0) {
            return Mapping::private(Self::LEN).map(Self);
        }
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

    pub fn open_qp(&self, qp: Qpn, peer: Qpn, terms: Terms) {
        let (gate, word) = (
            &self.layout().qps[qp.index()].gate,
            terms.encode(peer.get()),
        );
        if gate.read().0 != word {
            gate.close();
            gate.open(word);
        }
    }

    pub fn close_qp(&self, qp: Qpn) {
        self.layout().qps[qp.index()].gate.close();
    }

    /// What `qp` serves, if it is connected to `peer`.
    #[inline(always)]
    pub fn connection(&self, qp: Qpn, peer: Qpn) -> Option<(Terms, Seen<'_>)> {
        Terms::of(&self.layout().qps[qp.index()].gate, peer.get())
    }

    /// Release: whoever reads it also sees what the packets before it wrote.
    #[inline]
    pub fn set_expected(&self, qp: Qpn, psn: Psn) {
        let entry = &self.layout().qps[qp.index()];
        entry.expected.store(psn.get(), Release);
    }

    #[inline(always)]
    pub fn expected(&self, qp: Qpn) -> Psn {
        Psn::new(self.layout().qps[qp.index()].expected.load(Acquire))
    }

    /// The key must be closed.
    pub fn open_key(&self, key: Key, region: &Published) {
        let entry = &self.layout().keys[key.index()];
        // Release: a peer that reads one of these with the old terms also sees the epoch that ended them.
        entry.iova.store(region.iova, Release);
        entry.len.store(region.len, Release);
        entry.offset.store(region.offset, Release);
        entry.gate.open(region.terms.encode(key.0));
    }

    /// Says whether a peer may have a hazard raised for it.
    pub fn close_key(&self, key: Key) -> bool {
        let entry = &self.layout().keys[key.index()];
        entry.gate.close() && entry.offset.load(Acquire) & PRIVATE == 0
    }

    /// Makes a closed key count as open for [`Self::close_key`], while it admits nothing.
    pub fn quarantine_key(&self, key: Key) {
        let (domain, rights) = (Domain(0), Access::empty());
        let gate = &self.layout().keys[key.index()].gate;
        gate.open(Terms { domain, rights }.encode(key.0));
    }

    /// The region of `key`. The answer holds only under a hazard that finds the gate as it was seen.
    #[inline(always)]
    pub fn region(&self, key: Key) -> Option<(Published, Seen<'_>)> {
        let entry = &self.layout().keys[key.index()];
        let (terms, seen) = Terms::of(&entry.gate, key.0)?;
        let region = Published {
            terms,
            iova: entry.iova.load(Acquire),
            len: entry.len.load(Acquire),
            offset: entry.offset.load(Acquire),
        };
        Some((region, seen))
    }
}
