//! The constructors of derived datatypes, with the standard's arguments.
#![forbid(unsafe_code)]

use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use super::shape::Shape;
use super::signature::Signature;
use super::{Basic, Combiner, Contents, Datatype};
use crate::error::{Class, Error, Result};

/// The value of an argument that the caller leaves open, `MPI_UNDEFINED`.
const UNDEFINED: i32 = -32766;

fn natural(value: i32, class: Class, what: &str) -> Result<usize> {
    usize::try_from(value).map_err(|_| Error::new(class, format!("{what} is negative ({value})")))
}

fn count_of<T>(blocks: &[T], others: &[usize]) -> Result<i32> {
    let count = i32::try_from(blocks.len()).ok();
    let count = count.filter(|_| others.iter().all(|&len| len == blocks.len()));
    count.ok_or_else(|| Error::new(Class::Arg, "the arrays differ in length, or are too long"))
}

impl Datatype {
    /// A datatype of `shape` that is made of this one alone.
    pub(super) fn derive(
        &self,
        shape: Shape,
        combiner: Combiner,
        integers: &[&[i32]],
        addresses: &[isize],
    ) -> Result<Self> {
        let contents = Contents::new(combiner, integers, addresses, slice::from_ref(self));
        Self::define(shape, self.0.signature.clone(), self.basic(), contents)
    }

    fn block(&self, length: i32) -> Result<Shape> {
        self.0
            .shape
            .array(natural(length, Class::Arg, "a block's length")?)
    }

    /// Blocks of this datatype, each with a length and an offset in bytes.
    fn blocks(&self, blocks: impl Iterator<Item = (i32, Result<isize>)>) -> Result<Shape> {
        Shape::joined(blocks.map(|(length, offset)| self.block(length)?.moved(offset?)))
    }

    fn items(&self, count: i32) -> Result<isize> {
        self.0.shape.extents(count as isize)
    }

    /// `MPI_Type_dup`
    pub fn duplicate(&self) -> Result<Self> {
        let copy = self.derive(self.0.shape.clone(), Combiner::Duplicate, &[], &[])?;
        copy.0
            .count_limit
            .store(self.0.count_limit.load(Relaxed), Relaxed);
        Ok(copy)
    }

    /// `MPI_Type_contiguous`
    pub fn contiguous(count: i32, old: &Self) -> Result<Self> {
        let shape = old
            .0
            .shape
            .array(natural(count, Class::Count, "the count")?)?;
        old.derive(shape, Combiner::Contiguous, &[&[count]], &[])
    }

    /// `MPI_Type_vector`
    pub fn vector(count: i32, length: i32, stride: i32, old: &Self) -> Result<Self> {
        let blocks = natural(count, Class::Count, "the count")?;
        let shape = old.block(length)?.repeated(blocks, old.items(stride)?)?;
        old.derive(shape, Combiner::Vector, &[&[count, length, stride]], &[])
    }

    /// `MPI_Type_create_hvector`
    pub fn hvector(count: i32, length: i32, stride: isize, old: &Self) -> Result<Self> {
        let blocks = natural(count, Class::Count, "the count")?;
        let shape = old.block(length)?.repeated(blocks, stride)?;
        old.derive(shape, Combiner::Hvector, &[&[count, length]], &[stride])
    }

    /// `MPI_Type_indexed`
    pub fn indexed(lengths: &[i32], offsets: &[i32], old: &Self) -> Result<Self> {
        let count = count_of(lengths, &[offsets.len()])?;
        let bytes = offsets.iter().map(|&offset| old.items(offset));
        let shape = old.blocks(lengths.iter().copied().zip(bytes))?;
        old.derive(shape, Combiner::Indexed, &[&[count], lengths, offsets], &[])
    }

    /// `MPI_Type_create_hindexed`
    pub fn hindexed(lengths: &[i32], offsets: &[isize], old: &Self) -> Result<Self> {
        let count = count_of(lengths, &[offsets.len()])?;
        let shape = old.blocks(lengths.iter().copied().zip(offsets.iter().copied().map(Ok)))?;
        old.derive(shape, Combiner::Hindexed, &[&[count], lengths], offsets)
    }

    /// `MPI_Type_create_indexed_block`
    pub fn indexed_block(length: i32, offsets: &[i32], old: &Self) -> Result<Self> {
        let count = count_of(offsets, &[])?;
        let shape = old.blocks(offsets.iter().map(|&offset| (length, old.items(offset))))?;
        old.derive(
            shape,
            Combiner::IndexedBlock,
            &[&[count, length], offsets],
            &[],
        )
    }

    /// `MPI_Type_create_hindexed_block`
    pub fn hindexed_block(length: i32, offsets: &[isize], old: &Self) -> Result<Self> {
        let count = count_of(offsets, &[])?;
        let shape = old.blocks(offsets.iter().map(|&offset| (length, Ok(offset))))?;
        old.derive(shape, Combiner::HindexedBlock, &[&[count, length]], offsets)
    }

    /// `MPI_Type_create_struct`
    pub fn structure(lengths: &[i32], offsets: &[isize], types: &[Self]) -> Result<Self> {
        let count = count_of(lengths, &[offsets.len(), types.len()])?;
        let fields = types.iter().zip(lengths.iter().copied());
        let placed = fields.clone().zip(offsets);
        let placed = placed.map(|((field, length), &offset)| field.block(length)?.moved(offset));
        let shape = Shape::joined(placed)?.padded()?;

        let sized = fields.map(|(field, length)| (field.size() * length as usize, field));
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
        let contents = Contents::new(Combiner::Struct, &[&[count], lengths], offsets, types);
        Self::define(shape, signature, basic, contents)
    }

    /// `MPI_Type_create_resized`
    pub fn resized(old: &Self, lower_bound: isize, extent: isize) -> Result<Self> {
        let shape = old.0.shape.clone().resized(lower_bound, extent)?;
        old.derive(shape, Combiner::Resized, &[], &[lower_bound, extent])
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
            Contents::new(Combiner::F90Integer, &[&[range]], &[], &[]),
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
            Contents::new(combiner, &[&wanted], &[], &[]),
        ))
    }
}

fn no_kind(wanted: &[i32]) -> Error {
    Error::new(
        Class::Arg,
        format!("no Fortran kind has the digits {wanted:?}"),
    )
}
