//! The background thread, which serves peers while the program is away.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use provider::Result;
use rustix::event::{PollFd, PollFlags};

use super::progress::{LONG_WAIT, MOST_STEPS};
use super::state::Engine;
use crate::os::Doing;

/// How long a device that is closing waits for its last packets to leave.
const LINGER: Duration = Duration::from_secs(1);
/// How long opening a device waits for the thread to start. It cannot start while a library's constructor,
/// which holds the loader's lock, opens the device.
const START_PATIENCE: Duration = Duration::from_secs(1);

/// What the program asks of the thread.
#[derive(Default)]
struct Requests {
    /// The thread sets it before it first sleeps.
    has_started: AtomicBool,
    /// The thread clears it once everything has left.
    flush: AtomicBool,
    stop: AtomicBool,
}

/// Dropping it leaves the thread running.
pub struct BackgroundThread {
    engine: Arc<Engine>,
    requests: Arc<Requests>,
    thread: JoinHandle<()>,
}

impl BackgroundThread {
    /// Returns once the thread runs. As a thread starts, `malloc` maps an arena for it, which must not take
    /// the place of memory that the program has registered and unmapped. It also takes a lock of the
    /// standard library's, which a `fork` must not leave held.
    pub fn start(engine: Arc<Engine>) -> Result<Self> {
        let requests = Arc::<Requests>::default();
        let (served, asked) = (engine.clone(), requests.clone());
        let thread = without_signals(|| {
            std::thread::Builder::new()
                .name(crate::NAME.into())
                .spawn(move || {
                    let _ignored = runtime::sanitizer::ignore();
                    prepare_thread();
                    asked.has_started.store(true, SeqCst);
                    run(&served, &asked);
                })
        });
        let thread = thread.doing("start soft0's background thread")?;
        let start = Instant::now();
        while !requests.has_started.load(SeqCst) && start.elapsed() < START_PATIENCE {
            std::thread::sleep(LONG_WAIT);
        }
        Ok(Self {
            engine,
            requests,
            thread,
        })
    }

    /// Has the thread send whatever is held back. The caller takes no lock: at exit it may be a signal
    /// handler, whose own thread holds one.
    pub fn flush(&self) {
        let start = Instant::now();
        self.requests.flush.store(true, SeqCst);
        while self.requests.flush.load(SeqCst) && start.elapsed() < LINGER {
            self.engine.ticker.interrupt();
            std::thread::sleep(LONG_WAIT);
        }
        self.requests.flush.store(false, SeqCst);
    }

    pub fn stop(self) {
        self.flush();
        self.requests.stop.store(true, SeqCst);
        self.engine.ticker.interrupt();
        // A panic there has been printed already.
        let _ = self.thread.join();
    }
}

fn run(engine: &Engine, requests: &Requests) {
    let (ticker, presence) = (&engine.ticker, &engine.presence);
    // SAFETY: the poller is the engine's, which outlives this call.
    let poller = unsafe { BorrowedFd::borrow_raw(engine.links.fabric().node.poller.0.raw()) };
    let mut polls = 0;
    while !requests.stop.load(SeqCst) {
        let mut watched = [
            PollFd::new(ticker, PollFlags::IN),
            PollFd::new(&poller, PollFlags::IN),
        ];
        let _ = rustix::event::poll(&mut watched, None);
        let [is_tick, is_woken] = watched.map(|entry| !entry.revents().is_empty());
        let earlier = std::mem::replace(&mut polls, engine.lanes.polls());
        // One poll may take longer than a tick, if it is moving megabytes.
        let has_polled =
            polls != earlier || engine.lanes.is_any_served() || engine.sockets.is_held();
        let (was_present, must_flush) = (!presence.is_away(), requests.flush.load(SeqCst));
        if was_present
            && has_polled
            && !(is_woken || must_flush || engine.links.status.holds_output.get())
        {
            engine.is_housekeeping_due.store(true, Relaxed);
            ticker.restart(Some(engine.tick()));
            continue;
        } else if is_tick {
            ticker.restart(None);
        }

        ticker.stop_ticking();
        let is_starved = engine.handle_descriptors();
        let has_left = was_present && !has_polled;
        if has_left {
            presence.leave()
        } else {
            presence.refresh()
        }
        // Only now, as a ring between this and the reading of the bells would be lost.
        engine.transport.shared.directory.doorbell().answer_ring();
        let resume = serve(engine, has_left && !is_woken).map(|delay| Instant::now() + delay);
        let due = engine.do_housekeeping();
        if must_flush && engine.catch_up() {
            requests.flush.store(false, SeqCst);
        }
        if !presence.is_away() {
            ticker.start(engine.tick());
        }
        ticker.sleep_until(due.into_iter().chain(resume).min(), engine.tick());
        if is_starved {
            std::thread::sleep(engine.tick());
        }
    }
}

/// Steps until nothing moves; `has_waited` if a tick has just found the program gone. If it stops
/// early, returns how soon to go on. A program that polls meanwhile does this work with no third
/// thread on the cores.
fn serve(engine: &Engine, has_waited: bool) -> Option<Duration> {
    for step in 0..MOST_STEPS {
        let polls = engine.lanes.polls();
        if !engine.step_all(true) {
            return None;
        }
        engine.presence.note_served(has_waited && step == 0);
        if engine.lanes.polls() != polls {
            return Some(LONG_WAIT);
        }
    }
    Some(Duration::ZERO)
}

/// Lets the calling thread run on any of the process's cores, and soon after it wakes. Whatever is
/// refused only costs speed.
fn prepare_thread() {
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
