//! Posting and polling for callers that manage their own memory.
//!
//! These calls go straight to the device: they take no lock, keep no record and check nothing. A
//! request's id is its `wr_id`. The caller counts queue slots, signals often enough to free them,
//! and allows for the drivers that lack [`Capability::ExactPosting`](crate::Capability).
//!
//! A completion queue, and every queue that completes into it, serves either raw requests or safe
//! ones, never both.
//!
//! ```
//! use std::mem::MaybeUninit;
//! use verbs::raw::{Receive, Request, Segment};
//!
//! let (a, b) = verbs::pair()?;
//! let inbox = b.pd.allocate(64)?;
//! let sink = [Segment::new(inbox.as_ptr(), 64, inbox.local_key())];
//! let source = [Segment::unregistered(b"hello")];
//! let mut space = [MaybeUninit::uninit(); 8];
//! // SAFETY: `inbox` is left alone until its receive completes, and all requests here are raw.
//! unsafe {
//!     b.qp.recv_raw(&mut [Receive::new(7, &sink)])?;
//!     a.qp.post_raw(&mut [Request::send(&source).inline()])?;
//!     while b.cq.poll_raw(&mut space)?.is_empty() {}
//! }
//! assert_eq!(&inbox[..5], b"hello");
//! # Ok::<(), verbs::Error>(())
//! ```

use std::marker::PhantomData;
use std::{fmt, ptr, slice};

use provider::PostError;
use provider::abi::{AtomicTarget, RdmaTarget, RecvWr, SendFlags, SendWr, Sge, UdTarget, WrOpcode};
#[doc(inline)]
pub use provider::copy_racing;

use crate::error::Call;
pub use crate::hardware::withholds_pages_from_children;
pub use crate::memory::Region;
pub use crate::qp::raw_target::{Mapped, Posted, Target};
use crate::{AddressHandle, Connected, Error, ErrorKind, LocalKey, Rc, RemoteKey, Ud};

/// One entry of a scatter/gather list.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Segment(Sge);

impl Segment {
    pub(crate) const EMPTY: Self = Self(Sge {
        addr: 0,
        length: 0,
        lkey: 0,
    });

    /// `len` bytes at `start`, in the region with `key`. Some cards take a length of 0 for 2 GiB,
    /// so leave empty segments out.
    #[inline]
    pub fn new(start: *const u8, len: u32, key: LocalKey) -> Self {
        Self(Sge {
            addr: start.expose_provenance() as u64,
            length: len,
            lkey: key.0,
        })
    }

    #[inline(always)]
    pub(crate) fn unwrap_all(list: &[Self]) -> &[Sge] {
        // SAFETY: a segment is a transparent wrapper.
        unsafe { slice::from_raw_parts(list.as_ptr().cast(), list.len()) }
    }

    /// Bytes for a request that is [`Request::inline`], which need no region.
    #[inline]
    pub fn unregistered(bytes: &[u8]) -> Self {
        let len = bytes.len().try_into().unwrap_or(u32::MAX);
        Self::new(bytes.as_ptr(), len, LocalKey(0))
    }
}

/// A request for the send queue of a queue pair of type `T`. It is signalled, with id 0, unless
/// told otherwise. Each method is as its namesake on [`crate::Request`].
#[must_use]
#[repr(transparent)]
pub struct Request<'a, T> {
    pub(crate) wr: SendWr,
    borrows: PhantomData<(&'a [Segment], T)>,
}

// SAFETY: its pointers stand for shared borrows of segments and of an address handle.
unsafe impl<T> Send for Request<'_, T> {}

impl<'a, T> Request<'a, T> {
    #[inline]
    pub(crate) fn new(opcode: WrOpcode, segments: &'a [Segment]) -> Self {
        let mut wr = SendWr::default();
        // Filling the zeroed struct in place spares a copy of it.
        wr.set_segments(segments);
        (wr.opcode, wr.send_flags) = (opcode, SendFlags::SIGNALED);

        let borrows = PhantomData;
        Self { wr, borrows }
    }

    /// Sets the id that its completion carries.
    #[inline]
    pub fn id(mut self, id: u64) -> Self {
        self.wr.wr_id = id;
        self
    }

    /// Has the post copy a SEND's or WRITE's bytes, which are then free at once and need no key.
    /// Where the device cannot gather the list, the post joins it first.
    #[inline]
    pub fn inline(mut self) -> Self {
        self.wr.send_flags |= SendFlags::INLINE;
        self
    }

    /// Asks for no completion unless it fails. On iWARP, do that only for an inline request:
    /// Soft-iWARP may use the memory of any other after a later request has completed.
    #[inline]
    pub fn unsignalled(mut self) -> Self {
        self.wr.send_flags -= SendFlags::SIGNALED;
        self
    }

    /// Wakes a receiver that is armed for solicited completions only.
    #[inline]
    pub fn solicited(mut self) -> Self {
        self.wr.send_flags |= SendFlags::SOLICITED;
        self
    }

    /// Adds immediate data to a SEND or WRITE. Panics on any other request.
    #[inline]
    #[track_caller]
    pub fn immediate(mut self, value: u32) -> Self {
        self.wr.opcode = match self.wr.opcode {
            WrOpcode::SEND | WrOpcode::SEND_WITH_IMM => WrOpcode::SEND_WITH_IMM,
            WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => WrOpcode::RDMA_WRITE_WITH_IMM,
            other => panic!("{other} carries no immediate data"),
        };
        self.wr.imm_data = value.to_be();
        self
    }

    #[inline]
    fn at(mut self, remote_addr: u64, RemoteKey(rkey): RemoteKey) -> Self {
        self.wr.wr.rdma = RdmaTarget { remote_addr, rkey };
        self
    }
}

impl<'a, T: Connected> Request<'a, T> {
    /// A SEND.
    #[inline]
    pub fn send(source: &'a [Segment]) -> Self {
        Self::new(WrOpcode::SEND, source)
    }

    /// An RDMA WRITE.
    #[inline]
    pub fn write(source: &'a [Segment], address: u64, key: RemoteKey) -> Self {
        Self::new(WrOpcode::RDMA_WRITE, source).at(address, key)
    }

    /// Revokes the key of one of this side's type 2 windows.
    #[inline]
    pub fn invalidate(key: RemoteKey) -> Self {
        let mut request = Self::new(WrOpcode::LOCAL_INV, &[]);
        request.wr.imm_data = key.0;
        request
    }
}

impl<'a> Request<'a, Rc> {
    /// An RDMA READ.
    #[inline]
    pub fn read(sink: &'a [Segment], address: u64, key: RemoteKey) -> Self {
        Self::new(WrOpcode::RDMA_READ, sink).at(address, key)
    }

    /// Adds to an aligned remote word, and puts its old value in the 8 bytes of `old`.
    #[inline]
    pub fn fetch_add(old: &'a Segment, address: u64, key: RemoteKey, add: u64) -> Self {
        Self::atomic(WrOpcode::ATOMIC_FETCH_AND_ADD, old, address, key, [add, 0])
    }

    /// Replaces an aligned remote word if it is `expected`, and puts its old value in `old`.
    #[inline]
    pub fn compare_swap(
        old: &'a Segment,
        address: u64,
        key: RemoteKey,
        expected: u64,
        new: u64,
    ) -> Self {
        Self::atomic(
            WrOpcode::ATOMIC_CMP_AND_SWP,
            old,
            address,
            key,
            [expected, new],
        )
    }

    /// Holds it back until earlier READs and atomics have completed.
    #[inline]
    pub fn fenced(mut self) -> Self {
        self.wr.send_flags |= SendFlags::FENCE;
        self
    }

    /// Has a plain SEND revoke one of the receiver's keys. Panics on any other request.
    #[inline]
    #[track_caller]
    pub fn invalidating(mut self, key: RemoteKey) -> Self {
        let opcode = self.wr.opcode;
        assert!(opcode == WrOpcode::SEND, "{opcode} cannot invalidate a key");
        (self.wr.opcode, self.wr.imm_data) = (WrOpcode::SEND_WITH_INV, key.0);
        self
    }

    #[inline]
    fn atomic(
        opcode: WrOpcode,
        old: &'a Segment,
        remote_addr: u64,
        RemoteKey(rkey): RemoteKey,
        [compare_add, swap]: [u64; 2],
    ) -> Self {
        let mut request = Self::new(opcode, slice::from_ref(old));
        request.wr.wr.atomic = AtomicTarget {
            remote_addr,
            compare_add,
            swap,
            rkey,
        };
        request
    }
}

impl<'a> Request<'a, Ud> {
    /// A SEND of one datagram.
    #[inline]
    pub fn send_to(source: &'a [Segment], destination: &'a AddressHandle) -> Self {
        let mut request = Self::new(WrOpcode::SEND, source);
        request.wr.wr.ud = UdTarget {
            ah: destination.path.handle.0,
            remote_qpn: destination.number.0,
            remote_qkey: destination.qkey,
        };
        request
    }
}

impl<T> fmt::Debug for Request<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Request({} with id {})", self.wr.opcode, self.wr.wr_id)
    }
}

/// A request for a receive queue.
#[derive(Debug)]
#[must_use]
#[repr(transparent)]
pub struct Receive<'a> {
    pub(crate) wr: RecvWr,
    borrows: PhantomData<&'a [Segment]>,
}

// SAFETY: its pointer stands for a shared borrow of segments.
unsafe impl Send for Receive<'_> {}

impl<'a> Receive<'a> {
    /// A receive into `sink`, whose completion carries `id`.
    #[inline]
    pub fn new(id: u64, sink: &'a [Segment]) -> Self {
        let mut wr = RecvWr {
            wr_id: id,
            ..RecvWr::default()
        };
        wr.set_segments(sink);
        let borrows = PhantomData;
        Self { wr, borrows }
    }
}

/// A list of raw requests was cut short.
#[derive(Debug)]
#[non_exhaustive]
pub struct Refused {
    /// How many requests, from the front, the device took.
    pub accepted: usize,
    /// Why it took no more.
    pub error: Error,
}

impl fmt::Display for Refused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl std::error::Error for Refused {}

impl From<Refused> for Error {
    fn from(refused: Refused) -> Self {
        refused.error
    }
}

/// What send and receive requests have in common.
pub(crate) trait WorkRequest: Sized {
    const CALL: &str;
    fn set_next(&mut self, next: *const Self);
    fn set_segments(&mut self, segments: &[Segment]);
}

macro_rules! work_requests {
    ($($name:ty: $call:literal),*) => {$(
        impl WorkRequest for $name {
            const CALL: &str = $call;

            #[inline]
            fn set_next(&mut self, next: *const Self) {
                self.next = next;
            }

            #[inline]
            fn set_segments(&mut self, segments: &[Segment]) {
                self.sg_list = segments.as_ptr().cast();
                self.num_sge = segments.len().try_into().unwrap_or(i32::MAX);
            }
        }
    )*};
}
work_requests!(SendWr: "post a request", RecvWr: "post a receive");

impl<T> Request<'_, T> {
    #[inline]
    pub(crate) fn unwrap_all(list: &mut [Self]) -> &mut [SendWr] {
        // SAFETY: a request is a transparent wrapper.
        unsafe { slice::from_raw_parts_mut(list.as_mut_ptr().cast(), list.len()) }
    }
}

impl Receive<'_> {
    #[inline]
    pub(crate) fn unwrap_all(list: &mut [Self]) -> &mut [RecvWr] {
        // SAFETY: a receive is a transparent wrapper.
        unsafe { slice::from_raw_parts_mut(list.as_mut_ptr().cast(), list.len()) }
    }
}

/// Links `list`, and unless it is empty gives its first request to `post`. An error comes with
/// the number of requests that were accepted.
#[inline]
pub(crate) fn link_and_post<W: WorkRequest>(
    list: &mut [W],
    post: impl FnOnce(*const W) -> Result<(), PostError<W>>,
) -> Result<(), (usize, provider::Error)> {
    let (first, len) = (list.as_mut_ptr(), list.len());
    let mut next = ptr::null();
    for index in (0..len).rev() {
        // SAFETY: the index is in bounds, and every pointer into the list derives from `first`.
        unsafe {
            (*first.add(index)).set_next(next);
            next = first.add(index);
        }
    }
    if len == 0 {
        return Ok(());
    }
    post(first).map_err(|cut| {
        let index = cut.first_refused.addr().wrapping_sub(first.addr()) / size_of::<W>();
        (if index < len { index } else { 0 }, cut.error)
    })
}

#[inline(always)]
pub(crate) fn post_list<W: WorkRequest>(
    device: &crate::Device,
    list: &mut [W],
    post: impl FnOnce(*const W) -> Result<(), PostError<W>>,
) -> Result<(), Refused> {
    link_and_post(list, post).map_err(|(accepted, error)| refusal::<W>(device, accepted, error))
}

#[cold]
pub(crate) fn refusal<W: WorkRequest>(
    device: &crate::Device,
    accepted: usize,
    error: provider::Error,
) -> Refused {
    let error = post_error(device.call(W::CALL), error);
    Refused { accepted, error }
}

#[cold]
pub(crate) fn post_error(call: Call, error: provider::Error) -> Error {
    match error.errno {
        libc::ENOMEM => queue_full(call),
        _ => call.failed(error),
    }
}

#[cold]
pub(crate) fn queue_full(call: Call) -> Error {
    let reason = "the queue is full; poll its completions, or make it deeper";
    call.error(ErrorKind::QueueFull, reason)
}
