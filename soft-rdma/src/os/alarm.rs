//! A timer that one thread sleeps on and another can put off.

use std::time::Duration;

use provider::Result;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, timerfd_create,
    timerfd_settime,
};

use super::{Descriptor, Doing};

/// A descriptor that is readable from when it is due until it is set again.
pub struct Alarm(pub Descriptor);

impl Alarm {
    pub fn new() -> Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC);
        Ok(Self(Descriptor::new(timer.doing("make a timer")?)))
    }

    /// Makes it due after `delay`, or never.
    pub fn set(&self, delay: Option<Duration>) {
        // To the kernel, zero means never.
        let delay = delay.map(|delay| delay.max(Duration::from_nanos(1)));
        let delay = delay.and_then(|delay| Timespec::try_from(delay).ok());
        let setting = Itimerspec {
            it_interval: Timespec::default(),
            it_value: delay.unwrap_or_default(),
        };
        // It refuses only a malformed time.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &setting);
    }
}
