//! A rank's own access in two-phase I/O, which it hands to the aggregators a round at a time.
#![forbid(unsafe_code)]

use std::ops::Range;

use super::access::Access;
use super::flight;
use crate::comm::Comm;
use crate::error::Result;

/// The rank of an aggregator, and the bytes of the access that lie in its domain.
type Share = (usize, Range<usize>);

pub(super) struct Client<'a> {
    comm: &'a Comm,
    access: &'a mut Access,
    aggregators: Vec<usize>,
    /// The bytes of the access that have yet to move.
    left: Range<usize>,
    /// Those of this round, one after another.
    shares: Vec<Share>,
}

impl<'a> Client<'a> {
    pub fn new(comm: &'a Comm, access: &'a mut Access, aggregators: Vec<usize>) -> Self {
        Self {
            left: 0..access.pieces.len(),
            shares: Vec::new(),
            comm,
            access,
            aggregators,
        }
    }

    /// How many bytes have moved.
    pub fn moved(&self) -> usize {
        self.left.start
    }

    /// Where its next byte lies in the file.
    pub fn next_offset(&self) -> Option<u64> {
        (!self.left.is_empty()).then(|| self.access.pieces.offset_of(self.left.start))
    }

    /// Begins the round that starts at `offset`. Returns what to ask of each rank: a description of
    /// pieces, or nothing.
    pub fn begin_round(&mut self, offset: u64) -> Result<Vec<Vec<u8>>> {
        let (pieces, size) = (&self.access.pieces, self.access.hints.buffer_size() as u64);
        let (mut start, count) = (self.left.start, self.aggregators.len() as u64);
        let mut requests = vec![Vec::new(); self.comm.size()];
        self.shares.clear();
        while start < self.left.end {
            let domain = pieces.offset_of(start) / size;
            if domain >= offset / size + count {
                break;
            }
            let rank = self.aggregators[(domain % count) as usize];
            let end = pieces.count_before((domain + 1) * size);
            requests[rank] = pieces.part(start..end).encode()?;
            self.shares.push((rank, start..end));
            start = end;
        }
        Ok(requests)
    }

    /// All the bytes of this round.
    fn part(&self) -> Range<usize> {
        self.left.start..self.shares.last().map_or(self.left.start, |it| it.1.end)
    }

    /// Sends this round's shares, while the rank does its own work as an aggregator.
    pub fn write(&mut self, aggregate: impl FnOnce() -> Result<()>) -> Result<()> {
        let part = self.part();
        let all = self.access.data.bytes(part.clone());
        let message = |(rank, it): &Share| (*rank, all.skip(it.start - part.start).first(it.len()));
        flight::send(self.comm, self.shares.iter().map(message), aggregate)?;
        self.left.start = part.end;
        Ok(())
    }

    /// As [`Client::write`]. A short share marks the end of the file, and so of the access.
    pub fn read(&mut self, aggregate: impl FnOnce() -> Result<()>) -> Result<()> {
        let mut part = self.part();
        let all = self.access.data.room(part.clone());
        let room = |(rank, it): &Share| (*rank, all.skip(it.start - part.start).first(it.len()));
        let lengths = flight::receive(self.comm, self.shares.iter().map(room), aggregate)?;
        let mut received = self.shares.iter().map(|it| &it.1).zip(lengths);
        if let Some((share, len)) = received.find(|(share, len)| *len < share.len()) {
            part.end = share.start + len;
            self.left.end = part.end;
        }
        self.left.start = part.end;
        self.access.data.keep(part);
        Ok(())
    }
}
