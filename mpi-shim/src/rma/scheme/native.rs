//! The `native` scheme: WRITE, READ and atomics, which on a card need nothing of the target's CPU.

use std::sync::{Arc, Mutex};

use crate::base::{Lent, LentMut, locked};
use crate::engine::{Core, Engine, LinkId, Memory, RemoteAddress, Ticket, Verb};
use crate::error::Result;
use crate::rma::accumulate::Accumulate;
use crate::rma::atomics::AtomicMemory;
use crate::rma::lock::Locks;
use crate::rma::protocol::origin::Completion;
use crate::rma::shape::Shape;
use crate::rma::span::Transfer;

const SCRATCH_BYTES: usize = 64 << 10;

/// Registered memory in which this process combines a piece of a target. It is made when it is
/// first needed. A clone is the same memory.
#[derive(Clone, Default)]
pub struct Scratch(Arc<Mutex<Option<Memory>>>);

pub struct Native {
    pub link: LinkId,
    /// Where offsets count from, if one key covers the whole part.
    pub data: RemoteAddress,
    pub control: RemoteAddress,
    pub scratch: Scratch,
}

impl Native {
    /// Starts a put or a get, whose target counts from `base`.
    #[inline(always)]
    pub fn transfer(
        &self,
        engine: &Engine,
        transfer: Transfer,
        base: RemoteAddress,
        target: Shape,
    ) -> Result<()> {
        self.post(engine, transfer, base, target, 1)
    }

    /// Posts one work request for each run that is unbroken on both sides, and counts so many `operations`.
    fn post(
        &self,
        engine: &Engine,
        transfer: Transfer,
        base: RemoteAddress,
        target: Shape,
        mut operations: u64,
    ) -> Result<()> {
        let mut post = |verb, offset: usize| {
            let mut core = engine.lock();
            core.counters_mut().rma_native += std::mem::take(&mut operations);
            core.start(self.link, verb, base.offset(offset as u64));
            let is_congested = core.is_congested(self.link);
            drop(core);
            if is_congested {
                self.wait_for_room(engine)
            } else {
                Ok(())
            }
        };
        match transfer {
            Transfer::Put(origin) => {
                origin.try_for_common_runs(target, |run, at| post(Verb::Write(run), at))
            }
            Transfer::Get(origin) => {
                origin.try_for_common_runs(target, |run, at| post(Verb::Read(run), at))
            }
        }
    }

    #[inline(never)]
    fn wait_for_room(&self, engine: &Engine) -> Result<()> {
        Ok(engine.wait_until(|core| (!core.is_congested(self.link)).then_some(()))?)
    }

    /// Moves the bytes, and waits until the origin's are free.
    fn transfer_now(&self, engine: &Engine, transfer: Transfer, target: Shape) -> Result<()> {
        self.post(engine, transfer, self.data, target, 0)?;
        self.complete_locally(engine)
    }

    /// Runs an accumulate that only reads, or only replaces, under the part's accumulate lock.
    pub fn transfer_locked(
        &self,
        engine: &Engine,
        transfer: Transfer,
        target: Shape,
    ) -> Result<()> {
        count(engine);
        self.locks()
            .while_accumulating(engine, || self.transfer_now(engine, transfer, target))
    }

    /// Runs an accumulate under that lock, piece by piece: READ, combine and WRITE back.
    pub fn accumulate_locked(
        &self,
        engine: &Engine,
        accumulate: Accumulate,
        target: Shape,
    ) -> Result<()> {
        let mut scratch = locked(&self.scratch.0);
        let scratch = match &mut *scratch {
            Some(scratch) => scratch,
            empty => empty.insert(engine.allocate(SCRATCH_BYTES)?),
        };
        // SAFETY: this thread has the memory to itself, and waits for each operation on it.
        let scratch = unsafe { LentMut::new(scratch.as_ptr(), SCRATCH_BYTES) };
        let element = accumulate.each.element.size();
        let change = |first, piece: Shape| {
            let packed = scratch.first(piece.len);
            self.transfer_now(engine, Transfer::Get(packed.into()), piece)?;
            accumulate.apply_packed(first, packed);
            match accumulate.operand {
                Some(_) => {
                    self.transfer_now(engine, Transfer::Put(Lent::from(packed).into()), piece)
                }
                None => Ok(()),
            }
        };
        count(engine);
        let work = || target.try_for_pieces(SCRATCH_BYTES / element * element, change);
        self.locks().while_accumulating(engine, work)
    }

    /// Starts an accumulate as one atomic operation for each element, with no lock.
    pub fn accumulate_by_atomics(
        &self,
        engine: &Engine,
        accumulate: Accumulate<'static, '_>,
        target: Shape,
    ) -> Result<()> {
        count(engine);
        AtomicMemory::Remote(self.link, self.data).accumulate(engine, accumulate, target)?;
        self.wait_for_room(engine)
    }

    pub fn locks(&self) -> Locks<'static> {
        Locks(AtomicMemory::Remote(self.link, self.control))
    }

    /// A ticket that is done once the operations so far are complete.
    #[inline(always)]
    pub fn flush(&self, core: &mut Core, completion: Completion) -> Ticket {
        match completion {
            Completion::Local => core.flush_local(self.link),
            Completion::Remote => core.flush(self.link),
        }
    }

    pub fn complete_locally(&self, engine: &Engine) -> Result<()> {
        let mut ticket = None;
        Ok(engine.wait_until(|core| {
            let ticket = *ticket.get_or_insert_with(|| core.flush_local(self.link));
            core.is_done(ticket).then_some(())
        })?)
    }
}

fn count(engine: &Engine) {
    engine.lock().counters_mut().rma_native += 1;
}
