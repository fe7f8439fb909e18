//! Describes a link's operations to the recorder.

use record::Recorder;

use super::hosts::Locality;
use super::links::Entry;
use super::operations::{Operation, Verb};

/// Records an operation that has just been given to a link.
#[cold]
pub(super) fn record(
    recorder: Recorder,
    Entry { link, operations }: &Entry,
    operation: &Operation,
) {
    let len = operation.verb.len();
    let described = record::Operation {
        peer: link.peer.0,
        uses_card: link.locality == Locality::BetweenHosts,
        verb: match operation.verb {
            Verb::Write(_) => record::Verb::Write,
            Verb::Read(_) | Verb::Fence => record::Verb::Read,
            Verb::FetchAdd { .. } | Verb::CompareSwap { .. } => record::Verb::Atomic,
        },
        len: len as u64,
        requests: len.div_ceil(operation.segment_size) as u64,
    };
    match operation.transfer {
        Some(slot) => recorder.started_transfer(described, slot),
        None => recorder.started(described, link.id.0, operations.tickets.last()),
    }
}
