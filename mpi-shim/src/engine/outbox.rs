//! Sends messages to a peer in order: at once if there is room, and else when there is.

use settings::Eager;

use super::wire::{Finish, Token};
use super::{Core, Request, WorldRank, bytes_at};
use crate::mapping::{Carrier, Header, Kind, Payload, Plan};

/// This many messages or operations waiting for one peer make it congested,
const CONGESTED: usize = 256;
/// and so do copies of this many bytes.
const CONGESTED_BYTES: usize = 4 << 20;

/// A message that waits for room, with the header of its next packet.
pub(super) struct Outgoing {
    header: Header,
    source: Source,
    sent: usize,
}

enum Source {
    /// The application's bytes, until the request completes.
    Lent(*const u8, Request),
    Owned(Vec<u8>),
}

impl Core {
    /// Posts one packet, if there is room. Nothing may be waiting before it.
    #[inline(always)]
    pub(super) fn post(
        &mut self,
        peer: WorldRank,
        mut header: Header,
        payload: Payload<'_>,
    ) -> bool {
        header.heeded = self.peers[peer.index()].heeded;
        self.channel
            .post(&mut self.wire, peer.index(), header, payload)
    }

    /// As [`Self::post`], for a packet that the peer may need nudging about.
    #[inline(never)]
    pub(crate) fn post_slowly(
        &mut self,
        peer: WorldRank,
        header: Header,
        payload: Payload<'_>,
    ) -> bool {
        let posted = self.post(peer, header, payload);
        if posted {
            self.wire.activity += 1;
            self.watch(peer);
        }
        posted
    }

    /// Sends a copy of `prefix` and `body` as one message.
    pub(crate) fn send_copy(
        &mut self,
        peer: WorldRank,
        mut header: Header,
        prefix: &[u8],
        body: &[u8],
    ) {
        let (len, state) = (prefix.len() + body.len(), &mut self.peers[peer.index()]);
        header.len = len as u32;
        state.asked = state.asked.wrapping_add(header.kind.is_urgent().into());
        if !(state.backlog.is_empty()
            && len <= self.wire.plan.packet
            && self.post_slowly(peer, header, Payload::copied(prefix, body)))
        {
            self.wire.counters.count_copy(body.len());
            self.peers[peer.index()].backlog_bytes += len;
            let source = Source::Owned(self.spare.copy(prefix, body));
            self.enqueue(
                peer,
                Outgoing {
                    header,
                    source,
                    sent: 0,
                },
            );
        }
    }

    /// Sends the `header.len` bytes at `start`.
    ///
    /// # Safety
    /// They must stay valid until the request completes.
    pub(super) unsafe fn send_lent(
        &mut self,
        peer: WorldRank,
        mut header: Header,
        start: *const u8,
    ) -> Request {
        // SAFETY: the caller's promise.
        let (bytes, mut sent) = (unsafe { bytes_at(start, header.len as usize) }, 0);
        let all_posted = self.peers[peer.index()].backlog.is_empty()
            && self.post_pieces(peer, &mut header, bytes, &mut sent, true);
        if all_posted && !self.is_lending(peer) {
            return Request::COMPLETE;
        }
        let request = self.requests.start();
        if all_posted {
            self.complete_when_returned(peer, request);
        } else {
            self.enqueue(
                peer,
                Outgoing {
                    header,
                    source: Source::Lent(start, request),
                    sent,
                },
            );
        }
        request
    }

    /// Posts `bytes` from `sent` on, and says whether the last has gone. With `lend`, they must
    /// stay valid while the link is lending.
    #[inline]
    fn post_pieces(
        &mut self,
        peer: WorldRank,
        header: &mut Header,
        bytes: &[u8],
        sent: &mut usize,
        lend: bool,
    ) -> bool {
        loop {
            // The receiver of a ring can copy nothing until the first piece is there, so that is short.
            let Plan { packet, direct, .. } = self.wire.plan;
            let is_short = direct
                && self.wire.plan.mapping.eager == Eager::Write
                && *sent == 0
                && bytes.len() >= packet;
            let piece = &bytes[*sent..bytes.len().min(*sent + (packet >> u8::from(is_short)))];
            let payload = if lend {
                // SAFETY: both callers that lend hold the request back until the link stops lending.
                unsafe { Payload::lent(piece) }
            } else {
                Payload::copied(&[], piece)
            };
            if !self.post(peer, *header, payload) {
                return false;
            }
            (header.kind, *sent) = (Kind::MORE, *sent + piece.len());
            if *sent == bytes.len() {
                return true;
            }
        }
    }

    #[inline]
    fn is_lending(&mut self, peer: WorldRank) -> bool {
        if self.wire.links[peer.index()].queue.is_lending() {
            self.wire.reap();
        }
        self.wire.links[peer.index()].queue.is_lending()
    }

    fn complete_when_returned(&mut self, peer: WorldRank, request: Request) {
        let queue = &mut self.wire.links[peer.index()].queue;
        queue.after(queue.lent, Finish::Report(Token::Send(request)));
        self.wire.awaited += 1;
    }

    fn enqueue(&mut self, peer: WorldRank, message: Outgoing) {
        if self.wire.failure.is_some() {
            return;
        }
        let backlog = &mut self.peers[peer.index()].backlog;
        backlog.push_back(message);
        if backlog.len() == 1 {
            self.watch(peer);
            self.send_backlog(peer);
        }
        if !self.peers[peer.index()].backlog.is_empty() {
            self.wire.counters.stalls += 1;
            self.wire.list(peer.index());
        }
    }

    /// Sends as much of what waits as there is room for.
    pub(super) fn send_backlog(&mut self, peer: WorldRank) {
        if self.wire.plan.mapping.eager != Eager::Datagram
            && !self.peers[peer.index()].backlog.is_empty()
        {
            self.wire.connect(peer.index(), &mut self.channel);
        }
        while let Some(mut message) = self.peers[peer.index()].backlog.pop_front() {
            let (bytes, lend) = match &message.source {
                // SAFETY: the bytes are lent until the request completes.
                Source::Lent(start, _) => (
                    unsafe { bytes_at(*start, message.header.len as usize) },
                    true,
                ),
                Source::Owned(bytes) => (&bytes[..], false),
            };
            let before = message.sent;
            let finished =
                self.post_pieces(peer, &mut message.header, bytes, &mut message.sent, lend);
            if finished || message.sent > before {
                self.wire.activity += 1;
                self.watch(peer);
            }
            match message.source {
                _ if !finished => return self.peers[peer.index()].backlog.push_front(message),
                Source::Lent(_, request) if self.is_lending(peer) => {
                    self.complete_when_returned(peer, request)
                }
                Source::Lent(_, request) => self.complete(request),
                Source::Owned(bytes) => {
                    self.peers[peer.index()].backlog_bytes -= bytes.len();
                    self.spare.give(bytes);
                }
            }
        }
    }

    /// Whether so much is queued for `peer` that a caller who can wait should, before sending more.
    #[inline]
    pub fn is_congested(&self, peer: WorldRank) -> bool {
        let state = &self.peers[peer.index()];
        let local = if peer == self.rank() {
            state.active.len()
        } else {
            0
        };
        state.backlog.len() + local + self.wire.deferred(peer.index()) >= CONGESTED
            || state.backlog_bytes >= CONGESTED_BYTES
    }
}
