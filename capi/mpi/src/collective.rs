//! Collectives, blocking and non-blocking.
//!
//! An argument that is not significant at this rank may hold anything, so it is never checked.

use raw::{Blocks, Buffer, Collective, Role};

use crate::aliasing::Bases;
use crate::datatype::TypeHandle;
use crate::op::Operation;
use crate::prelude::*;

type Ints = Array<c_int>;

/// Defines both forms of each collective. The body ends in `run!(collective)`. The two arguments
/// in brackets may not be one buffer.
macro_rules! collectives {
    ($(
        fn $blocking:ident, $starting:ident($($argument:ident: $type:ty),*; $comm:ident)
        $([$send:ident, $receive:ident])? $body:block
    )*) => {$(
        entry! {
            unsafe fn $blocking($($argument: $type,)* $comm: Comm) {
                let bases = Bases::of(&[$($send, $receive)?]);
                macro_rules! run {
                    ($collective:expr) => { $comm.run(bases.check($collective, $comm)?)? };
                }
                $body
            }

            unsafe fn $starting($($argument: $type,)* $comm: Comm, request: New<Pending>) {
                let bases = Bases::of(&[$($send, $receive)?]);
                macro_rules! run {
                    ($collective:expr) => {
                        request.start($comm.start(bases.check($collective, $comm)?)?, $comm.handle())?
                    };
                }
                $body
            }
        }
    )*};
}

/// One side of a collective, before it is known to be significant.
#[derive(Clone, Copy)]
struct Side(Pointer, c_int, TypeHandle);

impl Side {
    #[inline(always)]
    fn buffer(self) -> Result<Buffer<'static>> {
        self.2.buffer(self.0, self.1)
    }

    #[inline(always)]
    fn blocks(self) -> Result<Blocks<'static>> {
        self.buffer().map(Blocks::Uniform)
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
fn varying(
    base: Pointer,
    counts: &Ints,
    offsets: &Ints,
    datatype: TypeHandle,
    peers: usize,
) -> Result<Vec<Buffer<'static>>> {
    let counts = counts.read(peers)?;
    let longest = counts.iter().copied().max().unwrap_or(0);
    let datatype = datatype.for_count(longest)?;
    datatype.buffer(base, longest)?;
    Ok(Buffer::list(
        base,
        counts,
        offsets.read(peers)?,
        datatype.object(),
    )?)
}

/// The `peers` blocks of a `w` form, whose offsets are in bytes. An empty block needs no type.
fn mixed<Offset: Copy + TryInto<isize>>(
    base: Pointer,
    counts: &Ints,
    offsets: &Array<Offset>,
    types: &Array<TypeHandle>,
    peers: usize,
) -> Result<Vec<Buffer<'static>>> {
    let blocks = counts
        .read(peers)?
        .iter()
        .zip(offsets.read(peers)?)
        .zip(types.read(peers)?);
    let block = |((&count, &offset), datatype): ((&c_int, &Offset), &TypeHandle)| {
        if count == 0 {
            return Ok(Buffer::of_bytes(base, 0));
        }
        let offset = if is_in_place(base) {
            0
        } else {
            offset.try_into().unwrap_or_default()
        };
        datatype.buffer(base.wrapping_offset(offset), count)
    };
    blocks.map(block).collect()
}

/// Where the input of a reduce-scatter is, unless it is in place.
fn scattered_input(send: Pointer, total: i64, datatype: TypeHandle) -> Result<Option<*const u8>> {
    let count = total.clamp(0, c_int::MAX.into()) as c_int;
    let input = Side(send, count, datatype).unless_in_place()?;
    Ok(input.map(|buffer| buffer.address.cast_const()))
}

collectives! {
    fn MPI_Barrier, MPI_Ibarrier(; comm) { run!(Collective::Barrier) }

    fn MPI_Bcast, MPI_Ibcast(buf: Pointer, count: c_int, datatype: TypeHandle, root: Rank; comm) {
        let buffer = Side(buf, count, datatype).when(!matches!(comm.role(root)?, Role::Idle))?;
        run!(Collective::Broadcast { buffer, root })
    }

    fn MPI_Gather, MPI_Igather(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcount: c_int, recvtype: TypeHandle, root: Rank; comm
    ) [send, recv] {
        let role = comm.role(root)?;
        let send = Side(send, sendcount, sendtype).at_member(role)?;
        let receive = Side(recv, recvcount, recvtype).at_root(role)?.map(Blocks::Uniform);
        run!(Collective::Gather { send, receive, root, varying: false })
    }

    fn MPI_Gatherv, MPI_Igatherv(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcounts: Ints, displs: Ints, recvtype: TypeHandle, root: Rank; comm
    ) [send, recv] {
        let (role, peers) = (comm.role(root)?, comm.peer_count());
        let send = Side(send, sendcount, sendtype).at_member(role)?;
        let blocks = is_root(role).then(|| varying(recv, &recvcounts, &displs, recvtype, peers));
        let blocks = blocks.transpose()?;
        let receive = blocks.as_deref().map(Blocks::Listed);
        run!(Collective::Gather { send, receive, root, varying: true })
    }

    fn MPI_Scatter, MPI_Iscatter(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcount: c_int, recvtype: TypeHandle, root: Rank; comm
    ) [send, recv] {
        let role = comm.role(root)?;
        let send = Side(send, sendcount, sendtype).at_root(role)?.map(Blocks::Uniform);
        let receive = Side(recv, recvcount, recvtype).at_member(role)?;
        run!(Collective::Scatter { send, receive, root, varying: false })
    }

    fn MPI_Scatterv, MPI_Iscatterv(
        send: Pointer, sendcounts: Ints, displs: Ints, sendtype: TypeHandle,
        recv: Pointer, recvcount: c_int, recvtype: TypeHandle, root: Rank; comm
    ) [send, recv] {
        let (role, peers) = (comm.role(root)?, comm.peer_count());
        let blocks = is_root(role).then(|| varying(send, &sendcounts, &displs, sendtype, peers));
        let blocks = blocks.transpose()?;
        let receive = Side(recv, recvcount, recvtype).at_member(role)?;
        let send = blocks.as_deref().map(Blocks::Listed);
        run!(Collective::Scatter { send, receive, root, varying: true })
    }

    fn MPI_Allgather, MPI_Iallgather(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcount: c_int, recvtype: TypeHandle; comm
    ) [send, recv] {
        let send = Side(send, sendcount, sendtype).unless_in_place()?;
        run!(Collective::AllGather { send, receive: Side(recv, recvcount, recvtype).blocks()? })
    }

    fn MPI_Allgatherv, MPI_Iallgatherv(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcounts: Ints, displs: Ints, recvtype: TypeHandle; comm
    ) [send, recv] {
        let send = Side(send, sendcount, sendtype).unless_in_place()?;
        let blocks = varying(recv, &recvcounts, &displs, recvtype, comm.peer_count())?;
        run!(Collective::AllGather { send, receive: Blocks::Listed(&blocks) })
    }

    fn MPI_Alltoall, MPI_Ialltoall(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcount: c_int, recvtype: TypeHandle; comm
    ) [send, recv] {
        let send = Side(send, sendcount, sendtype).unless_in_place()?.map(Blocks::Uniform);
        run!(Collective::AllToAll { send, receive: Side(recv, recvcount, recvtype).blocks()? })
    }

    fn MPI_Alltoallv, MPI_Ialltoallv(
        send: Pointer, sendcounts: Ints, sdispls: Ints, sendtype: TypeHandle,
        recv: Pointer, recvcounts: Ints, rdispls: Ints, recvtype: TypeHandle; comm
    ) [send, recv] {
        let peers = comm.peer_count();
        let sent =
            (!is_in_place(send)).then(|| varying(send, &sendcounts, &sdispls, sendtype, peers));
        let (sent, received) =
            (sent.transpose()?, varying(recv, &recvcounts, &rdispls, recvtype, peers)?);
        let send = sent.as_deref().map(Blocks::Listed);
        run!(Collective::AllToAll { send, receive: Blocks::Listed(&received) })
    }

    fn MPI_Alltoallw, MPI_Ialltoallw(
        send: Pointer, sendcounts: Ints, sdispls: Ints, sendtypes: Array<TypeHandle>,
        recv: Pointer, recvcounts: Ints, rdispls: Ints, recvtypes: Array<TypeHandle>; comm
    ) [send, recv] {
        let peers = comm.peer_count();
        let sent =
            (!is_in_place(send)).then(|| mixed(send, &sendcounts, &sdispls, &sendtypes, peers));
        let (sent, received) =
            (sent.transpose()?, mixed(recv, &recvcounts, &rdispls, &recvtypes, peers)?);
        let send = sent.as_deref().map(Blocks::Listed);
        run!(Collective::AllToAll { send, receive: Blocks::Listed(&received) })
    }

    fn MPI_Reduce, MPI_Ireduce(
        send: Pointer, recv: Pointer, count: c_int, datatype: TypeHandle, op: Handle<Operation>,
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

    fn MPI_Allreduce, MPI_Iallreduce(
        send: Pointer, recv: Pointer, count: c_int, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        let send = Side(send, count, datatype).unless_in_place()?;
        let (receive, op) = (Side(recv, count, datatype).buffer()?, &op.on(datatype)?);
        run!(Collective::AllReduce { send, receive, op })
    }

    fn MPI_Scan, MPI_Iscan(
        send: Pointer, recv: Pointer, count: c_int, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        let send = Side(send, count, datatype).unless_in_place()?;
        let (receive, op) = (Side(recv, count, datatype).buffer()?, &op.on(datatype)?);
        run!(Collective::Scan { send, receive, op, exclusive: false })
    }

    fn MPI_Exscan, MPI_Iexscan(
        send: Pointer, recv: Pointer, count: c_int, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        // Rank 0 gets no result, so its receive buffer matters only as an input.
        let recv = if comm.rank().0 == 0 && !is_in_place(send) { send } else { recv };
        let send = Side(send, count, datatype).unless_in_place()?;
        let (receive, op) = (Side(recv, count, datatype).buffer()?, &op.on(datatype)?);
        run!(Collective::Scan { send, receive, op, exclusive: true })
    }

    fn MPI_Reduce_scatter, MPI_Ireduce_scatter(
        send: Pointer, recv: Pointer, recvcounts: Ints, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        let counts = recvcounts.read(comm.size())?;
        let send = scattered_input(send, counts.iter().copied().map(i64::from).sum(), datatype)?;
        let receive = datatype.buffer(recv, counts[comm.rank().0 as usize])?;
        let op = &op.on(datatype)?;
        run!(Collective::ReduceScatter { send, receive, counts: Some(counts), op })
    }

    fn MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block(
        send: Pointer, recv: Pointer, count: c_int, datatype: TypeHandle, op: Op; comm
    ) [send, recv] {
        let (send, receive) =
            (scattered_input(send, count.into(), datatype)?, datatype.buffer(recv, count)?);
        run!(Collective::ReduceScatter { send, receive, counts: None, op: &op.on(datatype)? })
    }

    fn MPI_Neighbor_allgather, MPI_Ineighbor_allgather(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcount: c_int, recvtype: TypeHandle; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let send = neighborly(send, sendcount, sendtype, destinations)?;
        let receive = Blocks::Uniform(neighborly(recv, recvcount, recvtype, sources)?);
        run!(Collective::NeighborAllGather { send, receive })
    }

    fn MPI_Neighbor_allgatherv, MPI_Ineighbor_allgatherv(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcounts: Ints, displs: Ints, recvtype: TypeHandle; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let send = neighborly(send, sendcount, sendtype, destinations)?;
        let received = varying(recv, &recvcounts, &displs, recvtype, sources)?;
        run!(Collective::NeighborAllGather { send, receive: Blocks::Listed(&received) })
    }

    fn MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall(
        send: Pointer, sendcount: c_int, sendtype: TypeHandle,
        recv: Pointer, recvcount: c_int, recvtype: TypeHandle; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let send = Blocks::Uniform(neighborly(send, sendcount, sendtype, destinations)?);
        let receive = Blocks::Uniform(neighborly(recv, recvcount, recvtype, sources)?);
        run!(Collective::NeighborAllToAll { send, receive })
    }

    fn MPI_Neighbor_alltoallv, MPI_Ineighbor_alltoallv(
        send: Pointer, sendcounts: Ints, sdispls: Ints, sendtype: TypeHandle,
        recv: Pointer, recvcounts: Ints, rdispls: Ints, recvtype: TypeHandle; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let sent = varying(send, &sendcounts, &sdispls, sendtype, destinations)?;
        let received = varying(recv, &recvcounts, &rdispls, recvtype, sources)?;
        let (send, receive) = (Blocks::Listed(&sent), Blocks::Listed(&received));
        run!(Collective::NeighborAllToAll { send, receive })
    }

    fn MPI_Neighbor_alltoallw, MPI_Ineighbor_alltoallw(
        send: Pointer, sendcounts: Ints, sdispls: Array<isize>, sendtypes: Array<TypeHandle>,
        recv: Pointer, recvcounts: Ints, rdispls: Array<isize>, recvtypes: Array<TypeHandle>; comm
    ) [send, recv] {
        let (sources, destinations) = comm.degrees()?;
        let sent = mixed(send, &sendcounts, &sdispls, &sendtypes, destinations)?;
        let received = mixed(recv, &recvcounts, &rdispls, &recvtypes, sources)?;
        let (send, receive) = (Blocks::Listed(&sent), Blocks::Listed(&received));
        run!(Collective::NeighborAllToAll { send, receive })
    }
}

/// The buffer for each of `neighbors`, which may be null if there are none.
fn neighborly(
    address: Pointer,
    count: c_int,
    datatype: TypeHandle,
    neighbors: usize,
) -> Result<Buffer<'static>> {
    datatype.buffer(address, if neighbors == 0 { count.min(0) } else { count })
}
