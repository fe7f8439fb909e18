//! The send queue: requests are checked and copied in here, and wait until they complete.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use provider::abi::{
    Access, MwType, QpCap, QpType, SendFlags, SendWr, Sge, WcOpcode, WcStatus, WrOpcode,
};
use provider::{Error, Result};

use super::checks::{check_limit, scatter_gather_list};
use super::context::{AddressHandle, Context};
use crate::address::Host;
use crate::limits::{MAX_INLINE, MAX_MESSAGE, MAX_QUEUE_DEPTH, MAX_SGES};
use crate::memory::{Binding, KeyError, Span};
use crate::wire::{Extension, Key, Marking, Qpn};

#[derive(Clone, Copy)]
pub struct Destination {
    pub host: Host,
    pub marking: Marking,
    pub qp: Qpn,
    pub qkey: u32,
    pub immediate: u32,
}

/// What a request needs beyond its data.
#[derive(Clone, Copy)]
pub enum Detail {
    /// A request on a connection, with its packets' extension.
    Connected(Extension),
    Datagram(Destination),
    Bind(Binding),
    Invalidate(Key),
}

pub struct SendRequest {
    pub wr_id: u64,
    pub opcode: WrOpcode,
    /// The opcode of its completion.
    pub kind: WcOpcode,
    pub flags: SendFlags,
    pub len: u32,
    pub detail: Detail,
    /// The sequence numbers it uses, counted from the queue pair's first; set when it starts.
    /// Empty for a request that sends no packet.
    pub first: u64,
    pub end: u64,
    /// Its data has been placed directly, and only its notification is sent.
    pub is_placed: bool,
    /// A failure here, to be reported when every earlier request has completed.
    pub status: WcStatus,
    /// Where its list is in the queue's storage.
    storage: u32,
    sges: u8,
}

impl SendRequest {
    /// Whether its memory takes data from the peer.
    #[inline(always)]
    pub fn reads(&self) -> bool {
        matches!(
            self.kind,
            WcOpcode::RDMA_READ | WcOpcode::COMP_SWAP | WcOpcode::FETCH_ADD
        )
    }

    /// Whether it has asked for that data in packets.
    #[inline]
    pub fn awaits_data(&self) -> bool {
        self.reads() && self.first < self.end
    }

    /// Runs `body` on part of its own data, which stays registered meanwhile.
    ///
    /// # Safety
    /// `list` must be its list, and inline data there must be readable.
    #[inline(always)]
    pub unsafe fn with_memory<T>(
        &self,
        qp: &Context,
        list: &[Sge],
        offset: u32,
        len: u32,
        body: impl FnOnce(&[Span<'_>]) -> T,
    ) -> std::result::Result<T, KeyError> {
        let is_inline = self.flags.contains(SendFlags::INLINE);
        let keys = if is_inline { None } else { Some(qp.keys()) };
        let mut rights = Access::empty();
        rights.set(Access::LOCAL_WRITE, self.reads());
        Span::with_part(
            list,
            offset,
            len,
            #[inline(always)]
            |sge| match &keys {
                Some(keys) => keys.check_local(sge, qp.domain, rights),
                // SAFETY: the caller's promise.
                None => Ok(unsafe { Span::unregistered(sge) }),
            },
            body,
        )
    }

    #[inline(always)]
    pub fn extension(&self) -> &Extension {
        match &self.detail {
            Detail::Connected(extension) => extension,
            _ => unreachable!("only a request on a connection is asked"),
        }
    }
}

/// How far the requester and the completer have got. Sequence numbers here are counts from the queue
/// pair's first, which do not wrap: `acknowledged <= cursor`, and `acknowledged <= sent <= assigned`.
#[derive(Default)]
pub struct Sequence {
    /// Everything before it has executed, and any response has arrived.
    pub acknowledged: u64,
    /// The next to send, which goes back to `acknowledged` for a retransmission.
    pub cursor: u64,
    /// One past the highest ever sent.
    pub sent: u64,
    /// One past the highest that belongs to a request.
    pub assigned: u64,
    /// The `sent` that the peer was last asked to acknowledge at once.
    pub probed: u64,
    /// How many requests at the front of the queue have started.
    pub started: usize,
    /// The first request with packets at or after `cursor`; at most `started`.
    pub current: usize,
    /// Started READs and atomics that have not completed.
    pub reads: u8,
}

impl Sequence {
    /// Gives the current request `count` sequence numbers.
    #[inline(always)]
    pub fn start(&mut self, request: &mut SendRequest, count: u32) {
        (request.first, request.end) = (self.assigned, self.assigned + u64::from(count));
        self.assigned = request.end;
        self.started += 1;
        self.reads += u8::from(request.awaits_data());
    }

    /// Takes everything before `count` for done.
    pub fn skip_to(&mut self, count: u64) {
        (self.acknowledged, self.cursor, self.sent) = (count, count, count);
        (self.assigned, self.probed) = (count, count);
    }
}

/// What is known of a send queue without its queue pair's lock. Relaxed, as only what happened before
/// a caller's post has to be seen by it.
#[derive(Default)]
#[repr(align(128))]
pub struct SendCounts {
    /// The requests whose slots a polled completion has freed.
    freed: AtomicU32,
    /// The times that a request has been queued or the state has changed. A target that was prepared
    /// before the last of them might overtake that request, or outlive the connection.
    changes: AtomicU64,
}

impl SendCounts {
    #[inline(always)]
    pub fn free_up_to(&self, count: u32) {
        self.freed.store(count, Relaxed);
    }

    /// Only the holder of the queue pair's lock calls it.
    #[inline(always)]
    pub fn note_change(&self) {
        self.changes.store(self.changes().wrapping_add(1), Relaxed);
    }

    #[inline(always)]
    pub fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }
}

/// The lists of the queued requests, in slots that are used in turn and untouched until then. The
/// list of an inline request is one entry, which names the copy of its data behind it.
pub struct Storage {
    entries: Box<[MaybeUninit<Sge>]>,
    /// The entries in a slot.
    stride: u32,
    next: u32,
}

impl Storage {
    /// The list of a request that is in the queue.
    #[inline(always)]
    pub fn list(&self, request: &SendRequest) -> &[Sge] {
        let list = &self.entries[request.storage as usize..][..request.sges.into()];
        // SAFETY: `store` wrote it, and the slot is not reused while the request is queued.
        unsafe { list.assume_init_ref() }
    }

    /// # Safety
    /// What is stored must be within the queue's limits, and inline data readable.
    #[inline(always)]
    unsafe fn store(&mut self, request: &mut SendRequest, list: &[Sge]) {
        // SAFETY: `next` is the start of a slot, which holds the queue's longest list, or one entry
        // and its most inline data. The caller vouches for the rest.
        unsafe {
            let slot = self
                .entries
                .as_mut_ptr()
                .add(self.next as usize)
                .cast::<Sge>();
            request.sges = 1;
            if request.flags.contains(SendFlags::INLINE) {
                let mut to = slot.add(1).cast::<u8>();
                slot.write(Sge {
                    addr: to.expose_provenance() as u64,
                    length: request.len,
                    lkey: 0,
                });
                let mut append = |sge: &Sge| {
                    to.copy_from_nonoverlapping(
                        Span::unregistered(sge).start(),
                        sge.length as usize,
                    );
                    to = to.add(sge.length as usize);
                };
                match list {
                    [only] => append(only),
                    _ => list.iter().for_each(append),
                }
            } else if let [only] = list {
                slot.write(*only);
            } else {
                slot.copy_from_nonoverlapping(list.as_ptr(), list.len());
                request.sges = list.len() as u8;
            }
        }
        request.storage = self.next;
        self.next += self.stride;
        if self.next as usize == self.entries.len() {
            self.next = 0;
        }
    }
}

pub struct SendQueue {
    /// Those that have not completed, oldest first.
    pub requests: VecDeque<SendRequest>,
    pub sequence: Sequence,
    pub counts: Arc<SendCounts>,
    pub storage: Storage,
    cap: QpCap,
    signal_all: SendFlags,
    /// Requests ever posted.
    posted: u32,
}

impl SendQueue {
    pub fn new(cap: QpCap, signal_all: bool, counts: Arc<SendCounts>) -> Result<Self> {
        check_limit("send requests in a queue", cap.max_send_wr, MAX_QUEUE_DEPTH)?;
        check_limit(
            "gather entries in a request",
            cap.max_send_sge,
            MAX_SGES as u32,
        )?;
        check_limit("inline bytes in a request", cap.max_inline_data, MAX_INLINE)?;
        let stride =
            (cap.max_send_sge).max(1 + cap.max_inline_data.div_ceil(size_of::<Sge>() as u32));
        counts.free_up_to(0);
        Ok(Self {
            requests: VecDeque::with_capacity(cap.max_send_wr as usize),
            sequence: Sequence::default(),
            counts,
            storage: Storage {
                entries: Box::new_uninit_slice((stride * cap.max_send_wr) as usize),
                stride,
                next: 0,
            },
            cap,
            signal_all: if signal_all {
                SendFlags::SIGNALED
            } else {
                SendFlags::empty()
            },
            posted: 0,
        })
    }

    /// How many requests have ever left the front of the queue.
    #[inline]
    pub fn completed(&self) -> u32 {
        self.posted.wrapping_sub(self.requests.len() as u32)
    }

    /// How many more requests it takes.
    #[inline]
    pub fn room(&self) -> u32 {
        self.cap.max_send_wr - self.posted.wrapping_sub(self.counts.freed.load(Relaxed))
    }

    /// The request that the requester is at.
    #[inline(always)]
    pub fn current(&self) -> Option<&SendRequest> {
        self.requests.get(self.sequence.current)
    }

    /// Follows a flush of the requests.
    pub fn forget_progress(&mut self) {
        let end = std::mem::take(&mut self.sequence).assigned;
        self.sequence.skip_to(end);
        self.counts.note_change();
    }

    /// Drops the requests. Their completions must be gone.
    pub fn reset(&mut self) {
        self.requests.clear();
        self.sequence = Sequence::default();
        self.counts.free_up_to(self.posted);
        self.counts.note_change();
    }

    /// Checks a request that has `opcode`, and returns it with its list. A bind is for a window of `mw_type`.
    ///
    /// # Safety
    /// The request must be well formed.
    #[inline(always)]
    pub unsafe fn check<'a>(
        &self,
        qp: &Context,
        wr: &'a SendWr,
        opcode: WrOpcode,
        mw_type: MwType,
    ) -> Result<(SendRequest, &'a [Sge])> {
        // SAFETY: the caller's promise.
        let (kind, detail) = unsafe { decode(qp, wr, opcode, mw_type) }?;
        let list = match detail {
            Detail::Bind(_) | Detail::Invalidate(_) => &[],
            // SAFETY: the caller's promise.
            _ => unsafe { scatter_gather_list(wr.sg_list, wr.num_sge, self.cap.max_send_sge) }?,
        };
        let len = match list {
            [only] => only.length.into(),
            _ => list.iter().map(|sge| u64::from(sge.length)).sum(),
        };
        let request = SendRequest {
            wr_id: wr.wr_id,
            opcode,
            kind,
            flags: wr.send_flags | self.signal_all,
            len: len as u32,
            detail,
            first: 0,
            end: 0,
            is_placed: false,
            status: WcStatus::SUCCESS,
            storage: 0,
            sges: 0,
        };
        let inline = request.flags.contains(SendFlags::INLINE);
        let most = if inline {
            self.cap.max_inline_data
        } else {
            MAX_MESSAGE
        };
        if len > most.into() || (inline && request.reads()) || self.room() == 0 {
            return Err(self.refusal(opcode, inline, request.reads(), len));
        }
        Ok((request, list))
    }

    /// Counts a request that completes without having been queued.
    #[inline(always)]
    pub fn pass(&mut self) {
        self.posted = self.posted.wrapping_add(1);
    }

    /// # Safety
    /// [`Self::check`] must just have given the request and its list, whose inline data must be readable.
    #[inline(always)]
    pub unsafe fn push(&mut self, mut request: SendRequest, list: &[Sge]) {
        // SAFETY: the caller's promise.
        unsafe { self.storage.store(&mut request, list) };
        self.requests.push_back(request);
        self.counts.note_change();
        self.posted = self.posted.wrapping_add(1);
    }

    #[cold]
    fn refusal(&self, opcode: WrOpcode, inline: bool, reads: bool, len: u64) -> Error {
        let QpCap {
            max_inline_data,
            max_send_wr,
            ..
        } = self.cap;
        if inline && reads {
            Error::invalid(format!("{opcode} cannot be inline"))
        } else if inline && len > max_inline_data.into() {
            Error::invalid(format!(
                "{len} inline bytes are more than the queue pair's max_inline_data of {max_inline_data}"
            ))
        } else if len > MAX_MESSAGE.into() {
            Error::invalid(format!("a message holds at most 2 GiB, not {len} bytes"))
        } else {
            let reason = format!(
                "the send queue is full: each of its {max_send_wr} slots is held until its request's \
                 completion, or a later one, is polled"
            );
            Error::new(libc::ENOMEM, reason)
        }
    }
}

/// The opcode of a request's completion, and what it needs beyond its data.
///
/// # Safety
/// The members of the request's unions that its opcode and the service select must be valid.
#[inline(always)]
unsafe fn decode(
    qp: &Context,
    wr: &SendWr,
    opcode: WrOpcode,
    mw_type: MwType,
) -> Result<(WcOpcode, Detail)> {
    let mut extension = Extension {
        operand: wr.imm_data.into(),
        ..Extension::default()
    };
    let (is_reliable, is_connected) = (qp.is_reliable(), qp.service != QpType::UD);
    let kind = match opcode {
        WrOpcode::SEND | WrOpcode::SEND_WITH_IMM => WcOpcode::SEND,
        WrOpcode::SEND_WITH_INV if is_reliable => WcOpcode::SEND,
        WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM if is_connected => {
            WcOpcode::RDMA_WRITE
        }
        WrOpcode::RDMA_READ if is_reliable => WcOpcode::RDMA_READ,
        WrOpcode::ATOMIC_CMP_AND_SWP if is_reliable => WcOpcode::COMP_SWAP,
        WrOpcode::ATOMIC_FETCH_AND_ADD if is_reliable => WcOpcode::FETCH_ADD,
        WrOpcode::LOCAL_INV if is_connected => {
            return Ok((WcOpcode::LOCAL_INV, Detail::Invalidate(Key(wr.imm_data))));
        }
        WrOpcode::BIND_MW if is_connected => {
            // SAFETY: the caller's promise.
            let binding = unsafe { binding(wr, mw_type) }?;
            return Ok((WcOpcode::BIND_MW, Detail::Bind(binding)));
        }
        opcode => return Err(no_such_verb(qp.service, opcode)),
    };
    // SAFETY: the caller's promise.
    unsafe {
        match kind {
            WcOpcode::SEND if is_connected => {}
            WcOpcode::SEND => return Ok((kind, Detail::Datagram(destination(qp, wr)?))),
            WcOpcode::RDMA_WRITE | WcOpcode::RDMA_READ => {
                (extension.address, extension.key) = (wr.wr.rdma.remote_addr, wr.wr.rdma.rkey);
            }
            _ => {
                let atomic = wr.wr.atomic;
                (extension.address, extension.key) = (atomic.remote_addr, atomic.rkey);
                (extension.operand, extension.compare) = match kind {
                    WcOpcode::COMP_SWAP => (atomic.swap, atomic.compare_add),
                    _ => (atomic.compare_add, 0),
                };
            }
        }
    }
    Ok((kind, Detail::Connected(extension)))
}

/// # Safety
/// The request's address handle must be null or valid.
unsafe fn destination(qp: &Context, wr: &SendWr) -> Result<Destination> {
    // SAFETY: the caller's promise.
    let (ud, handle) = unsafe { (wr.wr.ud, wr.wr.ud.ah.as_ref()) };
    let handles = qp.shared.address_handles.read(qp.number.lane());
    let handle = handle.and_then(|ah| handles.get(ah.handle as usize));
    let &AddressHandle { host, marking, .. } =
        handle.ok_or_else(|| Error::invalid("a UD SEND needs an address handle"))?;
    Ok(Destination {
        host,
        marking,
        qp: Qpn::new(ud.remote_qpn),
        qkey: ud.remote_qkey,
        immediate: wr.imm_data,
    })
}

/// # Safety
/// The request's window and region must each be null or valid.
unsafe fn binding(wr: &SendWr, mw_type: MwType) -> Result<Binding> {
    let info = wr.bind_mw.bind_info;
    // SAFETY: the caller's promise.
    let (window, region) = unsafe { (wr.bind_mw.mw.as_ref(), info.mr.as_ref()) };
    let window = window.ok_or_else(|| Error::invalid("a bind needs a memory window"))?;
    Ok(Binding {
        key: Key(window.handle & !0xff | wr.bind_mw.rkey & 0xff),
        mw_type,
        region: Key(region.map_or(0, |region| region.handle)),
        rights: info.mw_access_flags,
        address: info.addr,
        len: info.length,
    })
}

#[cold]
fn no_such_verb(service: QpType, opcode: WrOpcode) -> Error {
    Error::invalid(format!("a {service} queue pair cannot do {opcode}"))
}
