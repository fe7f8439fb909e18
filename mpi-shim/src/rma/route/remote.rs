//! WRITEs and READs of spans, and an accumulate made of them.

use std::ops::Range;

use crate::Result;
use crate::engine::{Core, Engine, Memory, RemoteAddress, Ticket, WorldRank};
use crate::rma::span::{Cursor, Span, split};
use crate::rma::update::Update;

/// The most work requests that one operation posts before it waits for earlier ones.
const BATCH: usize = 64;

/// Registered memory in which an origin combines a piece of its target.
pub struct Scratch(Memory);

impl Scratch {
    const BYTES: usize = 64 << 10;

    pub fn new(engine: &Engine) -> Result<Self> {
        Ok(Self(engine.allocate(Self::BYTES)?))
    }
}

#[derive(Clone, Copy)]
pub enum Verb {
    Write,
    Read,
}

/// A peer's exposed memory.
#[derive(Clone, Copy)]
pub struct Remote {
    pub peer: WorldRank,
    /// Where offsets count from.
    pub base: RemoteAddress,
}

impl Remote {
    /// Starts one transfer between the run `local` and the bytes from `offset` on.
    ///
    /// # Safety
    /// `local` is valid memory until the ticket is done.
    #[inline(always)]
    unsafe fn post(self, core: &mut Core, verb: Verb, local: Span, offset: usize) -> Ticket {
        let remote = self.base.offset(offset as u64);
        // SAFETY: the contract is the same.
        unsafe {
            match verb {
                Verb::Write => core.put(self.peer, local.pointer(), local.len, remote),
                Verb::Read => core.get(self.peer, local.pointer(), local.len, remote),
            }
        }
    }

    /// Starts an operation that is one [`Remote::post`].
    ///
    /// # Safety
    /// `local` is valid memory until the peer's operations are locally complete.
    #[inline(always)]
    pub unsafe fn start(
        self,
        engine: &Engine,
        verb: Verb,
        local: Span,
        offset: usize,
    ) -> Result<()> {
        let mut core = engine.lock();
        core.counters_mut().rma_native += 1;
        // SAFETY: the contract is the same.
        unsafe { self.post(&mut core, verb, local, offset) };
        let is_congested = core.is_congested(self.peer);
        drop(core);
        if is_congested {
            self.relieve(engine)
        } else {
            Ok(())
        }
    }

    /// Waits until the peer's queue is short again.
    #[inline(never)]
    pub fn relieve(self, engine: &Engine) -> Result<()> {
        Ok(engine.wait_until(|core| (!core.is_congested(self.peer)).then_some(()))?)
    }

    /// Starts to move `local` to or from the next bytes of `target`, one work request for each
    /// run that is unbroken on both sides.
    ///
    /// # Safety
    /// `local` is valid memory until the peer's operations are locally complete.
    pub unsafe fn transfer(
        self,
        engine: &Engine,
        verb: Verb,
        local: Span,
        target: &mut Cursor<impl Iterator<Item = Range<usize>>>,
    ) -> Result<()> {
        let (mut core, mut posted, mut previous_batch) = (engine.lock(), 0, None);
        for mut block in local.blocks() {
            while !block.is_empty() {
                let piece = target.take(block.len()).expect("the target is as long");
                let run = Span::run_at(block.start, piece.len());
                // SAFETY: the run is part of `local`.
                let ticket = unsafe { self.post(&mut core, verb, run, piece.start) };
                block.start += piece.len();
                posted += 1;
                if posted % BATCH == 0
                    && let Some(earlier) = previous_batch.replace(ticket)
                {
                    drop(core);
                    engine.wait_until(|core| core.is_done(earlier).then_some(()))?;
                    core = engine.lock();
                }
            }
        }
        Ok(())
    }

    /// Waits until the peer's operations so far are locally complete.
    pub fn settle(self, engine: &Engine) -> Result<()> {
        let mut ticket = None;
        Ok(engine.wait_until(|core| {
            let ticket = *ticket.get_or_insert_with(|| core.flush_local(self.peer));
            core.is_done(ticket).then_some(())
        })?)
    }

    /// Runs `update` piece by piece: READ into `scratch`, combine there, and WRITE back.
    ///
    /// # Safety
    /// The update's spans are valid memory, and the caller holds the target's accumulate lock.
    pub unsafe fn update(
        self,
        engine: &Engine,
        update: &Update,
        target: Span,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (mut unread, mut unwritten) =
            (Cursor::new(target.blocks()), Cursor::new(target.blocks()));
        let element = update.change.element.size();
        for part in split(0..target.len, Scratch::BYTES / element * element) {
            let packed = Span::run(scratch.0.as_ptr(), part.len());
            // SAFETY: the part fits the scratch memory, and each transfer is waited for.
            unsafe {
                self.transfer(engine, Verb::Read, packed, &mut unread)?;
                self.settle(engine)?;
                update.apply_packed(part, packed.pointer());
                if update.operand.is_some() {
                    self.transfer(engine, Verb::Write, packed, &mut unwritten)?;
                    self.settle(engine)?;
                }
            }
        }
        Ok(())
    }
}
