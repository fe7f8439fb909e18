//! Picks the scheme for each operation on one rank's part of a window.
//!
//! Locks, and accumulates of each kind of element, are atomic only with others that go the same
//! way. So the part's owner states the [`Rules`] once, and every origin follows them.

use settings::Rma;

use super::accumulate::Accumulate;
use super::atomics::suits_atomics;
use super::epoch::AccessCell;
use super::hints::Hints;
use super::lock::Lock;
use super::protocol::header::Sequence;
use super::protocol::origin::Completion;
use super::scheme::message::Message;
use super::scheme::native::Native;
use super::scheme::shared::Shared;
use super::shape::Shape;
use super::span::Transfer;
use crate::engine::{Core, Engine, Ticket};
use crate::error::Result;
use crate::op::Builtin;

/// Over a wire, blocks smaller than this on average travel faster packed into a message.
const WORTH_A_WORK_REQUEST: usize = 4 << 10;
/// A transfer to a dynamic window from this size on is worth a round trip to learn its key.
pub(super) const WORTH_A_LOOKUP: usize = 16 << 10;

bitflags::bitflags! {
    /// What the owner of a part lets origins do to it. All else goes by message.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub(super) struct Rules: u32 {
        /// It has one key for WRITE and READ.
        const EXPOSED = 1;
        /// Its larger attachments have a key each.
        const ATTACHED = 1 << 1;
        /// A work request is a copy by the origin's CPU, so a small one is cheap.
        const DIRECT = 1 << 2;
        /// The epoch lock is taken with a device's atomics.
        const DEVICE_LOCKS = 1 << 3;
        /// Origins accumulate with READ and WRITE, under the accumulate lock.
        const DEVICE_ACCUMULATES = 1 << 4;
        /// Accumulates of 64-bit integers are atomics, which take no lock.
        const ELEMENT_ATOMICS = 1 << 5;
        /// An origin that has mapped the part does all of that with its CPU's atomics instead.
        const CPU_ATOMICS = 1 << 6;
    }
}

/// What must finish for a route's earlier operations to be complete.
#[derive(Clone, Copy)]
pub(super) struct Flush {
    device: Option<Ticket>,
    message: Option<Sequence>,
}

/// The ways to one part. Operations only start: their memory is in use until a later
/// [`Route::flush`] has its outcome, or a wait has failed.
pub(super) struct Route {
    pub rules: Rules,
    /// The part's length, unless the window is dynamic.
    pub len: Option<usize>,
    /// `Some` if this process has mapped the part.
    pub shared: Option<Shared>,
    pub native: Native,
    pub message: Message,
}

impl Route {
    #[inline(always)]
    fn allows(&self, rule: Rules) -> bool {
        self.rules.contains(rule)
    }

    /// The mapping, if nothing at all goes another way.
    #[inline(always)]
    pub fn only_shared(&self) -> Option<&Shared> {
        self.shared
            .as_ref()
            .filter(|_| self.allows(Rules::CPU_ATOMICS))
    }

    /// Starts a put or a get, in an epoch of this `access`.
    #[inline(always)]
    pub fn transfer(
        &self,
        engine: &Engine,
        transfer: Transfer,
        target: Shape,
        access: &AccessCell,
    ) -> Result<()> {
        match &self.shared {
            Some(shared) => shared.transfer(engine, transfer, target),
            None if self.is_quicker_by_message(engine, target, access) => {
                self.check_range(target)?;
                self.message.transfer(engine, transfer, target)
            }
            None => self.transfer_remotely(engine, transfer, target),
        }
    }

    /// Within a host, memory that cannot be mapped needs its owner's CPU either way. In an epoch
    /// that the owner takes part in, a message asks less of it than a work request.
    #[inline(never)]
    fn is_quicker_by_message(&self, engine: &Engine, target: Shape, access: &AccessCell) -> bool {
        target.len < WORTH_A_WORK_REQUEST
            && !self.allows(Rules::DIRECT)
            && access.is_active_target()
            && engine.mapping().rma == Rma::Shared
            && engine.shares_memory_with(self.message.0.peer)
    }

    #[inline(never)]
    fn transfer_remotely(&self, engine: &Engine, transfer: Transfer, target: Shape) -> Result<()> {
        self.check_range(target)?;
        if self.allows(Rules::EXPOSED) && self.is_worth_posting(transfer, target) {
            return self
                .native
                .transfer(engine, transfer, self.native.data, target);
        }
        if self.allows(Rules::ATTACHED)
            && target.len >= WORTH_A_LOOKUP
            && transfer.origin().pattern.or(target.pattern).is_none()
            && let Some(base) = self.message.locate(engine, target)?
        {
            return self
                .native
                .transfer(engine, transfer, base, Shape::run(0, target.len));
        }
        self.message.transfer(engine, transfer, target)
    }

    /// Only its target knows the range of a dynamic window.
    #[inline(always)]
    fn check_range(&self, target: Shape) -> Result<()> {
        self.len.map_or(Ok(()), |len| target.check_within(len))
    }

    /// Whether a work request for each block costs less than packing them.
    #[inline(always)]
    fn is_worth_posting(&self, transfer: Transfer, target: Shape) -> bool {
        let is_coarse = |shape: Shape| shape.is_coarse(WORTH_A_WORK_REQUEST);
        self.allows(Rules::DIRECT) || is_coarse(transfer.origin()) && is_coarse(target)
    }

    #[inline(always)]
    fn takes_atomics(&self, accumulate: Accumulate, target: Shape) -> bool {
        self.allows(Rules::ELEMENT_ATOMICS) && suits_atomics(accumulate.each.element, target)
    }

    /// Starts an accumulate.
    #[inline(always)]
    pub fn accumulate(
        &self,
        engine: &Engine,
        accumulate: Accumulate<'static, '_>,
        target: Shape,
        hints: impl FnOnce() -> Hints,
    ) -> Result<()> {
        let is_by_cpu = self.allows(Rules::CPU_ATOMICS) || !self.allows(Rules::DEVICE_ACCUMULATES);
        match &self.shared {
            Some(shared) if is_by_cpu => match self.takes_atomics(accumulate, target) {
                true => shared.accumulate_by_atomics(engine, accumulate, target),
                false => shared.accumulate(engine, accumulate, target),
            },
            _ => self.accumulate_remotely(engine, accumulate, target, hints()),
        }
    }

    #[inline(never)]
    fn accumulate_remotely(
        &self,
        engine: &Engine,
        accumulate: Accumulate<'static, '_>,
        target: Shape,
        hints: Hints,
    ) -> Result<()> {
        self.check_range(target)?;
        let only_copies = match (accumulate.operand, accumulate.result, accumulate.each.op) {
            (None, Some(result), _) => Some(Transfer::Get(result)),
            (Some(operand), None, Builtin::Replace) => Some(Transfer::Put(operand)),
            _ => None,
        };
        // With only reads at the same place, a read needs no lock.
        let may_read_plainly = hints.same_op && self.uses_device();
        let plain_read =
            only_copies.filter(|it| may_read_plainly && matches!(it, Transfer::Get(_)));
        let by_atomics = self.takes_atomics(accumulate, target);
        let by_message = !self.allows(Rules::DEVICE_ACCUMULATES);
        // Messages and work requests may overtake each other, so each waits for the other kind.
        if by_message && hints.ordered {
            if by_atomics || plain_read.is_some() {
                self.message.0.complete(engine, Completion::Remote)?;
            } else if self.allows(Rules::ELEMENT_ATOMICS) || may_read_plainly {
                self.native.complete_locally(engine)?;
            }
        }
        if by_atomics {
            self.native
                .accumulate_by_atomics(engine, accumulate, target)
        } else if let Some(read) = plain_read {
            self.transfer_remotely(engine, read, target)
        } else if by_message {
            self.message.accumulate(engine, accumulate, target)
        } else if let Some(copy) = only_copies.filter(|&it| self.is_worth_posting(it, target)) {
            self.native.transfer_locked(engine, copy, target)
        } else {
            self.native.accumulate_locked(engine, accumulate, target)
        }
    }

    #[inline(always)]
    fn uses_device(&self) -> bool {
        self.rules
            .intersects(Rules::EXPOSED | Rules::ATTACHED | Rules::DEVICE_LOCKS)
    }

    /// Waits for the part's epoch lock.
    pub fn lock(&self, engine: &Engine, lock: Lock) -> Result<()> {
        match self.only_shared() {
            Some(shared) => shared.lock(engine, lock),
            None if self.allows(Rules::DEVICE_LOCKS) => {
                self.native.locks().lock(engine, lock, || Ok(()))
            }
            None => self.message.lock(engine, lock),
        }
    }

    /// Starts to release it, once every operation is complete.
    pub fn unlock(&self, engine: &Engine, lock: Lock) {
        match self.only_shared() {
            Some(shared) => shared.unlock(engine, lock),
            None if self.allows(Rules::DEVICE_LOCKS) => self.native.locks().unlock(engine, lock),
            None => self.message.unlock(engine),
        }
    }

    /// Starts to complete the operations so far.
    #[inline(always)]
    pub fn flush(&self, core: &mut Core, completion: Completion) -> Flush {
        if self.shared.is_some() {
            Shared::complete(completion);
        }
        Flush {
            device: self
                .uses_device()
                .then(|| self.native.flush(core, completion)),
            message: self.message.0.flush(core, completion),
        }
    }

    /// How they ended, once they have.
    #[inline(always)]
    pub fn outcome(&self, core: &mut Core, flush: Flush) -> Option<Result<()>> {
        match flush.message {
            _ if flush.device.is_some_and(|ticket| !core.is_done(ticket)) => None,
            Some(sequence) => self.message.0.outcome(core, sequence),
            None => Some(Ok(())),
        }
    }

    /// Completes the operations so far.
    #[inline(always)]
    pub fn complete(&self, engine: &Engine, completion: Completion) -> Result<()> {
        if self.only_shared().is_none() {
            return self.wait_for(engine, completion);
        }
        Shared::complete(completion);
        Ok(())
    }

    #[inline(never)]
    fn wait_for(&self, engine: &Engine, completion: Completion) -> Result<()> {
        let mut flush = None;
        engine.wait_until(|core| {
            let flush = *flush.get_or_insert_with(|| self.flush(core, completion));
            self.outcome(core, flush)
        })?
    }

    /// Completes the operations on all of `routes` at once, even if some of them fail.
    pub fn complete_all<'a>(
        engine: &Engine,
        routes: impl Iterator<Item = &'a Self>,
        completion: Completion,
    ) -> Result<()> {
        Shared::complete(completion);
        let mut routes = routes
            .filter(|it| it.only_shared().is_none())
            .fuse()
            .peekable();
        if routes.peek().is_none() {
            return Ok(());
        }
        let (mut pending, mut result) = (Vec::new(), Ok(()));
        engine.wait_until(|core| {
            let mut note = |outcome: Result<()>| _ = outcome.map_err(|error| result = Err(error));
            for route in &mut routes {
                let flush = route.flush(core, completion);
                match route.outcome(core, flush) {
                    None => pending.push((route, flush)),
                    Some(outcome) => note(outcome),
                }
            }
            while let Some((route, flush)) = pending.last() {
                note(route.outcome(core, *flush)?);
                pending.pop();
            }
            Some(())
        })?;
        result
    }
}
