//! Ends the requests that SoftRoCE and Soft-iWARP accept in ERR and never flush.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::CqCore;
use crate::QpState;

/// The time between two looks at the queue pairs.
pub(super) const PERIOD: Duration = Duration::from_millis(200);
/// How many empty polls pass between two looks at the clock.
const POLLS: u32 = 256;

pub(super) struct Watchdog {
    polls_left: u32,
    last_look: Instant,
    /// The work queues that were in ERR and owed a completion at the last look, and how far they
    /// had got.
    suspects: FxHashMap<u64, u64>,
}

impl Watchdog {
    pub fn new() -> Self {
        Self {
            polls_left: POLLS,
            last_look: Instant::now(),
            suspects: FxHashMap::default(),
        }
    }

    /// Has the next tick read the clock.
    pub fn hurry(&mut self) {
        self.polls_left = 0;
    }

    /// Counts a poll that found `cq` empty.
    pub fn tick(&mut self, cq: &CqCore) {
        self.polls_left = self.polls_left.checked_sub(1).unwrap_or(POLLS);
        if self.polls_left == POLLS && self.last_look.elapsed() >= PERIOD {
            self.look(cq);
            self.last_look = Instant::now();
        }
    }

    /// First asks a stuck queue pair to flush again. If that has not helped by the next look,
    /// destroys it, since nothing less shows that the driver has let go of the memory.
    fn look(&mut self, cq: &CqCore) {
        let earlier = std::mem::take(&mut self.suspects);
        for queue in cq.queues() {
            let owed = queue.ledger.lock().owed();
            let Some((progress, qp)) = owed.zip(queue.owner.upgrade()) else {
                continue;
            };
            if !qp.query().is_ok_and(|now| now.qp_state == QpState::ERR) {
                continue;
            }
            self.suspects.insert(queue.id, progress);
            let outcome = match earlier.get(&queue.id) == Some(&progress) {
                true => qp.stop(),
                false => qp.set_error(),
            };
            outcome.unwrap_or_else(|error| log::warn!("{error}"));
        }
    }
}
