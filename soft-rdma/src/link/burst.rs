//! Decides which posts wait for company, so that a burst of small messages shares a system call.
//!
//! What waits leaves at the program's next poll, or else at the background thread's next tick.

use std::time::{Duration, Instant};

/// Posts this close together are a burst.
const GAP: Duration = Duration::from_micros(3);
/// The posts of a burst that leave at once, in case no more follow.
const PROMPT: u32 = 2;
/// Each burst of this many posts takes one from that number, and any shorter one restores it.
const LONG: u32 = 16;

#[derive(Default)]
pub struct Burst {
    /// When the last post ended, unless the program has polled since.
    last: Option<Instant>,
    posts: u32,
    /// How many bursts in a row have been long.
    streak: u32,
}

impl Burst {
    /// Counts a post, and says whether it should wait.
    pub fn holds(&mut self, now: Instant) -> bool {
        if self.last.is_none_or(|last| now - last >= GAP) && self.posts > 0 {
            let was_long = std::mem::take(&mut self.posts) >= LONG;
            self.streak = if was_long {
                PROMPT.min(self.streak + 1)
            } else {
                0
            };
        }
        self.last = Some(now);
        self.posts = self.posts.saturating_add(1);
        self.posts > PROMPT - self.streak
    }

    /// The post that was just counted has been sent, which is no gap in its burst.
    pub fn resume(&mut self, now: Instant) {
        self.last = Some(now);
    }

    /// The program has polled, so its next post starts a burst.
    #[inline]
    pub fn end(&mut self) {
        self.last = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_bursts_send_fewer_posts_at_once_until_a_short_one() {
        let (mut burst, now) = (Burst::default(), Instant::now());
        let prompt = [1, 5, 20, 20, 20, 20, 1, 1, 5].map(|posts| {
            burst.end();
            (0..posts).filter(|_| !burst.holds(now)).count()
        });
        assert_eq!(prompt, [1, 2, 2, 1, 0, 0, 0, 1, 2]);
    }

    #[test]
    fn posts_that_are_far_apart_never_wait() {
        let (mut burst, start) = (Burst::default(), Instant::now());
        assert!((0..100).all(|post| !burst.holds(start + GAP * post)));
    }
}
