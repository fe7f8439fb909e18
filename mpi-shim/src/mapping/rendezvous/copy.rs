//! The `copy` mapping: the sender streams segments through the eager mapping's buffers, and the
//! receiver copies each out while the next is on its way. Nothing is registered.

use verbs::raw::copy_racing;

use super::{Protocol, Stage, Transfer, TransferId};
use crate::engine::{Core, RemoteAddress, WorldRank};
use crate::mapping::{Header, Kind, Payload};

pub struct Segments;

impl Protocol for Segments {
    fn accept(core: &mut Core, id: TransferId, _: RemoteAddress) {
        core.clear(id, RemoteAddress::default());
    }
}

impl Transfer {
    fn skip(&mut self, len: usize) {
        self.start = self.start.wrapping_add(len);
        self.len -= len;
    }
}

impl Core {
    pub(super) fn start_segments(&mut self, id: TransferId) {
        let transfer = &mut self.transfers[id.0 as usize];
        // Segments are sent from slices, which nothing may change.
        if transfer.may_change {
            // SAFETY: the sender lent the bytes until its request completes.
            let copy = unsafe { self.spare.snapshot(transfer.start, transfer.len) };
            self.wire.counters.count_copy(copy.len());
            transfer.start = transfer.owned.insert(copy).as_mut_ptr();
        }
        let peer = transfer.peer;
        self.peers[peer.index()].streams.push_back(id);
        self.wire.list(peer.index());
    }

    /// Sends as many segments as there is room for. Other packets may go between them.
    pub(crate) fn send_segments(&mut self, peer: WorldRank) {
        let most = self
            .wire
            .plan
            .mapping
            .segment_size
            .min(self.wire.plan.packet);
        while let Some(&id) = self.peers[peer.index()].streams.front() {
            let Transfer {
                start,
                len: left,
                remote,
                ..
            } = *self.transfer(id);
            // SAFETY: the sender lent the bytes until its request completes.
            let segment = unsafe { std::slice::from_raw_parts(start, left.min(most)) };
            if !self.post_slowly(
                peer,
                Header::new(Kind::DATA, remote.0),
                Payload::copied(&[], segment),
            ) {
                return;
            }
            self.transfer(id).skip(segment.len());
            if segment.len() == left {
                self.peers[peer.index()].streams.pop_front();
                self.finish_transfer(id);
            }
        }
    }

    pub(crate) fn on_segment(
        &mut self,
        peer: WorldRank,
        id: TransferId,
        segment: &[u8],
    ) -> Option<()> {
        let transfer = self
            .named_transfer(peer, id, &[Stage::Cleared])
            .filter(|transfer| segment.len() <= transfer.len)?;
        // SAFETY: the receiver lent the bytes until its request completes, and the segment fits.
        unsafe { copy_racing(segment.as_ptr(), transfer.start, segment.len()) };
        transfer.skip(segment.len());
        if transfer.len == 0 {
            self.finish_transfer(id);
        }
        self.wire.counters.count_copy(segment.len());
        Some(())
    }
}
