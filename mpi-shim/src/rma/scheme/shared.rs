//! The `shared` scheme: loads, stores and the CPU's atomics, on a part that this process has mapped.
//! An operation has ended when its call returns. Every rank reaches its own part like this.

use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, SeqCst};
use std::sync::atomic::fence;

use crate::base::LentMut;
use crate::engine::{Engine, LinkId, RemoteAddress, WorldRank};
use crate::error::Result;
use crate::rma::accumulate::Accumulate;
use crate::rma::atomics::{Atomic, AtomicMemory};
use crate::rma::lock::{Backoff, Control, Lock, Locks, withdrawn};
use crate::rma::protocol::origin::Completion;
use crate::rma::segment::Segment;
use crate::rma::shape::Shape;
use crate::rma::span::{SpanMut, Transfer};

pub struct Shared {
    pub segment: Arc<Segment>,
    pub owner: WorldRank,
}

impl Shared {
    /// Maps a peer's part through the device, if that lets it: `len` bytes of `data`, and `control`.
    ///
    /// # Safety
    /// The peer keeps both for as long as the result is used, since no key is checked after this.
    pub unsafe fn map(
        engine: &Engine,
        (owner, link): (WorldRank, LinkId),
        [data, control]: [RemoteAddress; 2],
        len: usize,
        may_conflict: bool,
    ) -> Result<Option<Self>> {
        let map = || {
            let mut core = engine.lock();
            core.map(link, data, len)
                .zip(core.map(link, control, size_of::<Control>()))
        };
        let mut mapped = map();
        if mapped.is_none() {
            // Any operation connects the link, and outlasts those before it.
            AtomicMemory::Remote(link, control).run(engine, [(0, Atomic::FetchAdd(0))])?;
            mapped = map();
        }
        Ok(mapped.map(|mapped| {
            let (data, control) = (mapped.0.as_ptr(), mapped.1.as_ptr());
            // SAFETY: the segment keeps both mapped, and the caller vouches for what they hold.
            let segment = unsafe {
                Segment::new(Some(LentMut::new(data, len)), control, may_conflict, mapped)
            };
            Self { segment, owner }
        }))
    }

    #[inline(always)]
    fn check_open(&self) -> Result<()> {
        match self.segment.control().is_withdrawn() {
            true => Err(withdrawn()),
            false => Ok(()),
        }
    }

    #[inline(always)]
    fn resolve<'l>(
        &self,
        engine: &Engine,
        target: Shape<'l>,
        is_load: bool,
    ) -> Result<SpanMut<'_, 'l>> {
        self.check_open()?;
        engine.count_shared(self.owner, is_load, target.len);
        self.segment.resolve(target)
    }

    #[inline(always)]
    pub fn transfer(&self, engine: &Engine, transfer: Transfer, target: Shape) -> Result<()> {
        let target = self.resolve(engine, target, matches!(transfer, Transfer::Get(_)))?;
        match transfer {
            Transfer::Put(origin) => target.store(origin),
            Transfer::Get(origin) => origin.store(target.read_only()),
        }
        Ok(())
    }

    /// Runs an accumulate under the part's accumulate lock.
    #[inline(always)]
    pub fn accumulate(&self, engine: &Engine, accumulate: Accumulate, target: Shape) -> Result<()> {
        let target = self.resolve(engine, target, accumulate.operand.is_none())?;
        let control = self.segment.control();
        let mut backoff = Backoff::default();
        while !control.try_lock_accumulates() {
            backoff.pause(engine)?;
        }
        drop(backoff);
        accumulate.apply(target, self.segment.may_conflict);
        control.unlock_accumulates();
        Ok(())
    }

    /// Runs an accumulate as one atomic operation for each element, as other origins' devices do.
    pub fn accumulate_by_atomics(
        &self,
        engine: &Engine,
        accumulate: Accumulate<'static, '_>,
        target: Shape,
    ) -> Result<()> {
        self.resolve(engine, target, accumulate.operand.is_none())?;
        AtomicMemory::Mapped(self.segment.memory()).accumulate(engine, accumulate, target)
    }

    pub fn lock(&self, engine: &Engine, lock: Lock) -> Result<()> {
        self.check_open()?;
        self.locks().lock(engine, lock, || self.check_open())
    }

    pub fn unlock(&self, engine: &Engine, lock: Lock) {
        self.locks().unlock(engine, lock);
    }

    fn locks(&self) -> Locks<'_> {
        Locks(AtomicMemory::Mapped(self.segment.control_memory()))
    }

    /// Orders this thread's operations so far before its later ones.
    #[inline(always)]
    pub fn complete(completion: Completion) {
        match completion {
            Completion::Local => fence(AcqRel),
            // A flushed store must be visible before any later load is made.
            Completion::Remote => fence(SeqCst),
        }
    }
}
