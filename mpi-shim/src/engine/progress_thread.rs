//! The progress thread.
//!
//! Under `thread` it takes every completion event. Under `hybrid` it sleeps until a peer nudges
//! it or the application leaves work behind, and it steps back while the application polls.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use settings::Progress;

use super::lock::{Guard, Lock};
use super::policy::{LONGEST_SLEEP, SPIN, TICK};
use super::sleepers::{ThreadState, Woken, prepare_to_sleep};
use crate::base::{Failure, Result, os};
use crate::protocol::{Round, stopping_on_panic};

/// For this many quiet ticks it needs no waking, which bounds how often the application pays for one.
const QUIET_TICKS: u32 = 10;

pub(super) struct ProgressThread(JoinHandle<()>);

impl ProgressThread {
    pub fn start(lock: &Arc<Lock>, progress: Progress) -> Result<Self> {
        let lock = Arc::clone(lock);
        let run = move || {
            let _ignored = runtime::sanitizer::ignore();
            os::become_helper();
            record::become_progress_thread();
            let serve = || match progress {
                Progress::Thread => stopping_on_panic(&mut lock.lock(), |core| core, serve_always),
                _ => serve_on_demand(&lock),
            };
            // The rank has stopped by then, and its next wait says so.
            let _ = catch_unwind(AssertUnwindSafe(serve));
        };
        let thread = std::thread::Builder::new()
            .name("farside-mpi".into())
            .spawn(run);
        let cannot = |error| Failure::Startup(format!("cannot start the progress thread: {error}"));
        thread.map(Self).map_err(cannot)
    }

    /// Waits for the thread, which ends once the engine has stopped.
    pub fn join(self, lock: &Lock) {
        lock.descriptors.wake_thread();
        // A handler may own the last share of the engine.
        if self.0.thread().id() != std::thread::current().id() {
            let _ = self.0.join();
        }
    }
}

/// How long to sleep after so many sleeps in which nothing happened.
fn backoff(quiet: u32) -> Duration {
    LONGEST_SLEEP.min(TICK * (1 << quiet.saturating_sub(QUIET_TICKS).min(16)))
}

fn serve_always(core: &mut Guard<'_>) {
    let (descriptors, mut quiet) = (core.descriptors(), 0);
    while core.check().is_ok() {
        let seen = core.activity().events;
        core.transport().run_timers(Instant::now());
        Round::Background.run(core);
        if core.activity().events != seen || !prepare_to_sleep(core, Round::Background, seen) {
            core.counters_mut().background_wakeups += 1;
            core.give_way();
            quiet = 0;
            continue;
        }
        let must_look = core.has_background_work() || core.transport().channel().has_rings();
        let timeout = must_look.then(|| backoff(quiet));
        core.sleepers().thread = ThreadState::before_sleep(timeout != Some(TICK));
        core.activity().may_need_waking = true;
        let woken = core.unlocked(|| descriptors.await_work(timeout));
        core.sleepers().thread = ThreadState::Looking;
        quiet = if woken.by_thread {
            0
        } else {
            quiet.saturating_add(1)
        };
        if woken.by_device {
            descriptors.take_events(core);
        }
    }
}

fn serve_on_demand(lock: &Lock) {
    let (mut rounds, mut quiet) = (0, QUIET_TICKS);
    // Taking no events arms the queues for nudges.
    let mut woken = Woken {
        by_device: true,
        ..Woken::default()
    };
    loop {
        let Some(mut core) = lock.try_lock() else {
            std::thread::sleep(TICK);
            continue;
        };
        if core.check().is_err() {
            return;
        }
        let (seen, is_waiting) = (core.activity().events, core.sleepers().waiting > 0);
        let is_attended = is_waiting || (!woken.by_device && core.rounds() != rounds);
        let has_listener = core.sleepers().listener.is_some();
        let is_settled = has_listener
            || stopping_on_panic(
                &mut core,
                |core| core,
                |core| work(core, woken, is_attended),
            );
        let (has_work, was_active) = (core.has_background_work(), core.activity().events != seen);
        core.counters_mut().background_wakeups += u64::from(was_active);
        quiet = match was_active || woken.by_thread || (has_work && is_attended) {
            true => 0,
            false => quiet.saturating_add(1),
        };
        let timeout = match is_settled {
            false => Some(TICK),
            // The waiter does the work, and wakes this thread for what it leaves.
            _ if is_waiting => None,
            _ => (has_work || quiet < QUIET_TICKS).then(|| backoff(quiet)),
        };
        core.sleepers().thread = ThreadState::before_sleep(timeout != Some(TICK));
        (core.activity().may_need_waking, rounds) = (true, core.rounds());
        drop(core);
        if has_listener && woken.by_device {
            // The event is the listener's to take.
            std::thread::sleep(TICK);
        }
        woken = lock.descriptors.await_work(timeout);
    }
}

/// Makes progress until nothing moves, and says whether the next thing to do will raise an event.
fn work(core: &mut Guard<'_>, woken: Woken, is_attended: bool) -> bool {
    let (mut seen, mut active_at) = (core.activity().events, None);
    if woken.by_device {
        core.descriptors().take_events(core);
    }
    loop {
        let now = Instant::now();
        core.transport().run_timers(now);
        // The application would find what a round takes from the rings copied to a buffer.
        if !is_attended || woken.by_device || core.has_background_work() {
            Round::Background.run(core);
        }
        if is_attended || core.activity().has_failed() {
            return !core.activity().has_failed();
        } else if core.is_wanted() {
            return false;
        } else if core.activity().events != seen {
            (seen, active_at) = (core.activity().events, Some(now));
        }
        if active_at.is_some_and(|then| now.duration_since(then) < SPIN) {
            continue;
        } else if !core.has_background_work() {
            core.transport().outbox.nudge(None);
            return true;
        } else if prepare_to_sleep(core, Round::Background, seen) {
            return true;
        }
    }
}
