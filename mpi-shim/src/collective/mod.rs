//! Collectives. `plan` turns a call into spans of packed bytes and picks an algorithm, which is
//! written once against a `schedule` that either does its steps or records them.

mod everyone;
mod inter;
mod plan;
mod reducer;
mod reductions;
mod rooted;
mod runner;
mod schedule;
mod span;
mod tree;

use bytemuck::Pod;

use crate::comm::Channel;
use crate::raw::{Buffer, Comm, Op, Request};
use crate::{Class, Rank, Result, engine};
use schedule::Schedule;
use span::{Parts, Span};

/// Up to this many ranks, sending straight to each beats relaying through others.
const FEW_RANKS: usize = 8;
/// The tag of every blocking collective.
const BLOCKING: engine::Tag = engine::Tag(0);

/// A buffer for each peer.
#[derive(Clone, Copy)]
pub enum Blocks<'a> {
    /// The first of consecutive blocks of one form.
    Uniform(Buffer<'a>),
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
    /// With no `counts`, every rank's is that of `receive`.
    ReduceScatter {
        send: Option<*const u8>,
        receive: Buffer<'a>,
        counts: Option<&'a [i32]>,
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

impl Comm {
    /// Runs a collective.
    ///
    /// # Safety
    /// Its buffers are valid, and a [`Blocks::Uniform`] is followed by a block for each peer.
    #[inline(always)]
    pub unsafe fn run(&self, collective: Collective<'_>) -> Result<()> {
        // SAFETY: the contract is the same.
        Schedule::run(
            self,
            Channel::Collective,
            BLOCKING,
            #[inline(always)]
            |schedule| unsafe { schedule.plan(collective) },
        )
    }

    /// Starts a collective.
    ///
    /// # Safety
    /// As for [`Comm::run`], until the request completes.
    #[inline(never)]
    pub unsafe fn start(&self, collective: Collective<'_>) -> Result<Request> {
        // SAFETY: the contract is the same.
        Schedule::start(self, None, |schedule| unsafe { schedule.plan(collective) })
    }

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

    fn neighbors(&self) -> Result<(Vec<Rank>, Vec<Rank>)> {
        let none = || crate::Error::new(Class::Topology, "the communicator has no topology");
        Ok(self.topology().ok_or_else(none)?.neighbors(self.rank()))
    }

    /// Every member's `value`: the local group's, and then any remote group's.
    pub(crate) fn all_gather_values<T: Pod>(&self, value: T) -> Result<Vec<T>> {
        self.all_gather_values_on(Channel::Collective, BLOCKING, value)
    }

    pub(crate) fn all_gather_values_on<T: Pod>(
        &self,
        channel: Channel,
        tag: engine::Tag,
        value: T,
    ) -> Result<Vec<T>> {
        let mut values = vec![value; self.routes().len()];
        // SAFETY: the vector outlives the collective, and any bytes are a `T`.
        let table = unsafe { Span::new(values.as_mut_ptr().cast(), size_of_val(&*values)) };
        Schedule::run(self, channel, tag, |schedule| {
            schedule.share(table, size_of::<T>())
        })?;
        Ok(values)
    }

    /// Starts to fill `table` as [`Comm::all_gather_values`] would, from this rank's own entry.
    ///
    /// # Safety
    /// While `owner` lives, `table` is writable and has an entry of `each` bytes for every member.
    pub(crate) unsafe fn start_sharing(
        &self,
        table: *mut u8,
        each: usize,
        owner: impl Send + 'static,
    ) -> Result<Request> {
        // SAFETY: the collective keeps the owner.
        let table = unsafe { Span::new(table, self.routes().len() * each) };
        Schedule::start(self, Some(Box::new(owner)), |schedule| {
            schedule.share(table, each)
        })
    }
}

impl Schedule<'_> {
    fn share(&mut self, table: Span, each: usize) -> Result<()> {
        let (local, remote) = (
            table.slice(0, self.size * each),
            table.skip(self.size * each),
        );
        self.all_gather(
            local.slice(self.rank * each, each),
            &Parts::Even { all: local, each },
        )?;
        if self.comm().is_inter() {
            self.swap_with_remote_leader(local, remote)?;
            self.broadcast(remote, 0)?;
        }
        Ok(())
    }
}
