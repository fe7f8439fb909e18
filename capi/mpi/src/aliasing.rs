//! Refuses a collective that is given one buffer to send from and to receive into.

use std::ops::Range;

use raw::{Blocks, Buffer, Collective};

use crate::prelude::*;

/// How the send and receive arguments of a collective compare.
#[derive(Clone, Copy)]
pub struct Bases {
    are_equal: bool,
}

impl Bases {
    /// `addresses` has both arguments, or is empty for a call without them.
    #[inline(always)]
    pub fn of(addresses: &[Pointer]) -> Self {
        // Null is `MPI_BOTTOM`.
        let are_equal = matches!(addresses, [send, receive] if send == receive && !send.is_null());
        Self { are_equal }
    }

    /// Passes `call` on, unless it would receive into what it sends. One address is allowed where
    /// displacements or datatypes keep the two apart, as in the halo exchange of one array.
    #[inline(always)]
    pub fn check(self, call: Collective<'_>, comm: Comm) -> Result<Collective<'_>> {
        if self.are_equal && overlaps(&call, comm) {
            let message =
                "the send and receive buffers are the same; use MPI_IN_PLACE, or two buffers";
            return Err(Error::new(MPI_ERR_BUFFER, message));
        }
        Ok(call)
    }
}

#[cold]
fn overlaps(call: &Collective, comm: Comm) -> bool {
    let (send, receive) = match *call {
        Collective::Gather { send, receive, .. } => (send.map(one), receive),
        Collective::Scatter { send, receive, .. } => (send, receive.map(one)),
        Collective::AllGather { send, receive } => (send.map(one), Some(receive)),
        Collective::AllToAll { send, receive } => (send, Some(receive)),
        Collective::NeighborAllGather { send, receive } => (Some(one(send)), Some(receive)),
        Collective::NeighborAllToAll { send, receive } => (Some(send), Some(receive)),
        Collective::Reduce { send, receive, .. } => (send.map(one), receive.map(one)),
        Collective::Scan {
            exclusive: true, ..
        } if comm.rank().0 == 0 => return false,
        Collective::AllReduce { send, receive, .. } | Collective::Scan { send, receive, .. } => {
            (send.map(one), Some(one(receive)))
        }
        Collective::ReduceScatter { send, receive, .. } => {
            return send.is_some() && receive.bytes() > 0;
        }
        Collective::Barrier | Collective::Broadcast { .. } => return false,
    };
    let (Some(send), Some(receive)) = (send, receive) else {
        return false;
    };
    let (sent, received) = (known_bytes(send), known_bytes(receive));
    let (mut sent, mut received) = (sent.iter().peekable(), received.iter().peekable());
    while let (Some(one), Some(other)) = (sent.peek(), received.peek()) {
        if one.end <= other.start {
            sent.next();
        } else if other.end <= one.start {
            received.next();
        } else {
            return true;
        }
    }
    false
}

fn one(all: Buffer<'_>) -> Blocks<'_> {
    Blocks::Uniform {
        all,
        each: all.count(),
    }
}

/// Addresses that surely hold data of `blocks`, lowest first: all of a block that has no gaps, and
/// the first byte of any other.
fn known_bytes(blocks: Blocks) -> Vec<Range<usize>> {
    let range = |block: &Buffer| {
        let first = block
            .address()
            .wrapping_offset(block.datatype().true_lower_bound())
            .addr();
        first..first.saturating_add(block.contiguous().map_or(1, |_| block.bytes()))
    };
    let blocks = match blocks {
        Blocks::Uniform { all, each } => &[all.part(0, each)],
        Blocks::Listed(all) => all,
    };
    let mut ranges: Vec<_> = blocks
        .iter()
        .filter(|block| block.bytes() > 0)
        .map(range)
        .collect();
    ranges.sort_unstable_by_key(|range| range.start);
    ranges
}
