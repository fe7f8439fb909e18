//! Keeps byte vectors for reuse, so that a steady stream of messages allocates nothing.

use super::lent::Lent;

/// Capacities are powers of two from 64 bytes up.
const SMALLEST: u32 = 6;
const CLASSES: usize = 19;

pub struct Spare {
    classes: [Vec<Vec<u8>>; CLASSES],
    kept: usize,
    limit: usize,
}

impl Spare {
    /// It keeps at most `limit` bytes.
    pub const fn new(limit: usize) -> Self {
        Self {
            classes: [const { Vec::new() }; CLASSES],
            kept: 0,
            limit,
        }
    }

    /// An empty vector with room for `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        self.find(len).unwrap_or_else(Vec::with_capacity)
    }

    /// As [`Self::take`] if such a vector is kept, and else the capacity that a new one should have.
    #[inline]
    pub fn find(&mut self, len: usize) -> Result<Vec<u8>, usize> {
        let capacity = len.max(1 << SMALLEST).checked_next_power_of_two();
        let capacity = capacity.filter(|&it| it <= self.limit).ok_or(len)?;
        let class = self.classes.get_mut((capacity.ilog2() - SMALLEST) as usize);
        let bytes = class.ok_or(len)?.pop().ok_or(capacity)?;
        self.kept -= bytes.capacity();
        Ok(bytes)
    }

    /// A vector that holds `first` and then `second`.
    #[inline]
    pub fn copy(&mut self, first: &[u8], second: Lent<'_>) -> Vec<u8> {
        let mut bytes = self.take(first.len() + second.len());
        bytes.extend_from_slice(first);
        second.append_to(&mut bytes);
        bytes
    }

    #[inline]
    pub fn give(&mut self, mut bytes: Vec<u8>) {
        let class = bytes.capacity().max(1).ilog2().wrapping_sub(SMALLEST) as usize;
        if class >= CLASSES || bytes.capacity() > self.limit {
            return;
        } else if self.kept + bytes.capacity() > self.limit {
            // The sizes that were in use must not keep out those that are now.
            *self = Self::new(self.limit);
        }
        bytes.clear();
        self.kept += bytes.capacity();
        self.classes[class].push(bytes);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_size_is_kept_in_place_of_old_ones_and_never_beyond_the_limit() {
        let mut spare = Spare::new(4096);
        (0..4).for_each(|_| spare.give(Vec::with_capacity(1024)));
        spare.give(Vec::with_capacity(2048));
        spare.give(Vec::with_capacity(8192));
        assert_eq!(spare.find(1000), Err(1024));
        assert_eq!(spare.find(5000), Err(5000));
        assert_eq!(spare.find(2000).map(|it| it.capacity()), Ok(2048));
    }
}
