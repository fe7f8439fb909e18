//! How the application's threads wait and test, by the [`Policy`].

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::lock::Guard;
use super::policy::{LONGEST_SLEEP, Policy, TICK, Yields};
use super::sleepers::{Woken, prepare_to_sleep};
use crate::base::{Result, locked};
use crate::pmi::Launcher;
use crate::protocol::{Core, Round, report_stall, stopping_on_panic};

/// What can make a waiter's condition true.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Only something that happens in the engine, or that its launcher says.
    Events,
    /// A change of memory too, of which nothing tells.
    Memory,
}

pub struct Waiter {
    policy: Policy,
    launcher: Launcher,
    /// Whether the time spent here is counted. Nothing else depends on it.
    is_timed: bool,
    /// It is taken only under the engine's lock.
    history: Mutex<History>,
}

/// What earlier waits and tests have found.
struct History {
    yields: Yields,
    /// The events at the last test, and how many tests in a row have found no more.
    fruitless: (u64, u32),
    /// The events at the last check of the launcher, and when that was.
    checked: (u64, Instant),
}

impl Waiter {
    pub fn new(policy: Policy, launcher: Launcher, is_timed: bool) -> Self {
        let history = Mutex::new(History {
            yields: Yields::default(),
            fruitless: (0, 0),
            checked: (0, Instant::now()),
        });
        Self {
            policy,
            launcher,
            is_timed,
            history,
        }
    }

    /// Makes progress until `ready` gives a value.
    #[inline(always)]
    pub fn wait<T>(
        &self,
        core: &mut Guard<'_>,
        cause: Cause,
        mut ready: impl FnMut(&mut Core) -> Option<T>,
    ) -> Result<T> {
        stopping_on_panic(
            core,
            |core| core,
            #[inline(always)]
            |core| {
                let (mut idle_since, mut started) = (None, None);
                loop {
                    if let Some(value) = ready(core) {
                        count_time(core, started);
                        return Ok(value);
                    }
                    if self.is_timed {
                        started.get_or_insert_with(Instant::now);
                    }
                    if !self.await_events(core, cause, &mut idle_since) {
                        core.check()?;
                    }
                }
            },
        )
    }

    /// As `wait`, with at most one round of progress.
    #[inline(always)]
    pub fn test<T>(
        &self,
        core: &mut Guard<'_>,
        mut ready: impl FnMut(&mut Core) -> Option<T>,
    ) -> Result<Option<T>> {
        stopping_on_panic(
            core,
            |core| core,
            #[inline(always)]
            |core| {
                if let Some(value) = ready(core) {
                    return Ok(Some(value));
                }
                self.test_round(core);
                match ready(core) {
                    None => self.after_fruitless_test(core).map(|()| None),
                    value => Ok(value),
                }
            },
        )
    }

    /// Returns once something has happened, or after a while. Says whether all is still well.
    #[inline(never)]
    fn await_events(
        &self,
        core: &mut Guard<'_>,
        cause: Cause,
        idle_since: &mut Option<Instant>,
    ) -> bool {
        let (seen, _waiting) = (core.activity().events, core.recorder().waiting());
        if core.is_wanted() {
            step_aside(core, Guard::give_way);
        }
        // No `spin_loop` hint: on some processors it takes as long as a message does.
        for _ in 0..self.policy.rounds {
            Round::Spinning.run(core);
            if core.activity().events != seen {
                *idle_since = None;
                return true;
            }
        }
        if core.activity().has_failed() {
            return false;
        }
        let now = Instant::now();
        self.pause(
            core,
            cause,
            seen,
            (now, now.duration_since(*idle_since.get_or_insert(now))),
        );
        if core.activity().events != seen {
            *idle_since = None;
        }
        true
    }

    #[inline(never)]
    fn pause(
        &self,
        core: &mut Guard<'_>,
        cause: Cause,
        seen: u64,
        (now, idle): (Instant, Duration),
    ) {
        let (policy, polls) = (&self.policy, self.policy.rounds > 0);
        let avoids_yields = self.check_now_and_then(core, now).yields.are_avoided(now);
        let is_thorough = idle >= policy.thorough_after || avoids_yields;
        match polls {
            true if !is_thorough => {}
            true => core.transport().run_timers(now),
            false => Round::Full.follow_up(core),
        }
        // A software device moves a long message within its polls, which shows as no event.
        let is_moving = !core.transport().transfers.is_empty() && !policy.yield_after.is_zero();
        if core.activity().events != seen
            || idle < if is_moving { TICK } else { policy.yield_after }
        {
            return;
        } else if idle < policy.sleep_after && !avoids_yields {
            step_aside(core, |core| core.unlocked(std::thread::yield_now));
            locked(&self.history)
                .yields
                .note(policy, now, Instant::now());
        } else if !polls || prepare_to_sleep(core, Round::Full, seen) {
            let is_brief =
                cause == Cause::Memory || (polls && core.transport().channel().has_timers());
            self.sleep(core, if is_brief { TICK } else { policy.sleep(idle) });
        }
        if polls && is_thorough {
            Round::Full.run(core);
        }
    }

    fn sleep(&self, core: &mut Guard<'_>, timeout: Duration) {
        let (seen, descriptors) = (core.activity().events, core.descriptors());
        if core.sleepers().listener.is_some() {
            let thread = std::thread::current();
            core.sleepers().parked.push((thread.clone(), seen));
            step_aside(core, |core| {
                core.unlocked(|| std::thread::park_timeout(timeout))
            });
            return core
                .sleepers()
                .parked
                .retain(|(other, _)| other.id() != thread.id());
        }
        core.sleepers().listener = Some(Some(seen));
        let mut woken = Woken::default();
        step_aside(core, |core| {
            woken = core.unlocked(|| descriptors.listen(timeout))
        });
        core.sleepers().listener = None;
        // One of them must listen if this thread's wait is over.
        core.sleepers()
            .parked
            .drain(..)
            .for_each(|(thread, _)| thread.unpark());
        if woken.by_device {
            descriptors.take_events(core);
        }
        descriptors.share_completions(true);
        if woken.by_launcher {
            self.check_launcher(core);
        }
    }

    #[inline(never)]
    fn test_round(&self, core: &mut Core) {
        let _polling = core.recorder().polling();
        let started = self.is_timed.then(Instant::now);
        match self.policy.rounds {
            0 => Round::Full.follow_up(core),
            _ => Round::Full.run(core),
        }
        count_time(core, started);
    }

    #[inline(never)]
    fn after_fruitless_test(&self, core: &mut Guard<'_>) -> Result<()> {
        core.check()?;
        let now = Instant::now();
        core.transport().run_timers(now);
        let (mut history, events) = (self.check_now_and_then(core, now), core.activity().events);
        let tests = match history.fruitless {
            (seen, tests) if seen == events => tests.saturating_add(1),
            _ => 0,
        };
        history.fruitless = (events, tests);
        drop(history);
        if tests >= self.policy.tests {
            core.unlocked(std::thread::yield_now);
        } else if core.is_wanted() {
            core.give_way();
        }
        Ok(())
    }

    /// Makes sure that the launcher is alive, and tells the handlers if nothing has happened since
    /// the last time.
    fn check_now_and_then(
        &self,
        core: &mut Core,
        now: Instant,
    ) -> std::sync::MutexGuard<'_, History> {
        let mut history = locked(&self.history);
        let (seen, then) = history.checked;
        if now.duration_since(then) >= LONGEST_SLEEP {
            if core.activity().events == seen {
                report_stall(core);
            }
            self.check_launcher(core);
            history.checked = (core.activity().events, now);
        }
        history
    }

    fn check_launcher(&self, core: &mut Core) {
        if let Err(failure) = self.launcher.lock().check() {
            core.activity().fail(failure);
        }
    }
}

/// Runs `pause` as a thread that is still waiting, so that the progress thread leaves the work to it.
fn step_aside<'a>(core: &mut Guard<'a>, pause: impl FnOnce(&mut Guard<'a>)) {
    core.sleepers().waiting += 1;
    core.activity().may_need_waking = true;
    pause(core);
    core.sleepers().waiting -= 1;
}

#[inline(always)]
fn count_time(core: &mut Core, started: Option<Instant>) {
    if let Some(started) = started {
        core.counters_mut().mpi_nanoseconds += started.elapsed().as_nanos() as u64;
    }
}
