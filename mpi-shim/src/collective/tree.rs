//! The tree that rooted collectives run over: a binomial one, generalized to a wider radix.
#![forbid(unsafe_code)]

use super::schedule::Schedule;

/// Below this many bytes a message costs mostly latency, so a wider, shallower tree is faster.
const SHORT: usize = 1024;

/// One rank's place in a tree. Counted from the root, each subtree is a run of ranks.
#[derive(Clone, Copy)]
pub(super) struct Tree {
    rank: usize,
    size: usize,
    /// The base-2 logarithm of the radix; itself a power of two.
    bits: u32,
    /// `None` at the root.
    pub parent: Option<usize>,
    /// How many ranks this one's subtree has, itself included.
    pub ranks: usize,
}

/// A subtree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Child {
    pub rank: usize,
    /// How far its rank is past its parent's.
    pub offset: usize,
    /// How many ranks it has, at most.
    pub ranks: usize,
}

impl Tree {
    /// The tree for messages of `len` bytes.
    #[inline]
    pub fn new(schedule: &Schedule<'_>, root: usize, len: usize) -> Self {
        let bits = match len {
            _ if schedule.is_crowded() => 4,
            ..SHORT => 2,
            _ => 1,
        };
        Self::with_radix(bits, schedule.rank, schedule.size, root)
    }

    #[inline]
    fn with_radix(bits: u32, rank: usize, size: usize, root: usize) -> Self {
        if rank == root {
            return Self {
                rank,
                size,
                bits,
                parent: None,
                ranks: size,
            };
        }
        let place = if rank > root {
            rank - root
        } else {
            rank + size - root
        };
        let width = 1 << (place.trailing_zeros() & !(bits - 1));
        let offset = place & ((width << bits) - 1);
        let parent = Some(if rank >= offset {
            rank - offset
        } else {
            rank + size - offset
        });
        Self {
            rank,
            size,
            bits,
            parent,
            ranks: width.min(size - place),
        }
    }

    /// The subtree that holds the rank `distance` past this one.
    #[inline]
    fn child(self, distance: usize) -> Option<Child> {
        let ranks = 1 << (distance.checked_ilog2()? & !(self.bits - 1));
        let offset = distance & !(ranks - 1);
        let rank = self.rank + offset;
        let rank = if rank < self.size {
            rank
        } else {
            rank - self.size
        };
        (distance < self.ranks).then_some(Child {
            rank,
            offset,
            ranks,
        })
    }

    /// The children in the order of their ranks, which is the order in which they finish.
    #[inline]
    pub fn nearest_first(self) -> impl Iterator<Item = Child> {
        std::iter::successors(self.child(1), move |it| self.child(it.offset + it.ranks))
    }

    /// The children with the largest subtrees first.
    #[inline]
    pub fn farthest_first(self) -> impl Iterator<Item = Child> {
        std::iter::successors(self.child(self.ranks - 1), move |it| {
            self.child(it.offset - 1)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The ranks under `rank`, depth first.
    fn walk(bits: u32, rank: usize, size: usize, root: usize) -> Vec<usize> {
        let tree = Tree::with_radix(bits, rank, size, root);
        let mut backwards: Vec<_> = tree.farthest_first().collect();
        backwards.reverse();
        assert_eq!(backwards, tree.nearest_first().collect::<Vec<_>>());
        let mut ranks = vec![rank];
        for child in backwards {
            assert_eq!(
                Tree::with_radix(bits, child.rank, size, root).parent,
                Some(rank)
            );
            assert_eq!(child.offset, ranks.len());
            ranks.extend(walk(bits, child.rank, size, root));
        }
        assert_eq!(ranks.len(), tree.ranks);
        ranks
    }

    #[test]
    fn every_tree_holds_each_rank_once_in_order_from_the_root() {
        for (bits, size) in [1, 2, 4]
            .into_iter()
            .flat_map(|bits| (1..300).map(move |size| (bits, size)))
        {
            for root in [0, size / 3, size - 1] {
                let expected: Vec<_> = (root..size).chain(0..root).collect();
                assert_eq!(walk(bits, root, size, root), expected);
            }
        }
    }
}
