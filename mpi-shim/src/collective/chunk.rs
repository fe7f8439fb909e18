//! The packed bytes that collective algorithms work on.
#![forbid(unsafe_code)]

use crate::base::LentMut;

/// A run of bytes that is lent until its collective ends. Those of an input are never written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Chunk(pub LentMut<'static>);

impl Chunk {
    pub const EMPTY: Self = Self(LentMut::EMPTY);

    #[inline]
    pub fn start(self) -> *mut u8 {
        self.0.as_ptr()
    }

    #[inline]
    pub fn len(self) -> usize {
        self.0.len()
    }

    /// As many of the `len` bytes from `offset` on as there are.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        Self(self.0.skip(offset).first(len))
    }

    /// The bytes from `offset` on.
    #[inline]
    pub fn skip(self, offset: usize) -> Self {
        Self(self.0.skip(offset))
    }

    /// Its pieces of `each` bytes, of which the last may be shorter.
    pub fn segments(self, each: usize) -> impl Iterator<Item = Self> {
        (0..self.len())
            .step_by(each)
            .map(move |offset| self.slice(offset, each))
    }
}

/// A chunk for each peer.
pub(super) enum Parts {
    /// Consecutive pieces of `each` bytes; the last ones may be short or empty.
    Even {
        all: Chunk,
        each: usize,
    },
    Listed(Vec<Chunk>),
}

impl Parts {
    /// `all` cut into `count` nearly equal pieces, between items of `unit` bytes.
    pub fn dividing(all: Chunk, count: usize, unit: usize) -> Self {
        Self::Even {
            all,
            each: (all.len() / unit).div_ceil(count) * unit,
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Chunk {
        match self {
            Self::Even { all, each } => all.slice(index * each, *each),
            Self::Listed(chunks) => chunks[index],
        }
    }

    /// The bytes in all of them.
    pub fn total(&self) -> usize {
        match self {
            Self::Even { all, .. } => all.len(),
            Self::Listed(chunks) => chunks.iter().map(|chunk| chunk.len()).sum(),
        }
    }
}
