//! From the arguments of a call to an algorithm on packed bytes.
#![forbid(unsafe_code)]

use super::arguments::{Blocks, Collective, Role};
use super::chunk::{Chunk, Parts};
use super::reducer::Reducer;
use super::schedule::{Access, Schedule};
use crate::datatype::Buffer;
use crate::error::{Class, Error, Result};
use crate::op::Op;
use crate::topology::Topology;
use crate::types::Rank;

/// A buffer that this rank's role needs.
#[inline]
fn required<T>(buffer: Option<T>) -> Result<T> {
    buffer.ok_or_else(|| Error::new(Class::Buffer, "MPI_IN_PLACE is not allowed here"))
}

/// How a result is opened, given whether there is an input apart from it.
#[inline]
fn output_beside<T>(input: &Option<T>) -> Access {
    if input.is_some() {
        Access::Write
    } else {
        Access::Update
    }
}

impl Schedule<'_> {
    /// Inlined, so that a caller who names its collective pays for no dispatch.
    #[inline(always)]
    pub(super) fn plan(&mut self, collective: Collective<'_>) -> Result<()> {
        use Collective::*;
        match collective {
            Barrier if self.comm().is_inter() => self.inter_barrier(),
            Barrier => self.barrier(),
            Broadcast { buffer, root } => self.plan_broadcast(buffer, root),
            Gather {
                send,
                receive,
                root,
                varying,
            } => self.plan_gather(send, receive, root, varying),
            Scatter {
                send,
                receive,
                root,
                varying,
            } => self.plan_scatter(send, receive, root, varying),
            AllGather { send, receive } => self.plan_all_gather(send, receive),
            AllToAll { send, receive } => self.plan_all_to_all(send, receive),
            Reduce {
                send,
                receive,
                op,
                root,
            } => self.plan_reduce(send, receive, op, root),
            AllReduce { send, receive, op } => self.plan_all_reduce(send, receive, op),
            Scan {
                send,
                receive,
                op,
                exclusive,
            } => self.plan_scan(send, receive, op, exclusive),
            ReduceScatter {
                send,
                receive,
                counts,
                op,
            } => self.plan_reduce_scatter(send, receive, counts, op),
            NeighborAllGather { send, receive } => {
                let own = self.open(send, Access::Read)?;
                self.plan_neighbors(|_, count| Ok(Parts::Listed(vec![own; count])), receive)
            }
            NeighborAllToAll { send, receive } => self.plan_neighbors(
                |this, count| this.open_blocks(send, count, Access::Read),
                receive,
            ),
        }
    }

    #[inline]
    fn open_any(&mut self, buffer: Option<Buffer<'_>>, access: Access) -> Result<Option<Chunk>> {
        buffer.map(|buffer| self.open(buffer, access)).transpose()
    }

    #[inline]
    fn open_for_peers(&mut self, blocks: Blocks<'_>, access: Access) -> Result<Parts> {
        self.open_blocks(blocks, self.comm().peer_count(), access)
    }

    fn plan_broadcast(&mut self, buffer: Option<Buffer<'_>>, root: Rank) -> Result<()> {
        let role = self.comm().role(root)?;
        let access = match role {
            Role::Idle => return Ok(()),
            Role::Member => Access::Write,
            Role::Root | Role::InterRoot => Access::Read,
        };
        let data = self.open(required(buffer)?, access)?;
        match role {
            _ if data.len() == 0 => Ok(()),
            Role::InterRoot => self.send(self.remote(Rank(0)), data),
            _ if self.comm().is_inter() => self.broadcast_from_remote(data, root),
            _ => self.broadcast(data, root.index()),
        }
    }

    fn plan_gather(
        &mut self,
        send: Option<Buffer<'_>>,
        receive: Option<Blocks<'_>>,
        root: Rank,
        varying: bool,
    ) -> Result<()> {
        self.runner.allows_short = varying;
        let (own, rooms) = match self.comm().role(root)? {
            Role::Idle => return Ok(()),
            Role::Member => (self.open(required(send)?, Access::Read)?, None),
            Role::Root => {
                let rooms = self.open_for_peers(required(receive)?, output_beside(&send))?;
                (
                    self.open_any(send, Access::Read)?
                        .unwrap_or(rooms.get(self.rank)),
                    Some(rooms),
                )
            }
            Role::InterRoot => {
                let rooms = self.open_for_peers(required(receive)?, Access::Write)?;
                return self.exchange_with_remote(|_| Chunk::EMPTY, |rank| rooms.get(rank));
            }
        };
        if self.comm().is_inter() {
            self.send(self.remote(root), own)
        } else if !varying && self.relays_blocks(own.len()) {
            self.gather_by_tree(own, rooms.as_ref(), root.index())
        } else {
            self.gather(own, rooms.as_ref(), root.index())
        }
    }

    fn plan_scatter(
        &mut self,
        send: Option<Blocks<'_>>,
        receive: Option<Buffer<'_>>,
        root: Rank,
        varying: bool,
    ) -> Result<()> {
        self.runner.allows_short = varying;
        let access = if varying {
            Access::Update
        } else {
            Access::Write
        };
        let (own, blocks) = match self.comm().role(root)? {
            Role::Idle => return Ok(()),
            Role::Member => (self.open(required(receive)?, access)?, None),
            Role::Root => {
                let blocks = self.open_for_peers(required(send)?, Access::Read)?;
                (
                    self.open_any(receive, access)?
                        .unwrap_or(blocks.get(self.rank)),
                    Some(blocks),
                )
            }
            Role::InterRoot => {
                let blocks = self.open_for_peers(required(send)?, Access::Read)?;
                return self.exchange_with_remote(|rank| blocks.get(rank), |_| Chunk::EMPTY);
            }
        };
        if self.comm().is_inter() {
            self.receive(self.remote(root), own)
        } else if !varying && self.relays_blocks(own.len()) {
            self.scatter_by_tree(blocks.as_ref(), own, root.index())
        } else {
            self.scatter(blocks.as_ref(), own, root.index())
        }
    }

    fn plan_all_gather(&mut self, send: Option<Buffer<'_>>, receive: Blocks<'_>) -> Result<()> {
        let (own, rooms) = (
            self.open_any(send, Access::Read)?,
            self.open_for_peers(receive, output_beside(&send))?,
        );
        if self.comm().is_inter() {
            let own = required(own)?;
            return self.exchange_with_remote(|_| own, |rank| rooms.get(rank));
        }
        self.all_gather(own.unwrap_or(rooms.get(self.rank)), &rooms)
    }

    fn plan_all_to_all(&mut self, send: Option<Blocks<'_>>, receive: Blocks<'_>) -> Result<()> {
        self.runner.allows_short = matches!(receive, Blocks::Listed(_));
        let (blocks, rooms) = {
            let blocks = send
                .map(|send| self.open_for_peers(send, Access::Read))
                .transpose()?;
            (blocks, self.open_for_peers(receive, output_beside(&send))?)
        };
        if self.comm().is_inter() {
            let blocks = required(blocks)?;
            return self.exchange_with_remote(|rank| blocks.get(rank), |rank| rooms.get(rank));
        }
        self.all_to_all(blocks.as_ref(), &rooms)
    }

    fn plan_reduce(
        &mut self,
        send: Option<Buffer<'_>>,
        receive: Option<Buffer<'_>>,
        op: &Op,
        root: Rank,
    ) -> Result<()> {
        let (input, output) = match self.comm().role(root)? {
            Role::Idle => return Ok(()),
            Role::Member => {
                let send = required(send)?;
                self.runner.reducer = Reducer::new(op, send.datatype())?;
                (self.open(send, Access::Read)?, None)
            }
            Role::Root => {
                let (input, output) = self.open_reduction(send, required(receive)?, op)?;
                (input, Some(output))
            }
            Role::InterRoot => {
                let (_, output) = self.open_reduction(None, required(receive)?, op)?;
                return self.receive(self.remote(Rank(0)), output);
            }
        };
        match self.comm().is_inter() {
            _ if input.len() == 0 => Ok(()),
            true => self.reduce_to_remote(input, root),
            false => self.reduce_to(input, output, root.index()),
        }
    }

    /// The input and the output, which are equally long, and the same if there is no `send`.
    #[inline(always)]
    fn open_reduction(
        &mut self,
        send: Option<Buffer<'_>>,
        receive: Buffer<'_>,
        op: &Op,
    ) -> Result<(Chunk, Chunk)> {
        self.runner.reducer = Reducer::new(op, receive.datatype())?;
        let (input, output) = (
            self.open_any(send, Access::Read)?,
            self.open(receive, output_beside(&send))?,
        );
        match input.unwrap_or(output) {
            input if input.len() == output.len() => Ok((input, output)),
            input => Err(unequal(input, output)),
        }
    }

    #[inline(always)]
    fn plan_all_reduce(
        &mut self,
        send: Option<Buffer<'_>>,
        receive: Buffer<'_>,
        op: &Op,
    ) -> Result<()> {
        let (input, output) = self.open_reduction(send, receive, op)?;
        match self.comm().is_inter() {
            _ if input.len() == 0 => Ok(()),
            true => required(send).and_then(|_| self.inter_all_reduce(input, output)),
            false => self.all_reduce(input, output),
        }
    }

    fn plan_scan(
        &mut self,
        send: Option<Buffer<'_>>,
        receive: Buffer<'_>,
        op: &Op,
        exclusive: bool,
    ) -> Result<()> {
        self.comm().require_intra()?;
        if exclusive && self.rank == 0 {
            self.runner.reducer = Reducer::new(op, receive.datatype())?;
            let input = self.open(send.unwrap_or(receive), Access::Read)?;
            return self.scan(input, Chunk::EMPTY, true);
        }
        let (input, output) = self.open_reduction(send, receive, op)?;
        self.scan(input, output, exclusive)
    }

    fn plan_reduce_scatter(
        &mut self,
        send: Option<Buffer<'_>>,
        receive: Buffer<'_>,
        counts: Option<&[usize]>,
        op: &Op,
    ) -> Result<()> {
        self.runner.reducer = Reducer::new(op, receive.datatype())?;
        let whole = send.unwrap_or(receive);
        let (own, total) = match counts {
            None => (
                whole.count() / self.size,
                whole.count() / self.size * self.size,
            ),
            Some(counts) if counts.len() == self.size => (
                counts[self.rank],
                counts.iter().copied().fold(0, usize::saturating_add),
            ),
            Some(_) => return Err(Error::new(Class::Count, "each rank needs a count")),
        };
        if total != whole.count() || send.is_some() && own != receive.count() {
            return Err(Error::new(
                Class::Count,
                "the counts do not describe the buffers",
            ));
        }
        let input = self.open(whole, Access::Read)?;
        let output = self.open(receive.part(0, own), Access::Write)?;
        let cut = |all: Chunk| {
            let Some(counts) = counts else {
                return Parts::Even {
                    all,
                    each: output.len(),
                };
            };
            let lengths = counts
                .iter()
                .map(|&count| count * receive.datatype().size());
            let take =
                |rest: &mut Chunk, len| Some(std::mem::replace(rest, rest.skip(len)).slice(0, len));
            Parts::Listed(lengths.scan(all, take).collect())
        };
        match self.comm().is_inter() {
            _ if input.len() == 0 => Ok(()),
            true => required(send).and_then(|_| self.inter_reduce_scatter(input, cut, output)),
            false => {
                self.reduce_scatter(input, &cut(input), output, output.start() == input.start())
            }
        }
    }

    /// `send` opens a block for each of so many destinations.
    fn plan_neighbors(
        &mut self,
        send: impl FnOnce(&mut Self, usize) -> Result<Parts>,
        receive: Blocks<'_>,
    ) -> Result<()> {
        let (sources, destinations) = self.comm().neighbors()?;
        self.runner.allows_short = matches!(receive, Blocks::Listed(_));
        let blocks = send(self, destinations.len())?;
        // The block of a missing neighbour keeps its value.
        let rooms = self.open_blocks(receive, sources.len(), Access::Update)?;
        let is_grid = matches!(self.comm().topology(), Some(Topology::Cartesian(_)));
        self.exchange_with_neighbors(
            (&sources, &destinations),
            is_grid,
            |index| blocks.get(index),
            &rooms,
        )
    }
}

#[cold]
fn unequal(input: Chunk, output: Chunk) -> Error {
    let message = format!(
        "the input has {} bytes and the result {}",
        input.len(),
        output.len()
    );
    Error::new(Class::Count, message)
}
