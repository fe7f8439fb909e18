//! A rank's record in the making: gives each stretch of time, and each action, to the application
//! or to the step that the calling thread is in.

use std::cell::Cell;
use std::io;

use rustc_hash::FxHashMap;

use super::application::Application;
use super::brief::Tallies;
use super::clock::{self, Clock};
use super::steps::Steps;
use crate::{Action, Awaited, Cause, Event, Nanos, Summary, Writer};

/// What a thread is in the middle of.
pub struct Thread {
    pub clock: Clock,
    pub is_progress_thread: Cell<bool>,
    pub in_call: Cell<bool>,
    /// The name of that call, if it has gone untimed so far.
    pub untimed: Cell<Option<&'static str>>,
    /// It waits or polls, which a replay times for itself.
    pub in_wait: Cell<bool>,
    /// It tries again and again for a lock, which a replay leaves out.
    pub in_retry: Cell<bool>,
    pub in_step: Cell<bool>,
    pub in_device: Cell<bool>,
}

thread_local! {
    pub static THREAD: Thread = const {
        Thread {
            clock: Clock::new(),
            is_progress_thread: Cell::new(false),
            in_call: Cell::new(false),
            untimed: Cell::new(None),
            in_wait: Cell::new(false),
            in_retry: Cell::new(false),
            in_step: Cell::new(false),
            in_device: Cell::new(false),
        }
    };
}

/// Something in the library's tables, through which one part of a rank's work hands on to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Key {
    /// The request in this slot.
    Request(u32),
    /// The message in this place of the unexpected ones.
    Unexpected(u32),
    /// The READ or WRITE of the rendezvous in this slot.
    Transfer(u32),
    /// The active messages from one rank to one handler, which run in order.
    Active {
        /// The rank.
        from: u32,
        /// The handler.
        handler: u8,
    },
    /// Whichever active message ran last.
    LastActive,
}

/// What last changed the thing that a key names.
#[derive(Clone, Copy)]
pub struct Source {
    pub cause: Cause,
    pub awaited: Awaited,
}

pub struct Log {
    out: Writer,
    is_crowded: bool,
    /// `None` before `MPI_Init` returns, and from `MPI_Finalize` on.
    application: Option<Application>,
    /// How many threads are in a call.
    callers: usize,
    /// The call that was entered last.
    call: &'static str,
    steps: Steps,
    /// When time was last given to the application, and to a step.
    application_at: Nanos,
    step_at: Nanos,
    pub sources: FxHashMap<Key, Source>,
    pub summary: Summary,
}

impl Log {
    pub fn new(out: Writer, is_crowded: bool) -> Self {
        Self {
            out,
            is_crowded,
            application: None,
            callers: 0,
            call: "",
            steps: Steps::default(),
            application_at: 0,
            step_at: 0,
            sources: FxHashMap::default(),
            summary: Summary::default(),
        }
    }

    pub fn begin(&mut self, thread: &Thread) {
        let now = self.stamp(thread);
        self.out.write(&Event::Begin(clock::date_of(now)));
        self.application = Some(Application::default());
    }

    pub fn finalize(&mut self, thread: &Thread, tallies: &Tallies) {
        self.stamp(thread);
        if let Some(application) = self.application.take() {
            application.finalize(&mut self.out, tallies);
        }
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.out.write(&Event::End(self.summary));
        self.out.finish()
    }

    /// Gives the time since the last stamp to whatever the thread was doing, and returns the time.
    #[inline]
    pub fn stamp(&mut self, thread: &Thread) -> Nanos {
        self.start_timing(thread);
        let reading = thread.clock.read(self.is_crowded);
        let since = |then: &mut Nanos| {
            reading
                .now
                .saturating_sub(std::mem::replace(then, reading.now))
        };
        let (in_step, in_device) = (thread.in_step.get(), thread.in_device.get());
        if in_step {
            let work = since(&mut self.step_at).saturating_sub(reading.absent);
            self.steps.spend(if in_device { 0 } else { work });
        }
        if !thread.is_progress_thread.get() {
            let wall = since(&mut self.application_at);
            // A program that sleeps, or waits for its disk, would do so anywhere.
            let excluded = match thread.in_call.get() {
                _ if in_step || in_device => wall,
                true if reading.asleep > 0 && !self.is_in_file_call() => reading.absent,
                _ => reading.absent - reading.asleep,
            };
            self.with_application(|it, _| it.spend(wall, excluded));
        }
        reading.now
    }

    /// In any other call, a thread sleeps only for its peers or for the library's lock.
    fn is_in_file_call(&self) -> bool {
        self.call.starts_with("MPI_File_")
    }

    #[inline]
    pub fn with_application(&mut self, change: impl FnOnce(&mut Application, &mut Writer)) {
        if let Some(application) = &mut self.application {
            change(application, &mut self.out);
        }
    }

    pub fn enter(&mut self, thread: &Thread, name: &'static str) {
        self.stamp(thread);
        thread.in_call.set(true);
        (self.callers, self.call) = (self.callers + 1, name);
        match self.callers {
            1 => self.with_application(|it, out| it.enter(out, name)),
            _ => self.summary.has_threads = true,
        }
    }

    /// Something is about to be recorded, so an untimed call is timed from here on.
    #[inline]
    fn start_timing(&mut self, thread: &Thread) {
        if let Some(name) = thread.untimed.take() {
            thread.in_call.set(false);
            self.enter(thread, name);
        }
    }

    pub fn leave(&mut self, thread: &Thread, tallies: &Tallies) {
        self.stamp(thread);
        self.callers -= 1;
        if self.callers == 0 {
            self.with_application(|it, out| it.leave(out, tallies));
        }
    }

    /// Starts a step. If the thread was in another, it returns what the rest of that one must follow.
    pub fn open_step(&mut self, thread: &Thread) -> Option<Cause> {
        self.step_at = self.stamp(thread);
        let outer = thread.in_step.replace(true).then(|| self.steps.name());
        self.steps.close(&mut self.out);
        outer
    }

    pub fn close_step(&mut self, thread: &Thread, outer: Option<Cause>) {
        self.stamp(thread);
        self.steps.close(&mut self.out);
        thread.in_step.set(outer.is_some());
        if let Some(outer) = outer {
            self.steps.need(&mut self.out, outer);
        }
    }

    /// The cause that stands for the point that the thread has reached.
    pub fn here(&mut self, thread: &Thread) -> Cause {
        self.start_timing(thread);
        match &mut self.application {
            _ if thread.in_step.get() => self.steps.name(),
            Some(application) if !thread.is_progress_thread.get() => {
                application.mark(&mut self.out)
            }
            _ => Cause::Mark(0),
        }
    }

    /// What the thread does from now on needs `source`.
    pub fn need(&mut self, thread: &Thread, Source { cause, awaited }: Source) {
        if thread.in_step.get() {
            self.steps.need(&mut self.out, cause);
        } else if !(matches!(cause, Cause::Mark(_))
            || thread.in_retry.get()
            || thread.is_progress_thread.get())
        {
            if !self
                .application
                .as_ref()
                .is_some_and(Application::has_waited)
            {
                self.stamp(thread);
            }
            self.with_application(|it, out| it.need(out, cause, awaited));
        }
    }

    pub fn act(&mut self, thread: &Thread, action: Action) {
        self.start_timing(thread);
        if thread.in_step.get() {
            return self.steps.act(action);
        }
        let is_retry = thread.in_retry.get() && matches!(action, Action::Operation(..));
        let is_application = !(thread.is_progress_thread.get() || thread.in_wait.get());
        match &mut self.application {
            _ if is_retry => {}
            Some(application) if is_application => application.act(&mut self.out, action),
            // It is work that a round of progress has found left over.
            _ => {
                let outer = self.open_step(thread);
                self.steps.act(action);
                self.close_step(thread, outer);
            }
        }
    }
}
