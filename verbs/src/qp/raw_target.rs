//! The raw form of a prepared target.

use std::{fmt, slice};

use provider::abi::{AtomicTarget, RdmaTarget, SendFlags, SendWr, WrOpcode};
use soft_rdma::{DirectTarget, MappedRange};

use super::{QueuePair, Rc};
use crate::raw::{self, Segment, WorkRequest};
use crate::{RemoteKey, Result};

/// How a target's request is posted, if it has to be queued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct PostOptions {
    pub(super) id: u64,
    pub(super) flags: SendFlags,
}

impl PostOptions {
    /// A signalled request, whose completion carries `id`.
    #[inline]
    pub const fn new(id: u64) -> Self {
        let flags = SendFlags::SIGNALED;
        Self { id, flags }
    }

    /// Asks for no completion unless it fails.
    #[inline]
    pub fn unsignalled(self) -> Self {
        self.signalled(false)
    }

    /// Says whether success makes a completion.
    #[inline]
    pub fn signalled(mut self, is_signalled: bool) -> Self {
        self.flags.set(SendFlags::SIGNALED, is_signalled);
        self
    }

    /// Has the post copy a raw WRITE's bytes, which then need no key. A safe WRITE is inline if its
    /// source is a slice, whatever this says.
    #[inline]
    pub fn inline(mut self) -> Self {
        self.flags |= SendFlags::INLINE;
        self
    }

    /// Holds it back until earlier READs and atomics have completed.
    #[inline]
    pub fn fenced(mut self) -> Self {
        self.flags |= SendFlags::FENCE;
        self
    }
}

/// What became of a raw target's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a queued request has yet to complete"]
pub enum Posted {
    /// It is complete, after everything that was posted before it. It took no slot in the queue and
    /// frees none, and no completion follows.
    Done,
    /// It is an ordinary work request.
    Queued,
}

/// The peer's region of one key, for [`raw`] requests. They name its bytes by their addresses.
///
/// It borrows nothing, and may outlive its queue pair and its peer. Each call takes the queue pair
/// that made it. A request that the key does not allow is queued, and fails in the usual way.
///
/// The `try_` methods do a request at once or not at all. They need no local key, and on a card
/// they never succeed. The others post what those cannot do.
pub struct Target {
    direct: DirectTarget,
    /// Whether the device could ever do a request within the call.
    pub(super) may_be_direct: bool,
    key: RemoteKey,
    queue_pair: u64,
    request: SendWr,
}

// SAFETY: the request's pointers are followed only during the call that sets them.
unsafe impl Send for Target {}
// SAFETY: through a shared borrow, nothing is written and no pointer is followed.
unsafe impl Sync for Target {}

/// A peer's bytes, which stay mapped in this process for as long as this lives, but not in a forked child.
///
/// Loads and stores there pass no check. Once the peer has deregistered the region they are still no
/// fault here, but they may meet whatever it has put in its place.
pub struct Mapped(MappedRange);

impl Mapped {
    /// The first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr()
    }
}

impl fmt::Debug for Mapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mapped({:p})", self.as_ptr())
    }
}

impl QueuePair<Rc> {
    /// Prepares for [`raw`] requests to the peer's region of `key`. It does not call the device.
    #[inline]
    pub fn target_raw(&self, key: RemoteKey) -> Target {
        Target {
            direct: DirectTarget::default(),
            may_be_direct: self.rules.may_be_direct,
            key,
            queue_pair: self.core.id,
            request: SendWr::default(),
        }
    }
}

impl Target {
    /// The key of its region.
    #[inline]
    pub fn key(&self) -> RemoteKey {
        self.key
    }

    /// Says that a WRITE to these bytes will soon follow. Where this side's processor does it, their
    /// cache lines start on their way; elsewhere nothing happens.
    #[inline(always)]
    pub fn prefetch(&self, address: u64, len: usize) {
        self.direct.prefetch(address, len);
    }

    /// Maps `len` bytes at `address`, if [`Self::try_read`] and [`Self::try_write`] could both reach them now.
    pub fn map(&mut self, qp: &QueuePair, address: u64, len: usize) -> Option<Mapped> {
        (self.is_ready(qp)).then(|| self.direct.map(address, len).map(Mapped))?
    }

    /// Whether a request can be tried now.
    #[inline(always)]
    fn is_ready(&mut self, qp: &QueuePair) -> bool {
        self.direct.is_current() || (self.may_be_direct && self.prepare(qp))
    }

    #[cold]
    fn prepare(&mut self, qp: &QueuePair) -> bool {
        assert!(
            qp.core.id == self.queue_pair,
            "the target is another queue pair's"
        );
        if let Some(path) = &qp.core.data_path {
            self.may_be_direct = path.prepare(qp.core.handle, self.key.0, &mut self.direct);
        }
        self.direct.is_current()
    }

    /// Does an RDMA WRITE now if it can, and says whether it did. Its last 8 bytes land last.
    ///
    /// # Safety
    ///
    /// The bytes of `source` must be readable during the call.
    #[inline(always)]
    #[must_use]
    pub unsafe fn try_write(&mut self, qp: &QueuePair, address: u64, source: &[Segment]) -> bool {
        // SAFETY: the target is current, and the caller vouches for the bytes.
        self.is_ready(qp) && unsafe { self.direct.write(address, Segment::unwrap_all(source)) }
    }

    /// As [`Self::try_write`], for aligned words that need never be in memory: `words` makes them
    /// once the WRITE has been admitted, and should be quick. It succeeds only while an earlier
    /// request has left the target ready, so [`Self::write`] them if it does not.
    #[inline(always)]
    #[must_use]
    pub fn try_write_words<const WORDS: usize>(
        &mut self,
        address: u64,
        words: impl Fn() -> [u64; WORDS],
    ) -> bool {
        self.direct.write_words(address, words)
    }

    /// Does an RDMA READ now if it can, and says whether it did.
    ///
    /// # Safety
    ///
    /// The bytes of `sink` must be writable during the call.
    #[inline(always)]
    #[must_use]
    pub unsafe fn try_read(&mut self, qp: &QueuePair, address: u64, sink: &[Segment]) -> bool {
        // SAFETY: the target is current, and the caller vouches for the bytes.
        self.is_ready(qp) && unsafe { self.direct.read(address, Segment::unwrap_all(sink)) }
    }

    /// As [`Self::try_read`], for a same-host peer's memory that its library did not allocate. The
    /// kernel copies it, if this process may trace that one. A queued READ is faster while the peer
    /// has nothing to do but help. After a failure, any bytes may be left in `sink`.
    ///
    /// # Safety
    ///
    /// As for [`Self::try_read`].
    #[must_use]
    pub unsafe fn try_read_unaided(&self, qp: &QueuePair, address: u64, sink: &Segment) -> bool {
        let (sink, path) = (
            &Segment::unwrap_all(slice::from_ref(sink))[0],
            qp.core.data_path.as_ref(),
        );
        // SAFETY: the caller's promise.
        self.may_be_direct
            && path.is_some_and(|it| unsafe {
                it.read_private(qp.core.handle, self.key.0, address, sink)
            })
    }

    /// Adds to an aligned word now if it can, and then returns its old value.
    #[inline]
    pub fn try_fetch_add(&mut self, qp: &QueuePair, address: u64, add: u64) -> Option<u64> {
        // SAFETY: the target is current.
        (self.is_ready(qp)).then(|| unsafe { self.direct.atomic(address, None, add) })?
    }

    /// Compares and swaps an aligned word now if it can, and then returns its old value.
    #[inline]
    pub fn try_compare_swap(
        &mut self,
        qp: &QueuePair,
        address: u64,
        expected: u64,
        new: u64,
    ) -> Option<u64> {
        // SAFETY: the target is current.
        (self.is_ready(qp)).then(|| unsafe { self.direct.atomic(address, Some(expected), new) })?
    }

    /// An RDMA WRITE.
    ///
    /// # Safety
    ///
    /// As for [`QueuePair::post_raw`], and the bytes of `source` must be readable whatever their keys.
    #[inline(always)]
    pub unsafe fn write(
        &mut self,
        qp: &QueuePair,
        address: u64,
        source: &[Segment],
        options: PostOptions,
    ) -> Result<Posted> {
        // SAFETY: the caller's promises.
        unsafe {
            if self.try_write(qp, address, source) {
                return Ok(Posted::Done);
            }
            self.post_transfer(qp, WrOpcode::RDMA_WRITE, address, source, options)
        }
    }

    /// An RDMA READ.
    ///
    /// # Safety
    ///
    /// As for [`QueuePair::post_raw`], and the bytes of `sink` must be writable whatever their keys.
    #[inline(always)]
    pub unsafe fn read(
        &mut self,
        qp: &QueuePair,
        address: u64,
        sink: &[Segment],
        options: PostOptions,
    ) -> Result<Posted> {
        // SAFETY: the caller's promises.
        unsafe {
            if self.try_read(qp, address, sink) {
                return Ok(Posted::Done);
            }
            self.post_transfer(qp, WrOpcode::RDMA_READ, address, sink, options)
        }
    }

    /// Adds to an aligned word, and puts its old value in the 8 bytes of `old`.
    ///
    /// # Safety
    ///
    /// As for [`Self::read`].
    #[inline]
    pub unsafe fn fetch_add(
        &mut self,
        qp: &QueuePair,
        address: u64,
        old: &Segment,
        add: u64,
        options: PostOptions,
    ) -> Result<Posted> {
        // SAFETY: the caller's promises.
        unsafe { self.atomic(qp, address, old, (None, add), options) }
    }

    /// Replaces an aligned word if it is `expected`, and puts its old value in the 8 bytes of `old`.
    ///
    /// # Safety
    ///
    /// As for [`Self::read`].
    #[inline]
    pub unsafe fn compare_swap(
        &mut self,
        qp: &QueuePair,
        address: u64,
        old: &Segment,
        expected: u64,
        new: u64,
        options: PostOptions,
    ) -> Result<Posted> {
        // SAFETY: the caller's promises.
        unsafe { self.atomic(qp, address, old, (Some(expected), new), options) }
    }

    /// Adds `operand`, or with `expected` swaps it in, if it can now. Says whether it did.
    ///
    /// # Safety
    ///
    /// The bytes of `old` must be writable during the call.
    #[inline(always)]
    pub(super) unsafe fn try_atomic(
        &mut self,
        qp: &QueuePair,
        address: u64,
        old: &Segment,
        (expected, operand): (Option<u64>, u64),
    ) -> bool {
        let old = Segment::unwrap_all(slice::from_ref(old))[0];
        if old.length != 8 || !self.is_ready(qp) {
            return false;
        }
        // SAFETY: the target is current, and the caller vouches for the 8 bytes.
        unsafe {
            let found = self.direct.atomic(address, expected, operand);
            let to = std::ptr::with_exposed_provenance_mut(old.addr as usize);
            found
                .inspect(|found| raw::copy_racing(std::ptr::from_ref(found).cast(), to, 8))
                .is_some()
        }
    }

    /// # Safety
    ///
    /// As for [`Self::read`].
    #[inline(always)]
    unsafe fn atomic(
        &mut self,
        qp: &QueuePair,
        remote_addr: u64,
        old: &Segment,
        operands: (Option<u64>, u64),
        options: PostOptions,
    ) -> Result<Posted> {
        // SAFETY: the caller's promise.
        if unsafe { self.try_atomic(qp, remote_addr, old, operands) } {
            return Ok(Posted::Done);
        }
        let (opcode, compare_add, swap) = match operands {
            (Some(expected), new) => (WrOpcode::ATOMIC_CMP_AND_SWP, expected, new),
            (None, add) => (WrOpcode::ATOMIC_FETCH_AND_ADD, add, 0),
        };
        let rkey = self.key.0;
        self.request.wr.atomic = AtomicTarget {
            remote_addr,
            compare_add,
            swap,
            rkey,
        };
        // SAFETY: the caller's promises.
        unsafe { self.post(qp, opcode, slice::from_ref(old), options) }
    }

    /// # Safety
    ///
    /// As for [`QueuePair::post_raw`].
    #[inline(always)]
    unsafe fn post_transfer(
        &mut self,
        qp: &QueuePair,
        opcode: WrOpcode,
        remote_addr: u64,
        list: &[Segment],
        options: PostOptions,
    ) -> Result<Posted> {
        let rkey = self.key.0;
        self.request.wr.rdma = RdmaTarget { remote_addr, rkey };
        // SAFETY: the caller's promises.
        unsafe {
            match *list {
                // A copy, so that the caller's segment need not be in memory when the request is done at once.
                [only] => self.post(qp, opcode, &[only], options),
                _ => self.post(qp, opcode, list, options),
            }
        }
    }

    /// # Safety
    ///
    /// As for [`QueuePair::post_raw`].
    #[inline(always)]
    unsafe fn post(
        &mut self,
        qp: &QueuePair,
        opcode: WrOpcode,
        list: &[Segment],
        options: PostOptions,
    ) -> Result<Posted> {
        let (core, request) = (&*qp.core, &mut self.request);
        (request.wr_id, request.opcode, request.send_flags) = (options.id, opcode, options.flags);
        request.set_segments(list);
        // SAFETY: the caller's promises.
        match unsafe { qp.post_send(request, qp.must_join(request)) } {
            Ok(()) => Ok(Posted::Queued),
            Err(refusal) => Err(raw::post_error(core.pd.call(SendWr::CALL), refusal.error)),
        }
    }
}

impl fmt::Debug for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Target({:?})", self.key)
    }
}
