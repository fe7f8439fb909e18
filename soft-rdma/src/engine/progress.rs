//! What the program's own threads do for the device when they post, poll and arm.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::{Duration, Instant};

use provider::abi::{MwType, QpType, RecvWr, SendWr, Wc, WcStatus};

use super::fault_plan::FaultPlan;
use super::lanes::{Lane, Served};
use super::presence::RUN_OF_POLLS;
use super::state::Engine;
use crate::memory::Interest;
use crate::os::{Guard, Lock};
use crate::transport::{CompletionQueue, DirectTarget, Posted, refuse};
use crate::wire::{Key, Qpn};

/// How long a poller waits before it wakes the peers that owe it an answer: about twice what a READ
/// takes that has to wake its peer, which is 8.6 µs.
const WAKE_PEERS_AFTER: Duration = Duration::from_micros(20);
/// How long a poller waits before it offers its core to others, and between its looks at the timers.
/// It is of the order of a wake on a core that is busy, 76 µs at the 99th percentile.
pub const LONG_WAIT: Duration = Duration::from_micros(50);
/// The most steps in a row, so that a flood of packets holds up no call and no new connection.
pub const MOST_STEPS: u32 = 64;

/// Who takes a lock that a poller would take back at once.
#[derive(Clone, Copy)]
pub enum Turn {
    Poller,
    Visitor,
}

impl Turn {
    #[inline(always)]
    fn lock<T>(self, lock: &Lock<T>) -> Guard<'_, T> {
        match self {
            Self::Poller => lock.lock(),
            Self::Visitor => lock.lock_first(),
        }
    }
}

impl Engine {
    /// Sends and receives what can be, on `lanes` and perhaps on sockets. Says whether any packet moved.
    #[inline(always)]
    pub(super) fn step(&self, lanes: u32, reads_sockets: bool, turn: Turn) -> bool {
        let mut has_moved = false;
        for lane in self.lanes.of(lanes) {
            has_moved |= turn.lock(&lane.served).step(&self.links, &self.transport);
        }
        if reads_sockets && self.links.status.has_sockets.get() {
            has_moved |= self.step_sockets(turn);
        }
        has_moved | self.finish_work()
    }

    #[inline(never)]
    fn step_sockets(&self, turn: Turn) -> bool {
        let has_sent = self.links.flush();
        let mut sockets = turn.lock(&self.sockets);
        let before_delivery = || self.is_delivering.store(true, Relaxed);
        let has_received = sockets.receive(&self.links, &self.transport, before_delivery);
        if self.is_delivering.load(Relaxed) {
            self.links.flush();
            self.is_delivering.store(false, Release);
        }
        has_sent | has_received
    }

    /// As [`Self::step`] on everything.
    #[inline(never)]
    pub(super) fn step_all(&self, reads_sockets: bool) -> bool {
        self.step(self.lanes_in_use(), reads_sockets, Turn::Visitor)
    }

    /// Binds in the list are for windows of `mw_type`.
    ///
    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline(always)]
    pub unsafe fn post_send(
        &self,
        qp: Qpn,
        first: *const SendWr,
        mw_type: MwType,
    ) -> Posted<SendWr> {
        // SAFETY: the caller's promise.
        unsafe {
            match &self.fault_plan {
                None => self.post_list(qp, first, mw_type, WcStatus::SUCCESS),
                Some(plan) => self.post_by_plan(plan, qp, first, mw_type),
            }
        }
    }

    /// # Safety
    /// As for [`Self::post_send`].
    #[inline(always)]
    unsafe fn post_list(
        &self,
        number: Qpn,
        first: *const SendWr,
        mw_type: MwType,
        fate: WcStatus,
    ) -> Posted<SendWr> {
        let mut qp = (self.transport.named(number)).map_err(|error| refuse(first, error))?;
        // SAFETY: the caller's promise.
        let outcome = unsafe { qp.post_send(first, mw_type, fate) };
        self.transport.settle(&mut qp, None);
        let is_in_flight = !qp.send_queue.requests.is_empty();
        drop(qp);

        self.lanes.get(number.lane()).idle_since.clear();
        let status = &self.links.status;
        if status.has_work() {
            self.do_rare_work();
            if status.has_unsent.get() {
                self.links.flush_post();
            }
            self.keep_ticking();
        } else if is_in_flight {
            self.keep_ticking();
        }
        outcome
    }

    /// Posts a list one request at a time.
    ///
    /// # Safety
    /// As for [`Self::post_send`].
    #[cold]
    unsafe fn post_by_plan(
        &self,
        plan: &Lock<FaultPlan>,
        qp: Qpn,
        mut next: *const SendWr,
        mw_type: MwType,
    ) -> Posted<SendWr> {
        let mut plan = plan.lock();
        // SAFETY: the caller's promise.
        while let Some(request) = unsafe { next.as_ref() } {
            if plan.takes_port_down() {
                self.set_port_down(true);
                self.keep_ticking();
            }
            let alone = SendWr {
                next: std::ptr::null(),
                ..*request
            };
            // SAFETY: the caller's promise.
            unsafe { self.post_list(qp, &alone, mw_type, plan.fate()) }
                .map_err(|refusal| refuse(next, refusal.error))?;
            (plan.posted, next) = (plan.posted + 1, request.next);
        }
        Ok(())
    }

    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline(always)]
    pub unsafe fn post_recv(&self, number: Qpn, first: *const RecvWr) -> Posted<RecvWr> {
        let lock = || (self.transport.named(number)).map_err(|error| refuse(first, error));
        let mut qp = lock()?;
        if qp.lacks_receives() {
            let service = qp.context.service;
            drop(qp);
            self.refuse_early_messages(number.lane(), service);
            qp = lock()?;
        }
        // SAFETY: the caller's promise.
        unsafe { qp.post_recv(first) }
    }

    /// Runs before a receive is posted to an empty queue, so that messages that came too early
    /// are refused as they would be by a card. Reliable ones on `tcp` are let off, as looking for
    /// them takes a system call.
    #[inline(never)]
    fn refuse_early_messages(&self, lane: usize, service: QpType) {
        let reads_sockets = service != QpType::RC && self.links.status.has_sockets.get();
        for _ in 0..MOST_STEPS {
            let mut served = self.lanes.get(lane).served.lock();
            let Served { rings, lists } = &mut *served;
            let has_received = rings.receive(&self.links, &self.transport, lists);
            drop(served);
            if !(has_received | (reads_sockets && self.step_sockets(Turn::Poller))) {
                break;
            }
            self.finish_call();
        }
    }

    /// Prepares `target` for the peer's region of `key`, if a request on `qp` could reach it directly
    /// now. Says whether one ever might.
    pub fn prepare(&self, qp: Qpn, key: Key, target: &mut DirectTarget) -> bool {
        let might = self.transport.with_qp(qp, |qp| qp.prepare(key, target));
        might.unwrap_or(false)
    }

    /// If it `may_yield`, a poll that has found nothing for long lets another thread have the core.
    #[inline(always)]
    pub fn poll(
        &self,
        cq: &CompletionQueue,
        out: &mut [MaybeUninit<Wc>],
        may_yield: bool,
    ) -> usize {
        if cq.is_empty() && self.work_for(cq, false) && may_yield {
            std::thread::yield_now();
            // That may have taken milliseconds, so what the caller is told must be found afterwards.
            self.work_for(cq, true);
        }
        self.take_completions(cq, out)
    }

    #[inline(always)]
    fn take_completions(&self, cq: &CompletionQueue, out: &mut [MaybeUninit<Wc>]) -> usize {
        let count = self.transport.poll(cq, out);
        if count > 0 && self.is_delivering.load(Acquire) {
            // The program may exit at one of these, so its acknowledgement must be with the kernel.
            drop(self.sockets.lock_first());
        }
        count
    }

    /// Does the device's work for a thread that polls `cq`. Says whether it has been idle for long.
    #[inline(never)]
    fn work_for(&self, cq: &CompletionQueue, reads_every_link: bool) -> bool {
        let (own, status) = (cq.lanes(), &self.links.status);
        let (home, lanes) = (
            self.lanes.get(own.trailing_zeros() as usize),
            self.lanes.claim(own, self.lanes_in_use()),
        );
        let ends_run = home.count_poll().is_multiple_of(RUN_OF_POLLS);
        if self.presence.is_away() && self.presence.count_poll() {
            self.keep_ticking();
        }
        if status.has_sockets.get() {
            status.has_polled.set(true);
        }
        let has_moved = self.step(
            lanes,
            ends_run || reads_every_link || !status.has_rings.get(),
            Turn::Poller,
        );
        if has_moved {
            home.idle_since.clear();
            self.keep_ticking();
        }
        // A poll that has brought something returns it without delay, unless all polls do.
        let reads_clock = ends_run && (!has_moved || status.has_sockets.get());
        (reads_clock || self.is_housekeeping_due.load(Relaxed)) && self.look_at_clock(home, lanes)
    }

    /// Does what a polling program should by now, and says whether it has been idle for long.
    #[inline(never)]
    fn look_at_clock(&self, home: &Lane, lanes: u32) -> bool {
        let now = Instant::now();
        let has_postponed = !self.presence.is_away() && self.ticker.postpone(now, self.tick());
        if has_postponed || self.is_housekeeping_due.load(Relaxed) {
            self.presence.note_steady();
            self.do_housekeeping();
        }
        let waited = home.idle_since.elapsed(now);
        if waited < WAKE_PEERS_AFTER {
            return false;
        }
        let (sweeps, mut has_woken) = (home.swept.elapsed(now) >= LONG_WAIT, false);
        for lane in self.lanes.of(lanes) {
            let served = &mut *lane.served.lock();
            has_woken |= served.rings.wake_late_peers(Some(WAKE_PEERS_AFTER));
            if sweeps {
                home.swept.set(now);
                self.transport.sweep_timers(&mut served.lists, now);
            }
        }
        self.finish_work();
        // A thread that has just been woken may need this core.
        has_woken || waited >= LONG_WAIT
    }

    pub fn arm(&self, cq: &CompletionQueue, solicited_only: bool) {
        let (links, transport) = (&*self.links, &self.transport);
        // What has arrived already would be in a card's queue by now, and would make no event.
        let mut has_moved = false;
        for lane in self.lanes.of(cq.lanes()) {
            let served = &mut *lane.served.lock();
            has_moved |= served.rings.receive(links, transport, &mut served.lists);
            lane.idle_since.clear();
        }
        let [earlier, armed] = cq.arm(if solicited_only {
            Interest::SOLICITED
        } else {
            Interest::ANY
        });
        self.presence.count_armed(earlier, armed);
        self.presence.leave();
        let steps = (0..MOST_STEPS).take_while(|_| self.step_all(false)).count() as u32;
        self.visit_lanes(|lane| {
            lane.rings.wake_late_peers(None);
            if let Some(wait) = lane.rings.held_for() {
                self.ticker.start(wait);
            }
        });
        if steps == MOST_STEPS {
            self.ticker.start(Duration::ZERO);
        } else if has_moved || steps > 0 {
            self.keep_ticking();
        }
    }

    /// Gets as far as a card would have: takes what has arrived, and acknowledges it. Says whether
    /// everything has left.
    pub(super) fn catch_up(&self) -> bool {
        self.step_all(true);
        self.visit_lanes(|lane| self.transport.release_acks(&mut lane.lists));
        self.finish_work();
        !self.links.status.has_work()
    }
}
