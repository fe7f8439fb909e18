//! All-gather and all-to-all within one group, and exchanges with a topology's neighbours.
#![forbid(unsafe_code)]

use super::chunk::{Chunk, Parts};
use super::schedule::{FEW_RANKS, Schedule};
use crate::error::Result;
use crate::types::Rank;

/// Up to this many bytes in all, an all-gather takes a logarithmic number of rounds.
const SHORT_ALL_GATHER: usize = 128 << 10;
/// The largest block that an all-to-all relays through other ranks to save messages.
const SHORT_ALL_TO_ALL: usize = 256;
/// How many peers an all-to-all has in flight.
const WINDOW: usize = 32;

impl Schedule<'_> {
    /// `own` may be this rank's block already.
    #[inline]
    pub(super) fn all_gather(&mut self, own: Chunk, blocks: &Parts) -> Result<()> {
        if self.size <= FEW_RANKS {
            self.exchange_with_all(|_| own, blocks)
        } else if self.chooses(blocks.total() > SHORT_ALL_GATHER) {
            self.all_gather_by_ring(own, blocks)
        } else {
            self.all_gather_by_doubling(own, blocks)
        }
    }

    /// Sends `block(peer)` straight to each peer.
    #[inline]
    fn exchange_with_all(&mut self, block: impl Fn(usize) -> Chunk, rooms: &Parts) -> Result<()> {
        for index in 0..(self.size - 1).div_ceil(WINDOW).max(1) {
            let first = 1 + index * WINDOW;
            self.round(index, |this| {
                this.start_exchanges(first..this.size.min(first + WINDOW), &block, rooms);
                if index == 0 {
                    this.copy(block(this.rank), rooms.get(this.rank));
                }
            })?;
        }
        Ok(())
    }

    #[inline]
    fn start_exchanges(
        &mut self,
        distances: std::ops::Range<usize>,
        block: impl Fn(usize) -> Chunk,
        rooms: &Parts,
    ) {
        // Sends go first, so that they travel while the receives are posted.
        for distance in distances.clone() {
            self.start_send(self.after(distance), block(self.after(distance)));
        }
        for distance in distances {
            self.start_receive(self.before(distance), rooms.get(self.before(distance)));
        }
    }

    /// Bruck's algorithm: the run of blocks from this rank's on doubles in each round.
    fn all_gather_by_doubling(&mut self, own: Chunk, blocks: &Parts) -> Result<()> {
        let run = self.scratch(blocks.total())?;
        let mut ends = vec![0];
        for distance in 0..self.size {
            ends.push(ends[distance] + blocks.get(self.after(distance)).len());
        }
        let between =
            |first: usize, count: usize| run.slice(ends[first], ends[first + count] - ends[first]);
        self.copy(own, between(0, 1));
        let mut held = 1;
        while held < self.size {
            let count = held.min(self.size - held);
            self.exchange(
                self.before(held),
                between(0, count),
                self.after(held),
                between(held, count),
            )?;
            held *= 2;
        }
        for distance in 0..self.size {
            self.copy(between(distance, 1), blocks.get(self.after(distance)));
        }
        Ok(())
    }

    fn all_gather_by_ring(&mut self, own: Chunk, blocks: &Parts) -> Result<()> {
        self.copy(own, blocks.get(self.rank));
        for round in 1..self.size {
            self.start_send(self.after(1), blocks.get(self.before(round - 1)));
            self.receive(self.before(1), blocks.get(self.before(round)))?;
        }
        self.wait()
    }

    /// With no `send`, the blocks are sent from `rooms`.
    #[inline]
    pub(super) fn all_to_all(&mut self, send: Option<&Parts>, rooms: &Parts) -> Result<()> {
        match (send, rooms) {
            (
                _,
                &Parts::Even {
                    each: each @ 1..=SHORT_ALL_TO_ALL,
                    ..
                },
            ) if self.chooses(self.size > 2 * FEW_RANKS) => {
                self.all_to_all_by_relay(send.unwrap_or(rooms), rooms, each)
            }
            (Some(send), _) => self.exchange_with_all(|peer| send.get(peer), rooms),
            (None, _) => self.all_to_all_in_place(rooms),
        }
    }

    /// Swaps with one peer at a time, so that only one block is ever held twice.
    fn all_to_all_in_place(&mut self, blocks: &Parts) -> Result<()> {
        let longest = (0..self.size).map(|peer| blocks.get(peer).len()).max();
        let spare = self.scratch(longest.unwrap_or(0))?;
        // Two ranks meet in the round that is their sum.
        for round in 0..self.size {
            let peer = (round + self.size - self.rank) % self.size;
            if peer != self.rank {
                let block = blocks.get(peer);
                let copy = spare.slice(0, block.len());
                self.copy(block, copy);
                self.round(round, |this| {
                    this.start_send(peer, copy);
                    this.start_receive(peer, block);
                })?;
            }
        }
        Ok(())
    }

    /// Bruck's algorithm: a block hops once for each bit that is set in its distance.
    fn all_to_all_by_relay(&mut self, send: &Parts, rooms: &Parts, each: usize) -> Result<()> {
        let (size, half) = (self.size, self.size / 2 * each);
        let held = Parts::Even {
            all: self.scratch(size * each)?,
            each,
        };
        let (outgoing, incoming) = (self.scratch(half)?, self.scratch(half)?);
        for distance in 0..size {
            self.copy(send.get(self.after(distance)), held.get(distance));
        }
        for hop in (0..=(size - 1).ilog2()).map(|bit| 1 << bit) {
            let moving = (0..size).filter(|distance| distance & hop != 0).enumerate();
            let len = moving.clone().count() * each;
            for (place, distance) in moving.clone() {
                self.copy(held.get(distance), outgoing.slice(place * each, each));
            }
            self.exchange(
                self.after(hop),
                outgoing.slice(0, len),
                self.before(hop),
                incoming.slice(0, len),
            )?;
            for (place, distance) in moving {
                self.copy(incoming.slice(place * each, each), held.get(distance));
            }
        }
        for distance in 0..size {
            self.copy(held.get(distance), rooms.get(self.before(distance)));
        }
        Ok(())
    }

    /// Sends `block(i)` to the `i`th destination, and receives from each source.
    pub(super) fn exchange_with_neighbors(
        &mut self,
        (sources, destinations): (&[Rank], &[Rank]),
        is_grid: bool,
        block: impl Fn(usize) -> Chunk,
        rooms: &Parts,
    ) -> Result<()> {
        self.only_round(|this| {
            for (index, &rank) in destinations.iter().enumerate() {
                if rank != Rank::NULL {
                    this.start_send(rank.index(), block(index));
                }
            }
            // In a grid, what a rank sends downwards arrives from above. A short periodic dimension
            // has one rank on both sides, and only the order tells its two messages apart.
            for index in (0..sources.len()).map(|index| index ^ usize::from(is_grid)) {
                if sources[index] != Rank::NULL {
                    this.start_receive(sources[index].index(), rooms.get(index));
                }
            }
        })
    }
}
