//! Keeps byte vectors for reuse, so that a steady stream of messages allocates nothing.

/// Capacities are powers of two from 64 bytes up.
const SMALLEST: u32 = 6;
const CLASSES: usize = 17;
/// The most bytes kept.
const LIMIT: usize = 8 << 20;

#[derive(Default)]
pub(crate) struct Spare {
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
    pub fn copy(&mut self, first: &[u8], second: &[u8]) -> Vec<u8> {
        let mut bytes = self.take(first.len() + second.len());
        bytes.extend_from_slice(first);
        bytes.extend_from_slice(second);
        bytes
    }

    /// A vector that holds the `len` bytes at `start`, which others may be writing.
    ///
    /// # Safety
    /// They must be readable.
    pub unsafe fn snapshot(&mut self, start: *const u8, len: usize) -> Vec<u8> {
        let mut bytes = self.take(len);
        // SAFETY: the vector has the room, which the copy fills.
        unsafe {
            verbs::raw::copy_racing(start, bytes.as_mut_ptr(), len);
            bytes.set_len(len);
        }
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
