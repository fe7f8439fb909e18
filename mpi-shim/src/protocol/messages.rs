//! Hands each packet that arrives to the part of the protocol that it is for.

use super::active::Active;
use super::flow::Flow;
use super::reassembly::{Pieces, Reassembly};
use super::tagged::{Message, Tagged};
use crate::base::{Envelope, Lent, WorldRank};
use crate::mapping::{Kind, Offer, Packet, TransferId, Transport};
use crate::path::LinkId;

/// This many messages or operations waiting for one peer make it congested, and so do copies of this
/// many bytes.
const CONGESTED: (usize, usize) = (256, 4 << 20);

/// What a packet leaves for the handlers.
pub enum Next {
    Nothing,
    /// It is a whole active message.
    RunInPlace,
    /// Its sender's active messages should run before more are taken, so that they do not pile up.
    RunWaiting,
}

/// A rank's messages in both directions.
pub struct Messages {
    /// First, so that the devices stop before the memory that they use is freed.
    pub transport: Transport,
    pub tagged: Tagged,
    pub active: Active,
    reassembly: Reassembly,
}

impl Messages {
    pub fn new(mut transport: Transport) -> Self {
        Self {
            tagged: Tagged::new(
                Flow::new(&mut transport.outbox),
                transport.outbox.recorder(),
            ),
            active: Active::new(transport.paths().hosts.ranks()),
            reassembly: Reassembly::default(),
            transport,
        }
    }

    /// Whether a message has come only in part.
    #[inline(always)]
    pub fn is_reassembling(&self) -> bool {
        !self.reassembly.is_empty()
    }

    /// Whether so much is queued on `link` that a sender should wait.
    #[inline]
    pub fn is_congested(&self, link: LinkId) -> bool {
        let outbox = &self.transport.outbox;
        let (messages, bytes) = match outbox.channel.paths.carried_by(link) {
            Some(peer) if peer == self.transport.rank() => (self.active.waiting(peer), 0),
            Some(peer) => outbox.backlog(peer),
            None => (0, 0),
        };
        messages + outbox.channel.paths.waiting(link) >= CONGESTED.0 || bytes >= CONGESTED.1
    }

    #[inline(always)]
    pub fn handle(&mut self, packet: &Packet) -> Next {
        self.transport.outbox.urgent(packet.source).answered = packet.header.handled;
        self.transport.activity().events += 1;
        if packet.header.kind == Kind::EAGER && packet.header.len as usize == packet.payload.len() {
            self.tagged
                .on_eager(&mut self.transport, packet.envelope(), packet.payload);
            return Next::Nothing;
        }
        // The copy lets a packet of the usual kind stay in registers.
        self.handle_other(&{ *packet })
    }

    /// Keeps a whole active message that cannot run yet.
    pub fn queue_active(&mut self, packet: &Packet) {
        if self.push_active(packet, packet.payload, None).is_none() {
            self.reject(packet.source);
        }
    }

    /// Stops the devices and lets go of every buffer, or else aborts the process.
    pub fn stop(&mut self) {
        self.transport.stop();
        self.tagged.abandon();
        self.active.abandon();
        self.reassembly = Reassembly::default();
    }

    #[inline(never)]
    fn handle_other(&mut self, packet: &Packet) -> Next {
        let (source, kind) = (packet.source, packet.header.kind);
        let is_whole = packet.payload.len() >= packet.header.len as usize;
        self.transport.activity().may_need_waking = true;
        self.transport.outbox.urgent(source).restart();
        if kind.is_urgent() && is_whole {
            self.note_handled(source);
        }
        if kind == Kind::ACTIVE && is_whole {
            return Next::RunInPlace;
        } else if self.dispatch(packet).is_none() {
            self.reject(source);
        }
        match self.active.waiting(source) {
            0 => Next::Nothing,
            _ => Next::RunWaiting,
        }
    }

    /// Gives `None` for a packet that makes no sense.
    fn dispatch(&mut self, packet: &Packet) -> Option<()> {
        let (source, word, payload) = (packet.source, packet.header.tag.0, packet.payload);
        let (transport, named) = (&mut self.transport, (source, TransferId(word)));
        let (transfers, outbox) = (&mut transport.transfers, &mut transport.outbox);
        match packet.header.kind {
            Kind::EAGER | Kind::ACTIVE => self.begin_pieces(packet)?,
            Kind::MORE => self.add_piece(source, payload)?,
            Kind::OFFER => {
                let (offer, enclosed) = (offer(payload)?, payload.skip(size_of::<Offer>()));
                let message = match enclosed.is_empty() {
                    true => Message::Offered(offer),
                    false => Message::Enclosed(offer.sender, outbox.spare.copy(&[], enclosed)),
                };
                outbox.activity().counters.count_copy(enclosed.len());
                self.tagged.arrive(transport, packet.envelope(), message);
            }
            Kind::ACTIVE_OFFER => {
                let header = payload.skip(size_of::<Offer>());
                self.push_active(packet, header, Some(offer(payload)?))?;
            }
            Kind::CLEAR => transfers.on_clear(outbox, source, offer(payload)?)?,
            Kind::DATA => transfers.on_segment(outbox, named, payload)?,
            Kind::DONE => transfers.on_done(outbox, named, false)?,
            Kind::CANCELLED => transfers.on_done(outbox, named, true)?,
            Kind::CANCEL => self.tagged.on_cancel(transport, source, named.1),
            Kind::THROTTLE => self.tagged.flow.on_throttle(outbox, source, word != 0),
            Kind::NOTE => {}
            _ => return None,
        }
        Some(())
    }

    fn begin_pieces(&mut self, packet: &Packet) -> Option<()> {
        let (header, envelope, len) =
            (packet.header, packet.envelope(), packet.header.len as usize);
        let is_tagged = header.kind == Kind::EAGER;
        let pieces = match is_tagged
            .then(|| self.tagged.match_posted(envelope))
            .flatten()
        {
            Some(receive) => Pieces::Placed(receive, self.tagged.bind(receive, envelope, len)),
            None => Pieces::Gathered(header, self.transport.outbox.spare.take(len)),
        };
        self.reassembly.begin(packet.source, pieces, len)?;
        self.add_piece(packet.source, packet.payload)
    }

    fn add_piece(&mut self, source: WorldRank, piece: Lent<'_>) -> Option<()> {
        self.transport.activity().counters.count_copy(piece.len());
        match self.reassembly.add(source, piece)? {
            None => {}
            Some(Pieces::Placed(receive, _)) => {
                self.transport.outbox.recorder().completes(receive.0);
                self.tagged.requests.complete(receive)
            }
            Some(Pieces::Gathered(header, bytes)) if header.kind == Kind::ACTIVE => {
                self.note_handled(source);
                self.active
                    .push(&mut self.transport, source, header, bytes, None)?;
            }
            Some(Pieces::Gathered(header, bytes)) => {
                let envelope = Envelope {
                    peer: source,
                    context: header.context,
                    tag: header.tag,
                };
                self.tagged
                    .arrive(&mut self.transport, envelope, Message::Buffered(bytes));
            }
        }
        Some(())
    }

    fn push_active(
        &mut self,
        packet: &Packet,
        bytes: Lent<'_>,
        offer: Option<Offer>,
    ) -> Option<()> {
        let (transport, header_len) = (&mut self.transport, packet.header.tag.0 as usize);
        transport
            .activity()
            .counters
            .count_copy(bytes.skip(header_len).len());
        let bytes = transport.outbox.spare.copy(&[], bytes);
        self.active
            .push(transport, packet.source, packet.header, bytes, offer)
    }

    fn note_handled(&mut self, source: WorldRank) {
        let urgent = self.transport.outbox.urgent(source);
        urgent.handled = urgent.handled.wrapping_add(1);
    }

    #[cold]
    fn reject(&mut self, source: WorldRank) {
        self.transport
            .paths()
            .lose(source, "it sent a packet that breaks the protocol");
    }
}

fn offer(payload: Lent<'_>) -> Option<Offer> {
    let mut offer = Offer::default();
    let left = crate::base::LentMut::from(bytemuck::bytes_of_mut(&mut offer)).store(payload);
    left.is_empty().then_some(offer)
}
