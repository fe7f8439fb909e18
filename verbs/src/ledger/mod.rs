//! The record of a work queue's outstanding requests, which owns their memory.
//!
//! A request's `wr_id` is its queue's id and the key of its entry. A completion is routed by that
//! alone, since the opcode of a failed one is undefined.
//!
//! On the paths of posting, memory travels in a `ManuallyDrop`. That leaves no clean-up to run on
//! unwinding, so the compiler keeps it in registers and knows its variant; a panic would leak it.

#![forbid(unsafe_code)]

mod batch;
mod fault;

use std::collections::VecDeque;
use std::mem::{self, ManuallyDrop};
use std::sync::{Arc, Weak};

use provider::abi::RecvWr;

pub(crate) use fault::Fault;

use crate::error::Call;
use crate::memory::Span;
use crate::qp::QpCore;
use crate::raw::{self, Segment};
use crate::sync::{ID_BITS, SpinLock, unique_id};
use crate::{Memory, ProtectionDomain, Refused, Transport, WcOpcode, WcStatus};

/// Ends the list of vacant entries.
const NONE: usize = usize::MAX;
const KEY_BITS: u32 = u64::BITS - ID_BITS;

/// The longest message that the transport allows.
pub(crate) const MAX_MESSAGE: usize = 1 << 31;

/// The id of a request's queue, and the key of its entry.
#[inline]
pub(crate) fn split_wr_id(wr_id: u64) -> (u64, usize) {
    (wr_id >> KEY_BITS, (wr_id & ((1 << KEY_BITS) - 1)) as usize)
}

/// Objects other than memory that a request names.
pub(crate) type Keep = Arc<dyn std::any::Any + Send + Sync>;

/// What a request's completion will tell.
#[derive(Clone, Copy, Default)]
pub(crate) struct Summary {
    pub id: u64,
    /// `RECV` for any receive.
    pub opcode: WcOpcode,
    /// The bytes that a send request moves.
    pub len: u32,
    /// Whether the program asked for a completion.
    pub wanted: bool,
    /// Whether the device was asked for one.
    pub signalled: bool,
}

const RECEIVE: Summary = Summary {
    id: 0,
    opcode: WcOpcode::RECV,
    len: 0,
    wanted: true,
    signalled: true,
};

/// The place of one request. A vacant one holds no memory and keeps nothing.
#[derive(Default)]
pub(crate) struct Entry {
    pub summary: Summary,
    pub memory: Memory,
    pub keep: Option<Keep>,
    /// The request's place among all that the queue has taken, from 1; or 0 while vacant.
    sequence: u64,
    /// While vacant, the next vacant entry.
    next: usize,
}

impl Entry {
    /// Whether the program is to hear that the request succeeded.
    #[inline(always)]
    pub fn is_worth_reporting(&self) -> bool {
        self.summary.wanted || !matches!(self.memory, Memory::None)
    }
}

/// Whether a queue takes requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gate {
    Open,
    /// A send queue before RTS. SoftRoCE would refuse a request and yet run it later.
    Early,
    /// For ever. The device may still have the queue.
    Closed,
    /// The device no longer has the queue, and its handle is dead.
    Destroyed,
}

/// A send queue, a receive queue or a shared receive queue.
#[repr(align(128))]
pub(crate) struct WorkQueue {
    pub id: u64,
    /// Dangling for a shared receive queue.
    pub owner: Weak<QpCore>,
    /// Held across each post, so that entries are in the device's order.
    pub ledger: SpinLock<Ledger>,
}

impl WorkQueue {
    pub fn new(pd: &ProtectionDomain, owner: Weak<QpCore>, depth: u32, width: u32) -> Arc<Self> {
        let (id, width) = (unique_id(), width.max(1) as usize);
        // Every post writes it, so the spare room keeps another thread's out of its cache lines.
        let mut segments = Vec::with_capacity(width + align_of::<Self>() / size_of::<Segment>());
        segments.resize(width, Segment::default());
        let mut ledger = Ledger {
            gate: Gate::Open,
            wr_id_base: id << KEY_BITS,
            domain: pd.0.id,
            depth: 0,
            when_full: Fault::Full,
            header: 0,
            needs_segment: pd.device().transport() == Transport::IWARP,
            entries: Vec::new(),
            vacant: NONE,
            silent: VecDeque::new(),
            posted: 0,
            posted_at_reset: 0,
            looks: (0, 0),
            path: None,
            segments,
        };
        ledger.set_depth(depth);
        let ledger = SpinLock::new(ledger);
        Arc::new(Self { id, owner, ledger })
    }
}

pub(crate) struct Ledger {
    pub gate: Gate,
    wr_id_base: u64,
    /// The id of the domain whose memory it takes.
    domain: u64,
    /// At most `1 << KEY_BITS`, and so is every key.
    depth: usize,
    /// Why it refuses a request beyond its depth.
    when_full: Fault,
    /// The bytes in front of each received message.
    pub header: u32,
    /// Soft-iWARP refuses a receive with no segment.
    needs_segment: bool,
    /// Made when first needed, so that a raw queue has none.
    entries: Vec<Entry>,
    /// The entry that the next request takes.
    vacant: usize,
    /// The keys of the requests that were posted unsignalled, oldest first.
    silent: VecDeque<usize>,
    posted: u64,
    /// How many requests had been posted when the queue was last reset.
    posted_at_reset: u64,
    /// The request that [`Self::count_look`] last found, and how many times.
    looks: (u64, u32),
    /// The address handle of the latest datagram. The first datagram for another takes it along,
    /// and completes after all that used it.
    pub path: Option<Keep>,
    /// The scatter/gather list of the request that is being posted.
    pub segments: Vec<Segment>,
}

impl Ledger {
    pub fn set_depth(&mut self, depth: u32) {
        self.depth = (depth as usize).min(1 << KEY_BITS);
    }

    /// Has it refuse every receive, as its queue pair takes them from a shared queue.
    pub fn defer_to_shared(&mut self) {
        (self.depth, self.when_full) = (0, Fault::Shared);
    }

    /// Notes that the device has dropped the queue's requests, of which none is signalled.
    pub fn reset(&mut self) {
        self.posted_at_reset = self.posted;
        if self.gate == Gate::Open {
            self.gate = Gate::Early;
        }
    }

    /// Fails unless it takes another request. Returns whether that one will fill it.
    #[inline(always)]
    pub fn admit(&mut self) -> Result<bool, Fault> {
        if self.gate != Gate::Open || self.vacant >= self.entries.len() {
            self.grow()?;
        }
        let entry = self.entries.get(self.vacant);
        Ok(entry.is_some_and(|entry| entry.next == NONE))
    }

    #[cold]
    fn grow(&mut self) -> Result<(), Fault> {
        match self.gate {
            Gate::Open if self.entries.len() < self.depth => {}
            Gate::Open => return Err(self.when_full),
            Gate::Early => return Err(Fault::Early),
            Gate::Closed | Gate::Destroyed => return Err(Fault::Closed),
        }
        self.silent.reserve(self.depth);
        for key in self.entries.len()..self.depth {
            let next = mem::replace(&mut self.vacant, key);
            self.entries.push(Entry {
                next,
                ..Entry::default()
            });
        }
        Ok(())
    }

    /// Fills `segments` with one `part` of each buffer. Returns their number and their bytes.
    #[inline(always)]
    pub fn gather(
        &mut self,
        memory: &mut Memory,
        part: impl Fn(&Span) -> (*mut u8, usize),
    ) -> Result<(usize, usize), Fault> {
        let (mut count, mut total) = (0, 0);
        memory.try_for_each_span(
            #[inline(always)]
            |span| {
                let (start, len) = part(span);
                if span.domain() != self.domain {
                    return Err(Fault::Foreign);
                }
                if len > MAX_MESSAGE - total {
                    return Err(Fault::TooLong);
                }
                // Some cards take a length of 0 for 2 GiB.
                if len > 0 {
                    let segment = self.segments.get_mut(count).ok_or(Fault::Segments)?;
                    *segment = Segment::new(start, len as u32, span.local_key());
                    (count, total) = (count + 1, total + len);
                }
                Ok(())
            },
        )?;
        Ok((count, total))
    }

    /// Records a request that has been admitted, takes its `memory`, and returns its `wr_id`.
    #[inline(always)]
    pub fn enter(&mut self, summary: Summary, memory: &mut Memory, keep: Option<Keep>) -> u64 {
        let (key, keep) = (self.vacant, ManuallyDrop::new(keep));
        let entry = &mut self.entries[key];
        self.posted += 1;
        (self.vacant, entry.sequence, entry.summary) = (entry.next, self.posted, summary);
        // What a vacant entry holds needs no dropping.
        mem::forget(mem::replace(&mut entry.memory, mem::take(memory)));
        if keep.is_some() {
            entry.keep = ManuallyDrop::into_inner(keep);
        }
        if !summary.signalled {
            self.silent.push_back(key);
        }
        self.wr_id_base | key as u64
    }

    /// Undoes [`Self::enter`] for a request that the device does not have, and returns its memory.
    #[cold]
    pub fn withdraw(&mut self, wr_id: u64) -> Memory {
        let (_, key) = split_wr_id(wr_id);
        self.silent.retain(|&other| other != key);
        let Some(entry) = self.vacate(key) else {
            return Memory::None;
        };
        let (memory, keep) = (mem::take(&mut entry.memory), entry.keep.take());
        if entry.summary.opcode == WcOpcode::SEND && keep.is_some() {
            self.path = keep;
        }
        memory
    }

    /// Records a receive, and has `post` give it to the device.
    #[inline(always)]
    pub fn receive(
        &mut self,
        call: impl Fn() -> Call,
        id: u64,
        mut memory: ManuallyDrop<Memory>,
        post: impl FnOnce(&RecvWr) -> provider::Result<()>,
    ) -> Result<(), Refused> {
        let gathered = match self.admit() {
            Ok(_) if memory.is_read_only() => Err(Fault::ReadOnly),
            Ok(_) => self.gather(&mut memory, Span::whole),
            Err(fault) => Err(fault),
        };
        let count = match gathered {
            Ok((0, _)) if self.needs_segment => {
                self.segments[0] = Segment::EMPTY;
                1
            }
            Ok((count, _)) => count,
            Err(fault) => return Err(fault.refuse(call(), memory)),
        };
        let wr_id = self.enter(Summary { id, ..RECEIVE }, &mut memory, None);
        let wr = RecvWr {
            wr_id,
            sg_list: self.segments.as_ptr().cast(),
            num_sge: count as i32,
            ..RecvWr::default()
        };
        // A receive needs no doorbell, so a driver that refuses one has not queued it.
        if let Err(error) = post(&wr) {
            let error = raw::post_error(call(), error);
            let memory = self.withdraw(wr_id);
            return Err(Refused { error, memory });
        }
        Ok(())
    }

    /// The `wr_id` and status of the next unsignalled request that the completion of `key` shows
    /// to have finished, if it has memory to return. A signalled request always waits for its own
    /// completion: Soft-iWARP completes a SEND before a READ that was posted earlier.
    #[inline(always)]
    pub fn finished_before(&mut self, key: usize) -> Option<(u64, WcStatus)> {
        if self.silent.is_empty() {
            None
        } else {
            self.next_silent(key)
        }
    }

    fn next_silent(&mut self, key: usize) -> Option<(u64, WcStatus)> {
        let newest = self.entries.get(key)?.sequence;
        loop {
            let oldest = self
                .silent
                .pop_front_if(|&mut at| self.entries[at].sequence <= newest)?;
            if oldest == key {
                return None;
            } else if self.entries[oldest].is_worth_reporting() {
                let status = match self.entries[oldest].sequence > self.posted_at_reset {
                    true => WcStatus::SUCCESS,
                    false => WcStatus::WR_FLUSH_ERR,
                };
                return Some((self.wr_id_base | oldest as u64, status));
            }
            self.vacate(oldest)?.keep = None;
        }
    }

    /// Ends the request at `key`, if there is one. The caller takes its memory and what it keeps.
    #[inline(always)]
    pub fn vacate(&mut self, key: usize) -> Option<&mut Entry> {
        let entry = self
            .entries
            .get_mut(key)
            .filter(|entry| entry.sequence != 0)?;
        (entry.sequence, entry.next) = (0, mem::replace(&mut self.vacant, key));
        Some(entry)
    }

    /// The `wr_id` of every request, oldest first, if the device no longer has the queue.
    pub fn abandoned(&mut self) -> Vec<u64> {
        if self.gate != Gate::Destroyed {
            return Vec::new();
        }
        (self.silent, self.path) = (VecDeque::new(), None);
        let mut keys: Vec<_> = (0..self.entries.len()).collect();
        keys.retain(|&key| self.entries[key].sequence != 0);
        keys.sort_by_key(|&key| self.entries[key].sequence);
        keys.into_iter()
            .map(|key| self.wr_id_base | key as u64)
            .collect()
    }

    /// The sequence number of the oldest request for which the device owes a completion.
    pub fn owed(&self) -> Option<u64> {
        let signalled = self.entries.iter().filter(|entry| entry.summary.signalled);
        signalled
            .map(|entry| entry.sequence)
            .filter(|&sequence| sequence != 0)
            .min()
    }

    /// The sequence number and summary of the oldest request of a send queue that is owed a completion.
    pub fn oldest_send(&self) -> Option<(u64, Summary)> {
        let sequence = self.owed()?;
        let entry = self.entries.iter().find(|it| it.sequence == sequence)?;
        (entry.summary.opcode != WcOpcode::RECV).then_some((sequence, entry.summary))
    }

    /// How many calls in a row have found the same [`Self::oldest_send`].
    pub fn count_look(&mut self) -> u32 {
        self.looks = match self.oldest_send() {
            Some((sequence, _)) if sequence == self.looks.0 => (sequence, self.looks.1 + 1),
            Some((sequence, _)) => (sequence, 1),
            None => (0, 0),
        };
        self.looks.1
    }

    /// Whether a request holds memory of a scope that has ended.
    pub fn holds_expired_loan(&mut self) -> bool {
        let live = |span: &mut Span| (span.domain() != 0).then_some(()).ok_or(());
        self.entries
            .iter_mut()
            .any(|entry| entry.memory.try_for_each_span(live).is_err())
    }
}
