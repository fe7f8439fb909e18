//! The `read` mapping: the offer carries a key, and the receiver pulls the bytes with RDMA READ.

use super::transfer::Transfer;
use crate::mapping::outbox::Outbox;
use crate::path::{RemoteAddress, Verb};

/// A READ of this much lasts long enough for the sender to wonder whether its offer was seen.
const LONG: usize = 128 << 10;

pub fn offer(outbox: &mut Outbox, transfer: &mut Transfer) {
    let paths = &outbox.channel.paths;
    transfer.exposure = paths.expose_source(transfer.peer, transfer.payload.bytes);
}

pub fn accept(
    outbox: &mut Outbox,
    transfer: &mut Transfer,
    source: RemoteAddress,
    is_unaided: bool,
) {
    let (paths, peer) = (&outbox.channel.paths, transfer.peer);
    // A direct READ ends before its post returns. Any other should not wait for the note.
    let is_direct = paths.attributes[paths.locality(peer)].direct;
    let is_long = transfer.sink.len() >= LONG;
    if is_long && is_direct {
        outbox.acknowledge(peer);
    }
    transfer.start_moving(outbox, Verb::Read(transfer.sink), source, is_unaided);
    if is_long && !is_direct {
        outbox.acknowledge(peer);
    }
}
