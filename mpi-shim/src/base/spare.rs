//! Keeps byte vectors for reuse, so that a steady stream of messages allocates nothing.

use super::lent::Lent;

/// Capacities are powers of two from 64 bytes up.
const SMALLEST: u32 = 6;
const CLASSES: usize = 17;
/// The most bytes kept.
const LIMIT: usize = 8 << 20;

#[derive(Default)]
pub struct Spare {
    classes: [Vec<Vec<u8>>; CLASSES],
    kept: usize,
}

impl Spare {
    /// An empty vector with room for `len` bytes.
    #[inline]
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let capacity = len.max(1 << SMALLEST).next_power_of_two();
        match self
            .classes
            .get_mut((capacity.ilog2() - SMALLEST) as usize)
            .map(Vec::pop)
        {
            Some(Some(bytes)) => {
                self.kept -= bytes.capacity();
                bytes
            }
            Some(None) => Vec::with_capacity(capacity),
            None => Vec::with_capacity(len),
        }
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
        let class = bytes.capacity().max(1).ilog2().wrapping_sub(SMALLEST);
        if let Some(class) = self.classes.get_mut(class as usize)
            && self.kept + bytes.capacity() <= LIMIT
        {
            bytes.clear();
            self.kept += bytes.capacity();
            class.push(bytes);
        }
    }
}
