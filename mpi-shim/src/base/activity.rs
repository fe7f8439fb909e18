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
    /// From now on a peer that goes away has finished, not failed.
    pub is_closing: bool,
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

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }
}
