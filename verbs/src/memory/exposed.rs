//! Memory that peers can reach, and the copies and atomics that it allows.
//!
//! Racing atomic accesses of different sizes are undefined in Rust, so each byte is always
//! touched at one size: as part of its aligned 8-byte word. A region therefore starts on a word,
//! and the memory behind it runs to the end of its last word.

use std::ops::{Range, RangeBounds};
use std::ptr::NonNull;
use std::slice;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};

use super::buffer::within;
use super::region::{Backing, check_rights};
use crate::{
    Access, Buffer, ErrorKind, Exposed, Lent, Memory, ProtectionDomain, Refused, RemoteBuffer,
    Result, Transport,
};

const WORD: usize = size_of::<u64>();

impl ProtectionDomain {
    /// Allocates and registers `len` zeroed bytes to which peers have the rights in `access`: any
    /// of `REMOTE_READ`, `REMOTE_WRITE`, `REMOTE_ATOMIC` (together `REMOTE`) and `MW_BIND`.
    ///
    /// ```
    /// use verbs::Access;
    ///
    /// let (mut a, b) = verbs::pair()?;
    /// let target = b.pd.allocate_exposed(5, Access::REMOTE_WRITE)?;
    /// a.qp.write(1, b"hello", target.remote())?;
    /// a.complete()?;
    /// # if a.pd.device().supports(verbs::Capability::WriteCompletionPlaces) {
    /// assert_eq!(target.to_vec(), b"hello");
    /// # }
    /// # Ok::<(), verbs::Error>(())
    /// ```
    pub fn allocate_exposed(&self, len: usize, access: Access) -> Result<Buffer<Exposed>> {
        self.allocate_as(len, check_rights(self, access)? | Access::LOCAL_WRITE)
    }

    /// Allocates memory that READs fill with no copy on any device, with [`Self::read_sink_access`].
    pub fn allocate_read_sink(&self, len: usize) -> Result<Buffer<Exposed>> {
        self.allocate_exposed(len, self.read_sink_access())
    }

    /// The least rights that memory needs for a READ to fill it: on iWARP, a remote one.
    pub fn read_sink_access(&self) -> Access {
        match self.device().transport() {
            Transport::IWARP => Access::LOCAL_WRITE | Access::REMOTE_WRITE,
            _ => Access::LOCAL_WRITE,
        }
    }

    /// Registers the caller's memory as an exposed buffer. Both `start` and `len` must be
    /// multiples of 8.
    ///
    /// # Safety
    ///
    /// As for [`Self::adopt`].
    pub unsafe fn adopt_exposed(
        &self,
        start: NonNull<u8>,
        len: usize,
        access: Access,
    ) -> Result<Buffer<Exposed>> {
        if !(start.addr().get() | len).is_multiple_of(WORD) {
            return Err(self.call("expose memory").invalid(NOT_WORDS));
        }
        let access = check_rights(self, access)? | Access::LOCAL_WRITE;
        // SAFETY: the caller vouches for the memory, and an exposed buffer lends no reference.
        unsafe { Backing::register(self, (start, len), access, None) }.map(Buffer::new)
    }
}

const NOT_WORDS: &str = "its address and length must be multiples of 8";

impl Buffer<Exposed> {
    /// The selection as a peer names it. The key covers the whole region, not only these bytes.
    #[inline]
    pub fn remote(&self) -> RemoteBuffer {
        self.as_remote()
    }

    /// Another handle on `range` of the selection.
    ///
    /// # Panics
    ///
    /// If `range` is not within the selection.
    #[must_use]
    #[track_caller]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let range = within(range, self.len());
        let skipped = self.as_ptr().addr() - self.span.whole().0.addr();
        let mut part = self.clone().split_off(skipped + range.start);
        drop(part.split_off(range.len()));
        part
    }

    /// Copies the selected bytes from `offset` on into `bytes`. A transfer that is under way may
    /// be seen in part.
    ///
    /// # Panics
    ///
    /// If the selection ends too soon.
    #[track_caller]
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) {
        let cut = self.cut(offset, bytes.len());
        let (head, rest) = bytes.split_at_mut(cut.head.map_or(0, |(_, (from, to))| to - from));
        let (body, tail) = rest.as_chunks_mut();
        for (part, bytes) in [(cut.head, head), (cut.tail, tail)] {
            if let Some((word, (from, to))) = part {
                bytes.copy_from_slice(&word.load(Relaxed).to_ne_bytes()[from..to]);
            }
        }
        for (bytes, word) in body.iter_mut().zip(cut.body) {
            *bytes = word.load(Relaxed).to_ne_bytes();
        }
        // Whoever saw a flag here may go on to read what was written before the flag.
        fence(Acquire);
    }

    /// Copies `bytes` over the selected bytes from `offset` on.
    ///
    /// # Panics
    ///
    /// If the selection ends too soon.
    #[track_caller]
    pub fn write_at(&self, offset: usize, bytes: &[u8]) {
        let cut = self.cut(offset, bytes.len());
        let (head, rest) = bytes.split_at(cut.head.map_or(0, |(_, (from, to))| to - from));
        let (body, tail) = rest.as_chunks();
        // Earlier writes must not be overtaken by these bytes, which may be their flag.
        fence(Release);
        for (part, bytes) in [(cut.head, head), (cut.tail, tail)] {
            if let Some((word, (from, to))) = part {
                word.update(Relaxed, Relaxed, |old| {
                    let mut new = old.to_ne_bytes();
                    new[from..to].copy_from_slice(bytes);
                    u64::from_ne_bytes(new)
                });
            }
        }
        for (bytes, word) in body.iter().zip(cut.body) {
            word.store(u64::from_ne_bytes(*bytes), Relaxed);
        }
    }

    /// A copy of the selection.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.len()];
        self.read_at(0, &mut bytes);
        bytes
    }

    /// The word at `offset` in the selection. Updating it is atomic against peers' atomics only
    /// with [`Capability::GlobalAtomics`](crate::Capability::GlobalAtomics).
    ///
    /// # Panics
    ///
    /// If the word is not aligned, or not within the selection.
    #[inline]
    #[track_caller]
    pub fn atomic_u64(&self, offset: usize) -> &AtomicU64 {
        let start = self.locate(offset, WORD).start;
        assert!(
            start.is_multiple_of(WORD),
            "the word at {offset} is not aligned"
        );
        &self.words()[start / WORD]
    }

    /// Revokes the region's keys and registers it again as local, so that it is a slice. This
    /// must be the only buffer or window left of the region; the result is the whole region.
    pub fn into_local(self) -> Result<Buffer, Refused> {
        self.reregister(Access::LOCAL_WRITE)
    }

    #[inline]
    fn words(&self) -> &[AtomicU64] {
        let backing = &*self.span.backing;
        // SAFETY: see the top of the file; allocations are whole words, and other memory was
        // checked. Every handle on the region touches it only through this slice.
        unsafe { slice::from_raw_parts(backing.start.as_ptr().cast(), backing.len.div_ceil(WORD)) }
    }

    /// Where in the region `len` bytes at `offset` in the selection are.
    #[inline]
    #[track_caller]
    fn locate(&self, offset: usize, len: usize) -> Range<usize> {
        let range = within(offset..offset.saturating_add(len), self.len());
        let skipped = self.as_ptr().addr() - self.span.backing.start.addr().get();
        skipped + range.start..skipped + range.end
    }

    #[track_caller]
    fn cut(&self, offset: usize, len: usize) -> Cut<'_> {
        let (Range { start, end }, words) = (self.locate(offset, len), self.words());
        let body_start = start.next_multiple_of(WORD).min(end);
        let body_end = (end - end % WORD).max(body_start);
        let part = |start: usize, end: usize| {
            let from = start % WORD;
            (start < end).then(|| (&words[start / WORD], (from, from + end - start)))
        };
        Cut {
            head: part(start, body_start),
            body: &words[body_start / WORD..body_end / WORD],
            tail: part(body_end, end),
        }
    }
}

/// A range of bytes as whole words, and the bytes that it takes of the word on either side.
struct Cut<'a> {
    head: Option<(&'a AtomicU64, (usize, usize))>,
    body: &'a [AtomicU64],
    tail: Option<(&'a AtomicU64, (usize, usize))>,
}

impl Clone for Buffer<Exposed> {
    fn clone(&self) -> Self {
        Self::from_span(self.span.clone())
    }
}

impl Buffer<Lent> {
    /// The selection as a peer names it, until the scope ends.
    pub fn remote(&self) -> RemoteBuffer {
        self.as_remote()
    }
}

impl Buffer {
    /// Registers the region again with the rights of [`ProtectionDomain::allocate_exposed`]. This
    /// must be the only buffer left of the region; the result is the whole region.
    pub fn into_exposed(self, access: Access) -> Result<Buffer<Exposed>, Refused> {
        let (pd, backing) = (self.pd(), &self.span.backing);
        let ragged = !(backing.start.addr().get() | backing.len).is_multiple_of(WORD);
        let access = match ragged && !backing.is_allocated() {
            true => Err(pd.call("expose memory").invalid(NOT_WORDS)),
            false => check_rights(pd, access),
        };
        match access {
            Ok(access) => self.reregister(access | Access::LOCAL_WRITE),
            Err(error) => Err(Refused {
                error,
                memory: self.into(),
            }),
        }
    }
}

impl<Kind> Buffer<Kind>
where
    Self: Into<Memory>,
{
    #[inline]
    fn as_remote(&self) -> RemoteBuffer {
        RemoteBuffer {
            address: self.as_ptr().addr() as u64,
            len: self.len() as u64,
            key: self.span.backing.remote_key,
        }
    }

    pub(super) fn pd(&self) -> &ProtectionDomain {
        let backing = &self.span.backing;
        let region = backing.whole.as_ref().unwrap_or(backing).region.as_ref();
        &region.expect("only lent buffers lack a region").pd
    }

    /// `access` must suit `New`. If the device fails, the memory is lost.
    fn reregister<New>(mut self, access: Access) -> Result<Buffer<New>, Refused> {
        let pd = self.pd().clone();
        let backing = Arc::get_mut(&mut self.span.backing);
        let Some(backing) = backing.filter(|backing| backing.whole.is_none()) else {
            let reason = "other buffers, requests, windows or a pool still use it";
            let error = pd
                .call("change a region's kind")
                .error(ErrorKind::Busy, reason);
            return Err(Refused {
                error,
                memory: self.into(),
            });
        };
        let range = (backing.start, backing.len);
        // SAFETY: the memory is as valid as before, its old keys are revoked, and the one buffer
        // that was left of it is dropped unused.
        let register = |allocation| unsafe { Backing::register(&pd, range, access, allocation) };
        let registered = backing.release().and_then(register);
        registered.map(Buffer::new).map_err(|error| Refused {
            error,
            memory: Memory::None,
        })
    }
}
