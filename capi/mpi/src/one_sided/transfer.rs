//! Put, get and the accumulate family, with their request forms.

use mpi_shim::rma::Target;
use raw::{Buffer, Builtin};

use crate::datatype::TypeHandle;
use crate::prelude::*;

#[inline(always)]
fn target(
    rank: Rank,
    displacement: isize,
    count: impl Integer,
    datatype: TypeHandle,
) -> Result<Target<'static>> {
    Ok(Target::new(
        rank,
        displacement,
        count.wide(),
        datatype.for_count(count)?.object(),
    )?)
}

/// The origin of a call that fetches. Under `MPI_NO_OP` its arguments mean nothing.
///
/// # Safety
/// As for [`Type::buffer`].
#[inline(always)]
unsafe fn operand(
    op: Builtin,
    address: Pointer,
    count: impl Integer,
    datatype: TypeHandle,
) -> Result<Option<Buffer<'static>>> {
    // SAFETY: the caller's promise.
    (op != Builtin::NoOp)
        .then(|| unsafe { datatype.buffer(address, count) })
        .transpose()
}

/// Defines each operation, and its form that gives a request for `$rank` of `$win`.
macro_rules! operations {
    ($(
        fn $plain:ident, $requesting:ident ($($argument:ident: $type:ty),* $(,)?)
        on $win:ident[$rank:ident] $body:block
    )*) => {$(
        entry! {
            #[large_count]
            unsafe fn $plain($($argument: $type),*) $body

            #[large_count]
            unsafe fn $requesting($($argument: $type,)* request: New<Pending>) {
                $win.check_locked($rank)?;
                $body
                request.start($win.request($rank)?, $win.handle())?
            }
        }
    )*};
}

operations! {
    fn MPI_Put, MPI_Rput(
        origin: ConstPointer, origin_count: Count, origin_type: TypeHandle,
        rank: Rank, displacement: isize, count: Count, datatype: TypeHandle, win: Win,
    ) on win[rank] {
        let origin = origin_type.buffer(origin, origin_count)?;
        win.put(origin, target(rank, displacement, count, datatype)?)?
    }

    fn MPI_Get, MPI_Rget(
        origin: Pointer, origin_count: Count, origin_type: TypeHandle,
        rank: Rank, displacement: isize, count: Count, datatype: TypeHandle, win: Win,
    ) on win[rank] {
        let origin = origin_type.buffer(origin, origin_count)?;
        win.get(origin, target(rank, displacement, count, datatype)?)?
    }

    fn MPI_Accumulate, MPI_Raccumulate(
        origin: ConstPointer, origin_count: Count, origin_type: TypeHandle,
        rank: Rank, displacement: isize, count: Count, datatype: TypeHandle, op: Op, win: Win,
    ) on win[rank] {
        let origin = origin_type.buffer(origin, origin_count)?;
        win.accumulate(origin, target(rank, displacement, count, datatype)?, op.builtin()?)?
    }

    fn MPI_Get_accumulate, MPI_Rget_accumulate(
        origin: ConstPointer, origin_count: Count, origin_type: TypeHandle,
        result: Pointer, result_count: Count, result_type: TypeHandle,
        rank: Rank, displacement: isize, count: Count, datatype: TypeHandle, op: Op, win: Win,
    ) on win[rank] {
        let (op, result) = (op.builtin()?, result_type.buffer(result, result_count)?);
        let origin = operand(op, origin, origin_count, origin_type)?;
        win.get_accumulate(origin, result, target(rank, displacement, count, datatype)?, op)?
    }
}

/// One item, or none if there is no target, for which programs pass null buffers.
#[inline(always)]
fn single(rank: Rank) -> c_int {
    (rank != Rank::NULL).into()
}

entry! {
    unsafe fn MPI_Fetch_and_op(
        origin: ConstPointer, result: Pointer, datatype: Type, rank: Rank, displacement: isize, op: Op,
        win: Win,
    ) {
        let (op, result) = (op.builtin()?, datatype.buffer(result, single(rank))?);
        let origin = (op != Builtin::NoOp).then(|| datatype.buffer(origin, single(rank))).transpose()?;
        win.get_accumulate(origin, result, Target::like(result, rank, displacement), op)?
    }

    unsafe fn MPI_Compare_and_swap(
        origin: ConstPointer, compare: ConstPointer, result: Pointer, datatype: Type, rank: Rank,
        displacement: isize, win: Win,
    ) {
        if rank != Rank::NULL {
            let item = |address| datatype.buffer(address, 1);
            let target = Target::new(rank, displacement, 1, datatype.object())?;
            win.compare_and_swap(item(origin)?, item(compare)?, item(result)?, target)?
        }
    }
}
