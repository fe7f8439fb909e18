//! Counts the calls of functions that are too brief to time one by one.
//!
//! NWChem makes a million calls a second, such as flushes with nothing to flush, and reading the
//! clock twice takes longer than most of them do. Once a function has proved brief, only a sample of
//! its calls is timed, and the time of the others stays part of the computation around them. A call
//! that turns out to send, or to wait for anything, is timed from there on.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::Nanos;

/// A function is brief once so many calls in a row have taken less than `BRIEF`.
const PROOF: u64 = 32;
const BRIEF: Nanos = 2_000;
/// One call in so many is timed. It is a prime, so as not to keep step with the program's loops.
const STRIDE: u64 = 61;
/// A function whose slot another has taken is always timed.
const SLOTS: usize = 1 << 10;

/// Only `untimed` must be exact, and only it and `turn` change without the recorder's lock.
#[derive(Default)]
struct Tally {
    /// The address of the function's name.
    name: AtomicUsize,
    streak: AtomicU64,
    turn: AtomicU64,
    untimed: AtomicU64,
    samples: AtomicU64,
    sampled: AtomicU64,
}

pub struct Tallies([Tally; SLOTS]);

impl Tallies {
    pub fn new() -> Self {
        Self(std::array::from_fn(|_| Tally::default()))
    }

    /// Whether this call of the function goes untimed.
    #[inline]
    pub fn skips(&self, name: &'static str) -> bool {
        let is_brief = |tally: &&Tally| tally.streak.load(Relaxed) >= PROOF;
        self.of(name).filter(is_brief).is_some_and(|tally| {
            let turn = tally.turn.load(Relaxed) + 1;
            tally.turn.store(turn % STRIDE, Relaxed);
            turn < STRIDE
        })
    }

    /// A call has gone untimed to its end.
    #[inline]
    pub fn count(&self, name: &'static str) {
        self.slot(name).untimed.fetch_add(1, Relaxed);
    }

    /// A call that neither sent nor waited has taken `time`.
    pub fn note(&self, name: &'static str, time: Nanos) {
        _ = (self.slot(name).name).compare_exchange(0, name.as_ptr().addr(), Relaxed, Relaxed);
        let Some(tally) = self.of(name) else { return };
        let streak = tally.streak.load(Relaxed) + 1;
        if streak >= PROOF {
            tally.samples.fetch_add(1, Relaxed);
            tally.sampled.fetch_add(time, Relaxed);
        }
        tally
            .streak
            .store(if time < BRIEF { streak } else { 0 }, Relaxed);
    }

    /// The function's untimed calls, if it has any, and their time at the mean of the sample.
    pub fn total(&self, name: &'static str) -> Option<(u64, Nanos)> {
        let tally = self.of(name)?;
        let mean = tally
            .sampled
            .load(Relaxed)
            .checked_div(tally.samples.load(Relaxed))?;
        let calls = tally.untimed.load(Relaxed);
        (calls > 0).then_some((calls, calls * mean))
    }

    #[inline]
    fn of(&self, name: &'static str) -> Option<&Tally> {
        Some(self.slot(name)).filter(|tally| tally.name.load(Relaxed) == name.as_ptr().addr())
    }

    #[inline]
    fn slot(&self, name: &'static str) -> &Tally {
        let hash = (name.as_ptr().addr() as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        &self.0[(hash >> (u64::BITS - SLOTS.ilog2())) as usize]
    }
}

#[test]
fn a_function_is_sampled_only_for_as_long_as_its_calls_are_brief() {
    static NAME: &str = "MPI_Put";
    let (tallies, mut timed) = (Tallies::new(), 0);
    let mut call = |time| match tallies.skips(NAME) {
        true => tallies.count(NAME),
        false => {
            tallies.note(NAME, time);
            timed += 1;
        }
    };
    (0..PROOF + 10 * STRIDE).for_each(|_| call(100));
    assert_eq!(tallies.total(NAME), Some((600, 600 * 100)));
    (0..1000).for_each(|_| call(BRIEF));
    assert_eq!(timed, PROOF + 10 + 1000 - 60);
}
