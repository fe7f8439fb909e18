//! A datatype, and the questions that can be asked of it.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock};

use super::basic::{Basic, COUNT};
use super::contents::{Combiner, Contents};
use super::layout::Layout;
use super::limits::{MAX_DEPTH, too_deep};
use super::piece::Item;
use super::shape::Shape;
use super::signature::Signature;
use crate::error::Result;

/// A predefined or derived datatype. Clones share it.
#[derive(Clone, Debug)]
pub struct Datatype(pub(super) Arc<Definition>);

/// The fields that every message reads come first.
#[derive(Debug)]
#[repr(C)]
pub(super) struct Definition {
    /// A buffer's count must be below this, which is 0 until the datatype is committed.
    pub count_limit: AtomicU64,
    basic: Option<Basic>,
    size: usize,
    /// Up to this many items are one run of bytes.
    pub contiguous_count: usize,
    true_bounds: Range<isize>,
    layout: Layout,
    pub shape: Shape,
    pub signature: Signature,
    contents: Contents<Datatype>,
    depth: usize,
}

impl Datatype {
    pub(super) fn define(
        shape: Shape,
        signature: Signature,
        basic: Option<Basic>,
        contents: Contents<Datatype>,
    ) -> Result<Self> {
        let depth = contents.datatypes.iter().map(|part| part.0.depth + 1).max();
        let depth = Some(depth.unwrap_or(0)).filter(|&depth| depth <= MAX_DEPTH);
        let (piece, extent) = (&shape.piece, shape.extent());
        let contiguous_count = match (piece.count, &piece.item) {
            (1, &Item::Run(len)) if len == 0 || len as isize == extent => usize::MAX,
            (1, Item::Run(_)) => 1,
            _ => 0,
        };
        Ok(Self(Arc::new(Definition {
            count_limit: AtomicU64::new(0),
            basic,
            size: piece.size(),
            contiguous_count,
            true_bounds: piece.bounds(),
            layout: Layout::new(piece, extent)?,
            shape,
            signature,
            contents,
            depth: depth.ok_or_else(too_deep)?,
        })))
    }

    fn predefined(basic: Basic) -> Self {
        Self::alias(basic, Contents::new(Combiner::Named, &[]))
    }

    /// A committed datatype that is `basic` in all but its contents.
    pub(super) fn alias(basic: Basic, contents: Contents<Datatype>) -> Self {
        let define = |shape| Self::define(shape, Signature::of(basic), Some(basic), contents);
        let datatype = Shape::of(basic)
            .and_then(define)
            .expect("it is small and flat");
        datatype.commit();
        datatype
    }

    /// Lets buffers use it.
    pub fn commit(&self) {
        let step = self.size().max(self.extent().unsigned_abs()).max(1);
        let largest = (isize::MAX as usize - 1) / step;
        self.0.count_limit.store(largest as u64 + 1, Relaxed);
    }

    /// The bytes of data in one item.
    #[inline(always)]
    pub fn size(&self) -> usize {
        self.0.size
    }

    /// The distance between the items of an array.
    #[inline]
    pub fn extent(&self) -> isize {
        self.0.shape.extent()
    }

    /// Where an item begins.
    pub fn lower_bound(&self) -> isize {
        self.0.shape.lower_bound()
    }

    /// Where an item's lowest byte of data is.
    #[inline(always)]
    pub fn true_lower_bound(&self) -> isize {
        self.0.true_bounds.start
    }

    /// The distance from an item's lowest byte of data to past its highest.
    pub fn true_extent(&self) -> isize {
        self.0.true_bounds.end - self.0.true_bounds.start
    }

    /// The bytes of one item in `external32`.
    pub fn external_size(&self) -> usize {
        let size = self
            .0
            .signature
            .convert(self.size(), |it| it.bytes, |it| it.external);
        size.expect("an item is whole elements")
    }

    /// Where its data lies.
    #[inline]
    pub fn layout(&self) -> &Layout {
        &self.0.layout
    }

    /// The one predefined datatype that it is made of.
    #[inline]
    pub fn basic(&self) -> Option<Basic> {
        self.0.basic
    }

    /// The predefined datatype that it is.
    #[inline]
    pub fn named(&self) -> Option<Basic> {
        self.0
            .basic
            .filter(|_| self.0.contents.combiner == Combiner::Named)
    }

    /// How it was made.
    pub fn contents(&self) -> &Contents<Datatype> {
        &self.0.contents
    }

    /// How many items `bytes` of data are, if they are a whole number.
    #[inline]
    pub fn count_in(&self, bytes: usize) -> Option<usize> {
        let count = bytes.checked_div(self.size()).unwrap_or(0);
        (count * self.size() == bytes).then_some(count)
    }

    /// How many elements `bytes` of data are, if they are a whole number. A pair is two.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.0
            .signature
            .convert(bytes, |it| it.bytes, |it| it.elements)
    }

    /// The bytes in the first `elements` of an array. It saturates.
    pub fn bytes_of_elements(&self, elements: usize) -> usize {
        let bytes = self
            .0
            .signature
            .convert(elements, |it| it.elements, |it| it.bytes);
        bytes.unwrap_or(0)
    }
}

impl Basic {
    /// It, as a datatype.
    #[inline]
    pub fn datatype(self) -> &'static Datatype {
        static DATATYPES: LazyLock<[Datatype; COUNT]> =
            LazyLock::new(|| std::array::from_fn(|code| Datatype::predefined(Basic::ALL[code])));
        &DATATYPES[self as usize]
    }
}
