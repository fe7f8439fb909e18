//! Tagged sends, receives and probes.

use record::{Key, Recorder};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::flow::Flow;
use super::matching::{Position, Posted, Unexpected};
use super::requests::{Requests, State, Unmatched};
use crate::base::{
    ContextId, Envelope, Lent, LentMut, MatchTag, Outcome, RequestId, SendMode, WorldRank,
};
use crate::mapping::{Header, Kind, Offer, Payload, TransferId, Transport};

/// A message that a matched probe took out of the queue.
#[derive(Debug, PartialEq, Eq)]
pub struct Matched(u32);

/// A message that waits for its receive.
pub enum Message {
    Buffered(Vec<u8>),
    Offered(Offer),
    /// A short synchronous send, whose payload came with its offer.
    Enclosed(TransferId, Vec<u8>),
    /// A send to this rank.
    Looped(Lent<'static>, RequestId),
}

impl Message {
    fn len(&self) -> usize {
        match self {
            Self::Buffered(bytes) | Self::Enclosed(_, bytes) => bytes.len(),
            Self::Offered(offer) => offer.len as usize,
            Self::Looped(data, _) => data.len(),
        }
    }

    /// Its sender's name for it, if the sender may withdraw it.
    fn transfer(&self) -> Option<TransferId> {
        match *self {
            Self::Offered(Offer { sender, .. }) | Self::Enclosed(sender, _) => Some(sender),
            Self::Buffered(_) | Self::Looped(..) => None,
        }
    }
}

pub struct Tagged {
    pub requests: Requests,
    pub flow: Flow,
    posted: Posted<RequestId>,
    /// How many receives are posted.
    pub receives: usize,
    unexpected: Unexpected<Message>,
    /// Where the offers among those are, for their senders to withdraw.
    offers: FxHashMap<(WorldRank, TransferId), Position>,
    matched: Slab<(Envelope, Message)>,
    recorder: Recorder,
}

impl Tagged {
    pub fn new(flow: Flow, recorder: Recorder) -> Self {
        Self {
            requests: Requests::default(),
            flow,
            posted: Posted::default(),
            receives: 0,
            unexpected: Unexpected::default(),
            offers: FxHashMap::default(),
            matched: Slab::new(),
            recorder,
        }
    }

    #[inline(always)]
    pub fn send(
        &mut self,
        transport: &mut Transport,
        to: Envelope,
        data: Lent<'static>,
        mode: SendMode,
    ) -> RequestId {
        let outbox = &mut transport.outbox;
        outbox.activity().counters.count_payload(data.len());
        if mode == SendMode::Standard && outbox.try_send_eager(to, data) {
            outbox.activity().counters.eager_messages += 1;
            return RequestId::COMPLETE;
        }
        std::hint::cold_path();
        self.start_send(transport, to.peer, (to.context, to.tag), data, mode)
    }

    /// A send that cannot leave as one packet now. It takes the envelope in parts, which stay in registers.
    #[inline(never)]
    fn start_send(
        &mut self,
        transport: &mut Transport,
        peer: WorldRank,
        (context, tag): (ContextId, MatchTag),
        data: Lent<'static>,
        mode: SendMode,
    ) -> RequestId {
        let to = Envelope { context, tag, peer };
        let is_short = self.flow.is_eager(transport.channel(), to.peer, data);
        let is_eager = is_short && mode == SendMode::Standard;
        let request = self.requests.insert(State::Running, to, LentMut::EMPTY);
        let (payload, counters) = (
            Payload::lent(data, request),
            &mut transport.activity().counters,
        );
        counters.eager_messages += u64::from(is_eager);
        counters.rendezvous_messages += u64::from(!is_eager);
        if transport.activity().has_failed() {
            // It never completes, so a wait for it gives the failure.
        } else if to.peer == transport.rank() && is_eager {
            self.on_eager(transport, to, data);
            self.requests.complete(request);
            transport.activity().note_work();
        } else if to.peer == transport.rank() {
            self.arrive(transport, to, Message::Looped(data, request));
            transport.activity().note_work();
        } else if is_eager {
            transport
                .outbox
                .enqueue(to.peer, Header::tagged(Kind::EAGER, to), payload);
        } else {
            let packet = transport.channel().scheme(to.peer).packet;
            let fits = is_short && size_of::<Offer>() + data.len() < packet;
            let enclosed = if fits { data } else { Lent::EMPTY };
            let header = (to.peer, Header::tagged(Kind::OFFER, to), enclosed);
            let transfer = transport
                .transfers
                .offer(&mut transport.outbox, header, payload);
            self.requests.slot(request).state = State::Offered(transfer);
        }
        self.collect(transport);
        self.requests
            .take(request)
            .map_or(request, |_| RequestId::COMPLETE)
    }

    #[inline(always)]
    pub fn receive(
        &mut self,
        transport: &mut Transport,
        from: Envelope,
        sink: LentMut<'static>,
    ) -> RequestId {
        let (request, recorder) = (
            self.requests.insert(State::Posted, from, sink),
            self.recorder,
        );
        recorder.makes(Key::Request(request.0));
        recorder.matches(from.peer == WorldRank::ANY);
        if self.unexpected.is_empty() || !self.claim_unexpected(transport, request) {
            self.receives += 1;
            self.posted.push(from, request);
        }
        request
    }

    /// Gives a new receive the oldest message that waits for it, and says whether there was one.
    #[inline(never)]
    fn claim_unexpected(&mut self, transport: &mut Transport, receive: RequestId) -> bool {
        let Some(position) = self.unexpected.find(self.requests.slot(receive).envelope) else {
            return false;
        };
        let _step = self.recorder.following(Key::Unexpected(position.0));
        let (envelope, message) = self.remove(position);
        self.claim(transport, receive, envelope, message);
        true
    }

    pub fn probe(&mut self, from: Envelope) -> Option<Outcome> {
        let position = self.unexpected.find(from)?;
        let (envelope, message) = self.unexpected.get(position)?;
        self.recorder.needs(Key::Unexpected(position.0));
        self.recorder.matches(from.peer == WorldRank::ANY);
        Some(Outcome {
            source: envelope.peer,
            tag: envelope.tag,
            len: message.len(),
            ..Outcome::default()
        })
    }

    pub fn probe_matched(&mut self, from: Envelope) -> Option<(Matched, Outcome)> {
        let (outcome, position) = (self.probe(from)?, self.unexpected.find(from)?);
        let message = self.remove(position);
        Some((Matched(self.matched.insert(message) as u32), outcome))
    }

    pub fn receive_matched(
        &mut self,
        transport: &mut Transport,
        message: Matched,
        sink: LentMut<'static>,
    ) -> RequestId {
        let request = self
            .requests
            .insert(State::Running, Envelope::default(), sink);
        self.recorder.makes(Key::Request(request.0));
        // It is gone only if the engine has failed.
        if let Some((envelope, message)) = self.matched.try_remove(message.0 as usize) {
            self.claim(transport, request, envelope, message);
        }
        request
    }

    pub fn cancel(&mut self, transport: &mut Transport, request: RequestId) {
        if request == RequestId::COMPLETE || transport.activity().has_failed() {
            return;
        }
        match self.requests.slot(request).state {
            State::Posted if self.posted.cancel(request) => self.receives -= 1,
            State::Looped(position) => _ = self.remove(position),
            State::Offered(id) if transport.transfers.is_offered(id, request) => {
                return transport.transfers.withdraw(&mut transport.outbox, id);
            }
            _ => return,
        }
        self.requests.complete_as_cancelled(request);
        transport.activity().note_work();
    }

    /// The requests that could still be cancelled.
    pub fn unmatched(&self, transport: &Transport) -> Vec<Unmatched> {
        let unmatched = self
            .requests
            .iter()
            .filter(|(request, slot)| match slot.state {
                State::Offered(id) => transport.transfers.is_offered(id, *request),
                state => state == State::Posted,
            });
        let unmatched = unmatched.map(|(request, slot)| Unmatched {
            request,
            envelope: slot.envelope,
            is_receive: slot.state == State::Posted,
        });
        unmatched.collect()
    }

    /// Completes the requests that the mappings have finished with.
    pub fn collect(&mut self, transport: &mut Transport) {
        while let Some((request, is_cancelled)) = transport.outbox.completed.pop_front() {
            match is_cancelled {
                true => self.requests.complete_as_cancelled(request),
                false => self.requests.complete(request),
            }
            transport.activity().note_work();
        }
    }

    /// A whole message has come, with its payload.
    #[inline(always)]
    pub fn on_eager(&mut self, transport: &mut Transport, envelope: Envelope, payload: Lent<'_>) {
        match self.match_posted(envelope) {
            Some(receive) => self.fill(transport, receive, envelope, payload),
            None => self.buffer(transport, envelope, payload),
        }
    }

    #[inline(never)]
    fn buffer(&mut self, transport: &mut Transport, envelope: Envelope, payload: Lent<'_>) {
        let copy = transport.outbox.spare.copy(&[], payload);
        transport.activity().counters.count_copy(copy.len());
        self.flow
            .keep(&mut transport.outbox, envelope.peer, copy.len());
        self.keep(transport, envelope, Message::Buffered(copy));
    }

    /// Gives a message to its receive, or keeps it for one.
    pub fn arrive(&mut self, transport: &mut Transport, envelope: Envelope, message: Message) {
        if let Message::Buffered(bytes) | Message::Enclosed(_, bytes) = &message {
            self.flow
                .keep(&mut transport.outbox, envelope.peer, bytes.len());
        }
        match self.match_posted(envelope) {
            Some(receive) => self.claim(transport, receive, envelope, message),
            None => self.keep(transport, envelope, message),
        }
    }

    /// Drops an offer that its sender withdraws, unless it has matched.
    pub fn on_cancel(&mut self, transport: &mut Transport, source: WorldRank, id: TransferId) {
        if let Some(&position) = self.offers.get(&(source, id)) {
            if let (_, Message::Enclosed(_, bytes)) = self.remove(position) {
                self.flow.release(&mut transport.outbox, bytes.len());
            }
            transport.outbox.signal(source, Kind::CANCELLED, id.0);
        }
    }

    /// The posted receive that takes a message, if any does.
    #[inline(always)]
    pub fn match_posted(&mut self, envelope: Envelope) -> Option<RequestId> {
        let receive = self.posted.take(envelope)?;
        self.receives -= 1;
        Some(receive)
    }

    /// Gives a receive a message of `len` bytes, and returns the part of its buffer that they fill.
    #[inline(always)]
    pub fn bind(&mut self, receive: RequestId, envelope: Envelope, len: usize) -> LentMut<'static> {
        self.recorder.changes(Key::Request(receive.0));
        let slot = self.requests.slot(receive);
        let sink = slot.sink.first(len);
        slot.state = State::Running;
        slot.outcome = Outcome {
            source: envelope.peer,
            tag: envelope.tag,
            len: sink.len(),
            truncated: len > sink.len(),
            cancelled: false,
        };
        sink
    }

    /// Forgets every message and receive, once the devices have stopped.
    pub fn abandon(&mut self) {
        (self.posted, self.unexpected, self.offers) = Default::default();
        self.matched.clear();
    }

    #[inline(always)]
    fn fill(
        &mut self,
        transport: &mut Transport,
        receive: RequestId,
        envelope: Envelope,
        payload: Lent<'_>,
    ) {
        let sink = self.bind(receive, envelope, payload.len());
        if !sink.is_empty() {
            sink.store(payload);
            transport.activity().counters.count_copy(sink.len());
        }
        self.requests.complete(receive);
    }

    #[inline(never)]
    fn claim(
        &mut self,
        transport: &mut Transport,
        receive: RequestId,
        envelope: Envelope,
        message: Message,
    ) {
        transport.activity().events += 1;
        if let Message::Enclosed(id, _) = message {
            transport.outbox.signal(envelope.peer, Kind::DONE, id.0);
        }
        match message {
            Message::Buffered(bytes) | Message::Enclosed(_, bytes) => {
                self.fill(transport, receive, envelope, bytes[..].into());
                self.flow.release(&mut transport.outbox, bytes.len());
                transport.outbox.spare.give(bytes);
            }
            Message::Offered(offer) => {
                let (sink, outbox) = (
                    self.bind(receive, envelope, offer.len as usize),
                    &mut transport.outbox,
                );
                transport
                    .transfers
                    .accept(outbox, (envelope.peer, offer), sink, receive);
                // The sender should not wait for this rank's next call if the bytes have moved.
                transport.finish_transfers();
                self.collect(transport);
            }
            Message::Looped(data, send) => {
                self.fill(transport, receive, envelope, data);
                self.recorder.completes(send.0);
                self.requests.complete(send);
                transport.activity().note_work();
            }
        }
    }

    fn keep(&mut self, transport: &mut Transport, envelope: Envelope, message: Message) {
        transport.activity().counters.unexpected_messages += 1;
        let position = self.unexpected.push(envelope, message);
        self.recorder.makes(Key::Unexpected(position.0));
        match self.unexpected.get(position) {
            Some((_, &Message::Looped(_, send))) => {
                self.requests.slot(send).state = State::Looped(position);
            }
            Some((_, message)) if let Some(id) = message.transfer() => {
                self.offers.insert((envelope.peer, id), position);
            }
            _ => {}
        }
    }

    /// Takes an unexpected message out of the queue. Its sender can then no longer withdraw it.
    fn remove(&mut self, position: Position) -> (Envelope, Message) {
        let (envelope, message) = self.unexpected.remove(position);
        if let Some(id) = message.transfer() {
            self.offers.remove(&(envelope.peer, id));
        } else if let Message::Looped(_, send) = message {
            self.requests.slot(send).state = State::Running;
        }
        (envelope, message)
    }
}
