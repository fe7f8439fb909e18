//! The eager mappings. Each gives every peer a reliable, ordered stream of small packets.

mod datagram;
mod laps;
mod send;
mod write;

use std::time::Instant;

pub use datagram::Datagram;
pub use laps::Laps;
pub use send::SPARE;
use settings::Eager;
pub use write::{LINE_PAYLOAD, Ring, WAKES};

use super::{Header, Packet};
use crate::engine::Result;
use crate::engine::wire::Wire;

/// The bytes of a packet: `prefix`, and then `body`.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub prefix: &'a [u8],
    pub body: &'a [u8],
    /// Whether `body` stays valid while the link is lending, so that it need not be copied.
    may_lend: bool,
}

impl<'a> Payload<'a> {
    #[inline]
    pub fn copied(prefix: &'a [u8], body: &'a [u8]) -> Self {
        Self {
            prefix,
            body,
            may_lend: false,
        }
    }

    /// # Safety
    /// After a post, `body` must stay valid for as long as the link is lending.
    #[inline]
    pub unsafe fn lent(body: &'a [u8]) -> Self {
        Self {
            prefix: &[],
            body,
            may_lend: true,
        }
    }

    #[inline]
    fn len(&self) -> usize {
        self.prefix.len() + self.body.len()
    }
}

/// An eager mapping. Peers are named by their links.
pub trait Carrier {
    /// Posts a packet of at most the plan's `packet` bytes, or says that there is no room now.
    fn post(&mut self, wire: &mut Wire, peer: usize, header: Header, payload: Payload<'_>) -> bool;
    /// The next packet from any peer. It must be released before another is asked for.
    fn next(&mut self, wire: &mut Wire) -> Option<Packet>;
    /// Gives back the last packet's space.
    fn release(&mut self, wire: &mut Wire, packet: &Packet);
    /// Sends the word of freed space that is due, and says whether none is left to send.
    fn report(&mut self, wire: &mut Wire, peer: usize) -> bool;
    /// Wakes the peer's progress thread, and says whether that is taken care of.
    fn nudge(&mut self, wire: &mut Wire, peer: usize) -> bool;

    /// Readies a new queue pair, and returns what the peer needs to know of it.
    fn prepare(&mut self, _wire: &mut Wire, _peer: usize) -> Result<Ring> {
        Ok(Ring::default())
    }
    /// Learns what the peer's `prepare` returned.
    fn meet(&mut self, _peer: usize, _ring: Ring) {}
    /// Sends a packet that means nothing, which lets an iWARP peer send.
    fn speak_first(&mut self, _wire: &mut Wire, _peer: usize) {}
    /// Sees to it that the next packet raises a completion event.
    fn before_sleep(&mut self, _wire: &mut Wire) {}
    /// Does what falls due with time.
    fn tend(&mut self, _wire: &mut Wire, _now: Instant) {}
    /// Whether anything will.
    fn has_timers(&self) -> bool {
        false
    }
}

/// The eager mapping in use. A tag of its own is quicker to test than one hidden in a field.
#[repr(u8)]
pub enum Channel {
    Write(write::Rings),
    Send(send::Credits),
    Datagram(Datagram),
}

impl Channel {
    pub fn new(wire: &mut Wire) -> Result<Self> {
        Ok(match wire.plan.mapping.eager {
            Eager::Write => Self::Write(write::Rings::new(&wire.plan)),
            Eager::Datagram => Self::Datagram(Datagram::new(wire)?),
            _ => Self::Send(send::Credits::new(&wire.plan)),
        })
    }

    /// The mapping must be `write`.
    #[inline(always)]
    pub fn rings(&mut self) -> &mut write::Rings {
        match self {
            Self::Write(rings) => rings,
            _ => unreachable!("the mapping never changes"),
        }
    }
}

/// Implements each method by a `match`, which lets the fast paths be inlined.
macro_rules! forward {
    ($($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        $(#[$attribute])*
        fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
            match self {
                Self::Write(carrier) => carrier.$name($($argument),*),
                Self::Send(carrier) => carrier.$name($($argument),*),
                Self::Datagram(carrier) => carrier.$name($($argument),*),
            }
        }
    )*};
}

impl Carrier for Channel {
    forward! {
        #[inline(always)]
        fn post(wire: &mut Wire, peer: usize, header: Header, payload: Payload<'_>) -> bool;
        #[inline(always)]
        fn next(wire: &mut Wire) -> Option<Packet>;
        #[inline(always)]
        fn release(wire: &mut Wire, packet: &Packet);
        fn report(wire: &mut Wire, peer: usize) -> bool;
        fn nudge(wire: &mut Wire, peer: usize) -> bool;
        fn prepare(wire: &mut Wire, peer: usize) -> Result<Ring>;
        fn meet(peer: usize, ring: Ring);
        fn speak_first(wire: &mut Wire, peer: usize);
        fn before_sleep(wire: &mut Wire);
        fn tend(wire: &mut Wire, now: Instant);
    }

    fn has_timers(&self) -> bool {
        matches!(self, Self::Datagram(carrier) if carrier.has_timers())
    }
}

/// A sliding window in each direction. The counts wrap.
#[derive(Clone, Copy, Debug, Default)]
struct Flow {
    sent: u32,
    /// How much of `sent` the peer is known to have consumed.
    acknowledged: u32,
    consumed: u32,
    /// How much of `consumed` the peer has been told of.
    reported: u32,
}

impl Flow {
    #[inline]
    fn outstanding(&self) -> u32 {
        self.sent.wrapping_sub(self.acknowledged)
    }

    #[inline]
    fn unreported(&self) -> u32 {
        self.consumed.wrapping_sub(self.reported)
    }

    /// The count to put in a packet that is leaving.
    #[inline]
    fn report(&mut self) -> u32 {
        self.reported = self.consumed;
        self.consumed
    }

    /// Takes the peer's count unless it is stale, and returns how far it moved the window.
    #[inline]
    fn acknowledge(&mut self, consumed: u32) -> u32 {
        let advance = consumed.wrapping_sub(self.acknowledged);
        if advance > self.outstanding() {
            return 0;
        }
        self.acknowledged = consumed;
        advance
    }
}
