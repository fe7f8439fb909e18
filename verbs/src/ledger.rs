//! The record of a work queue's outstanding requests, which owns their memory.
//!
//! A request's `wr_id` is its queue's id and the key of its entry. A completion is routed by that
//! alone, since the opcode of a failed one is undefined.

#![forbid(unsafe_code)]

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};

use provider::abi::RecvWr;
use slab::Slab;

use crate::error::Call;
use crate::memory::Span;
use crate::qp::QpCore;
use crate::raw::{self, Segment, WorkRequest};
use crate::sync::{ID_BITS, SpinLock, unique_id};
use crate::{Capability, Error, ErrorKind, Memory, ProtectionDomain, Refused, WcOpcode};

const KEY_BITS: u32 = u64::BITS - ID_BITS;

/// The longest message that the transport allows.
pub(crate) const MAX_MESSAGE: usize = 1 << 31;

/// The id of a request's queue, and the key of its entry.
#[inline]
pub(crate) fn split_wr_id(wr_id: u64) -> (u64, usize) {
    (wr_id >> KEY_BITS, (wr_id & ((1 << KEY_BITS) - 1)) as usize)
}

/// Objects other than memory that a request names.
pub(crate) type Keep = Arc<dyn Send + Sync>;

/// An outstanding request.
pub(crate) struct Entry {
    pub id: u64,
    pub memory: Memory,
    pub keep: Option<Keep>,
    /// `RECV` for any receive.
    pub opcode: WcOpcode,
    /// The bytes that a send request moves.
    pub len: u32,
    /// Whether the program asked for a completion.
    pub wanted: bool,
    /// How many requests the queue took before it.
    pub sequence: u64,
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
pub(crate) struct WorkQueue {
    pub id: u64,
    /// Dangling for a shared receive queue.
    pub owner: Weak<QpCore>,
    /// Held across each post, so that entries are in the device's order.
    pub ledger: SpinLock<Ledger>,
}

impl WorkQueue {
    pub fn new(pd: &ProtectionDomain, owner: Weak<QpCore>, depth: u32, width: u32) -> Arc<Self> {
        let id = unique_id();
        let mut ledger = Ledger {
            gate: Gate::Open,
            wr_id_base: id << KEY_BITS,
            domain: pd.0.id,
            depth: 0,
            header: None,
            entries: Slab::new(),
            silent: VecDeque::new(),
            posted: 0,
            path: None,
            segments: vec![Segment::default(); width.max(1) as usize].into(),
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
    /// The bytes in front of each received message, once a queue pair has settled that.
    pub header: Option<u32>,
    entries: Slab<Entry>,
    /// The keys of the requests that were posted unsignalled, oldest first.
    silent: VecDeque<usize>,
    posted: u64,
    /// The address handle of the latest datagram. The first datagram for another takes it along,
    /// and completes after all that used it.
    pub path: Option<Keep>,
    /// The scatter/gather list of the request that is being posted.
    pub segments: Box<[Segment]>,
}

impl Ledger {
    pub fn set_depth(&mut self, depth: u32) {
        self.depth = (depth as usize).min(1 << KEY_BITS);
        self.entries
            .reserve(self.depth.saturating_sub(self.entries.len()));
    }

    /// Lets a send queue record unsignalled requests without allocating.
    pub fn reserve_silent(&mut self) {
        self.silent.reserve(self.depth - self.silent.len());
    }

    /// How many more requests it takes: at least one.
    #[inline(always)]
    pub fn room(&self) -> Result<usize, Fault> {
        match self.gate {
            Gate::Open if self.entries.len() < self.depth => Ok(self.depth - self.entries.len()),
            Gate::Open => Err(Fault::Full),
            Gate::Early => Err(Fault::Early),
            Gate::Closed | Gate::Destroyed => Err(Fault::Closed),
        }
    }

    /// Fills `segments` with one `part` of each span. Returns their number and their bytes.
    #[inline(always)]
    pub fn gather(
        &mut self,
        spans: &[Span],
        part: impl Fn(&Span) -> (*mut u8, usize),
    ) -> Result<(usize, usize), Fault> {
        let (mut count, mut total) = (0, 0);
        for span in spans {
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
        }
        Ok((count, total))
    }

    /// Records a request for which there is room, and returns its `wr_id`.
    #[inline(always)]
    pub fn enter(&mut self, mut entry: Entry, signalled: bool) -> u64 {
        entry.sequence = self.posted;
        self.posted += 1;
        let key = self.entries.insert(entry);
        if !signalled {
            self.silent.push_back(key);
        }
        self.wr_id_base | key as u64
    }

    /// Undoes the latest [`Self::enter`], whose request the device does not have.
    #[cold]
    pub fn withdraw(&mut self, wr_id: u64) -> Option<Entry> {
        let (_, key) = split_wr_id(wr_id);
        self.silent.retain(|&other| other != key);
        self.entries.try_remove(key)
    }

    /// Records a receive, and has `post` give it to the device.
    #[inline(always)]
    pub fn receive(
        &mut self,
        call: impl Fn() -> Call,
        id: u64,
        mut memory: Memory,
        post: impl FnOnce(&RecvWr) -> provider::Result<()>,
    ) -> Result<(), Refused> {
        let count = match self
            .room()
            .and_then(|_| self.gather(memory.spans(), Span::whole))
        {
            Ok((count, _)) => count,
            Err(fault) => return Err(fault.refuse(call(), memory)),
        };
        let entry = Entry {
            id,
            memory,
            keep: None,
            opcode: WcOpcode::RECV,
            len: 0,
            wanted: true,
            sequence: 0,
        };
        let mut wr = RecvWr {
            wr_id: self.enter(entry, true),
            ..RecvWr::default()
        };
        wr.set_segments(&self.segments[..count]);
        // A receive needs no doorbell, so a driver that refuses one has not queued it.
        post(&wr).map_err(|error| Refused {
            error: raw::post_error(call(), error),
            memory: self
                .withdraw(wr.wr_id)
                .map(|entry| entry.memory)
                .unwrap_or_default(),
        })
    }

    /// Takes the next unsignalled request that the completion of `key` shows to have finished,
    /// passing over those that hold nothing. A signalled request always waits for its own
    /// completion: Soft-iWARP completes a SEND before a READ that was posted earlier.
    #[inline]
    pub fn retire_earlier(&mut self, key: usize) -> Option<Entry> {
        while let Some(&oldest) = self.silent.front() {
            if self.entries[oldest].sequence > self.entries.get(key)?.sequence {
                break;
            }
            self.silent.pop_front();
            if oldest == key {
                break;
            }
            let entry = self.entries.remove(oldest);
            if entry.keep.is_some() || !matches!(entry.memory, Memory::None) {
                return Some(entry);
            }
        }
        None
    }

    /// Takes the request that completed, once [`Self::retire_earlier`] has no more.
    #[inline(always)]
    pub fn retire(&mut self, key: usize) -> Option<Entry> {
        self.entries.try_remove(key)
    }

    /// Takes every request, oldest first, if the device no longer has the queue.
    pub fn drain(&mut self) -> Vec<Entry> {
        if self.gate != Gate::Destroyed {
            return Vec::new();
        }
        (self.silent, self.path) = (VecDeque::new(), None);
        let entries = mem::take(&mut self.entries).into_iter();
        let mut entries: Vec<_> = entries.map(|(_, entry)| entry).collect();
        entries.sort_by_key(|entry| entry.sequence);
        entries
    }

    /// If the device owes a completion, a number that changes with each one that it gives.
    pub fn owed(&self) -> Option<u64> {
        (self.entries.len() > self.silent.len()).then(|| self.posted - self.entries.len() as u64)
    }

    /// Whether a request holds memory of a scope that has ended.
    pub fn holds_expired_loan(&mut self) -> bool {
        let mut spans = self
            .entries
            .iter_mut()
            .flat_map(|(_, entry)| entry.memory.spans());
        spans.any(|span| span.domain() == 0)
    }
}

/// Why a request was refused before the device saw it.
#[derive(Clone, Copy)]
pub(crate) enum Fault {
    Full,
    Early,
    Closed,
    Foreign,
    ForeignPath,
    TooLong,
    OverMtu,
    OverRemote,
    OverInline,
    Segments,
    NotAWord,
    Shared,
    LentToShared,
    Lacks(Capability),
}

impl Fault {
    #[cold]
    pub fn error(self, call: Call) -> Error {
        let wrong_state = |reason| call.error(ErrorKind::WrongState, reason);
        call.invalid(match self {
            Self::Full => return raw::queue_full(call),
            Self::Early => return wrong_state("the queue pair is not connected yet"),
            Self::Closed => return wrong_state("the queue pair has been stopped for good"),
            Self::Lacks(capability) => return call.unsupported(capability),
            Self::Foreign => "the memory is of another protection domain, or its scope has ended",
            Self::ForeignPath => "the address handle is of another protection domain",
            Self::TooLong => "a message holds at most 2 GiB",
            Self::OverMtu => "a datagram holds at most the port's MTU",
            Self::OverRemote => "the remote buffer is shorter than the local one",
            Self::OverInline => "the bytes don't fit inline; use a buffer, or raise `max_inline`",
            Self::Segments => "the list has more buffers than the queue has segments",
            Self::NotAWord => "an atomic needs 8 local bytes and an aligned remote word",
            Self::Shared => "the queue pair takes its receives from a shared queue",
            Self::LentToShared => "a shared queue cannot give lent memory back when its scope ends",
        })
    }

    #[cold]
    pub fn refuse(self, call: Call, memory: Memory) -> Refused {
        let error = self.error(call);
        Refused { error, memory }
    }
}
