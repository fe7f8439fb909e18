//! Tells when a peer has left an urgent message unanswered, so that its progress thread is woken
//! only then.

use std::time::{Duration, Instant};

/// The urgent messages between this rank and one peer. The counts wrap.
#[derive(Default)]
pub struct Urgent {
    /// How many have been sent to the peer, and how many of those it says that it has handled.
    pub sent: u16,
    pub answered: u16,
    /// How many of the peer's have been handled here. Every packet to it carries this count.
    pub handled: u16,
    /// Whether the peer has been sent something since it was last nudged.
    pub is_watched: bool,
    /// When it was first seen to keep this rank waiting.
    late_since: Option<Instant>,
}

impl Urgent {
    pub fn is_unanswered(&self) -> bool {
        self.sent != self.answered
    }

    /// Starts the wait anew, as packets have moved.
    #[inline]
    pub fn restart(&mut self) {
        self.late_since = None;
    }

    /// Whether it has kept this rank waiting for `delay`.
    pub fn is_late(&mut self, now: Instant, delay: Duration) -> bool {
        now.duration_since(*self.late_since.get_or_insert(now)) >= delay
    }
}
