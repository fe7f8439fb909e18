//! Datatypes: their handles, the predefined ones, and queries of size and bounds.

mod constructors;
mod contents;

use std::sync::Mutex;

use raw::{Basic, Buffer, Datatype};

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
pub fn publish(datatype: Datatype) -> Result<TypeHandle> {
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
