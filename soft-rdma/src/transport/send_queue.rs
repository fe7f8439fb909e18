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
use crate::memory::{Binding, Domain, KeyError, Keys, Span, Spans};
use crate::wire::{Extension, Key, Marking, Qpn, packets};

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
    /// Where its gather list or inline data is in the queue's storage.
    storage: u32,
    sges: u8,
}

impl SendRequest {
    /// Whether its memory takes data from the peer.
    #[inline]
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

    #[inline]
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

pub struct SendQueue {
    /// Those that have not completed, oldest first.
    pub requests: VecDeque<SendRequest>,
    pub sequence: Sequence,
    pub counts: Arc<SendCounts>,
    /// `stride` entries for each slot, used in turn, and untouched until then.
    storage: Box<[MaybeUninit<Sge>]>,
    stride: u32,
    next_storage: u32,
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
        let stride = (cap.max_send_sge).max(cap.max_inline_data.div_ceil(size_of::<Sge>() as u32));
        counts.free_up_to(0);
        Ok(Self {
            requests: VecDeque::with_capacity(cap.max_send_wr as usize),
            sequence: Sequence::default(),
            counts,
            storage: Box::new_uninit_slice((stride * cap.max_send_wr) as usize),
            stride,
            next_storage: 0,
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

    /// Gives the current request its sequence numbers, unless it has been done directly and has
    /// nobody to notify. Says whether it has packets to send.
    #[inline(always)]
    pub fn start(&mut self, is_placed: bool, mtu_shift: u8) -> bool {
        let (request, sequence) = (
            &mut self.requests[self.sequence.current],
            &mut self.sequence,
        );
        if is_placed && request.opcode != WrOpcode::RDMA_WRITE_WITH_IMM {
            return false;
        }
        let count = if is_placed {
            1
        } else {
            packets(request.len, mtu_shift)
        };
        (request.is_placed, request.first) = (is_placed, sequence.assigned);
        request.end = request.first + u64::from(count);
        sequence.assigned = request.end;
        sequence.started += 1;
        sequence.reads += u8::from(request.reads());
        true
    }

    /// The current request is done, and completes when those before it have.
    #[inline(always)]
    pub fn start_without_packets(&mut self) {
        let (request, sequence) = (
            &mut self.requests[self.sequence.current],
            &mut self.sequence,
        );
        (request.first, request.end) = (sequence.assigned, sequence.assigned);
        sequence.started += 1;
        sequence.current += 1;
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

    /// Appends the memory behind part of a request's own data. `keys` is asked unless that is inline.
    #[inline(always)]
    pub fn memory<'a>(
        &'a self,
        request: &SendRequest,
        domain: Domain,
        keys: impl FnOnce() -> &'a Keys,
        offset: u32,
        len: u32,
        spans: &mut Spans<'a>,
    ) -> std::result::Result<(), KeyError> {
        let start = self.storage[request.storage as usize..].as_ptr();
        if request.flags.contains(SendFlags::INLINE) {
            // SAFETY: `push` wrote this much there, and the slot is not reused while the request is queued.
            let bytes: &[u8] =
                unsafe { std::slice::from_raw_parts(start.cast(), request.len as usize) };
            spans.push(bytes[offset as usize..][..len as usize].into());
            return Ok(());
        }
        // SAFETY: as above.
        let list = unsafe { std::slice::from_raw_parts(start.cast(), request.sges.into()) };
        let mut rights = Access::empty();
        rights.set(Access::LOCAL_WRITE, request.reads());
        keys().resolve(list, domain, rights, offset, len, spans)
    }

    /// Runs `body` on part of a request's own data, which stays registered meanwhile.
    #[inline(always)]
    pub fn with_memory<T>(
        &self,
        qp: &Context,
        request: &SendRequest,
        offset: u32,
        len: u32,
        body: impl FnOnce(&[Span<'_>]) -> T,
    ) -> std::result::Result<T, KeyError> {
        let guard = (!request.flags.contains(SendFlags::INLINE)).then(|| qp.keys());
        let keys = || guard.as_deref().expect("only inline data needs none");
        let mut spans = Spans::new();
        self.memory(request, qp.domain, keys, offset, len, &mut spans)?;
        Ok(body(&spans))
    }

    /// Queues one request, or refuses it and changes nothing. A bind is for a window of `mw_type`.
    ///
    /// # Safety
    /// The request must be well formed, and its inline data readable.
    #[inline(always)]
    pub unsafe fn push(
        &mut self,
        qp: &Context,
        wr: &SendWr,
        mw_type: MwType,
        status: WcStatus,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let (kind, detail) = unsafe { decode(qp, wr, mw_type) }?;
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
            opcode: wr.opcode,
            kind,
            flags: wr.send_flags | self.signal_all,
            len: len as u32,
            detail,
            first: 0,
            end: 0,
            is_placed: false,
            status,
            storage: self.next_storage,
            sges: list.len() as u8,
        };
        let inline = request.flags.contains(SendFlags::INLINE);
        let most = if inline {
            self.cap.max_inline_data
        } else {
            MAX_MESSAGE
        };
        if len > most.into() || (inline && request.reads()) || self.room() == 0 {
            return Err(self.refusal(request, len));
        }
        self.requests.push_back(request);
        // SAFETY: the caller's promise, and the list has been checked.
        unsafe { self.store(list, inline) };
        Ok(())
    }

    /// Takes the next slot for a request's list, or for its data if that is `inline`.
    ///
    /// # Safety
    /// What is stored must be within the queue's limits, and inline data readable.
    #[inline(always)]
    unsafe fn store(&mut self, list: &[Sge], inline: bool) {
        let slot = &mut self.storage[self.next_storage as usize..][..self.stride as usize];
        if inline {
            let mut to = slot.as_mut_ptr().cast::<u8>();
            for sge in list {
                let from = std::ptr::with_exposed_provenance(sge.addr as usize);
                // SAFETY: the slot holds `max_inline_data` bytes, and the caller promises `from`.
                unsafe {
                    to.copy_from_nonoverlapping(from, sge.length as usize);
                    to = to.add(sge.length as usize);
                }
            }
        } else {
            slot.iter_mut()
                .zip(list)
                .for_each(|(to, &sge)| _ = to.write(sge));
        }
        self.counts.note_change();
        self.next_storage += self.stride;
        if self.next_storage as usize == self.storage.len() {
            self.next_storage = 0;
        }
        self.posted = self.posted.wrapping_add(1);
    }

    #[cold]
    fn refusal(&self, request: SendRequest, len: u64) -> Error {
        let QpCap {
            max_inline_data,
            max_send_wr,
            ..
        } = self.cap;
        let inline = request.flags.contains(SendFlags::INLINE);
        if inline && request.reads() {
            Error::invalid(format!("{} cannot be inline", request.opcode))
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
unsafe fn decode(qp: &Context, wr: &SendWr, mw_type: MwType) -> Result<(WcOpcode, Detail)> {
    let mut extension = Extension {
        operand: wr.imm_data.into(),
        ..Extension::default()
    };
    let (is_reliable, is_connected) = (qp.is_reliable(), qp.service != QpType::UD);
    let kind = match wr.opcode {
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
