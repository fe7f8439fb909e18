//! What polling returns.

use std::convert::Infallible;
use std::mem;
use std::ops::Deref;

use provider::abi::{Wc, WcFlags};

use crate::error::Call;
use crate::ledger::{Entry, Ledger, WorkQueue, split_wr_id};
use crate::memory::Bounce;
use crate::{
    Buffer, Device, ErrorKind, Exposed, GRH_LEN, Memory, QpNumber, Refused, RemoteKey, WcOpcode,
    WcStatus,
};

/// How a request ended. After a failure a [`raw`](crate::raw) one tells only its id, status,
/// vendor error and queue pair.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct WorkCompletion(pub(super) Wc);

impl WorkCompletion {
    /// The id that the request was given.
    #[inline]
    pub fn id(&self) -> u64 {
        self.0.wr_id
    }

    /// How it ended. After any failure its queue pair flushes the other requests.
    #[inline]
    pub fn status(&self) -> WcStatus {
        self.0.status
    }

    /// Whether it succeeded.
    #[inline]
    pub fn is_ok(&self) -> bool {
        self.0.status == WcStatus::SUCCESS
    }

    /// What kind of request it was.
    #[inline]
    pub fn opcode(&self) -> WcOpcode {
        self.0.opcode
    }

    /// How many bytes it moved. A raw completion counts a datagram's header too, and tells the
    /// length only of a receive, a READ or an atomic.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.byte_len as usize
    }

    /// Whether it moved no bytes.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.byte_len == 0
    }

    /// The immediate data that a receive brought.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        self.has(WcFlags::WITH_IMM)
            .then(|| u32::from_be(self.0.imm_data))
    }

    /// The key that a receive invalidated.
    #[inline]
    pub fn invalidated(&self) -> Option<RemoteKey> {
        self.has(WcFlags::WITH_INV)
            .then_some(RemoteKey(self.0.imm_data))
    }

    /// This side's queue pair.
    #[inline]
    pub fn qp_number(&self) -> QpNumber {
        QpNumber(self.0.qp_num)
    }

    /// The queue pair that sent a datagram.
    #[inline]
    pub fn source_qp(&self) -> QpNumber {
        QpNumber(self.0.src_qp)
    }

    /// The LID that sent a datagram, on InfiniBand.
    #[inline]
    pub fn source_lid(&self) -> u16 {
        self.0.slid
    }

    /// Whether a datagram came with a global route header, as all do on RoCE.
    #[inline]
    pub fn is_routed(&self) -> bool {
        self.has(WcFlags::GRH)
    }

    /// The driver's own code for a failure.
    pub fn vendor_error(&self) -> u32 {
        self.0.vendor_err
    }

    #[inline]
    fn has(&self, flag: WcFlags) -> bool {
        self.is_ok() && self.0.wc_flags.contains(flag)
    }
}

/// A request that has ended, with its memory. A receive's memory has the bytes that arrived
/// selected; any other is as it was posted.
#[derive(Debug)]
pub struct Completion {
    work: WorkCompletion,
    memory: Memory,
    device: &'static str,
    signalled: bool,
}

impl Completion {
    /// Takes the memory of an entry that [`settle`] has returned.
    #[inline(always)]
    pub(super) fn new(device: &'static str, wc: &Wc, entry: &mut Entry) -> Self {
        Self {
            work: WorkCompletion(*wc),
            device,
            signalled: entry.summary.wanted,
            memory: mem::take(&mut entry.memory),
        }
    }

    /// Takes all the requests of a queue that the device no longer has.
    pub(crate) fn flush(device: &Device, queue: &WorkQueue) -> Vec<Self> {
        let take = |mut wc| {
            let mut ledger = queue.ledger.lock();
            settle(&mut ledger, &mut wc).map(|entry| Self::new(device.static_name(), &wc, entry))
        };
        flushes(queue).filter_map(take).collect()
    }

    /// Whether the request asked for a completion. If not, it is here to return memory or to fail.
    #[inline]
    pub fn is_signalled(&self) -> bool {
        self.signalled
    }

    /// Itself if the request succeeded, else an error with the memory.
    #[inline]
    pub fn into_result(self) -> Result<Self, Refused> {
        match self.is_ok() {
            true => Ok(self),
            false => Err(self.into_refusal()),
        }
    }

    /// The request's memory.
    #[inline]
    pub fn memory(&self) -> &Memory {
        &self.memory
    }

    /// The request's memory, by value.
    #[inline]
    pub fn into_memory(self) -> Memory {
        self.memory
    }

    /// The request's memory, if it was one local buffer.
    #[inline]
    pub fn into_buffer(self) -> Option<Buffer> {
        self.memory.into_buffer()
    }

    /// The request's memory, if it was one exposed buffer.
    #[inline]
    pub fn into_exposed(self) -> Option<Buffer<Exposed>> {
        self.memory.into_exposed()
    }

    /// The header of a datagram in one local buffer.
    pub(crate) fn header(&self) -> Option<&[u8; GRH_LEN]> {
        match &self.memory {
            Memory::Local(buffer) if self.is_ok() && self.opcode() == WcOpcode::RECV => {
                let (whole, selected) = (buffer.whole(), buffer.as_ptr());
                whole
                    .first_chunk()
                    .filter(|header| header.as_ptr_range().end == selected)
            }
            _ => None,
        }
    }

    #[cold]
    fn into_refusal(self) -> Refused {
        let call = Call {
            what: "complete a request",
            device: self.device,
        };
        let (opcode, id, status) = (self.opcode(), self.id(), self.status());
        let reason = format!("{opcode} with id {id} ended in {status}{}", advice(status));
        let error = call.error(ErrorKind::Completion(status), reason);
        Refused {
            error,
            memory: self.memory,
        }
    }
}

impl Deref for Completion {
    type Target = WorkCompletion;

    #[inline]
    fn deref(&self) -> &WorkCompletion {
        &self.work
    }
}

/// Ends the request that `wc` reports, and rewrites `wc` for the program. Gives nothing if the
/// request has ended already, or if it succeeded and neither has memory nor asked for a completion.
#[inline(always)]
pub(super) fn settle<'a>(ledger: &'a mut Ledger, wc: &mut Wc) -> Option<&'a mut Entry> {
    let header = ledger.header;
    let entry = ledger.vacate(split_wr_id(wc.wr_id).1)?;
    wc.wr_id = entry.summary.id;
    if wc.status != WcStatus::SUCCESS {
        settle_failure(entry, wc);
    } else if entry.summary.opcode == WcOpcode::RECV {
        let placed = if wc.opcode == WcOpcode::RECV_RDMA_WITH_IMM {
            0
        } else {
            wc.byte_len
        };
        wc.byte_len = wc.byte_len.saturating_sub(header);
        select(&mut entry.memory, header as usize, placed as usize);
    } else {
        (wc.opcode, wc.byte_len) = (entry.summary.opcode, entry.summary.len);
        wc.wc_flags = WcFlags::empty();
        if entry.keep.is_some() {
            settle_kept(entry);
        }
        return entry.is_worth_reporting().then_some(entry);
    }
    Some(entry)
}

#[cold]
fn settle_kept(entry: &mut Entry) {
    if let Some(keep) = entry.keep.take()
        && let Some(bounce) = keep.downcast_ref::<Bounce>()
    {
        bounce.deliver(&mut entry.memory);
    }
}

#[cold]
fn settle_failure(entry: &mut Entry, wc: &mut Wc) {
    (wc.opcode, wc.byte_len, entry.keep) = (entry.summary.opcode, 0, None);
    if wc.opcode == WcOpcode::RECV {
        select(&mut entry.memory, 0, 0);
    }
}

/// What the device would have reported had it flushed a queue that it no longer has.
pub(super) fn flushes(queue: &WorkQueue) -> impl Iterator<Item = Wc> {
    let qp_num = queue.owner.upgrade().map_or(0, |qp| qp.number.0);
    let (status, abandoned) = (WcStatus::WR_FLUSH_ERR, queue.ledger.lock().abandoned());
    abandoned.into_iter().map(move |wr_id| Wc {
        wr_id,
        status,
        qp_num,
        ..Wc::default()
    })
}

/// Selects `start..end` of the buffers' capacities, laid end to end.
#[inline(always)]
fn select(memory: &mut Memory, mut start: usize, mut end: usize) {
    let Ok(()) = memory.try_for_each_span(|span| {
        span.select_clamped(start, end);
        let (_, capacity) = span.whole();
        (start, end) = (start.saturating_sub(capacity), end.saturating_sub(capacity));
        Ok::<_, Infallible>(())
    });
}

fn advice(status: WcStatus) -> &'static str {
    match status {
        WcStatus::WR_FLUSH_ERR => "; its queue pair had failed or been disconnected",
        WcStatus::LOC_LEN_ERR => "; the message is longer than the receive",
        WcStatus::LOC_PROT_ERR => "; its memory lacks the right for this request",
        WcStatus::REM_ACCESS_ERR => "; check the remote key, its bounds and its rights",
        WcStatus::REM_INV_REQ_ERR => "; the peer's receive is too short, or it forbids the verb",
        WcStatus::RETRY_EXC_ERR => "; the peer is gone, unreachable or not connected to this side",
        WcStatus::RNR_RETRY_EXC_ERR => "; the peer had no receive posted",
        _ => "",
    }
}
