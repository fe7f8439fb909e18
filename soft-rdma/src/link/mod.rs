//! The links that carry packets between device instances, and the table of peers that they lead to.

mod backlog;
mod burst;
mod capture;
mod control;
mod dial;
pub mod faults;
mod hello;
mod hosts;
mod multicast;
mod roce;
mod shm;
mod shortage;
mod sorter;
mod station;
mod streams;
mod tap;
mod tcp;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use provider::Result;
use provider::abi::Mtu;
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use settings::{Link, Settings};
use slab::Slab;

use self::backlog::Backlog;
use self::control::Control;
use self::dial::{Arrival, Handshake};
use self::faults::Lane;
pub use self::hello::{Hello, Verdict};
use self::multicast::Membership;
use self::roce::RoceLink;
use self::shm::ShmLink;
pub use self::station::Station;
use self::streams::Streams;
use self::tap::Tap;
use self::tcp::TcpLink;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::tcp::handshake::Handshake as TcpHandshake;
use self::tcp::input::Recipient;
use crate::address::Address;
use crate::memory::{Held, PeerMemory, Span};
use crate::os::Token;
use crate::transport::{Network, Path, Refusal, Route, Source, Transport};
use crate::wire::Header;

/// A queue pair's packets in flight when faults lose some.
const LOSSY_WINDOW: u32 = 64;

/// How far a handshake has got.
pub enum Step {
    Waiting,
    /// The peer is who it must be.
    Met(Hello),
}

/// Why there is no link.
pub enum Failure {
    TryLater,
    /// Nothing is there, which programs meet in the ordinary course of things.
    Absent(String),
    /// Something is wrong that the user must mend.
    Refused(String),
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::MFILE => Self::Refused(format!("this process {}", shortage::OUT_OF_DESCRIPTORS)),
            Errno::NFILE | Errno::NOMEM | Errno::NOBUFS => Self::Refused(errno.to_string()),
            _ => Self::Absent(errno.to_string()),
        }
    }
}

impl From<provider::Error> for Failure {
    fn from(error: provider::Error) -> Self {
        Self::Refused(error.to_string())
    }
}

enum Carrier {
    Shm(ShmLink),
    Tcp(TcpLink),
    Dialling(Box<Handshake>),
    /// It is dialled again shortly.
    Postponed,
    /// The fabric's one UDP socket.
    Roce,
}

impl Carrier {
    fn is_open(&self) -> bool {
        !matches!(self, Self::Dialling(_) | Self::Postponed)
    }
}

struct Peer {
    address: Address,
    carrier: Carrier,
    max_payload: u32,
    control: Control,
    backlog: Backlog,
    /// Packets that faults hold back.
    lane: Lane,
    /// Dials so far.
    tries: u32,
}

impl Peer {
    fn new(address: Address) -> Self {
        Self {
            address,
            carrier: Carrier::Postponed,
            max_payload: shm::MAX_PAYLOAD,
            control: Control::default(),
            backlog: Backlog::default(),
            lane: Lane::default(),
            tries: 0,
        }
    }
}

/// Everything between this device instance and the others. A [`Route`] is an index into `peers`.
pub struct Fabric {
    pub station: Station,
    /// A link to this instance itself has two entries, one for each end.
    peers: Slab<Peer>,
    routes: FxHashMap<Address, Route>,
    /// The peers on `shm` links.
    rings: Vec<Route>,
    /// The peers for which datagrams are kept.
    backlogged: Vec<Route>,
    pub streams: Streams,
    roce: Option<RoceLink>,
    pub tap: Option<Box<Tap>>,
    /// Connections that have yet to say who they are.
    arrivals: Slab<Arrival>,
    groups: Slab<Membership>,
    /// When to dial the postponed peers, and to listen again after running out of descriptors.
    retry_at: Option<Instant>,
    /// Some peer has control traffic to send, or `mail` or `lost` has entries.
    pub has_errands: bool,
    /// Messages for the connection manager.
    pub mail: Vec<(Address, Vec<u8>)>,
    lost: Vec<Route>,
    pub packets_sent: u32,
}

impl Fabric {
    pub fn new(settings: &Settings) -> Result<Self> {
        let station = Station::open(settings)?;
        let roce = (settings.link == Link::Roce)
            .then(|| RoceLink::open(station.own.host.ip))
            .transpose()?;
        Ok(Self {
            streams: Streams::new(settings.io, &station.poller, roce.as_ref())?,
            roce,
            tap: Tap::new(settings, station.own)?,
            station,
            peers: Slab::new(),
            routes: FxHashMap::default(),
            rings: Vec::new(),
            backlogged: Vec::new(),
            arrivals: Slab::new(),
            groups: Slab::new(),
            retry_at: None,
            has_errands: false,
            mail: Vec::new(),
            lost: Vec::new(),
            packets_sent: 0,
        })
    }

    #[inline]
    fn transmit(
        &mut self,
        route: Route,
        header: &Header,
        payload: &[Span<'_>],
    ) -> std::result::Result<(), Refusal> {
        let peer = self.peers.get_mut(route.0 as usize).ok_or(Refusal::Full)?;
        match &mut peer.carrier {
            Carrier::Shm(link) => link.send(header, payload)?,
            Carrier::Tcp(link) => self.streams.send(route, link, header, payload)?,
            Carrier::Roce if let Some(link) = &mut self.roce => {
                link.send(peer.address.host.ip, header, payload)?
            }
            _ => return Err(Refusal::Full),
        }
        self.packets_sent = self.packets_sent.wrapping_add(1);
        Ok(())
    }

    /// The port's active MTU.
    pub fn mtu(&self) -> Mtu {
        self.roce.as_ref().map_or(Mtu::MTU_4096, |link| link.mtu)
    }

    /// Takes a batch from each `shm` link, and says whether anything came.
    #[inline]
    pub fn receive_rings(&mut self, transport: &mut Transport) -> bool {
        let mut received = false;
        for index in 0..self.rings.len() {
            received |= self.receive_ring(self.rings[index], transport);
        }
        received
    }

    #[inline]
    fn receive_ring(&mut self, route: Route, transport: &mut Transport) -> bool {
        let Some((Carrier::Shm(link), mut sorter)) = self.sorter(route, transport) else {
            return false;
        };
        if !link.has_input() {
            return false;
        }
        let outcome = link.receive(|header, payload| sorter.take(header, payload));
        if outcome.is_err() {
            self.fail(route, Failure::Refused("its ring is corrupt".into()));
        }
        outcome.is_ok()
    }

    #[inline]
    pub fn has_rings(&self) -> bool {
        !self.rings.is_empty()
    }

    /// Wakes the same-host peers that have left requests unserved, and says whether there were any.
    pub fn hurry_peers(&mut self) -> bool {
        let mut woke = false;
        for route in &self.rings {
            if let Carrier::Shm(link) = &mut self.peers[route.0 as usize].carrier {
                woke |= link.hurry_peer();
            }
        }
        woke
    }

    /// A live same-host peer that is using `held`, if there is one.
    pub fn holder(&mut self, held: Held) -> Option<Address> {
        self.take_answers();
        let is_holder = |peer: &&Peer| match &peer.carrier {
            Carrier::Shm(link) => link.peer.holds(held) && link.is_alive(),
            _ => false,
        };
        let mut peers = self.rings.iter().map(|route| &self.peers[route.0 as usize]);
        peers.find(is_holder).map(|peer| peer.address)
    }

    /// Notes that a peer is gone, for [`Self::bury`].
    #[cold]
    fn fail(&mut self, route: Route, failure: Failure) {
        if !self.lost.contains(&route) {
            let address = self.peers[route.0 as usize].address;
            match failure {
                Failure::Refused(why) => runtime::error!("no link with {address}: {why}"),
                Failure::Absent(why) => log::debug!("no link with {address}: {why}"),
                Failure::TryLater => {
                    log::warn!("no link with {address}: it kept turning the connection away")
                }
            }
            self.lost.push(route);
            self.has_errands = true;
        }
    }

    /// Delivers the last packets of a peer that is gone, tells the transport, and returns its address.
    pub fn bury(&mut self, transport: &mut Transport) -> Option<Address> {
        let route = *self.lost.last()?;
        while self.receive_ring(route, transport) {}
        self.lost.pop();
        let peer = self.peers.remove(route.0 as usize);
        transport.lose(
            &Source {
                route,
                address: peer.address,
            },
            |qp| match &peer.carrier {
                Carrier::Shm(link) => Some(link.peer.directory.expected(qp)),
                _ => None,
            },
        );
        self.routes.retain(|_, known| *known != route);
        self.rings.retain(|&known| known != route);
        self.backlogged.retain(|&known| known != route);
        self.streams.remove(route);
        Some(peer.address)
    }

    /// Acts on a descriptor of the fabric's that is ready.
    pub fn attend(&mut self, token: Token, transport: &mut Transport) {
        match token {
            Token::Listener(kind) => self.accept(kind),
            Token::Arrival(index) => self.greet(index as usize),
            Token::Peer(index) => match self.peers.get(index as usize).map(|peer| &peer.carrier) {
                Some(Carrier::Shm(link)) if !link.answer_bell() => self.fail(
                    Route(index),
                    Failure::Absent("it has closed its device".into()),
                ),
                Some(Carrier::Dialling(_)) => self.continue_dial(Route(index)),
                _ => {}
            },
            Token::Group(index) => {
                if let Some(member) = self.groups.get(index as usize) {
                    member.receive(|from, header, payload| {
                        transport.receive_multicast(from, member.group, header, payload)
                    });
                }
            }
            _ => {}
        }
    }

    /// What has been set up, as labels and text for people.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let mut facts = self.station.describe();
        facts.push(("tcp io", self.streams.describe().into()));
        facts
    }

    pub fn join(&mut self, group: IpAddr) -> Result<()> {
        let member = Membership::join(group)?;
        self.station.poller.add(
            &member.socket,
            Token::Group(self.groups.vacant_key() as u32),
        )?;
        self.groups.insert(member);
        Ok(())
    }

    pub fn leave(&mut self, group: IpAddr) {
        self.groups.retain(|_, member| member.group != group);
    }
}

impl Network for Fabric {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn path(&mut self, address: Address) -> Option<Path> {
        let route = self.route(address)?;
        let is_lossy = self.tap.as_ref().is_some_and(|tap| tap.is_lossy());
        let window = if self.roce.is_some() {
            Some(roce::WINDOW)
        } else {
            is_lossy.then_some(LOSSY_WINDOW)
        };
        let max_payload = if window.is_some() {
            0
        } else {
            self.peers[route.0 as usize].max_payload
        };
        Some(Path {
            route,
            max_payload,
            window,
            has_probes: self.roce.is_none(),
        })
    }

    #[inline]
    fn send(
        &mut self,
        route: Route,
        header: &Header,
        payload: &[Span<'_>],
    ) -> std::result::Result<(), Refusal> {
        if self.tap.is_some() {
            self.send_tapped(route, header, payload)
        } else {
            self.transmit(route, header, payload)
        }
    }

    fn send_datagram(
        &mut self,
        route: Route,
        header: &Header,
        payload: &[Span<'_>],
    ) -> std::result::Result<(), Refusal> {
        self.send_or_keep(route, header, payload)
    }

    fn send_corked(&mut self, route: Route, header: &Header) -> bool {
        match self
            .peers
            .get_mut(route.0 as usize)
            .map(|peer| &mut peer.carrier)
        {
            Some(Carrier::Tcp(link)) if self.tap.is_none() => {
                self.streams.send_corked(route, link, header)
            }
            _ => false,
        }
    }

    fn multicast(
        &mut self,
        group: IpAddr,
        header: &Header,
        payload: &[Span<'_>],
    ) -> std::result::Result<(), Refusal> {
        multicast::send(&self.station, group, header, payload)
    }

    #[inline(always)]
    fn peer_memory(&self, route: Route) -> Option<&Arc<PeerMemory>> {
        match &self.peers.get(route.0 as usize)?.carrier {
            Carrier::Shm(link) if self.tap.is_none() => Some(&link.peer),
            _ => None,
        }
    }

    fn probe(&mut self, route: Route) -> u64 {
        self.has_errands = true;
        self.peers
            .get_mut(route.0 as usize)
            .map_or(0, |peer| peer.control.ask())
    }

    fn answered(&self, route: Route) -> u64 {
        self.peers
            .get(route.0 as usize)
            .map_or(0, |peer| peer.control.answered())
    }
}
