//! How long a waiter spins, and when it yields its core and when it sleeps.

use std::time::{Duration, Instant};

use settings::Progress;

use crate::mapping::Plan;

/// A yield this long gave a whole slice to a thread that computes.
const LONG_YIELD: Duration = Duration::from_millis(1);
/// How long waiters sleep instead, once yields have been found costly.
const AVOID_YIELDS: Duration = Duration::from_millis(100);
/// Where ranks are crowded, a long yield counts as this many short ones against yielding,
const LONG_WEIGHT: u32 = 4;
/// and this count ends it.
const MOST_WEIGHT: u32 = 64;

/// How a waiter treats its core.
#[derive(Clone, Copy, Debug)]
pub(super) struct Manners {
    /// Idle rounds between looks at the clock.
    pub rounds: u32,
    /// How often a blocking receive looks at the rings before it makes a request.
    pub looks: usize,
    /// How long after the last activity it starts to yield, and to sleep.
    pub spin: Duration,
    pub yields: Duration,
    /// In place of `spin` while long messages move. A software device moves them within its polls, which
    /// shows as no activity, and it yields by itself once it has nothing to do.
    pub spin_in_transfers: Duration,
    /// How long a peer may leave an urgent message unanswered before it is nudged.
    pub patience: Duration,
}

impl Manners {
    /// A receive that `is_timed` always makes a request, as the wait for that is what is timed.
    pub fn new(plan: &Plan, crowded: bool, is_timed: bool) -> Self {
        // A needless nudge wakes two threads, so a peer gets the time of several round trips.
        // Over sockets, each round is a system call.
        let (rounds, patience) = if plan.software && !plan.direct {
            (16, 100)
        } else {
            (256, 40)
        };
        let (rounds, spin, yields, patience) = match (plan.mapping.progress, crowded) {
            (Progress::Thread, _) => (0, 0, 0, 0),
            (_, true) => (2, 0, 4_000, 1_000),
            (_, false) => (rounds, 50, 20_000, patience),
        };
        let [spin, yields, patience] = [spin, yields, patience].map(Duration::from_micros);
        Self {
            rounds,
            looks: if is_timed { 0 } else { 2 * rounds as usize },
            spin,
            yields,
            spin_in_transfers: if plan.software && !spin.is_zero() {
                LONG_YIELD
            } else {
                spin
            },
            patience,
        }
    }
}

/// Whether yielding pays. A sleep costs as much as tens of short yields, but a sleeper gets its core
/// back as soon as it is woken.
#[derive(Default)]
pub(super) struct Yields {
    weight: u32,
    avoided_since: Option<Instant>,
}

impl Yields {
    pub fn are_avoided(&self, now: Instant) -> bool {
        self.avoided_since
            .is_some_and(|then| now.duration_since(then) < AVOID_YIELDS)
    }

    /// Notes a yield. Where ranks are `crowded`, an odd long one has most likely let another rank
    /// compute; many mean that other programs keep the cores busy.
    pub fn note(&mut self, start: Instant, end: Instant, crowded: bool) {
        self.weight = match end.duration_since(start) >= LONG_YIELD {
            true if crowded => MOST_WEIGHT.min(self.weight + LONG_WEIGHT),
            true => MOST_WEIGHT,
            false => self.weight.saturating_sub(1),
        };
        if self.weight == MOST_WEIGHT {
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
                LONG_YIELD
            } else {
                Duration::ZERO
            };
            yields.note(start, start + length, crowded);
        }
        assert!(!yields.are_avoided(start + LONG_YIELD + AVOID_YIELDS));
        yields.are_avoided(start + LONG_YIELD)
    }

    #[test]
    fn crowded_ranks_stop_yielding_only_when_many_yields_are_long() {
        assert!(are_avoided_after(false, 1000));
        assert!(!are_avoided_after(true, 10));
        assert!(are_avoided_after(true, 3));
    }
}
