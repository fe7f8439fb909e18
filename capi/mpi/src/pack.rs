//! Packing and unpacking, in this machine's representation or in `external32`.

use raw::{Lent, LentMut};

use crate::argument::{length, null_argument};
use crate::datatype::TypeHandle;
use crate::prelude::*;

/// The only representation that the standard defines for `MPI_Pack_external`.
struct External32;

c_types!(External32 = "const char *");

impl Argument for External32 {
    type Raw = <Text as Argument>::Raw;

    unsafe fn convert(raw: Self::Raw, name: &'static str) -> Result<Self> {
        // SAFETY: the contract is the same.
        let given = unsafe { Text::convert(raw, name) }?;
        let message = || {
            format!(
                "the representation is {:?}; only \"external32\" exists",
                &*given
            )
        };
        (*given == *c"external32")
            .then_some(Self)
            .ok_or_else(|| Error::new(MPI_ERR_UNSUPPORTED_DATAREP, message()))
    }
}

/// Runs `step` with the size of the packed buffer and the position in it, and stores the position.
fn advance<N: Copy + TryInto<usize> + TryFrom<usize>>(
    packed: Pointer,
    size: N,
    position: &Out<N>,
    step: impl FnOnce(usize, &mut usize) -> mpi_shim::Result<()>,
) -> Result<()> {
    let outside = || Error::new(MPI_ERR_ARG, "the size or the position is out of range");
    let size = size.try_into().map_err(|_| outside())?;
    let mut at = position.get().try_into().map_err(|_| outside())?;
    if packed.is_null() && size > 0 {
        return Err(null_argument("the packed buffer"));
    }
    step(size, &mut at)?;
    position.set(N::try_from(at).map_err(|_| outside())?);
    Ok(())
}

fn packed_size<N: TryFrom<usize>>(count: impl Integer, each: usize) -> Result<N> {
    let bytes = length(count, MPI_ERR_COUNT, "count")?.checked_mul(each);
    let too_large = || {
        Error::new(
            MPI_ERR_VALUE_TOO_LARGE,
            "the packed size does not fit in the result",
        )
    };
    bytes
        .and_then(|bytes| N::try_from(bytes).ok())
        .ok_or_else(too_large)
}

entry! {
    #[large_count]
    unsafe fn MPI_Pack(
        input: ConstPointer, count: Count, datatype: TypeHandle,
        output: Pointer, size: Count, position: Out<Count>, _comm: Comm,
    ) {
        let buffer = datatype.buffer(input, count)?;
        advance(output, size, &position, |size, at| buffer.pack(LentMut::new(output, size), at))?
    }

    #[large_count]
    unsafe fn MPI_Unpack(
        input: ConstPointer, size: Count, position: Out<Count>,
        output: Pointer, count: Count, datatype: TypeHandle, _comm: Comm,
    ) {
        let buffer = datatype.buffer(output, count)?;
        advance(input, size, &position, |size, at| buffer.unpack(Lent::new(input, size), at))?
    }

    #[large_count]
    fn MPI_Pack_size(count: Count, datatype: TypeHandle, _comm: Comm, size: Out<Count>) {
        size.set(packed_size::<Count>(count, datatype.for_count(count)?.size())?)
    }

    #[large_count]
    unsafe fn MPI_Pack_external(
        _datarep: External32, input: ConstPointer, count: Count, datatype: TypeHandle,
        output: Pointer, size: Bytes, position: Out<Bytes>,
    ) {
        let buffer = datatype.buffer(input, count)?;
        advance(output, size, &position, |size, at| buffer.pack_external(LentMut::new(output, size), at))?
    }

    #[large_count]
    unsafe fn MPI_Unpack_external(
        _datarep: External32, input: ConstPointer, size: Bytes, position: Out<Bytes>,
        output: Pointer, count: Count, datatype: TypeHandle,
    ) {
        let buffer = datatype.buffer(output, count)?;
        advance(input, size, &position, |size, at| buffer.unpack_external(Lent::new(input, size), at))?
    }

    #[large_count]
    fn MPI_Pack_external_size(
        _datarep: External32, count: Count, datatype: TypeHandle, size: Out<Bytes>,
    ) {
        size.set(packed_size::<Bytes>(count, datatype.for_count(count)?.external_size())?)
    }
}
