//! Collective access in two phases: ranks exchange their pieces with aggregators, and those make
//! large reads and writes.
//!
//! The file is cut into domains of one buffer each, which are dealt to the aggregators in turn. A
//! round serves one domain of each. It starts at the first byte that any rank has left, so memory
//! does not grow with the access, and empty parts of the file cost nothing.
#![forbid(unsafe_code)]

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::access::Access;
use super::aggregator::Aggregator;
use super::descriptor::Descriptor;
use super::flight;
use super::hints::Policy;
use super::members::Members;
use super::mode::Direction;
use super::name::Name;
use super::pieces::Pieces;
use crate::collective::Exchange;
use crate::comm::Comm;
use crate::error::Result;

/// Stretches this long make large system calls as they are, and an aggregator would only add copies.
const LONG_STRETCH: u64 = 256 << 10;

/// What a rank tells the others of its access.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Outline {
    start: u64,
    end: u64,
    mean_stretch: u64,
    /// It differs between ranks whose names lead to different files, such as on local disks.
    inode: u64,
    is_ascending: u64,
}

/// What a rank tells the others between rounds.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Progress {
    /// The offset of its next byte, or [`Progress::DONE`].
    next: u64,
    /// Of its work as an aggregator.
    errno: i64,
}

impl Progress {
    const DONE: u64 = u64::MAX;
}

/// Carries out `access` with the other ranks, and returns how many of its bytes have moved.
pub(super) fn run(
    members: &Members,
    name: &Name,
    descriptor: &Descriptor,
    access: &mut Access,
) -> Result<usize> {
    let (bounds, verb) = (access.pieces.bounds(), access.direction.verb());
    let exchange = match access.direction {
        Direction::Read => Exchange::FileRead,
        Direction::Write => Exchange::FileWrite,
    };
    let own = Outline {
        start: bounds.start,
        end: bounds.end,
        mean_stretch: access.mean_stretch.min(access.pieces.len()) as u64,
        inode: descriptor.inode(),
        is_ascending: access.pieces.is_ascending().into(),
    };
    let comm = &members.0;
    let Some(mut start) = first_to_aggregate(comm.all_gather_values(exchange, own)?, access) else {
        return (access.run_alone(descriptor)).map_err(|cause| name.error(verb, &cause));
    };
    let mut client = Client {
        aggregators: members.aggregators(access.hints.aggregators()),
        left: 0..access.pieces.len(),
        access,
    };
    let mut aggregator = Aggregator::new(comm, descriptor, client.access.hints.buffer_size());
    while start != Progress::DONE {
        let shares = client.shares_from(start);
        let mut descriptions = vec![Vec::new(); comm.size()];
        for (rank, part) in &shares {
            descriptions[*rank] = client.access.pieces.part(part.clone()).encode()?;
        }
        let requests = decode(comm.exchange_values(exchange, descriptions)?)?;
        match client.access.direction {
            Direction::Read => client.read(comm, &shares, || aggregator.read(&requests))?,
            Direction::Write => client.write(comm, &shares, || aggregator.write(&requests))?,
        }
        let own = Progress {
            next: client.next_offset(),
            errno: aggregator.errno().into(),
        };
        let all = comm.all_gather_values(exchange, own)?;
        name.check_ranks(verb, all.iter().map(|it| it.errno as i32))?;
        start = all.iter().map(|it| it.next).fold(Progress::DONE, u64::min);
    }
    Ok(client.left.start)
}

/// Where the first round starts, unless the ranks had better each go alone. They all decide alike.
fn first_to_aggregate(mut outlines: Vec<Outline>, access: &Access) -> Option<u64> {
    let inode = outlines[0].inode;
    let is_possible = |it: &Outline| it.is_ascending != 0 && it.inode == inode;
    if access.is_atomic || !outlines.iter().all(is_possible) {
        return None;
    }
    outlines.retain(|it| it.start < it.end);
    outlines.sort_unstable_by_key(|it| it.start);
    let pays = match access.hints.policy(access.direction) {
        Policy::Always => true,
        Policy::Never => false,
        Policy::Automatic => {
            outlines.windows(2).any(|pair| pair[1].start < pair[0].end)
                && outlines.iter().any(|it| it.mean_stretch < LONG_STRETCH)
        }
    };
    Some(outlines.first().filter(|_| pays)?.start)
}

/// Each rank that has sent a description, with its pieces.
fn decode(descriptions: Vec<Vec<u8>>) -> Result<Vec<(usize, Pieces)>> {
    let given = descriptions
        .iter()
        .enumerate()
        .filter(|it| !it.1.is_empty());
    given
        .map(|(rank, bytes)| Ok((rank, Pieces::decode(bytes)?)))
        .collect()
}

/// The rank of an aggregator, and the bytes of an access that lie in its domain.
type Share = (usize, Range<usize>);

/// A rank as the owner of an access.
struct Client<'a> {
    access: &'a mut Access,
    aggregators: Vec<usize>,
    /// The bytes of the access that have yet to move.
    left: Range<usize>,
}

impl Client<'_> {
    fn next_offset(&self) -> u64 {
        match self.left.is_empty() {
            true => Progress::DONE,
            false => self.access.pieces.offset_of(self.left.start),
        }
    }

    /// Its shares in the round that starts at `offset`, one after another.
    fn shares_from(&self, offset: u64) -> Vec<Share> {
        let (pieces, size) = (&self.access.pieces, self.access.hints.buffer_size() as u64);
        let (mut shares, mut start) = (Vec::new(), self.left.start);
        let count = self.aggregators.len() as u64;
        while start < self.left.end {
            let domain = pieces.offset_of(start) / size;
            if domain >= offset / size + count {
                break;
            }
            let end = pieces.count_before((domain + 1) * size);
            shares.push((self.aggregators[(domain % count) as usize], start..end));
            start = end;
        }
        shares
    }

    /// All the bytes of `shares`.
    fn part_of(&self, shares: &[Share]) -> Range<usize> {
        self.left.start..shares.last().map_or(self.left.start, |it| it.1.end)
    }

    /// Sends `shares` to their aggregators, while this rank does its own work as one.
    fn write(
        &mut self,
        comm: &Comm,
        shares: &[Share],
        aggregate: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let part = self.part_of(shares);
        let bytes = self.access.data.bytes(part.clone());
        let message =
            |(rank, it): &Share| (*rank, bytes.skip(it.start - part.start).first(it.len()));
        flight::send(comm, shares.iter().map(message), aggregate)?;
        self.left.start = part.end;
        Ok(())
    }

    /// As [`Client::write`]. A short share marks the end of the file, and so of the access.
    fn read(
        &mut self,
        comm: &Comm,
        shares: &[Share],
        aggregate: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut part = self.part_of(shares);
        let all = self.access.data.room(part.clone());
        let room = |(rank, it): &Share| (*rank, all.skip(it.start - part.start).first(it.len()));
        let lengths = flight::receive(comm, shares.iter().map(room), aggregate)?;
        if let Some(((_, share), len)) = shares.iter().zip(lengths).find(|it| it.1 < it.0.1.len()) {
            part.end = share.start + len;
            self.left.end = part.end;
        }
        self.left.start = part.end;
        self.access.data.keep(part);
        Ok(())
    }
}
