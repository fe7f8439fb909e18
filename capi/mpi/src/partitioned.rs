//! Partitioned sends and receives.

use crate::argument::length;
use crate::datatype::TypeHandle;
use crate::prelude::*;
use crate::request::{Companion, Request};

/// The buffer of all `partitions`, each of which is like `first`, and their number.
///
/// # Safety
/// As for [`raw::Buffer::new`], for all of them.
unsafe fn all_of(first: raw::Buffer<'_>, partitions: c_int) -> Result<(raw::Buffer<'_>, usize)> {
    let partitions = length(partitions, MPI_ERR_ARG, "partitions")?;
    // SAFETY: the caller's promise.
    let all = unsafe { first.widen(first.count().saturating_mul(partitions)) }?;
    Ok((all, partitions))
}

/// Runs `call` on the companion of `request`, and leaves the request itself to any thread that waits.
fn with_companion<R>(
    request: Request,
    side: &str,
    call: impl FnOnce(&Companion, &raw::Process) -> Option<Result<R>>,
) -> Result<R> {
    let wrong = || {
        Error::new(
            MPI_ERR_REQUEST,
            format!("the request is not a partitioned {side}"),
        )
    };
    let (pending, process) = (request.pending()?.ok_or_else(wrong)?, process()?);
    let outcome = pending.companion.as_ref().and_then(|it| call(it, process));
    let outcome = outcome.unwrap_or_else(|| Err(wrong()));
    outcome.map_err(|error| error.or_on(Some(pending.culprit)))
}

fn mark_ready(request: Request, partitions: Result<impl IntoIterator<Item = c_int>>) -> Result<()> {
    with_companion(request, "send", |companion, process| match companion {
        Companion::PartitionedSend(send) => {
            Some(partitions.and_then(|it| Ok(send.mark_ready(process, it)?)))
        }
        _ => None,
    })
}

fn has_arrived(request: Request, partition: c_int) -> Result<bool> {
    with_companion(request, "receive", |companion, process| match companion {
        Companion::PartitionedReceive(receive) => {
            Some(receive.has_arrived(process, partition).map_err(Error::from))
        }
        _ => None,
    })
}

entry! {
    unsafe fn MPI_Psend_init(
        buf: ConstPointer, partitions: c_int, count: i64, datatype: TypeHandle, to: Rank, tag: Tag,
        comm: Comm, _info: Hints, request: New<Pending>,
    ) {
        let (buffer, partitions) = all_of(datatype.buffer(buf, count)?, partitions)?;
        let (prepared, send) = comm.partitioned_send_init(buffer, partitions, to, tag)?;
        request.accompany(prepared, comm.handle(), Companion::PartitionedSend(send))?
    }

    unsafe fn MPI_Precv_init(
        buf: Pointer, partitions: c_int, count: i64, datatype: TypeHandle, from: Rank, tag: Tag,
        comm: Comm, _info: Hints, request: New<Pending>,
    ) {
        let (buffer, partitions) = all_of(datatype.buffer(buf, count)?, partitions)?;
        let (prepared, receive) = comm.partitioned_receive_init(buffer, partitions, from, tag)?;
        request.accompany(prepared, comm.handle(), Companion::PartitionedReceive(receive))?
    }

    fn MPI_Pready(partition: c_int, request: Request) { mark_ready(request, Ok([partition]))? }

    fn MPI_Pready_range(low: c_int, high: c_int, request: Request) {
        let backwards = || Error::new(MPI_ERR_ARG, format!("the range {low} to {high} is backwards"));
        mark_ready(request, (low <= high).then_some(low..=high).ok_or_else(backwards))?
    }

    fn MPI_Pready_list(length: c_int, partitions: ConstArray<c_int>, request: Request) {
        mark_ready(request, partitions.read(length).map(|list| list.iter().copied()))?
    }

    fn MPI_Parrived(request: Request, partition: c_int, flag: Out<c_int>) {
        flag.set(request.is_null() || has_arrived(request, partition)?)
    }
}
