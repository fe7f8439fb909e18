//! Operations in progress, and completing one of them.
#![forbid(unsafe_code)]

mod exchange;
mod generalized;
mod several;
mod task;

pub use generalized::{Callbacks, Completer};
pub use several::{Found, Requests};

use crate::comm::Process;
use crate::engine::{self, Core};
use crate::error::{Class, Error, Result};
use crate::types::{Rank, Status, Tag};

/// An operation that needs more than the engine's request: one that packs, a collective, a
/// one-sided transfer or the application's own.
pub trait Operation: Send {
    /// Whether it is complete. Runs under the engine's lock, and is not asked again after a yes.
    fn is_complete(&mut self, core: &mut Core) -> bool;

    /// How it ended. Runs outside the lock once it is complete, perhaps more than once.
    fn status(&mut self, status: &mut Status) -> Result<()>;

    /// Asks it to end early. It must still complete.
    fn cancel(&mut self, _process: &Process) -> Result<()> {
        Ok(())
    }

    /// Gives up the handle. If the operation is not complete, it goes on by itself.
    fn free(self: Box<Self>, _process: &Process) -> Result<()> {
        Ok(())
    }
}

/// `MPI_Request`. End it by completing it or with [`Request::free`]: dropping one that is in
/// progress leaks what it holds.
pub struct Request(State);

/// A tag of its own is quicker to test than one hidden in a field.
#[repr(u8)]
enum State {
    /// Its completion has been reported, or it has not been started.
    Inactive,
    /// A contiguous send, which may be [`engine::RequestId::COMPLETE`].
    Sending(engine::RequestId),
    /// A contiguous receive. If `source` is [`Rank::ANY`], ranks are world ranks.
    Receiving {
        id: engine::RequestId,
        source: Rank,
    },
    Complete {
        truncated: bool,
        status: Status,
    },
    Custom {
        is_complete: bool,
        operation: Box<dyn Operation>,
    },
    Persistent(Box<Persistent>),
}

struct Persistent {
    /// The latest operation, which is never persistent itself.
    current: Request,
    start: Box<dyn FnMut() -> Result<Request> + Send>,
}

impl Request {
    /// A request that is complete already.
    #[inline]
    pub fn complete(status: Status) -> Self {
        Self(State::Complete {
            status,
            truncated: false,
        })
    }

    /// A send that was complete when it was started.
    #[inline]
    pub fn finished_send() -> Self {
        Self::sending(engine::RequestId::COMPLETE)
    }

    /// Whether it is like [`Request::finished_send`]. Such a request holds nothing.
    #[inline]
    pub fn is_finished_send(&self) -> bool {
        matches!(self.0, State::Sending(engine::RequestId::COMPLETE))
    }

    /// The request of `operation`.
    pub fn custom(operation: impl Operation + 'static) -> Self {
        Self(State::Custom {
            operation: Box::new(operation),
            is_complete: false,
        })
    }

    #[inline]
    pub(crate) fn sending(id: engine::RequestId) -> Self {
        Self(State::Sending(id))
    }

    #[inline]
    pub(crate) fn receiving(id: engine::RequestId, source: Rank) -> Self {
        Self(State::Receiving { id, source })
    }

    /// An inactive request, each of whose operations is made by `start`.
    pub(crate) fn persistent(start: impl FnMut() -> Result<Self> + Send + 'static) -> Self {
        let (current, start) = (Self(State::Inactive), Box::new(start));
        Self(State::Persistent(Box::new(Persistent { current, start })))
    }

    /// Whether it outlives its completion, and can be started again.
    #[inline]
    pub fn is_persistent(&self) -> bool {
        matches!(self.0, State::Persistent(_))
    }

    /// Whether it has a completion still to report.
    #[inline]
    pub fn is_active(&self) -> bool {
        match &self.0 {
            State::Inactive => false,
            State::Persistent(persistent) => !matches!(persistent.current.0, State::Inactive),
            _ => true,
        }
    }

    /// The state of the operation itself, which a persistent request holds.
    #[inline]
    fn current(&mut self) -> &mut State {
        match self.0 {
            State::Persistent(ref mut persistent) => &mut persistent.current.0,
            ref mut state => state,
        }
    }

    /// Whether it is complete or inactive.
    #[inline(always)]
    fn check(&mut self, core: &mut Core) -> bool {
        let State::Receiving { id, source } = self.0 else {
            return self.check_other(core);
        };
        let Some(end) = core.take(id) else {
            return false;
        };
        self.0
            .settle(Status::of_receive(end, source), end.truncated);
        true
    }

    fn check_other(&mut self, core: &mut Core) -> bool {
        match &mut self.0 {
            State::Sending(id) => {
                let end = core.take(*id);
                end.map(|end| self.0.settle(Status::of_send(end), false))
                    .is_some()
            }
            State::Custom {
                operation,
                is_complete,
            } => {
                *is_complete = *is_complete || operation.is_complete(core);
                *is_complete
            }
            State::Persistent(persistent) => persistent.current.check(core),
            _ => true,
        }
    }

    /// Reports how a request that `check` accepted has ended, and makes it inactive.
    #[inline(always)]
    fn retire(&mut self, process: &Process, into: &mut Status) -> Result<()> {
        let State::Complete {
            status,
            truncated: false,
        } = self.0
        else {
            return self.retire_other(process, into);
        };
        *into = status;
        // The state owns nothing, so this spares a call to the drop glue.
        std::mem::forget(std::mem::replace(&mut self.0, State::Inactive));
        Ok(())
    }

    fn retire_other(&mut self, process: &Process, status: &mut Status) -> Result<()> {
        let state = self.current();
        let outcome = state.report(status);
        match std::mem::replace(state, State::Inactive) {
            State::Custom { operation, .. } => outcome.and(operation.free(process)),
            _ => outcome,
        }
    }

    /// `MPI_Wait`. The status is set even if the message was truncated.
    #[inline]
    pub fn wait(&mut self, process: &Process, status: &mut Status) -> Result<()> {
        if !self.is_finished_send() {
            process
                .engine()
                .wait_until(|core| self.check(core).then_some(()))?;
        }
        self.retire(process, status)
    }

    /// `MPI_Test`: as [`Request::wait`], or `None` if that would have to wait.
    #[inline]
    pub fn test(&mut self, process: &Process, status: &mut Status) -> Option<Result<()>> {
        Some(
            self.poll(process)?
                .and_then(|()| self.retire(process, status)),
        )
    }

    /// `MPI_Request_get_status`: as [`Request::test`], but the request stays active.
    pub fn peek(&mut self, process: &Process, status: &mut Status) -> Option<Result<()>> {
        Some(
            self.poll(process)?
                .and_then(|()| self.current().report(status)),
        )
    }

    #[inline]
    fn poll(&mut self, process: &Process) -> Option<Result<()>> {
        let polled = process.engine().poll(|core| self.check(core).then_some(()));
        polled.map_err(Error::from).transpose()
    }

    /// `MPI_Cancel`. The request must still be completed or freed.
    pub fn cancel(&mut self, process: &Process) -> Result<()> {
        // Another thread may be waiting for the request, and gives up its id only under the lock.
        let mut core = process.engine().lock();
        match self.current() {
            State::Sending(id) | State::Receiving { id, .. } => core.cancel(*id),
            State::Custom { operation, .. } => {
                drop(core);
                operation.cancel(process)?
            }
            State::Inactive => return Err(Error::new(Class::Request, "the request is not active")),
            State::Complete { .. } | State::Persistent(_) => {}
        }
        Ok(())
    }

    /// `MPI_Start`.
    pub fn start(&mut self, _process: &Process) -> Result<()> {
        let is_active = self.is_active();
        match &mut self.0 {
            State::Persistent(persistent) if !is_active => {
                persistent.current = (persistent.start)()?;
                Ok(())
            }
            State::Persistent(_) => {
                Err(Error::new(Class::Request, "the request is already active"))
            }
            _ => Err(Error::new(Class::Request, "the request is not persistent")),
        }
    }

    /// `MPI_Request_free`. The operation goes on.
    pub fn free(self, process: &Process) -> Result<()> {
        match self.0 {
            State::Sending(engine::RequestId::COMPLETE)
            | State::Inactive
            | State::Complete { .. } => {}
            State::Sending(id) | State::Receiving { id, .. } => process.engine().lock().detach(id),
            State::Custom { operation, .. } => operation.free(process)?,
            State::Persistent(persistent) => persistent.current.free(process)?,
        }
        Ok(())
    }
}

impl State {
    /// Replaces a state that owns nothing.
    #[inline]
    fn settle(&mut self, status: Status, truncated: bool) {
        std::mem::forget(std::mem::replace(
            self,
            Self::Complete { status, truncated },
        ));
    }

    #[inline]
    fn report(&mut self, into: &mut Status) -> Result<()> {
        *into = Status::EMPTY;
        match self {
            Self::Complete { status, truncated } => status.deliver(*truncated, into),
            Self::Custom { operation, .. } => operation.status(into),
            _ => Ok(()),
        }
    }
}

impl Status {
    #[inline]
    pub(crate) fn of_send(end: engine::Outcome) -> Self {
        Self {
            cancelled: end.cancelled,
            ..Self::EMPTY
        }
    }

    /// The status of a receive from `source`, or from a world rank if that is [`Rank::ANY`].
    #[inline]
    pub(crate) fn of_receive(end: engine::Outcome, source: Rank) -> Self {
        if end.cancelled {
            return Self::of_send(end);
        }
        Self {
            source: if source == Rank::ANY {
                Rank(end.source.0 as i32)
            } else {
                source
            },
            tag: Tag(end.tag.0 as i32),
            bytes: end.len,
            cancelled: false,
        }
    }

    /// Stores this status, and fails if its message was truncated.
    #[inline]
    pub(crate) fn deliver(self, truncated: bool, into: &mut Self) -> Result<()> {
        *into = self;
        if truncated {
            Err(into.truncation())
        } else {
            Ok(())
        }
    }

    #[cold]
    fn truncation(&self) -> Error {
        let Self {
            source, tag, bytes, ..
        } = self;
        let message = format!(
            "the message from rank {source} with tag {tag} is longer than its buffer of {bytes} bytes"
        );
        Error::new(Class::Truncate, message)
    }
}
