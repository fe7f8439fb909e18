//! The table of operations in progress, and the tasks and callbacks that wait on them.

use std::collections::VecDeque;

use slab::Slab;

use super::{Core, Envelope, Request, Status, Task, Unmatched, WorldRank};
use crate::mapping::{Header, Kind, TransferId};

type Callback = Box<dyn FnOnce(&mut Core, Status) + Send>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// A receive that no message has matched.
    Posted,
    /// A tagged send that can be withdrawn until a receive matches it.
    Offered(TransferId),
    /// The same, to this rank.
    Looped,
    Running,
    Complete,
}

/// What becomes of a request when it completes.
#[derive(Clone, Copy, Debug)]
pub(super) enum After {
    Keep,
    Forget,
    Call(u32),
    /// It is the payload of the oldest active message from this peer.
    RunActive(WorldRank),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Slot {
    pub state: State,
    pub after: After,
    pub envelope: Envelope,
    pub buffer: *mut u8,
    pub capacity: usize,
    pub status: Status,
}

#[derive(Default)]
pub(crate) struct Requests {
    slots: Vec<Slot>,
    /// The slots that are not in use. A slab would move each slot in and out whole.
    free: Vec<Request>,
    callbacks: Slab<Callback>,
    /// The callbacks of requests that have completed.
    due: VecDeque<(Callback, Status)>,
    tasks: Vec<(Box<dyn Task>, Request)>,
    /// The activity that tasks last saw: all of them, and those that run in the background.
    seen: [u64; 2],
}

impl Requests {
    /// A request that is under way.
    pub fn start(&mut self) -> Request {
        self.insert(State::Running, Envelope::default(), std::ptr::null_mut(), 0)
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        state: State,
        envelope: Envelope,
        buffer: *mut u8,
        capacity: usize,
    ) -> Request {
        let request = self.free.pop().unwrap_or_else(|| self.grow());
        *self.slot(request) = Slot {
            state,
            after: After::Keep,
            envelope,
            buffer,
            capacity,
            status: Status::default(),
        };
        request
    }

    #[cold]
    fn grow(&mut self) -> Request {
        self.slots.push(Slot {
            state: State::Complete,
            after: After::Keep,
            envelope: Envelope::default(),
            buffer: std::ptr::null_mut(),
            capacity: 0,
            status: Status::default(),
        });
        Request(self.slots.len() as u32 - 1)
    }

    #[inline]
    pub(super) fn slot(&mut self, request: Request) -> &mut Slot {
        &mut self.slots[request.0 as usize]
    }

    pub fn set_status(&mut self, request: Request, status: Status) {
        self.slot(request).status = status;
    }

    /// Remembers what it takes to cancel a send.
    pub fn note_offer(
        &mut self,
        request: Request,
        header: Header,
        peer: WorldRank,
        id: TransferId,
    ) {
        if header.kind == Kind::OFFER {
            let slot = self.slot(request);
            (slot.state, slot.envelope) = (
                State::Offered(id),
                Envelope {
                    peer,
                    context: header.context,
                    tag: header.tag,
                },
            );
        }
    }

    /// Whether a round of progress has anything to call.
    #[inline]
    pub(super) fn has_followers(&self) -> bool {
        !self.tasks.is_empty() || !self.due.is_empty()
    }

    /// Whether a callback waits for its request.
    pub(super) fn has_callbacks(&self) -> bool {
        !self.callbacks.is_empty()
    }

    pub(super) fn has_background_work(&self) -> bool {
        !self.due.is_empty() || self.tasks.iter().any(|(task, _)| task.runs_in_background())
    }
}

impl Core {
    #[inline(always)]
    pub(crate) fn complete(&mut self, request: Request) {
        let slot = self.requests.slot(request);
        slot.state = State::Complete;
        self.wire.activity += 1;
        if !matches!(slot.after, After::Keep) {
            self.retire(request);
        }
    }

    #[inline(never)]
    fn retire(&mut self, request: Request) {
        let Slot { after, status, .. } = *self.requests.slot(request);
        self.requests.free.push(request);
        match after {
            After::Keep | After::Forget => {}
            After::Call(index) => {
                let callback = self.requests.callbacks.remove(index as usize);
                self.requests.due.push_back((callback, status));
                self.wire.chores = true;
            }
            After::RunActive(peer) => self.on_active_payload(peer),
        }
    }

    /// The requests that could still be cancelled.
    pub fn unmatched(&self) -> Vec<Unmatched> {
        let describe = |(index, slot): (usize, &Slot)| {
            let is_receive = slot.state == State::Posted;
            (is_receive || matches!(slot.state, State::Offered(_))).then_some(Unmatched {
                request: Request(index as u32),
                envelope: slot.envelope,
                is_receive,
            })
        };
        let slots = self.requests.slots.iter().enumerate();
        slots.filter_map(describe).collect()
    }

    /// A complete request's status; the request stays.
    #[inline]
    pub fn peek(&self, request: Request) -> Option<Status> {
        if request == Request::COMPLETE {
            return Some(Status::default());
        }
        let slot = &self.requests.slots[request.0 as usize];
        matches!(slot.state, State::Complete).then_some(slot.status)
    }

    /// A complete request's status; the request is then gone.
    #[inline(always)]
    pub fn take(&mut self, request: Request) -> Option<Status> {
        let status = self.peek(request)?;
        if request != Request::COMPLETE {
            self.requests.free.push(request);
        }
        Some(status)
    }

    /// Lets a request finish by itself.
    pub fn detach(&mut self, request: Request) {
        if self.take(request).is_none() {
            self.requests.slot(request).after = After::Forget;
        }
    }

    /// As `detach`, and calls `then` once it is complete: at once if it is already, else during
    /// anyone's progress.
    pub fn detach_then(
        &mut self,
        request: Request,
        then: impl FnOnce(&mut Core, Status) + Send + 'static,
    ) {
        match self.take(request) {
            Some(status) => then(self, status),
            None => {
                let index = self.requests.callbacks.insert(Box::new(then));
                self.requests.slot(request).after = After::Call(index as u32);
            }
        }
    }

    /// Starts a task. The request completes once the task has finished and been dropped.
    pub fn spawn(&mut self, mut task: Box<dyn Task>) -> Request {
        if task.advance(self) {
            return Request::COMPLETE;
        }
        let request = self.requests.start();
        self.requests.tasks.push((task, request));
        self.wire.chores = true;
        request
    }

    /// Runs the callbacks that are due, and the tasks if anything has happened since they last ran.
    pub(super) fn run_followers(&mut self, in_background: bool) {
        while let Some((callback, status)) = self.requests.due.pop_front() {
            callback(self, status);
            self.wire.activity += 1;
        }
        let seen = &mut self.requests.seen[usize::from(in_background)..];
        if seen[0] == self.wire.activity {
            return;
        }
        seen.fill(self.wire.activity);
        // Tasks run oldest first, and may spawn others.
        let mut tasks = std::mem::take(&mut self.requests.tasks);
        tasks.retain_mut(|(task, request)| {
            let finished = (!in_background || task.runs_in_background()) && task.advance(self);
            if finished {
                // No one can see this before the task has been dropped, as the lock is held.
                self.complete(*request);
            }
            !finished
        });
        tasks.append(&mut self.requests.tasks);
        self.requests.tasks = tasks;
    }
}
