//! Which threads sleep, and how each is woken.
//!
//! One thread at a time listens for the devices' completion events: the first of the application's
//! to sleep in a wait, and otherwise the progress thread. Any others are woken by whoever gives up
//! the lock after something has happened.

use std::os::fd::RawFd;
use std::thread::Thread;
use std::time::Duration;

use settings::Progress;

use crate::base::os::{self, Epoll, EventFd};
use crate::base::{Failure, Result};
use crate::protocol::{Core, Round};

/// The descriptors that threads sleep on. They are made at start-up, so that a wait needs none.
pub struct Descriptors {
    progress: Progress,
    completions: Vec<RawFd>,
    connections: Vec<RawFd>,
    launcher: Option<RawFd>,
    wakes_listener: EventFd,
    wakes_thread: EventFd,
    /// What the progress thread sleeps on.
    thread_set: Epoll,
}

/// What ended a sleep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Woken {
    pub by_device: bool,
    pub by_thread: bool,
    pub by_launcher: bool,
}

impl Descriptors {
    pub fn new(core: &mut Core, progress: Progress, launcher: Option<RawFd>) -> Result<Self> {
        let channel = core.transport().channel();
        let completions: Vec<_> = channel.paths.descriptors().collect();
        let connections: Vec<_> = channel.connection_descriptors().collect();
        let make = || {
            let wakes_thread = EventFd::new()?;
            let all = completions.iter().chain(&connections).copied();
            let thread_set = Epoll::new(all.chain([wakes_thread.descriptor()]))?;
            Ok((EventFd::new()?, wakes_thread, thread_set))
        };
        let (wakes_listener, wakes_thread, thread_set) =
            make().map_err(|error: std::io::Error| {
                let advice = runtime::limit_advice(error.raw_os_error().unwrap_or(0));
                Failure::Startup(format!(
                    "cannot make a descriptor to sleep on: {error}{advice}"
                ))
            })?;
        Ok(Self {
            progress,
            completions,
            connections,
            launcher,
            wakes_listener,
            wakes_thread,
            thread_set,
        })
    }

    /// The sleep of the listener among the application's threads. Under `thread` progress it leaves
    /// the devices to that thread.
    pub fn listen(&self, timeout: Duration) -> Woken {
        let own = [
            self.wakes_listener.descriptor(),
            self.launcher.unwrap_or(-1),
        ];
        let devices = self.completions.iter().chain(&self.connections).copied();
        let devices = devices.filter(|_| self.progress != Progress::Thread);
        self.share_completions(false);
        let readable = os::wait_readable(own.into_iter().chain(devices), timeout);
        if readable & 1 != 0 {
            self.wakes_listener.clear();
        }
        Woken {
            by_thread: readable & 1 != 0,
            by_launcher: readable & 2 != 0,
            by_device: readable >> 2 != 0,
        }
    }

    /// Says whether completion events wake the progress thread of `hybrid`.
    pub fn share_completions(&self, are_shared: bool) {
        for &descriptor in self
            .completions
            .iter()
            .filter(|_| self.progress == Progress::Hybrid)
        {
            // It is in the set, and changing its events takes no memory.
            let _ = self.thread_set.enable(descriptor, are_shared);
        }
    }

    /// The progress thread's sleep.
    pub fn await_work(&self, timeout: Option<Duration>) -> Woken {
        let readable = self.thread_set.wait(timeout);
        let by_thread = readable == Some(self.wakes_thread.descriptor());
        if by_thread {
            self.wakes_thread.clear();
        }
        Woken {
            by_thread,
            by_device: readable.is_some() && !by_thread,
            by_launcher: false,
        }
    }

    pub fn wake_thread(&self) {
        self.wakes_thread.wake();
    }

    /// Takes the devices' events, and has the next nudge raise one.
    pub fn take_events(&self, core: &mut Core) {
        let channel = core.transport().channel();
        channel.paths.for_each_cq(|cq| cq.clear_events());
        if self.progress == Progress::Hybrid {
            channel.paths.for_each_cq(|cq| cq.arm_solicited());
        }
        channel.answer();
    }
}

/// Asks for an event at the next packet, and says whether nothing has happened since `seen`.
pub fn prepare_to_sleep(core: &mut Core, round: Round, seen: u64) -> bool {
    let transport = core.transport();
    transport.outbox.nudge(None);
    transport.channel().before_sleep();
    transport.paths().poll(true);
    transport.paths().for_each_cq(|cq| cq.arm());
    // A wake that this takes used up a request for one, so it has to be asked for again.
    let was_woken = transport.paths().completions.has_arrivals();
    round.run(core);
    !was_woken && core.activity().events == seen
}

/// Whether the progress thread must be woken for work that the application leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ThreadState {
    /// It looks again within a tick, or there is none.
    #[default]
    Looking,
    /// It is giving up the lock, and has seen the work that there is.
    FallingAsleep,
    Asleep,
}

impl ThreadState {
    pub fn before_sleep(is_long: bool) -> Self {
        if is_long {
            Self::FallingAsleep
        } else {
            Self::Looking
        }
    }
}

#[derive(Default)]
pub struct Sleepers {
    /// The application's threads that are inside a wait and have let go of the lock.
    pub waiting: usize,
    /// Whether one of them listens, and the events that it has seen unless it has been woken.
    pub listener: Option<Option<u64>>,
    /// The others that sleep, with the events that each has seen.
    pub parked: Vec<(Thread, u64)>,
    pub thread: ThreadState,
}

impl Sleepers {
    /// Wakes the threads that should know of what has happened under the lock.
    #[cold]
    pub fn wake(&mut self, core: &mut Core, descriptors: &Descriptors) {
        let events = core.activity().events;
        if let Some(seen) = &mut self.listener
            && seen.take_if(|seen| *seen != events).is_some()
        {
            descriptors.wakes_listener.wake();
        }
        for (thread, _) in self.parked.extract_if(.., |(_, seen)| *seen != events) {
            thread.unpark();
        }
        // A thread that is in a wait will do the work, or come here again when it leaves.
        let is_attended = self.waiting > 0 && descriptors.progress == Progress::Hybrid;
        core.activity().may_need_waking = self.waiting > 0;
        match self.thread {
            ThreadState::FallingAsleep => self.thread = ThreadState::Asleep,
            ThreadState::Asleep if !is_attended && core.has_background_work() => {
                self.thread = ThreadState::Looking;
                descriptors.wake_thread();
            }
            _ => {}
        }
    }
}
