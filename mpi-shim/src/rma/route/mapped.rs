//! Loads and stores, for a target whose memory this process has: itself, or any rank of a shared
//! window. Every mapping uses it.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::fence;

use super::{Completion, Mark, Route};
use crate::Result;
use crate::engine::{Core, Engine};
use crate::rma::segment::Segment;
use crate::rma::span::Span;
use crate::rma::update::Update;
use crate::rma::words::{Words, is_on_words};
use crate::rma::{Hints, Lock};

pub struct Mapped {
    pub segment: Arc<Segment>,
    /// Whether updates of 64-bit integers are atomic operations, which take no lock.
    pub by_words: bool,
    pub delegate: Delegate,
}

/// What must go the way that other ranks' operations go, to be atomic with them.
pub enum Delegate {
    Nothing,
    Locks(Box<dyn Route>),
    LocksAndUpdates(Box<dyn Route>),
}

impl Delegate {
    fn route(&self) -> Option<&dyn Route> {
        match self {
            Self::Nothing => None,
            Self::Locks(route) | Self::LocksAndUpdates(route) => Some(&**route),
        }
    }
}

impl Route for Mapped {
    unsafe fn put(&self, _: &Engine, origin: Span, target: Span) -> Result<()> {
        // SAFETY: the segment has the target, and the caller vouches for the origin.
        unsafe { origin.copy_to(self.segment.resolve(target)?) };
        Ok(())
    }

    unsafe fn get(&self, _: &Engine, origin: Span, target: Span) -> Result<()> {
        // SAFETY: the segment has the target, and the caller vouches for the origin.
        unsafe { self.segment.resolve(target)?.copy_to(origin) };
        Ok(())
    }

    unsafe fn update(
        &self,
        engine: &Engine,
        update: &Update,
        target: Span,
        hints: Hints,
    ) -> Result<()> {
        if let Delegate::LocksAndUpdates(route) = &self.delegate {
            // SAFETY: the contract is the same.
            return unsafe { route.update(engine, update, target, hints) };
        }
        let memory = self.segment.resolve(target)?;
        if self.by_words && is_on_words(update, memory) {
            // SAFETY: the segment has those words, and the caller vouches for the update.
            return unsafe { Words::Mapped(0).update(engine, update, memory) };
        }
        self.segment.locks().while_accumulating(engine, || {
            // SAFETY: the segment has the target, the lock is held, and the caller vouches for
            // the update.
            unsafe { self.segment.apply(update, memory) };
            Ok(())
        })
    }

    fn lock(&self, engine: &Engine, lock: Lock) -> Result<()> {
        match self.delegate.route() {
            Some(route) => route.lock(engine, lock),
            None => self.segment.locks().lock(engine, lock),
        }
    }

    fn unlock(&self, engine: &Engine, lock: Lock) {
        match self.delegate.route() {
            Some(route) => route.unlock(engine, lock),
            None => self.segment.locks().unlock(engine, lock),
        }
    }

    fn flush(&self, core: &mut Core, completion: Completion) -> Mark {
        // A flushed store must be visible before any later load is made.
        fence(SeqCst);
        let route = self.delegate.route();
        route.map_or_else(Mark::default, |route| route.flush(core, completion))
    }

    fn outcome(&self, core: &mut Core, mark: Mark) -> Option<Result<()>> {
        let route = self.delegate.route();
        route.map_or(Some(Ok(())), |route| route.outcome(core, mark))
    }

    fn complete(&self, engine: &Engine, completion: Completion) -> Result<()> {
        fence(SeqCst);
        let route = self.delegate.route();
        route.map_or(Ok(()), |route| route.complete(engine, completion))
    }
}
