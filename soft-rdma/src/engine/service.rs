//! The background thread, which serves peers while the program is away.
//!
//! While there is traffic it ticks. A tick that finds that the program has polled takes no lock,
//! and leaves the chores to the next poll. A program that keeps reading sockets puts the ticks off.
//! Without traffic it sleeps until a peer or a timer wakes it.

use std::os::fd::{BorrowedFd, RawFd};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use provider::Result;
use rustix::event::{PollFd, PollFlags};

use super::{Engine, MOST_POLLS_TO_RETURN, STEPS_IN_A_ROW};
use crate::os::{Alarm, Bell, Lock, Token};

/// With `tcp` links that only the program reads, and whose output may be held back no longer than
/// a millisecond.
const FAST_TICK: Duration = Duration::from_micros(800);
/// When peers wake the thread: on `shm` links if they are kept waiting, and on any while the
/// program is away.
const SLOW_TICK: Duration = Duration::from_millis(5);
/// How long after the last traffic the thread still ticks.
const AFTERGLOW: Duration = Duration::from_millis(20);
/// How often it looks again at output that has no room.
const BLOCKED_TICK: Duration = Duration::from_millis(20);

/// How long it leaves its work to a program that has called meanwhile.
const GIVE_WAY: Duration = Duration::from_micros(50);

/// What the threads tell each other without the lock. Each flag is a hint that orders nothing: one
/// that is read late costs a tick.
pub struct Signals {
    pub bell: Bell,
    /// Ends the thread's sleep.
    alarm: Alarm,
    pub has_polled: AtomicBool,
    /// A poll is under way, which may be moving megabytes.
    pub is_polling: AtomicBool,
    pub chores_are_due: AtomicBool,
    pub holds_output: AtomicBool,
}

impl Signals {
    pub fn new() -> Result<Self> {
        Ok(Self {
            bell: Bell::new()?,
            alarm: Alarm::new()?,
            has_polled: false.into(),
            is_polling: false.into(),
            chores_are_due: false.into(),
            holds_output: false.into(),
        })
    }
}

/// The thread's body. It returns once `stop` is set and the bell has been rung.
pub fn run(lock: &Lock<Engine>, stop: &AtomicBool) {
    let (signals, poller) = {
        let engine = lock.lock();
        (engine.signals.clone(), engine.fabric.station.poller.0.raw())
    };
    let (mut last_traffic, mut sleep, mut tick) = (Instant::now(), None, SLOW_TICK);
    loop {
        let was_woken = wait(&signals, poller, sleep);
        if stop.load(Relaxed) {
            return;
        }
        let has_polled =
            signals.has_polled.swap(false, Relaxed) || signals.is_polling.load(Relaxed);
        if has_polled && !was_woken && !signals.holds_output.load(Relaxed) {
            signals.chores_are_due.store(true, Relaxed);
            sleep = Some(tick);
            continue;
        }

        let mut engine = lock.lock_first();
        let is_surprise = !was_woken && !has_polled && engine.absence == 0;
        let is_starved = engine.attend(has_polled);
        let is_unfinished = engine.serve(is_surprise, || lock.is_wanted());
        let now = Instant::now();
        let due = engine
            .do_chores(now)
            .map(|due| due.saturating_duration_since(now));
        if std::mem::take(&mut engine.is_stirred) {
            last_traffic = now;
        }
        let has_sockets = !engine.fabric.streams.is_empty();
        engine.is_dozing = has_sockets && engine.absence > 0;
        let is_urgent = (has_sockets && !engine.is_dozing) || engine.fabric.tap.is_some();
        tick = if is_urgent { FAST_TICK } else { SLOW_TICK };
        engine.is_dormant = engine.absence > 0 && now - last_traffic > AFTERGLOW;
        let is_blocked = engine.transport.is_blocked()
            || engine.fabric.has_errands
            || engine.fabric.has_backlog()
            || engine.fabric.streams.has_unsent();
        sleep = [
            due,
            (!engine.is_dormant).then_some(tick),
            is_blocked.then_some(BLOCKED_TICK),
            is_unfinished.then_some(GIVE_WAY),
        ]
        .into_iter()
        .flatten()
        .min();
        drop(engine);
        if is_starved {
            std::thread::sleep(BLOCKED_TICK);
        }
    }
}

/// Sleeps, and says whether something other than the timeout ended it.
fn wait(signals: &Signals, poller: RawFd, timeout: Option<Duration>) -> bool {
    // SAFETY: the poller is the engine's, which outlives the thread.
    let poller = unsafe { BorrowedFd::borrow_raw(poller) };
    let mut watched = [
        PollFd::new(&signals.bell.0, PollFlags::IN),
        PollFd::new(&poller, PollFlags::IN),
        PollFd::new(&signals.alarm.0, PollFlags::IN),
    ];
    signals.alarm.set(timeout);
    let outcome = rustix::event::poll(&mut watched, None);
    let [has_rung, is_ready, _] = watched.map(|entry| !entry.revents().is_empty());
    if has_rung {
        signals.bell.silence();
    }
    has_rung || is_ready || outcome.is_err()
}

impl Engine {
    /// Does what the next fast tick would, which would only find the program polling. Setting a timer costs
    /// a fifth as much as waking a thread.
    #[cold]
    pub(super) fn put_off_tick(&mut self) {
        let now = Instant::now();
        if self.absence == 0 && now - self.tick_put_off >= FAST_TICK * 3 / 4 {
            self.tick_put_off = now;
            self.signals.alarm.set(Some(FAST_TICK));
            self.signals.chores_are_due.store(true, Relaxed);
        }
    }

    /// Handles the descriptors that are ready. Returns whether a caller was left for lack of
    /// descriptors. [`Self::serve`] must follow.
    fn attend(&mut self, has_polled: bool) -> bool {
        let mut is_starved = false;
        for token in self.fabric.station.poller.ready() {
            match token {
                Token::Endpoint(id) => {
                    is_starved |= self.cm.on_readable(id, &mut self.fabric).is_err()
                }
                _ => self.fabric.attend(token, &mut self.transport),
            }
        }
        if has_polled || self.absence > 0 {
            self.publish_interest()
        } else {
            self.leave()
        }
        // Only now, as a ring between this and the reading of the bells would be lost.
        self.transport.shared.directory.doorbell().answer_ring();
        is_starved
    }

    /// Steps until nothing moves; `is_surprise` if a tick has just found the program gone. Returns
    /// whether it stopped early, as the program wants the lock: if that is to poll, it does this work
    /// with no third thread on the cores.
    fn serve(&mut self, mut is_surprise: bool, is_wanted: impl Fn() -> bool) -> bool {
        for _ in 0..STEPS_IN_A_ROW {
            if !self.step(true) {
                return false;
            }
            if std::mem::take(&mut is_surprise) {
                self.polls_to_return = MOST_POLLS_TO_RETURN.min(4 * self.polls_to_return);
            }
            if self.absence > 0 {
                self.absence = self.polls_to_return;
            }
            (self.is_stirred, self.empty_polls) = (true, 0);
            if is_wanted() {
                return true;
            }
        }
        self.signals.bell.ring();
        false
    }
}

/// Lets the calling thread run on any of the process's cores, and soon after it wakes. Whatever is
/// refused only costs speed.
pub fn prepare_thread() {
    let mut everywhere = rustix::thread::CpuSet::new();
    (0..rustix::thread::CpuSet::MAX_CPU).for_each(|cpu| everywhere.set(cpu));
    let _ = rustix::thread::sched_setaffinity(None, &everywhere);
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZero::new(10_000));

    /// The front of `struct sched_attr`.
    #[repr(C)]
    struct Scheduling {
        size: u32,
        policy: u32,
        flags: u64,
        nice: i32,
        priority: u32,
        slice_ns: u64,
        unused: [u64; 2],
    }
    const KEEP_POLICY: u64 = 8;
    let nice = rustix::process::getpriority_process(None).unwrap_or(0);
    let scheduling = Scheduling {
        size: size_of::<Scheduling>() as u32,
        policy: 0,
        flags: KEEP_POLICY,
        nice,
        priority: 0,
        slice_ns: 100_000,
        unused: [0; 2],
    };
    // SAFETY: the kernel reads `size` bytes of the struct, which outlives the call.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const scheduling, 0) };
}

/// Runs `spawn` with the program's signals blocked, so that a thread it starts never takes them.
pub fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    // SAFETY: a signal set is plain bits, and both sets outlive the calls that use them.
    unsafe {
        let (mut blocked, mut earlier) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        // The guard on registered memory needs these.
        libc::sigdelset(&mut blocked, libc::SIGSEGV);
        libc::sigdelset(&mut blocked, libc::SIGBUS);
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut earlier);
        let outcome = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, &earlier, std::ptr::null_mut());
        outcome
    }
}
