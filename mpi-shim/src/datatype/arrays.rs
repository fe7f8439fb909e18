//! Datatypes for a part of a multidimensional array: a box, or one process's share.
#![forbid(unsafe_code)]

use super::contents::Count;
use super::limits::too_large;
use super::shape::Shape;
use super::{Combiner, Datatype};
use crate::error::{Class, Error, Result};

// The numbers of the MPICH ABI.
pub(super) const ORDER_C: i32 = 56;
pub(super) const ORDER_FORTRAN: i32 = 57;
pub(super) const BLOCK: i32 = 121;
pub(super) const CYCLIC: i32 = 122;
pub(super) const UNDISTRIBUTED: i32 = 123;
pub(super) const DEFAULT_BLOCK: i32 = -49767;

/// The indices that are taken from one dimension: a block from `start`, and again every `period`.
struct Selection {
    size: isize,
    start: isize,
    block: isize,
    period: isize,
}

impl Selection {
    /// The selected items of an array of `item`, with the extent of the whole array.
    fn apply(&self, item: &Shape) -> Result<Shape> {
        let available = (self.size - self.start).max(0);
        let blocks = (available + self.period - self.block) / self.period;
        let rest = (available - blocks * self.period).max(0);
        let stride = item.extents(self.period.min(self.size))?;
        let whole = item
            .array(self.block.min(available) as usize)?
            .repeated(blocks as usize, stride);
        let last = item
            .array(rest as usize)?
            .moved(item.extents(available - rest)?);
        let selected = Shape::joined([whole, last])?.moved(item.extents(self.size - available)?)?;
        selected.resized(0, item.extents(self.size)?)
    }
}

fn invalid(message: String) -> Error {
    Error::new(Class::Arg, message)
}

/// The items along a dimension. The limit is above any memory, and keeps a [`Selection`]'s sums in range.
fn size_of_dimension(size: impl Count) -> Result<isize> {
    Some(size.get())
        .filter(|&size| size <= isize::MAX / 4)
        .ok_or_else(too_large)
}

/// The number of dimensions, which each of the arrays' `lengths` must be.
fn dimensions(lengths: &[usize]) -> Result<i32> {
    let count = lengths[0];
    let is_valid = count > 0 && lengths.iter().all(|&length| length == count);
    let count = i32::try_from(count).ok().filter(|_| is_valid);
    count.ok_or_else(|| Error::new(Class::Dims, "an array needs at least one dimension"))
}

fn select(mut selections: Vec<Selection>, order: i32, old: &Datatype) -> Result<Shape> {
    match order {
        ORDER_C => selections.reverse(),
        ORDER_FORTRAN => {}
        _ => {
            return Err(invalid(format!(
                "{order} is not MPI_ORDER_C or MPI_ORDER_FORTRAN"
            )));
        }
    }
    selections
        .iter()
        .try_fold(old.0.shape.clone(), |item, selection| {
            selection.apply(&item)
        })
}

impl Datatype {
    /// `MPI_Type_create_subarray`
    pub fn subarray<N: Count>(
        sizes: &[N],
        subsizes: &[N],
        starts: &[N],
        order: i32,
        old: &Self,
    ) -> Result<Self> {
        let count = dimensions(&[sizes.len(), subsizes.len(), starts.len()])?;
        let selection = |at: usize| {
            let size = size_of_dimension(sizes[at])?;
            let (block, start) = (subsizes[at].get(), starts[at].get());
            if size < 1 || block < 0 || start < 0 || start > size - block {
                let message =
                    format!("dimension {at} has {size} items, so not {block} from {start} on");
                return Err(invalid(message));
            }
            Ok(Selection {
                size,
                start,
                block,
                period: 2 * size,
            })
        };
        let selections = (0..sizes.len()).map(selection).collect::<Result<_>>()?;
        let contents = old.used_by(Combiner::Subarray).with(&[count]);
        let contents = contents.with(sizes).with(subsizes).with(starts);
        old.derive(select(selections, order, old)?, contents.with(&[order]))
    }

    /// `MPI_Type_create_darray`
    #[allow(clippy::too_many_arguments, reason = "they are the standard's")]
    pub fn darray(
        processes: i32,
        rank: i32,
        sizes: &[impl Count],
        distributions: &[i32],
        blocks: &[i32],
        grid: &[i32],
        order: i32,
        old: &Self,
    ) -> Result<Self> {
        let count = dimensions(&[sizes.len(), distributions.len(), blocks.len(), grid.len()])?;
        let places = grid
            .iter()
            .try_fold(1_i32, |all, &side| all.checked_mul(side.max(0)));
        if places != Some(processes) {
            return Err(invalid(format!(
                "a grid of {grid:?} does not have {processes} processes"
            )));
        }
        if !(0..processes).contains(&rank) {
            let message = format!("there is no rank {rank} among {processes}");
            return Err(Error::new(Class::Rank, message));
        }
        // The grid is in row-major order, whatever the array's.
        let mut below = processes;
        let selection = |at: usize| {
            below /= grid[at];
            let (size, side) = (size_of_dimension(sizes[at])?, grid[at] as isize);
            let block = match (distributions[at], blocks[at]) {
                (UNDISTRIBUTED, _) | (BLOCK, DEFAULT_BLOCK) => (size + side - 1) / side,
                (CYCLIC, DEFAULT_BLOCK) => 1,
                (BLOCK, block) if block as isize * side >= size => block as isize,
                (CYCLIC, block) => block as isize,
                _ => 0,
            };
            if size < 1 || block < 1 {
                let message = format!(
                    "dimension {at}, of {size} items on {side} processes, cannot be distributed so"
                );
                return Err(invalid(message));
            }
            let start = (rank / below) as isize % side * block;
            Ok(Selection {
                size,
                start,
                block,
                period: block * side,
            })
        };
        let selections = (0..sizes.len()).map(selection).collect::<Result<_>>()?;
        let contents = old
            .used_by(Combiner::Darray)
            .with(&[processes, rank, count]);
        let contents = contents
            .with(sizes)
            .with(distributions)
            .with(blocks)
            .with(grid);
        old.derive(select(selections, order, old)?, contents.with(&[order]))
    }
}
