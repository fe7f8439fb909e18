//! What the transport needs from whatever carries its packets.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use crate::address::Address;
use crate::memory::{Directory, PeerMemory, Span};
use crate::wire::{Header, Key, Qpn};

/// Names the way to one other device instance, until that is reported lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route(pub u32);

impl Route {
    /// No path has it.
    pub const NONE: Self = Self(u32::MAX);
}

#[derive(Clone)]
pub struct Path {
    pub route: Route,
    pub link: Arc<dyn Link>,
    /// The most payload in one packet: a multiple of every MTU, or zero for the path MTU.
    pub max_payload: u32,
    /// For a route that can lose packets, how many may be unacknowledged. `None` on one that
    /// delivers everything in order for as long as it lives.
    pub window: Option<u32>,
    /// Whether the peer answers probes, which tell a slow peer from lost packets.
    pub has_probes: bool,
}

/// Where a packet came from.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub route: Route,
    pub address: Address,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// There is no room, or no connection yet. Try again later.
    Full,
    /// The payload could not be read.
    Fault,
}

/// The way to one peer. Its methods are called under a queue pair's lock, and never call the transport.
pub trait Link: Send + Sync {
    /// Takes a copy of one packet, from a queue pair of `lane`.
    fn send(&self, lane: usize, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal>;

    /// As [`Self::send`], but a peer that has stopped makes it refuse only for a moment.
    fn send_datagram(
        &self,
        lane: usize,
        header: &Header,
        payload: &[Span<'_>],
    ) -> Result<(), Refusal> {
        self.send(lane, header, payload)
    }

    /// Gives the kernel a packet to send with the next one, or when this process ends. Says whether
    /// the link can do that.
    fn send_corked(&self, _header: &Header) -> bool {
        false
    }

    /// The peer's memory, if this process can reach it.
    fn memory(&self) -> Option<&Arc<PeerMemory>>;

    /// Has the kernel do a READ of memory that the peer's library did not allocate, from the first of
    /// two queue pairs. Says whether that was done; if not, any bytes may be left in `sink`.
    fn read_private(&self, _ends: [Qpn; 2], _source: (Key, u64), _sink: Span<'_>) -> bool {
        false
    }

    /// Whether the link is up, or has been.
    fn is_established(&self) -> bool;

    /// Asks the peer to say when it has handled and acknowledged everything sent so far, and
    /// returns the question's number.
    fn probe(&self) -> u64;

    /// The number of the last probe that the peer answered.
    fn answered(&self) -> u64;
}

/// Finds links. Its methods are called as a [`Link`]'s are.
pub trait Network: Send + Sync {
    fn now(&self) -> Instant;

    /// The path to `address`, which starts to connect if it must. `None` if nothing is there.
    fn path(&self, address: Address) -> Option<Path>;

    /// Sends a datagram to a group's members on this host.
    fn multicast(
        &self,
        group: IpAddr,
        header: &Header,
        payload: &[Span<'_>],
    ) -> Result<(), Refusal>;

    /// Under an iWARP model, a queue pair has entered ERR, and its connection must end.
    fn report_failure(&self) {}
}

/// What shows how far a peer that is gone had got.
#[derive(Clone, Copy)]
pub enum Remains<'a> {
    /// It has each queue pair's next sequence number.
    Directory(&'a Directory),
    /// Its socket closed with no input left unread.
    EndOfStream,
    Nothing,
}
