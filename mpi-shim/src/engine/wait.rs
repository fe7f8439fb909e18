//! How the application's threads wait: they spin, then yield the core, then sleep.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use settings::Progress;

use super::manners::Yields;
use super::os::Bell;
use super::state::Round;
use super::{Core, Engine, Error, Guard, Result};
use crate::mapping::Carrier;

/// A sleeper looks at its predicate this often at first, and at the least.
const NAPS: [Duration; 2] = [Duration::from_millis(1), Duration::from_millis(4)];
/// How often an idle rank makes sure that its launcher is alive.
const CHECK_EVERY: Duration = Duration::from_millis(250);
/// Where ranks are crowded, a test yields once this many in a row have found nothing.
const FRUITLESS_TESTS: u32 = 4;

/// Who waits, and who must be woken.
#[derive(Default)]
pub(super) struct Waiters {
    /// The application's threads that are inside a wait and have let go of the lock.
    pub away: usize,
    /// Each sleeper's bell, and the activity that it has seen.
    sleepers: Vec<(Arc<Bell>, u64)>,
    spare_bells: Vec<Arc<Bell>>,
    /// How many threads will take the completion queue's events when they wake.
    pub watching_events: usize,
    /// The progress thread's bell, while it will not wake by itself soon.
    pub parked: Option<Arc<Bell>>,
    pub patience: Duration,
    fruitless_tests: u32,
    yields: Yields,
    checked_at: Option<Instant>,
    /// The activity at the last check, and how many checks in a row have found it unchanged.
    quiet: (u64, u32),
}

impl Core {
    /// Wakes the threads that should know of what has happened under the lock.
    #[inline(never)]
    pub(super) fn hand_over(&mut self) {
        let (waiters, activity) = (&mut self.waiters, self.wire.activity);
        for (bell, _) in waiters
            .sleepers
            .extract_if(.., |(_, seen)| *seen != activity)
        {
            bell.ring();
        }
        // A thread that is away in a wait will do the work, or come here again when it leaves.
        let is_attended = waiters.away > 0 && self.wire.plan.mapping.progress == Progress::Hybrid;
        self.wire.chores = is_attended || !waiters.sleepers.is_empty();
        if !is_attended
            && self.waiters.parked.is_some()
            && self.has_background_work()
            && let Some(bell) = self.waiters.parked.take()
        {
            bell.ring();
        }
    }

    /// Asks for an event at the next packet, and says whether nothing has happened since `seen`.
    pub(super) fn prepare_to_sleep(&mut self, round: Round, seen: u64) -> bool {
        self.nudge(None);
        self.channel.before_sleep(&mut self.wire);
        self.wire.reap();
        if let Err(error) = self.wire.cq.arm() {
            self.wire.fail(error.into());
        }
        // A wake that this takes used up a request for one, so it has to be asked for again.
        let was_woken = !self.wire.arrivals.is_empty();
        self.progress(round);
        !was_woken && self.wire.activity == seen
    }

    /// The descriptors of completion events and of connection events.
    pub(super) fn descriptors(&self) -> [RawFd; 2] {
        [
            self.wire.cq.as_fd().as_raw_fd(),
            self.wire.connections.descriptor(),
        ]
    }

    /// Takes the events that ended a sleep.
    pub(super) fn take_events(&mut self, [completions, connections]: [bool; 2]) {
        if completions {
            let cleared = self.wire.cq.clear_events();
            // Others that sleep on the queue must arm it again, and the progress thread relies on
            // its being armed for nudges.
            self.wire.activity += u64::from(self.waiters.watching_events > 0);
            if let Err(error) = cleared.and_then(|_| self.arm_for_nudges()) {
                self.wire.fail(error.into());
            }
        }
        if connections {
            self.wire.answer(&mut self.channel);
        }
    }

    pub(super) fn arm_for_nudges(&self) -> verbs::Result<()> {
        match self.wire.plan.mapping.progress {
            Progress::Hybrid => self.wire.cq.arm_solicited(),
            _ => Ok(()),
        }
    }
}

impl Guard<'_> {
    /// Runs `pause` without the lock, as a thread that is still waiting.
    fn away(&mut self, pause: impl FnOnce(&mut Self)) {
        self.waiters.away += 1;
        pause(self);
        self.waiters.away -= 1;
    }

    fn sleep(&mut self, nap: Duration, on_events: bool) -> Result<()> {
        let bell = match self.waiters.spare_bells.pop() {
            Some(bell) => bell,
            None => Arc::new(Bell::new().map_err(|error| {
                Error::Device(format!("cannot make an event descriptor: {error}"))
            })?),
        };
        let (descriptors, seen) = (
            if on_events {
                self.descriptors()
            } else {
                [-1; 2]
            },
            self.wire.activity,
        );
        self.waiters.sleepers.push((Arc::clone(&bell), seen));
        self.waiters.watching_events += usize::from(on_events);
        self.wire.chores = true;
        let mut events = [false; 2];
        self.away(|guard| events = guard.unlocked(|| bell.wait(descriptors, Some(nap))));
        self.waiters.watching_events -= usize::from(on_events);
        self.waiters
            .sleepers
            .retain(|(other, _)| !Arc::ptr_eq(other, &bell));
        self.waiters.spare_bells.push(bell);
        self.take_events(events);
        Ok(())
    }
}

impl Engine {
    /// Makes progress until `ready` gives a value. It is asked first, and then whenever anything
    /// has happened in the engine; for a change outside the engine, at least every few milliseconds.
    #[inline]
    pub fn wait_until<T>(&self, ready: impl FnMut(&mut Core) -> Option<T>) -> Result<T> {
        self.wait_holding(&mut self.lock(), ready)
    }

    #[inline]
    pub(super) fn wait_holding<T>(
        &self,
        core: &mut Guard<'_>,
        mut ready: impl FnMut(&mut Core) -> Option<T>,
    ) -> Result<T> {
        let (mut idle_since, mut started) = (None, None);
        loop {
            if let Some(value) = ready(core) {
                core.count_time(started);
                return Ok(value);
            }
            if self.stats.is_some() {
                started.get_or_insert_with(Instant::now);
            }
            self.await_activity(core, &mut idle_since)?;
        }
    }

    /// Returns once something has happened, or after a little while.
    #[inline(never)]
    fn await_activity(&self, core: &mut Guard<'_>, idle_since: &mut Option<Instant>) -> Result<()> {
        let seen = core.wire.activity;
        if core.is_wanted() {
            core.away(Guard::give_way);
        }
        // No `spin_loop` hint: on some processors it takes as long as a message does.
        for _ in 0..self.manners.rounds {
            core.progress(Round::Spinning);
            if core.wire.activity != seen {
                *idle_since = None;
                return Ok(());
            }
        }
        let outcome = self.pause(core, seen, idle_since);
        if core.wire.activity != seen {
            *idle_since = None;
        }
        outcome.map_err(|error| {
            core.fail(error);
            core.check().expect_err("it has just failed")
        })
    }

    #[inline(never)]
    fn pause(
        &self,
        core: &mut Guard<'_>,
        seen: u64,
        idle_since: &mut Option<Instant>,
    ) -> Result<()> {
        core.check()?;
        let now = Instant::now();
        let idle = now.duration_since(*idle_since.get_or_insert(now));
        let nap = idle.clamp(NAPS[0], NAPS[1]);
        self.check_launcher(core, now, idle)?;
        if self.plan.mapping.progress == Progress::Thread {
            core.follow_up(Round::Full);
            return if core.wire.activity == seen {
                core.sleep(nap, false)
            } else {
                Ok(())
            };
        }
        core.tend(now);
        let spin = if core.transfers.is_empty() {
            self.manners.spin
        } else {
            self.manners.spin_in_transfers
        };
        if core.wire.activity != seen || idle < spin {
            return Ok(());
        } else if idle < self.manners.yields && !core.waiters.yields.are_avoided(now) {
            core.away(|guard| guard.unlocked(std::thread::yield_now));
            core.waiters
                .yields
                .note(now, Instant::now(), self.crowded_here);
        } else if core.prepare_to_sleep(Round::Full, seen) {
            core.sleep(nap, true)?;
        }
        core.progress(Round::Full);
        Ok(())
    }

    fn check_launcher(&self, core: &mut Core, now: Instant, idle: Duration) -> Result<()> {
        if idle < CHECK_EVERY
            || core
                .waiters
                .checked_at
                .is_some_and(|then| now.duration_since(then) < CHECK_EVERY)
        {
            return Ok(());
        }
        core.waiters.checked_at = Some(now);
        core.waiters.quiet = match core.waiters.quiet {
            (seen, checks) if seen == core.wire.activity => (seen, checks + 1),
            _ => (core.wire.activity, 1),
        };
        if core.waiters.quiet.1.is_multiple_of(4) {
            core.report_stall();
        }
        self.bootstrap().check()
    }

    /// As `wait_until`, with at most one round of progress: for `MPI_Test` and `MPI_Iprobe`. It
    /// yields the core when calls keep finding nothing and ranks outnumber cores.
    #[inline]
    pub fn poll<T>(&self, mut ready: impl FnMut(&mut Core) -> Option<T>) -> Result<Option<T>> {
        let mut core = self.lock();
        if let Some(value) = ready(&mut core) {
            return Ok(Some(value));
        }
        let should_yield = self.test_round(&mut core);
        let value = ready(&mut core);
        if value.is_none() {
            core.check()?;
            if should_yield {
                drop(core);
                std::thread::yield_now();
            } else if core.is_wanted() {
                core.give_way();
            }
        }
        Ok(value)
    }

    /// One round of progress.
    pub fn progress(&self) -> Result<()> {
        self.poll(|_| None::<()>).map(drop)
    }

    /// Says whether the caller should yield.
    #[inline(never)]
    fn test_round(&self, core: &mut Core) -> bool {
        let (seen, started) = (
            core.wire.activity,
            self.stats.as_ref().map(|_| Instant::now()),
        );
        let has_thread = self.plan.mapping.progress == Progress::Thread;
        if has_thread {
            core.follow_up(Round::Full)
        } else {
            core.progress(Round::Full)
        }
        core.count_time(started);
        if core.wire.activity != seen {
            core.waiters.fruitless_tests = 0;
            return false;
        }
        let now = Instant::now();
        core.tend(now);
        core.waiters.fruitless_tests = core.waiters.fruitless_tests.saturating_add(1);
        if let Err(error) = self.check_launcher(core, now, CHECK_EVERY) {
            core.fail(error);
        }
        (self.crowded_here || has_thread) && core.waiters.fruitless_tests >= FRUITLESS_TESTS
    }
}

impl Core {
    #[inline]
    fn count_time(&mut self, started: Option<Instant>) {
        if let Some(started) = started {
            self.wire.counters.mpi_nanoseconds += started.elapsed().as_nanos() as u64;
        }
    }
}
