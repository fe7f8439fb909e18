//! Tells when a peer has left an urgent message unanswered, so that its progress thread is woken
//! only then.

use std::time::{Duration, Instant};

use super::packet::Kind;

/// How long a peer has to come to its tagged messages by itself, if it has been nudged lately or has
/// only let the window fill. A nudge takes its core for up to 100 µs, and its thread buffers the messages
/// that have no receive yet. With a nudge after 40 µs, a run of long broadcasts took three times as long.
pub const PATIENCE: Duration = Duration::from_micros(500);
/// So needless nudges cost a peer about a hundredth of its time.
pub const LATELY: Duration = Duration::from_millis(10);

/// The urgent messages between this rank and one peer. The counts wrap.
#[derive(Default)]
pub struct Urgent {
    /// How many have been sent to the peer, and how many of those it says that it has handled.
    sent: u16,
    pub answered: u16,
    /// How many of the peer's have been handled here. Every packet to it carries this count.
    pub handled: u16,
    /// Whether the peer has been sent something since it was last nudged.
    pub is_watched: bool,
    /// When it was first seen to keep this rank waiting.
    late_since: Option<Instant>,
    /// When it was last nudged for being late.
    pub nudged_at: Option<Instant>,
    /// Whether an active message is unanswered, for which the peer's program has no call to make.
    awaits_handler: bool,
}

impl Urgent {
    /// Counts a message for the peer, if it is of an urgent kind.
    #[inline]
    pub fn note_sent(&mut self, kind: Kind) {
        self.awaits_handler = matches!(kind, Kind::ACTIVE | Kind::ACTIVE_OFFER)
            || (self.awaits_handler && self.is_unanswered());
        self.sent = self.sent.wrapping_add(kind.is_urgent().into());
    }

    pub fn is_unanswered(&self) -> bool {
        self.sent != self.answered
    }

    /// Starts the wait anew, as packets have moved.
    #[inline]
    pub fn restart(&mut self) {
        self.late_since = None;
    }

    /// Whether it has kept this rank waiting for `delay`, and for [`PATIENCE`] where that applies.
    pub fn is_late(&mut self, now: Instant, delay: Duration) -> bool {
        let was_nudged = (self.nudged_at).is_some_and(|then| now.duration_since(then) < LATELY);
        let is_patient = !self.is_unanswered() || (was_nudged && !self.awaits_handler);
        let waited = now.duration_since(*self.late_since.get_or_insert(now));
        waited >= delay && (!is_patient || waited >= PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_micros(40);

    /// How long a message of `kind` that leaves at `start` waits for its nudge.
    fn wait(urgent: &mut Urgent, kind: Kind, start: Instant) -> Duration {
        urgent.answered = urgent.sent;
        urgent.note_sent(kind);
        urgent.restart();
        let mut waits = (0..).map(Duration::from_micros);
        let wait = waits.find(|&it| urgent.is_late(start + it, DELAY)).unwrap();
        urgent.nudged_at = Some(start + wait);
        wait
    }

    #[test]
    fn only_an_active_message_or_the_first_offer_for_a_while_is_followed_by_a_prompt_nudge() {
        let (mut urgent, start) = (Urgent::default(), Instant::now());
        let waits = [
            (Kind::OFFER, 0),
            (Kind::OFFER, 1),
            (Kind::ACTIVE, 2),
            (Kind::OFFER, 3),
            (Kind::OFFER, 20),
            (Kind::EAGER, 40),
        ]
        .map(|(kind, at)| wait(&mut urgent, kind, start + Duration::from_millis(at)));
        assert_eq!(waits, [DELAY, PATIENCE, DELAY, PATIENCE, DELAY, PATIENCE]);
    }
}
