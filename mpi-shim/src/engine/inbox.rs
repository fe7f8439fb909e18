//! Handles the packets that arrive, and puts together messages that come in pieces.

use super::tagged::Message;
use super::{Core, Envelope, Request, Status, WorldRank, copy_bytes};
use crate::mapping::{Carrier, Channel, Header, Kind, Offer, Packet, TransferId};

/// A message whose next piece is awaited. Nothing but a transfer's segments comes between pieces.
pub(super) enum Inflow {
    /// It has matched. `room` more bytes fit at `next`, and `left` more will come.
    Placed {
        receive: Request,
        next: *mut u8,
        room: usize,
        left: usize,
    },
    /// It is matched or run once it is whole.
    Gathered { header: Header, bytes: Vec<u8> },
}

impl Core {
    /// The short way for a blocking receive: with nothing else to attend to, it watches the rings for
    /// up to `looks` turns, and takes its message with no request. After `None` nothing has changed.
    ///
    /// # Safety
    /// `buffer` must be writable for `capacity` bytes.
    #[inline(always)]
    pub(super) unsafe fn receive_in_place(
        &mut self,
        from: Envelope,
        buffer: *mut u8,
        capacity: usize,
        looks: usize,
    ) -> Option<Status> {
        let (true, Channel::Write(rings)) = (self.may_skip_round(), &mut self.channel) else {
            return None;
        };
        let packet = rings.watch(&mut self.wire, looks)?;
        let Packet {
            source,
            header,
            len,
            ..
        } = packet;
        if header.kind != Kind::EAGER
            || header.len as usize != len
            || len > capacity
            || !from.accepts(packet.envelope())
        {
            return None;
        }
        // SAFETY: the packet has not been released, and it fits the caller's buffer.
        unsafe { copy_bytes(buffer, std::slice::from_raw_parts(packet.start, len)) };
        rings.release(&mut self.wire, &packet);
        self.peers[source.index()].answered = header.heeded;
        self.rounds = self.rounds.wrapping_add(1);
        if len > 0 {
            self.wire.counters.count_copy(len);
        }
        Some(Status {
            source,
            tag: header.tag,
            len,
            ..Status::default()
        })
    }

    /// # Safety
    /// The packet must not have been released.
    #[inline(always)]
    pub(super) unsafe fn handle(&mut self, packet: &Packet) {
        // SAFETY: the caller's promise.
        let bytes = unsafe { std::slice::from_raw_parts(packet.start, packet.len) };
        self.peers[packet.source.index()].answered = packet.header.heeded;
        if packet.header.kind == Kind::EAGER && packet.header.len as usize == packet.len {
            match self.match_posted(packet.envelope()) {
                Some(receive) => self.fill(receive, packet.envelope(), bytes),
                None => self.buffer(packet.envelope(), bytes),
            }
        } else if self.handle_rest(&{ *packet }, bytes).is_none() {
            self.wire.lose(
                packet.source.index(),
                "it sent a packet that breaks the protocol",
            );
        }
    }

    /// Gives `None` for a packet that makes no sense.
    #[inline(never)]
    fn handle_rest(&mut self, packet: &Packet, bytes: &[u8]) -> Option<()> {
        let Packet { source, header, .. } = *packet;
        let (envelope, transfer) = (packet.envelope(), TransferId(header.tag.0));
        let offer = || {
            bytes
                .get(..size_of::<Offer>())
                .map(bytemuck::pod_read_unaligned::<Offer>)
        };
        self.wire.activity += 1;
        self.wire.chores = true;
        self.peers[source.index()].late_since = None;
        match header.kind {
            Kind::EAGER | Kind::ACTIVE if bytes.len() < header.len as usize => {
                return self.begin_inflow(packet, bytes);
            }
            Kind::MORE => return self.continue_inflow(source, bytes),
            kind if kind.is_urgent() => self.heed(source),
            _ => {}
        }
        match header.kind {
            Kind::ACTIVE => self.on_active(source, header, bytes)?,
            Kind::ACTIVE_OFFER => {
                self.on_active_offer(source, header, offer()?, &bytes[size_of::<Offer>()..])
            }
            Kind::OFFER => self.arrive(envelope, Message::Offered(offer()?)),
            Kind::CLEAR => self.on_clear(source, offer()?)?,
            Kind::DATA => self.on_segment(source, transfer, bytes)?,
            Kind::DONE | Kind::CANCELLED => {
                self.on_done(source, transfer, header.kind == Kind::CANCELLED)?
            }
            Kind::CANCEL => {
                let id = offer()?.sender;
                if self.forget(
                    envelope,
                    |message| matches!(message, Message::Offered(offer) if offer.sender == id),
                ) {
                    self.send_copy(source, Header::new(Kind::CANCELLED, id.0), &[], &[]);
                }
            }
            Kind::THROTTLE => self.peers[source.index()].throttled = header.tag.0 != 0,
            Kind::NOTE => {}
            _ => return None,
        }
        Some(())
    }

    fn heed(&mut self, source: WorldRank) {
        let peer = &mut self.peers[source.index()];
        peer.heeded = peer.heeded.wrapping_add(1);
    }

    fn arrive(&mut self, envelope: Envelope, message: Message) {
        match self.match_posted(envelope) {
            Some(receive) => self.claim(receive, envelope, message),
            None => self.keep(envelope, message),
        }
    }

    fn begin_inflow(&mut self, packet: &Packet, first: &[u8]) -> Option<()> {
        let (header, left) = (packet.header, packet.header.len as usize);
        let receive = if header.kind == Kind::EAGER {
            self.match_posted(packet.envelope())
        } else {
            None
        };
        let inflow = match receive {
            Some(receive) => {
                let (next, room) = self.bind(receive, packet.envelope(), left);
                Inflow::Placed {
                    receive,
                    next,
                    room,
                    left,
                }
            }
            None => Inflow::Gathered {
                header,
                bytes: self.spare.take(left),
            },
        };
        self.inflows += 1;
        match self.peers[packet.source.index()].inflow.replace(inflow) {
            None => self.continue_inflow(packet.source, first),
            Some(_) => None,
        }
    }

    fn continue_inflow(&mut self, source: WorldRank, piece: &[u8]) -> Option<()> {
        let inflow = &mut self.peers[source.index()].inflow;
        let left = match inflow.as_mut()? {
            Inflow::Placed {
                next, room, left, ..
            } => {
                let len = piece.len().min(*room);
                // SAFETY: the buffer is the engine's until the receive completes, and has this room.
                unsafe { copy_bytes(*next, &piece[..len]) };
                (*next, *room, *left) = (
                    next.wrapping_add(len),
                    *room - len,
                    left.checked_sub(piece.len())?,
                );
                *left
            }
            Inflow::Gathered { header, bytes } => {
                bytes.extend_from_slice(piece);
                (header.len as usize).checked_sub(bytes.len())?
            }
        };
        self.wire.counters.count_copy(piece.len());
        if left > 0 {
            return Some(());
        }
        self.inflows -= 1;
        match inflow.take()? {
            Inflow::Placed { receive, .. } => self.complete(receive),
            Inflow::Gathered { header, bytes } if header.kind == Kind::ACTIVE => {
                self.heed(source);
                self.queue_active(source, header, bytes)?;
            }
            Inflow::Gathered { header, bytes } => {
                let message = self.account_for(source, bytes);
                self.arrive(
                    Envelope {
                        peer: source,
                        context: header.context,
                        tag: header.tag,
                    },
                    message,
                );
            }
        }
        Some(())
    }
}
