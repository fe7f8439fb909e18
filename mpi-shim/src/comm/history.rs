//! How far a rank has come in a communicator's collectives.
//!
//! All ranks call them in one order, so each call has the same number everywhere. A rank records
//! its calls with plain stores, and they are read only once some rank has waited for long.
#![forbid(unsafe_code)]

use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::{Pod, Zeroable, cast};
use rustc_hash::FxHashMap;

use crate::base::locked;

/// One rank's call of a collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C, align(8))]
pub(crate) struct Call {
    pub sequence: u32,
    /// A hash of the arguments that must be the same on every rank.
    pub signature: u16,
    /// [`Call::FINISHED`]; or *n* while it has started every transfer of its first *n* rounds and
    /// no other; or else 0. Only collectives whose blocks vary count rounds.
    pub stage: u16,
}

impl Call {
    pub const FINISHED: u16 = u16::MAX;

    /// Whether it will never start a transfer that the same call of another rank is waiting for.
    fn has_passed(self, waiter: Self) -> bool {
        self.stage == Self::FINISHED
            || self.signature != waiter.signature
            || (1..=self.stage).contains(&waiter.stage)
    }
}

/// One rank's calls on one communicator.
pub(crate) struct History {
    /// The latest call. A non-blocking one is shown as finished here.
    latest: AtomicU64,
    /// The non-blocking calls that have not finished, by their numbers.
    overlapping: Mutex<FxHashMap<u32, Call>>,
}

impl Default for History {
    fn default() -> Self {
        let history = Self {
            latest: AtomicU64::new(0),
            overlapping: Mutex::default(),
        };
        history.finish_up_to(0);
        history
    }
}

impl History {
    #[inline]
    fn latest(&self) -> Call {
        cast(self.latest.load(Acquire))
    }

    #[inline]
    fn finish_up_to(&self, sequence: u32) {
        let call = Call {
            sequence,
            signature: 0,
            stage: Call::FINISHED,
        };
        self.latest.store(cast(call), Release);
    }

    /// Numbers a new call.
    #[inline]
    pub fn begin(&self, signature: u16, is_blocking: bool) -> Call {
        let call = Call {
            sequence: self.latest().sequence.wrapping_add(1),
            signature,
            stage: 0,
        };
        self.note(call, is_blocking);
        if !is_blocking {
            self.finish_up_to(call.sequence);
        }
        call
    }

    /// Records the stage that a call has reached.
    #[inline]
    pub fn note(&self, call: Call, is_blocking: bool) {
        match is_blocking {
            true => self.latest.store(cast(call), Release),
            false => self.note_overlapping(call),
        }
    }

    fn note_overlapping(&self, call: Call) {
        let mut overlapping = locked(&self.overlapping);
        match call.stage {
            Call::FINISHED => overlapping.remove(&call.sequence),
            _ => overlapping.insert(call.sequence, call),
        };
    }

    /// Takes back the latest call, which has sent nothing.
    #[cold]
    pub fn retract(&self, call: Call) {
        self.finish_up_to(call.sequence.wrapping_sub(1));
        locked(&self.overlapping).remove(&call.sequence);
    }

    /// The calls that have not finished, latest first.
    pub fn running(&self) -> Vec<Call> {
        let latest = self.latest();
        let blocking = Some(latest).filter(|call| call.stage != Call::FINISHED);
        let mut calls: Vec<_> = locked(&self.overlapping)
            .values()
            .copied()
            .chain(blocking)
            .collect();
        calls.sort_unstable_by_key(|call| latest.sequence.wrapping_sub(call.sequence));
        calls
    }

    /// Whether this rank will never start a transfer that another rank's call is waiting for.
    pub fn has_passed(&self, waiter: Call) -> bool {
        let latest = self.latest();
        let lead = latest.sequence.wrapping_sub(waiter.sequence).cast_signed();
        match locked(&self.overlapping).get(&waiter.sequence) {
            Some(call) => call.has_passed(waiter),
            None => lead > 0 || (lead == 0 && latest.has_passed(waiter)),
        }
    }
}
