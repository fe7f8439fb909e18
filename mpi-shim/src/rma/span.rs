//! Lent memory that may have gaps: to a derived datatype what [`Lent`] is to a run of bytes.
//!
//! `'m` is the loan of the memory, and `'l` that of the datatype's layout.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::with_exposed_provenance_mut;

use super::shape::{Pattern, Shape, split};
use crate::base::{Lent, LentMut};
use crate::datatype::Layout;
use crate::error::Result;

/// Memory that may be read.
#[derive(Clone, Copy)]
pub(super) struct Span<'m, 'l>(Shape<'l>, PhantomData<Lent<'m>>);

/// Memory that may be written too.
#[derive(Clone, Copy)]
pub(super) struct SpanMut<'m, 'l>(Span<'m, 'l>);

impl<'m, 'l> Span<'m, 'l> {
    /// # Safety
    /// As for [`Lent::new`], for each byte of `shape`.
    #[inline(always)]
    pub unsafe fn new(shape: Shape<'l>) -> Self {
        Self(shape, PhantomData)
    }

    #[inline(always)]
    pub fn shape(self) -> Shape<'l> {
        self.0
    }

    /// Some bytes of the span's, by their addresses.
    #[inline(always)]
    fn lend(self, bytes: Range<usize>) -> LentMut<'m> {
        let len = bytes.end.wrapping_sub(bytes.start);
        // SAFETY: they are lent, and only a `SpanMut` lets them be written.
        unsafe { LentMut::new(with_exposed_provenance_mut(bytes.start), len) }
    }

    #[inline(always)]
    fn whole(self) -> Option<LentMut<'m>> {
        let Shape {
            start,
            len,
            pattern,
        } = self.0;
        pattern
            .is_none()
            .then(|| self.lend(start..start.wrapping_add(len)))
    }

    /// Its bytes, if they are one run.
    #[inline(always)]
    pub fn as_run(self) -> Option<Lent<'m>> {
        self.whole().map(Lent::from)
    }

    /// As [`Shape::try_for_common_runs`].
    #[inline(always)]
    pub fn try_for_common_runs(
        self,
        other: Shape,
        mut visit: impl FnMut(Lent<'m>, usize) -> Result<()>,
    ) -> Result<()> {
        let visit = |run, there| visit(self.lend(run).into(), there);
        self.0.try_for_common_runs(other, visit)
    }

    /// Copies as much of the stream, from `skip` on, as fits in `out`.
    #[inline(always)]
    pub fn gather(self, skip: usize, out: LentMut) {
        let Shape {
            start,
            len,
            pattern,
        } = self.0;
        let Some(Pattern { layout, .. }) = pattern else {
            out.store(self.lend(start..start.wrapping_add(len)).skip(skip));
            return;
        };
        let (base, len) = (with_exposed_provenance_mut(start), len.saturating_sub(skip));
        // SAFETY: both sides are lent, and have that many bytes.
        unsafe { layout.pack(base, skip, out.as_ptr(), len.min(out.len())) }
    }

    /// Appends the bytes `part` of the stream to `out`.
    pub fn append_to(self, part: Range<usize>, out: &mut Vec<u8>) {
        let end = out.len();
        out.resize(end + part.len(), 0);
        self.gather(part.start, (&mut out[end..]).into());
    }

    /// Shows `visit` the bytes `part` of the stream, packed, each piece after its place in the
    /// stream. A piece is a whole number of `unit`s.
    #[inline(always)]
    pub fn read_packed(self, part: Range<usize>, unit: usize, mut visit: impl FnMut(usize, Lent)) {
        let len = part.end.wrapping_sub(part.start);
        match self.as_run() {
            Some(run) => visit(part.start, run.skip(part.start).first(len)),
            None => self.read_staged(part, unit, |at, copy| visit(at, copy.into())),
        }
    }

    /// The same, where each piece is a copy that `visit` may change.
    #[inline(never)]
    pub fn read_staged(
        self,
        part: Range<usize>,
        unit: usize,
        mut visit: impl FnMut(usize, LentMut),
    ) {
        const STAGE_BYTES: usize = 8192;
        let mut stage = MaybeUninit::<[u8; STAGE_BYTES]>::uninit();
        for piece in split(
            part.start..part.end.min(self.0.len),
            STAGE_BYTES / unit * unit,
        ) {
            // SAFETY: the piece fits the stage, and is written before it is read.
            let copy = unsafe { LentMut::new(stage.as_mut_ptr().cast(), piece.len()) };
            self.gather(piece.start, copy);
            visit(piece.start, copy);
        }
    }
}

impl<'m, 'l> SpanMut<'m, 'l> {
    /// # Safety
    /// As for [`LentMut::new`], for each byte of `shape`.
    #[inline(always)]
    pub unsafe fn new(shape: Shape<'l>) -> Self {
        Self(Span(shape, PhantomData))
    }

    #[inline(always)]
    pub fn read_only(self) -> Span<'m, 'l> {
        self.0
    }

    #[inline(always)]
    pub fn shape(self) -> Shape<'l> {
        self.0.shape()
    }

    /// Its bytes, if they are one run.
    #[inline(always)]
    pub fn as_run(self) -> Option<LentMut<'m>> {
        self.0.whole()
    }

    /// Its runs, in order.
    pub fn runs(self) -> impl Iterator<Item = LentMut<'m>> {
        self.shape().blocks().map(move |block| self.0.lend(block))
    }

    /// As [`Shape::try_for_common_runs`].
    #[inline(always)]
    pub fn try_for_common_runs(
        self,
        other: Shape,
        mut visit: impl FnMut(LentMut<'m>, usize) -> Result<()>,
    ) -> Result<()> {
        let visit = |run, there| visit(self.0.lend(run), there);
        self.shape().try_for_common_runs(other, visit)
    }

    /// Overwrites the stream, from `skip` on, with as much of `input` as fits.
    #[inline(always)]
    pub fn scatter(self, skip: usize, input: Lent) {
        let Shape {
            start,
            len,
            pattern,
        } = self.shape();
        let Some(Pattern { layout, .. }) = pattern else {
            self.0
                .lend(start..start.wrapping_add(len))
                .skip(skip)
                .store(input);
            return;
        };
        let (base, len) = (with_exposed_provenance_mut(start), len.saturating_sub(skip));
        // SAFETY: both sides are lent, and have that many bytes.
        unsafe { layout.unpack(base, skip, input.as_ptr(), len.min(input.len())) }
    }

    /// Overwrites the stream with as much of `source` as fits.
    #[inline(always)]
    pub fn store(self, source: Span) {
        match self.as_run() {
            Some(run) => source.gather(0, run),
            None => source.read_packed(0..source.0.len, 1, |at, piece| self.scatter(at, piece)),
        }
    }
}

impl<'m> From<Lent<'m>> for Span<'m, '_> {
    #[inline(always)]
    fn from(run: Lent<'m>) -> Self {
        Self(
            Shape::run(run.as_ptr().expose_provenance(), run.len()),
            PhantomData,
        )
    }
}

impl<'m> From<LentMut<'m>> for SpanMut<'m, '_> {
    #[inline(always)]
    fn from(run: LentMut<'m>) -> Self {
        Self(Lent::from(run).into())
    }
}

/// A part of a [`SpanMut`] that waits for a result, after the call that named it has returned.
pub(super) struct ResultBuffer {
    start: usize,
    pattern: Option<(Layout, usize)>,
    part: Range<usize>,
}

impl ResultBuffer {
    pub fn new(span: SpanMut<'static, '_>, part: Range<usize>) -> Self {
        let Shape {
            start,
            len,
            pattern,
        } = span.shape();
        Self {
            start,
            pattern: pattern.map(|it| (it.layout.clone(), it.count)),
            part: part.start..part.end.min(len),
        }
    }

    pub fn len(&self) -> usize {
        self.part.len()
    }

    fn span(&self) -> SpanMut<'static, '_> {
        let pattern = self.pattern.as_ref();
        let pattern = pattern.map(|&(ref layout, count)| Pattern { layout, count });
        let (start, len) = (self.start, self.part.end);
        SpanMut(Span(
            Shape {
                start,
                len,
                pattern,
            },
            PhantomData,
        ))
    }

    /// Its bytes, if they are one run.
    pub fn as_run(&self) -> Option<LentMut<'static>> {
        Some(self.span().as_run()?.skip(self.part.start))
    }

    pub fn store(&self, result: &[u8]) {
        self.span().scatter(self.part.start, result.into());
    }
}

/// A put or a get, with the origin's side of it.
#[derive(Clone, Copy)]
pub(super) enum Transfer<'l> {
    Put(Span<'static, 'l>),
    Get(SpanMut<'static, 'l>),
}

impl<'l> Transfer<'l> {
    #[inline(always)]
    pub fn origin(self) -> Shape<'l> {
        match self {
            Self::Put(origin) => origin.shape(),
            Self::Get(origin) => origin.shape(),
        }
    }
}
