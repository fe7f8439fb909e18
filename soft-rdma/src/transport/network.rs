//! What the transport needs from whatever carries its packets.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use crate::address::Address;
use crate::memory::{PeerMemory, Span};
use crate::wire::Header;

/// Names the way to one other device instance, until that is reported lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route(pub u32);

impl Route {
    /// No path has it.
    pub const NONE: Self = Self(u32::MAX);
}

#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub route: Route,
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

pub trait Network {
    fn now(&self) -> Instant;

    /// The path to `address`, which starts to connect if it must. `None` if nothing is there.
    fn path(&mut self, address: Address) -> Option<Path>;

    /// Takes a copy of one packet.
    fn send(&mut self, route: Route, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal>;

    /// As [`Self::send`], but a peer that has stopped makes it refuse only for a moment.
    fn send_datagram(
        &mut self,
        route: Route,
        header: &Header,
        payload: &[Span<'_>],
    ) -> Result<(), Refusal> {
        self.send(route, header, payload)
    }

    /// Gives the kernel a packet to send with the next one, or when this process ends. Says whether
    /// the route can do that.
    fn send_corked(&mut self, _route: Route, _header: &Header) -> bool {
        false
    }

    /// Sends a datagram to a group's members on this host.
    fn multicast(
        &mut self,
        group: IpAddr,
        header: &Header,
        payload: &[Span<'_>],
    ) -> Result<(), Refusal>;

    /// The peer's memory, if this process can reach it.
    fn peer_memory(&self, route: Route) -> Option<&Arc<PeerMemory>>;

    /// Asks the peer to say when it has handled and acknowledged everything sent so far, and
    /// returns the question's number.
    fn probe(&mut self, route: Route) -> u64;

    /// The number of the last probe that the peer answered.
    fn answered(&self, route: Route) -> u64;
}
