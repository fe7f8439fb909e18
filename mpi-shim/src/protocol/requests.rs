//! The table of operations in progress.

use std::collections::VecDeque;

use super::matching::Position;
use crate::base::{Envelope, LentMut, Outcome, RequestId, WorldRank};
use crate::mapping::TransferId;

/// A receive, or a send that waits for its receive, which nothing has matched.
#[derive(Clone, Copy, Debug)]
pub struct Unmatched {
    /// What cancels it.
    pub request: RequestId,
    /// The envelope that it was started with.
    pub envelope: Envelope,
    /// Whether it is a receive.
    pub is_receive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A receive that no message has matched.
    Posted,
    /// A tagged send that can be withdrawn while this transfer is its unanswered offer.
    Offered(TransferId),
    /// A send to this rank, which waits there among the unexpected messages.
    Looped(Position),
    Running,
    Complete,
    Free,
}

/// What becomes of a request when it completes.
#[derive(Clone, Copy, Debug)]
pub enum After {
    Keep,
    Forget,
    /// The callback with this number runs.
    Call(u32),
    /// It is the payload of the oldest active message from this peer.
    RunActive(WorldRank),
}

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub state: State,
    pub after: After,
    pub envelope: Envelope,
    /// A receive's buffer.
    pub sink: LentMut<'static>,
    pub outcome: Outcome,
}

#[derive(Default)]
pub struct Requests {
    slots: Vec<Slot>,
    /// The slots that are not in use. A slab would move each slot in and out whole.
    free: Vec<RequestId>,
    /// What is left to do for requests that have completed and are gone.
    pub due: VecDeque<(After, Outcome)>,
}

impl Requests {
    /// A request that is under way.
    pub fn start(&mut self) -> RequestId {
        self.insert(State::Running, Envelope::default(), LentMut::EMPTY)
    }

    #[inline(always)]
    pub fn insert(
        &mut self,
        state: State,
        envelope: Envelope,
        sink: LentMut<'static>,
    ) -> RequestId {
        let request = self.free.pop().unwrap_or_else(|| self.grow());
        *self.slot(request) = Slot {
            state,
            after: After::Keep,
            envelope,
            sink,
            outcome: Outcome::default(),
        };
        request
    }

    #[cold]
    fn grow(&mut self) -> RequestId {
        self.slots.push(Slot {
            state: State::Free,
            after: After::Keep,
            envelope: Envelope::default(),
            sink: LentMut::EMPTY,
            outcome: Outcome::default(),
        });
        RequestId(self.slots.len() as u32 - 1)
    }

    #[inline(always)]
    pub fn slot(&mut self, request: RequestId) -> &mut Slot {
        &mut self.slots[request.0 as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = (RequestId, &Slot)> {
        (0..).map(RequestId).zip(&self.slots)
    }

    #[inline(always)]
    pub fn complete(&mut self, request: RequestId) {
        let slot = self.slot(request);
        slot.state = State::Complete;
        if !matches!(slot.after, After::Keep) {
            self.retire(request);
        }
    }

    pub fn complete_as_cancelled(&mut self, request: RequestId) {
        self.slot(request).outcome = Outcome::cancelled();
        self.complete(request);
    }

    #[inline(never)]
    fn retire(&mut self, request: RequestId) {
        let after = self.slot(request).after;
        if let (Some(outcome), After::Call(_) | After::RunActive(_)) = (self.take(request), after) {
            self.due.push_back((after, outcome));
        }
    }

    /// A complete request's outcome; the request stays.
    #[inline(always)]
    pub fn peek(&self, request: RequestId) -> Option<Outcome> {
        if request == RequestId::COMPLETE {
            return Some(Outcome::default());
        }
        let slot = &self.slots[request.0 as usize];
        matches!(slot.state, State::Complete).then_some(slot.outcome)
    }

    /// A complete request's outcome; the request is then gone.
    #[inline(always)]
    pub fn take(&mut self, request: RequestId) -> Option<Outcome> {
        let outcome = self.peek(request)?;
        if request != RequestId::COMPLETE {
            self.slot(request).state = State::Free;
            self.free.push(request);
        }
        Some(outcome)
    }
}
