//! The rank that reads or writes a domain of the file for all, in a round of two-phase I/O.
#![forbid(unsafe_code)]

use std::io;

use super::buffering::{Buffering, bounds_of};
use super::data::at_least;
use super::descriptor::Descriptor;
use super::flight;
use super::mode::Direction;
use super::name::errno_of;
use super::pieces::Pieces;
use crate::base::{Lent, LentMut};
use crate::comm::Comm;
use crate::error::Result;

/// Serves requests, each of which is a rank and its pieces in one domain.
pub(super) struct Aggregator<'a> {
    comm: &'a Comm,
    descriptor: &'a Descriptor,
    buffering: Buffering<'a>,
    buffer_size: usize,
    /// The packed bytes of a batch of requests.
    packed: Vec<u8>,
    /// After a failure it still takes part in the round, so that no rank hangs.
    outcome: io::Result<()>,
}

impl<'a> Aggregator<'a> {
    pub fn new(comm: &'a Comm, descriptor: &'a Descriptor, buffer_size: usize) -> Self {
        Self {
            comm,
            descriptor,
            buffering: Buffering::new(descriptor, buffer_size),
            buffer_size,
            packed: Vec::new(),
            outcome: Ok(()),
        }
    }

    /// Of its first failure, or 0.
    pub fn errno(&self) -> i32 {
        errno_of(&self.outcome)
    }

    pub fn write(&mut self, requests: &[(usize, Pieces)]) -> Result<()> {
        for batch in batches(requests, self.buffer_size) {
            let rooms = rooms_for(batch, &mut self.packed);
            let sources = batch.iter().zip(&rooms).map(|(it, room)| (it.0, room.1));
            flight::receive(self.comm, sources, || Ok(()))?;
            let shares = rooms.into_iter().map(|(pieces, it)| (pieces, it.into()));
            let shares: Vec<(Pieces, Lent)> = shares.collect();
            if self.outcome.is_ok() {
                let lock = (self.descriptor).lock(|| bounds_of(&shares), Direction::Write, false);
                self.outcome = lock.and_then(|_lock| self.buffering.write(&shares));
            }
        }
        Ok(())
    }

    pub fn read(&mut self, requests: &[(usize, Pieces)]) -> Result<()> {
        for batch in batches(requests, self.buffer_size) {
            let rooms = rooms_for(batch, &mut self.packed);
            let lock = (self.descriptor).lock(|| bounds_of(&rooms), Direction::Read, false);
            let found = lock.and_then(|_lock| self.buffering.read(&rooms));
            let found = found.unwrap_or_else(|error| {
                self.outcome = Err(error);
                vec![0; batch.len()]
            });
            let reply = |at: usize| (batch[at].0, rooms[at].1.first(found[at]).into());
            flight::send(self.comm, (0..batch.len()).map(reply), || Ok(()))?;
        }
        Ok(())
    }
}

/// Groups of requests with at most `size` bytes. There is only one unless the ranks' pieces overlap.
fn batches(requests: &[(usize, Pieces)], size: usize) -> impl Iterator<Item = &[(usize, Pieces)]> {
    let mut rest = requests;
    std::iter::from_fn(move || {
        let mut total = 0;
        let fitting = rest.iter().take_while(|(_, pieces)| {
            total += pieces.len();
            total <= size
        });
        rest.split_off(..fitting.count().max(1))
    })
}

/// The pieces of each request, with room for its bytes in `packed`.
fn rooms_for<'a>(batch: &[(usize, Pieces)], packed: &'a mut Vec<u8>) -> Vec<(Pieces, LentMut<'a>)> {
    let mut free = at_least(packed, batch.iter().map(|it| it.1.len()).sum());
    let take = |(_, pieces): &(usize, Pieces)| {
        let room = free.first(pieces.len());
        free = free.skip(pieces.len());
        (pieces.clone(), room)
    };
    batch.iter().map(take).collect()
}
