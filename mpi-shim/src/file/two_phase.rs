//! Collective access in two phases: ranks exchange their pieces with aggregators, and those make
//! large reads and writes.
//!
//! The file is cut into domains of one buffer each, which are dealt to the aggregators in turn. A
//! round serves one domain of each. It starts at the first byte that any rank has left, so memory
//! does not grow with the access, and empty parts of the file cost nothing.
#![forbid(unsafe_code)]

use bytemuck::{Pod, Zeroable};

use super::access::Access;
use super::aggregator::Aggregator;
use super::client::Client;
use super::descriptor::Descriptor;
use super::hints::Policy;
use super::members::Members;
use super::mode::Direction;
use super::name::Name;
use super::pieces::Pieces;
use crate::collective::Exchange;
use crate::error::Result;

/// Stretches this long make large system calls as they are, and an aggregator would only add copies.
const LONG_STRETCH: usize = 256 << 10;

/// What a rank tells the others of its access.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Outline {
    start: u64,
    end: u64,
    /// Whether it is made of several short stretches.
    is_fragmented: u32,
    is_ascending: u32,
    /// It differs between ranks whose names lead to different files, such as on local disks.
    inode: u64,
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
    let has_holes = bounds.end - bounds.start > access.pieces.len() as u64;
    let own = Outline {
        start: bounds.start,
        end: bounds.end,
        is_fragmented: (has_holes && access.mean_stretch < LONG_STRETCH).into(),
        is_ascending: access.pieces.is_ascending().into(),
        inode: descriptor.inode(),
    };
    let comm = &members.0;
    let Some(mut start) = first_to_aggregate(comm.all_gather_values(exchange, own)?, access) else {
        return (access.run_alone(descriptor)).map_err(|cause| name.error(verb, &cause));
    };
    let (direction, hints) = (access.direction, access.hints);
    let mut client = Client::new(comm, access, members.aggregators(hints.aggregators()));
    let mut aggregator = Aggregator::new(comm, descriptor, hints.buffer_size());
    while start != Progress::DONE {
        let requests = decode(comm.exchange_values(exchange, client.begin_round(start)?)?)?;
        match direction {
            Direction::Read => client.read(|| aggregator.read(&requests))?,
            Direction::Write => client.write(|| aggregator.write(&requests))?,
        }
        let own = Progress {
            next: client.next_offset().unwrap_or(Progress::DONE),
            errno: aggregator.errno().into(),
        };
        let all = comm.all_gather_values(exchange, own)?;
        name.check_ranks(verb, all.iter().map(|it| it.errno as i32))?;
        start = all.iter().map(|it| it.next).fold(Progress::DONE, u64::min);
    }
    Ok(client.moved())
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
                && outlines.iter().any(|it| it.is_fragmented != 0)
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
