//! Describes a link's operations to the recorder.

use super::hosts::Locality;
use super::link::LinkId;
use super::operations::{Operation, Ticket, Verb};
use super::paths::Paths;

impl Paths {
    /// Records an operation that has just been given to `link`.
    #[cold]
    pub(super) fn record(&self, link: LinkId, operation: &Operation) {
        let (entry, len) = (&self.entries[link.index()], operation.verb.len());
        let described = record::Operation {
            peer: entry.link.peer.0,
            uses_card: entry.link.locality == Locality::BetweenHosts,
            verb: match operation.verb {
                Verb::Write(_) => record::Verb::Write,
                Verb::Read(_) | Verb::Fence => record::Verb::Read,
                Verb::FetchAdd { .. } | Verb::CompareSwap { .. } => record::Verb::Atomic,
            },
            len: len as u64,
            requests: len.div_ceil(operation.segment_size) as u64,
        };
        let recorder = self.activity.recorder;
        match operation.transfer {
            Some(slot) => recorder.started_transfer(described, slot),
            None => recorder.started(described, link.0, entry.operations.issued),
        }
    }

    /// As [`Self::is_done`], for a caller that goes on only if it is.
    #[inline]
    pub fn vouches_for(&self, ticket: Ticket) -> bool {
        let is_done = self.is_done(ticket);
        if is_done {
            (self.activity.recorder).needs_ticket(ticket.link.0, ticket.sequence);
        }
        is_done
    }
}
