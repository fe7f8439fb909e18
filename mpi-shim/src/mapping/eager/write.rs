//! The `write` mapping: RDMA WRITE into a ring that the peer polls.
//!
//! A device promises only that a WRITE's last word lands last. So the ring fills downwards, and the
//! receiver always knows where the next packet ends. That word is a stamp: the packet's position
//! plus a random salt, which the bytes of an earlier lap match by a chance of 2⁻⁶¹. Nothing
//! is ever cleared, and a packet of up to 32 bytes is one cache line.
//!
//! ```text
//! | slack for a packet that crosses the bottom | ... | payload, padding, frame, stamp | ... | control |
//! ```

use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicU64, Ordering, fence};

use verbs::Access;

use super::{Carrier, Flow, Laps, Payload};
use crate::engine::wire::{Packets, Target, Wire};
use crate::engine::{RemoteAddress, Result, WorldRank, copy_bytes, populate, random};
use crate::mapping::packet::Frame;
use crate::mapping::{Header, Kind, Packet, Plan};

const LINE: usize = 64;
/// A frame and a stamp.
type Tail = [u64; 4];
const TAIL: usize = size_of::<Tail>();
/// The most payload in a packet of one line.
pub const LINE_PAYLOAD: usize = LINE - TAIL;
/// Packets up to this size are put together on the stack, and posted inline if the device allows.
const SHORT: usize = 1024;
/// Offsets from the ring's top of the words that the peer writes: how many bytes it has consumed,
const CONSUMED: usize = 2 * LINE;
/// and how often it has asked to be woken.
const NOTICE: usize = CONSUMED + 8;
/// Receives for the SENDs that wake a sleeper.
pub const WAKES: usize = 8;
/// With more ranks, rings take their memory as they are used.
const POPULATED_UP_TO: usize = 16;

/// The bytes that a packet takes in the ring.
#[inline]
fn footprint(len: usize) -> usize {
    (len + TAIL + LINE - 1) & !(LINE - 1)
}

/// What a peer needs to write into a ring.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Ring {
    top: RemoteAddress,
    first_stamp: u64,
}

/// Random, but neither near a small integer nor ever zero, as stamps grow by whole lines.
fn first_stamp() -> u64 {
    random() & !(0b11 << 61) | 1 << 62 | 1
}

/// The rings of one pair of ranks. Counts bytes.
struct Lane {
    peer: usize,
    /// What laps skip counts as reported at once.
    flow: Flow,
    /// How much may be left unreported.
    allowance: u32,
    /// The end of this side's ring, and of the peer's.
    top: *mut u8,
    remote_top: RemoteAddress,
    /// The stamps of the next packet in, and of the next out.
    expected: u64,
    stamp: u64,
    /// The last of the peer's notices that has been answered.
    answered: u64,
    notices: u64,
    /// Whether the peer has been asked for a wake that has not come.
    asked: bool,
    memory: Packets,
}

impl Lane {
    #[inline]
    fn word(&self, from_top: isize) -> u64 {
        // SAFETY: callers name an aligned word of the lane's memory. Acquire: whoever sees a stamp
        // sees its packet.
        unsafe { AtomicU64::from_ptr(self.top.offset(from_top).cast()) }.load(Ordering::Acquire)
    }

    /// How far below the top the next packet ends, if it has come.
    #[inline]
    fn peek(&self, laps: Laps) -> Option<usize> {
        let depth = laps.depth(self.flow.consumed) as usize;
        (self.word(-8 - depth as isize) == self.expected).then_some(depth)
    }

    /// Reads how much the peer has consumed, and says whether `size` more bytes then fit.
    #[cold]
    fn find_room(&mut self, laps: Laps, size: u32) -> bool {
        // A packet that waits here may tell this rank to stop, so it is read before more is sent.
        if self.peek(laps).is_none() {
            self.flow.acknowledge(self.word(CONSUMED as isize) as u32);
        }
        self.flow.outstanding() + size <= laps.full
    }

    #[inline(always)]
    fn is_report_due(&self) -> bool {
        self.flow.unreported() >= self.allowance
    }

    /// The count to tell the peer.
    #[inline(always)]
    fn report(&mut self) -> u32 {
        self.allowance = u32::MAX;
        self.flow.report()
    }

    /// Follows each WRITE that the peer may be waiting for.
    #[inline(always)]
    fn wake_if_asked(&mut self, wire: &mut Wire) {
        if self.word(NOTICE as isize) != self.answered && !self.wake(wire) {
            wire.list(self.peer);
        }
    }

    #[cold]
    fn wake(&mut self, wire: &mut Wire) -> bool {
        let has_room = wire.has_room(self.peer);
        if has_room {
            self.answered = self.word(NOTICE as isize);
            wire.post_wake(self.peer);
        }
        has_room
    }
}

pub struct Rings {
    /// In the order of connection, so that polling looks only at peers that have connected.
    lanes: Vec<Lane>,
    /// Each rank's place in `lanes`, or a number beyond it.
    places: Vec<u32>,
    /// The lane to look at first.
    cursor: usize,
    laps: Laps,
    packet: usize,
}

impl Rings {
    pub fn new(plan: &Plan) -> Self {
        Self {
            lanes: Vec::new(),
            places: vec![u32::MAX; plan.ranks],
            cursor: 0,
            laps: plan.laps,
            packet: plan.packet,
        }
    }

    #[inline]
    fn lane(&mut self, peer: usize) -> Option<&mut Lane> {
        self.lanes.get_mut(self.places[peer] as usize)
    }

    #[cold]
    fn take_wakes(&mut self, wire: &mut Wire) {
        while let Some(arrival) = wire.arrivals.pop_front() {
            // SAFETY: the receive names no memory.
            unsafe { wire.post_receives(arrival.link, None, 0..1) };
            if let Some(lane) = self.lane(arrival.link) {
                lane.asked = false;
            }
        }
    }

    /// Takes room in `peer`'s ring for a packet of `len` bytes, if there is any. Returns the lane,
    /// where the packet goes, and its last words.
    #[inline(always)]
    fn reserve(
        &mut self,
        wire: &mut Wire,
        peer: usize,
        header: Header,
        len: usize,
    ) -> Option<(&mut Lane, RemoteAddress, Tail)> {
        let (laps, size) = (self.laps, footprint(len) as u32);
        let lane = self.lane(peer)?;
        if (lane.flow.outstanding() + size > laps.full && !lane.find_room(laps, size))
            || !wire.has_room(peer)
        {
            return None;
        }
        let depth = laps.depth(lane.flow.sent) + size;
        let to = lane.remote_top.offset(u64::from(depth).wrapping_neg());
        let frame = Frame {
            header,
            len: len as u32,
            consumed: lane.report(),
        };
        let [first, second, third] = bytemuck::cast(frame);
        let tail = [first, second, third, lane.stamp];
        let step = size + laps.skip(lane.flow.sent, size, header.len);
        lane.flow.sent = lane.flow.sent.wrapping_add(step);
        lane.stamp = lane.stamp.wrapping_add(step.into());
        Some((lane, to, tail))
    }

    /// As [`Carrier::post`], in fewer steps, for at most [`LINE_PAYLOAD`] bytes.
    #[inline(always)]
    pub fn post_line(
        &mut self,
        wire: &mut Wire,
        peer: usize,
        header: Header,
        bytes: &[u8],
    ) -> bool {
        assert!(bytes.len() <= LINE_PAYLOAD);
        let Some((lane, to, tail)) = self.reserve(wire, peer, header, bytes.len()) else {
            return false;
        };
        let mut line = [Tail::default(), tail];
        // SAFETY: the bytes fit before the tail.
        unsafe { copy_bytes(line.as_mut_ptr().cast(), bytes) };
        wire.post_copy(peer, Target::Write(to), [bytemuck::bytes_of(&line)], LINE);
        lane.wake_if_asked(wire);
        true
    }

    /// As [`Carrier::next`], with up to `looks` looks. A packet that is not released comes again.
    #[inline(always)]
    pub fn watch(&mut self, wire: &mut Wire, looks: usize) -> Option<Packet> {
        let mut cursor = self.cursor;
        for _ in 0..looks {
            cursor = if cursor + 1 < self.lanes.len() {
                cursor + 1
            } else {
                0
            };
            let lane = self.lanes.get_mut(cursor)?;
            let Some(depth) = lane.peek(self.laps) else {
                continue;
            };
            let end = lane.top.wrapping_sub(depth);
            // SAFETY: the stamp shows that the frame before it has landed.
            let Frame {
                header,
                len,
                consumed,
            } = unsafe { end.sub(TAIL).cast::<Frame>().read() };
            let len = len as usize;
            if len > self.packet {
                wire.lose(lane.peer, "it wrote an oversized packet");
                return None;
            }
            lane.flow.acknowledge(consumed);
            self.cursor = cursor;
            return Some(Packet {
                source: WorldRank(lane.peer as u32),
                header,
                start: end.wrapping_sub(footprint(len)),
                len,
            });
        }
        None
    }
}

/// Posts a packet whose room has been reserved.
#[inline]
fn write(
    wire: &mut Wire,
    peer: usize,
    to: RemoteAddress,
    payload: Payload<'_>,
    tail: Tail,
    continues: bool,
) {
    let (Payload { prefix, body, .. }, size) = (payload, footprint(payload.len()));
    if size <= SHORT.min(wire.links[peer].queue.inline) {
        let mut packet = MaybeUninit::<[Tail; SHORT / TAIL]>::uninit();
        let start = packet.as_mut_ptr().cast::<u8>();
        // SAFETY: the packet has room for `size` bytes, and these writes cover them all: the padding
        // is less than a line, and lies just before the tail.
        let packet = unsafe {
            let padding = (size - TAIL).saturating_sub(LINE);
            start.add(padding).write_bytes(0, LINE);
            copy_bytes(start, prefix);
            copy_bytes(start.add(prefix.len()), body);
            start.add(size - TAIL).cast::<Tail>().write(tail);
            std::slice::from_raw_parts(start, size)
        };
        wire.post_copy(peer, Target::Write(to), [packet], size);
        return;
    }
    let padded = [Tail::default(), Tail::default(), tail];
    let padded = bytemuck::bytes_of(&padded);
    let trailer = &padded[padded.len() - (size - payload.len())..];
    // SAFETY: a payload that may be lent stays valid while the link is lending.
    let is_lent =
        payload.may_lend && unsafe { wire.write_in_place(peer, to, body, trailer, continues) };
    if !is_lent && wire.post_copy(peer, Target::Write(to), [prefix, body, trailer], size) {
        wire.counters.count_copy(body.len());
    }
}

impl Carrier for Rings {
    #[inline(never)]
    fn post(&mut self, wire: &mut Wire, peer: usize, header: Header, payload: Payload<'_>) -> bool {
        let Some((lane, to, tail)) = self.reserve(wire, peer, header, payload.len()) else {
            return false;
        };
        write(wire, peer, to, payload, tail, header.kind == Kind::MORE);
        lane.wake_if_asked(wire);
        true
    }

    #[inline(always)]
    fn next(&mut self, wire: &mut Wire) -> Option<Packet> {
        if !wire.arrivals.is_empty() {
            self.take_wakes(wire);
        }
        self.watch(wire, self.lanes.len())
    }

    #[inline(always)]
    fn release(&mut self, wire: &mut Wire, packet: &Packet) {
        let (lane, size) = (&mut self.lanes[self.cursor], footprint(packet.len) as u32);
        let skip = self.laps.skip(lane.flow.consumed, size, packet.header.len);
        lane.flow.consumed = lane.flow.consumed.wrapping_add(size + skip);
        lane.flow.reported = lane.flow.reported.wrapping_add(skip);
        lane.expected = lane.expected.wrapping_add((size + skip).into());
        lane.allowance = lane.allowance.min(self.laps.allowance(packet.header.len));
        if lane.is_report_due() && !self.report(wire, packet.source.index()) {
            wire.list(packet.source.index());
        }
    }

    fn report(&mut self, wire: &mut Wire, peer: usize) -> bool {
        let Some(lane) = self.lane(peer) else {
            return true;
        };
        if lane.is_report_due() {
            if !wire.has_room(peer) {
                return false;
            }
            let (word, to) = (
                u64::from(lane.report()),
                lane.remote_top.offset(CONSUMED as u64),
            );
            wire.post_copy(peer, Target::Write(to), [&word.to_ne_bytes()], 8);
        }
        lane.word(NOTICE as isize) == lane.answered || lane.wake(wire)
    }

    fn nudge(&mut self, wire: &mut Wire, peer: usize) -> bool {
        self.lane(peer).is_some_and(|lane| lane.wake(wire))
    }

    fn prepare(&mut self, wire: &mut Wire, peer: usize) -> Result<Ring> {
        // SAFETY: the receives name no memory.
        unsafe { wire.post_receives(peer, None, 0..WAKES as u32) };
        let height = footprint(self.packet) + self.laps.full as usize;
        if self.lane(peer).is_none() {
            let memory = wire.allocate(
                height + 4 * LINE,
                Access::LOCAL_WRITE | Access::REMOTE_WRITE,
            )?;
            if wire.plan.ranks <= POPULATED_UP_TO {
                populate(std::ptr::slice_from_raw_parts_mut(memory.start(), height));
            }
            self.places[peer] = self.lanes.len() as u32;
            self.lanes.push(Lane {
                peer,
                flow: Flow::default(),
                allowance: u32::MAX,
                top: memory.start().wrapping_add(height),
                remote_top: RemoteAddress::default(),
                expected: first_stamp(),
                stamp: 0,
                answered: 0,
                notices: 0,
                asked: false,
                memory,
            });
        }
        let lane = &self.lanes[self.places[peer] as usize];
        Ok(Ring {
            top: lane.memory.remote().offset(height as u64),
            first_stamp: lane.expected,
        })
    }

    fn meet(&mut self, peer: usize, ring: Ring) {
        if let Some(lane) = self.lane(peer) {
            (lane.remote_top, lane.stamp) = (ring.top, ring.first_stamp);
        }
    }

    fn before_sleep(&mut self, wire: &mut Wire) {
        for lane in &mut self.lanes {
            if !lane.asked && wire.has_room(lane.peer) {
                (lane.asked, lane.notices) = (true, lane.notices + 1);
                wire.write_word_signalled(
                    lane.peer,
                    lane.remote_top.offset(NOTICE as u64),
                    lane.notices,
                );
            }
        }
        // The notices are out before the rings are looked at again.
        fence(Ordering::SeqCst);
    }
}
