//! When the background thread next wakes by the clock.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};

use provider::Result;

use crate::os::{Alarm, Lock};

/// An instant that threads share without a lock.
pub struct SharedInstant {
    origin: Instant,
    /// Zero for none.
    nanoseconds: AtomicU64,
}

impl Default for SharedInstant {
    fn default() -> Self {
        Self {
            origin: Instant::now(),
            nanoseconds: 0.into(),
        }
    }
}

impl SharedInstant {
    #[inline(always)]
    pub fn clear(&self) {
        self.nanoseconds.store(0, Relaxed);
    }

    pub fn set(&self, now: Instant) {
        (self.nanoseconds).store(1 + (now - self.origin).as_nanos() as u64, Relaxed);
    }

    /// The time since it. One that is clear becomes `now`.
    pub fn elapsed(&self, now: Instant) -> Duration {
        match self.nanoseconds.load(Relaxed) {
            0 => {
                self.set(now);
                Duration::ZERO
            }
            then => now - (self.origin + Duration::from_nanos(then)),
        }
    }
}

pub struct Ticker {
    alarm: Alarm,
    /// When the alarm is due.
    deadline: Lock<Option<Instant>>,
    /// The thread will look for work within a tick. It clears this before it looks, so that whoever
    /// leaves work too late for that look finds it clear.
    is_ticking: AtomicBool,
    postponed: SharedInstant,
}

impl Ticker {
    pub fn new() -> Result<Self> {
        Ok(Self {
            alarm: Alarm::new()?,
            deadline: Lock::new(None),
            is_ticking: false.into(),
            postponed: SharedInstant::default(),
        })
    }

    #[inline(always)]
    pub fn is_ticking(&self) -> bool {
        self.is_ticking.load(SeqCst)
    }

    /// Has the thread look for work within `delay`.
    #[cold]
    pub fn start(&self, delay: Duration) {
        let (mut deadline, now) = (self.deadline.lock(), Instant::now());
        self.is_ticking.store(true, SeqCst);
        if deadline.is_none_or(|deadline| now + delay < deadline) {
            self.set(&mut deadline, Some(now + delay), now);
        }
    }

    /// Puts the next tick off if it is near, and says whether it did. Setting a timer costs a fifth as
    /// much as waking a thread.
    pub fn postpone(&self, now: Instant, tick: Duration) -> bool {
        let is_near = self.postponed.elapsed(now) >= tick * 3 / 4;
        if is_near {
            self.postponed.set(now);
            self.set(&mut self.deadline.lock(), Some(now + tick), now);
        }
        is_near
    }

    /// Ends the thread's sleep, with no lock. The thread must look at the reason just before it sleeps.
    pub fn interrupt(&self) {
        self.alarm.set(Some(Duration::ZERO));
    }

    /// Called by the thread when the alarm has gone off. The next is due after `delay`, if ever.
    pub fn restart(&self, delay: Option<Duration>) {
        let now = Instant::now();
        self.set(
            &mut self.deadline.lock(),
            delay.map(|delay| now + delay),
            now,
        );
    }

    /// Called by the thread before it looks for work.
    pub fn stop_ticking(&self) {
        self.is_ticking.store(false, SeqCst);
    }

    /// Called by the thread before it sleeps: it must wake at `due`, and need not otherwise. An alarm
    /// within a `tick` is left, as traffic would only set it again.
    pub fn sleep_until(&self, due: Option<Instant>, tick: Duration) {
        let (mut deadline, now) = (self.deadline.lock(), Instant::now());
        let kept = deadline.filter(|&deadline| self.is_ticking() || deadline <= now + tick);
        let next = kept.into_iter().chain(due).min();
        if next != *deadline {
            self.set(&mut deadline, next, now);
        }
    }

    fn set(&self, deadline: &mut Option<Instant>, next: Option<Instant>, now: Instant) {
        *deadline = next;
        self.alarm.set(next.map(|next| next - now));
    }
}

impl AsFd for Ticker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.alarm.0.as_fd()
    }
}
