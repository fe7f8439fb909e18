//! The `send` mapping: SEND into buffers that the peer has posted, with credits.
//!
//! No SEND ever finds the receive queue empty, which iWARP would take for a fatal error.

use verbs::Access;

use super::window::Window;
use crate::base::{Lent, Result, WorldRank};
use crate::mapping::packet::{Frame, Header, Kind, Packet};
use crate::mapping::plan::{SPARE_RECEIVES, Scheme};
use crate::path::{Arrival, Paths, Registered};

/// Used buffers are posted again this many at a time.
const BATCH: u32 = SPARE_RECEIVES as u32 / 2;
const FRAME: usize = size_of::<Frame>();

/// The buffers for one peer's packets. Its window counts packets.
pub struct Credits {
    peer: WorldRank,
    window: Window,
    credits: u32,
    buffers: Registered,
    slots: u32,
    stride: usize,
    /// Buffers fill in turn. This is the first of the `used` that have not been posted again.
    first_used: u32,
    used: u32,
}

impl Credits {
    pub fn new(paths: &mut Paths, peer: WorldRank, scheme: &Scheme) -> Result<Self> {
        let (slots, stride) = (
            scheme.queues.receives,
            (FRAME + scheme.packet).next_multiple_of(64),
        );
        Ok(Self {
            peer,
            window: Window::default(),
            credits: scheme.window as u32,
            buffers: paths.allocate(peer.into(), slots * stride, Access::LOCAL_WRITE)?,
            slots: slots as u32,
            stride,
            first_used: 0,
            used: 0,
        })
    }

    /// Readies a new queue pair.
    pub fn prepare(&mut self, paths: &mut Paths) {
        let memory = Some((self.buffers, self.stride));
        paths.poster(self.peer).post_receives(memory, 0..self.slots);
    }

    #[inline(always)]
    pub fn post(&mut self, paths: &mut Paths, header: Header, payload: [Lent<'_>; 2]) -> bool {
        // The last credit is kept for a nudge.
        self.window.outstanding() + 1 < self.credits && self.send(paths, header, payload)
    }

    /// The packet that has arrived, unless it is one of the mapping's own.
    #[inline]
    pub fn on_arrival(&mut self, paths: &mut Paths, arrival: Arrival) -> Option<Packet> {
        let Some(len) = arrival.len.checked_sub(FRAME) else {
            paths.lose(self.peer, "it sent a packet with no header");
            return None;
        };
        let buffer = self
            .buffers
            .slice(arrival.slot as usize * self.stride, self.stride);
        let Frame {
            header, consumed, ..
        } = buffer.read(0);
        self.window.acknowledge(consumed);
        if let Kind::CREDIT | Kind::WAKE = header.kind {
            self.recycle(paths, header.kind == Kind::WAKE);
            return None;
        }
        Some(Packet {
            source: self.peer,
            header,
            payload: buffer.slice(FRAME, len).bytes().into(),
        })
    }

    #[inline(never)]
    pub fn release(&mut self, paths: &mut Paths) {
        self.recycle(paths, true);
    }

    /// Returns credits if that is due, and says whether nothing is left to return.
    #[inline]
    pub fn report(&mut self, paths: &mut Paths) -> bool {
        self.window.unreported() <= self.credits / 2 || self.signal(paths, Kind::CREDIT)
    }

    pub fn nudge(&mut self, paths: &mut Paths) -> bool {
        // With no credit at all, the last packet was a nudge.
        self.window.outstanding() >= self.credits || self.signal(paths, Kind::WAKE)
    }

    /// Sends one of the mapping's own packets, if there is room.
    #[inline(never)]
    pub fn signal(&mut self, paths: &mut Paths, kind: Kind) -> bool {
        self.send(paths, Header::new(kind, 0), [Lent::EMPTY; 2])
    }

    #[inline(always)]
    fn send(&mut self, paths: &mut Paths, header: Header, [prefix, body]: [Lent<'_>; 2]) -> bool {
        let Some(mut poster) = paths.poster_with_room(self.peer) else {
            return false;
        };
        self.window.send((header.kind != Kind::CREDIT).into());
        let frame = Frame {
            header,
            len: (prefix.len() + body.len()) as u32,
            consumed: self.window.report(),
        };
        let parts = [bytemuck::bytes_of(&frame).into(), prefix, body];
        poster.send(parts, None, header.kind == Kind::WAKE);
        true
    }

    #[inline]
    fn recycle(&mut self, paths: &mut Paths, took_credit: bool) {
        self.used += 1;
        if self.used == BATCH {
            let (memory, first) = (Some((self.buffers, self.stride)), self.first_used);
            paths
                .poster(self.peer)
                .post_receives(memory, first..first + BATCH);
            (self.first_used, self.used) = ((first + BATCH) % self.slots, 0);
        }
        self.window.consume(took_credit.into());
        if !self.report(paths) {
            paths.note_pending(self.peer);
        }
    }
}
