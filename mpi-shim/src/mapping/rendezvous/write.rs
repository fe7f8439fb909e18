//! The `write` mapping: the receiver answers with a key, and the sender pushes with RDMA WRITE.

use super::transfer::Transfer;
use crate::mapping::outbox::Outbox;
use crate::path::{RemoteAddress, Verb};

pub fn accept(outbox: &mut Outbox, transfer: &mut Transfer) {
    transfer.exposure = outbox
        .channel
        .paths
        .expose_sink(transfer.peer, transfer.sink);
    transfer.clear(outbox);
}

pub fn on_clear(outbox: &mut Outbox, transfer: &mut Transfer, sink: RemoteAddress) {
    transfer.start_moving(outbox, Verb::Write(transfer.payload.bytes), sink, false);
}
