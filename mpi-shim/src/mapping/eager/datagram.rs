//! The `datagram` mapping: a reliable protocol over one UD queue pair.
//!
//! Packets are numbered and acknowledged cumulatively. A receiver drops what comes out of turn and
//! asks for everything after the gap. A sender that hears nothing repeats only its oldest packet,
//! since a silent peer is more often busy than deaf. A peer costs a few words and an address handle.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use verbs::{Access, AddressHandle, QpAddress};

use super::{Carrier, Flow, Payload};
use crate::engine::wire::{Bounce, Finish, Packets, Target, Wire};
use crate::engine::{Result, WorldRank};
use crate::mapping::packet::Frame;
use crate::mapping::{Header, Kind, Packet};

/// The routing header, before each datagram in its buffer.
const GRH: usize = 40;
/// How long an acknowledgement waits for a packet to ride on.
const ACK_DELAY: Duration = Duration::from_micros(200);
/// The first timeout, which doubles up to `BACKOFF` times.
const TIMEOUT: Duration = Duration::from_millis(4);
const BACKOFF: u8 = 7;
/// Used buffers are posted again this many at a time.
const BATCH: usize = 8;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Label {
    frame: Frame,
    job: u32,
    source: WorldRank,
    sequence: u32,
    /// Not zero once the packet has timed out.
    overdue: u32,
}

/// Counts packets.
#[derive(Default)]
struct Lane {
    flow: Flow,
    handle: Option<AddressHandle>,
    /// The outstanding packets and their lengths, oldest first.
    copies: VecDeque<(Bounce, usize)>,
    /// When the timers were first seen to be needed; the fast path reads no clock.
    unacknowledged_since: Option<Instant>,
    unreported_since: Option<Instant>,
    timeouts: u8,
    /// Whether the gap after `flow.consumed` has been reported.
    complained: bool,
    /// Whether it is in [`Datagram::timed`].
    timed: bool,
}

pub struct Datagram {
    lanes: Vec<Lane>,
    /// The peers with something unacknowledged in either direction.
    timed: Vec<usize>,
    /// This rank's address, and then every rank's.
    pub address: QpAddress,
    pub addresses: Vec<QpAddress>,
    window: u32,
    buffers: Packets,
    stride: usize,
    used: Vec<u32>,
    /// The buffer of the packet that is out, and whether that had timed out.
    current: (u32, bool),
}

impl Datagram {
    /// The bytes of each datagram that are not payload.
    pub const OVERHEAD: usize = size_of::<Label>();

    pub fn new(wire: &mut Wire) -> Result<Self> {
        let plan = wire.plan;
        let stride = (GRH + Self::OVERHEAD + plan.packet).next_multiple_of(64);
        let buffers = wire.allocate(plan.datagram_receives * stride, Access::LOCAL_WRITE)?;
        let address = wire.open_datagram(plan.datagram_receives)?;
        // SAFETY: the buffers are new, and outlive the queue pair.
        unsafe {
            wire.post_receives(
                wire.datagram_link(),
                Some((&buffers, stride)),
                0..plan.datagram_receives as u32,
            )
        };
        Ok(Self {
            lanes: (0..plan.ranks).map(|_| Lane::default()).collect(),
            timed: Vec::new(),
            address,
            addresses: Vec::new(),
            window: plan.window as u32,
            buffers,
            stride,
            used: Vec::with_capacity(BATCH),
            current: (0, false),
        })
    }

    /// Whether a datagram can leave for `peer` now.
    fn can_reach(&mut self, wire: &mut Wire, peer: usize) -> bool {
        if self.lanes[peer].handle.is_none() {
            match wire.domain.pd.create_address_handle(&self.addresses[peer]) {
                Ok(handle) => self.lanes[peer].handle = Some(handle),
                Err(error) => wire.fail(error.into()),
            }
        }
        wire.has_room(wire.datagram_link())
    }

    fn label(&mut self, wire: &Wire, peer: usize, header: Header, len: usize) -> Label {
        let lane = &mut self.lanes[peer];
        lane.unreported_since = None;
        let frame = Frame {
            header,
            len: len as u32,
            consumed: lane.flow.report(),
        };
        Label {
            frame,
            job: wire.connections.job,
            source: wire.rank,
            sequence: lane.flow.sent,
            overdue: 0,
        }
    }

    /// Sends one of the mapping's own packets, which are not numbered.
    fn signal(&mut self, wire: &mut Wire, peer: usize, kind: Kind) -> bool {
        if !self.can_reach(wire, peer) {
            return false;
        }
        let label = self.label(wire, peer, Header::new(kind, 0), 0);
        if let Some(to) = &self.lanes[peer].handle {
            let target = Target::Datagram {
                to,
                solicited: kind == Kind::WAKE,
            };
            wire.post_copy(
                wire.datagram_link(),
                target,
                [bytemuck::bytes_of(&label)],
                Self::OVERHEAD,
            );
        }
        true
    }

    /// Sends one of the outstanding packets, if there is room.
    fn transmit(&self, wire: &mut Wire, peer: usize, index: usize, solicited: bool) -> bool {
        let (lane, link) = (&self.lanes[peer], wire.datagram_link());
        let Some(to) = lane.handle.as_ref().filter(|_| wire.has_room(link)) else {
            return false;
        };
        let (copy, len) = lane.copies[index];
        // SAFETY: a copy goes back through the send queue, behind every request that names it.
        unsafe { wire.post_bounce(link, Target::Datagram { to, solicited }, copy, len) };
        true
    }

    fn start_timers(&mut self, wire: &mut Wire, peer: usize) {
        if !std::mem::replace(&mut self.lanes[peer].timed, true) {
            self.timed.push(peer);
            wire.chores = true;
        }
    }

    fn acknowledge(&mut self, wire: &mut Wire, peer: usize, consumed: u32) {
        let (lane, link) = (&mut self.lanes[peer], wire.datagram_link());
        for (copy, _) in lane
            .copies
            .drain(..lane.flow.acknowledge(consumed) as usize)
        {
            wire.links[link].queue.then(Finish::Return(copy));
            (lane.unacknowledged_since, lane.timeouts) = (None, 0);
            wire.activity += 1;
        }
    }

    /// Says whether the packet is the next from its sender, and answers it if it is not.
    fn admit(&mut self, wire: &mut Wire, label: &Label) -> bool {
        let peer = label.source.index();
        self.acknowledge(wire, peer, label.frame.consumed);
        let lane = &mut self.lanes[peer];
        match (
            label.frame.header.kind,
            label.sequence.wrapping_sub(lane.flow.consumed) as i32,
        ) {
            (Kind::RESEND, _) if label.frame.consumed == lane.flow.acknowledged => {
                let count = (0..lane.copies.len())
                    .take_while(|&index| self.transmit(wire, peer, index, false))
                    .count();
                wire.counters.retransmissions += count as u64;
            }
            (Kind::CREDIT | Kind::WAKE | Kind::RESEND, _) => {}
            (_, 0) => return true,
            (_, ..0) => _ = self.signal(wire, peer, Kind::CREDIT),
            _ if lane.complained => {}
            _ => self.lanes[peer].complained = self.signal(wire, peer, Kind::RESEND),
        }
        false
    }

    fn recycle(&mut self, wire: &mut Wire, slot: u32) {
        self.used.push(slot);
        if self.used.len() == BATCH {
            // SAFETY: the buffers have been read, and outlive the queue pair.
            unsafe {
                wire.post_receives(
                    wire.datagram_link(),
                    Some((&self.buffers, self.stride)),
                    self.used.drain(..),
                )
            };
        }
    }

    fn time_out(&mut self, wire: &mut Wire, peer: usize, now: Instant) {
        let lane = &mut self.lanes[peer];
        (lane.unacknowledged_since, lane.timeouts) = (Some(now), BACKOFF.min(lane.timeouts + 1));
        // SAFETY: the copy starts with a label. An earlier SEND that reads it now may see either value.
        unsafe { (&raw mut (*lane.copies[0].0.start.cast::<Label>()).overdue).write_volatile(1) };
        wire.counters.retransmissions += u64::from(self.transmit(wire, peer, 0, true));
    }
}

impl Carrier for Datagram {
    #[inline(never)]
    fn post(&mut self, wire: &mut Wire, peer: usize, header: Header, payload: Payload<'_>) -> bool {
        if peer == wire.rank.index()
            || self.lanes[peer].flow.outstanding() >= self.window
            || !self.can_reach(wire, peer)
        {
            return false;
        }
        let label = self.label(wire, peer, header, payload.len());
        let Some(copy) = wire.stage(&[bytemuck::bytes_of(&label), payload.prefix, payload.body])
        else {
            return false;
        };
        wire.counters.count_copy(payload.body.len());
        let lane = &mut self.lanes[peer];
        lane.flow.sent = lane.flow.sent.wrapping_add(1);
        lane.copies
            .push_back((copy, Self::OVERHEAD + payload.len()));
        self.transmit(wire, peer, self.lanes[peer].copies.len() - 1, false);
        self.start_timers(wire, peer);
        true
    }

    #[inline(never)]
    fn next(&mut self, wire: &mut Wire) -> Option<Packet> {
        loop {
            let arrival = wire.arrivals.pop_front()?;
            let start = self
                .buffers
                .start()
                .wrapping_add(arrival.slot as usize * self.stride + GRH);
            // SAFETY: the buffer is ours again, and is aligned and long enough whatever came.
            let label = unsafe { start.cast::<Label>().read() };
            let len = label.frame.len as usize;
            // Anyone may send to a datagram queue pair.
            let is_ours = arrival.len == GRH + Self::OVERHEAD + len
                && label.job == wire.connections.job
                && label.source.index() < self.addresses.len();
            if is_ours && self.admit(wire, &label) {
                self.current = (arrival.slot, label.overdue != 0);
                let start = start.wrapping_add(Self::OVERHEAD);
                return Some(Packet {
                    source: label.source,
                    header: label.frame.header,
                    start,
                    len,
                });
            }
            self.recycle(wire, arrival.slot);
        }
    }

    #[inline(never)]
    fn release(&mut self, wire: &mut Wire, packet: &Packet) {
        let (peer, (slot, overdue)) = (packet.source.index(), self.current);
        self.recycle(wire, slot);
        let lane = &mut self.lanes[peer];
        (lane.flow.consumed, lane.complained) = (lane.flow.consumed.wrapping_add(1), false);
        if overdue {
            // Its first copy was lost, so those behind it were dropped too.
            self.signal(wire, peer, Kind::RESEND);
        } else if lane.flow.unreported() >= self.window / 2 {
            self.signal(wire, peer, Kind::CREDIT);
        }
        self.start_timers(wire, peer);
    }

    /// A report that found no room goes with the timer.
    fn report(&mut self, _: &mut Wire, _: usize) -> bool {
        true
    }

    fn nudge(&mut self, wire: &mut Wire, peer: usize) -> bool {
        self.signal(wire, peer, Kind::WAKE)
    }

    fn before_sleep(&mut self, wire: &mut Wire) {
        for index in 0..self.timed.len() {
            if self.lanes[self.timed[index]].flow.unreported() > 0 {
                self.signal(wire, self.timed[index], Kind::CREDIT);
            }
        }
    }

    fn tend(&mut self, wire: &mut Wire, now: Instant) {
        let mut timed = std::mem::take(&mut self.timed);
        timed.retain(|&peer| {
            let age = |since: &mut Option<Instant>| now.duration_since(*since.get_or_insert(now));
            let lane = &mut self.lanes[peer];
            if lane.flow.unreported() > 0 && age(&mut lane.unreported_since) >= ACK_DELAY {
                self.signal(wire, peer, Kind::CREDIT);
            }
            let lane = &mut self.lanes[peer];
            if !lane.copies.is_empty()
                && age(&mut lane.unacknowledged_since) >= TIMEOUT * (1 << lane.timeouts)
            {
                self.time_out(wire, peer, now);
            }
            let lane = &mut self.lanes[peer];
            lane.timed = lane.flow.unreported() > 0 || !lane.copies.is_empty();
            lane.timed
        });
        self.timed = timed;
    }

    fn has_timers(&self) -> bool {
        !self.timed.is_empty()
    }
}
