//! A completion queue, and the events that it raises.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use provider::abi::{EventType, Wc, WcStatus};
use provider::{Error, Result};

use crate::limits::MAX_CQ_ENTRIES;
use crate::memory::Interest;
use crate::os::{Lock, clock};
use crate::wire::Qpn;

/// Takes the asynchronous events of one object.
pub type EventSink = Box<dyn Fn(EventType) + Send + Sync>;

/// Takes a queue's completion event, with what the queue was armed for.
pub type Notifier = Box<dyn Fn(Interest) + Send + Sync>;

/// What polling a completion gives back to its queue pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frees {
    /// The send queue's slots, up to this count of requests.
    SendSlots(u32),
    OwnReceive,
    SharedReceive,
}

struct Entries {
    /// Each has the time at which it was made, or 0 unless `is_stamped`.
    queue: VecDeque<(Wc, Frees, u64)>,
    is_stamped: bool,
    /// The time of the last one that was polled.
    polled_stamp: u64,
    capacity: u32,
    /// Which completions make an event; empty if the queue is not armed.
    armed: Interest,
    has_overrun: bool,
}

#[repr(align(128))]
pub struct CompletionQueue {
    entries: Lock<Entries>,
    /// Follows `entries`, so that an empty poll takes no lock.
    is_empty: AtomicBool,
    /// A bit for each lane that has had a queue pair that completes here.
    lanes: AtomicU32,
    notifier: Option<Notifier>,
    events: EventSink,
}

impl CompletionQueue {
    pub fn new(capacity: u32, notifier: Option<Notifier>, events: EventSink) -> Result<Self> {
        check_capacity(capacity)?;
        let entries = Entries {
            // It grows to the depth that the program really uses, so that a large queue costs nothing.
            queue: VecDeque::with_capacity(capacity.min(256) as usize),
            is_stamped: false,
            polled_stamp: 0,
            capacity,
            armed: Interest::empty(),
            has_overrun: false,
        };
        Ok(Self {
            entries: Lock::new(entries),
            is_empty: true.into(),
            lanes: 0.into(),
            notifier,
            events,
        })
    }

    #[inline]
    pub fn lanes(&self) -> u32 {
        self.lanes.load(Relaxed)
    }

    /// Relaxed: a thread that pushed, armed or was woken since has been through the lock.
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.is_empty.load(Relaxed)
    }

    pub fn join_lane(&self, lane: usize) {
        self.lanes.fetch_or(1 << lane, Relaxed);
    }

    pub fn resize(&self, capacity: u32) -> Result<()> {
        check_capacity(capacity)?;
        let mut entries = self.entries.lock();
        let held = entries.queue.len();
        if held > capacity as usize {
            return Err(Error::invalid(format!(
                "the completion queue holds {held} completions, more than {capacity}"
            )));
        }
        entries.capacity = capacity;
        Ok(())
    }

    pub fn start_stamping(&self) {
        self.entries.lock().is_stamped = true;
    }

    pub fn polled_stamp(&self) -> u64 {
        self.entries.lock().polled_stamp
    }

    /// Widens what it is armed for, and returns what that was and what it now is.
    pub fn arm(&self, wanted: Interest) -> [Interest; 2] {
        let mut entries = self.entries.lock();
        let earlier = entries.armed;
        if self.notifier.is_some() && earlier != Interest::ANY {
            entries.armed = wanted;
        }
        [earlier, entries.armed]
    }

    /// Returns what it was armed for.
    pub fn disarm(&self) -> Interest {
        std::mem::take(&mut self.entries.lock().armed)
    }

    #[inline(always)]
    pub fn push(&self, wc: Wc, frees: Frees, is_solicited: bool) {
        let mut entries = self.entries.lock();
        if entries.queue.len() >= entries.capacity as usize {
            return self.overrun(&mut entries);
        }
        let stamp = if entries.is_stamped { clock() } else { 0 };
        entries.queue.push_back((wc, frees, stamp));
        self.is_empty.store(false, Relaxed);
        let armed = entries.armed;
        if !armed.is_empty()
            && (armed == Interest::ANY || is_solicited || wc.status != WcStatus::SUCCESS)
        {
            entries.armed = Interest::empty();
            // Still under the lock, so that whoever has polled the completion finds the event too.
            self.notifier.iter().for_each(|notify| notify(armed));
        }
    }

    #[cold]
    fn overrun(&self, entries: &mut Entries) {
        if !std::mem::replace(&mut entries.has_overrun, true) {
            log::warn!(
                "a completion queue of {} entries overflowed, and completions are lost",
                entries.capacity
            );
            (self.events)(EventType::CQ_ERR);
        }
    }

    /// Fills the front of `out`, and returns how much it filled. `free` is told of each send queue
    /// how many of its requests have ever been given back.
    #[inline(always)]
    pub fn poll(&self, out: &mut [MaybeUninit<Wc>], free: impl Fn(Qpn, u32)) -> usize {
        if self.is_empty() {
            return 0;
        }
        let (mut entries, mut filled) = (self.entries.lock(), 0);
        while filled < out.len()
            && let Some((wc, frees, stamp)) = entries.queue.pop_front()
        {
            entries.polled_stamp = stamp;
            if let Frees::SendSlots(count) = frees {
                free(Qpn::new(wc.qp_num), count);
            }
            out[filled].write(wc);
            filled += 1;
        }
        self.is_empty.store(entries.queue.is_empty(), Relaxed);
        filled
    }

    /// Removes a queue pair's completions. Those of shared receives stay, as they are the only
    /// word that those buffers are free.
    pub fn purge(&self, qp: Qpn) {
        let queue = &mut self.entries.lock().queue;
        queue.retain(|(wc, frees, _)| wc.qp_num != qp.get() || *frees == Frees::SharedReceive);
    }
}

fn check_capacity(capacity: u32) -> Result<()> {
    if (1..=MAX_CQ_ENTRIES).contains(&capacity) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "a completion queue holds 1 to {MAX_CQ_ENTRIES} entries, not {capacity}"
    )))
}
