//! The `send` mapping: SEND into buffers that the peer has posted, with credits.
//!
//! Where each connection has its own buffers, no SEND ever finds the receive queue empty, which iWARP
//! would take for a fatal error. Where they share a queue, the device repeats such a SEND, and the
//! credits only keep one peer from taking all of it.

use super::pool::Pool;
use super::window::Window;
use crate::base::{Lent, WorldRank};
use crate::mapping::packet::{Frame, Header, Kind, Packet};
use crate::mapping::plan::Scheme;
use crate::path::{Arrival, Paths};

const FRAME: usize = size_of::<Frame>();

/// The exchange with one peer. Its window counts packets.
pub struct Credits {
    peer: WorldRank,
    window: Window,
    credits: u32,
    /// The place in the rank's list of the pool that takes the peer's packets.
    pub pool: usize,
    /// The slot of the packet that is out.
    current: u32,
}

impl Credits {
    pub fn new(peer: WorldRank, scheme: &Scheme, pool: usize) -> Self {
        Self {
            peer,
            window: Window::default(),
            credits: scheme.window as u32,
            pool,
            current: 0,
        }
    }

    #[inline(always)]
    pub fn post(&mut self, paths: &mut Paths, header: Header, payload: [Lent<'_>; 2]) -> bool {
        // The last credit is kept for a nudge.
        self.window.outstanding() + 1 < self.credits && self.send(paths, header, payload)
    }

    /// The packet that has arrived, unless it is one of the mapping's own.
    #[inline]
    pub fn on_arrival(
        &mut self,
        paths: &mut Paths,
        pools: &mut [Pool],
        arrival: Arrival,
    ) -> Option<Packet> {
        let Some(len) = arrival.len.checked_sub(FRAME) else {
            paths.lose(self.peer, "it sent a packet with no header");
            return None;
        };
        let buffer = pools[self.pool].buffer(arrival.slot);
        self.current = arrival.slot;
        let Frame {
            header, consumed, ..
        } = buffer.read(0);
        self.window.acknowledge(consumed);
        if let Kind::CREDIT | Kind::WAKE = header.kind {
            self.recycle(paths, pools, header.kind == Kind::WAKE);
            return None;
        }
        Some(Packet {
            source: self.peer,
            header,
            payload: buffer.slice(FRAME, len).bytes().into(),
        })
    }

    #[inline(never)]
    pub fn release(&mut self, paths: &mut Paths, pools: &mut [Pool]) {
        self.recycle(paths, pools, true);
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
        let len = prefix.len() + body.len();
        let Some(mut poster) = paths.poster_for(self.peer, FRAME + len) else {
            return false;
        };
        self.window.send((header.kind != Kind::CREDIT).into());
        let frame = Frame {
            header,
            len: len as u32,
            consumed: self.window.report(),
        };
        let parts = [bytemuck::bytes_of(&frame).into(), prefix, body];
        poster.send(parts, None, header.kind == Kind::WAKE);
        true
    }

    #[inline]
    fn recycle(&mut self, paths: &mut Paths, pools: &mut [Pool], took_credit: bool) {
        pools[self.pool].recycle(paths, self.current);
        self.window.consume(took_credit.into());
        if !self.report(paths) {
            paths.note_pending(self.peer);
        }
    }
}
