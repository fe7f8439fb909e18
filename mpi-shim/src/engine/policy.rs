//! The one policy for waiting: poll, then yield the core between polls, then sleep.

use std::time::{Duration, Instant};

use settings::Progress;

/// About a scheduler's slice. It is the first and shortest sleep, how often the progress thread
/// looks while there is work, and how long a yield must last to show that something computes here.
pub const TICK: Duration = Duration::from_millis(1);
/// A sleeper wakes this often to see that its launcher is alive, and that the job is not stuck.
pub const LONGEST_SLEEP: Duration = Duration::from_millis(500);
/// Several round trips on shared memory or a card. A peer that is in MPI has answered by then.
pub const SPIN: Duration = Duration::from_micros(40);
/// How long waiters sleep in place of yielding, once that has been found costly.
const AVOID_YIELDS: Duration = Duration::from_millis(100);

/// How a waiter treats its core. The durations count from the last thing that happened.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// Rounds of progress between looks at the clock.
    pub rounds: u32,
    /// Tests in a row that find nothing, after which each yields the core.
    pub tests: u32,
    /// Until then a waiter runs no timers, and polls only the devices that it must. A rank that has
    /// been off its core finds all that memory cold, and most of its waits end at the first look.
    pub thorough_after: Duration,
    pub yield_after: Duration,
    pub sleep_after: Duration,
    /// How long a peer may leave an urgent message unanswered before its progress thread is woken.
    pub nudge_after: Duration,
    is_crowded: bool,
}

impl Policy {
    /// `is_crowded` if this host's ranks outnumber its cores, and `is_slow` if a path takes a
    /// system call for each packet.
    pub fn new(progress: Progress, is_crowded: bool, is_slow: bool) -> Self {
        let with_a_core = Self {
            rounds: 16,
            tests: 256,
            thorough_after: Duration::ZERO,
            yield_after: SPIN,
            sleep_after: 20 * TICK,
            // A needless nudge wakes two threads.
            nudge_after: if is_slow { SPIN * 5 / 2 } else { SPIN },
            is_crowded,
        };
        let crowded = Self {
            rounds: 1,
            tests: 4,
            thorough_after: TICK / 4,
            yield_after: Duration::ZERO,
            sleep_after: 4 * TICK,
            nudge_after: TICK,
            is_crowded,
        };
        match (progress, is_crowded) {
            (Progress::Thread, _) => Self {
                rounds: 0,
                sleep_after: Duration::ZERO,
                ..crowded
            },
            (_, true) => crowded,
            (_, false) => with_a_core,
        }
    }

    /// A sleep ends after as long again as the wait has lasted, in case its event was missed.
    pub fn sleep(&self, idle: Duration) -> Duration {
        idle.saturating_sub(self.sleep_after)
            .clamp(TICK, LONGEST_SLEEP)
    }
}

/// Whether yielding pays. A sleep costs as much as tens of short yields, but a sleeper gets its core
/// back as soon as it is woken.
#[derive(Default)]
pub struct Yields {
    /// Rises with each long yield, and falls with each short one.
    weight: u32,
    avoided_since: Option<Instant>,
}

impl Yields {
    pub fn are_avoided(&self, now: Instant) -> bool {
        self.avoided_since
            .is_some_and(|then| now.duration_since(then) < AVOID_YIELDS)
    }

    /// Notes a yield. Where ranks are crowded, an odd long one has most likely let another rank
    /// compute; more than one in five mean that other programs keep the cores busy.
    pub fn note(&mut self, policy: &Policy, start: Instant, end: Instant) {
        const ENOUGH: u32 = 64;
        self.weight = match end.duration_since(start) >= TICK {
            true if policy.is_crowded => ENOUGH.min(self.weight + 4),
            true => ENOUGH,
            false => self.weight.saturating_sub(1),
        };
        if self.weight == ENOUGH {
            self.avoided_since = Some(end);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn are_avoided_after(crowded: bool, long_one_in: usize) -> bool {
        let (mut yields, start) = (Yields::default(), Instant::now());
        for count in 0..1000 {
            let length = if count % long_one_in == 0 {
                TICK
            } else {
                Duration::ZERO
            };
            yields.note(
                &Policy::new(Progress::Poll, crowded, false),
                start,
                start + length,
            );
        }
        assert!(!yields.are_avoided(start + TICK + AVOID_YIELDS));
        yields.are_avoided(start + TICK)
    }

    #[test]
    fn crowded_ranks_stop_yielding_only_when_many_yields_are_long() {
        assert!(are_avoided_after(false, 1000));
        assert!(!are_avoided_after(true, 10));
        assert!(are_avoided_after(true, 3));
    }
}
