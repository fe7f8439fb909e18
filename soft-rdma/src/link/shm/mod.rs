//! The `shm` link: a ring in shared memory to each lane of each side, the peer's heap, and a Unix socket that serves as
//! the doorbell and tells of the peer's death.

pub mod handshake;
mod hold;
#[cfg(test)]
mod model;
mod process;
mod ring;
#[cfg(test)]
mod tests;

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, atomic};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

pub use self::hold::LONGEST_HOLD;
use self::process::Process;
pub use self::ring::{Consumer, MAX_PAYLOAD};
use self::ring::{Producer, Ring, RingMemory};
use crate::limits::LANES;
use crate::memory::{Hazards, Interest, PeerMemory, Span};
use crate::os::{Descriptor, Lock, Mapping, clock};
use crate::transport::Refusal;
use crate::wire::{Flags, Header, Key, Malformed, Opcode, Qpn, Syndrome, Traits};

const SLOTS: u32 = 256;
/// The first lane, which is the only one of most programs, has the most room for long messages.
/// The others have less, so that a link takes under 16 MiB of addresses.
const FIRST_BULK_LEN: usize = 2 << 20;
const OTHER_BULK_LEN: usize = 512 << 10;
/// Packets taken from one ring before the others, and sending, get a turn.
const BATCH: u32 = 32;
/// This many batches take all that a ring held before the first.
pub const BATCHES_PER_RING: u32 = SLOTS / BATCH;

/// The file that the two ends share. The dialler sends through the first of each pair.
#[repr(C)]
struct Layout {
    hazards: [Hazards; 2],
    directions: [Direction; 2],
}

#[repr(C)]
struct Direction {
    rings: [Ring; LANES],
    first_bulk: [u8; FIRST_BULK_LEN],
    other_bulks: [[u8; OTHER_BULK_LEN]; LANES - 1],
}

/// The last packet that a lane here waits for the peer to take.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Awaited {
    /// How many packets had been put in `ring` with it.
    count: u32,
    ring: u16,
    is_set: u8,
    /// A packet has asked for an answer, and nothing has come since.
    is_unanswered: u8,
}

#[repr(align(128))]
struct Line<T>(T);

pub struct ShmLink {
    /// For each of the peer's lanes.
    producers: [Line<Lock<Producer>>; LANES],
    /// For each of this side's lanes, an [`Awaited`]. Threads that share a lane may lose an update,
    /// which leaves the peer to wake by its own clock.
    awaited: [Line<atomic::AtomicU64>; LANES],
    /// The device's clock when the last packet that faults delayed is due, or 0.
    last_due: atomic::AtomicU64,
    outgoing: [RingMemory; LANES],
    incoming: [RingMemory; LANES],
    /// Also keeps the rings mapped.
    pub peer: Arc<PeerMemory>,
    process: Process,
    pub socket: Descriptor,
}

impl ShmLink {
    /// `rings` must be a new file of the size of the layout.
    fn new(
        socket: Descriptor,
        rings: &Descriptor,
        peer_heap: Descriptor,
        dialled: bool,
    ) -> provider::Result<Self> {
        let mapping = Mapping::new(rings, 0, size_of::<Layout>())?;
        let memory = |is_second: bool, lane: usize| {
            let direction =
                offset_of!(Layout, directions) + usize::from(is_second) * size_of::<Direction>();
            // SAFETY: the offsets lie in the layout, which the mapping holds.
            let at = |offset| unsafe { mapping.start().add(direction + offset) };
            let (bulk, len) = match lane.checked_sub(1) {
                None => (offset_of!(Direction, first_bulk), FIRST_BULK_LEN),
                Some(other) => (
                    offset_of!(Direction, other_bulks) + other * OTHER_BULK_LEN,
                    OTHER_BULK_LEN,
                ),
            };
            RingMemory {
                ring: at(lane * size_of::<Ring>()).cast(),
                bulk: NonNull::slice_from_raw_parts(at(bulk), len),
            }
        };
        let outgoing = std::array::from_fn(|lane| memory(!dialled, lane));
        Ok(Self {
            // SAFETY: the rings started as zeros, and live as long as the link. The peer consumes them.
            producers: outgoing.map(|memory| Line(Lock::new(unsafe { Producer::new(memory) }))),
            awaited: std::array::from_fn(|_| Line(0.into())),
            last_due: 0.into(),
            outgoing,
            incoming: std::array::from_fn(|lane| memory(dialled, lane)),
            peer: Arc::new(PeerMemory::new(peer_heap, mapping, !dialled)?),
            process: Process::behind(&socket),
            socket,
        })
    }

    /// # Safety
    /// The link must outlive the consumer, and any earlier one of `lane` must have gone.
    pub unsafe fn consumer(&self, lane: usize) -> Consumer {
        // SAFETY: the caller's promise.
        unsafe { Consumer::new(self.incoming[lane]) }
    }

    #[inline(always)]
    fn update_awaited(&self, lane: usize, change: impl FnOnce(&mut Awaited)) {
        let word = &self.awaited[lane % LANES].0;
        let mut awaited = bytemuck::must_cast(word.load(Relaxed));
        change(&mut awaited);
        word.store(bytemuck::must_cast(awaited), Relaxed);
    }

    #[inline(always)]
    fn ring_of(&self, header: &Header) -> usize {
        let doorbell = self.peer.directory.doorbell();
        doorbell.served_lane(header.dest.lane())
    }

    /// Keeps the peer from taking the packet with `header`, which is sent next, before it is `due`.
    #[cold]
    pub fn hold(&self, header: &Header, due: Instant) -> Result<(), Refusal> {
        let Some(stamp) = hold::stamp(due) else {
            return Ok(());
        };
        self.last_due.store(stamp, Relaxed);
        let mut producer = self.producers[self.ring_of(header) % LANES].0.lock();
        producer.push(&hold::header(), &[Span::from(&stamp.to_ne_bytes()[..])])
    }

    /// Whether every packet that was held has been due for as long as `patience`.
    pub fn has_been_due_for(&self, patience: Duration) -> bool {
        let due = self.last_due.load(Relaxed);
        due == 0 || clock() >= due + patience.as_nanos() as u64
    }

    /// Sends a packet from `lane`, through the ring of the lane that it is for.
    #[inline(always)]
    pub fn send(&self, lane: usize, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal> {
        let ring = self.ring_of(header);
        let mut producer = self.producers[ring % LANES].0.lock();
        let (outcome, count) = (producer.push(header, payload), producer.produced());
        drop(producer);

        let traits = header.opcode.traits();
        let is_response = traits.contains(Traits::RESPONSE);
        let wants_answer = header.flags.contains(Flags::ACK_REQUEST)
            || (traits.intersects(Traits::READ | Traits::ATOMIC) && !is_response);
        // A program sees these only through a completion queue, so they can wait until it looks.
        let can_wait = traits.intersects(Traits::SEND | Traits::IMMEDIATE)
            || (header.opcode == Opcode::ACKNOWLEDGE && header.detail == Syndrome::Ack.encode());
        let mut kinds = Interest::ANY;
        kinds.set(Interest::SOLICITED, header.flags.contains(Flags::SOLICITED));
        if wants_answer || !can_wait || outcome.is_err() {
            kinds |= Interest::SERVICE;
            if !is_response || outcome.is_err() {
                self.update_awaited(lane, |awaited| {
                    (awaited.count, awaited.ring, awaited.is_set) = (count, ring as u16, 1);
                    awaited.is_unanswered |= u8::from(wants_answer && outcome.is_ok());
                });
            }
        }
        self.ring_for(kinds);
        outcome
    }

    #[inline]
    fn ring_for(&self, kinds: Interest) {
        if self.peer.directory.doorbell().should_ring(kinds) {
            self.ring();
        }
    }

    #[cold]
    fn ring(&self) {
        // A full socket has woken the peer already, and a closed one is noticed by its reader.
        let _ = net::send(
            &self.socket,
            &[0],
            SendFlags::DONTWAIT | SendFlags::NOSIGNAL,
        );
    }

    /// Wakes the peer's background thread, whatever its program is doing.
    pub fn wake_peer(&self) {
        if self.peer.directory.doorbell().claim_ring() {
            self.ring();
        }
    }

    /// Wakes the peer if it has left a request of `lane` unserved. Each request does so at most once.
    pub fn wake_if_late(&self, lane: usize) -> bool {
        let mut last = Awaited::default();
        self.update_awaited(lane, |awaited| std::mem::swap(awaited, &mut last));
        // SAFETY: the ring lives as long as the link.
        let ring = || unsafe { self.outgoing[usize::from(last.ring)].ring.as_ref() };
        let is_late =
            last.is_set != 0 && (last.is_unanswered != 0 || !ring().has_consumed(last.count));
        if is_late {
            self.wake_peer();
        }
        is_late
    }

    /// Hands over a batch of packets from the `consumer` of `lane`, and says whether it took any. If it
    /// `respects_holds`, it stops at a packet that is not yet due.
    #[inline(always)]
    pub fn receive(
        &self,
        lane: usize,
        consumer: &mut Consumer,
        respects_holds: impl Fn() -> bool,
        mut take: impl FnMut(&Header, Span<'_>),
    ) -> Result<bool, Malformed> {
        self.update_awaited(lane, |awaited| awaited.is_unanswered = 0);
        let mut taken = 0;
        while taken < BATCH
            && consumer.pop(
                #[inline(always)]
                |header, payload| {
                    if hold::is_hold(header) {
                        return hold::remaining(payload).is_none() || !respects_holds();
                    }
                    take(header, payload);
                    true
                },
            )?
        {
            taken += 1;
        }
        if consumer.take_wish_for_room() {
            self.ring_for(Interest::SERVICE);
        }
        Ok(taken > 0)
    }

    /// How soon the next packet of `consumer` is due, if it is held.
    pub fn held_for(consumer: &mut Consumer) -> Option<Duration> {
        let mut wait = None;
        // A corrupt ring is for `receive` to report.
        let _ = consumer.pop(|header, payload| {
            wait = hold::is_hold(header).then(|| hold::remaining(payload).unwrap_or_default());
            false
        });
        wait
    }

    /// As [`crate::transport::Link::read_private`].
    pub fn read_private(&self, ends: [Qpn; 2], (key, address): (Key, u64), sink: Span<'_>) -> bool {
        let Some((start, gates)) = self.peer.locate_private(ends, key, address, sink.len()) else {
            return false;
        };
        // The owner waits for no such READ, so its bytes count only if nothing has changed meanwhile.
        self.process.read(start, sink) && gates.are_unchanged() && self.is_alive()
    }

    pub fn is_alive(&self) -> bool {
        let mut watched = [PollFd::new(&self.socket, PollFlags::empty())];
        rustix::event::poll(&mut watched, Some(&Timespec::default())) != Ok(1)
    }

    /// Takes the doorbell's rings, and says whether the peer is still there.
    pub fn answer_bell(&self) -> bool {
        loop {
            match net::recv(&self.socket, &mut [0u8; 1], RecvFlags::DONTWAIT) {
                Ok((1.., _)) | Err(Errno::INTR) => {}
                Err(Errno::AGAIN) => return true,
                Ok(_) | Err(_) => return false,
            }
        }
    }
}
