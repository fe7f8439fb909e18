//! Grids of ranks in row-major order, and choosing their sides.

use crate::error::{Class, Error, Result};
use crate::types::{Rank, check_ranks};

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

/// `MPI_Dims_create`: fills the zeros of `dims` with falling sides, so that the grid has `nodes`
/// ranks and the largest of them less the smallest is least.
pub fn balance_dims(nodes: i32, dims: &mut [i32]) -> Result<()> {
    let open = dims.iter().filter(|&&side| side == 0).count();
    let fixed = product(dims.iter().copied().filter(|&side| side != 0));
    let rest = fixed
        .filter(|fixed| nodes > 0 && nodes % fixed == 0)
        .map(|fixed| nodes / fixed);
    let Some(sides) = rest.and_then(|rest| Search::sides(rest, open)) else {
        let message = format!("no grid of {nodes} ranks has the sides {dims:?}");
        return Err(Error::new(Class::Dims, message));
    };
    let mut sides = sides.into_iter();
    dims.iter_mut()
        .filter(|side| **side == 0)
        .for_each(|side| *side = sides.next().unwrap_or(1));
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

/// A search for the sides whose largest less smallest is least. Among equals it keeps the first
/// that it finds, whose largest sides are least.
struct Search {
    /// The sides above 1 that are chosen so far, falling.
    chosen: Vec<i32>,
    best: Option<Vec<i32>>,
    best_spread: i32,
}

impl Search {
    /// The best `count` sides whose product is `number`, falling and without those that are 1.
    fn sides(number: i32, count: usize) -> Option<Vec<i32>> {
        let mut search = Self {
            chosen: Vec::new(),
            best: None,
            best_spread: i32::MAX,
        };
        search.extend(number, count, &divisors(number));
        search.best
    }

    /// Tries the ways of making `rest` from `open` more sides, each 1 or one of `allowed`.
    fn extend(&mut self, rest: i32, open: usize, allowed: &[i32]) {
        if rest == 1 {
            let smallest = self.chosen.last().filter(|_| open == 0).unwrap_or(&1);
            let spread = self.chosen.first().unwrap_or(&1) - smallest;
            if spread < self.best_spread {
                (self.best, self.best_spread) = (Some(self.chosen.clone()), spread);
            }
            return;
        }
        let power = |side: i32, count: usize| i64::from(side).saturating_pow(count.min(32) as u32);
        for (at, &side) in allowed.iter().enumerate() {
            if rest % side != 0 || power(side, open) < rest.into() {
                continue;
            }
            // A better grid has no side below this, which leaves less room as `side` grows.
            let least = (self.chosen.first().unwrap_or(&side) - self.best_spread + 1).max(1);
            if power(least, open - 1) > (rest / side).into() {
                break;
            }
            self.chosen.push(side);
            self.extend(rest / side, open - 1, &allowed[..=at]);
            self.chosen.pop();
        }
    }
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
    fn the_largest_side_less_the_smallest_is_least() {
        /// Every way to make `number` from `count` falling sides of at most `limit`.
        fn grids(number: i32, count: usize, limit: i32) -> Vec<Vec<i32>> {
            if count == 0 {
                return Vec::from_iter((number == 1).then(Vec::new));
            }
            let sides = (1..=limit.min(number)).filter(|side| number % side == 0);
            let with = |side| {
                let rests = grids(number / side, count - 1, side).into_iter();
                rests.map(move |rest| [vec![side], rest].concat())
            };
            sides.flat_map(with).collect()
        }
        assert_eq!(balanced(3600, [0; 4]), Some([10, 10, 6, 6]));
        for (nodes, count) in (1..=400)
            .chain([3600, 5040])
            .flat_map(|nodes| (1..=5).map(move |count| (nodes, count)))
        {
            let mut dims = vec![0; count];
            balance_dims(nodes, &mut dims).unwrap();
            let all = grids(nodes, count, nodes).into_iter();
            assert_eq!(
                Some(dims),
                all.min_by_key(|sides| sides[0] - sides[count - 1])
            );
        }
    }

    #[test]
    fn the_ints_with_the_most_divisors_are_balanced() {
        for nodes in [2_095_133_040, 1_396_755_360, 2_090_188_800, 1 << 30] {
            for count in (1..=32).chain([1000]) {
                let mut dims = vec![0; count];
                balance_dims(nodes, &mut dims).unwrap();
                assert_eq!(dims.iter().product::<i32>(), nodes);
                assert!(dims.is_sorted_by(|a, b| a >= b));
            }
        }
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
