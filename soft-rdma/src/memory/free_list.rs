//! The free ranges of the heap file, found by size and merged by offset, each in logarithmic time.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// No range crosses a power of two, which is where one arena ends and the next begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FreeList {
    /// Lengths by offsets.
    by_offset: BTreeMap<u64, u64>,
    /// Lengths, each with its offset.
    by_len: BTreeSet<(u64, u64)>,
}

impl FreeList {
    /// Takes `len` bytes from the front of the smallest range that has them, and returns their offset.
    pub fn take(&mut self, len: u64) -> Option<u64> {
        let &(size, offset) = self.by_len.range((len, 0)..).next()?;
        self.remove(offset);
        if size > len {
            self.insert(offset + len..offset + size);
        }
        Some(offset)
    }

    /// Adds a range, and returns what it makes with its neighbours.
    pub fn give(&mut self, mut range: Range<u64>) -> Range<u64> {
        if !range.end.is_power_of_two() {
            range.end += self.remove(range.end);
        }
        if let Some((&before, &len)) = self.by_offset.range(..range.start).next_back()
            && before + len == range.start
            && !range.start.is_power_of_two()
        {
            range.start -= self.remove(before);
        }
        self.insert(range.clone());
        range
    }

    fn insert(&mut self, Range { start, end }: Range<u64>) {
        self.by_offset.insert(start, end - start);
        self.by_len.insert((end - start, start));
    }

    /// Returns the length of the range at `offset`, which is zero if there was none.
    fn remove(&mut self, offset: u64) -> u64 {
        let len = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_len.remove(&(len, offset));
        len
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A search through the holes would take ten billion steps.
    #[test]
    fn larger_blocks_pass_any_number_of_holes_and_smaller_ones_fill_them() {
        const HOLES: u64 = 100_000;
        const START: u64 = 1 << 30;
        let mut list = FreeList::default();
        let tail = list.give(START + 2 * HOLES..2 * START).start;
        (0..HOLES).for_each(|hole| _ = list.give(START + 2 * hole..START + 2 * hole + 1));
        assert!((0..HOLES).all(|block| list.take(2) == Some(tail + 2 * block)));
        assert_eq!([list.take(1), list.take(1)], [Some(START), Some(START + 2)]);
    }
}
