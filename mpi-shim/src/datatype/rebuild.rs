//! Making a datatype again, from other parts.
#![forbid(unsafe_code)]

use super::{Combiner, Datatype};
use crate::error::Result;

impl Datatype {
    /// What this datatype's constructor makes of the same numbers, with `parts` in place of its
    /// [`datatypes`](super::Contents::datatypes). One that has no parts stays as it is.
    pub fn rebuilt_on(&self, parts: &[Self]) -> Result<Self> {
        let contents = self.contents();
        let (integers, large) = (&contents.integers[..], &contents.large_counts[..]);
        // Except for arrays, this is the order of the arguments in both forms of a constructor.
        let numbers = integers.iter().map(|&number| number.into());
        let numbers = numbers.chain(contents.addresses.iter().map(|&bytes| bytes as i64));
        let numbers: Vec<i64> = numbers.chain(large.iter().copied()).collect();
        let halves = || numbers[1..].split_at(numbers.len() / 2);
        match (contents.combiner, parts) {
            (Combiner::Struct, _) => Self::structure(halves().0, halves().1, parts),
            (Combiner::Duplicate, [old]) => old.duplicate(),
            (Combiner::Contiguous, [old]) => Self::contiguous(numbers[0], old),
            (Combiner::Vector, [old]) => Self::vector(numbers[0], numbers[1], numbers[2], old),
            (Combiner::Hvector, [old]) => Self::hvector(numbers[0], numbers[1], numbers[2], old),
            (Combiner::Indexed, [old]) => Self::indexed(halves().0, halves().1, old),
            (Combiner::Hindexed, [old]) => Self::hindexed(halves().0, halves().1, old),
            (Combiner::IndexedBlock, [old]) => Self::indexed_block(numbers[1], &numbers[2..], old),
            (Combiner::HindexedBlock, [old]) => {
                Self::hindexed_block(numbers[1], &numbers[2..], old)
            }
            (Combiner::Resized, [old]) => Self::resized(old, numbers[0], numbers[1]),
            (Combiner::Subarray, [old]) => {
                let (count, order) = (integers[0] as usize, integers[integers.len() - 1]);
                let boxes = if large.is_empty() {
                    &numbers[1..]
                } else {
                    large
                };
                let [sizes, subsizes, starts] = three(boxes, count);
                Self::subarray(sizes, subsizes, starts, order, old)
            }
            (Combiner::Darray, [old]) => {
                let (count, last) = (integers[2] as usize, integers.len() - 1);
                let sizes = if large.is_empty() {
                    &numbers[3..][..count]
                } else {
                    large
                };
                let [distributions, blocks, grid] = three(&integers[last - 3 * count..], count);
                let (processes, rank, order) = (integers[0], integers[1], integers[last]);
                Self::darray(
                    processes,
                    rank,
                    sizes,
                    distributions,
                    blocks,
                    grid,
                    order,
                    old,
                )
            }
            _ => Ok(self.clone()),
        }
    }
}

/// The first three arrays in `numbers`, of `count` each.
fn three<N>(numbers: &[N], count: usize) -> [&[N]; 3] {
    [0, 1, 2].map(|array| &numbers[array * count..][..count])
}
