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
/// A burst that has lasted this many posts is taken to last as many again.
const TRUSTED: u32 = 7;

#[derive(Default)]
pub struct Burst {
    /// When the last post ended, unless the program has polled since.
    last: Option<Instant>,
    posts: u32,
    /// How many bursts in a row have been long.
    streak: u32,
    /// How many more posts wait with no look at the clock.
    unread: u32,
}

impl Burst {
    /// Counts a post, and says whether it should wait.
    #[inline]
    pub fn holds(&mut self, clock: impl FnOnce() -> Instant) -> bool {
        if self.last.is_some() && self.unread > 0 {
            (self.unread, self.posts) = (self.unread - 1, self.posts.saturating_add(1));
            return true;
        }
        let now = clock();
        if self.last.is_none_or(|last| now - last >= self.gap()) && self.posts > 0 {
            let was_long = std::mem::take(&mut self.posts) >= LONG;
            self.streak = if was_long {
                PROMPT.min(self.streak + 1)
            } else {
                0
            };
        }
        self.last = Some(now);
        self.posts = self.posts.saturating_add(1);
        self.unread = if self.posts > TRUSTED { TRUSTED } else { 0 };
        self.posts > PROMPT - self.streak
    }

    /// How long after the last reading of the clock the burst has ended.
    fn gap(&self) -> Duration {
        if self.posts > TRUSTED {
            GAP * TRUSTED
        } else {
            GAP
        }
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
            (0..posts).filter(|_| !burst.holds(|| now)).count()
        });
        assert_eq!(prompt, [1, 2, 2, 1, 0, 0, 0, 1, 2]);
    }

    #[test]
    fn posts_that_are_far_apart_never_wait() {
        let (mut burst, start) = (Burst::default(), Instant::now());
        assert!((0..100).all(|post| !burst.holds(|| start + GAP * post)));
    }
}
