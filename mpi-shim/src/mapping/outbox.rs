//! Sends messages to a peer in order and in packets: at once if there is room, and else when there is.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use record::{Mark, Recorder};

use super::eager::Channel;
use super::nudge::Urgent;
use super::packet::{Header, Kind};
use crate::base::{Activity, Envelope, Lent, RequestId, Spare, WorldRank};

/// The bytes of a message that has yet to leave.
pub struct Payload {
    pub(super) bytes: Lent<'static>,
    owner: Owner,
}

enum Owner {
    /// The application has them back when this completes.
    Request(RequestId),
    Copy(Vec<u8>),
}

impl Payload {
    pub fn lent(bytes: Lent<'static>, request: RequestId) -> Self {
        let owner = Owner::Request(request);
        Self { bytes, owner }
    }

    pub(super) fn is_for(&self, request: RequestId) -> bool {
        matches!(self.owner, Owner::Request(owner) if owner == request)
    }
}

/// A message that waits for room, with the header of its next packet.
struct Outgoing {
    header: Header,
    payload: Payload,
    /// The most bytes in that packet.
    piece: usize,
    /// What that packet follows in the record.
    after: Mark,
}

#[derive(Default)]
struct Peer {
    /// The most payload in a packet.
    packet: usize,
    /// A tagged message below this length needs no rendezvous, and is one packet.
    eager_below: usize,
    urgent: Urgent,
    backlog: VecDeque<Outgoing>,
    /// The transfers that are being copied. Other packets may go between their segments.
    segments: VecDeque<Outgoing>,
    /// The bytes that have been copied for the peer, and not yet sent.
    held_bytes: usize,
}

impl Peer {
    fn is_blocked(&self) -> bool {
        !self.backlog.is_empty() || !self.segments.is_empty()
    }

    fn is_awaited(&self) -> bool {
        self.urgent.is_unanswered() || self.is_blocked()
    }
}

pub struct Outbox {
    pub channel: Channel,
    peers: Vec<Peer>,
    /// How long a peer may keep this rank waiting before it is nudged; `None` if none ever is.
    nudge_after: Option<Duration>,
    /// The peers that have been sent something since they were last nudged.
    watched: Vec<WorldRank>,
    /// The requests whose bytes have left or landed, and whether each was cancelled instead.
    pub completed: VecDeque<(RequestId, bool)>,
    pub spare: Spare,
}

impl Outbox {
    pub fn new(channel: Channel, nudge_after: Option<Duration>) -> Self {
        let peer = |rank| Peer {
            packet: channel.scheme(WorldRank(rank)).packet,
            ..Peer::default()
        };
        Self {
            peers: (0..channel.paths.hosts.ranks() as u32).map(peer).collect(),
            channel,
            nudge_after,
            watched: Vec::new(),
            completed: VecDeque::new(),
            spare: Spare::new(8 << 20),
        }
    }

    #[inline(always)]
    pub fn activity(&mut self) -> &mut Activity {
        &mut self.channel.paths.activity
    }

    #[inline(always)]
    pub fn recorder(&self) -> Recorder {
        self.channel.paths.activity.recorder
    }

    /// Lets [`Self::try_send_eager`] send `peer` messages below `len` bytes. That call has no time
    /// for a recorder, so with one they go through [`Self::enqueue`], as the same packets.
    pub fn set_eager_below(&mut self, peer: WorldRank, len: usize) {
        let len = if self.recorder().is_on() { 0 } else { len };
        let peer = &mut self.peers[peer.index()];
        peer.eager_below = len.min(peer.packet);
    }

    /// Sends a tagged message if it is that short and may go now, and says whether it did.
    #[inline(always)]
    pub fn try_send_eager(&mut self, to: Envelope, data: Lent<'_>) -> bool {
        let header = Header::tagged(Kind::EAGER, to);
        self.try_send(to.peer, header, [Lent::EMPTY, data], |peer| {
            peer.eager_below
        })
    }

    /// Sends a prefix and a body as one packet if they are `below` a length, and nothing waits before them.
    #[inline(always)]
    fn try_send(
        &mut self,
        to: WorldRank,
        mut header: Header,
        payload: [Lent<'_>; 2],
        below: fn(&Peer) -> usize,
    ) -> bool {
        let (peer, len) = (&self.peers[to.index()], payload[0].len() + payload[1].len());
        (header.len, header.handled) = (len as u32, peer.urgent.handled);
        len < below(peer) && peer.backlog.is_empty() && self.channel.post(to, header, payload)
    }

    /// Sends a copy of `prefix` and `body` as one message.
    #[inline(never)]
    pub fn send_copy(&mut self, to: WorldRank, header: Header, prefix: &[u8], body: Lent<'_>) {
        self.peers[to.index()].urgent.note_sent(header.kind);
        if self.try_send(to, header, [prefix.into(), body], |peer| peer.packet) {
            self.note_sent(to, header.kind, prefix.len() + body.len());
        } else {
            let copy = self.hold(to, prefix, body);
            self.enqueue(to, header, copy);
        }
    }

    /// Sends a message that is all header, with one `word` in it.
    pub fn signal(&mut self, to: WorldRank, kind: Kind, word: u32) {
        self.send_copy(to, Header::new(kind, word), &[], Lent::EMPTY);
    }

    /// A copy of `prefix` and `body`, which counts against `peer` until it is finished.
    pub fn hold(&mut self, peer: WorldRank, prefix: &[u8], body: Lent<'_>) -> Payload {
        let copy = self.spare.copy(prefix, body);
        self.activity().counters.count_copy(body.len());
        self.peers[peer.index()].held_bytes += copy.len();
        Payload {
            // SAFETY: the payload keeps the vector, untouched, until no operation uses its bytes.
            bytes: unsafe { Lent::from(&copy[..]).extend() },
            owner: Owner::Copy(copy),
        }
    }

    /// Gives the bytes of a message for `peer` back to their owner.
    pub(super) fn finish(&mut self, peer: WorldRank, payload: Payload, is_cancelled: bool) {
        match payload.owner {
            Owner::Request(request) => {
                self.recorder().completes(request.0);
                self.completed.push_back((request, is_cancelled))
            }
            Owner::Copy(copy) => {
                self.peers[peer.index()].held_bytes -= copy.len();
                self.spare.give(copy);
            }
        }
    }

    /// Sends a message of any length behind those that wait.
    pub fn enqueue(&mut self, to: WorldRank, mut header: Header, payload: Payload) {
        if self.activity().has_failed() {
            return;
        }
        header.len = payload.bytes.len() as u32;
        let (scheme, backlog) = (self.channel.scheme(to), &mut self.peers[to.index()].backlog);
        let is_long = payload.bytes.len() >= scheme.packet;
        let piece = if is_long {
            scheme.first_piece
        } else {
            scheme.packet
        };
        backlog.push_back(Outgoing {
            header,
            payload,
            piece,
            after: Mark::default(),
        });
        if backlog.len() == 1 && self.send_waiting(to, |peer| &mut peer.backlog) {
            return;
        }
        let after = self.recorder().mark();
        if let Some(waiting) = self.peers[to.index()].backlog.back_mut() {
            waiting.after = after;
        }
        self.activity().counters.stalls += 1;
        self.channel.connect(to);
        self.note_blocked(to);
    }

    /// Sends the bytes of a transfer in packets that all have `header`.
    pub(super) fn enqueue_segments(&mut self, to: WorldRank, mut header: Header, payload: Payload) {
        let scheme = self.channel.scheme(to);
        let piece = scheme.segment_size.min(scheme.packet);
        header.len = piece as u32;
        let after = self.recorder().mark();
        self.peers[to.index()].segments.push_back(Outgoing {
            header,
            payload,
            piece,
            after,
        });
        self.note_blocked(to);
    }

    /// Sends as much as there is room for of what waits for `to`, and says whether that was all.
    pub(super) fn resume(&mut self, to: WorldRank) -> bool {
        let is_clear = self.send_waiting(to, |peer| &mut peer.backlog);
        self.send_waiting(to, |peer| &mut peer.segments) & is_clear & self.channel.report(to)
    }

    fn send_waiting(
        &mut self,
        to: WorldRank,
        queue: fn(&mut Peer) -> &mut VecDeque<Outgoing>,
    ) -> bool {
        let recorder = self.recorder();
        loop {
            let peer = &mut self.peers[to.index()];
            let (handled, packet) = (peer.urgent.handled, peer.packet);
            let Some(message) = queue(peer).front_mut() else {
                return true;
            };
            let (bytes, header) = (
                message.payload.bytes,
                Header {
                    handled,
                    ..message.header
                },
            );
            let (piece, step) = (bytes.first(message.piece), recorder.resuming(message.after));
            if !self.channel.post(to, header, [Lent::EMPTY, piece]) {
                return false;
            } else if step.is_some() {
                message.after = recorder.mark();
            }
            message.payload.bytes = bytes.skip(message.piece);
            if header.kind != Kind::DATA {
                (message.header.kind, message.piece) = (Kind::MORE, packet);
            }
            let sent = queue(peer).pop_front_if(|it| it.payload.bytes.is_empty());
            self.note_sent(to, header.kind, piece.len());
            if let Some(sent) = sent {
                self.finish(to, sent.payload, false);
            }
        }
    }

    fn note_blocked(&mut self, peer: WorldRank) {
        self.watch(peer);
        self.channel.paths.note_pending(peer);
    }

    fn note_sent(&mut self, peer: WorldRank, kind: Kind, len: usize) {
        self.recorder().sent(peer.0, kind.purpose(), len);
        self.activity().events += 1;
        self.peers[peer.index()].urgent.restart();
        self.watch(peer);
    }

    fn watch(&mut self, peer: WorldRank) {
        let state = &mut self.peers[peer.index()];
        if self.nudge_after.is_some()
            && state.is_awaited()
            && !std::mem::replace(&mut state.urgent.is_watched, true)
        {
            self.watched.push(peer);
            self.activity().may_need_waking = true;
        }
    }

    /// The counts of urgent messages to and from `peer`.
    #[inline(always)]
    pub fn urgent(&mut self, peer: WorldRank) -> &mut Urgent {
        &mut self.peers[peer.index()].urgent
    }

    /// Spares `peer` a nudge, when the answer to its last message will be long in coming.
    pub(super) fn acknowledge(&mut self, peer: WorldRank) {
        if self.nudge_after.is_some() {
            self.signal(peer, Kind::NOTE, 0);
        }
    }

    /// Wakes the progress thread of each peer that has kept this rank waiting for a while; with no
    /// `now`, of each that keeps it waiting at all.
    pub fn nudge(&mut self, now: Option<Instant>) {
        let delay = self.nudge_after.unwrap_or_default();
        self.watched.retain(|&peer| {
            let state = &mut self.peers[peer.index()];
            state.urgent.is_watched = state.is_awaited() && {
                let is_late = now.is_none_or(|now| state.urgent.is_late(now, delay));
                let is_nudged = is_late && self.channel.nudge(peer);
                if is_nudged && now.is_some() {
                    state.urgent.nudged_at = now;
                }
                !is_nudged
            };
            state.urgent.is_watched
        });
    }

    /// Whether a peer may yet have to be nudged.
    pub(super) fn is_watching(&self) -> bool {
        self.watched
            .iter()
            .any(|peer| self.peers[peer.index()].is_awaited())
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.peers.iter().any(Peer::is_blocked)
    }

    /// How many messages wait for `peer`, and the bytes of the copies that are held for it.
    #[inline]
    pub fn backlog(&self, peer: WorldRank) -> (usize, usize) {
        let peer = &self.peers[peer.index()];
        (peer.backlog.len(), peer.held_bytes)
    }

    /// Forgets what waits, once the devices have stopped.
    pub(super) fn abandon(&mut self) {
        self.completed.clear();
        for peer in &mut self.peers {
            (peer.backlog, peer.segments) = Default::default();
        }
    }
}
