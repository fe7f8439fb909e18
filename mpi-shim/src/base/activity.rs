//! What the layers tell whoever waits: that something has happened, and what has gone wrong.

use record::Recorder;

use super::counters::Counters;
use super::failure::Failure;

#[derive(Default)]
pub struct Activity {
    /// Grows whenever something happens that a waiter or a task might care about.
    pub events: u64,
    /// Whether whoever gives up the engine's lock must see if another thread needs waking.
    pub may_need_waking: bool,
    /// The first thing that went wrong. Nothing advances after it.
    pub failure: Option<Failure>,
    /// Whether this rank waits for the others to finalize. A peer that goes away may then have finished.
    pub is_closing: bool,
    /// The first failure that was put down to that. It stands if the job does not end after all.
    pub excused: Option<Failure>,
    pub counters: Counters,
    pub recorder: Recorder,
}

impl Activity {
    /// Notes an event that may leave work for another thread.
    #[inline]
    pub fn note_work(&mut self) {
        self.events += 1;
        self.may_need_waking = true;
    }

    #[cold]
    pub fn fail(&mut self, failure: impl Into<Failure>) {
        self.failure.get_or_insert(failure.into());
        self.note_work();
    }

    /// For a failure that a peer may cause by finishing.
    #[cold]
    pub fn fail_unless_closing(&mut self, failure: Failure) {
        match self.is_closing {
            true => _ = self.excused.get_or_insert(failure),
            false => self.fail(failure),
        }
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }
}
