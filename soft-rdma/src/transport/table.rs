//! The queue pairs by their numbers, each behind its own lock, and the work that they leave for later.

use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use provider::abi::Wc;
use provider::{Error, Result};

use super::context::Resources;
use super::cq::CompletionQueue;
use super::network::{Network, Remains, Route};
use super::qp::{QpSetup, QueuePair};
use super::send_queue::SendCounts;
use super::work::{Handoff, Work, WorkLists};
use crate::address::Address;
use crate::limits::{LANES, MAX_QPS};
use crate::memory::{Directory, Keys};
use crate::os::{Guard, Lock, ReadMostly};
use crate::traffic::Meter;
use crate::wire::Qpn;

/// The place of the queue pairs that have one index in their numbers. It is made for the first
/// and stays, so that finding it takes no lock.
#[repr(align(128))]
struct Slot {
    qp: Lock<Option<Box<QueuePair>>>,
    counts: Arc<SendCounts>,
}

pub struct Transport {
    pub shared: Arc<Resources>,
    slots: Box<[OnceLock<Box<Slot>>]>,
    handoffs: [Handoff; LANES],
}

/// A queue pair whose lock is held.
pub struct Locked<'a>(Guard<'a, Option<Box<QueuePair>>>);

impl Deref for Locked<'_> {
    type Target = QueuePair;

    #[inline(always)]
    fn deref(&self) -> &QueuePair {
        self.0.as_ref().expect("it was found when it was locked")
    }
}

impl DerefMut for Locked<'_> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut QueuePair {
        self.0.as_mut().expect("it was found when it was locked")
    }
}

impl Locked<'_> {
    /// Takes it out of the table.
    pub fn remove(mut self) -> Box<QueuePair> {
        self.0.take().expect("it was found when it was locked")
    }
}

impl Transport {
    pub fn new(
        own: Address,
        directory: Arc<Directory>,
        network: Arc<dyn Network>,
        rules: cards::TransportRules,
        seed: u64,
    ) -> Self {
        let shared = Resources {
            own,
            keys: ReadMostly::new(Keys::new(seed)),
            address_handles: ReadMostly::new(Default::default()),
            directory,
            network,
            rules,
            meter: Meter::from_env(),
            checker: OnceLock::new(),
        };
        Self {
            shared: Arc::new(shared),
            slots: (0..MAX_QPS).map(|_| OnceLock::new()).collect(),
            handoffs: Default::default(),
        }
    }

    /// The caller must [`Self::settle`] it after any change.
    #[inline(always)]
    pub fn lock(&self, number: Qpn) -> Option<Locked<'_>> {
        let guard = self.slots.get(number.index())?.get()?.qp.lock();
        (guard.as_ref()?.context.number == number).then_some(Locked(guard))
    }

    /// As [`Self::lock`], for a queue pair that a program names.
    #[inline(always)]
    pub fn named(&self, number: Qpn) -> Result<Locked<'_>> {
        (self.lock(number)).ok_or_else(|| Error::invalid("the queue pair does not exist"))
    }

    /// Has a queue pair send what it can, and puts it on the lists of its lane for the rest. `lists`
    /// are those of the lane that the caller is serving, if it is serving one.
    #[inline(always)]
    pub fn settle(&self, qp: &mut QueuePair, lists: Option<&mut WorkLists>) {
        if let Some(listing) = qp.settle() {
            match lists {
                Some(lists) if lists.lane == listing.qp.lane() => lists.add(listing),
                _ => self.handoffs[listing.qp.lane()].push(listing),
            }
        }
    }

    /// Runs `call` on a queue pair that a program names.
    #[inline(always)]
    pub fn with_qp<T>(&self, number: Qpn, call: impl FnOnce(&mut QueuePair) -> T) -> Result<T> {
        let qp = &mut *self.named(number)?;
        let outcome = call(qp);
        self.settle(qp, None);
        Ok(outcome)
    }

    /// Makes a queue pair at an index that is free.
    pub(super) fn insert(&self, index: usize, setup: QpSetup) -> Result<Qpn> {
        let number = Qpn::from_parts(self.shared.own.slot, index);
        let slot = self.slots[index].get_or_init(|| {
            Box::new(Slot {
                qp: Lock::new(None),
                counts: Arc::default(),
            })
        });
        let qp = QueuePair::new(number, setup, slot.counts.clone(), self.shared.clone())?;
        *slot.qp.lock() = Some(Box::new(qp));
        Ok(number)
    }

    /// Fills the front of `out` from a completion queue, and returns how much it filled.
    #[inline(always)]
    pub fn poll(&self, cq: &CompletionQueue, out: &mut [MaybeUninit<Wc>]) -> usize {
        cq.poll(out, |qp, count| {
            if let Some(slot) = self.slots.get(qp.index()).and_then(OnceLock::get) {
                slot.counts.free_up_to(count);
            }
        })
    }

    /// Runs `visit` on a queue pair that has been taken off the list of `work`. Says whether it then sent anything.
    #[inline(always)]
    fn visit(
        &self,
        number: Qpn,
        work: Work,
        lists: &mut WorkLists,
        visit: impl FnOnce(&mut QueuePair),
    ) -> bool {
        self.lock(number).is_some_and(|mut qp| {
            let (sent, qp) = (qp.context.packets_sent.get(), &mut *qp);
            qp.listed -= work;
            visit(qp);
            self.settle(qp, Some(lists));
            sent != qp.context.packets_sent.get()
        })
    }

    #[inline(always)]
    fn collect(&self, lists: &mut WorkLists) {
        let handoff = &self.handoffs[lists.lane % LANES];
        if !handoff.is_empty() {
            handoff.drain(lists);
        }
    }

    /// Sends the acknowledgements that peers have asked for, and gives the queue pairs that wait
    /// for room a turn. Says whether any packet left.
    #[inline(always)]
    pub fn send_pending(&self, lists: &mut WorkLists) -> bool {
        self.collect(lists);
        let mut has_sent = false;
        while let Some(number) = lists.acks_soon.pop_front() {
            has_sent |= self.visit(number, Work::ACK_SOON, lists, QueuePair::release_ack);
        }
        has_sent | (!lists.blocked.is_empty() && self.resume(lists))
    }

    /// Runs the queue pairs that wait for room, until each route is full again.
    #[inline(never)]
    fn resume(&self, lists: &mut WorkLists) -> bool {
        let mut has_sent = false;
        for index in 0..lists.blocked.len() {
            while let Some(number) = lists.blocked[index].1.pop_front() {
                let others = lists.blocked[index].1.len();
                has_sent |= self.visit(number, Work::ROOM, lists, |qp| {
                    qp.context.schedule(Work::SEND)
                });
                if lists.blocked[index].1.len() > others {
                    break;
                }
            }
        }
        lists.blocked.retain(|(_, queue)| !queue.is_empty());
        has_sent
    }

    /// Sends every acknowledgement that is held.
    pub fn release_acks(&self, lists: &mut WorkLists) {
        self.send_pending(lists);
        while let Some(number) = lists.acks_later.pop_front() {
            self.visit(number, Work::ACK_LATER, lists, QueuePair::release_ack);
        }
    }

    /// Starts and fires timers, and returns when the next is due.
    pub fn sweep_timers(&self, lists: &mut WorkLists, now: Instant) -> Option<Instant> {
        self.collect(lists);
        let mut earliest = None;
        for _ in 0..lists.timers.len() {
            let number = lists.timers.pop_front()?;
            self.visit(number, Work::TIMER, lists, |qp| {
                earliest = earliest.into_iter().chain(qp.check_timer(now)).min();
            });
        }
        earliest
    }

    /// The peer at the end of `route` is gone.
    pub fn lose(&self, route: Route, remains: Remains<'_>) {
        for slot in self.slots.iter().filter_map(OnceLock::get) {
            if let Some(qp) = &mut *slot.qp.lock() {
                qp.lose(route, remains);
                self.settle(qp, None);
            }
        }
    }
}
