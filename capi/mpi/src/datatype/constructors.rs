//! The calls that make a datatype, or find a predefined one by its properties.

use raw::{Basic, Datatype, TypeClass};

use super::{TypeHandle, handle_of, publish};
use crate::argument::length;
use crate::prelude::*;

/// The number of blocks of a constructor.
fn blocks(count: impl Integer) -> Result<usize> {
    length(count, MPI_ERR_COUNT, "count")
}

fn look_up(handles: &[TypeHandle]) -> Result<Vec<Datatype>> {
    handles
        .iter()
        .map(|handle| Ok(handle.get()?.object().clone()))
        .collect()
}

/// Entry points whose body is the new datatype.
macro_rules! constructors {
    ($($(#[$kind:ident])? fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        entry! {$(
            $(#[$kind])?
            fn $name($($argument: $type,)* newtype: New<Datatype>) {
                let datatype: mpi_shim::Result<Datatype> = $body;
                newtype.set(publish(datatype?)?)
            }
        )*}
    };
}

constructors! {
    #[large_count]
    fn MPI_Type_contiguous(count: Count, old: Type) { Datatype::contiguous(count, &old) }

    #[large_count]
    fn MPI_Type_vector(count: Count, length: Count, stride: Count, old: Type) {
        Datatype::vector(count, length, stride, &old)
    }

    #[large_count]
    fn MPI_Type_create_hvector(count: Count, length: Count, stride: Bytes, old: Type) {
        Datatype::hvector(count, length, stride, &old)
    }

    #[large_count]
    fn MPI_Type_indexed(
        count: Count, lengths: ConstArray<Count>, offsets: ConstArray<Count>, old: Type,
    ) {
        let count = blocks(count)?;
        Datatype::indexed(lengths.read(count)?, offsets.read(count)?, &old)
    }

    #[large_count]
    fn MPI_Type_create_hindexed(
        count: Count, lengths: ConstArray<Count>, offsets: ConstArray<Bytes>, old: Type,
    ) {
        let count = blocks(count)?;
        Datatype::hindexed(lengths.read(count)?, offsets.read(count)?, &old)
    }

    #[large_count]
    fn MPI_Type_create_indexed_block(
        count: Count, length: Count, offsets: ConstArray<Count>, old: Type,
    ) {
        let count = blocks(count)?;
        Datatype::indexed_block(length, offsets.read(count)?, &old)
    }

    #[large_count]
    fn MPI_Type_create_hindexed_block(
        count: Count, length: Count, offsets: ConstArray<Bytes>, old: Type,
    ) {
        let count = blocks(count)?;
        Datatype::hindexed_block(length, offsets.read(count)?, &old)
    }

    #[large_count]
    fn MPI_Type_create_struct(
        count: Count, lengths: ConstArray<Count>, offsets: ConstArray<Bytes>,
        types: ConstArray<TypeHandle>,
    ) {
        let count = blocks(count)?;
        let types = look_up(types.read(count)?)?;
        Datatype::structure(lengths.read(count)?, offsets.read(count)?, &types)
    }

    // MPI 3.0 removed these three, so they have no `const` and no large counts.
    fn MPI_Type_hvector(count: c_int, length: c_int, stride: isize, old: Type) {
        Datatype::hvector(count, length, stride, &old)
    }

    fn MPI_Type_hindexed(count: c_int, lengths: Array<c_int>, offsets: Array<isize>, old: Type) {
        let count = blocks(count)?;
        Datatype::hindexed(lengths.read(count)?, offsets.read(count)?, &old)
    }

    fn MPI_Type_struct(
        count: c_int, lengths: Array<c_int>, offsets: Array<isize>, types: Array<TypeHandle>,
    ) {
        let count = blocks(count)?;
        let types = look_up(types.read(count)?)?;
        Datatype::structure(lengths.read(count)?, offsets.read(count)?, &types)
    }

    #[large_count]
    fn MPI_Type_create_subarray(
        ndims: c_int, sizes: ConstArray<Count>, subsizes: ConstArray<Count>,
        starts: ConstArray<Count>, order: c_int, old: Type,
    ) {
        let (sizes, subsizes) = (sizes.read(ndims)?, subsizes.read(ndims)?);
        Datatype::subarray(sizes, subsizes, starts.read(ndims)?, order, &old)
    }

    #[large_count]
    fn MPI_Type_create_darray(
        size: c_int, rank: c_int, ndims: c_int, gsizes: ConstArray<Count>,
        distribs: ConstArray<c_int>, dargs: ConstArray<c_int>, psizes: ConstArray<c_int>,
        order: c_int, old: Type,
    ) {
        let (gsizes, distribs) = (gsizes.read(ndims)?, distribs.read(ndims)?);
        let (dargs, psizes) = (dargs.read(ndims)?, psizes.read(ndims)?);
        Datatype::darray(size, rank, gsizes, distribs, dargs, psizes, order, &old)
    }

    #[large_count]
    fn MPI_Type_create_resized(old: Type, lower_bound: Bytes, extent: Bytes) {
        Datatype::resized(&old, lower_bound, extent)
    }

    fn MPI_Type_create_f90_integer(range: c_int) { Datatype::f90_integer(range) }

    fn MPI_Type_create_f90_real(precision: c_int, range: c_int) {
        Datatype::f90_real(precision, range)
    }

    fn MPI_Type_create_f90_complex(precision: c_int, range: c_int) {
        Datatype::f90_complex(precision, range)
    }

    fn MPI_Type_match_size(class: c_int, size: c_int) {
        let class = match class {
            MPI_TYPECLASS_INTEGER => TypeClass::Integer,
            MPI_TYPECLASS_REAL => TypeClass::Real,
            MPI_TYPECLASS_COMPLEX => TypeClass::Complex,
            _ => return Err(Error::new(MPI_ERR_ARG, format!("{class} is not a type class"))),
        };
        let size = length(size, MPI_ERR_ARG, "size")?;
        Basic::match_size(class, size).map(|basic| basic.datatype().clone())
    }
}

entry! {
    fn MPI_Type_get_value_index(value: Type, index: Type, pair: New<Datatype>) {
        let found = value.named().zip(index.named()).and_then(|(value, index)| Basic::pair(value, index));
        pair.set(found.map_or(Handle::NULL, handle_of))
    }
}
