//! The packed bytes that collective algorithms work on.

use crate::base::LentMut;

/// A run of bytes that stays valid until its collective ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Span {
    start: *mut u8,
    len: usize,
}

// SAFETY: the bytes are the collective's, on whichever thread advances it.
unsafe impl Send for Span {}

impl Span {
    pub const EMPTY: Self = Self {
        start: std::ptr::dangling_mut(),
        len: 0,
    };

    /// # Safety
    /// The bytes stay valid until the collective ends, and are writable unless they are its input.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        Self { start, len }
    }

    #[inline]
    pub fn start(self) -> *mut u8 {
        self.start
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline]
    pub fn lent(self) -> LentMut<'static> {
        // SAFETY: a span outlives its collective, which ends only once it is idle or has failed.
        unsafe { LentMut::new(self.start, self.len) }
    }

    /// As many of the `len` bytes from `offset` on as there are.
    #[inline]
    pub fn slice(self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self {
            start: self.start.wrapping_add(offset),
            len: len.min(self.len - offset),
        }
    }

    /// The bytes from `offset` on.
    #[inline]
    pub fn skip(self, offset: usize) -> Self {
        self.slice(offset, usize::MAX)
    }

    /// Its pieces of `each` bytes, of which the last may be shorter.
    pub fn segments(self, each: usize) -> impl Iterator<Item = Self> {
        (0..self.len)
            .step_by(each)
            .map(move |offset| self.slice(offset, each))
    }
}

/// A span for each peer.
pub(super) enum Parts {
    /// Consecutive pieces of `each` bytes; the last ones may be short or empty.
    Even {
        all: Span,
        each: usize,
    },
    Listed(Vec<Span>),
}

impl Parts {
    /// `all` cut into `count` nearly equal pieces, between items of `unit` bytes.
    pub fn dividing(all: Span, count: usize, unit: usize) -> Self {
        Self::Even {
            all,
            each: (all.len / unit).div_ceil(count) * unit,
        }
    }

    #[inline]
    pub fn get(&self, index: usize) -> Span {
        match self {
            Self::Even { all, each } => all.slice(index * each, *each),
            Self::Listed(spans) => spans[index],
        }
    }

    /// The bytes in all of them.
    pub fn total(&self) -> usize {
        match self {
            Self::Even { all, .. } => all.len,
            Self::Listed(spans) => spans.iter().map(|span| span.len).sum(),
        }
    }
}
