//! Everything under the device's lock, and the step that moves it forward.
//!
//! The program's threads take that step when they poll. When they stop, the program is *away*, and
//! the background thread in [`service`] takes it for them.

mod card;
mod objects;
mod script;
pub mod service;

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use provider::abi::{MwType, QpType, SendWr, Wc, WcStatus};
use provider::{AsyncEvent, PostError, Result};
use rustc_hash::FxHashMap;
use settings::Settings;
use slab::Slab;

pub use self::objects::Extent;
use self::script::Script;
use self::service::Signals;
use crate::cm::Manager;
use crate::link::Fabric;
use crate::memory::{Directory, Interest};
use crate::os::{EventQueue, random};
use crate::transport::{Notice, Transport};
use crate::wire::Qpn;

/// A program that is away has come back once it has polled this often. One that arms a queue,
/// looks once more and sleeps has not.
const POLLS_TO_RETURN: u32 = 8;
/// The most, for a program that keeps leaving packets until a tick: it polls for its own
/// completions, and then waits for the peer's WRITE by watching memory.
const MOST_POLLS_TO_RETURN: u32 = 128;
/// Beside `shm` links, which cost nothing to poll, `tcp` links are read once in this many steps.
const STREAMS_EVERY: u32 = 8;
/// A program that reads sockets sees whether a tick is near once in this many polls.
const POLLS_PER_LOOK: u32 = 32;
/// After this many steps, the background thread goes on once others have had the lock.
const STEPS_IN_A_ROW: u32 = 64;
/// Empty polls before the clock is read, and then between readings.
const PATIENT_POLLS: u32 = 32;
const POLLS_PER_READING: u32 = 8;
/// How long a poller waits before it wakes its peers, and before it shares its core.
const HURRY_AFTER: Duration = Duration::from_micros(20);
const YIELD_AFTER: Duration = Duration::from_micros(50);
const SWEEP_EVERY: Duration = Duration::from_micros(100);

pub struct Engine {
    pub transport: Transport,
    pub fabric: Fabric,
    pub cm: Manager,
    /// Completion channels, which hold the tokens of their queues.
    pub channels: Slab<EventQueue<u64>>,
    pub contexts: FxHashMap<usize, EventQueue<AsyncEvent>>,
    signals: Arc<Signals>,
    script: Option<Box<Script>>,
    /// How many more polls bring the program back; zero while it is there.
    absence: u32,
    polls_to_return: u32,
    published: Interest,
    /// The background thread does not tick, and must be woken if it is to.
    is_dormant: bool,
    /// It ticks too slowly for sockets that the program reads, or for output that is held back.
    is_dozing: bool,
    /// There has been traffic since the background thread last looked.
    is_stirred: bool,
    steps: u32,
    empty_polls: u32,
    idle_since: Instant,
    swept: Instant,
    tick_put_off: Instant,
}

/// What a poll found.
pub enum Polled {
    Completions(usize),
    /// Nothing for so long that the caller should let another thread have its core.
    LongIdle,
}

impl Engine {
    pub fn new(settings: &Settings, signals: Arc<Signals>) -> Result<Self> {
        let fabric = Fabric::new(settings)?;
        let directory = Directory::map(fabric.station.heap.file())?;
        let mut engine = Self {
            transport: Transport::new(fabric.station.own, directory, random()),
            fabric,
            cm: Manager::new(settings),
            channels: Slab::new(),
            contexts: FxHashMap::default(),
            signals,
            script: settings.faults.as_ref().and_then(Script::new),
            absence: 0,
            polls_to_return: POLLS_TO_RETURN,
            published: Interest::empty(),
            is_dormant: true,
            is_dozing: false,
            is_stirred: false,
            steps: 0,
            empty_polls: 0,
            idle_since: Instant::now(),
            swept: Instant::now(),
            tick_put_off: Instant::now(),
        };
        engine.leave();
        Ok(engine)
    }

    /// Receives and sends what can be, and says whether any packet moved.
    #[inline]
    fn step(&mut self, reads_streams: bool) -> bool {
        let sent = self.fabric.packets_sent;
        if self.transport.holds_requested_acks() || self.fabric.streams.has_unsent() {
            self.transport.release_requested_acks();
            self.settle();
        }
        let mut received = self.fabric.receive_rings(&mut self.transport);
        if reads_streams && !self.fabric.streams.is_empty() {
            received |= self.fabric.receive_streams(&mut self.transport);
        }
        if self.fabric.delayed_until().is_some() {
            self.fabric.release_delayed();
        }
        if self.fabric.has_backlog() {
            self.fabric.send_backlog();
        }
        if self.transport.is_blocked() {
            self.transport.resume(&mut self.fabric);
        }
        self.settle();
        received || sent != self.fabric.packets_sent
    }

    /// Sends what has become ready, and delivers events.
    #[inline]
    fn settle(&mut self) {
        self.transport.run(&mut self.fabric);
        if self.fabric.has_errands {
            self.run_errands();
        }
        if self.fabric.streams.has_unsent() {
            self.fabric.flush();
            self.signals.holds_output.store(false, Relaxed);
        }
        self.deliver_notices();
    }

    #[cold]
    fn run_errands(&mut self) {
        self.fabric.has_errands = false;
        let gone: Vec<_> = std::iter::from_fn(|| self.fabric.bury(&mut self.transport)).collect();
        for (from, message) in std::mem::take(&mut self.fabric.mail) {
            self.cm.receive(from, &message, &mut self.fabric);
        }
        gone.into_iter()
            .for_each(|device| self.cm.on_link_down(device));
        if self.transport.shared.rules.is_iwarp {
            self.follow_iwarp_connections();
        }
        self.transport.run(&mut self.fabric);
        self.fabric.send_control(&mut self.transport);
    }

    #[inline]
    pub fn deliver_notices(&mut self) {
        if !self.transport.shared.cqs.notices.is_empty() {
            self.queue_events();
        }
    }

    #[cold]
    fn queue_events(&mut self) {
        self.publish_interest();
        for notice in self.transport.shared.cqs.notices.drain(..) {
            match notice {
                Notice::Completion { channel, token } => self.channels[channel].push(token),
                Notice::Async { context, event } => self
                    .contexts
                    .get_mut(&context)
                    .map_or((), |events| events.push(event)),
                Notice::IwarpFailed => self.fabric.has_errands = true,
            }
        }
        if self.transport.shared.rules.is_iwarp && self.fabric.has_errands {
            self.finish_call();
        }
    }

    /// Tells peers what should wake the background thread. If that is more than before, a step
    /// must follow.
    fn publish_interest(&mut self) {
        let mut interest = self.transport.shared.cqs.interest();
        interest.set(Interest::SERVICE, self.absence > 0);
        if std::mem::replace(&mut self.published, interest) != interest {
            self.transport
                .shared
                .directory
                .doorbell()
                .set_interest(interest);
        }
        self.fabric.watch_streams(self.absence > 0);
    }

    /// Notes that the program is away. A step must follow.
    fn leave(&mut self) {
        (self.absence, self.empty_polls) = (self.polls_to_return, 0);
        self.signals.has_polled.store(false, Relaxed);
        self.publish_interest();
    }

    /// Makes sure that the background thread finishes whatever the program has begun.
    #[inline]
    fn stir(&mut self) {
        (self.is_stirred, self.empty_polls) = (true, 0);
        if self.is_dormant {
            self.is_dormant = false;
            self.signals.bell.ring();
        }
    }

    /// As [`Self::stir`], for what the background thread must see to within a millisecond.
    #[inline]
    fn rouse(&mut self) {
        self.is_dormant |= std::mem::take(&mut self.is_dozing);
        self.stir();
    }

    /// Ends a call that may have left packets to send or events to deliver.
    pub fn finish_call(&mut self) {
        self.settle();
        self.stir();
    }

    /// As [`Transport::prepare`].
    pub fn prepare(&mut self, qp: Qpn, key: crate::wire::Key, target: &mut crate::DirectTarget) {
        self.transport.prepare(qp, key, target, &mut self.fabric);
        self.deliver_notices();
    }

    /// Binds in the list are for windows of `mw_type`.
    ///
    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline(never)]
    pub unsafe fn post_send(
        &mut self,
        qp: Qpn,
        first: *const SendWr,
        mw_type: MwType,
    ) -> std::result::Result<(), PostError<SendWr>> {
        let sent = self.fabric.packets_sent;
        // SAFETY: the caller's promise.
        let outcome = unsafe {
            match self.script {
                None => self.transport.post_send(
                    qp,
                    first,
                    mw_type,
                    WcStatus::SUCCESS,
                    &mut self.fabric,
                ),
                Some(_) => self.post_scripted(qp, first, mw_type),
            }
        };
        // Requests that were all executed directly leave the background thread nothing to finish.
        if sent != self.fabric.packets_sent
            || self.transport.is_waiting()
            || self.fabric.has_errands
            || self.fabric.has_backlog()
            || self.fabric.tap.is_some()
        {
            self.finish_post();
        }
        self.empty_polls = 0;
        self.deliver_notices();
        outcome
    }

    /// As [`Self::finish_call`], but a burst's packets may wait for each other.
    #[inline]
    fn finish_post(&mut self) {
        if self.fabric.has_errands {
            self.run_errands();
        }
        if self.fabric.streams.has_unsent() {
            let holds = self.fabric.flush_post();
            self.signals.holds_output.store(holds, Relaxed);
            if holds {
                return self.rouse();
            }
        }
        self.stir();
    }

    /// Runs before a receive is posted to an empty queue, so that messages that came too early
    /// are refused as they would be by a card. Reliable ones on `tcp` are let off, as looking for
    /// them takes a system call.
    #[cold]
    pub fn refuse_early_messages(&mut self, service: QpType) {
        let reads_streams = service != QpType::RC && !self.fabric.streams.is_empty();
        for _ in 0..16 {
            if !(self.fabric.receive_rings(&mut self.transport)
                | (reads_streams && self.fabric.receive_streams(&mut self.transport)))
            {
                break;
            }
            self.finish_call();
        }
    }

    #[inline(always)]
    pub fn poll(&mut self, cq: usize, out: &mut [MaybeUninit<Wc>]) -> Result<Polled> {
        match self.transport.poll(cq, out)? {
            0 => self.work_and_poll(cq, out),
            filled => Ok(Polled::Completions(filled)),
        }
    }

    #[inline(never)]
    fn work_and_poll(&mut self, cq: usize, out: &mut [MaybeUninit<Wc>]) -> Result<Polled> {
        self.note_poll();
        self.steps = self.steps.wrapping_add(1);
        self.fabric.streams.burst.end();
        if self.steps.is_multiple_of(POLLS_PER_LOOK) && !self.fabric.streams.is_empty() {
            self.put_off_tick();
        }
        self.signals.is_polling.store(self.absence == 0, Relaxed);
        let moved = self.step(!self.fabric.has_rings() || self.steps.is_multiple_of(STREAMS_EVERY));
        self.signals.is_polling.store(false, Relaxed);
        if moved {
            self.signals.has_polled.store(self.absence == 0, Relaxed);
            self.stir();
        } else {
            self.empty_polls = self.empty_polls.wrapping_add(1);
            if self.empty_polls >= PATIENT_POLLS
                && self.empty_polls.is_multiple_of(POLLS_PER_READING)
                && self.idle()
            {
                return Ok(Polled::LongIdle);
            }
        }
        self.transport.poll(cq, out).map(Polled::Completions)
    }

    /// A poll that passes over no link, and never asks its caller to yield.
    pub fn poll_every_link(&mut self, cq: usize, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        self.note_poll();
        if self.step(true) {
            self.stir();
        }
        self.transport.poll(cq, out)
    }

    #[inline]
    fn note_poll(&mut self) {
        if self.absence > 0 {
            return self.come_back();
        }
        self.signals.has_polled.store(true, Relaxed);
        if self.signals.chores_are_due.load(Relaxed) {
            self.polls_to_return = POLLS_TO_RETURN.max(self.polls_to_return / 2);
            self.do_chores(Instant::now());
        }
    }

    #[cold]
    fn come_back(&mut self) {
        self.absence -= 1;
        if self.absence == 0 {
            self.signals.has_polled.store(true, Relaxed);
            self.publish_interest();
            self.rouse();
        }
    }

    /// Does what a waiting program should, and says whether it should yield.
    #[cold]
    fn idle(&mut self) -> bool {
        let now = Instant::now();
        if self.empty_polls == PATIENT_POLLS {
            self.idle_since = now;
        }
        let waited = now - self.idle_since;
        if now - self.swept >= SWEEP_EVERY {
            self.sweep(now);
        }
        // The thread that has just been woken may need this core.
        (waited >= HURRY_AFTER && self.fabric.hurry_peers()) || waited >= YIELD_AFTER
    }

    fn sweep(&mut self, now: Instant) -> Option<Instant> {
        self.swept = now;
        let script = self.follow_script(now);
        let due = self.transport.sweep_timers(&mut self.fabric);
        self.settle();
        [due, script, self.fabric.delayed_until()]
            .into_iter()
            .flatten()
            .min()
    }

    /// What must be done now and then. Returns when it is next needed, if ever.
    #[cold]
    fn do_chores(&mut self, now: Instant) -> Option<Instant> {
        self.signals.chores_are_due.store(false, Relaxed);
        self.transport.release_all_acks();
        self.fabric.check_streams(now);
        let retry = self.fabric.retry(now);
        let swept = self.sweep(now);
        // Last, since the sweep may end a link, which starts timers.
        let cm = self.cm.run_timers(now, &mut self.fabric);
        [retry, swept, cm].into_iter().flatten().min()
    }

    pub fn arm(&mut self, cq: usize, solicited_only: bool) -> Result<()> {
        // What has arrived already would be in a card's queue by now, and would make no event.
        self.transport.shared.cqs.get(cq)?;
        self.fabric.receive_rings(&mut self.transport);
        self.transport.shared.cqs.arm(cq, solicited_only)?;
        self.leave();
        if (0..STEPS_IN_A_ROW).all(|_| self.step(false)) {
            self.signals.bell.ring();
        }
        self.fabric.hurry_peers();
        self.stir();
        Ok(())
    }

    /// Sends everything that is held back, and says whether it has all left.
    pub fn flush(&mut self) -> bool {
        self.transport.release_all_acks();
        self.step(true);
        !self.fabric.streams.has_unsent()
            && !self.fabric.has_errands
            && !self.fabric.has_backlog()
            && self.fabric.delayed_until().is_none()
    }
}
