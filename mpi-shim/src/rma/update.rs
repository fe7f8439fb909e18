//! What a call of the accumulate family does to its target, and how a CPU does it.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use super::span::{STAGE_BYTES, Span, split};
use crate::Result;
use crate::raw::{Basic, Builtin, Kernel};

/// Blocks of this size on average are combined where they lie, instead of being packed first.
const WORTH_A_KERNEL_CALL: usize = 256;

/// How each element changes.
#[derive(Clone, Copy)]
pub(super) struct Change {
    pub op: Builtin,
    pub element: Basic,
    /// Makes it a compare-and-swap of one element, whose bytes these begin with.
    pub expected: Option<[u8; 8]>,
    kernel: Kernel,
}

impl Change {
    /// Fails if `op` is not defined on `element`.
    pub fn new(op: Builtin, element: Basic, expected: Option<[u8; 8]>) -> Result<Self> {
        Ok(Self {
            op,
            element,
            expected,
            kernel: op.kernel(element)?,
        })
    }

    /// Combines `len` packed bytes at `operand` into as many at `target`.
    ///
    /// # Safety
    /// Both have `len` bytes, which are whole elements.
    #[inline]
    pub unsafe fn combine(&self, operand: *const u8, target: *mut u8, len: usize) {
        if let Some(expected) = &self.expected {
            // SAFETY: the target has `len` bytes.
            let current = unsafe { std::slice::from_raw_parts(target, len) };
            if !expected.starts_with(current) {
                return;
            }
        }
        // SAFETY: the caller vouches for both sides.
        unsafe { (self.kernel)(operand, target, len / self.element.size()) }
    }
}

/// An accumulate, get-accumulate, fetch-and-op or compare-and-swap. Its spans are as long as its
/// target, and are memory of this process.
#[derive(Clone, Copy)]
pub(super) struct Update<'a> {
    pub change: Change,
    /// `None` under `MPI_NO_OP`.
    pub operand: Option<Span<'a>>,
    /// Where the target's old value goes.
    pub result: Option<Span<'a>>,
}

impl Update<'_> {
    /// Runs the update on `target`.
    ///
    /// # Safety
    /// All spans are valid memory, and the caller holds the target's accumulate lock.
    pub unsafe fn apply(&self, target: Span<'_>) {
        let Some(pattern) = target.pattern else {
            // SAFETY: the contract is the same.
            return unsafe { self.apply_packed(0..target.len, target.pointer()) };
        };
        let Change { op, element, .. } = self.change;
        // Blocks are whole elements unless an element has a gap of its own.
        let is_solid = element.datatype().true_extent() == element.size().cast_signed();
        if is_solid && target.is_coarse(WORTH_A_KERNEL_CALL) {
            let mut done = 0;
            for block in target.blocks() {
                let memory = ptr::with_exposed_provenance_mut(block.start);
                // SAFETY: the block is the next bytes of the target's stream.
                unsafe { self.apply_packed(done..done + block.len(), memory) };
                done += block.len();
            }
            return;
        }
        if let Some(result) = self.result {
            // SAFETY: the caller vouches for both sides.
            unsafe { target.copy_to(result) };
        }
        let base = target.pointer();
        let combine = |skip, packed, len| {
            // SAFETY: the piece is whole elements of the target's stream.
            unsafe { op.accumulate(element, packed, len, pattern.layout, base, skip) }
                .expect("the operation was checked against the element");
        };
        if let Some(operand) = self.operand {
            // SAFETY: the caller vouches for the operand.
            unsafe { operand.read_packed(0..target.len, element.size(), combine) };
        }
    }

    /// As [`Update::apply`], for a target that others may be using. The loops that combine make
    /// plain loads and stores, so they see only copies of its pieces.
    ///
    /// # Safety
    /// As for [`Update::apply`].
    #[inline(never)]
    pub unsafe fn apply_to_copy(&self, target: Span<'_>) {
        let mut stage = MaybeUninit::<[u8; STAGE_BYTES]>::uninit();
        let (stage, element) = (stage.as_mut_ptr().cast(), self.change.element.size());
        for part in split(0..target.len, STAGE_BYTES / element * element) {
            let (skip, len) = (part.start, part.len());
            // SAFETY: the part is whole elements of the target's stream, and fits the stage.
            unsafe {
                target.gather(skip, stage, len);
                self.apply_packed(part, stage);
                if self.operand.is_some() {
                    target.scatter(skip, stage, len);
                }
            }
        }
    }

    /// Runs the update on the bytes `part` of its target's stream, which lie packed at `packed`.
    ///
    /// # Safety
    /// As for [`Update::apply`]; and `part` is whole elements.
    pub unsafe fn apply_packed(&self, part: Range<usize>, packed: *mut u8) {
        let first = part.start;
        // SAFETY: the caller vouches for the spans, and each piece lies within `part`.
        unsafe {
            if let Some(result) = self.result {
                result.scatter(first, packed, part.len());
            }
            if let Some(operand) = self.operand {
                operand.read_packed(part, self.change.element.size(), |at, piece, len| {
                    self.change.combine(piece, packed.add(at - first), len);
                });
            }
        }
    }
}
