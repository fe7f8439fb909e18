//! Atomic 64-bit words, reached by the CPU or by the device, and accumulates made of them alone.

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use super::span::Span;
use super::update::Update;
use crate::Result;
use crate::engine::{Engine, RemoteAddress, Ticket, WorldRank};
use crate::raw::{Basic, Builtin};

const WORD: usize = size_of::<u64>();

/// What an RDMA device can do to a word.
#[derive(Clone, Copy)]
pub(super) enum Atomic {
    Add(u64),
    CompareSwap { expected: u64, new: u64 },
}

/// The aligned start of some words.
#[derive(Clone, Copy)]
pub(super) enum Words {
    /// At this address.
    Mapped(usize),
    /// In a peer's exposed memory.
    Remote(WorldRank, RemoteAddress),
}

impl Words {
    /// Starts an operation on the word at `offset`, and returns its ticket unless it has finished.
    /// Operations on the same `Words` run in order.
    ///
    /// # Safety
    /// There is an aligned word at `offset`. `old` is null, or writable until the operation ends.
    pub unsafe fn start(
        self,
        engine: &Engine,
        offset: usize,
        atomic: Atomic,
        old: *mut u64,
    ) -> Option<Ticket> {
        match self {
            Self::Mapped(base) => {
                let address = ptr::with_exposed_provenance_mut(base + offset);
                // SAFETY: the caller vouches for the word.
                let word = unsafe { AtomicU64::from_ptr(address) };
                let found = match atomic {
                    Atomic::Add(addend) => word.fetch_add(addend, SeqCst),
                    Atomic::CompareSwap { expected, new } => word
                        .compare_exchange(expected, new, SeqCst, SeqCst)
                        .unwrap_or_else(|found| found),
                };
                if !old.is_null() {
                    // SAFETY: the caller vouches for `old`.
                    unsafe { old.write_unaligned(found) };
                }
                None
            }
            Self::Remote(peer, base) => {
                let (mut core, at) = (engine.lock(), base.offset(offset as u64));
                // SAFETY: the caller vouches for `old`.
                Some(unsafe {
                    match atomic {
                        Atomic::Add(addend) => core.fetch_add(peer, at, addend, old),
                        Atomic::CompareSwap { expected, new } => {
                            core.compare_swap(peer, at, expected, new, old)
                        }
                    }
                })
            }
        }
    }

    /// Runs an operation on the word at `offset`, and returns the word's old value.
    ///
    /// # Safety
    /// There is an aligned word at `offset`.
    pub unsafe fn run(self, engine: &Engine, offset: usize, atomic: Atomic) -> Result<u64> {
        let mut old = 0;
        // SAFETY: `old` outlives the wait, and a wait that fails has let go of it.
        if let Some(ticket) = unsafe { self.start(engine, offset, atomic, &raw mut old) } {
            engine.wait_until(|core| core.is_done(ticket).then_some(()))?;
        }
        Ok(old)
    }

    /// Starts an update for which [`is_on_words`] holds, one atomic operation to each element.
    ///
    /// # Safety
    /// The words of `target` exist, and the update's spans stay valid until it completes.
    pub unsafe fn update(self, engine: &Engine, update: &Update, target: Span) -> Result<()> {
        let mut operands = update.operand.into_iter().flat_map(words_of);
        let mut results = update.result.into_iter().flat_map(words_of);
        let pointer = ptr::with_exposed_provenance_mut::<u64>;
        for offset in words_of(target) {
            let old = results.next().map_or(ptr::null_mut(), pointer);
            // SAFETY: the caller vouches for the operand, the result and the word.
            unsafe {
                let operand = operands.next().map(|at| pointer(at).read_unaligned());
                self.update_one(engine, update, offset, operand.unwrap_or(0), old)?;
            }
        }
        Ok(())
    }

    unsafe fn update_one(
        self,
        engine: &Engine,
        Update { change, .. }: &Update,
        offset: usize,
        operand: u64,
        old: *mut u64,
    ) -> Result<()> {
        let atomic = match (change.expected, change.op) {
            (Some(expected), _) => Some(Atomic::CompareSwap {
                expected: u64::from_ne_bytes(expected),
                new: operand,
            }),
            (None, Builtin::Sum | Builtin::NoOp) => Some(Atomic::Add(operand)),
            (None, _) => None,
        };
        // SAFETY: the caller vouches for the word and for `old`; an element is one word.
        unsafe {
            if let Some(atomic) = atomic {
                self.start(engine, offset, atomic, old);
                return Ok(());
            }
            let mut expected = 0;
            loop {
                let mut new = expected;
                change.combine((&raw const operand).cast(), (&raw mut new).cast(), WORD);
                match self.run(engine, offset, Atomic::CompareSwap { expected, new })? {
                    found if found == expected => break,
                    found => expected = found,
                }
            }
            if !old.is_null() {
                old.write_unaligned(expected);
            }
        }
        Ok(())
    }
}

/// Whether each element of `target`, in an aligned window, is an aligned 64-bit integer.
pub(super) fn is_on_words(update: &Update, target: Span) -> bool {
    use Basic::*;
    let element = update.change.element;
    let is_integer = matches!(
        element,
        Long | LongLong | Int64 | Integer8 | Aint | Offset | Count
    ) || matches!(element, UnsignedLong | UnsignedLongLong | Uint64);
    is_integer && element.size() == WORD && target.blocks().all(|it| it.start % WORD == 0)
}

fn words_of(span: Span<'_>) -> impl Iterator<Item = usize> {
    span.blocks().flat_map(|block| block.step_by(WORD))
}
