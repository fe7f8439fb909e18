//! How operations reach one rank's part of a window. Each mapping is a [`Route`].

pub(super) mod mapped;
pub(super) mod message;
pub(super) mod native;
pub(super) mod remote;
pub(super) mod server;

use super::protocol::Sequence;
use super::span::Span;
use super::update::Update;
use super::{Hints, Lock};
use crate::Result;
use crate::engine::{Core, Engine, Ticket};

/// How far operations must have come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Completion {
    /// Their buffers are free again, and their results have come.
    Local,
    /// They have taken effect at the target too.
    Remote,
}

/// What must finish for a route's earlier operations to be complete.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    device: Option<Ticket>,
    message: Option<Sequence>,
}

/// A way to one target. Spans are equally long and not empty, and `target` is in range unless the
/// window is dynamic. Transfers only start: the spans of this process must be valid memory until
/// a later [`Route::flush`] has its outcome, or a wait has failed.
pub(super) trait Route: Send + Sync {
    unsafe fn put(&self, engine: &Engine, origin: Span, target: Span) -> Result<()>;

    unsafe fn get(&self, engine: &Engine, origin: Span, target: Span) -> Result<()>;

    unsafe fn update(
        &self,
        engine: &Engine,
        update: &Update,
        target: Span,
        hints: Hints,
    ) -> Result<()>;

    /// Waits for the target's epoch lock.
    fn lock(&self, engine: &Engine, lock: Lock) -> Result<()>;

    /// Starts to release it, once every operation is complete.
    fn unlock(&self, engine: &Engine, lock: Lock);

    /// Starts to complete the operations so far.
    fn flush(&self, core: &mut Core, completion: Completion) -> Mark;

    /// How they ended, once they have.
    fn outcome(&self, core: &mut Core, mark: Mark) -> Option<Result<()>>;

    /// Completes the operations so far.
    fn complete(&self, engine: &Engine, completion: Completion) -> Result<()> {
        let mut core = engine.lock();
        let mark = self.flush(&mut core, completion);
        if let Some(outcome) = self.outcome(&mut core, mark) {
            return outcome;
        }
        drop(core);
        engine.wait_until(|core| self.outcome(core, mark))?
    }
}
