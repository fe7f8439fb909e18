//! Explains a send queue that does not move. No card tells the sender that its peer has no receive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::CqCore;
use crate::ledger::WorkQueue;
use crate::{Capability, QpState};

/// The time between two looks at the send queues.
pub(super) const PERIOD: Duration = Duration::from_secs(1);
/// How many looks in a row must find the same request. That is longer than any message takes.
const LOOKS: u32 = 3;
/// The `rnr_retry` that means for ever.
const FOR_EVER: u8 = 7;

pub(super) struct Stalls {
    last_look: Instant,
    /// For each send queue that owed a completion: for which request, and at how many looks.
    suspects: FxHashMap<u64, (u64, u32)>,
    has_reported: bool,
}

impl Stalls {
    pub fn new() -> Self {
        Self {
            last_look: Instant::now(),
            suspects: FxHashMap::default(),
            has_reported: false,
        }
    }

    /// Reports the first stall of `cq`, which has just been found empty.
    pub fn look(&mut self, cq: &CqCore) {
        if self.has_reported || self.last_look.elapsed() < PERIOD {
            return;
        }
        self.last_look = Instant::now();
        let earlier = std::mem::take(&mut self.suspects);
        for queue in cq.queues() {
            let Some((sequence, _)) = queue.ledger.lock().oldest_send() else {
                continue;
            };
            let same = earlier.get(&queue.id).filter(|seen| seen.0 == sequence);
            let looks = same.map_or(0, |seen| seen.1) + 1;
            self.suspects.insert(queue.id, (sequence, looks));
            if let Some(stall) = (looks >= LOOKS).then(|| describe(&queue)).flatten() {
                self.has_reported = true;
                return runtime::error!("{}: after seconds, {stall}", cq.device().name());
            }
        }
    }
}

/// Why a wait on `cq` may have come to nothing.
pub(super) fn explain(cq: &CqCore) -> Option<String> {
    cq.queues().iter().find_map(describe)
}

fn describe(queue: &Arc<WorkQueue>) -> Option<String> {
    let (_, request) = queue.ledger.lock().oldest_send()?;
    let qp = queue.owner.upgrade()?;
    let now = qp.query().ok()?;
    let retries = qp.pd.device().supports(Capability::RnrRetry) && now.rnr_retry == FOR_EVER;
    let (opcode, id, number) = (request.opcode, request.id, qp.number);
    (retries && now.qp_state == QpState::RTS).then(|| {
        format!(
            "the {opcode} with id {id} on queue pair {number} has not completed: the peer may have \
             no receive posted (RNR), and `rnr_retry` 7 retries for ever"
        )
    })
}
