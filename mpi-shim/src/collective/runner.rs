//! Carrying out the steps of a collective, and the task that does so for a non-blocking one.
#![forbid(unsafe_code)]

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::chunk::Chunk;
use super::reducer::Reducer;
use crate::comm::{Call, Lease};
use crate::datatype::HeldBuffer;
use crate::engine::{self, Core, Envelope, SendMode, Task};
use crate::error::{Class, Error, Result};
use crate::staging::Staging;
use crate::types::Status;

/// One action of a collective.
pub(super) enum Step {
    Send(Envelope, Chunk),
    Receive(Envelope, Chunk),
    WaitForReceives,
    WaitForAll,
    Reach(Call),
    Copy { from: Chunk, to: Chunk },
    Reduce { input: Chunk, inout: Chunk },
    Pack(HeldBuffer, Chunk),
    Unpack(HeldBuffer, Chunk),
}

/// What a collective has in flight, and how it has gone so far.
pub(super) struct Runner {
    pub reducer: Reducer,
    /// Whether a block may be shorter than its room. Other libraries let that pass where blocks
    /// vary and are not sent on, and programs rely on it.
    pub allows_short: bool,
    /// The first thing that went wrong. The collective goes on, so that no other rank hangs, but
    /// what it passes on is empty, so that none takes bad data for a result.
    pub error: Option<Error>,
    /// Whether a peer has turned out to be in another call. No more transfers are started then.
    is_abandoned: bool,
    sends: SmallVec<[engine::RequestId; 16]>,
    receives: SmallVec<[(engine::RequestId, Chunk); 8]>,
}

impl Runner {
    #[inline(always)]
    pub fn new() -> Self {
        let (sends, receives) = (SmallVec::new(), SmallVec::new());
        Self {
            reducer: Reducer::NONE,
            allows_short: false,
            error: None,
            is_abandoned: false,
            sends,
            receives,
        }
    }

    /// Whether the engine holds none of its chunks.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty()
    }

    #[inline]
    pub fn start_send(&mut self, core: &mut Core, to: Envelope, data: Chunk) {
        let data = match self.error {
            Some(_) if self.is_abandoned => return,
            Some(_) if !self.allows_short => Chunk::EMPTY,
            _ => data,
        };
        let id = core.isend(to, data.0.into(), SendMode::Standard);
        if id != engine::RequestId::COMPLETE {
            self.sends.push(id);
        }
    }

    #[inline]
    pub fn start_receive(&mut self, core: &mut Core, from: Envelope, room: Chunk) {
        if self.is_abandoned {
            return self.abandon(room);
        }
        let id = core.irecv(from, room.0);
        self.receives.push((id, room));
    }

    /// Whether every receive has completed.
    #[inline]
    pub fn has_received(&mut self, core: &mut Core) -> bool {
        while let Some(&(id, room)) = self.receives.last() {
            let Some(end) = core.take(id) else {
                return false;
            };
            self.receives.pop();
            self.received(end, room);
        }
        true
    }

    /// Whether every send and receive has completed.
    #[inline]
    pub fn has_finished(&mut self, core: &mut Core) -> bool {
        while let Some(end) = self.sends.last().and_then(|&id| core.take(id)) {
            self.sends.pop();
            if end.cancelled {
                self.abandon(Chunk::EMPTY);
            }
        }
        self.sends.is_empty() && self.has_received(core)
    }

    /// Notes how the receive into `room` has ended.
    #[inline]
    pub fn received(&mut self, end: engine::Outcome, room: Chunk) {
        match end.cancelled {
            true => self.abandon(room),
            false => self.arrived(end.len, end.truncated, room),
        }
    }

    /// Does without a transfer that its peer will never make.
    #[cold]
    fn abandon(&mut self, room: Chunk) {
        if !self.allows_short {
            room.0.clear();
        }
        self.is_abandoned = true;
        let message = "the ranks disagree on a collective: another rank has made a different call \
                       in its place, or has given it another root or other counts";
        self.error.get_or_insert(Error::new(Class::Count, message));
    }

    /// Notes that `len` bytes were stored in `room`.
    #[inline]
    fn arrived(&mut self, len: usize, truncated: bool, room: Chunk) {
        if truncated || len != room.len() {
            self.mismatch(len, truncated, room);
        }
    }

    #[cold]
    fn mismatch(&mut self, len: usize, truncated: bool, room: Chunk) {
        let (class, found) = match truncated {
            true => (Class::Truncate, "more".into()),
            false if self.allows_short => return,
            false => (Class::Count, format!("only {len}")),
        };
        // Later steps read all of the room.
        room.skip(len).0.clear();
        let message = format!(
            "the ranks disagree on a collective's counts: this one expected {} bytes and got {found}",
            room.len()
        );
        self.error.get_or_insert(Error::new(class, message));
    }

    #[inline]
    pub fn copy(&mut self, from: Chunk, to: Chunk) {
        let len = from.len().min(to.len());
        if from.start() != to.start() {
            to.0.store(from.0);
        }
        self.arrived(len, from.len() > len, to);
    }

    #[inline]
    pub fn reduce(&mut self, input: Chunk, inout: Chunk) {
        if let Err(error) = self.reducer.apply(input, inout) {
            self.error.get_or_insert(error);
        }
    }

    /// Does a step that needs no engine.
    pub fn work(&mut self, step: &Step) {
        match step {
            Step::Copy { from, to } => self.copy(*from, *to),
            Step::Reduce { input, inout } => self.reduce(*input, *inout),
            Step::Pack(buffer, packed) => buffer.get().gather(packed.0),
            Step::Unpack(buffer, packed) => buffer.get().scatter(packed.0.into()),
            _ => unreachable!("this step needs the engine"),
        }
    }

    /// Does `step`, unless it would have to wait.
    fn attempt(&mut self, core: &mut Core, step: &Step) -> bool {
        match *step {
            Step::Send(to, data) => self.start_send(core, to, data),
            Step::Receive(from, room) => self.start_receive(core, from, room),
            Step::WaitForReceives => return self.has_received(core),
            Step::WaitForAll => return self.has_finished(core),
            _ => self.work(step),
        }
        true
    }
}

/// A non-blocking collective, which any thread's progress advances.
pub(super) struct Recording {
    pub runner: Runner,
    pub steps: Vec<Step>,
    /// How many of them have been done.
    pub done: usize,
    /// Keeps the communicator's history, even if the communicator is freed first.
    pub context: Arc<Lease>,
    pub _scratch: Vec<Staging>,
    /// The owner of the chunks, if that is not the caller.
    pub _owner: Option<Box<dyn Any + Send>>,
    pub failure: Arc<OnceLock<Error>>,
}

impl Recording {
    /// What tells how it has ended.
    pub fn reporter(&self) -> impl FnMut(&mut Status) -> Result<()> + use<> {
        let failure = Arc::clone(&self.failure);
        move |_| failure.get().cloned().map_or(Ok(()), Err)
    }

    fn proceed(&mut self, core: &mut Core) -> bool {
        while let Some(step) = self.steps.get(self.done) {
            if let Step::Reach(call) = *step {
                self.context.history().note(call, false);
            } else if !self.runner.attempt(core, step) {
                return false;
            }
            self.done += 1;
        }
        // Dropping the application's function may panic too, so it is done where that is caught.
        self.runner.reducer = Reducer::NONE;
        if let Some(error) = self.runner.error.take() {
            self.failure.get_or_init(|| error);
        }
        true
    }
}

impl Task for Recording {
    fn advance(&mut self, core: &mut Core) -> bool {
        catch_unwind(AssertUnwindSafe(|| self.proceed(core))).unwrap_or_else(|_| {
            let error = engine::Failure::Handler("a reduction panicked".into());
            self.failure.get_or_init(|| error.clone().into());
            core.fail(error);
            true
        })
    }

    fn runs_in_background(&self) -> bool {
        matches!(self.runner.reducer, Reducer::Kernel { .. })
    }
}
