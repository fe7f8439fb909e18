//! Carrying out the steps of a collective, and the task that does so for a non-blocking one.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::reducer::Reducer;
use super::span::Span;
use crate::comm::{Call, Lease};
use crate::engine::{self, Core, Engine, Envelope, SendMode, Task};
use crate::raw::{Buffer, Layout, Operation, Process, Request};
use crate::staging::Staging;
use crate::{Class, Error, Result, Status};

/// One action of a collective.
pub(super) enum Step {
    Send(Envelope, Span),
    Receive(Envelope, Span),
    WaitForReceives,
    WaitForAll,
    Reach(Call),
    Copy { from: Span, to: Span },
    Reduce { input: Span, inout: Span },
    Pack(Scattered),
    Unpack(Scattered),
}

/// A buffer with gaps, and its packed form.
pub(super) struct Scattered {
    address: *mut u8,
    layout: Layout,
    packed: Span,
}

// SAFETY: the buffer is the collective's, on whichever thread advances it.
unsafe impl Send for Scattered {}

impl Scattered {
    /// # Safety
    /// The buffer stays valid until the collective ends, and `packed` is as long as its data.
    pub unsafe fn new(buffer: Buffer<'_>, packed: Span) -> Self {
        Self {
            address: buffer.address,
            layout: buffer.datatype.layout().clone(),
            packed,
        }
    }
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
    receives: SmallVec<[(engine::RequestId, Span); 8]>,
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

    /// Whether the engine holds none of its spans.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.sends.is_empty() && self.receives.is_empty()
    }

    #[inline]
    pub fn start_send(&mut self, core: &mut Core, to: Envelope, data: Span) {
        let data = match self.error {
            Some(_) if self.is_abandoned => return,
            Some(_) if !self.allows_short => Span::EMPTY,
            _ => data,
        };
        let id = core.isend(to, data.lent().into(), SendMode::Standard);
        if id != engine::RequestId::COMPLETE {
            self.sends.push(id);
        }
    }

    #[inline]
    pub fn start_receive(&mut self, core: &mut Core, from: Envelope, room: Span) {
        if self.is_abandoned {
            return self.abandon(room);
        }
        let id = core.irecv(from, room.lent());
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
                self.abandon(Span::EMPTY);
            }
        }
        self.sends.is_empty() && self.has_received(core)
    }

    /// Notes how the receive into `room` has ended.
    #[inline]
    pub fn received(&mut self, end: engine::Outcome, room: Span) {
        match end.cancelled {
            true => self.abandon(room),
            false => self.arrived(end.len, end.truncated, room),
        }
    }

    /// Does without a transfer that its peer will never make.
    #[cold]
    fn abandon(&mut self, room: Span) {
        if !self.allows_short {
            clear(room);
        }
        self.is_abandoned = true;
        let message = "the ranks disagree on a collective: another rank has made a different call \
                       in its place, or has given it another root or other counts";
        self.error.get_or_insert(Error::new(Class::Count, message));
    }

    /// Notes that `len` bytes were stored in `room`.
    #[inline]
    fn arrived(&mut self, len: usize, truncated: bool, room: Span) {
        if truncated || len != room.len() {
            self.mismatch(len, truncated, room);
        }
    }

    #[cold]
    fn mismatch(&mut self, len: usize, truncated: bool, room: Span) {
        let (class, found) = match truncated {
            true => (Class::Truncate, "more".into()),
            false if self.allows_short => return,
            false => (Class::Count, format!("only {len}")),
        };
        clear(room.skip(len));
        let message = format!(
            "the ranks disagree on a collective's counts: this one expected {} bytes and got {found}",
            room.len()
        );
        self.error.get_or_insert(Error::new(class, message));
    }

    #[inline]
    pub fn copy(&mut self, from: Span, to: Span) {
        let len = from.len().min(to.len());
        if len > 0 && from.start() != to.start() {
            // SAFETY: both spans have that many bytes.
            unsafe { std::ptr::copy(from.start(), to.start(), len) };
        }
        self.arrived(len, from.len() > len, to);
    }

    #[inline]
    pub fn reduce(&mut self, input: Span, inout: Span) {
        if let Err(error) = self.reducer.apply(input, inout) {
            self.error.get_or_insert(error);
        }
    }

    /// Does a step that needs no engine.
    pub fn work(&mut self, step: &Step) {
        // SAFETY: `Scattered::new` was promised both sides.
        unsafe {
            match step {
                Step::Copy { from, to } => self.copy(*from, *to),
                Step::Reduce { input, inout } => self.reduce(*input, *inout),
                Step::Pack(it) => it
                    .layout
                    .pack(it.address, 0, it.packed.start(), it.packed.len()),
                Step::Unpack(it) => {
                    it.layout
                        .unpack(it.address, 0, it.packed.start(), it.packed.len())
                }
                _ => unreachable!("this step needs the engine"),
            }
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

/// Initializes a room that nothing has filled, since later steps read all of it.
fn clear(room: Span) {
    // SAFETY: a room is writable.
    unsafe { room.start().write_bytes(0, room.len()) };
}

/// A non-blocking collective, which any thread's progress advances.
pub(super) struct Recording {
    pub runner: Runner,
    /// The steps still to do, the next one last.
    pub steps: Vec<Step>,
    /// Keeps the communicator's history, even if the communicator is freed first.
    pub context: Arc<Lease>,
    pub _scratch: Vec<Staging>,
    /// The owner of the spans, if that is not the caller.
    pub _owner: Option<Box<dyn Any + Send>>,
    pub failure: Arc<OnceLock<Error>>,
}

impl Recording {
    pub fn spawn(self, engine: &Engine) -> Request {
        let failure = Arc::clone(&self.failure);
        let id = Some(engine.lock().spawn(Box::new(self)));
        Request::custom(Started { id, failure })
    }

    fn proceed(&mut self, core: &mut Core) -> bool {
        while let Some(step) = self.steps.last() {
            if let Step::Reach(call) = *step {
                self.context.history().note(call, false);
            } else if !self.runner.attempt(core, step) {
                return false;
            }
            self.steps.pop();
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

struct Started {
    /// `None` once the task has finished.
    id: Option<engine::RequestId>,
    failure: Arc<OnceLock<Error>>,
}

impl Operation for Started {
    fn is_complete(&mut self, core: &mut Core) -> bool {
        self.id = self.id.filter(|&id| core.take(id).is_none());
        self.id.is_none()
    }

    fn status(&mut self, _: &mut Status) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn free(self: Box<Self>, process: &Process) -> Result<()> {
        if let Some(id) = self.id {
            process.engine().lock().detach(id);
        }
        Ok(())
    }
}
