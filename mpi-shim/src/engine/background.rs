//! The progress thread.
//!
//! Under `thread` it takes every completion event. Under `hybrid` it sleeps until a peer nudges
//! it or the application leaves work behind, and it steps back while the application polls.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use settings::{Eager, Progress};

use super::lock::Lock;
use super::os::{self, Bell};
use super::state::Round;
use super::{Error, Guard, Result};

/// How often it looks while there is work, or has lately been.
const TICK: Duration = Duration::from_millis(1);
/// Ticks with no work before it parks. This bounds how often the application pays to wake it.
const QUIET_TICKS: u32 = 10;
/// While work waits on a peer and nothing happens, ticks stretch to this many times as long.
const LONGEST_TICK: u32 = 16;
/// How long it keeps polling after the last activity. Any longer, and a device that yields an idle
/// poller's core would give a whole slice to the thread that computes.
const LINGER: Duration = Duration::from_micros(30);

pub(super) struct Background {
    thread: JoinHandle<()>,
    bell: Arc<Bell>,
    process: u32,
}

impl Background {
    pub fn start(lock: &Arc<Lock>, progress: Progress) -> Result<Self> {
        let cannot = |error| Error::Startup(format!("cannot start the progress thread: {error}"));
        let bell = Arc::new(Bell::new().map_err(cannot)?);
        let (lock, own_bell) = (Arc::clone(lock), Arc::clone(&bell));
        let run = move || {
            let _ignored = runtime::sanitizer::ignore();
            os::become_helper();
            let serve = if progress == Progress::Thread {
                serve_events
            } else {
                serve_on_demand
            };
            if catch_unwind(AssertUnwindSafe(|| serve(&lock, &own_bell))).is_err() {
                lock.lock()
                    .fail(Error::Handler("the progress thread panicked".into()));
            }
        };
        let thread = std::thread::Builder::new()
            .name("farside-mpi".into())
            .spawn(run)
            .map_err(cannot)?;
        Ok(Self {
            thread,
            bell,
            process: std::process::id(),
        })
    }

    /// Whether this process is a forked child, which has no such thread.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Waits for the thread, which ends once the engine has failed or finished.
    pub fn stop(self) {
        self.bell.ring();
        // A handler may own the last share of the engine.
        if self.thread.thread().id() != std::thread::current().id() {
            let _ = self.thread.join();
        }
    }
}

fn serve_events(lock: &Lock, bell: &Arc<Bell>) {
    let mut core = lock.lock();
    while core.check().is_ok() {
        let seen = core.wire.activity;
        core.tend(Instant::now());
        core.progress(Round::Background);
        if core.wire.activity == seen && core.prepare_to_sleep(Round::Background, seen) {
            let (descriptors, has_work) = (core.descriptors(), core.has_background_work());
            core.waiters.parked = (!has_work).then(|| Arc::clone(bell));
            // A WRITE that crosses the request for a wake raises no event.
            let has_rings = core.wire.plan.mapping.eager == Eager::Write;
            let patience = if has_work {
                Some(TICK)
            } else {
                has_rings.then_some(TICK * LONGEST_TICK)
            };
            let events = core.unlocked(|| bell.wait(descriptors, patience));
            core.waiters.parked = None;
            core.take_events(events);
        } else {
            core.wire.counters.background_wakeups += 1;
            core.give_way();
        }
    }
}

fn serve_on_demand(lock: &Lock, bell: &Arc<Bell>) {
    let (mut events, mut rounds, mut quiet_ticks) = ([true; 2], 0, QUIET_TICKS);
    loop {
        let Some(mut core) = lock.try_lock() else {
            bell.wait([-1; 2], Some(TICK));
            continue;
        };
        if core.check().is_err() {
            return;
        }
        core.waiters.parked = None;
        let (seen, was_called) = (core.wire.activity, events != [false; 2]);
        let is_waiting = core.waiters.away > 0;
        let is_attended = is_waiting || (!was_called && core.rounds != rounds);
        let mut is_settled = true;
        if core.waiters.watching_events == 0 {
            core.take_events(events);
            is_settled = work(&mut core, is_attended);
        }
        let (has_work, was_active) = (core.has_background_work(), core.wire.activity != seen);
        core.wire.counters.background_wakeups += u64::from(was_active);
        quiet_ticks = if was_active || (has_work && is_attended) {
            0
        } else {
            quiet_ticks.saturating_add(1)
        };
        let patience = match (is_settled, has_work) {
            (false, _) => Some(TICK / 4),
            _ if is_waiting => None,
            _ if quiet_ticks < QUIET_TICKS => Some(TICK),
            (_, true) => Some(TICK * LONGEST_TICK.min(quiet_ticks / QUIET_TICKS)),
            (_, false) => None,
        };
        if patience.is_none() {
            // The first tick after a ring starts a new run of them.
            (core.waiters.parked, core.wire.chores, quiet_ticks) =
                (Some(Arc::clone(bell)), true, 0);
        }
        let descriptors = core.descriptors();
        rounds = core.rounds;
        drop(core);
        if is_waiting && was_called {
            // The waiter takes these events and those that follow.
            bell.nap(TICK / 2);
        }
        events = bell.wait(descriptors, patience);
    }
}

/// Makes progress until nothing moves, and says whether the next thing to do will raise an event.
fn work(core: &mut Guard<'_>, is_attended: bool) -> bool {
    let (mut seen, mut active_at) = (core.wire.activity, None);
    loop {
        let now = Instant::now();
        core.tend(now);
        core.progress(Round::Background);
        if is_attended || core.wire.failure.is_some() {
            return core.wire.failure.is_none();
        } else if core.is_wanted() {
            return false;
        } else if core.wire.activity != seen {
            (seen, active_at) = (core.wire.activity, Some(now));
        }
        if active_at.is_some_and(|then| now.duration_since(then) < LINGER) {
            continue;
        } else if !core.has_background_work() {
            core.nudge(None);
            return true;
        } else if core.prepare_to_sleep(Round::Background, seen) {
            return true;
        }
    }
}
