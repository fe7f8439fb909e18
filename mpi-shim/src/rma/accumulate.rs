//! What a call of the accumulate family does to its target, and how a CPU does it.

use super::span::{Span, SpanMut};
use crate::base::{Lent, LentMut};
use crate::datatype::Basic;
use crate::error::Result;
use crate::op::{Builtin, Kernel};

/// Blocks of this size on average are combined where they lie, instead of being packed first.
const WORTH_A_KERNEL_CALL: usize = 256;

/// How each element changes.
#[derive(Clone, Copy)]
pub(super) struct ElementOp {
    pub op: Builtin,
    pub element: Basic,
    /// Makes it a compare-and-swap of one element, which these bytes hold, padded with zeros.
    pub expected: Option<[u8; 8]>,
    kernel: Kernel,
}

impl ElementOp {
    /// Fails if `op` is not defined on `element`.
    #[inline(always)]
    pub fn new(op: Builtin, element: Basic, expected: Option<[u8; 8]>) -> Result<Self> {
        let kernel = op.kernel(element)?;
        Ok(Self {
            op,
            element,
            expected,
            kernel,
        })
    }

    /// Combines the elements of `operand` into those of `target`, with plain loads and stores.
    #[inline(always)]
    pub fn combine(&self, operand: Lent, target: LentMut) {
        let current = || {
            let mut current = [0; 8];
            LentMut::from(&mut current[..]).store(target);
            current
        };
        if self.expected.is_none_or(|expected| expected == current()) {
            let count = operand.len().min(target.len()) / self.element.size();
            // SAFETY: both sides have that many elements. Memory that others may be changing is
            // copied before it comes here.
            unsafe { (self.kernel)(operand.as_ptr(), target.as_ptr(), count) }
        }
    }
}

/// An accumulate, get-accumulate, fetch-and-op or compare-and-swap. Its spans are as long as its target.
#[derive(Clone, Copy)]
pub(super) struct Accumulate<'m, 'l> {
    pub each: ElementOp,
    /// `None` under `MPI_NO_OP`.
    pub operand: Option<Span<'m, 'l>>,
    /// Where the target's old value goes.
    pub result: Option<SpanMut<'m, 'l>>,
}

impl Accumulate<'_, '_> {
    /// Runs it on `target`, whose accumulate lock the caller holds. If other operations
    /// `may_conflict` with it, only copies of the target's pieces are combined.
    #[inline(always)]
    pub fn apply(self, target: SpanMut, may_conflict: bool) {
        match target.as_run() {
            Some(run) if !may_conflict => self.apply_packed(0, run),
            _ => self.apply_in_pieces(target, may_conflict),
        }
    }

    #[inline(never)]
    fn apply_in_pieces(self, target: SpanMut, may_conflict: bool) {
        let (element, shape) = (self.each.element, target.shape());
        // Blocks are whole elements unless an element has a gap of its own.
        let is_solid = || element.datatype().true_extent() == element.size().cast_signed();
        if !may_conflict && is_solid() && shape.is_coarse(WORTH_A_KERNEL_CALL) {
            let mut done = 0;
            for run in target.runs() {
                self.apply_packed(done, run);
                done += run.len();
            }
            return;
        }
        target
            .read_only()
            .read_staged(0..shape.len, element.size(), |at, copy| {
                self.apply_packed(at, copy);
                if self.operand.is_some() {
                    target.scatter(at, copy.into());
                }
            });
    }

    /// Runs it on `packed`, which holds whole elements of the target's stream from `first` on.
    #[inline(always)]
    pub fn apply_packed(self, first: usize, packed: LentMut) {
        if let Some(result) = self.result {
            result.scatter(first, packed.into());
        }
        if let Some(operand) = self.operand {
            let (each, part) = (self.each, first..first + packed.len());
            operand.read_packed(part, each.element.size(), move |at, piece| {
                each.combine(piece, packed.skip(at - first));
            });
        }
    }
}
