//! Explains a send queue that does not move. No card tells the sender that its peer has no receive.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::CqCore;
use crate::ledger::WorkQueue;
use crate::sync::lock;
use crate::{Capability, QpState};

/// The time between two looks at the send queues.
pub(super) const PERIOD: Duration = Duration::from_secs(1);
/// How many looks in a row must find the same request. That is longer than any message takes.
const LOOKS: u32 = 3;
/// The `rnr_retry` that means for ever.
const FOR_EVER: u8 = 7;

pub(super) struct Stalls {
    last_look: Instant,
    has_reported: bool,
}

impl Stalls {
    pub fn new() -> Self {
        Self {
            last_look: Instant::now(),
            has_reported: false,
        }
    }

    /// Reports the first stall of `cq`, which has just been found empty.
    pub fn look(&mut self, cq: &CqCore) {
        if self.has_reported || self.last_look.elapsed() < PERIOD {
            return;
        }
        self.last_look = Instant::now();
        // This allocates nothing, and passes over a queue that is being posted to.
        let is_stalled = |queue: &&Arc<WorkQueue>| {
            let ledger = queue.ledger.try_lock();
            ledger.is_some_and(|mut ledger| ledger.count_look() == LOOKS)
        };
        let members = lock(&cq.members);
        let stalled = members.queues.values().filter(is_stalled).last().cloned();
        drop(members);
        if let Some(stall) = stalled.as_ref().and_then(describe) {
            self.has_reported = true;
            runtime::error!("{}: after seconds, {stall}", cq.device().name());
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
