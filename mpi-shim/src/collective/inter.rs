//! Collectives between the two groups of an intercommunicator. Each group's leader is its rank 0.
#![forbid(unsafe_code)]

use super::chunk::{Chunk, Parts};
use super::schedule::Schedule;
use crate::error::Result;
use crate::types::Rank;

impl Schedule<'_> {
    /// The peer that is `rank` of the remote group.
    pub(super) fn remote(&self, rank: Rank) -> usize {
        self.size + rank.index()
    }

    pub(super) fn swap_with_remote_leader(&mut self, data: Chunk, room: Chunk) -> Result<()> {
        let leader = self.remote(Rank(0));
        if self.rank == 0 {
            self.exchange(leader, data, leader, room)
        } else {
            Ok(())
        }
    }

    pub(super) fn inter_barrier(&mut self) -> Result<()> {
        self.sends_empty = true;
        self.arrive()?;
        self.swap_with_remote_leader(Chunk::EMPTY, Chunk::EMPTY)?;
        self.broadcast(Chunk::EMPTY, 0)
    }

    /// The receiving group's side of a broadcast.
    pub(super) fn broadcast_from_remote(&mut self, data: Chunk, root: Rank) -> Result<()> {
        if self.rank == 0 {
            self.receive(self.remote(root), data)?;
        }
        self.broadcast(data, 0)
    }

    /// Sends `block(i)` to remote rank `i`, and receives `room(i)` from it. Either may be empty.
    pub(super) fn exchange_with_remote(
        &mut self,
        block: impl Fn(usize) -> Chunk,
        room: impl Fn(usize) -> Chunk,
    ) -> Result<()> {
        self.only_round(|this| {
            for rank in 0..this.comm().peer_count() {
                this.start_send(this.remote(rank.into()), block(rank));
                this.start_receive(this.remote(rank.into()), room(rank));
            }
        })
    }

    /// The local group's result at its leader, and an empty chunk elsewhere.
    fn reduce_to_leader(&mut self, input: Chunk) -> Result<Chunk> {
        let result = self.scratch(if self.rank == 0 { input.len() } else { 0 })?;
        self.reduce_to(input, (self.rank == 0).then_some(result), 0)?;
        Ok(result)
    }

    /// The contributing group's side of a reduction.
    pub(super) fn reduce_to_remote(&mut self, input: Chunk, root: Rank) -> Result<()> {
        let result = self.reduce_to_leader(input)?;
        self.send(self.remote(root), result)
    }

    pub(super) fn inter_all_reduce(&mut self, input: Chunk, output: Chunk) -> Result<()> {
        let result = self.reduce_to_leader(input)?;
        self.swap_with_remote_leader(result, output)?;
        self.broadcast(output, 0)
    }

    /// `cut` divides the remote group's result among the local one.
    pub(super) fn inter_reduce_scatter(
        &mut self,
        input: Chunk,
        cut: impl Fn(Chunk) -> Parts,
        output: Chunk,
    ) -> Result<()> {
        let result = self.reduce_to_leader(input)?;
        let heard = self.scratch(result.len())?;
        self.swap_with_remote_leader(result, heard)?;
        self.scatter((self.rank == 0).then(|| cut(heard)).as_ref(), output, 0)
    }
}
