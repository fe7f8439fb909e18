//! Which bytes one side of an operation names. It is only arithmetic, and touches no memory.

use std::ops::Range;

use crate::datatype::{Buffer, Items, Layout};
use crate::error::{Class, Error, Result};

/// Where the items of a derived datatype lie, from the start of a [`Shape`].
#[derive(Clone, Copy)]
pub(super) struct Pattern<'a> {
    pub layout: &'a Layout,
    pub count: usize,
}

/// A stream of `len` bytes: one run from `start`, or the beginning of a pattern placed there.
#[derive(Clone, Copy)]
pub(super) struct Shape<'a> {
    /// An address in this process, or an offset in a window.
    pub start: usize,
    pub len: usize,
    pub pattern: Option<Pattern<'a>>,
}

impl<'a> From<Buffer<'a>> for Shape<'a> {
    #[inline(always)]
    fn from(buffer: Buffer<'a>) -> Self {
        Self::at(buffer.address().expose_provenance(), buffer.items())
    }
}

impl<'a> Shape<'a> {
    /// `items`, whose displacements count from `start`.
    #[inline(always)]
    pub fn at(start: usize, items: Items<'a>) -> Self {
        let (layout, count, len) = (items.datatype.layout(), items.count, items.bytes());
        match items.contiguous() {
            Some(first) => Self::run(start.wrapping_add_signed(first), len),
            None => Self {
                start,
                len,
                pattern: Some(Pattern { layout, count }),
            },
        }
    }

    #[inline(always)]
    pub fn run(start: usize, len: usize) -> Self {
        let pattern = None;
        Self {
            start,
            len,
            pattern,
        }
    }

    /// As many of its first `len` bytes as there are.
    #[inline(always)]
    pub fn first(self, len: usize) -> Self {
        let len = len.min(self.len);
        Self { len, ..self }
    }

    /// From the lowest byte that it names to past the highest, unless that overflows.
    #[inline(always)]
    pub fn bounds(self) -> Option<Range<usize>> {
        let Some(Pattern { layout, count }) = self.pattern else {
            return Some(self.start..self.start.checked_add(self.len)?);
        };
        let span = layout.span(count);
        Some(self.start.checked_add_signed(span.start)?..self.start.checked_add_signed(span.end)?)
    }

    /// Checks that it lies in a window of `len` bytes.
    #[inline(always)]
    pub fn check_within(self, len: usize) -> Result<()> {
        #[cold]
        fn outside(bounds: Option<Range<usize>>, len: usize) -> Error {
            let bytes = bounds.map_or("bytes".into(), |bounds| format!("bytes {bounds:?}"));
            let message = format!("the operation names {bytes} outside the target's {len} bytes");
            Error::new(Class::RmaRange, message)
        }
        match self.bounds() {
            Some(bounds) if bounds.end <= len => Ok(()),
            bounds => Err(outside(bounds, len)),
        }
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
    #[inline]
    pub fn is_coarse(self, bytes: usize) -> bool {
        self.pattern.is_none() || self.blocks().nth((self.len / bytes).max(1)).is_none()
    }

    /// Shows `visit` each run that is unbroken both here and in `other`, and where it starts there.
    #[inline(always)]
    pub fn try_for_common_runs(
        self,
        other: Shape,
        mut visit: impl FnMut(Range<usize>, usize) -> Result<()>,
    ) -> Result<()> {
        if self.pattern.is_none() && other.pattern.is_none() {
            return visit(
                self.start..self.start + self.len.min(other.len),
                other.start,
            );
        }
        let (mut others, mut rest) = (other.blocks(), 0..0);
        for mut block in self.blocks() {
            while !block.is_empty() {
                if rest.is_empty() {
                    let Some(next) = others.next() else { break };
                    rest = next;
                }
                let len = block.len().min(rest.len());
                visit(block.start..block.start + len, rest.start)?;
                (block.start, rest.start) = (block.start + len, rest.start + len);
            }
        }
        Ok(())
    }

    /// Shows `visit` its pieces of at most `limit` bytes, each after its place in the stream.
    pub fn try_for_pieces(
        self,
        limit: usize,
        mut visit: impl FnMut(usize, Shape) -> Result<()>,
    ) -> Result<()> {
        split(0..self.len, limit).try_for_each(|part| match self.pattern {
            _ if part.len() == self.len => visit(0, self),
            None => visit(
                part.start,
                Shape::run(self.start.wrapping_add(part.start), part.len()),
            ),
            Some(whole) => {
                let layout = &whole.layout.slice(part.clone())?;
                let (len, pattern) = (part.len(), Some(Pattern { layout, count: 1 }));
                visit(
                    part.start,
                    Shape {
                        start: self.start,
                        len,
                        pattern,
                    },
                )
            }
        })
    }
}

/// `whole` in pieces of at most `limit`.
pub(super) fn split(whole: Range<usize>, limit: usize) -> impl Iterator<Item = Range<usize>> {
    let end = whole.end;
    whole
        .step_by(limit)
        .map(move |start| start..end.min(start.saturating_add(limit)))
}
