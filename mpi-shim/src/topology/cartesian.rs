//! Grids of ranks in row-major order, and choosing their sides.

use super::check_ranks;
use crate::{Class, Error, Rank, Result};

/// A grid, which has at most `i32::MAX` ranks.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cartesian {
    /// The length of each side.
    pub dims: Vec<i32>,
    /// Whether each side wraps around.
    pub periods: Vec<bool>,
}

/// The product of `sides`, if each is positive and it fits.
fn product(mut sides: impl Iterator<Item = i32>) -> Option<i32> {
    sides.try_fold(1_i32, |all, side| {
        all.checked_mul(side).filter(|_| side > 0)
    })
}

impl Cartesian {
    /// Checks that the sides are positive.
    pub fn new(dims: &[i32], periods: &[bool]) -> Result<Self> {
        if product(dims.iter().copied()).is_none() || dims.len() != periods.len() {
            return Err(Error::new(
                Class::Dims,
                format!("a grid cannot have the sides {dims:?}"),
            ));
        }
        Ok(Self {
            dims: dims.into(),
            periods: periods.into(),
        })
    }

    /// How many ranks it has.
    pub fn size(&self) -> usize {
        self.dims.iter().product::<i32>() as usize
    }

    /// Where `rank` is.
    pub fn coordinates(&self, rank: Rank) -> Result<Vec<i32>> {
        check_ranks(&[rank.0], self.size())?;
        let mut below = self.size() as i32;
        let coordinate = |side: &i32| {
            below /= side;
            rank.0 / below % side
        };
        Ok(self.dims.iter().map(coordinate).collect())
    }

    /// `coordinate` on side `at`, wrapped around if that side is periodic.
    fn place(&self, at: usize, coordinate: i64) -> Option<i32> {
        let wrapped = coordinate.rem_euclid(self.dims[at].into());
        (self.periods[at] || wrapped == coordinate).then_some(wrapped as i32)
    }

    /// The rank at `coordinates`, of which there is one for each side.
    pub fn rank_at(&self, coordinates: &[i32]) -> Result<Rank> {
        let rank = self
            .dims
            .iter()
            .enumerate()
            .try_fold(0, |rank, (at, side)| {
                Some(rank * side + self.place(at, (*coordinates.get(at)?).into())?)
            });
        let message = || format!("{coordinates:?} is outside the grid {:?}", self.dims);
        rank.map(Rank)
            .ok_or_else(|| Error::new(Class::Arg, message()))
    }

    /// The ranks `step` before and after `rank` along one side; [`Rank::NULL`] beyond an edge.
    pub fn shift(&self, rank: Rank, direction: i32, step: i32) -> Result<(Rank, Rank)> {
        let (at, sides) = (direction as usize, self.dims.len());
        let Some(&here) = self.coordinates(rank)?.get(at) else {
            let message = format!("there is no direction {direction} among {sides}");
            return Err(Error::new(Class::Dims, message));
        };
        let below: i32 = self.dims[at + 1..].iter().product();
        let moved = |step: i64| match self.place(at, i64::from(here) + step) {
            Some(there) => Rank(rank.0 + (there - here) * below),
            None => Rank::NULL,
        };
        Ok((moved(-i64::from(step)), moved(step.into())))
    }

    pub(super) fn neighbors(&self, rank: Rank) -> Result<Vec<Rank>> {
        let pairs = (0..self.dims.len() as i32).map(|at| self.shift(rank, at, 1).map(Into::into));
        Ok(pairs.collect::<Result<Vec<[Rank; 2]>>>()?.into_flattened())
    }
}

/// `MPI_Dims_create`: fills the zeros of `dims` with falling sides that are as alike as they can
/// be, so that the grid has `nodes` ranks.
pub fn balance_dims(nodes: i32, dims: &mut [i32]) -> Result<()> {
    let open = dims.iter().filter(|&&side| side == 0).count();
    let fixed = product(dims.iter().copied().filter(|&side| side != 0));
    let rest = fixed
        .filter(|fixed| nodes > 0 && nodes % fixed == 0)
        .map(|fixed| nodes / fixed);
    let Some(mut sides) = rest.and_then(|rest| factors(rest, open, &divisors(rest))) else {
        let message = format!("no grid of {nodes} ranks has the sides {dims:?}");
        return Err(Error::new(Class::Dims, message));
    };
    dims.iter_mut()
        .filter(|side| **side == 0)
        .for_each(|side| *side = sides.pop().unwrap_or(1));
    Ok(())
}

/// The divisors of `number` above 1, in rising order.
fn divisors(number: i32) -> Vec<i32> {
    let low = (1..=number.isqrt()).filter(|divisor| number % divisor == 0);
    let mut all: Vec<_> = low
        .flat_map(|divisor| [divisor, number / divisor])
        .collect();
    all.sort_unstable();
    all.dedup();
    all.split_off(1)
}

/// At most `count` of `allowed`, rising, whose product is `number` and whose largest is least.
fn factors(number: i32, count: usize, allowed: &[i32]) -> Option<Vec<i32>> {
    if number == 1 {
        return Some(Vec::new());
    }
    let reaches = |largest: i32| largest.saturating_pow(count.min(32) as u32) >= number;
    allowed.iter().enumerate().find_map(|(at, &largest)| {
        let fits = number % largest == 0 && reaches(largest);
        let mut rest = fits.then(|| factors(number / largest, count - 1, &allowed[..=at]))??;
        rest.push(largest);
        Some(rest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn balanced<const N: usize>(nodes: i32, mut dims: [i32; N]) -> Option<[i32; N]> {
        balance_dims(nodes, &mut dims).ok().map(|()| dims)
    }

    #[test]
    fn sides_are_as_alike_as_they_can_be() {
        assert_eq!(balanced(6, [0, 0]), Some([3, 2]));
        assert_eq!(balanced(7, [0, 0]), Some([7, 1]));
        assert_eq!(balanced(6, [0, 3, 0]), Some([2, 3, 1]));
        assert_eq!(balanced(72, [0, 0]), Some([9, 8]));
        assert_eq!(balanced(1 << 30, [0; 3]), Some([1024; 3]));
        assert_eq!(balanced(i32::MAX, [0, 0]), Some([i32::MAX, 1]));
        assert_eq!(balanced(1, []), Some([]));
    }

    #[test]
    fn impossible_sides_are_refused() {
        for (nodes, dims) in [(7, [0, 3]), (6, [-1, 0]), (0, [0, 0]), (12, [2, 3])] {
            assert_eq!(balanced(nodes, dims), None);
        }
    }

    #[test]
    fn shifts_wrap_only_periodic_sides() {
        let grid = Cartesian::new(&[2, 3], &[false, true]).unwrap();
        assert_eq!(grid.coordinates(Rank(5)).unwrap(), [1, 2]);
        assert_eq!(grid.neighbors(Rank(5)).unwrap(), [2, -1, 4, 3].map(Rank));
        assert_eq!(
            grid.shift(Rank(0), 1, i32::MIN).unwrap(),
            (Rank(2), Rank(1))
        );
        assert_eq!(grid.rank_at(&[1, -1]).unwrap(), Rank(5));
        assert_eq!(grid.rank_at(&[2, 0]).unwrap_err().class(), Class::Arg);
    }
}
