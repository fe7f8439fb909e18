//! The `native` mapping: WRITE, READ and atomics, with messages for what those cannot do.
//!
//! Accumulates stay atomic with each other because the target's owner picks one way for each
//! kind of element, and every origin follows it.

use std::sync::{Arc, Mutex};

use super::message::Message;
use super::remote::{Remote, Scratch, Verb};
use super::{Completion, Mark, Route};
use crate::Result;
use crate::engine::{Core, Engine, RemoteAddress, WorldRank};
use crate::raw::Builtin;
use crate::rma::locks::Locks;
use crate::rma::span::{Cursor, Span};
use crate::rma::update::Update;
use crate::rma::words::{Words, is_on_words};
use crate::rma::{Hints, Lock, locked};

/// Over a wire, blocks smaller than this on average travel faster packed into a message.
const WORTH_A_WORK_REQUEST: usize = 4 << 10;
/// A transfer to a dynamic window from this size on is worth a round trip to learn its key.
const WORTH_A_LOOKUP: usize = 16 << 10;

bitflags::bitflags! {
    /// What the owner of a segment lets origins do to it.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Reach: u32 {
        /// It has one key for WRITE and READ.
        const EXPOSED = 1;
        /// Each attachment has a key of its own.
        const ATTACHED = 1 << 1;
        /// A work request is a copy by the origin's CPU, so a small one is cheap.
        const DIRECT = 1 << 2;
        /// The epoch lock is taken with atomics.
        const LOCKS = 1 << 3;
        /// Origins accumulate by themselves, under the accumulate lock.
        const ACCUMULATES = 1 << 4;
        /// Accumulates of 64-bit integers are atomics, which take no lock.
        const WORDS = 1 << 5;
    }
}

/// This process's [`Scratch`], made when it is first needed.
#[derive(Default)]
pub struct Workspace(Mutex<Option<Scratch>>);

pub struct Native {
    reach: Reach,
    data: Remote,
    locks: Locks,
    fallback: Message,
    workspace: Arc<Workspace>,
}

impl Native {
    pub fn new(
        peer: WorldRank,
        reach: Reach,
        [base, control]: [RemoteAddress; 2],
        fallback: Message,
        workspace: &Arc<Workspace>,
    ) -> Self {
        Self {
            reach,
            data: Remote { peer, base },
            // SAFETY: the words are not mapped.
            locks: unsafe { Locks::new(Words::Remote(peer, control)) },
            fallback,
            workspace: Arc::clone(workspace),
        }
    }

    /// Its data, if one key covers it all.
    pub fn exposed(&self) -> Option<Remote> {
        self.reach.contains(Reach::EXPOSED).then_some(self.data)
    }

    /// # Safety
    /// As for the transfers of a [`Route`].
    unsafe fn transfer(
        &self,
        engine: &Engine,
        verb: Verb,
        origin: Span,
        target: Span,
    ) -> Result<()> {
        let looks_up = self.reach.contains(Reach::ATTACHED) && target.len >= WORTH_A_LOOKUP;
        // SAFETY: the contract is the same.
        unsafe {
            if self.reach.contains(Reach::EXPOSED) && self.is_worth_posting(origin, target) {
                count(engine);
                self.data
                    .transfer(engine, verb, origin, &mut Cursor::new(target.blocks()))?;
                return self.data.relieve(engine);
            }
            if looks_up
                && are_runs(origin, target)
                && let Some(base) = self.fallback.locate(engine, target)?
            {
                return Remote { base, ..self.data }.start(engine, verb, origin, 0);
            }
            match verb {
                Verb::Write => self.fallback.put(engine, origin, target),
                Verb::Read => self.fallback.get(engine, origin, target),
            }
        }
    }

    /// Whether a work request for each block costs less than packing them.
    fn is_worth_posting(&self, origin: Span, target: Span) -> bool {
        let is_coarse = |span: Span| span.is_coarse(WORTH_A_WORK_REQUEST);
        self.reach.contains(Reach::DIRECT) || is_coarse(origin) && is_coarse(target)
    }

    /// Runs an update from here, under the target's accumulate lock.
    ///
    /// # Safety
    /// The update's spans are valid memory.
    unsafe fn update_locked(&self, engine: &Engine, update: &Update, target: Span) -> Result<()> {
        let only_copies = match (update.operand, update.result) {
            (None, Some(result)) => Some((Verb::Read, result)),
            (Some(operand), None) if update.change.op == Builtin::Replace => {
                Some((Verb::Write, operand))
            }
            _ => None,
        };
        if let Some((verb, origin)) = only_copies.filter(|it| self.is_worth_posting(it.1, target)) {
            count(engine);
            return self.locks.while_accumulating(engine, || {
                let mut target = Cursor::new(target.blocks());
                // SAFETY: the caller vouches for the span, and the transfer is waited for.
                unsafe { self.data.transfer(engine, verb, origin, &mut target) }?;
                self.data.settle(engine)
            });
        }
        let mut workspace = locked(&self.workspace.0);
        let scratch = match &mut *workspace {
            Some(scratch) => scratch,
            empty => empty.insert(Scratch::new(engine)?),
        };
        count(engine);
        // SAFETY: the caller vouches for the spans, and the lock is held.
        let work = || unsafe { self.data.update(engine, update, target, scratch) };
        self.locks.while_accumulating(engine, work)
    }
}

#[inline]
pub fn are_runs(origin: Span, target: Span) -> bool {
    origin.pattern.is_none() && target.pattern.is_none()
}

fn count(engine: &Engine) {
    engine.lock().counters_mut().rma_native += 1;
}

impl Route for Native {
    unsafe fn put(&self, engine: &Engine, origin: Span, target: Span) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.transfer(engine, Verb::Write, origin, target) }
    }

    unsafe fn get(&self, engine: &Engine, origin: Span, target: Span) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.transfer(engine, Verb::Read, origin, target) }
    }

    unsafe fn update(
        &self,
        engine: &Engine,
        update: &Update,
        target: Span,
        hints: Hints,
    ) -> Result<()> {
        let by_words = self.reach.contains(Reach::WORDS) && is_on_words(update, target);
        // With only reads at the same place, a read needs no lock.
        let plain_read = update
            .result
            .filter(|_| hints.same_op && update.operand.is_none());
        let by_message = !self.reach.contains(Reach::ACCUMULATES);
        // Messages and work requests may overtake each other, so each waits for the other kind.
        if by_message && hints.ordered {
            if by_words || plain_read.is_some() {
                self.fallback.0.settle(engine, Completion::Remote)?;
            } else if self.reach.contains(Reach::WORDS) || hints.same_op {
                self.data.settle(engine)?;
            }
        }
        // SAFETY: the contract is the same.
        unsafe {
            if by_words {
                count(engine);
                Words::Remote(self.data.peer, self.data.base).update(engine, update, target)?;
                self.data.relieve(engine)
            } else if let Some(result) = plain_read {
                self.get(engine, result, target)
            } else if by_message {
                self.fallback.update(engine, update, target, hints)
            } else {
                self.update_locked(engine, update, target)
            }
        }
    }

    fn lock(&self, engine: &Engine, lock: Lock) -> Result<()> {
        match self.reach.contains(Reach::LOCKS) {
            true => self.locks.lock(engine, lock),
            false => self.fallback.lock(engine, lock),
        }
    }

    fn unlock(&self, engine: &Engine, lock: Lock) {
        match self.reach.contains(Reach::LOCKS) {
            true => self.locks.unlock(engine, lock),
            false => self.fallback.unlock(engine, lock),
        }
    }

    #[inline(always)]
    fn flush(&self, core: &mut Core, completion: Completion) -> Mark {
        let ticket = match completion {
            Completion::Local => core.flush_local(self.data.peer),
            Completion::Remote => core.flush(self.data.peer),
        };
        Mark {
            device: Some(ticket),
            ..self.fallback.flush(core, completion)
        }
    }

    #[inline]
    fn outcome(&self, core: &mut Core, mark: Mark) -> Option<Result<()>> {
        let is_done = mark.device.is_none_or(|ticket| core.is_done(ticket));
        is_done.then(|| self.fallback.outcome(core, mark))?
    }
}
