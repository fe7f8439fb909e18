//! Predefined datatypes, constructors and queries.

use std::sync::Mutex;

use raw::{Basic, Buffer, Datatype, TypeClass};

use crate::argument::length;
use crate::environment::Starting;
use crate::prelude::*;
use crate::{hold, lock, notes};

pub type Type = Ref<Datatype>;
pub type TypeHandle = Handle<Datatype>;

object!(Datatype, MPI_DATATYPE_NULL, MPI_ERR_TYPE, "datatype");
c_types!(Datatype = "MPI_Datatype");

impl Type {
    /// `count` items of this type at `address`.
    ///
    /// # Safety
    /// They are arguments of an MPI call, whose caller makes the promise of [`Buffer::new`].
    #[inline(always)]
    pub unsafe fn buffer(self, address: Pointer, count: impl Integer) -> Result<Buffer<'static>> {
        if address.addr() == IN_PLACE {
            std::hint::cold_path();
            if count.wide() > 0 {
                let message = "MPI_IN_PLACE is not allowed for this buffer";
                return Err(Error::new(MPI_ERR_BUFFER, message));
            }
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { Buffer::new(address, count.wide(), self.object()) }?)
    }
}

impl TypeHandle {
    /// The type of a buffer of `count` items. An empty buffer may have `MPI_DATATYPE_NULL`.
    #[inline(always)]
    pub fn for_count(self, count: impl Integer) -> Result<Type> {
        self.get()
            .or_else(|error| self.stand_in(count.wide(), error))
    }

    #[cold]
    fn stand_in(self, count: i64, error: Error) -> Result<Type> {
        match self.is_null() && count == 0 {
            true => Self::new(MPI_UNSIGNED_CHAR).get(),
            false => Err(error),
        }
    }

    /// `count` items of this type at `address`.
    ///
    /// # Safety
    /// They are arguments of an MPI call, whose caller makes the promise of [`Buffer::new`].
    #[inline(always)]
    pub unsafe fn buffer(self, address: Pointer, count: impl Integer) -> Result<Buffer<'static>> {
        // SAFETY: the caller's promise.
        unsafe { self.for_count(count)?.buffer(address, count) }
    }
}

fn handle_of(basic: Basic) -> TypeHandle {
    let constant = CONSTANTS
        .iter()
        .find(|constant| constant.name == basic.name());
    Handle::new(
        constant
            .expect("mpi.h defines every predefined datatype")
            .value,
    )
}

pub fn predefine(starting: &Starting) {
    for basic in Basic::ALL.iter().copied() {
        let handle = handle_of(basic).0;
        Handle::predefine(handle, basic.datatype().clone(), starting);
        notes::set_name(handle, basic.name().as_bytes());
    }
}

/// The types made by `MPI_Type_create_f90_*`. The standard counts them as predefined: the same
/// arguments give the same handle, and it is never freed.
static FORTRAN_KINDS: Mutex<Vec<TypeHandle>> = Mutex::new(Vec::new());

fn is_fortran_kind(datatype: &Datatype) -> bool {
    let combiner = datatype.contents().combiner as c_int;
    matches!(
        combiner,
        MPI_COMBINER_F90_REAL | MPI_COMBINER_F90_COMPLEX | MPI_COMBINER_F90_INTEGER
    )
}

/// The handle of a predefined `datatype`, or a new handle to a derived one.
fn publish(datatype: Datatype) -> Result<TypeHandle> {
    if let Some(basic) = datatype.named() {
        return Ok(handle_of(basic));
    }
    if !is_fortran_kind(&datatype) {
        return Handle::create(datatype);
    }
    let recipe = |kind: &Datatype| {
        (
            kind.contents().combiner as c_int,
            kind.contents().integers.to_vec(),
        )
    };
    let mut kinds = lock(&FORTRAN_KINDS);
    for &handle in kinds.iter() {
        if recipe(&*handle.get()?) == recipe(&datatype) {
            return Ok(handle);
        }
    }
    let handle = Handle::create(datatype)?;
    kinds.push(handle);
    Ok(handle)
}

/// The number of blocks of a constructor.
struct Blocks(usize);

c_types!(Blocks = "int");

impl Argument for Blocks {
    type Raw = c_int;

    unsafe fn convert(raw: c_int, name: &'static str) -> Result<Self> {
        length(raw, MPI_ERR_COUNT, name).map(Self)
    }
}

fn look_up(handles: &[TypeHandle]) -> Result<Vec<Datatype>> {
    handles
        .iter()
        .map(|handle| Ok(handle.get()?.object().clone()))
        .collect()
}

/// Entry points whose body is the new datatype.
macro_rules! constructors {
    ($(fn $($name:ident)|+ ($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {
        entry! {$(
            fn $($name)|+($($argument: $type,)* newtype: New<Datatype>) {
                let datatype: mpi_shim::Result<Datatype> = $body;
                newtype.set(publish(datatype?)?)
            }
        )*}
    };
}

constructors! {
    fn MPI_Type_contiguous(count: c_int, old: Type) { Datatype::contiguous(count, &old) }

    fn MPI_Type_vector(count: c_int, length: c_int, stride: c_int, old: Type) {
        Datatype::vector(count, length, stride, &old)
    }

    fn MPI_Type_create_hvector | MPI_Type_hvector(
        count: c_int, length: c_int, stride: isize, old: Type,
    ) {
        Datatype::hvector(count, length, stride, &old)
    }

    fn MPI_Type_indexed(count: Blocks, lengths: ConstArray<c_int>, offsets: ConstArray<c_int>, old: Type) {
        Datatype::indexed(lengths.read(count.0)?, offsets.read(count.0)?, &old)
    }

    fn MPI_Type_create_hindexed(
        count: Blocks, lengths: ConstArray<c_int>, offsets: ConstArray<isize>, old: Type,
    ) {
        Datatype::hindexed(lengths.read(count.0)?, offsets.read(count.0)?, &old)
    }

    fn MPI_Type_create_indexed_block(
        count: Blocks, length: c_int, offsets: ConstArray<c_int>, old: Type,
    ) {
        Datatype::indexed_block(length, offsets.read(count.0)?, &old)
    }

    fn MPI_Type_create_hindexed_block(
        count: Blocks, length: c_int, offsets: ConstArray<isize>, old: Type,
    ) {
        Datatype::hindexed_block(length, offsets.read(count.0)?, &old)
    }

    fn MPI_Type_create_struct(
        count: Blocks, lengths: ConstArray<c_int>, offsets: ConstArray<isize>, types: ConstArray<TypeHandle>,
    ) {
        let types = look_up(types.read(count.0)?)?;
        Datatype::structure(lengths.read(count.0)?, offsets.read(count.0)?, &types)
    }

    fn MPI_Type_hindexed(count: Blocks, lengths: Array<c_int>, offsets: Array<isize>, old: Type) {
        Datatype::hindexed(lengths.read(count.0)?, offsets.read(count.0)?, &old)
    }

    fn MPI_Type_struct(
        count: Blocks, lengths: Array<c_int>, offsets: Array<isize>, types: Array<TypeHandle>,
    ) {
        let types = look_up(types.read(count.0)?)?;
        Datatype::structure(lengths.read(count.0)?, offsets.read(count.0)?, &types)
    }

    fn MPI_Type_create_subarray(
        ndims: c_int, sizes: ConstArray<c_int>, subsizes: ConstArray<c_int>, starts: ConstArray<c_int>,
        order: c_int, old: Type,
    ) {
        let (sizes, subsizes) = (sizes.read(ndims)?, subsizes.read(ndims)?);
        Datatype::subarray(sizes, subsizes, starts.read(ndims)?, order, &old)
    }

    fn MPI_Type_create_darray(
        size: c_int, rank: c_int, ndims: c_int, gsizes: ConstArray<c_int>, distribs: ConstArray<c_int>,
        dargs: ConstArray<c_int>, psizes: ConstArray<c_int>, order: c_int, old: Type,
    ) {
        let (gsizes, distribs) = (gsizes.read(ndims)?, distribs.read(ndims)?);
        let (dargs, psizes) = (dargs.read(ndims)?, psizes.read(ndims)?);
        Datatype::darray(size, rank, gsizes, distribs, dargs, psizes, order, &old)
    }

    fn MPI_Type_create_resized(old: Type, lower_bound: isize, extent: isize) {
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
    fn MPI_Type_dup(old: Type, newtype: New<Datatype>) {
        newtype.create(old.duplicate()?)?;
        attribute::copy_all(old, newtype)?
    }

    fn MPI_Type_commit(datatype: Out<TypeHandle>) { datatype.get().get()?.commit() }

    fn MPI_Type_free(datatype: Out<TypeHandle>) {
        let freed = datatype.get().get()?;
        if freed.named().is_some() || is_fortran_kind(&freed) {
            return Err(Error::new(MPI_ERR_TYPE, "a predefined datatype cannot be freed"));
        }
        attribute::delete_all(freed.handle())?;
        hold::free(freed)?;
        datatype.set(Handle::NULL)
    }

    #[large_count]
    fn MPI_Type_size | MPI_Type_size_x(datatype: Type, size: Out<Count>) {
        size.set_size(datatype.size())
    }

    #[large_count]
    fn MPI_Type_get_extent | MPI_Type_get_extent_x(
        datatype: Type, lb: Out<Bytes>, extent: Out<Bytes>,
    ) {
        lb.set(datatype.lower_bound() as Bytes);
        extent.set(datatype.extent() as Bytes)
    }

    #[large_count]
    fn MPI_Type_get_true_extent | MPI_Type_get_true_extent_x(
        datatype: Type, lb: Out<Bytes>, extent: Out<Bytes>,
    ) {
        lb.set(datatype.true_lower_bound() as Bytes);
        extent.set(datatype.true_extent() as Bytes)
    }

    fn MPI_Type_extent(datatype: Type, extent: Out<isize>) { extent.set(datatype.extent()) }

    fn MPI_Type_lb(datatype: Type, lb: Out<isize>) { lb.set(datatype.lower_bound()) }

    fn MPI_Type_ub(datatype: Type, ub: Out<isize>) {
        ub.set(datatype.lower_bound() + datatype.extent())
    }

    fn MPI_Type_get_envelope(
        datatype: Type, integers: Out<c_int>, addresses: Out<c_int>, datatypes: Out<c_int>,
        combiner: Out<c_int>,
    ) {
        let contents = datatype.contents();
        integers.set_size(contents.integers.len());
        addresses.set_size(contents.addresses.len());
        datatypes.set_size(contents.datatypes.len());
        combiner.set(contents.combiner as c_int)
    }

    fn MPI_Type_get_contents(
        datatype: Type, max_integers: c_int, max_addresses: c_int, max_datatypes: c_int,
        integers: Array<c_int>, addresses: Array<isize>, datatypes: Array<TypeHandle>,
    ) {
        if datatype.named().is_some() {
            return Err(Error::new(MPI_ERR_TYPE, "a predefined datatype has no contents"));
        }
        let contents = datatype.contents();
        let needed = [contents.integers.len(), contents.addresses.len(), contents.datatypes.len()];
        let room = [max_integers, max_addresses, max_datatypes];
        if room.iter().zip(needed).any(|(&room, needed)| i64::from(room) < needed as i64) {
            let message = format!("the arrays hold {room:?} entries, and need {needed:?}");
            return Err(Error::new(MPI_ERR_ARG, message));
        }
        integers.fill(max_integers, &contents.integers)?;
        addresses.fill(max_addresses, &contents.addresses)?;
        for (handle, part) in datatypes.edit(needed[2])?.iter_mut().zip(&contents.datatypes) {
            *handle = publish(part.clone())?;
        }
    }

    fn MPI_Get_address(location: ConstPointer, address: Out<isize>) {
        address.set(location.expose_provenance().cast_signed())
    }

    fn MPI_Address(location: Pointer, address: Out<isize>) {
        address.set(location.expose_provenance().cast_signed())
    }
}

export! {
    fn MPI_Aint_add(base: isize, offset: isize) -> isize { base.wrapping_add(offset) }

    fn MPI_Aint_diff(first: isize, second: isize) -> isize { first.wrapping_sub(second) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_predefined_datatype_has_its_own_handle_with_its_size_in_it() {
        let mut seen = std::collections::HashSet::new();
        for basic in Basic::ALL.iter().copied() {
            let handle = handle_of(basic).0;
            assert!(seen.insert(handle), "{}", basic.name());
            if handle > 0 {
                assert_eq!(
                    (handle >> 8 & 0xff) as usize,
                    basic.size(),
                    "{}",
                    basic.name()
                );
            }
        }
    }
}
