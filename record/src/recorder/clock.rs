//! A thread's clock, which also tells how long the thread has been off its core.
//!
//! The thread's CPU time takes a system call to read. But a thread that has lost its core leaves a
//! gap between two readings of the wall clock, so the CPU time is read only after a gap.

use std::cell::Cell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::sys::resource::{UsageWho, getrusage};
use rustix::time::{ClockId, clock_gettime};

use crate::Nanos;

/// The gap after which the CPU time is read. Reading it then costs at most a fortieth of the time.
const GAP: Nanos = 10_000;
/// The same where ranks outnumber cores, and a yield can give a core away for less.
const CROWDED_GAP: Nanos = 2_000;
/// After so long off its core, the scheduler is asked whether the thread slept or waited for one.
const LONG_ABSENCE: Nanos = 50_000;

/// One hook in so many is timed. One that takes longer than this has lost its core, or written a block.
const HOOKS_PER_SAMPLE: u32 = 61;
const LONGEST_HOOK: Nanos = 1_000;
/// The mean cost of a hook follows about so many samples.
const SMOOTHING: Nanos = 16;

/// The time, and what has become of the thread since its last reading.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub now: Nanos,
    /// How long it did not run, or ran only to record.
    pub absent: Nanos,
    /// The part of that in which it slept or waited for a disk.
    pub asleep: Nanos,
}

pub struct Clock {
    last: Cell<Nanos>,
    /// The wall clock less the CPU time, when that was last read.
    lag: Cell<Nanos>,
    /// What the scheduler said when it was last asked.
    scheduling: Cell<Scheduling>,
    /// What recording has taken since the last reading.
    recording: Cell<Nanos>,
    /// How many hooks come before the next that is timed.
    hooks: Cell<u32>,
    /// The mean cost of a hook, times `SMOOTHING`.
    hook_cost: Cell<Nanos>,
}

impl Clock {
    pub const fn new() -> Self {
        Self {
            last: Cell::new(0),
            lag: Cell::new(0),
            scheduling: Cell::new(Scheduling {
                sleeps: 0,
                queued: None,
            }),
            recording: Cell::new(0),
            hooks: Cell::new(0),
            hook_cost: Cell::new(0),
        }
    }

    #[inline]
    pub fn read(&self, is_crowded: bool) -> Reading {
        let now = nanos(ClockId::Monotonic);
        let reading = Reading {
            now,
            absent: self.recording.take(),
            asleep: 0,
        };
        match now.saturating_sub(self.last.replace(now)) {
            gap if gap < if is_crowded { CROWDED_GAP } else { GAP } => reading,
            _ => self.ask_kernel(reading, is_crowded),
        }
    }

    /// Runs a hook of the recorder, whose cost the next reading counts as absence. Otherwise a
    /// program that does little between its calls would be predicted slower than it is.
    #[inline(always)]
    pub fn discounting<T>(&self, hook: impl FnOnce() -> T) -> T {
        (self.hooks).update(|left| left.checked_sub(1).unwrap_or(HOOKS_PER_SAMPLE - 1));
        let now = || nanos(ClockId::Monotonic);
        let sample = (self.hooks.get() == 0).then(|| (now(), now()));
        let value = hook();
        if let Some((before, start)) = sample {
            self.note_hook((now() - start).saturating_sub(start - before));
        }
        self.recording
            .update(|it| it + self.hook_cost.get() / SMOOTHING);
        value
    }

    fn note_hook(&self, time: Nanos) {
        if time < LONGEST_HOOK {
            self.hook_cost.update(|it| it - it / SMOOTHING + time);
        }
    }

    #[cold]
    fn ask_kernel(&self, mut reading: Reading, is_crowded: bool) -> Reading {
        let lag = reading.now.saturating_sub(nanos(ClockId::ThreadCPUTime));
        let absent = lag.saturating_sub(self.lag.replace(lag));
        reading.absent += absent;
        if absent >= LONG_ABSENCE {
            let now = Scheduling::read();
            reading.asleep = now.asleep_since(self.scheduling.replace(now), absent, is_crowded);
        }
        let done = nanos(ClockId::Monotonic);
        self.last.set(done);
        self.recording.set(done - reading.now);
        reading
    }
}

/// What the scheduler has counted for a thread so far.
#[derive(Clone, Copy)]
struct Scheduling {
    /// How often it has given up its core to wait for something.
    sleeps: u64,
    /// How long it has waited for a core, if the kernel keeps count.
    queued: Option<Nanos>,
}

impl Scheduling {
    fn read() -> Self {
        let usage = getrusage(UsageWho::RUSAGE_THREAD);
        Self {
            sleeps: usage.map_or(0, |it| it.voluntary_context_switches() as u64),
            queued: time_queued(),
        }
    }

    /// The part of an absence since `earlier` in which the thread slept. One that has not slept may
    /// still have been neither running nor queued, while a hypervisor had taken its core.
    fn asleep_since(self, earlier: Self, absent: Nanos, is_crowded: bool) -> Nanos {
        let queued = |total: Nanos| total.saturating_sub(earlier.queued.unwrap_or(0));
        let queued = (self.queued).map_or(if is_crowded { absent } else { 0 }, queued);
        match self.sleeps == earlier.sleeps {
            true => 0,
            false => absent.saturating_sub(queued),
        }
    }
}

/// The time of a reading, since 1970.
pub fn date_of(reading: Nanos) -> Nanos {
    let since = nanos(ClockId::Monotonic) - reading;
    nanos(ClockId::Realtime).saturating_sub(since)
}

#[inline]
fn nanos(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as Nanos * 1_000_000_000 + time.tv_nsec as Nanos
}

/// How long this thread has waited for a core, if the kernel keeps count.
fn time_queued() -> Option<Nanos> {
    thread_local! {
        /// Opening it takes several times as long as reading it.
        static SCHEDSTAT: Option<File> = File::open("/proc/thread-self/schedstat")
            .ok()
            .map(|file| runtime::streams::lift(file.into()).into());
    }
    let mut figures = [0; 64];
    let read = |file: &Option<File>| file.as_ref()?.read_at(&mut figures, 0).ok();
    let len = SCHEDSTAT.try_with(read).ok()??;
    let figures = str::from_utf8(&figures[..len]).ok()?;
    figures.split(' ').nth(1)?.parse().ok()
}

#[test]
fn time_that_a_hypervisor_takes_is_no_sleep() {
    let counts = |sleeps, queued| Scheduling {
        sleeps,
        queued: Some(queued),
    };
    let asleep = |sleeps| counts(sleeps, 300).asleep_since(counts(7, 100), 1000, true);
    assert_eq!([asleep(7), asleep(8)], [0, 800]);
}
