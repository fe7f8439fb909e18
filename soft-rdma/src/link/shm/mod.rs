//! The `shm` link: two rings in shared memory, the peer's heap, and a Unix socket that serves as
//! the doorbell and tells of the peer's death.

pub mod handshake;
#[cfg(test)]
mod model;
mod ring;
#[cfg(test)]
mod tests;

use std::sync::{Arc, atomic};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};

pub use self::ring::MAX_PAYLOAD;
use self::ring::{Consumer, Producer, Ring};
use crate::memory::{Hazards, Interest, PeerMemory, Span};
use crate::os::{Descriptor, Mapping};
use crate::transport::Refusal;
use crate::wire::{Flags, Header, Malformed, Opcode, Syndrome, Traits};

const SLOTS: u32 = 256;
const BULK_LEN: u32 = 2 << 20;
/// Packets taken from one link before the others, and sending, get a turn.
const BATCH: usize = 32;

/// The file that the two ends share. The dialler has the first of each pair.
#[repr(C)]
struct Layout {
    hazards: [Hazards; 2],
    rings: [Ring; 2],
}

pub struct ShmLink {
    producer: Producer,
    consumer: Consumer,
    /// Also keeps the rings mapped.
    pub peer: Arc<PeerMemory>,
    /// How many packets the peer must consume before this side has stopped waiting for it.
    awaited: Option<u32>,
    /// A packet has asked for an answer, and nothing has come since.
    unanswered: bool,
    socket: Descriptor,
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
        // SAFETY: the mapping is aligned to a page, holds two rings that started as zeros, and
        // lives as long as the link. The peer takes the other end of each.
        let (producer, consumer) = unsafe {
            let rings = mapping.start().add(std::mem::offset_of!(Layout, rings));
            let ring = |second: bool| rings.cast::<Ring>().add(second.into());
            (Producer::new(ring(!dialled)), Consumer::new(ring(dialled)))
        };
        Ok(Self {
            producer,
            consumer,
            peer: Arc::new(PeerMemory::new(peer_heap, mapping, !dialled)?),
            awaited: None,
            unanswered: false,
            socket,
        })
    }

    #[inline]
    pub fn send(&mut self, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal> {
        if let Err(refusal) = self.producer.push(header, payload) {
            self.awaited = Some(self.producer.produced());
            // A program that polls makes room by itself, and is hurried if it has stopped.
            self.ring_for(Interest::ANY | Interest::SERVICE);
            return Err(refusal);
        }
        let traits = header.opcode.traits();
        let wants_answer = header.flags.contains(Flags::ACK_REQUEST)
            || (traits.intersects(Traits::READ | Traits::ATOMIC)
                && !traits.contains(Traits::RESPONSE));
        // A program sees these only through a completion queue, so they can wait until it looks.
        let can_wait = traits.intersects(Traits::SEND | Traits::IMMEDIATE)
            || (header.opcode == Opcode::ACKNOWLEDGE && header.detail == Syndrome::Ack.encode());
        let mut kinds = Interest::ANY;
        kinds.set(Interest::SOLICITED, header.flags.contains(Flags::SOLICITED));
        if wants_answer || !can_wait {
            kinds |= Interest::SERVICE;
            self.unanswered |= wants_answer;
            if !traits.contains(Traits::RESPONSE) {
                self.awaited = Some(self.producer.produced());
            }
        }
        self.ring_for(kinds);
        Ok(())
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

    /// Wakes the peer if it has left a request unserved. Each request does so at most once.
    pub fn hurry_peer(&mut self) -> bool {
        let Some(awaited) = self.awaited.take() else {
            return false;
        };
        let is_late = std::mem::take(&mut self.unanswered) || !self.producer.has_consumed(awaited);
        if is_late {
            self.wake_peer();
        }
        is_late
    }

    #[inline]
    pub fn has_input(&self) -> bool {
        self.consumer.is_ready()
    }

    /// Hands over a batch of packets.
    #[inline]
    pub fn receive(&mut self, mut take: impl FnMut(&Header, Span<'_>)) -> Result<(), Malformed> {
        self.unanswered = false;
        for _ in 0..BATCH {
            if !self.consumer.pop(&mut take)? {
                break;
            }
        }
        if self.consumer.take_wish_for_room() {
            self.ring_for(Interest::SERVICE);
        }
        Ok(())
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
