//! Posted receives, a queue pair's own or shared.

use std::collections::VecDeque;

use arrayvec::ArrayVec;
use provider::abi::{EventType, RecvWr, Sge, SrqAttr, SrqAttrMask};
use provider::{Error, Result};

use super::checks::{Posted, check_limit, refuse, scatter_gather_list};
use super::cq::EventSink;
use crate::limits::{MAX_QUEUE_DEPTH, MAX_SGES};
use crate::memory::Domain;
use crate::os::Lock;

struct Queued {
    wr_id: u64,
    entries: usize,
    /// Its list, if that has one entry.
    only: Sge,
}

pub struct ReceiveQueue {
    requests: VecDeque<Queued>,
    /// The entries of the lists that have several.
    sges: VecDeque<Sge>,
    depth: u32,
    max_sges: u32,
    domain: Domain,
}

/// The receive that a message is arriving in.
#[derive(Default)]
pub struct Receive {
    /// `None` if no receive has been taken.
    pub wr_id: Option<u64>,
    pub sges: ArrayVec<Sge, MAX_SGES>,
    pub capacity: u64,
    pub domain: Domain,
}

impl ReceiveQueue {
    pub fn new(domain: Domain, depth: u32, max_sges: u32) -> Result<Self> {
        check_limit("receives in a queue", depth, MAX_QUEUE_DEPTH)?;
        check_limit("scatter entries in a receive", max_sges, MAX_SGES as u32)?;
        let (requests, sges) = (
            VecDeque::with_capacity(depth as usize),
            VecDeque::with_capacity(if max_sges > 1 { depth as usize } else { 0 }),
        );
        Ok(Self {
            requests,
            sges,
            depth,
            max_sges,
            domain,
        })
    }

    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline(always)]
    pub unsafe fn post(&mut self, first: *const RecvWr) -> Posted<RecvWr> {
        let mut next = first;
        // SAFETY: the caller's promise.
        while let Some(request) = unsafe { next.as_ref() } {
            let refuse = |error| refuse(next, error);
            // SAFETY: the caller's promise.
            let list =
                unsafe { scatter_gather_list(request.sg_list, request.num_sge, self.max_sges) }
                    .map_err(refuse)?;
            if self.requests.len() >= self.depth as usize {
                return Err(refuse(self.full()));
            }
            let only = list.first().copied().unwrap_or_default();
            self.requests.push_back(Queued {
                wr_id: request.wr_id,
                entries: list.len(),
                only,
            });
            if list.len() > 1 {
                self.sges.extend(list);
            }
            next = request.next;
        }
        Ok(())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty()
    }

    #[cold]
    fn full(&self) -> Error {
        Error::new(
            libc::ENOMEM,
            format!(
                "the receive queue is full: it holds {} requests",
                self.depth
            ),
        )
    }

    /// Moves the oldest receive into `receive`, if there is one.
    #[inline(always)]
    pub fn take(&mut self, receive: &mut Receive) -> bool {
        let Some(Queued {
            wr_id,
            entries,
            only,
        }) = self.requests.pop_front()
        else {
            return false;
        };
        (receive.wr_id, receive.domain) = (Some(wr_id), self.domain);
        receive.sges.clear();
        if entries > 1 {
            receive.sges.extend(self.sges.drain(..entries));
            receive.capacity = receive.sges.iter().map(|sge| u64::from(sge.length)).sum();
        } else {
            receive.sges.push(only);
            receive.capacity = only.length.into();
        }
        true
    }

    pub fn clear(&mut self) {
        self.sges.clear();
        self.requests.clear();
    }
}

struct Receives {
    queue: ReceiveQueue,
    /// An event is raised when fewer receives than this are left; zero if not armed.
    limit: u32,
}

#[repr(align(128))]
pub struct SharedQueue {
    receives: Lock<Receives>,
    pub domain: Domain,
    events: EventSink,
}

impl SharedQueue {
    pub fn new(domain: Domain, attr: &SrqAttr, events: EventSink) -> Result<Self> {
        if attr.max_wr == 0 {
            return Err(Error::invalid(
                "a shared receive queue must hold at least one receive",
            ));
        }
        let queue = ReceiveQueue::new(domain, attr.max_wr, attr.max_sge)?;
        Ok(Self {
            receives: Lock::new(Receives { queue, limit: 0 }),
            domain,
            events,
        })
    }

    pub fn attr(&self) -> SrqAttr {
        let Receives { queue, limit } = &*self.receives.lock();
        SrqAttr {
            max_wr: queue.depth,
            max_sge: queue.max_sges,
            srq_limit: *limit,
        }
    }

    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline]
    pub unsafe fn post(&self, first: *const RecvWr) -> Posted<RecvWr> {
        // SAFETY: the caller's promise.
        unsafe { self.receives.lock().queue.post(first) }
    }

    pub fn modify(&self, attr: &SrqAttr, mask: SrqAttrMask) -> Result<()> {
        let receives = &mut *self.receives.lock();
        let depth = if mask.contains(SrqAttrMask::MAX_WR) {
            attr.max_wr
        } else {
            receives.queue.depth
        };
        let limit = if mask.contains(SrqAttrMask::LIMIT) {
            attr.srq_limit
        } else {
            receives.limit
        };
        check_limit("receives in a queue", depth, MAX_QUEUE_DEPTH)?;
        let posted = receives.queue.requests.len();
        if limit > depth || posted.max(1) > depth as usize {
            let reason = format!(
                "a shared queue of {depth} cannot have {posted} receives posted and a limit of {limit}"
            );
            return Err(Error::invalid(reason));
        }
        (receives.queue.depth, receives.limit) = (depth, limit);
        Ok(())
    }

    #[inline]
    pub fn take(&self, receive: &mut Receive) -> bool {
        let Receives { queue, limit } = &mut *self.receives.lock();
        let is_taken = queue.take(receive);
        if is_taken && queue.requests.len() < *limit as usize {
            *limit = 0;
            (self.events)(EventType::SRQ_LIMIT_REACHED);
        }
        is_taken
    }
}
