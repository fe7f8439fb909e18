//! One direction of a `shm` link: a ring of slots, and beside it a ring of bytes for large payloads.
//!
//! A slot's first word holds a stamp that changes with every lap, so the consumer learns of a
//! small packet and reads it from one cache line. The producer reads the consumer's count only
//! when it seems to be out of room.

use std::cell::UnsafeCell;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::SLOTS;
use super::atomic::{AtomicU32, AtomicU64};
use crate::memory::{Chooser, Span, Stores};
use crate::transport::Refusal;
use crate::wire::{BASE_LEN, Extension, Header, Malformed};

const SLOT_LEN: usize = 128;

/// Both sides copy at once when a long message comes in pieces of this size.
pub const MAX_PAYLOAD: u32 = 32 << 10;
/// Light traffic goes back to the front of the bulk ring from here, and never touches the rest.
const LIGHT_USE: u32 = 128 << 10;

#[derive(Default)]
#[repr(C, align(128))]
struct Line<T>(T);

#[repr(C, align(128))]
struct Slot {
    first: AtomicU64,
    second: AtomicU64,
    /// The header's extension if it has one, and then the payload or its place in the bulk ring.
    rest: UnsafeCell<[u8; SLOT_LEN - BASE_LEN]>,
}

/// All zeros is an empty ring.
#[repr(C, align(4096))]
pub struct Ring {
    consumed: Line<AtomicU32>,
    /// Nonzero once the producer has found the ring full.
    wants_room: Line<AtomicU32>,
    slots: [Slot; SLOTS as usize],
}

/// A ring and its bytes, of which there are a power of two.
#[derive(Clone, Copy)]
pub struct RingMemory {
    pub ring: NonNull<Ring>,
    pub bulk: NonNull<[u8]>,
}

// SAFETY: it is shared memory, which any thread may use.
unsafe impl Send for RingMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for RingMemory {}

impl Ring {
    /// For atomics that are more than their bits.
    #[cfg(test)]
    #[allow(dead_code, reason = "only the model has such atomics")]
    pub fn empty() -> Self {
        let slot = |_| Slot {
            first: Default::default(),
            second: Default::default(),
            rest: [0; _].into(),
        };
        Self {
            consumed: Line::default(),
            wants_room: Line::default(),
            slots: std::array::from_fn(slot),
        }
    }

    #[inline]
    fn slot(&self, count: u32) -> &Slot {
        &self.slots[(count % SLOTS) as usize]
    }

    /// Whether the consumer has finished with the first `count` packets.
    pub fn has_consumed(&self, count: u32) -> bool {
        self.consumed.0.load(Relaxed).wrapping_sub(count) as i32 >= 0
    }
}

impl RingMemory {
    #[inline]
    fn bulk<'a>(self, position: u32, len: u32) -> Option<Span<'a>> {
        let (offset, len) = (position as usize & (self.bulk.len() - 1), len as usize);
        // SAFETY: the range lies in the bulk ring, and no span leaves this file unbounded.
        (len <= self.bulk.len() - offset)
            .then(|| unsafe { Span::new(self.bulk.cast::<u8>().as_ptr().add(offset), len) })
    }
}

#[inline]
fn stamp(count: u32) -> u8 {
    (count / SLOTS) as u8 | 0x80
}

#[inline]
fn fits_in_slot(header: &Header) -> bool {
    header.framed_len() + header.len as usize <= SLOT_LEN
}

impl Slot {
    #[inline]
    fn extension(&self) -> *mut Extension {
        self.rest.get().cast()
    }

    /// Where the payload, or its position in the bulk ring, goes. It is aligned to 16.
    #[inline]
    fn body(&self, header: &Header) -> *mut u8 {
        self.rest
            .get()
            .cast::<u8>()
            .wrapping_add(header.framed_len() - BASE_LEN)
    }
}

pub struct Producer {
    memory: RingMemory,
    produced: u32,
    /// As last seen.
    consumed: u32,
    /// Positions in the bulk ring, which wrap only with the integer.
    head: u32,
    tail: u32,
    /// What `head` was before each slot's packet.
    heads: Box<[u32; SLOTS as usize]>,
    stores: Chooser,
}

impl Producer {
    /// # Safety
    /// The ring must start empty, outlive the producer, and have no other.
    pub unsafe fn new(memory: RingMemory) -> Self {
        Self {
            memory,
            produced: 0,
            consumed: 0,
            head: 0,
            tail: 0,
            heads: Box::new([0; SLOTS as usize]),
            stores: Chooser::default(),
        }
    }

    #[inline]
    fn ring<'a>(&self) -> &'a Ring {
        // SAFETY: the ring outlives the producer, and no reference leaves this file unbounded.
        unsafe { self.memory.ring.as_ref() }
    }

    #[inline]
    pub fn produced(&self) -> u32 {
        self.produced
    }

    fn is_drained(&mut self) -> bool {
        self.refresh();
        self.consumed == self.produced
    }

    fn refresh(&mut self) {
        // Acquire: the consumer has finished reading what is about to be overwritten.
        self.consumed = self.ring().consumed.0.load(Acquire);
        self.tail = if self.consumed == self.produced {
            self.head
        } else {
            self.heads[(self.consumed % SLOTS) as usize]
        };
    }

    #[cold]
    fn full(&self) -> Refusal {
        // No fence: the consumer has many packets to go, and looks again after each batch.
        let wants_room = &self.ring().wants_room.0;
        if wants_room.load(Relaxed) == 0 {
            wants_room.store(1, Relaxed);
        }
        Refusal::Full
    }

    #[inline(always)]
    pub fn push(&mut self, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal> {
        if self.produced.wrapping_sub(self.consumed) >= SLOTS {
            self.refresh();
            if self.produced.wrapping_sub(self.consumed) >= SLOTS {
                return Err(self.full());
            }
        }
        let slot = self.ring().slot(self.produced);
        self.heads[(self.produced % SLOTS) as usize] = self.head;
        if fits_in_slot(header) {
            // SAFETY: the payload fits, and the consumer has finished with the slot.
            unsafe { Span::new(slot.body(header), header.len as usize) }
                .gather(payload, Stores::Cached)
                .map_err(|_| Refusal::Fault)?;
        } else {
            let position = self.push_bulk(header.len, payload)?;
            // SAFETY: the body is aligned and in the slot, with which the consumer has finished.
            unsafe { slot.body(header).cast::<u32>().write(position) };
        }
        if header.is_extended() {
            // SAFETY: as above.
            unsafe { slot.extension().write(header.extension) };
        }
        let [first, second] = header.base();
        slot.second.store(second, Relaxed);
        slot.first
            .store(first | u64::from(stamp(self.produced)), Release);
        self.produced = self.produced.wrapping_add(1);
        Ok(())
    }

    fn push_bulk(&mut self, len: u32, payload: &[Span<'_>]) -> Result<u32, Refusal> {
        let (size, bulk_len) = (len.next_multiple_of(64), self.memory.bulk.len() as u32);
        let next_lap = (self.head | (bulk_len - 1)).wrapping_add(1);
        let offset = self.head & (bulk_len - 1);
        if len < MAX_PAYLOAD
            && offset / LIGHT_USE != (offset + size) / LIGHT_USE
            && self.is_drained()
        {
            (self.head, self.tail) = (next_lap, next_lap);
            self.heads[(self.produced % SLOTS) as usize] = next_lap;
        }
        let position = if (self.head & (bulk_len - 1)) + size > bulk_len {
            next_lap
        } else {
            self.head
        };
        let end = position.wrapping_add(size);
        if end.wrapping_sub(self.tail) > bulk_len {
            self.refresh();
            if end.wrapping_sub(self.tail) > bulk_len {
                return Err(self.full());
            }
        }
        let room = self.memory.bulk(position, len).ok_or(Refusal::Fault)?;
        self.stores
            .run(room.len(), |stores| room.gather(payload, stores))
            .map_err(|_| Refusal::Fault)?;
        self.head = end;
        Ok(position)
    }
}

pub struct Consumer {
    memory: RingMemory,
    consumed: u32,
}

impl Consumer {
    /// # Safety
    /// The ring must outlive the consumer, and any earlier one must have gone.
    pub unsafe fn new(memory: RingMemory) -> Self {
        // SAFETY: the caller's promise.
        let consumed = unsafe { memory.ring.as_ref() }.consumed.0.load(Relaxed);
        Self { memory, consumed }
    }

    #[inline]
    fn ring(&self) -> &Ring {
        // SAFETY: the ring outlives the consumer.
        unsafe { self.memory.ring.as_ref() }
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.ring().slot(self.consumed).first.load(Relaxed) as u8 == stamp(self.consumed)
    }

    /// Offers the next packet to `take`, and says whether there was one that it took.
    #[inline]
    pub fn pop(&mut self, take: impl FnOnce(&Header, Span<'_>) -> bool) -> Result<bool, Malformed> {
        let slot = self.ring().slot(self.consumed);
        // Acquire pairs with the release in `Producer::push`.
        let first = slot.first.load(Acquire);
        if first as u8 != stamp(self.consumed) {
            return Ok(false);
        }
        let mut header = Header::from_base([first, slot.second.load(Relaxed)]);
        if header.is_extended() {
            // SAFETY: the slot is the consumer's until it is counted, and any bytes are an extension.
            header.extension = unsafe { slot.extension().read() };
        }
        let payload = if fits_in_slot(&header) {
            // SAFETY: the payload lies in the slot.
            unsafe { Span::new(slot.body(&header), header.len as usize) }
        } else {
            // SAFETY: the body is aligned and in the slot.
            let position = unsafe { slot.body(&header).cast::<u32>().read() };
            self.memory.bulk(position, header.len).ok_or(Malformed)?
        };
        if !take(&header, payload) {
            return Ok(false);
        }
        self.consumed = self.consumed.wrapping_add(1);
        self.ring().consumed.0.store(self.consumed, Release);
        Ok(true)
    }

    /// Whether the producer has found the ring full since this last said so.
    #[inline]
    pub fn take_wish_for_room(&self) -> bool {
        let wants_room = &self.ring().wants_room.0;
        wants_room.load(Relaxed) != 0 && wants_room.swap(0, Relaxed) != 0
    }
}
