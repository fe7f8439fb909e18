//! The arguments of each collective, and what the ranks must agree on in them.
#![forbid(unsafe_code)]

use super::label::Label;
use crate::comm::{Channel, Comm};
use crate::datatype::Buffer;
use crate::error::{Class, Error, Result};
use crate::op::Op;
use crate::types::Rank;

/// A buffer for each peer.
#[derive(Clone, Copy)]
pub enum Blocks<'a> {
    /// Consecutive blocks of one form.
    Uniform {
        /// Holds them all.
        all: Buffer<'a>,
        /// The items in one.
        each: usize,
    },
    /// The blocks of a `v` or `w` form.
    Listed(&'a [Buffer<'a>]),
}

/// What a rank does in a collective that has a root.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The root of an intracommunicator, which is a member too.
    Root,
    /// It sends to the root or receives from it.
    Member,
    /// The root of an intercommunicator.
    InterRoot,
    /// Another rank of that root's group.
    Idle,
}

/// A call. A buffer is `None` where the rank's [`Role`] does not use it, or for `MPI_IN_PLACE`.
/// `varying` marks `MPI_Gatherv` and `MPI_Scatterv`, whose members cannot otherwise tell.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "they are the standard's calls and arguments")]
pub enum Collective<'a> {
    Barrier,
    Broadcast {
        buffer: Option<Buffer<'a>>,
        root: Rank,
    },
    Gather {
        send: Option<Buffer<'a>>,
        receive: Option<Blocks<'a>>,
        root: Rank,
        varying: bool,
    },
    Scatter {
        send: Option<Blocks<'a>>,
        receive: Option<Buffer<'a>>,
        root: Rank,
        varying: bool,
    },
    AllGather {
        send: Option<Buffer<'a>>,
        receive: Blocks<'a>,
    },
    AllToAll {
        send: Option<Blocks<'a>>,
        receive: Blocks<'a>,
    },
    Reduce {
        send: Option<Buffer<'a>>,
        receive: Option<Buffer<'a>>,
        op: &'a Op,
        root: Rank,
    },
    AllReduce {
        send: Option<Buffer<'a>>,
        receive: Buffer<'a>,
        op: &'a Op,
    },
    Scan {
        send: Option<Buffer<'a>>,
        receive: Buffer<'a>,
        op: &'a Op,
        exclusive: bool,
    },
    /// The input has every rank's share, and these are equal if there are no `counts`. With no
    /// `send` it is in `receive`, which is otherwise as long as this rank's share.
    ReduceScatter {
        send: Option<Buffer<'a>>,
        receive: Buffer<'a>,
        counts: Option<&'a [usize]>,
        op: &'a Op,
    },
    NeighborAllGather {
        send: Buffer<'a>,
        receive: Blocks<'a>,
    },
    NeighborAllToAll {
        send: Blocks<'a>,
        receive: Blocks<'a>,
    },
}

impl Blocks<'_> {
    /// The bytes in each block, or 0 if they vary.
    #[inline(always)]
    pub(super) fn common_len(self) -> usize {
        match self {
            Self::Uniform { all, each } => each.wrapping_mul(all.datatype().size()),
            Self::Listed(_) => 0,
        }
    }
}

impl Collective<'_> {
    #[inline(always)]
    pub(super) fn label(self, comm: &Comm) -> Label {
        use Collective::*;
        let bytes = |buffer: Option<Buffer>| buffer.map_or(0, |it| it.bytes());
        let block = |own: Option<Buffer>, all: Option<Blocks>, varying| match own {
            _ if varying => 0,
            Some(own) => own.bytes(),
            None => all.map_or(0, Blocks::common_len),
        };
        let all = Rank(0);
        let (kind, root, len) = match self {
            Barrier => (0, all, 0),
            Broadcast { buffer, root } => (1, root, bytes(buffer)),
            Gather {
                send,
                receive,
                root,
                varying,
            } => (2, root, block(send, receive, varying)),
            Scatter {
                send,
                receive,
                root,
                varying,
            } => (3, root, block(receive, send, varying)),
            AllGather {
                receive: Blocks::Listed(list),
                ..
            } => (
                4,
                all,
                list.iter().map(Buffer::bytes).fold(0, usize::wrapping_add),
            ),
            AllGather { receive, .. } => (4, all, receive.common_len().wrapping_mul(comm.size())),
            AllToAll { receive, .. } => (5, all, receive.common_len()),
            Reduce {
                send,
                receive,
                root,
                ..
            } => (6, root, bytes(send.or(receive))),
            AllReduce { receive, .. } => (7, all, receive.bytes()),
            Scan {
                send,
                receive,
                exclusive,
                ..
            } => (
                8 + u32::from(exclusive),
                all,
                send.unwrap_or(receive).bytes(),
            ),
            ReduceScatter { send, receive, .. } => (10, all, send.unwrap_or(receive).bytes()),
            NeighborAllGather { .. } => (11, all, 0),
            NeighborAllToAll { .. } => (12, all, 0),
        };
        // The two groups of an intercommunicator name the root, and size their blocks, differently.
        let (root, len) = if comm.is_inter() {
            (all, 0)
        } else {
            (root, len)
        };
        let (channel, root) = (Channel::Collective, root.0 as u32);
        Label {
            channel,
            kind,
            root,
            len,
        }
    }
}

impl Comm {
    /// What this rank does in a collective whose root is `root`.
    #[inline]
    pub fn role(&self, root: Rank) -> Result<Role> {
        match (self.is_inter(), root) {
            (false, _) if root == self.rank() => Ok(Role::Root),
            _ if root.index() < self.peer_count() => Ok(Role::Member),
            (true, Rank::ROOT) => Ok(Role::InterRoot),
            (true, Rank::NULL) => Ok(Role::Idle),
            _ => Err(self.no_such_peer(Class::Root, root)),
        }
    }

    /// How many sources and destinations this rank has in the topology.
    pub fn degrees(&self) -> Result<(usize, usize)> {
        self.neighbors()
            .map(|(sources, destinations)| (sources.len(), destinations.len()))
    }

    pub(super) fn neighbors(&self) -> Result<(Vec<Rank>, Vec<Rank>)> {
        let none = || Error::new(Class::Topology, "the communicator has no topology");
        Ok(self.topology().ok_or_else(none)?.neighbors(self.rank()))
    }
}
