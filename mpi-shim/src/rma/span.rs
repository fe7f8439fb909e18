//! The bytes that one side of an operation names, in this process or in a window.
//!
//! Others may be writing a window, so a run is copied only by `copy_racing`.

use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr;

use verbs::raw::copy_racing;

use crate::raw::{Buffer, Layout};

/// Data that is scattered on both sides passes through a buffer of this size on the stack.
pub(super) const STAGE_BYTES: usize = 8192;

/// Where the items of a derived datatype lie, from the start of a [`Span`].
#[derive(Clone, Copy)]
pub(super) struct Pattern<'a> {
    pub layout: &'a Layout,
    pub count: usize,
}

/// A stream of `len` bytes: one run from `start`, or the beginning of a pattern placed there.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    /// An address in this process, or an offset in a window.
    pub start: usize,
    pub len: usize,
    pub pattern: Option<Pattern<'a>>,
}

impl<'a> From<Buffer<'a>> for Span<'a> {
    #[inline]
    fn from(buffer: Buffer<'a>) -> Self {
        match buffer.contiguous() {
            Some(start) => Self::run(start, buffer.bytes()),
            None => Self {
                pattern: Some(Pattern {
                    layout: buffer.datatype.layout(),
                    count: buffer.count,
                }),
                ..Self::run(buffer.address, buffer.bytes())
            },
        }
    }
}

impl<'a> Span<'a> {
    #[inline]
    pub fn run(start: *const u8, len: usize) -> Self {
        Self::run_at(start.expose_provenance(), len)
    }

    #[inline]
    pub fn run_at(start: usize, len: usize) -> Self {
        let pattern = None;
        Self {
            start,
            len,
            pattern,
        }
    }

    pub fn of(bytes: &[u8]) -> Self {
        Self::run(bytes.as_ptr(), bytes.len())
    }

    #[inline]
    pub fn pointer(self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.start)
    }

    /// The same bytes, in a window that starts at `base`.
    #[inline]
    pub fn rebased(self, base: usize) -> Self {
        let start = self.start.wrapping_add(base);
        Self { start, ..self }
    }

    /// Its first `len` bytes, which it must have.
    #[inline]
    pub fn prefix(self, len: usize) -> Self {
        Self { len, ..self }
    }

    /// From the lowest byte that it names to past the highest, unless that overflows.
    #[inline]
    pub fn bounds(self) -> Option<Range<usize>> {
        let Some(Pattern { layout, count }) = self.pattern else {
            return Some(self.start..self.start.checked_add(self.len)?);
        };
        let span = layout.span(count);
        Some(self.start.checked_add_signed(span.start)?..self.start.checked_add_signed(span.end)?)
    }

    /// Its runs of neighbouring bytes, in order.
    pub fn blocks(self) -> impl Iterator<Item = Range<usize>> + 'a {
        let mut pattern = self.pattern.map(|it| it.layout.blocks(it.count));
        let mut left = self.len;
        std::iter::from_fn(move || {
            let (offset, len) = match &mut pattern {
                _ if left == 0 => return None,
                Some(blocks) => blocks.next()?,
                None => (0, left),
            };
            let (start, len) = (self.start.wrapping_add_signed(offset), len.min(left));
            left -= len;
            Some(start..start.wrapping_add(len))
        })
    }

    /// Whether it is one block, or its blocks have at least `bytes` on average.
    pub fn is_coarse(self, bytes: usize) -> bool {
        self.blocks().nth((self.len / bytes).max(1)).is_none()
    }

    /// Copies `len` bytes of the stream, from `skip` on, to `out`.
    ///
    /// # Safety
    /// The span is readable memory that has those bytes, and `out` has room for them.
    #[inline]
    pub unsafe fn gather(self, skip: usize, out: *mut u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match self.pattern {
                Some(pattern) => pattern.layout.pack(self.pointer(), skip, out, len),
                None => copy_racing(self.pointer().add(skip), out, len),
            }
        }
    }

    /// Overwrites `len` bytes of the stream, from `skip` on, with those at `input`.
    ///
    /// # Safety
    /// The span is writable memory that has those bytes, and `input` has as many.
    #[inline]
    pub unsafe fn scatter(self, skip: usize, input: *const u8, len: usize) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match self.pattern {
                Some(pattern) => pattern.layout.unpack(self.pointer(), skip, input, len),
                None => copy_racing(input, self.pointer().add(skip), len),
            }
        }
    }

    /// Adds the stream to the end of `out`.
    ///
    /// # Safety
    /// The span is readable memory.
    pub unsafe fn append_to(self, out: &mut Vec<u8>) {
        let end = out.len();
        out.resize(end + self.len, 0);
        // SAFETY: `out` has just been given the room.
        unsafe { self.gather(0, out.as_mut_ptr().add(end), self.len) }
    }

    /// Shows `visit` the bytes `part` of the stream, packed, as (position, pointer, length).
    /// Each piece is a whole number of `unit`s.
    ///
    /// # Safety
    /// The span is readable memory that has those bytes.
    #[inline]
    pub unsafe fn read_packed(
        self,
        part: Range<usize>,
        unit: usize,
        mut visit: impl FnMut(usize, *const u8, usize),
    ) {
        if self.pattern.is_none() {
            let start = self.pointer().wrapping_add(part.start);
            return visit(part.start, start, part.len());
        }
        let mut stage = MaybeUninit::<[u8; STAGE_BYTES]>::uninit();
        for piece in split(part, STAGE_BYTES / unit * unit) {
            // SAFETY: a piece fits the stage, and the caller vouches for the span.
            unsafe { self.gather(piece.start, stage.as_mut_ptr().cast(), piece.len()) };
            visit(piece.start, stage.as_ptr().cast(), piece.len());
        }
    }

    /// Copies the stream to another of the same length.
    ///
    /// # Safety
    /// This span is readable memory, and `to` is writable memory.
    #[inline]
    pub unsafe fn copy_to(self, to: Span<'_>) {
        // SAFETY: the caller vouches for both sides.
        unsafe {
            match to.pattern {
                None => self.gather(0, to.pointer(), self.len),
                Some(_) => self.read_packed(0..self.len, 1, |skip, packed, len| {
                    to.scatter(skip, packed, len);
                }),
            }
        }
    }
}

/// `whole` in pieces of at most `limit`.
pub(super) fn split(whole: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let end = whole.end;
    whole
        .step_by(limit)
        .map(move |start| start..end.min(start + limit))
}

/// Hands out a span's blocks in pieces of the sizes asked for.
pub(super) struct Cursor<I> {
    blocks: I,
    /// What is left of the current block.
    rest: Range<usize>,
}

impl<I: Iterator<Item = Range<usize>>> Cursor<I> {
    pub fn new(blocks: I) -> Self {
        Self { blocks, rest: 0..0 }
    }

    /// The next run of at most `limit` bytes.
    pub fn take(&mut self, limit: usize) -> Option<Range<usize>> {
        while self.rest.is_empty() {
            self.rest = self.blocks.next()?;
        }
        let start = self.rest.start;
        self.rest.start += limit.min(self.rest.len());
        Some(start..self.rest.start)
    }
}
