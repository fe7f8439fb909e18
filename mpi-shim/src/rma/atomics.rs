//! Atomic operations on 64-bit words, by the CPU or by a device, and accumulates made of them alone.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use bytemuck::{bytes_of, bytes_of_mut};

use super::accumulate::{Accumulate, ElementOp};
use super::shape::Shape;
use crate::base::LentMut;
use crate::datatype::Basic;
use crate::engine::{Engine, LinkId, RemoteAddress, Ticket, Verb};
use crate::error::Result;
use crate::op::Builtin;

const WORD: usize = size_of::<u64>();

/// What an RDMA device can do to a word.
#[derive(Clone, Copy)]
pub(super) enum Atomic {
    FetchAdd(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// Aligned memory for atomic operations, which run in the order in which they are started.
#[derive(Clone, Copy)]
pub(super) enum AtomicMemory<'m> {
    Mapped(LentMut<'m>),
    /// In a rank's exposed memory.
    Remote(LinkId, RemoteAddress),
}

impl AtomicMemory<'_> {
    /// Starts an operation on the word at `offset`, and returns its ticket unless it has finished.
    pub fn start(
        self,
        engine: &Engine,
        offset: usize,
        atomic: Atomic,
        old: Option<LentMut<'static>>,
    ) -> Option<Ticket> {
        match self {
            Self::Mapped(memory) => {
                let found = run_by_cpu(memory.skip(offset), atomic);
                old.map(|old| old.store(bytes_of(&found)));
                None
            }
            Self::Remote(link, base) => {
                let old = old.unwrap_or(LentMut::EMPTY);
                let verb = match atomic {
                    Atomic::FetchAdd(add) => Verb::FetchAdd { add, old },
                    Atomic::CompareSwap { expected, new } => {
                        Verb::CompareSwap { expected, new, old }
                    }
                };
                Some(engine.lock().start(link, verb, base.offset(offset as u64)))
            }
        }
    }

    /// Runs an operation on the word at each offset, in one round trip, and returns the old values.
    pub fn run<const N: usize>(
        self,
        engine: &Engine,
        operations: [(usize, Atomic); N],
    ) -> Result<[u64; N]> {
        let (mut found, mut last) = ([0_u64; N], None);
        // SAFETY: the array outlives the wait, and a wait that fails has let go of it.
        let all = unsafe { LentMut::new(found.as_mut_ptr().cast(), N * WORD) };
        for (index, (offset, atomic)) in operations.into_iter().enumerate() {
            last = self.start(
                engine,
                offset,
                atomic,
                Some(all.skip(index * WORD).first(WORD)),
            );
        }
        if let Some(ticket) = last {
            engine.wait_until(|core| core.is_done(ticket).then_some(()))?;
        }
        Ok(found)
    }

    /// Starts an accumulate that [`suits_atomics`], as one atomic operation for each element.
    pub fn accumulate(
        self,
        engine: &Engine,
        accumulate: Accumulate<'static, '_>,
        target: Shape,
    ) -> Result<()> {
        let results = accumulate.result.into_iter().flat_map(|it| it.runs());
        let mut results = results.flat_map(|run| {
            (0..run.len() / WORD).map(move |index| run.skip(index * WORD).first(WORD))
        });
        let offsets = target.blocks().flat_map(|block| block.step_by(WORD));
        offsets.enumerate().try_for_each(|(index, offset)| {
            let mut operand = 0_u64;
            if let Some(operands) = accumulate.operand {
                operands.gather(index * WORD, bytes_of_mut(&mut operand).into());
            }
            self.change(engine, offset, accumulate.each, operand, results.next())
        })
    }

    fn change(
        self,
        engine: &Engine,
        offset: usize,
        each: ElementOp,
        operand: u64,
        old: Option<LentMut<'static>>,
    ) -> Result<()> {
        let atomic = match (each.expected, each.op) {
            (Some(expected), _) => Atomic::CompareSwap {
                expected: u64::from_ne_bytes(expected),
                new: operand,
            },
            (None, Builtin::Sum | Builtin::NoOp) => Atomic::FetchAdd(operand),
            (None, _) => {
                let found = self.change_by_swapping(engine, offset, each, operand)?;
                old.map(|old| old.store(bytes_of(&found)));
                return Ok(());
            }
        };
        self.start(engine, offset, atomic, old);
        Ok(())
    }

    fn change_by_swapping(
        self,
        engine: &Engine,
        offset: usize,
        each: ElementOp,
        operand: u64,
    ) -> Result<u64> {
        let mut expected = 0;
        loop {
            let mut new = expected;
            each.combine(bytes_of(&operand).into(), bytes_of_mut(&mut new).into());
            match self.run(engine, [(offset, Atomic::CompareSwap { expected, new })])? {
                [found] if found == expected => return Ok(found),
                [found] => expected = found,
            }
        }
    }
}

/// Runs `atomic` on the first word of `memory`.
fn run_by_cpu(memory: LentMut, atomic: Atomic) -> u64 {
    let word = memory.as_ptr().cast::<u64>();
    assert!(memory.len() >= WORD && word.is_aligned());
    // SAFETY: the word is lent and aligned, and lent memory is never behind a reference.
    let word = unsafe { AtomicU64::from_ptr(word) };
    match atomic {
        Atomic::FetchAdd(0) => word.load(SeqCst),
        Atomic::FetchAdd(addend) => word.fetch_add(addend, SeqCst),
        Atomic::CompareSwap { expected, new } => word
            .compare_exchange(expected, new, SeqCst, SeqCst)
            .unwrap_or_else(|found| found),
    }
}

/// Whether each `element` of `target`, in an aligned window, is an aligned 64-bit integer.
pub(super) fn suits_atomics(element: Basic, target: Shape) -> bool {
    use Basic::*;
    let is_integer = matches!(
        element,
        Long | LongLong | Int64 | Integer8 | Aint | Offset | Count
    ) || matches!(element, UnsignedLong | UnsignedLongLong | Uint64);
    is_integer && element.size() == WORD && target.blocks().all(|it| it.start % WORD == 0)
}
