//! The `copy` mapping: the sender streams segments through the eager mapping's buffers, and the
//! receiver copies each out while the next is on its way. Nothing is registered.

use super::transfer::Transfer;
use crate::base::Lent;
use crate::mapping::outbox::Outbox;
use crate::mapping::packet::{Header, Kind};

pub fn accept(outbox: &mut Outbox, transfer: &Transfer) {
    transfer.clear(outbox);
}

pub fn on_clear(outbox: &mut Outbox, transfer: Transfer) {
    let (peer, header) = (transfer.peer, Header::new(Kind::DATA, transfer.remote.0));
    outbox.enqueue_segments(peer, header, transfer.end());
}

/// Says whether it was the last; `None` if it is more than was asked for.
pub fn on_segment(outbox: &mut Outbox, transfer: &mut Transfer, segment: Lent<'_>) -> Option<bool> {
    let left = transfer.sink.len().checked_sub(segment.len())?;
    transfer.sink = transfer.sink.store(segment);
    outbox.activity().counters.count_copy(segment.len());
    Some(left == 0)
}
