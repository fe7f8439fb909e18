//! The send queue: requests are checked and copied in here, and wait until they complete.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use provider::abi::{MwType, QpCap, QpType, SendFlags, SendWr, Sge, WcOpcode, WcStatus, WrOpcode};
use provider::{Error, Result};
use slab::Slab;

use super::{AddressHandle, check_limit, scatter_gather_list};
use crate::address::Host;
use crate::limits::{MAX_INLINE, MAX_MESSAGE, MAX_QUEUE_DEPTH, MAX_SGES};
use crate::memory::Binding;
use crate::wire::{Extension, Key, Marking, Qpn};

/// What a request needs beyond its data.
#[derive(Clone, Copy)]
pub enum Detail {
    /// A request on a connection, with its packets' extension.
    Connected(Extension),
    Datagram {
        host: Host,
        marking: Marking,
        qp: Qpn,
        qkey: u32,
        immediate: u32,
    },
    Bind(Binding),
    Invalidate(Key),
}

pub struct SendRequest {
    pub wr_id: u64,
    pub opcode: WrOpcode,
    pub flags: SendFlags,
    pub len: u32,
    pub detail: Detail,
    /// The sequence numbers it uses, counted from the queue pair's first; set when it starts.
    /// Empty for a request that sends no packet.
    pub first: u64,
    pub end: u64,
    /// Its data has been placed directly, and only its notification is sent.
    pub placed: bool,
    /// A failure here, to be reported when every earlier request has completed.
    pub status: WcStatus,
    /// Where its gather list or inline data is in the queue's storage.
    storage: u32,
    sges: u8,
}

impl SendRequest {
    /// Whether the responder answers it with data.
    #[inline]
    pub fn reads(&self) -> bool {
        matches!(
            self.opcode,
            WrOpcode::RDMA_READ | WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD
        )
    }

    #[inline]
    pub fn kind(&self) -> WcOpcode {
        match self.opcode {
            WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => WcOpcode::RDMA_WRITE,
            WrOpcode::RDMA_READ => WcOpcode::RDMA_READ,
            WrOpcode::ATOMIC_CMP_AND_SWP => WcOpcode::COMP_SWAP,
            WrOpcode::ATOMIC_FETCH_AND_ADD => WcOpcode::FETCH_ADD,
            WrOpcode::LOCAL_INV => WcOpcode::LOCAL_INV,
            WrOpcode::BIND_MW => WcOpcode::BIND_MW,
            _ => WcOpcode::SEND,
        }
    }
}

/// Where a request's data is.
pub enum Data<'a> {
    Inline(&'a [u8]),
    Registered(&'a [Sge]),
}

pub struct SendQueue {
    /// Those that have not completed, oldest first.
    pub requests: VecDeque<SendRequest>,
    /// `stride` entries for each slot, used in turn, and untouched until then.
    storage: Box<[MaybeUninit<Sge>]>,
    stride: u32,
    next_storage: u32,
    cap: QpCap,
    service: QpType,
    signal_all: SendFlags,
    /// Requests ever posted, and those of them whose slots a polled completion has freed.
    posted: u32,
    pub freed: u32,
    pub changes: super::target::Changes,
}

impl SendQueue {
    pub fn new(service: QpType, cap: QpCap, signal_all: bool) -> Result<Self> {
        check_limit("send requests in a queue", cap.max_send_wr, MAX_QUEUE_DEPTH)?;
        check_limit(
            "gather entries in a request",
            cap.max_send_sge,
            MAX_SGES as u32,
        )?;
        check_limit("inline bytes in a request", cap.max_inline_data, MAX_INLINE)?;
        let stride = cap
            .max_send_sge
            .max(cap.max_inline_data.div_ceil(size_of::<Sge>() as u32));
        Ok(Self {
            requests: VecDeque::with_capacity(cap.max_send_wr as usize),
            storage: Box::new_uninit_slice((stride * cap.max_send_wr) as usize),
            stride,
            next_storage: 0,
            cap,
            service,
            signal_all: if signal_all {
                SendFlags::SIGNALED
            } else {
                SendFlags::empty()
            },
            posted: 0,
            freed: 0,
            changes: Default::default(),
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
        self.cap.max_send_wr - self.posted.wrapping_sub(self.freed)
    }

    pub fn clear(&mut self) {
        self.changes.count();
        self.requests.clear();
        self.freed = self.posted;
    }

    #[inline]
    pub fn data(&self, request: &SendRequest) -> Data<'_> {
        let start = self.storage[request.storage as usize..].as_ptr();
        // SAFETY: `push` wrote this much there, and the slot is not reused while the request is queued.
        unsafe {
            if request.flags.contains(SendFlags::INLINE) {
                Data::Inline(std::slice::from_raw_parts(
                    start.cast(),
                    request.len as usize,
                ))
            } else {
                Data::Registered(std::slice::from_raw_parts(
                    start.cast(),
                    request.sges.into(),
                ))
            }
        }
    }

    /// The list and length of a SEND, WRITE or READ that [`Self::push`] would accept.
    ///
    /// # Safety
    /// The request must be well formed.
    #[inline(always)]
    pub unsafe fn would_accept<'a>(&self, wr: &'a SendWr) -> Option<(&'a [Sge], u32)> {
        let has_list =
            (wr.num_sge as u32).wrapping_sub(1) < self.cap.max_send_sge && !wr.sg_list.is_null();
        // SAFETY: the caller's promise.
        let list = has_list
            .then(|| unsafe { std::slice::from_raw_parts(wr.sg_list, wr.num_sge as usize) })?;
        let len: u64 = list.iter().map(|sge| u64::from(sge.length)).sum();
        let most = if wr.send_flags.contains(SendFlags::INLINE) {
            self.cap.max_inline_data
        } else {
            MAX_MESSAGE
        };
        (len <= most.into() && self.room() > 0).then_some((list, len as u32))
    }

    /// Counts a request that has executed without being queued, and says whether it is signalled.
    #[inline]
    pub fn count_executed(&mut self, wr: &SendWr) -> bool {
        self.posted = self.posted.wrapping_add(1);
        self.flags_of(wr).contains(SendFlags::SIGNALED)
    }

    /// A request's flags, with what the queue adds to every one.
    #[inline(always)]
    pub fn flags_of(&self, wr: &SendWr) -> SendFlags {
        wr.send_flags | self.signal_all
    }

    /// Queues a request whose one packet has been sent, with the sequence number `first`.
    ///
    /// # Safety
    /// [`Self::would_accept`] must have given `sge` as its whole list, and inline data must be readable.
    #[inline(always)]
    pub unsafe fn push_sent(&mut self, wr: &SendWr, sge: Sge, extension: Extension, first: u64) {
        let (flags, storage) = (self.flags_of(wr), self.next_storage);
        // SAFETY: the caller's promise.
        unsafe { self.store(&[sge], flags.contains(SendFlags::INLINE)) };
        self.requests.push_back(SendRequest {
            wr_id: wr.wr_id,
            opcode: wr.opcode,
            flags,
            len: sge.length,
            detail: Detail::Connected(extension),
            first,
            end: first + 1,
            placed: false,
            status: WcStatus::SUCCESS,
            storage,
            sges: 1,
        });
    }

    /// Queues one request, or refuses it and changes nothing. A bind is for a window of `mw_type`.
    ///
    /// # Safety
    /// The request must be well formed, and its inline data readable.
    #[inline]
    pub unsafe fn push(
        &mut self,
        wr: &SendWr,
        mw_type: MwType,
        status: WcStatus,
        handles: &Slab<AddressHandle>,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        let detail = unsafe { self.detail(wr, mw_type, handles) }?;
        let list = match detail {
            Detail::Bind(_) | Detail::Invalidate(_) => &[],
            // SAFETY: the caller's promise.
            _ => unsafe { scatter_gather_list(wr.sg_list, wr.num_sge, self.cap.max_send_sge) }?,
        };
        let len: u64 = list.iter().map(|sge| u64::from(sge.length)).sum();
        let request = SendRequest {
            wr_id: wr.wr_id,
            opcode: wr.opcode,
            flags: self.flags_of(wr),
            len: len as u32,
            detail,
            first: 0,
            end: 0,
            placed: false,
            status,
            storage: self.next_storage,
            sges: list.len() as u8,
        };
        let inline = request.flags.contains(SendFlags::INLINE);
        let too_long = len
            > u64::from(if inline {
                self.cap.max_inline_data
            } else {
                MAX_MESSAGE
            });
        if too_long || (inline && request.reads()) || self.room() == 0 {
            return Err(self.refusal(&request, len));
        }

        // SAFETY: the caller's promise, and the list has been checked.
        unsafe { self.store(list, inline) };
        self.requests.push_back(request);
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
        self.changes.count();
        self.next_storage += self.stride;
        if self.next_storage as usize == self.storage.len() {
            self.next_storage = 0;
        }
        self.posted = self.posted.wrapping_add(1);
    }

    #[cold]
    fn refusal(&self, request: &SendRequest, len: u64) -> Error {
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

    /// # Safety
    /// The members of the request's unions that its opcode and the service select must be valid.
    #[inline]
    unsafe fn detail(
        &self,
        wr: &SendWr,
        mw_type: MwType,
        handles: &Slab<AddressHandle>,
    ) -> Result<Detail> {
        let mut extension = Extension {
            operand: wr.imm_data.into(),
            ..Extension::default()
        };
        match (self.service, wr.opcode) {
            (QpType::UD, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM) => {
                // SAFETY: the caller's promise.
                let (ud, handle) = unsafe { (wr.wr.ud, wr.wr.ud.ah.as_ref()) };
                let handle = handle.and_then(|ah| handles.get(ah.handle as usize));
                let &AddressHandle { host, marking, .. } =
                    handle.ok_or_else(|| Error::invalid("a UD SEND needs an address handle"))?;
                return Ok(Detail::Datagram {
                    host,
                    marking,
                    qp: Qpn::new(ud.remote_qpn),
                    qkey: ud.remote_qkey,
                    immediate: wr.imm_data,
                });
            }
            (_, WrOpcode::SEND | WrOpcode::SEND_WITH_IMM)
            | (QpType::RC, WrOpcode::SEND_WITH_INV) => {}
            (QpType::RC | QpType::UC, WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM)
            | (QpType::RC, WrOpcode::RDMA_READ) => {
                // SAFETY: the caller's promise.
                let rdma = unsafe { wr.wr.rdma };
                (extension.address, extension.key) = (rdma.remote_addr, rdma.rkey);
            }
            (QpType::RC, WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD) => {
                // SAFETY: the caller's promise.
                let atomic = unsafe { wr.wr.atomic };
                (extension.address, extension.key) = (atomic.remote_addr, atomic.rkey);
                (extension.operand, extension.compare) = match wr.opcode {
                    WrOpcode::ATOMIC_CMP_AND_SWP => (atomic.swap, atomic.compare_add),
                    _ => (atomic.compare_add, 0),
                };
            }
            (QpType::RC | QpType::UC, WrOpcode::LOCAL_INV) => {
                return Ok(Detail::Invalidate(Key(wr.imm_data)));
            }
            (QpType::RC | QpType::UC, WrOpcode::BIND_MW) => {
                // SAFETY: the caller's promise.
                return unsafe { binding(wr, mw_type) }.map(Detail::Bind);
            }
            (service, opcode) => return Err(no_such_verb(service, opcode)),
        }
        Ok(Detail::Connected(extension))
    }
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
