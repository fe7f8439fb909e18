//! Active messages: sending them, and keeping each peer's in order until they can run.

use std::collections::VecDeque;

use crate::base::{Lent, LentMut, RequestId, WorldRank};
use crate::mapping::{Header, Kind, Offer, Payload, Transport};

/// The longest header of an active message.
pub const MAX_HEADER: usize = 256;

/// The number of an active-message handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(pub u8);

impl HandlerId {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        (0..=u8::MAX).map(Self)
    }
}

/// An active message, as its handler sees it. Neither slice is aligned.
#[derive(Clone, Copy, Debug)]
pub struct ActiveMessage<'a> {
    /// Who sent it.
    pub source: WorldRank,
    /// Its header.
    pub header: &'a [u8],
    /// Its payload; empty if it was `placed`.
    pub payload: &'a [u8],
    /// Whether the payload is already where its handler asked for it.
    pub placed: bool,
}

/// A message that waits for its turn, its handler or its payload.
pub struct Waiting {
    pub handler: HandlerId,
    /// The header, and then as much of the payload as is here.
    pub bytes: Vec<u8>,
    header_len: usize,
    pub stage: Stage,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Offered(Offer),
    /// This many bytes are on their way to the spare capacity of `bytes`; none if they are placed.
    Fetching(usize),
    Ready {
        placed: bool,
    },
}

impl Waiting {
    pub fn message(&self, source: WorldRank) -> ActiveMessage<'_> {
        let (header, payload) = self.bytes.split_at(self.header_len);
        ActiveMessage {
            source,
            header,
            payload,
            placed: matches!(self.stage, Stage::Ready { placed: true }),
        }
    }
}

pub struct Active {
    by_peer: Vec<VecDeque<Waiting>>,
}

impl Active {
    pub fn new(ranks: usize) -> Self {
        let by_peer = (0..ranks).map(|_| VecDeque::new()).collect();
        Self { by_peer }
    }

    /// How many of `peer`'s messages wait.
    #[inline]
    pub fn waiting(&self, peer: WorldRank) -> usize {
        self.by_peer[peer.index()].len()
    }

    /// Sends a copy of a message, or offers the payload that `keep` makes of it.
    pub fn send(
        &mut self,
        transport: &mut Transport,
        (to, id, header): (WorldRank, HandlerId, &[u8]),
        payload: Lent<'_>,
        keep: impl FnOnce(&mut Transport) -> Payload,
    ) {
        assert!(
            header.len() <= MAX_HEADER,
            "an active message's header is at most {MAX_HEADER} bytes"
        );
        let counters = &mut transport.activity().counters;
        counters.active_messages += 1;
        counters.count_payload(payload.len());
        let label = |kind| Header {
            handler: id.0,
            ..Header::new(kind, header.len() as u32)
        };
        if to == transport.rank() {
            let bytes = transport.outbox.spare.copy(header, payload);
            transport.activity().counters.count_copy(payload.len());
            self.push(transport, to, label(Kind::ACTIVE), bytes, None);
        } else if payload.len() <= transport.channel().scheme(to).eager_limit {
            transport
                .outbox
                .send_copy(to, label(Kind::ACTIVE), header, payload);
        } else {
            let (payload, header) = (
                keep(transport),
                (to, label(Kind::ACTIVE_OFFER), header.into()),
            );
            if !transport.activity().has_failed() {
                transport
                    .transfers
                    .offer(&mut transport.outbox, header, payload);
            }
        }
    }

    /// Queues a message whose `bytes` are its header and, unless that is on offer, its payload.
    /// Gives `None` if they are too few.
    pub fn push(
        &mut self,
        transport: &mut Transport,
        source: WorldRank,
        label: Header,
        bytes: Vec<u8>,
        offer: Option<Offer>,
    ) -> Option<()> {
        self.by_peer[source.index()].push_back(Waiting {
            handler: HandlerId(label.handler),
            header_len: Some(label.tag.0 as usize).filter(|&len| len <= bytes.len())?,
            bytes,
            stage: offer.map_or(Stage::Ready { placed: false }, Stage::Offered),
        });
        transport
            .outbox
            .recorder()
            .handles_active(source.0, label.handler);
        transport.activity().events += 1;
        transport.paths().note_pending(source);
        Some(())
    }

    /// The oldest message from `source`, unless its payload is on the way or `has_handler` says no.
    pub fn pop(
        &mut self,
        source: WorldRank,
        has_handler: impl Fn(HandlerId) -> bool,
    ) -> Option<Waiting> {
        self.by_peer[source.index()].pop_front_if(|message| {
            has_handler(message.handler) && !matches!(message.stage, Stage::Fetching(_))
        })
    }

    /// Puts a message back at the front, and has `request` bring its payload to `place`, or else to
    /// memory of its own.
    pub fn fetch(
        &mut self,
        transport: &mut Transport,
        (source, offer): (WorldRank, Offer),
        mut message: Waiting,
        place: Option<LentMut<'static>>,
        request: RequestId,
    ) {
        let len = place.map_or(offer.len as usize, |_| 0);
        let sink = place.unwrap_or_else(|| {
            let spare = &mut transport.outbox.spare;
            let header =
                std::mem::replace(&mut message.bytes, spare.take(message.header_len + len));
            message
                .bytes
                .extend_from_slice(&header[..message.header_len]);
            spare.give(header);
            // SAFETY: the vector has that much room, and waits in the queue untouched until the
            // request has completed or the devices have stopped.
            unsafe { LentMut::new(message.bytes.spare_capacity_mut().as_mut_ptr().cast(), len) }
        });
        message.stage = Stage::Fetching(len);
        self.by_peer[source.index()].push_front(message);
        transport
            .transfers
            .accept(&mut transport.outbox, (source, offer), sink, request);
    }

    /// The payload of the oldest message from `source` has landed.
    pub fn on_fetched(&mut self, transport: &mut Transport, source: WorldRank) {
        if let Some(message) = self.by_peer[source.index()].front_mut()
            && let Stage::Fetching(len) = message.stage
        {
            // SAFETY: the transfer has filled that much of the spare capacity.
            unsafe { message.bytes.set_len(message.header_len + len) };
            message.stage = Stage::Ready { placed: len == 0 };
            transport.paths().note_pending(source);
        }
    }

    /// Has the next round look at every message that waits, as one may have its handler now.
    pub fn retry(&self, transport: &mut Transport) {
        for (peer, queue) in (0..).map(WorldRank).zip(&self.by_peer) {
            if !queue.is_empty() {
                transport.paths().note_pending(peer);
            }
        }
    }

    /// Forgets them all, once the devices have stopped.
    pub fn abandon(&mut self) {
        self.by_peer.iter_mut().for_each(VecDeque::clear);
    }
}
