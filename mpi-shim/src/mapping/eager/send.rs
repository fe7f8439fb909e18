//! The `send` mapping: SEND into buffers that the peer has posted, with credits.
//!
//! No SEND ever finds the receive queue empty, which iWARP would take for a fatal error.

use verbs::Access;

use super::{Carrier, Flow, Payload, Ring};
use crate::engine::wire::{Packets, Target, Wire};
use crate::engine::{Result, WorldRank};
use crate::mapping::packet::Frame;
use crate::mapping::{Header, Kind, Packet, Plan};

/// Used buffers are posted again this many at a time.
const BATCH: u32 = 4;
/// Buffers beyond the window: those that wait for their batch, the one being read, and three for
/// packets that take no credit. Each of those reports over half a window or is a connection's first.
pub const SPARE: usize = BATCH as usize + 4;

/// Counts packets.
#[derive(Default)]
struct Lane {
    flow: Flow,
    /// Buffers fill in turn. This is the first of the `used` that have not been posted again.
    first_used: u32,
    used: u32,
    buffers: Option<Packets>,
}

pub struct Credits {
    lanes: Vec<Lane>,
    window: u32,
    slots: u32,
    stride: usize,
}

impl Credits {
    pub fn new(plan: &Plan) -> Self {
        Self {
            lanes: (0..plan.ranks).map(|_| Lane::default()).collect(),
            window: plan.window as u32,
            slots: plan.receives_per_link as u32,
            stride: (size_of::<Frame>() + plan.packet).next_multiple_of(64),
        }
    }

    /// Sends one of the mapping's own packets.
    fn signal(&mut self, wire: &mut Wire, peer: usize, kind: Kind) {
        let frame = Frame {
            header: Header::new(kind, 0),
            len: 0,
            consumed: self.lanes[peer].flow.report(),
        };
        let target = Target::Send {
            solicited: kind == Kind::WAKE,
        };
        wire.post_copy(
            peer,
            target,
            [bytemuck::bytes_of(&frame)],
            size_of::<Frame>(),
        );
    }

    #[inline]
    fn recycle(&mut self, wire: &mut Wire, peer: usize, took_credit: bool) {
        let lane = &mut self.lanes[peer];
        lane.used += 1;
        if lane.used == BATCH {
            let memory = lane.buffers.as_ref().map(|buffers| (buffers, self.stride));
            // SAFETY: the buffers have been read, and the lanes outlive the queue pairs.
            unsafe { wire.post_receives(peer, memory, lane.first_used..lane.first_used + BATCH) };
            (lane.first_used, lane.used) = ((lane.first_used + BATCH) % self.slots, 0);
        }
        lane.flow.consumed = lane.flow.consumed.wrapping_add(took_credit.into());
        if !self.report(wire, peer) {
            wire.list(peer);
        }
    }
}

impl Carrier for Credits {
    #[inline(never)]
    fn post(&mut self, wire: &mut Wire, peer: usize, header: Header, payload: Payload<'_>) -> bool {
        let flow = &mut self.lanes[peer].flow;
        // The last credit is kept for a nudge.
        if flow.outstanding() + 1 >= self.window || !wire.has_room(peer) {
            return false;
        }
        flow.sent = flow.sent.wrapping_add(1);
        let frame = Frame {
            header,
            len: payload.len() as u32,
            consumed: flow.report(),
        };
        let parts = [bytemuck::bytes_of(&frame), payload.prefix, payload.body];
        if wire.post_copy(
            peer,
            Target::Send { solicited: false },
            parts,
            size_of::<Frame>() + payload.len(),
        ) {
            wire.counters.count_copy(payload.body.len());
        }
        true
    }

    #[inline(never)]
    fn next(&mut self, wire: &mut Wire) -> Option<Packet> {
        loop {
            let arrival = wire.arrivals.pop_front()?;
            let (peer, len) = (arrival.link, arrival.len.checked_sub(size_of::<Frame>()));
            let lane = &mut self.lanes[peer];
            let Some((buffers, len)) = lane.buffers.as_ref().zip(len) else {
                wire.lose(peer, "it sent a packet with no header");
                return None;
            };
            let start = buffers
                .start()
                .wrapping_add(arrival.slot as usize * self.stride);
            // SAFETY: the device has filled that much of the buffer, which is aligned.
            let Frame {
                header, consumed, ..
            } = unsafe { start.cast::<Frame>().read() };
            lane.flow.acknowledge(consumed);
            if !wire.links[peer].queue.is_open() {
                wire.hear(peer);
            }
            if header.kind != Kind::CREDIT && header.kind != Kind::WAKE {
                let start = start.wrapping_add(size_of::<Frame>());
                return Some(Packet {
                    source: WorldRank(peer as u32),
                    header,
                    start,
                    len,
                });
            }
            self.recycle(wire, peer, header.kind == Kind::WAKE);
        }
    }

    #[inline(never)]
    fn release(&mut self, wire: &mut Wire, packet: &Packet) {
        self.recycle(wire, packet.source.index(), true);
    }

    #[inline]
    fn report(&mut self, wire: &mut Wire, peer: usize) -> bool {
        if self.lanes[peer].flow.unreported() > self.window / 2 {
            if !wire.has_room(peer) {
                return false;
            }
            self.signal(wire, peer, Kind::CREDIT);
        }
        true
    }

    fn nudge(&mut self, wire: &mut Wire, peer: usize) -> bool {
        let flow = &mut self.lanes[peer].flow;
        // With no credit at all, the last packet was a nudge.
        if flow.outstanding() < self.window {
            if !wire.has_room(peer) {
                return false;
            }
            flow.sent = flow.sent.wrapping_add(1);
            self.signal(wire, peer, Kind::WAKE);
        }
        true
    }

    fn prepare(&mut self, wire: &mut Wire, peer: usize) -> Result<Ring> {
        let buffers = match &mut self.lanes[peer].buffers {
            Some(buffers) => buffers,
            none => {
                none.insert(wire.allocate(self.slots as usize * self.stride, Access::LOCAL_WRITE)?)
            }
        };
        // SAFETY: no other queue pair has the buffers, and the lanes outlive the queue pairs.
        unsafe { wire.post_receives(peer, Some((buffers, self.stride)), 0..self.slots) };
        Ok(Ring::default())
    }

    fn speak_first(&mut self, wire: &mut Wire, peer: usize) {
        self.signal(wire, peer, Kind::CREDIT);
    }
}
