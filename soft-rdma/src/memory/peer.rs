//! A same-host peer's memory, on which this process does WRITEs, READs and atomics itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use provider::Result;
use provider::abi::Access;

use super::gate::{Gates, Hazard, Raised, Seen};
use super::heap::Arenas;
use super::{Chooser, Directory, Fault, LINE, PRIVATE, Published, Span, Stores};
use crate::os::{Descriptor, Mapping};
use crate::wire::{Key, Qpn};

/// One side's hazards on a link. Queue pairs are spread over them, so that threads seldom share one.
#[repr(C)]
pub struct Hazards([Hazard; 16]);

/// What a peer may be using directly.
#[derive(Clone, Copy)]
pub enum Held {
    Key(Key),
    Qp(Qpn),
}

/// A fault on a load maps all that the owner has of this much memory. One on a store maps one page.
const FAULT_AROUND: usize = 64 << 10;

pub struct PeerMemory {
    pub directory: Directory,
    arenas: Arenas,
    /// What the two ends of the link share, which starts with each one's [`Hazards`].
    link: Mapping,
    side: usize,
}

/// A region of the peer's that one connection may use, for as long as neither gate is closed.
#[derive(Clone, Copy)]
pub struct Grant<'a> {
    hazard: &'a Hazard,
    name: u64,
    gates: [Seen<'a>; 2],
    rights: Access,
    iova: u64,
    memory: Span<'a>,
}

/// A grant that keeps its memory mapped, and so can be stored.
pub struct KeptGrant {
    pub key: Key,
    /// Borrows from `memory`.
    grant: Grant<'static>,
    memory: Arc<PeerMemory>,
}

// SAFETY: the grant's pointers are into shared memory, which any thread may use.
unsafe impl Send for KeptGrant {}

impl KeptGrant {
    /// As [`PeerMemory::grant`]. It takes the share of `memory` that an `earlier` one has, if it can.
    #[inline]
    pub fn new(
        earlier: Option<Self>,
        memory: &Arc<PeerMemory>,
        [requester, responder]: [Qpn; 2],
        key: Key,
    ) -> Option<Self> {
        let grant = memory.grant(requester, responder, key)?;
        // SAFETY: the grant borrows from `memory`, of which a share is kept beside it.
        let grant = unsafe { std::mem::transmute::<Grant<'_>, Grant<'static>>(grant) };
        let share = earlier.map(|earlier| earlier.memory);
        let share = share.filter(|share| Arc::ptr_eq(share, memory));
        let memory = share.unwrap_or_else(|| memory.clone());
        Some(Self { key, grant, memory })
    }

    #[inline(always)]
    pub fn get(&self) -> &Grant<'_> {
        &self.grant
    }

    pub fn memory(&self) -> &Arc<PeerMemory> {
        &self.memory
    }
}

/// The bytes of a request that passed every check. The owner waits for this to be dropped before
/// it lets go of the key or the queue pair.
pub struct Admission<'a> {
    target: Span<'a>,
    _hazard: Raised<'a>,
}

impl PeerMemory {
    /// `link` must start with two [`Hazards`], of which this side raises the first or the second.
    pub fn new(heap_file: Descriptor, link: Mapping, is_second: bool) -> Result<Self> {
        assert!((link.offset_of(link.start().as_ptr(), 2 * size_of::<Hazards>())).is_some());
        Ok(Self {
            directory: Directory::map(&heap_file)?,
            arenas: Arenas::new(heap_file),
            link,
            side: is_second.into(),
        })
    }

    #[inline(always)]
    fn hazards(&self, side: usize) -> &[Hazard; 16] {
        // SAFETY: the mapping is page-aligned and holds both sides' hazards, which are only atomics.
        unsafe { &self.link.start().cast::<Hazards>().add(side).as_ref().0 }
    }

    /// Whether the peer is using something of this process's this instant.
    pub fn holds(&self, held: Held) -> bool {
        let mut names = self.hazards(1 - self.side).iter().map(Hazard::name);
        names.any(|name| match held {
            Held::Key(key) => name as u32 == key.0,
            Held::Qp(qp) => (name >> 32) as u32 == qp.get(),
        })
    }

    /// Makes the responder's checks of a connection and a key. After `None`, a request goes as
    /// packets, and the responder either serves it or fails it in the usual way.
    #[inline(always)]
    pub fn grant(&self, requester: Qpn, responder: Qpn, key: Key) -> Option<Grant<'_>> {
        let (region, Gates(gates)) = self.region([requester, responder], key)?;
        if region.offset & PRIVATE != 0 {
            return None;
        }
        let start = self.arenas.map(region.offset, region.len).ok()?;
        let hazards = self.hazards(self.side);
        Some(Grant {
            hazard: &hazards[requester.index() % hazards.len()],
            name: u64::from(responder.get()) << 32 | u64::from(key.0),
            gates,
            rights: region.terms.rights,
            iova: region.iova,
            // SAFETY: the range lies in an arena, which stays mapped while `self` is borrowed.
            memory: unsafe { Span::new(start.as_ptr(), region.len as usize) },
        })
    }

    /// Makes the same checks for a READ of memory outside the heap, and gives its address in the peer.
    pub fn locate_private(
        &self,
        ends: [Qpn; 2],
        key: Key,
        address: u64,
        len: usize,
    ) -> Option<(u64, Gates<'_>)> {
        let (region, gates) = self.region(ends, key)?;
        let offset = address.wrapping_sub(region.iova);
        let is_admitted = region.offset & PRIVATE != 0
            && region.terms.rights.contains(Access::REMOTE_READ)
            && offset.checked_add(len as u64)? <= region.len;
        is_admitted.then(|| ((region.offset & !PRIVATE).wrapping_add(offset), gates))
    }

    /// The region of `key`, with the rights that it has through one connection.
    #[inline(always)]
    fn region(&self, [requester, responder]: [Qpn; 2], key: Key) -> Option<(Published, Gates<'_>)> {
        let (mut region, seen_key) = self.directory.region(key)?;
        let (connection, seen_qp) = self.directory.connection(responder, requester)?;
        region.terms.rights &= connection.rights;
        (connection.domain == region.terms.domain).then_some((region, Gates([seen_key, seen_qp])))
    }
}

impl<'a> Grant<'a> {
    #[inline(always)]
    fn locate(&self, address: u64, len: usize) -> Option<Span<'a>> {
        let offset = address.wrapping_sub(self.iova) as usize;
        if offset.checked_add(len)? > self.memory.len() {
            return None;
        }
        // SAFETY: the range lies in `memory`.
        Some(unsafe { Span::new(self.memory.start().add(offset), len) })
    }

    /// Admits a request that needs `right` to `len` bytes at `address`.
    #[inline(always)]
    pub fn admit(&self, right: Access, address: u64, len: usize) -> Option<Admission<'a>> {
        let target = self.locate(address, len)?;
        let is_misaligned =
            right == Access::REMOTE_ATOMIC && !(target.is_word() && address.is_multiple_of(8));
        if is_misaligned || !self.rights.intersects(right) {
            return None;
        }
        let _hazard = self.hazard.raise(self.name, &self.gates)?;
        Some(Admission { target, _hazard })
    }

    /// The bytes of a range that may be read and written, if the gates are open now.
    pub fn map(&self, address: u64, len: usize) -> Option<Span<'a>> {
        self.admit(Access::REMOTE_READ, address, len)?;
        Some(self.admit(Access::REMOTE_WRITE, address, len)?.target)
    }

    /// Starts to take the cache lines of a range from other cores. No address can make that fault.
    #[inline(always)]
    pub fn prefetch(&self, address: u64, len: usize) {
        let start = self
            .memory
            .start()
            .wrapping_add(address.wrapping_sub(self.iova) as usize);
        for offset in (0..len).step_by(LINE) {
            prefetch_for_writing(start.wrapping_add(offset));
        }
    }
}

impl Admission<'_> {
    /// `source` has the admitted length.
    #[inline(always)]
    pub fn write(
        self,
        source: &[Span<'_>],
        stores: &mut Chooser,
    ) -> std::result::Result<(), Fault> {
        let target = self.target;
        if target.len() >= *Stores::CHOSEN_FOR.start() {
            map_around(target);
        }
        stores.run(
            target.len(),
            #[inline(always)]
            move |stores| target.place(source, stores),
        )
    }

    /// Gives `None` unless the admitted bytes are that many aligned words.
    #[inline(always)]
    pub fn write_words<const WORDS: usize>(self, words: impl Fn() -> [u64; WORDS]) -> Option<()> {
        let fits = self.target.len() == 8 * WORDS && self.target.start().addr().is_multiple_of(8);
        // SAFETY: that has just been checked, and a peer's heap stays mapped.
        fits.then(|| unsafe { self.target.store_words(words()) })
    }

    /// `sink` has the admitted length.
    #[inline(always)]
    pub fn read(self, sink: &[Span<'_>]) -> std::result::Result<(), Fault> {
        self.target.scatter(sink, Stores::Cached)
    }

    /// Adds `operand`, or with `expected` swaps it in. Returns what the word held.
    #[inline]
    pub fn atomic(self, expected: Option<u64>, operand: u64) -> std::result::Result<u64, Fault> {
        match expected {
            Some(expected) => self.target.compare_swap(expected, operand),
            None => self.target.fetch_add(operand),
        }
    }
}

#[inline(never)]
fn map_around(target: Span<'_>) {
    for offset in (0..target.len()).step_by(FAULT_AROUND) {
        // SAFETY: the byte is in the span, and a peer's heap stays mapped.
        let byte = unsafe { AtomicU8::from_ptr(target.start().add(offset)) };
        std::hint::black_box(byte.load(Ordering::Relaxed));
    }
}

#[inline(always)]
fn prefetch_for_writing(_line: *mut u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and changes nothing that a program can see.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) _line.addr(), options(nostack, preserves_flags, readonly));
    }
}
