//! Buffers: owned parts of a region, which posting moves into a queue.

use std::marker::PhantomData;
use std::ops::{Bound, Deref, DerefMut, Range, RangeBounds};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{fmt, slice};

use super::region::{Allocation, Backing};
use crate::{Access, LocalKey, Memory, ProtectionDomain, Result};

/// The kind of [`Buffer`] that no peer can reach, and that is therefore a slice.
#[derive(Debug)]
pub enum Local {}

/// The kind of [`Buffer`] that a peer may change at any moment, and that therefore allows only
/// copies and atomics.
#[derive(Debug)]
pub enum Exposed {}

/// The kind of [`Buffer`] that stands for memory borrowed by a [`Scope`](crate::Scope). It can
/// only be posted.
#[derive(Debug)]
pub enum Lent {}

/// Memory that an RDMA READ may fill: a buffer of any kind, or a list of them.
///
/// iWARP tells the peer the key of what a READ fills. So there a READ into local buffers goes through
/// exposed memory of its own, at the cost of a registration and a copy.
pub trait ReadSink: Into<Memory> + sealed::Sealed {}

mod sealed {
    pub trait Sealed {}
}

macro_rules! read_sinks {
    ($($sink:ty),*) => {$(
        impl sealed::Sealed for $sink {}
        impl ReadSink for $sink {}
    )*};
}
read_sinks!(
    Buffer<Local>,
    Vec<Buffer<Local>>,
    Buffer<Exposed>,
    Buffer<Lent>,
    Vec<Buffer<Exposed>>,
    Vec<Buffer<Lent>>
);

/// A part of a registered region. The region lives as long as any of its buffers.
///
/// A buffer has a fixed *capacity* and, within it, a *selection*, which starts as the whole. The
/// selection is what it dereferences to and what a SEND, WRITE or READ transfers. A receive may
/// fill the whole capacity, and its completion selects the bytes that arrived.
///
/// ```
/// let pd = verbs::Device::open("soft0")?.create_pd()?;
/// let mut buffers: Vec<_> = pd.allocate(4096)?.into_chunks(1024).collect();
/// buffers[0].fill_from(b"hello");
/// assert_eq!((&buffers[0][..], buffers[0].capacity()), (&b"hello"[..], 1024));
/// # Ok::<(), verbs::Error>(())
/// ```
#[repr(transparent)]
pub struct Buffer<Kind = Local> {
    pub(super) span: Span,
    kind: PhantomData<Kind>,
}

/// A buffer of any kind.
#[derive(Clone)]
pub(crate) struct Span {
    pub(super) backing: Arc<Backing>,
    /// `capacity` bytes from here lie within the region.
    base: NonNull<u8>,
    capacity: usize,
    /// The selection: `offset + len` is at most `capacity`.
    offset: usize,
    len: usize,
}

// SAFETY: a local span is the only way to its bytes, like a `Box<[u8]>`; an exposed span's bytes
// are touched only atomically; a lent span's are never touched.
unsafe impl Send for Span {}
// SAFETY: as for `Send`.
unsafe impl Sync for Span {}

impl Span {
    /// The address and length of the selection.
    #[inline]
    pub fn selection(&self) -> (*mut u8, usize) {
        (self.base.as_ptr().wrapping_add(self.offset), self.len)
    }

    /// The address and length of the capacity.
    #[inline]
    pub fn whole(&self) -> (*mut u8, usize) {
        (self.base.as_ptr(), self.capacity)
    }

    /// Selects as much of `start..end` as the capacity has.
    #[inline]
    pub fn select_clamped(&mut self, start: usize, end: usize) {
        let end = end.min(self.capacity);
        self.offset = start.min(end);
        self.len = end - self.offset;
    }

    #[inline]
    pub fn local_key(&self) -> LocalKey {
        self.backing.local_key
    }

    /// The id of the domain that may post it, or 0. Read under a work queue's lock, which orders
    /// it against the end of a scope.
    #[inline]
    pub fn domain(&self) -> u64 {
        self.backing.domain.load(Relaxed)
    }
}

impl ProtectionDomain {
    /// Allocates and registers `len` zeroed bytes that no peer can reach. A region takes whole
    /// pages, so make many small buffers with [`Buffer::into_chunks`].
    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        self.allocate_as(len, Access::LOCAL_WRITE)
    }

    /// A new local buffer that holds `bytes`.
    pub fn allocate_from(&self, bytes: &[u8]) -> Result<Buffer> {
        let mut buffer = self.allocate(bytes.len())?;
        buffer.copy_from_slice(bytes);
        Ok(buffer)
    }

    /// Registers the caller's memory as a local buffer.
    ///
    /// # Safety
    ///
    /// The `len` bytes at `start` must be initialised, stay valid, and be used in no other way
    /// until every buffer made of them has been dropped, those held by queues included.
    pub unsafe fn adopt(&self, start: NonNull<u8>, len: usize) -> Result<Buffer> {
        // SAFETY: the caller vouches for the memory, and no peer gets a right to it.
        unsafe { Backing::register(self, (start, len), Access::LOCAL_WRITE, None) }.map(Buffer::new)
    }

    /// `access` must suit `Kind`.
    pub(super) fn allocate_as<Kind>(&self, len: usize, access: Access) -> Result<Buffer<Kind>> {
        let allocation = Allocation::new(self.device(), len)?;
        let range = (allocation.start, len);
        // SAFETY: the backing keeps the allocation until it has been deregistered.
        unsafe { Backing::register(self, range, access, Some(allocation)) }.map(Buffer::new)
    }
}

impl<Kind> Buffer<Kind> {
    pub(super) fn new(backing: Backing) -> Self {
        Self::sharing(Arc::new(backing))
    }

    /// All of `backing`, of which no other local buffer may exist.
    pub(super) fn sharing(backing: Arc<Backing>) -> Self {
        Self::from_span(Span {
            base: backing.start,
            capacity: backing.len,
            offset: 0,
            len: backing.len,
            backing,
        })
    }

    pub(super) fn from_span(span: Span) -> Self {
        let kind = PhantomData;
        Self { span, kind }
    }

    #[inline]
    pub(super) fn spans(buffers: &mut [Self]) -> &mut [Span] {
        // SAFETY: a buffer is a transparent wrapper of its span.
        unsafe { slice::from_raw_parts_mut(buffers.as_mut_ptr().cast(), buffers.len()) }
    }

    /// The length of the selection.
    #[inline]
    pub fn len(&self) -> usize {
        self.span.len
    }

    /// Whether the selection is empty.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.span.len == 0
    }

    /// How many bytes it owns.
    #[inline]
    pub fn capacity(&self) -> usize {
        self.span.capacity
    }

    /// Selects `range` of the capacity; `..` is all of it. No byte changes.
    ///
    /// # Panics
    ///
    /// If `range` is not within the capacity.
    #[inline]
    #[track_caller]
    pub fn select(&mut self, range: impl RangeBounds<usize>) {
        let range = within(range, self.span.capacity);
        (self.span.offset, self.span.len) = (range.start, range.len());
    }

    /// As [`Self::select`], by value.
    #[must_use]
    #[inline]
    #[track_caller]
    pub fn selecting(mut self, range: impl RangeBounds<usize>) -> Self {
        self.select(range);
        self
    }

    /// Keeps the first `at` bytes of the capacity, and returns the rest. Both are wholly selected.
    ///
    /// # Panics
    ///
    /// If `at` is beyond the capacity.
    #[must_use]
    #[track_caller]
    pub fn split_off(&mut self, at: usize) -> Self {
        let rest = within(at.., self.span.capacity).len();
        let tail = Span {
            backing: self.span.backing.clone(),
            // SAFETY: `at` is within the capacity, and so within the region.
            base: unsafe { self.span.base.add(at) },
            capacity: rest,
            offset: 0,
            len: rest,
        };
        self.span.capacity = at;
        self.select(..);
        Self::from_span(tail)
    }

    /// Splits the capacity into buffers of `size` bytes; the last may be shorter.
    ///
    /// # Panics
    ///
    /// If `size` is 0.
    #[track_caller]
    pub fn into_chunks(mut self, size: usize) -> impl ExactSizeIterator<Item = Self> {
        assert!(size > 0, "a chunk needs at least one byte");
        (0..self.capacity().div_ceil(size)).map(move |_| {
            let rest = self.split_off(size.min(self.capacity()));
            std::mem::replace(&mut self, rest)
        })
    }

    /// The first selected byte, for [`raw`](crate::raw) requests. It may be written through.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.span.selection().0
    }

    /// The region's key, for [`raw`](crate::raw) requests.
    #[inline]
    pub fn local_key(&self) -> LocalKey {
        self.span.local_key()
    }
}

impl Buffer<Local> {
    /// Copies `bytes` to the front of the capacity, and selects them.
    ///
    /// # Panics
    ///
    /// If they don't fit.
    #[inline]
    #[track_caller]
    pub fn fill_from(&mut self, bytes: &[u8]) {
        self.select(..bytes.len());
        self.copy_from_slice(bytes);
    }

    /// The whole capacity.
    pub(crate) fn whole(&self) -> &[u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts(self.span.base.as_ptr(), self.span.capacity) }
    }
}

impl Deref for Buffer<Local> {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised and this buffer's alone. The region has no remote
        // right, and the device uses a buffer only while a queue holds it.
        unsafe { slice::from_raw_parts(self.as_ptr(), self.span.len) }
    }
}

impl DerefMut for Buffer<Local> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as for `deref`.
        unsafe { slice::from_raw_parts_mut(self.as_ptr(), self.span.len) }
    }
}

impl<Kind> fmt::Debug for Buffer<Kind> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Span {
            base,
            capacity,
            offset,
            len,
            ..
        } = self.span;
        write!(
            f,
            "Buffer({:?} of {capacity} at {base:p})",
            offset..offset + len
        )
    }
}

/// `range` made plain. Panics unless it lies within `len`.
#[inline]
#[track_caller]
pub(super) fn within(range: impl RangeBounds<usize>, len: usize) -> Range<usize> {
    let start = match range.start_bound() {
        Bound::Included(&start) => Some(start),
        Bound::Excluded(&before) => before.checked_add(1),
        Bound::Unbounded => Some(0),
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => last.checked_add(1),
        Bound::Excluded(&end) => Some(end),
        Bound::Unbounded => Some(len),
    };
    match start.zip(end) {
        Some((start, end)) if start <= end && end <= len => start..end,
        Some((start, end)) => panic!("{start}..{end} is not within {len} bytes"),
        None => panic!("a range that overflows is not within {len} bytes"),
    }
}
