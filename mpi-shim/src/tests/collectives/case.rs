//! One form of a collective, with the data that each rank gives it.

use crate::raw::{Blocks, Builtin, Collective, Comm, Op};
use crate::tests::Array;
use crate::{Result, Status};

/// The item at `index` of what `rank` contributes.
pub fn item(rank: usize, index: usize) -> u64 {
    ((rank as u64) << 24 | index as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1 << 32
}

/// Composes two maps x ↦ ax + b, which is associative and does not commute.
fn compose(first: u64, second: u64) -> u64 {
    let [(a, b), (c, d)] = [first, second].map(|map| ((map >> 32) as u32, map as u32));
    u64::from(a.wrapping_mul(c)) << 32 | u64::from(b.wrapping_mul(c).wrapping_add(d))
}

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub size: usize,
    pub rank: usize,
    pub count: usize,
    pub root: usize,
    pub stride: usize,
    pub is_blocking: bool,
    /// If it is not blocking.
    pub is_persistent: bool,
    pub is_in_place: bool,
    pub is_ordered: bool,
    pub is_varying: bool,
}

impl Case {
    /// The five choices are the bits of `choices`.
    pub fn new(comm: &Comm, count: usize, choices: usize) -> Self {
        let bit = |index: usize| choices >> index & 1 == 1;
        Self {
            size: comm.size(),
            rank: comm.rank().index(),
            count,
            root: (choices + count) % comm.size(),
            stride: 1 + usize::from(bit(0)),
            is_blocking: bit(1),
            is_persistent: bit(0) != bit(3),
            is_in_place: bit(2),
            is_ordered: bit(3),
            is_varying: bit(4),
        }
    }

    pub fn run(self, comm: &Comm, collective: Collective<'_>) -> Result<()> {
        let mut request = match self.is_blocking {
            true => return comm.run(collective),
            false if self.is_persistent => comm.prepare(collective)?,
            false => comm.start(collective)?,
        };
        if self.is_persistent {
            request.start(comm.process())?;
        }
        request.wait(comm.process(), &mut { Status::EMPTY })
    }

    pub fn op(self) -> Op {
        if !self.is_ordered {
            return Op::Builtin(Builtin::Sum);
        }
        Op::user(false, move |input, inout, count, _| {
            for index in (0..count).map(|index| index * self.stride) {
                // SAFETY: both hold `count` aligned words, `stride` apart.
                unsafe {
                    let result = inout.cast::<u64>().add(index);
                    *result = compose(*input.cast::<u64>().add(index), *result);
                }
            }
        })
    }

    /// The reduction over `ranks` of each of `indices`.
    pub fn reduced(
        self,
        ranks: std::ops::Range<usize>,
        indices: std::ops::Range<usize>,
    ) -> impl Iterator<Item = u64> {
        let op = if self.is_ordered {
            compose
        } else {
            u64::wrapping_add
        };
        indices.map(move |index| {
            ranks
                .clone()
                .map(|rank| item(rank, index))
                .reduce(op)
                .unwrap()
        })
    }

    /// The items in the block between two ranks. Some of a varying case's are empty.
    pub fn count_between(self, first: usize, second: usize) -> usize {
        if self.is_varying {
            self.count * ((first + second + 1) % 3)
        } else {
            self.count
        }
    }

    pub fn counts(self, other: usize) -> Vec<usize> {
        (0..self.size)
            .map(|rank| self.count_between(rank, other))
            .collect()
    }

    pub fn with_blocks<R>(
        self,
        array: &Array,
        counts: &[usize],
        then: impl FnOnce(Blocks<'_>) -> R,
    ) -> R {
        let parts = array.parts(counts);
        then(if self.is_varying {
            Blocks::Listed(&parts)
        } else {
            Blocks::Uniform {
                all: array.all(),
                each: parts[0].count(),
            }
        })
    }

    pub fn data(self, rank: usize, count: usize) -> Array {
        Array::new(self.stride, (0..count).map(|index| item(rank, index)))
    }

    /// An output that holds `input` if the case is in place.
    pub fn output_for(self, input: &Array) -> Array {
        Array::new(
            self.stride,
            input
                .items()
                .into_iter()
                .map(|item| item * u64::from(self.is_in_place)),
        )
    }
}
