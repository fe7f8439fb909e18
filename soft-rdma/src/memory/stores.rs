//! Chooses by the clock whether long copies go through the cache or past it.
//!
//! Streaming stores are twice as fast where the reader shares no cache with the writer, or where the
//! target is in no cache; elsewhere they are half as fast. Topology cannot tell which, since a guest's
//! is made up and its cores move. So each kind of traffic tries the other way now and then.

use std::sync::atomic::{Ordering, fence};
use std::time::Instant;

/// How a copy writes its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    Cached,
    Streaming,
}

impl Stores {
    /// Shorter copies are always cached. Longer ones are no packet's, and `memmove` has its own rules.
    pub const CHOSEN_FOR: std::ops::RangeInclusive<usize> = 4 << 10..=128 << 10;

    fn other(self) -> Self {
        match self {
            Self::Cached => Self::Streaming,
            Self::Streaming => Self::Cached,
        }
    }
}

/// The bytes that a way copies before it is timed, so that the caches are as it leaves them.
const WARM_UP: usize = 384 << 10;
/// The bytes between timings of the way in use.
const REST: usize = 4 << 20;
/// The other way is tried after this many timings, or once the cost has changed by this factor.
const TIMINGS_PER_TRIAL: u32 = 32;
const CHANGE: f32 = 1.5;
/// Or once the copies' length has, since streaming gains more on long ones.
const GROWTH: usize = 4;
/// The median of this many copies counts, so that an interrupt or a page fault does not.
const SAMPLES: usize = 9;
/// Streaming sends the reader to memory, so the writer must gain at least this much.
const MARGIN: f32 = 1.3;
/// And this much if the reader waits for each copy, as their times then add up.
const AWAITED_MARGIN: f32 = 2.4;

/// The choice for one kind of traffic.
pub struct Chooser {
    current: Stores,
    margin: f32,
    /// The bytes to copy before timing starts.
    untimed: usize,
    /// Nanoseconds for each byte.
    samples: arrayvec::ArrayVec<f32, SAMPLES>,
    /// During a trial, what the way before it cost.
    rival: Option<f32>,
    /// What the winner of the last trial cost, and the timings since.
    settled: f32,
    /// The length of the copies in that trial.
    tried_at: usize,
    timings: u32,
}

impl Default for Chooser {
    fn default() -> Self {
        Self {
            current: Stores::Cached,
            margin: MARGIN,
            untimed: WARM_UP,
            samples: Default::default(),
            rival: None,
            settled: 0.0,
            tried_at: 0,
            timings: 0,
        }
    }
}

impl Chooser {
    /// For copies that a peer is likely to be polling for.
    pub fn awaited() -> Self {
        Self {
            margin: AWAITED_MARGIN,
            ..Self::default()
        }
    }

    /// Runs `copy`, which moves `len` bytes.
    #[inline(always)]
    pub fn run<T>(&mut self, len: usize, copy: impl FnOnce(Stores) -> T) -> T {
        if cfg!(target_arch = "x86_64") && Stores::CHOSEN_FOR.contains(&len) {
            self.run_long(len, copy)
        } else {
            copy(Stores::Cached)
        }
    }

    #[inline(never)]
    fn run_long<T>(&mut self, len: usize, copy: impl FnOnce(Stores) -> T) -> T {
        let start = self.times(len).then(Instant::now);
        let outcome = copy(self.current);
        if let Some(start) = start {
            // Stores that are still in the processor's queue are part of the cost.
            fence(Ordering::SeqCst);
            self.note(start.elapsed().as_nanos() as f32 / len as f32, len);
        }
        outcome
    }

    /// Counts a copy, and says whether its cost must be noted.
    fn times(&mut self, len: usize) -> bool {
        let is_due = self.untimed == 0;
        self.untimed = self.untimed.saturating_sub(len);
        is_due
    }

    #[cold]
    fn note(&mut self, cost: f32, len: usize) {
        self.samples.push(cost);
        if !self.samples.is_full() {
            return;
        }
        self.samples.sort_unstable_by(f32::total_cmp);
        let margin = match self.current {
            Stores::Cached => 1.0,
            Stores::Streaming => self.margin,
        };
        let cost = self.samples[SAMPLES / 2] * margin;
        self.samples.clear();
        self.untimed = REST;
        if let Some(rival) = self.rival.take() {
            (self.settled, self.tried_at, self.timings) = (cost.min(rival), len, 0);
            if rival < cost {
                self.current = self.current.other();
            } else {
                // Page faults may have slowed its rival, so it must win again.
                self.timings = TIMINGS_PER_TRIAL - 1;
            }
            return;
        }
        self.timings += 1;
        let is_steady = (self.settled / CHANGE..self.settled * CHANGE).contains(&cost)
            && (self.tried_at / GROWTH..self.tried_at * GROWTH).contains(&len);
        if !is_steady || self.timings == TIMINGS_PER_TRIAL {
            (self.rival, self.current) = (Some(cost), self.current.other());
            self.untimed = WARM_UP;
        }
    }
}

/// The choice for the payloads that arrive. A short message is always left in the cache, where its
/// reader will look for it.
#[derive(Default)]
pub struct Landing(std::cell::RefCell<Chooser>);

impl Landing {
    const LONG_MESSAGE: u32 = 512 << 10;

    /// Runs `copy`, which moves `len` bytes of a message that has `whole`.
    #[inline(always)]
    pub fn run<T>(&self, len: usize, whole: u32, copy: impl FnOnce(Stores) -> T) -> T {
        if whole < Self::LONG_MESSAGE {
            copy(Stores::Cached)
        } else {
            self.0.borrow_mut().run(len, copy)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PIECE: usize = 16 << 10;

    /// The share of the next 512 MiB that streams, when a cached byte costs 1 and every seventh copy is
    /// interrupted.
    fn streamed(chooser: &mut Chooser, streaming_cost: f32) -> f32 {
        let (pieces, mut streamed) = ((512 << 20) / PIECE, 0);
        for piece in 0..pieces {
            let streams = chooser.current == Stores::Streaming;
            streamed += usize::from(streams);
            if chooser.times(PIECE) {
                let cost = if streams { streaming_cost } else { 1.0 };
                chooser.note(if piece % 7 == 0 { 1000.0 } else { cost }, PIECE);
            }
        }
        streamed as f32 / pieces as f32
    }

    #[test]
    fn it_streams_only_while_that_is_clearly_faster() {
        let mut chooser = Chooser::default();
        assert!(streamed(&mut chooser, 0.9) < 0.01);
        assert!(streamed(&mut chooser, 0.5) > 0.7);
        assert!(streamed(&mut chooser, 0.5) > 0.99);
        assert!(streamed(&mut chooser, 2.0) < 0.3);
        assert!(streamed(&mut chooser, 2.0) < 0.01);
    }

    #[test]
    fn copies_of_another_length_get_a_trial_of_their_own() {
        let mut chooser = Chooser::default();
        streamed(&mut chooser, 2.0);
        (0..SAMPLES).for_each(|_| chooser.note(1.0, PIECE));
        assert_eq!(chooser.current, Stores::Cached);
        (0..SAMPLES).for_each(|_| chooser.note(1.0, 8 * PIECE));
        assert_eq!(chooser.current, Stores::Streaming);
    }

    #[test]
    fn for_a_reader_that_waits_twice_as_fast_is_not_enough() {
        let mut chooser = Chooser::awaited();
        assert!(streamed(&mut chooser, 0.5) < 0.01);
        assert!(streamed(&mut chooser, 0.2) > 0.7);
    }
}
