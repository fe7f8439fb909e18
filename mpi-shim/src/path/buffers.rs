//! The library's own registered memory: for packets, and for bytes that cannot be posted from where
//! they are.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytemuck::Pod;
use verbs::raw::Segment;
use verbs::{Access, Buffer, Exposed, LocalKey, ProtectionDomain, RemoteKey};

use super::memory::{Registry, RemoteAddress};
use super::sizes::QueueSizes;
use crate::base::{Activity, LentMut, Result};

/// A piece of a device's [`Buffers`]. Those outlive the queue pairs, and every layer that is given
/// a piece is dropped together with them.
#[derive(Clone, Copy, Debug)]
pub struct Registered {
    bytes: LentMut<'static>,
    local: LocalKey,
    remote: RemoteKey,
}

impl Registered {
    #[inline(always)]
    pub fn bytes(self) -> LentMut<'static> {
        self.bytes
    }

    /// As many of the `len` bytes from `offset` on as there are.
    #[inline(always)]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let bytes = self.bytes.skip(offset).first(len);
        Self { bytes, ..self }
    }

    /// Its first byte, as the device's peers name it.
    pub fn remote(self) -> RemoteAddress {
        RemoteAddress::new(self.bytes.as_ptr(), self.remote)
    }

    /// The value at `offset`, which has landed.
    #[inline(always)]
    pub fn read<T: Pod>(self, offset: usize) -> T {
        assert!(offset < self.bytes.len() && size_of::<T>() <= self.bytes.len() - offset);
        // SAFETY: it is in bounds, the memory was zeroed when allocated, and any bytes are a `T`.
        unsafe { self.bytes.as_ptr().add(offset).cast::<T>().read_unaligned() }
    }

    /// The aligned word at `offset`.
    #[inline(always)]
    pub fn word(self, offset: usize) -> Word {
        assert!(offset < self.bytes.len());
        let word = self.bytes.skip(offset);
        assert!(word.as_ptr().cast::<u64>().is_aligned());
        Word(word)
    }

    #[inline(always)]
    pub(super) fn segment(self) -> Segment {
        Segment::new(self.bytes.as_ptr(), self.bytes.len() as u32, self.local)
    }
}

/// A word of [`Registered`] memory that a peer may be writing.
#[derive(Clone, Copy, Debug)]
pub struct Word(LentMut<'static>);

impl Word {
    /// Whoever sees its last write also sees what the peer wrote before.
    #[inline(always)]
    pub fn load(self) -> u64 {
        // SAFETY: it is aligned and starts in bounds, and an allocation is of whole words.
        unsafe { AtomicU64::from_ptr(self.0.as_ptr().cast()) }.load(Ordering::Acquire)
    }
}

/// A bounce buffer, which its holder alone uses until it is given back.
#[derive(Debug)]
pub struct Bounce(Registered);

impl Bounce {
    /// Its first `len` bytes.
    #[inline]
    pub fn first(&self, len: usize) -> Registered {
        self.0.slice(0, len)
    }
}

/// All such memory of one device.
pub struct Buffers {
    pub registry: Arc<Registry>,
    device: usize,
    /// The bytes in a bounce buffer.
    pub bounce_size: usize,
    /// The one given back last is taken first, so few are ever touched.
    free: Vec<Bounce>,
    /// How many there are, how many there should be at most, and how many are added at a time.
    made: usize,
    most: usize,
    growth: usize,
    memory: Vec<Buffer<Exposed>>,
}

impl Buffers {
    pub fn new(registry: &Arc<Registry>, device: usize, sizes: &QueueSizes) -> Self {
        Self {
            registry: Arc::clone(registry),
            device,
            bounce_size: sizes.bounce,
            free: Vec::new(),
            made: 0,
            most: sizes.bounces,
            growth: sizes.growth(),
            memory: Vec::new(),
        }
    }

    pub fn pd(&self) -> &ProtectionDomain {
        &self.registry.domains[self.device].pd
    }

    /// `len` zeroed bytes that start on a page.
    pub fn allocate(
        &mut self,
        activity: &mut Activity,
        len: usize,
        access: Access,
    ) -> Result<Registered> {
        let allocate = || self.pd().allocate_exposed(len, access);
        let buffer = self.registry.making_room(allocate)?;
        self.registry.count(len);
        activity.counters.buffer_bytes += len as u64;
        let registered = Registered {
            // SAFETY: the buffer is kept for as long as the engine, and lends no reference.
            bytes: unsafe { LentMut::new(buffer.as_ptr(), len) },
            local: buffer.local_key(),
            remote: buffer.remote().key,
        };
        self.memory.push(buffer);
        Ok(registered)
    }

    /// Whether a payload may have a bounce buffer now. The packets that free others need not ask.
    #[inline]
    pub fn has_spare(&self) -> bool {
        self.made - self.free.len() < self.most
    }

    /// Whether over half of the bounce buffers are taken.
    #[inline]
    pub fn is_scarce(&self) -> bool {
        self.made - self.free.len() > self.most / 2
    }

    /// A free bounce buffer, unless the engine has just failed for want of one.
    #[inline]
    pub fn take(&mut self, activity: &mut Activity) -> Option<Bounce> {
        self.free.pop().or_else(|| self.grow(activity))
    }

    #[inline]
    pub fn give(&mut self, bounce: Bounce) {
        self.free.push(bounce);
    }

    #[cold]
    fn grow(&mut self, activity: &mut Activity) -> Option<Bounce> {
        let (size, access) = (self.bounce_size, self.pd().read_sink_access());
        let memory = self.allocate(activity, self.growth * size, access);
        let memory = memory.map_err(|failure| activity.fail(failure)).ok()?;
        let buffer = |index| Bounce(memory.slice(index * size, size));
        self.free.extend((0..self.growth).rev().map(buffer));
        self.made += self.growth;
        self.free.pop()
    }
}
