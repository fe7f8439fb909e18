//! The constructors of derived datatypes, with the standard's arguments in either width.
#![forbid(unsafe_code)]

use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use super::contents::{Bytes, Count};
use super::shape::Shape;
use super::signature::Signature;
use super::{Basic, Combiner, Contents, Datatype};
use crate::error::{Class, Error, Result};

/// The value of an argument that the caller leaves open, `MPI_UNDEFINED`.
const UNDEFINED: i32 = -32766;

fn natural(value: impl Count, class: Class, what: &str) -> Result<usize> {
    usize::try_from(value.get())
        .map_err(|_| Error::new(class, format!("{what} is negative ({value})")))
}

fn count_of<N: Count, T>(blocks: &[T], others: &[usize]) -> Result<N> {
    let count = N::try_from(blocks.len()).ok();
    let count = count.filter(|_| others.iter().all(|&len| len == blocks.len()));
    count.ok_or_else(|| Error::new(Class::Arg, "the arrays differ in length, or are too long"))
}

impl Datatype {
    /// The contents of a datatype that `combiner` makes of this one alone, before its numbers.
    pub(super) fn used_by(&self, combiner: Combiner) -> Contents<Datatype> {
        Contents::new(combiner, slice::from_ref(self))
    }

    /// A datatype of `shape` that is made of this one alone.
    pub(super) fn derive(&self, shape: Shape, contents: Contents<Datatype>) -> Result<Self> {
        Self::define(shape, self.0.signature.clone(), self.basic(), contents)
    }

    fn block(&self, length: impl Count) -> Result<Shape> {
        self.0
            .shape
            .array(natural(length, Class::Arg, "a block's length")?)
    }

    /// Blocks of this datatype, each with a length and an offset in bytes.
    fn blocks<N: Count>(&self, blocks: impl Iterator<Item = (N, Result<isize>)>) -> Result<Shape> {
        Shape::joined(blocks.map(|(length, offset)| self.block(length)?.moved(offset?)))
    }

    fn items(&self, count: impl Count) -> Result<isize> {
        self.0.shape.extents(count.get())
    }

    /// `MPI_Type_dup`
    pub fn duplicate(&self) -> Result<Self> {
        let copy = self.derive(self.0.shape.clone(), self.used_by(Combiner::Duplicate))?;
        copy.0
            .count_limit
            .store(self.0.count_limit.load(Relaxed), Relaxed);
        Ok(copy)
    }

    /// `MPI_Type_contiguous`
    pub fn contiguous(count: impl Count, old: &Self) -> Result<Self> {
        let shape = old
            .0
            .shape
            .array(natural(count, Class::Count, "the count")?)?;
        old.derive(shape, old.used_by(Combiner::Contiguous).with(&[count]))
    }

    /// `MPI_Type_vector`
    pub fn vector<N: Count>(count: N, length: N, stride: N, old: &Self) -> Result<Self> {
        let blocks = natural(count, Class::Count, "the count")?;
        let shape = old.block(length)?.repeated(blocks, old.items(stride)?)?;
        old.derive(
            shape,
            old.used_by(Combiner::Vector).with(&[count, length, stride]),
        )
    }

    /// `MPI_Type_create_hvector`
    pub fn hvector<N: Count>(count: N, length: N, stride: impl Bytes, old: &Self) -> Result<Self> {
        let blocks = natural(count, Class::Count, "the count")?;
        let shape = old.block(length)?.repeated(blocks, stride.get())?;
        let contents = old.used_by(Combiner::Hvector).with(&[count, length]);
        old.derive(shape, contents.with(&[stride]))
    }

    /// `MPI_Type_indexed`
    pub fn indexed<N: Count>(lengths: &[N], offsets: &[N], old: &Self) -> Result<Self> {
        let count: N = count_of(lengths, &[offsets.len()])?;
        let bytes = offsets.iter().map(|&offset| old.items(offset));
        let shape = old.blocks(lengths.iter().copied().zip(bytes))?;
        let contents = old.used_by(Combiner::Indexed).with(&[count]);
        old.derive(shape, contents.with(lengths).with(offsets))
    }

    /// `MPI_Type_create_hindexed`
    pub fn hindexed<N: Count>(lengths: &[N], offsets: &[impl Bytes], old: &Self) -> Result<Self> {
        let count: N = count_of(lengths, &[offsets.len()])?;
        let bytes = offsets.iter().map(|offset| Ok(offset.get()));
        let shape = old.blocks(lengths.iter().copied().zip(bytes))?;
        let contents = old.used_by(Combiner::Hindexed).with(&[count]);
        old.derive(shape, contents.with(lengths).with(offsets))
    }

    /// `MPI_Type_create_indexed_block`
    pub fn indexed_block<N: Count>(length: N, offsets: &[N], old: &Self) -> Result<Self> {
        let count: N = count_of(offsets, &[])?;
        let shape = old.blocks(offsets.iter().map(|&offset| (length, old.items(offset))))?;
        let contents = old.used_by(Combiner::IndexedBlock).with(&[count, length]);
        old.derive(shape, contents.with(offsets))
    }

    /// `MPI_Type_create_hindexed_block`
    pub fn hindexed_block<N: Count>(length: N, offsets: &[impl Bytes], old: &Self) -> Result<Self> {
        let count: N = count_of(offsets, &[])?;
        let shape = old.blocks(offsets.iter().map(|&offset| (length, Ok(offset.get()))))?;
        let contents = old.used_by(Combiner::HindexedBlock).with(&[count, length]);
        old.derive(shape, contents.with(offsets))
    }

    /// `MPI_Type_create_struct`
    pub fn structure<N: Count>(
        lengths: &[N],
        offsets: &[impl Bytes],
        types: &[Self],
    ) -> Result<Self> {
        let count: N = count_of(lengths, &[offsets.len(), types.len()])?;
        let fields = types.iter().zip(lengths.iter().copied());
        let placed = fields.clone().zip(offsets);
        let placed =
            placed.map(|((field, length), &offset)| field.block(length)?.moved(offset.get()));
        let shape = Shape::joined(placed)?.padded()?;

        let sized = fields.map(|(field, length)| (field.size() * length.get() as usize, field));
        let sized = sized.filter(|(bytes, _)| *bytes > 0);
        let mut basics = sized.clone().map(|(_, field)| field.basic());
        let basic = basics.next().flatten();
        let basic = basic.filter(|_| basics.all(|other| other == basic));
        let signature = match basic {
            Some(basic) => Signature::of(basic),
            None => {
                Signature::joined(sized.map(|(bytes, field)| (bytes, field.0.signature.clone())))
            }
        };
        let contents = Contents::new(Combiner::Struct, types).with(&[count]);
        Self::define(
            shape,
            signature,
            basic,
            contents.with(lengths).with(offsets),
        )
    }

    /// `MPI_Type_create_resized`
    pub fn resized<B: Bytes>(old: &Self, lower_bound: B, extent: B) -> Result<Self> {
        let shape = old
            .0
            .shape
            .clone()
            .resized(lower_bound.get(), extent.get())?;
        old.derive(
            shape,
            old.used_by(Combiner::Resized).with(&[lower_bound, extent]),
        )
    }

    /// `MPI_Type_create_f90_integer`
    pub fn f90_integer(range: i32) -> Result<Self> {
        let basic = match range {
            0..=2 => Basic::Integer1,
            3..=4 => Basic::Integer2,
            5..=9 => Basic::Integer4,
            10..=18 => Basic::Integer8,
            _ => return Err(no_kind(&[range])),
        };
        Ok(Self::alias(
            basic,
            Contents::new(Combiner::F90Integer, &[]).with(&[range]),
        ))
    }

    /// `MPI_Type_create_f90_real`
    pub fn f90_real(precision: i32, range: i32) -> Result<Self> {
        let kinds = [Basic::Real4, Basic::Real8, Basic::LongDouble, Basic::Real16];
        Self::f90_float(Combiner::F90Real, kinds, [precision, range])
    }

    /// `MPI_Type_create_f90_complex`
    pub fn f90_complex(precision: i32, range: i32) -> Result<Self> {
        use Basic::{Complex8, Complex16, Complex32, LongDoubleComplex};
        let kinds = [Complex8, Complex16, LongDoubleComplex, Complex32];
        Self::f90_float(Combiner::F90Complex, kinds, [precision, range])
    }

    /// The first of `kinds` with the decimal precision and range `wanted`, as gfortran chooses.
    fn f90_float(combiner: Combiner, kinds: [Basic; 4], wanted: [i32; 2]) -> Result<Self> {
        const LIMITS: [[i32; 2]; 4] = [[6, 37], [15, 307], [18, 4931], [33, 4931]];
        let suffices = |limits: &[i32; 2]| wanted[0] <= limits[0] && wanted[1] <= limits[1];
        let kind = LIMITS
            .iter()
            .position(suffices)
            .filter(|_| wanted != [UNDEFINED; 2]);
        let basic = kinds[kind.ok_or_else(|| no_kind(&wanted))?];
        Ok(Self::alias(
            basic,
            Contents::new(combiner, &[]).with(&wanted),
        ))
    }
}

fn no_kind(wanted: &[i32]) -> Error {
    Error::new(
        Class::Arg,
        format!("no Fortran kind has the digits {wanted:?}"),
    )
}
