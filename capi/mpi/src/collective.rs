//! Collectives, blocking, non-blocking and persistent.
//!
//! An argument that is not significant at this rank may hold anything, so it is never checked.

use raw::{Blocks, Buffer, Collective, Role};

use crate::aliasing::Bases;
use crate::argument::length;
use crate::datatype::TypeHandle;
use crate::op::Operation;
use crate::prelude::*;

/// Defines the three forms of each collective. The body ends in `run!(collective)`. The two
/// arguments in brackets may not be one buffer.
macro_rules! collectives {
    ($(
        $(#[$kind:ident])? fn $blocking:ident, $starting:ident, $preparing:ident
        ($($argument:ident: $type:ty),*; $comm:ident)
        $([$send:ident, $receive:ident])? $body:block
    )*) => {$(
        entry! {
            $(#[$kind])?
            unsafe fn $blocking($($argument: $type,)* $comm: Comm) {
                let bases = Bases::of(&[$($send, $receive)?]);
                macro_rules! run {
                    ($collective:expr) => { $comm.run(bases.check($collective, $comm)?)? };
                }
                $body
            }

            $(#[$kind])?
            unsafe fn $starting($($argument: $type,)* $comm: Comm, request: New<Pending>) {
                let bases = Bases::of(&[$($send, $receive)?]);
                macro_rules! run {
                    ($collective:expr) => {
                        request.start($comm.start(bases.check($collective, $comm)?)?, $comm.handle())?
                    };
                }
                $body
            }

            $(#[$kind])?
            unsafe fn $preparing(
                $($argument: $type,)* $comm: Comm, _info: Hints, request: New<Pending>,
            ) {
                let bases = Bases::of(&[$($send, $receive)?]);
                macro_rules! run {
                    ($collective:expr) => {
                        request.start($comm.prepare(bases.check($collective, $comm)?)?, $comm.handle())?
                    };
                }
                $body
            }
        }
    )*};
}

/// One side of a collective, before it is known to be significant.
#[derive(Clone, Copy)]
struct Side<N>(Pointer, N, TypeHandle);

impl<N: Integer> Side<N> {
    #[inline(always)]
    fn buffer(self) -> Result<Buffer<'static>> {
        // SAFETY: a side is made only from the arguments of a collective.
        unsafe { self.2.buffer(self.0, self.1) }
    }

    /// The side as the first of a block for each of `peers`.
    #[inline(always)]
    fn blocks(self, peers: usize) -> Result<Blocks<'static>> {
        let first = self.buffer()?;
        let each = first.count();
        // SAFETY: where the standard has a block for each peer, they follow the first.
        let all = unsafe { first.widen(each.saturating_mul(peers)) }?;
        Ok(Blocks::Uniform { all, each })
    }

    #[inline(always)]
    fn blocks_when(self, significant: bool, comm: Comm) -> Result<Option<Blocks<'static>>> {
        significant
            .then(|| self.blocks(comm.peer_count()))
            .transpose()
    }

    #[inline(always)]
    fn when(self, significant: bool) -> Result<Option<Buffer<'static>>> {
        significant.then(|| self.buffer()).transpose()
    }

    #[inline(always)]
    fn unless_in_place(self) -> Result<Option<Buffer<'static>>> {
        self.when(!is_in_place(self.0))
    }

    /// The side that each member of a rooted collective has; the root's may be in place.
    fn at_member(self, role: Role) -> Result<Option<Buffer<'static>>> {
        match role {
            Role::Root => self.unless_in_place(),
            Role::Member => self.when(true),
            Role::InterRoot | Role::Idle => Ok(None),
        }
    }

    /// The side that only the root has.
    fn at_root(self, role: Role) -> Result<Option<Buffer<'static>>> {
        self.when(is_root(role))
    }
}

fn is_in_place(address: Pointer) -> bool {
    address.addr() == IN_PLACE
}

fn is_root(role: Role) -> bool {
    matches!(role, Role::Root | Role::InterRoot)
}

/// The `peers` blocks of a `v` form.
fn varying<N: Integer, Offset: Integer>(
    base: Pointer,
    counts: &Array<N>,
    offsets: &Array<Offset>,
    datatype: TypeHandle,
    peers: usize,
) -> Result<Vec<Buffer<'static>>> {
    let counts = counts.read(peers)?;
    let longest = counts.iter().copied().max().map_or(0, N::wide);
    Side(base, longest, datatype).buffer()?;
    let datatype = datatype.for_count(longest)?.object();
    let block = |(&count, &offset): (&N, &Offset)| {
        let address = base.wrapping_offset(datatype.extent().wrapping_mul(offset.wide() as isize));
        // SAFETY: the caller of the collective vouches for each block.
        Ok(unsafe { Buffer::new(address, count.wide(), datatype) }?)
    };
    counts.iter().zip(offsets.read(peers)?).map(block).collect()
}

/// The `peers` blocks of a `w` form, whose offsets are in bytes. An empty block needs no type.
fn mixed<N: Integer, Offset: Integer>(
    base: Pointer,
    counts: &Array<N>,
    offsets: &Array<Offset>,
    types: &Array<TypeHandle>,
    peers: usize,
) -> Result<Vec<Buffer<'static>>> {
    let blocks = counts
        .read(peers)?
        .iter()
        .zip(offsets.read(peers)?)
        .zip(types.read(peers)?);
    let block = |((&count, &offset), datatype): ((&N, &Offset), &TypeHandle)| {
        if count.wide() == 0 {
            return Ok(Buffer::empty());
        }
        let offset = if is_in_place(base) {
            0
        } else {
            offset.wide() as isize
        };
        Side(base.wrapping_offset(offset), count, *datatype).buffer()
    };
    blocks.map(block).collect()
}

/// The buffers of a reduce-scatter whose input has `total` items, of which `receive` gets its count.
fn shares(
    send: Pointer,
    receive: Side<impl Integer>,
    total: usize,
) -> Result<(Option<Buffer<'static>>, Buffer<'static>)> {
    let Side(_, _, datatype) = receive;
    let whole = |address| -> Result<_> {
        let first = Side(address, total.min(1) as c_int, datatype).buffer()?;
        // SAFETY: the standard has the input hold every rank's share.
        Ok(unsafe { first.widen(total) }?)
    };
    match is_in_place(send) {
        true => Ok((None, whole(receive.0)?)),
        false => Ok((Some(whole(send)?), receive.buffer()?)),
    }
}

collectives! {
    fn MPI_Barrier, MPI_Ibarrier, MPI_Barrier_init(; comm) { run!(Collective::Barrier) }

    #[large_count]
    fn MPI_Bcast, MPI_Ibcast, MPI_Bcast_init(buf: Pointer, count: Count, datatype: TypeHandle, root: Rank; comm) {
        let buffer = Side(buf, count, datatype).when(!matches!(comm.role(root)?, Role::Idle))?;
        run!(Collective::Broadcast { buffer, root })
    }

    #[large_count]
    fn MPI_Gather, MPI_Igather, MPI_Gather_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcount: Count, recvtype: TypeHandle, root: Rank; comm
    ) [send, recv] {
        let role = comm.role(root)?;
        let send = Side(send, sendcount, sendtype).at_member(role)?;
        let receive = Side(recv, recvcount, recvtype).blocks_when(is_root(role), comm)?;
        run!(Collective::Gather { send, receive, root, varying: false })
    }

    #[large_count]
    fn MPI_Gatherv, MPI_Igatherv, MPI_Gatherv_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcounts: ConstArray<Count>, displs: ConstArray<Displacement>, recvtype: TypeHandle, root: Rank; comm
    ) [send, recv] {
        let (role, peers) = (comm.role(root)?, comm.peer_count());
        let send = Side(send, sendcount, sendtype).at_member(role)?;
        let blocks = is_root(role).then(|| varying(recv, &recvcounts, &displs, recvtype, peers));
        let blocks = blocks.transpose()?;
        let receive = blocks.as_deref().map(Blocks::Listed);
        run!(Collective::Gather { send, receive, root, varying: true })
    }

    #[large_count]
    fn MPI_Scatter, MPI_Iscatter, MPI_Scatter_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcount: Count, recvtype: TypeHandle, root: Rank; comm
    ) [send, recv] {
        let role = comm.role(root)?;
        let send = Side(send, sendcount, sendtype).blocks_when(is_root(role), comm)?;
        let receive = Side(recv, recvcount, recvtype).at_member(role)?;
        run!(Collective::Scatter { send, receive, root, varying: false })
    }

    #[large_count]
    fn MPI_Scatterv, MPI_Iscatterv, MPI_Scatterv_init(
        send: ConstPointer, sendcounts: ConstArray<Count>, displs: ConstArray<Displacement>, sendtype: TypeHandle,
        recv: Pointer, recvcount: Count, recvtype: TypeHandle, root: Rank; comm
    ) [send, recv] {
        let (role, peers) = (comm.role(root)?, comm.peer_count());
        let blocks = is_root(role).then(|| varying(send, &sendcounts, &displs, sendtype, peers));
        let blocks = blocks.transpose()?;
        let receive = Side(recv, recvcount, recvtype).at_member(role)?;
        let send = blocks.as_deref().map(Blocks::Listed);
        run!(Collective::Scatter { send, receive, root, varying: true })
    }

    #[large_count]
    fn MPI_Allgather, MPI_Iallgather, MPI_Allgather_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcount: Count, recvtype: TypeHandle; comm
    ) [send, recv] {
        let send = Side(send, sendcount, sendtype).unless_in_place()?;
        let receive = Side(recv, recvcount, recvtype).blocks(comm.peer_count())?;
        run!(Collective::AllGather { send, receive })
    }

    #[large_count]
    fn MPI_Allgatherv, MPI_Iallgatherv, MPI_Allgatherv_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcounts: ConstArray<Count>, displs: ConstArray<Displacement>, recvtype: TypeHandle; comm
    ) [send, recv] {
        let send = Side(send, sendcount, sendtype).unless_in_place()?;
        let blocks = varying(recv, &recvcounts, &displs, recvtype, comm.peer_count())?;
        run!(Collective::AllGather { send, receive: Blocks::Listed(&blocks) })
    }

    #[large_count]
    fn MPI_Alltoall, MPI_Ialltoall, MPI_Alltoall_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcount: Count, recvtype: TypeHandle; comm
    ) [send, recv] {
        let send = Side(send, sendcount, sendtype).blocks_when(!is_in_place(send), comm)?;
        let receive = Side(recv, recvcount, recvtype).blocks(comm.peer_count())?;
        run!(Collective::AllToAll { send, receive })
    }

    #[large_count]
    fn MPI_Alltoallv, MPI_Ialltoallv, MPI_Alltoallv_init(
        send: ConstPointer, sendcounts: ConstArray<Count>, sdispls: ConstArray<Displacement>, sendtype: TypeHandle,
        recv: Pointer, recvcounts: ConstArray<Count>, rdispls: ConstArray<Displacement>, recvtype: TypeHandle; comm
    ) [send, recv] {
        let peers = comm.peer_count();
        let sent =
            (!is_in_place(send)).then(|| varying(send, &sendcounts, &sdispls, sendtype, peers));
        let (sent, received) =
            (sent.transpose()?, varying(recv, &recvcounts, &rdispls, recvtype, peers)?);
        let send = sent.as_deref().map(Blocks::Listed);
        run!(Collective::AllToAll { send, receive: Blocks::Listed(&received) })
    }

    #[large_count]
    fn MPI_Alltoallw, MPI_Ialltoallw, MPI_Alltoallw_init(
        send: ConstPointer, sendcounts: ConstArray<Count>, sdispls: ConstArray<Displacement>, sendtypes: ConstArray<TypeHandle>,
        recv: Pointer, recvcounts: ConstArray<Count>, rdispls: ConstArray<Displacement>, recvtypes: ConstArray<TypeHandle>; comm
    ) [send, recv] {
        let peers = comm.peer_count();
        let sent =
            (!is_in_place(send)).then(|| mixed(send, &sendcounts, &sdispls, &sendtypes, peers));
        let (sent, received) =
            (sent.transpose()?, mixed(recv, &recvcounts, &rdispls, &recvtypes, peers)?);
        let send = sent.as_deref().map(Blocks::Listed);
        run!(Collective::AllToAll { send, receive: Blocks::Listed(&received) })
    }

    #[large_count]
    fn MPI_Reduce, MPI_Ireduce, MPI_Reduce_init(
        send: ConstPointer, recv: Pointer, count: Count, datatype: TypeHandle, op: Handle<Operation>,
        root: Rank; comm
    ) [send, recv] {
        let role = comm.role(root)?;
        let send = Side(send, count, datatype).at_member(role)?;
        let receive = Side(recv, count, datatype).at_root(role)?;
        let op = match role {
            Role::Idle => raw::Op::Builtin(raw::Builtin::Sum),
            _ => op.get()?.on(datatype)?,
        };
        run!(Collective::Reduce { send, receive, op: &op, root })
    }

    #[large_count]
    fn MPI_Allreduce, MPI_Iallreduce, MPI_Allreduce_init(
        send: ConstPointer, recv: Pointer, count: Count, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        let send = Side(send, count, datatype).unless_in_place()?;
        let (receive, op) = (Side(recv, count, datatype).buffer()?, &op.on(datatype)?);
        run!(Collective::AllReduce { send, receive, op })
    }

    #[large_count]
    fn MPI_Scan, MPI_Iscan, MPI_Scan_init(
        send: ConstPointer, recv: Pointer, count: Count, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        let send = Side(send, count, datatype).unless_in_place()?;
        let (receive, op) = (Side(recv, count, datatype).buffer()?, &op.on(datatype)?);
        run!(Collective::Scan { send, receive, op, exclusive: false })
    }

    #[large_count]
    fn MPI_Exscan, MPI_Iexscan, MPI_Exscan_init(
        send: ConstPointer, recv: Pointer, count: Count, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        // Rank 0 gets no result, so its receive buffer matters only as an input.
        let recv = if comm.rank().0 == 0 && !is_in_place(send) { send } else { recv };
        let send = Side(send, count, datatype).unless_in_place()?;
        let (receive, op) = (Side(recv, count, datatype).buffer()?, &op.on(datatype)?);
        run!(Collective::Scan { send, receive, op, exclusive: true })
    }

    #[large_count]
    fn MPI_Reduce_scatter, MPI_Ireduce_scatter, MPI_Reduce_scatter_init(
        send: ConstPointer, recv: Pointer, recvcounts: ConstArray<Count>, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        let given = recvcounts.read(comm.size())?;
        let counts = given.iter().map(|&count| length(count, MPI_ERR_COUNT, "count"));
        let counts = counts.collect::<Result<Vec<_>>>()?;
        let total = counts.iter().copied().fold(0, usize::saturating_add);
        let own = Side(recv, given[comm.rank().index()], datatype);
        let ((send, receive), op) = (shares(send, own, total)?, &op.on(datatype)?);
        run!(Collective::ReduceScatter { send, receive, counts: Some(&counts), op })
    }

    #[large_count]
    fn MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, MPI_Reduce_scatter_block_init(
        send: ConstPointer, recv: Pointer, count: Count, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        let total = length(count, MPI_ERR_COUNT, "count")?.saturating_mul(comm.size());
        let (send, receive) = shares(send, Side(recv, count, datatype), total)?;
        run!(Collective::ReduceScatter { send, receive, counts: None, op: &op.on(datatype)? })
    }

    #[large_count]
    fn MPI_Neighbor_allgather, MPI_Ineighbor_allgather, MPI_Neighbor_allgather_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcount: Count, recvtype: TypeHandle; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let send = neighborly(send, sendcount, sendtype, destinations).buffer()?;
        let receive = neighborly(recv, recvcount, recvtype, sources).blocks(sources)?;
        run!(Collective::NeighborAllGather { send, receive })
    }

    #[large_count]
    fn MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv, MPI_Neighbor_allgatherv_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcounts: ConstArray<Count>, displs: ConstArray<Displacement>, recvtype: TypeHandle; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let send = neighborly(send, sendcount, sendtype, destinations).buffer()?;
        let received = varying(recv, &recvcounts, &displs, recvtype, sources)?;
        run!(Collective::NeighborAllGather { send, receive: Blocks::Listed(&received) })
    }

    #[large_count]
    fn MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, MPI_Neighbor_alltoall_init(
        send: ConstPointer, sendcount: Count, sendtype: TypeHandle,
        recv: Pointer, recvcount: Count, recvtype: TypeHandle; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let send = neighborly(send, sendcount, sendtype, destinations).blocks(destinations)?;
        let receive = neighborly(recv, recvcount, recvtype, sources).blocks(sources)?;
        run!(Collective::NeighborAllToAll { send, receive })
    }

    #[large_count]
    fn MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv, MPI_Neighbor_alltoallv_init(
        send: ConstPointer, sendcounts: ConstArray<Count>, sdispls: ConstArray<Displacement>, sendtype: TypeHandle,
        recv: Pointer, recvcounts: ConstArray<Count>, rdispls: ConstArray<Displacement>, recvtype: TypeHandle; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let sent = varying(send, &sendcounts, &sdispls, sendtype, destinations)?;
        let received = varying(recv, &recvcounts, &rdispls, recvtype, sources)?;
        let (send, receive) = (Blocks::Listed(&sent), Blocks::Listed(&received));
        run!(Collective::NeighborAllToAll { send, receive })
    }

    #[large_count]
    fn MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw, MPI_Neighbor_alltoallw_init(
        send: ConstPointer, sendcounts: ConstArray<Count>, sdispls: ConstArray<isize>, sendtypes: ConstArray<TypeHandle>,
        recv: Pointer, recvcounts: ConstArray<Count>, rdispls: ConstArray<isize>, recvtypes: ConstArray<TypeHandle>; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let sent = mixed(send, &sendcounts, &sdispls, &sendtypes, destinations)?;
        let received = mixed(recv, &recvcounts, &rdispls, &recvtypes, sources)?;
        let (send, receive) = (Blocks::Listed(&sent), Blocks::Listed(&received));
        run!(Collective::NeighborAllToAll { send, receive })
    }
}

/// The side that has a block for each of `neighbors`, which may be null if there are none.
fn neighborly<N: Integer>(
    address: Pointer,
    count: N,
    datatype: TypeHandle,
    neighbors: usize,
) -> Side<N> {
    Side(
        address,
        if neighbors == 0 {
            count.min(0.into())
        } else {
            count
        },
        datatype,
    )
}
