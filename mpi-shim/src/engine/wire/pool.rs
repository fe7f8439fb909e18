//! Registered buffers for bytes that cannot be posted from where they are.

use verbs::LocalKey;
use verbs::raw::Segment;

use super::{Packets, Wire};

/// Buffers added when none is free.
const GROWTH: usize = 16;

/// One buffer of [`Pool::size`] bytes, which the holder alone uses until it is given back.
#[derive(Clone, Copy, Debug)]
pub struct Bounce {
    pub start: *mut u8,
    key: LocalKey,
}

impl Bounce {
    #[inline]
    pub fn segment(self, len: usize) -> Segment {
        Segment::new(self.start, len as u32, self.key)
    }
}

/// The buffer given back last is taken first, so few of them are ever touched. The queues' depths
/// bound how many there are.
pub struct Pool {
    pub size: usize,
    free: Vec<Bounce>,
    memory: Vec<Packets>,
}

impl Pool {
    pub fn new(size: usize) -> Self {
        Self {
            size,
            free: Vec::new(),
            memory: Vec::new(),
        }
    }

    #[inline]
    pub fn give(&mut self, bounce: Bounce) {
        self.free.push(bounce);
    }
}

impl Wire {
    /// A free buffer, unless the engine has just failed for want of one.
    #[inline]
    pub fn bounce(&mut self) -> Option<Bounce> {
        self.pool.free.pop().or_else(|| self.grow_pool())
    }

    /// A buffer that holds `parts`, one after the other.
    #[inline]
    pub fn stage(&mut self, parts: &[&[u8]]) -> Option<Bounce> {
        let bounce = self.bounce()?;
        let mut filled = 0;
        for part in parts {
            assert!(part.len() <= self.pool.size - filled);
            // SAFETY: the buffer is ours, and the part fits.
            unsafe {
                bounce
                    .start
                    .add(filled)
                    .copy_from_nonoverlapping(part.as_ptr(), part.len())
            };
            filled += part.len();
        }
        Some(bounce)
    }

    #[cold]
    fn grow_pool(&mut self) -> Option<Bounce> {
        let (size, access) = (self.pool.size, self.domain.pd.read_sink_access());
        let memory = self
            .allocate(GROWTH * size, access)
            .map_err(|error| self.fail(error))
            .ok()?;
        let (start, key) = (memory.start(), memory.key());
        let buffer = |index| Bounce {
            start: start.wrapping_add(index * size),
            key,
        };
        self.pool.free.extend((0..GROWTH).rev().map(buffer));
        self.pool.memory.push(memory);
        self.pool.free.pop()
    }
}
