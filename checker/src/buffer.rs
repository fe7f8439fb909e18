//! A request's bytes in the program's memory, and the copy that stands in for them.

use std::alloc::{self, Layout};
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use provider::abi::Sge;

/// Copies to the first pointer from the second, as the device does: others may use the bytes meanwhile. Returns
/// false if the program has unmapped or protected them, where the device survives that.
pub type CopyBytes = unsafe fn(*mut u8, *const u8, usize) -> bool;

/// The byte that fills a READ's buffer until its data is placed.
const PATTERN: u8 = 0xcb;
/// How many bytes are compared, or filled, at a time.
const BLOCK: usize = 8192;

/// One registration of a region, which its requests may outlive.
pub struct Registration {
    pub key: u32,
    pub is_live: AtomicBool,
}

/// An entry of a scatter/gather list, which was within its region and its rights at the post.
#[derive(Clone)]
pub struct Piece {
    pub bytes: Range<usize>,
    pub registration: Arc<Registration>,
}

impl Piece {
    pub fn is_registered(&self) -> bool {
        self.registration.is_live.load(Relaxed)
    }
}

/// The memory of one request. It is touched only while it is registered, when it belongs to the device.
#[derive(Clone)]
pub struct Buffer {
    pub pieces: Vec<Piece>,
    pub len: usize,
    copy: CopyBytes,
}

pub fn intersection(a: &Range<usize>, b: &Range<usize>) -> Option<Range<usize>> {
    Some(a.start.max(b.start)..a.end.min(b.end)).filter(|both| !both.is_empty())
}

impl Buffer {
    pub fn new(pieces: Vec<Piece>, copy: CopyBytes) -> Option<Self> {
        let len = pieces.iter().map(|piece| piece.bytes.len()).sum();
        (len > 0).then_some(Self { pieces, len, copy })
    }

    /// The first addresses that it shares with `other`.
    pub fn overlap(&self, other: &Self) -> Option<Range<usize>> {
        let mut others = other.pieces.iter();
        others.find_map(|other| self.overlap_with(&other.bytes))
    }

    pub fn overlap_with(&self, bytes: &Range<usize>) -> Option<Range<usize>> {
        let mut pieces = self.pieces.iter();
        pieces.find_map(|piece| intersection(&piece.bytes, bytes))
    }

    /// The address of the byte at `offset`.
    pub fn address(&self, mut offset: usize) -> usize {
        for piece in &self.pieces {
            match offset.checked_sub(piece.bytes.len()) {
                Some(rest) => offset = rest,
                None => return piece.bytes.start + offset,
            }
        }
        0
    }

    /// Calls `copy` with the address, offset and length of each piece's part of `offsets`, until one fails.
    fn each(&self, offsets: Range<usize>, copy: impl Fn(*mut u8, usize, usize) -> bool) -> bool {
        let mut end = 0;
        self.pieces.iter().all(|piece| {
            let start = end;
            end += piece.bytes.len();
            intersection(&(start..end), &offsets).is_none_or(|part| {
                let address = piece.bytes.start + (part.start - start);
                let address = ptr::with_exposed_provenance_mut(address);
                piece.is_registered() && copy(address, part.start, part.len())
            })
        })
    }

    fn read(&self, start: usize, into: &mut [u8]) -> bool {
        let (to, offsets) = (into.as_mut_ptr(), start..start + into.len());
        // SAFETY: the part is registered, and is within `offsets`, which `into` has room for.
        self.each(offsets, |from, offset, len| unsafe {
            (self.copy)(to.add(offset - start), from, len)
        })
    }

    /// A copy of it, if it can be read and there is memory for one.
    pub fn save(&self) -> Option<Shadow> {
        let shadow = Shadow::new(self.len)?;
        // SAFETY: nothing else has the new shadow.
        let bytes = unsafe { std::slice::from_raw_parts_mut(shadow.start.as_ptr(), self.len) };
        self.read(0, bytes).then_some(shadow)
    }

    /// From the first to the last offset at which it differs from `saved`, which no device has been given.
    /// What can no longer be read differs.
    pub fn changes(&self, saved: &Shadow) -> Option<Range<usize>> {
        // SAFETY: nothing writes to the shadow.
        let saved = unsafe { std::slice::from_raw_parts(saved.start.as_ptr(), saved.len) };
        let (mut now, mut changes) = (vec![0; self.len.min(BLOCK)], None::<Range<usize>>);
        for (start, old) in (0..).step_by(BLOCK).zip(saved.chunks(BLOCK)) {
            let now = &mut now[..old.len()];
            let is_readable = self.read(start, now);
            if !is_readable || now != old {
                let differs = |&at: &usize| !is_readable || now[at] != old[at];
                let first = start + (0..old.len()).find(differs)?;
                let end = start + (0..old.len()).rfind(differs)? + 1;
                changes = Some(changes.map_or(first, |changes| changes.start)..end);
            }
        }
        changes
    }

    /// Copies `offsets` of `shadow` to it, and says whether that worked. It must have been resolved for writing.
    pub fn place(&self, shadow: &Shadow, offsets: Range<usize>) -> bool {
        let offsets = offsets.start..offsets.end.min(shadow.len);
        // SAFETY: the part is registered for writing, and is within the shadow.
        self.each(offsets, |to, offset, len| unsafe {
            (self.copy)(to, shadow.start.as_ptr().add(offset), len)
        })
    }

    /// Fills it with a pattern. It must have been resolved for writing.
    pub fn scramble(&self) {
        static FILLED: [u8; BLOCK] = [PATTERN; BLOCK];
        for start in (0..self.len).step_by(BLOCK) {
            // SAFETY: the part is registered for writing, and is no longer than a block.
            self.each(start..start + BLOCK, |to, _, len| unsafe {
                (self.copy)(to, FILLED.as_ptr(), len)
            });
        }
    }
}

/// Memory of the checker's own, which the device may be writing. It must outlive any request that names it.
pub struct Shadow {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Shadow {}

impl Shadow {
    /// `len` (at least 1) zeroed bytes, of which long stretches take no pages until they are written.
    pub fn new(len: usize) -> Option<Self> {
        let layout = Self::layout(len).filter(|_| len > 0)?;
        // SAFETY: the layout is not empty.
        let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
        Some(Self { start, len })
    }

    fn layout(len: usize) -> Option<Layout> {
        Layout::from_size_align(len, align_of::<u64>()).ok()
    }

    /// A list like `list`, which is as long as the shadow, that names the shadow through the implicit region's `lkey`.
    pub fn in_place_of(&self, list: &[Sge], lkey: u32) -> Vec<Sge> {
        let mut next = self.start.as_ptr().expose_provenance() as u64;
        let entries = list.iter().map(|&Sge { length, .. }| {
            let addr = next;
            next += u64::from(length);
            Sge { addr, length, lkey }
        });
        entries.collect()
    }
}

impl Drop for Shadow {
    fn drop(&mut self) {
        if let Some(layout) = Self::layout(self.len) {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(self.start.as_ptr(), layout) };
        }
    }
}
