//! Making links: dialling a peer on first use, taking its calls, and keeping one link when both
//! dial at once.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use settings::Link;

use super::{Carrier, Fabric, Failure, Hello, Peer, Station, Step, shm, tcp};
use crate::address::Address;
use crate::os::{Descriptor, Listener, Token};
use crate::transport::Route;

const RETRY_AFTER: Duration = Duration::from_millis(50);
/// Enough to outlast a peer's stale link to an earlier holder of this address.
const MOST_TRIES: u32 = 400;
/// TCP connections that may be waiting to prove the key. One more ends the oldest.
const MOST_STRANGERS: usize = 128;

pub enum Handshake {
    Shm(shm::handshake::Handshake),
    Tcp(tcp::handshake::Handshake),
}

pub struct Arrival {
    handshake: Handshake,
    since: Instant,
    /// Where a TCP connection comes from.
    origin: Option<SocketAddr>,
}

impl Handshake {
    fn dial(station: &mut Station, peer: Address) -> Result<Self, Failure> {
        if peer.host.is_local && station.link != Link::Tcp {
            match shm::handshake::Handshake::dial(station.own, station.heap.file(), peer.slot) {
                Err(Failure::Absent(_)) if station.link == Link::Auto => {}
                dialled => return dialled.map(Self::Shm),
            }
        }
        if station.link == Link::Shm {
            return Err(Failure::Refused(
                "it is on another host, and FARSIDE_LINK is shm".into(),
            ));
        }
        tcp::handshake::Handshake::dial(station.own, peer).map(Self::Tcp)
    }

    fn socket(&self) -> &Descriptor {
        match self {
            Self::Shm(handshake) => &handshake.socket,
            Self::Tcp(handshake) => &handshake.socket,
        }
    }

    fn advance(&mut self, station: &mut Station) -> Result<Step, Failure> {
        match self {
            Self::Shm(handshake) => handshake.advance(station.own),
            Self::Tcp(handshake) => handshake.advance(|| station.key()),
        }
    }
}

impl Fabric {
    /// The route to a peer, which is dialled if it is new. `None` if nothing is there.
    pub(super) fn route(&mut self, address: Address) -> Option<Route> {
        if let Some(&route) = self.routes.get(&address) {
            return Some(route);
        }
        let route = self.add_peer(address);
        self.dial(route);
        if self.lost.pop_if(|lost| *lost == route).is_some() {
            self.routes.remove(&address);
            self.peers.remove(route.0 as usize);
            return None;
        }
        Some(route)
    }

    fn add_peer(&mut self, address: Address) -> Route {
        let route = Route(self.peers.insert(Peer::new(address)) as u32);
        self.routes.entry(address).or_insert(route);
        route
    }

    fn dial(&mut self, route: Route) {
        let peer = &mut self.peers[route.0 as usize];
        if self.roce.is_some() {
            return peer.carrier = Carrier::Roce;
        }
        peer.tries += 1;
        let dialled = Handshake::dial(&mut self.station, peer.address).and_then(|handshake| {
            self.station
                .poller
                .add(handshake.socket(), Token::Peer(route.0))?;
            if let Handshake::Tcp(_) = handshake {
                peer.max_payload = tcp::MAX_PAYLOAD;
            }
            peer.carrier = Carrier::Dialling(Box::new(handshake));
            Ok(())
        });
        dialled.unwrap_or_else(|failure| self.dial_failed(route, failure));
    }

    fn dial_failed(&mut self, route: Route, failure: Failure) {
        let peer = &mut self.peers[route.0 as usize];
        peer.carrier = Carrier::Postponed;
        match failure {
            Failure::TryLater if peer.tries < MOST_TRIES => self.retry_later(),
            failure => self.fail(route, failure),
        }
    }

    fn retry_later(&mut self) {
        self.retry_at
            .get_or_insert_with(|| Instant::now() + RETRY_AFTER);
    }

    /// Does what was put off, if its time has come, and returns when the next such time is.
    pub fn retry(&mut self, now: Instant) -> Option<Instant> {
        if self.retry_at.take_if(|due| *due <= now).is_some() {
            if self.station.watch_listeners().is_err() {
                self.retry_later();
            }
            let postponed = self
                .peers
                .iter()
                .filter(|(_, peer)| matches!(peer.carrier, Carrier::Postponed));
            for route in postponed
                .map(|(index, _)| Route(index as u32))
                .filter(|route| !self.lost.contains(route))
                .collect::<Vec<_>>()
            {
                self.dial(route);
            }
        }
        self.retry_at
    }

    pub(super) fn continue_dial(&mut self, route: Route) {
        let peer = &mut self.peers[route.0 as usize];
        let Carrier::Dialling(mut handshake) =
            std::mem::replace(&mut peer.carrier, Carrier::Postponed)
        else {
            return;
        };
        let outcome = match handshake.advance(&mut self.station) {
            Ok(Step::Waiting) => return peer.carrier = Carrier::Dialling(handshake),
            Ok(Step::Met(_)) => self.establish(route, *handshake),
            Err(failure) => Err(failure),
        };
        outcome.unwrap_or_else(|failure| self.dial_failed(route, failure));
    }

    /// Takes up the `shm` dials that have been answered. Such a peer has had this side's heap since
    /// it answered, and may be at work there.
    pub(super) fn take_answers(&mut self) {
        let is_dialling = |peer: &Peer| matches!(&peer.carrier, Carrier::Dialling(it) if matches!(**it, Handshake::Shm(_)));
        let dialling = self.peers.iter().filter(|(_, peer)| is_dialling(peer));
        let routes: Vec<_> = dialling.map(|(index, _)| Route(index as u32)).collect();
        routes
            .into_iter()
            .for_each(|route| self.continue_dial(route));
    }

    fn establish(&mut self, route: Route, handshake: Handshake) -> Result<(), Failure> {
        let (station, peer) = (&mut self.station, &mut self.peers[route.0 as usize]);
        station.poller.remove(handshake.socket());
        (peer.carrier, peer.max_payload) = match handshake {
            Handshake::Shm(handshake) => {
                station
                    .poller
                    .add(&handshake.socket, Token::Peer(route.0))?;
                let link = handshake.finish(station.own, station.heap.file())?;
                self.rings.push(route);
                (Carrier::Shm(link), shm::MAX_PAYLOAD)
            }
            Handshake::Tcp(handshake) => {
                let link = handshake.finish(station.key()?)?;
                self.streams.add(route, &link)?;
                (Carrier::Tcp(link), tcp::MAX_PAYLOAD)
            }
        };
        Ok(())
    }

    pub(super) fn accept(&mut self, kind: Listener) {
        let Some(listener) = self.station.listener(kind) else {
            return;
        };
        let socket = match self.station.accept(listener) {
            Ok(Some(socket)) => socket,
            Ok(None) => return,
            Err(errno) => {
                if let (Errno::NOMEM | Errno::NOBUFS, None) = (errno, self.retry_at) {
                    runtime::error!("a peer waits to connect: {errno}");
                }
                self.station.poller.remove(listener);
                return self.retry_later();
            }
        };
        let origin = rustix::net::getpeername(&socket)
            .ok()
            .flatten()
            .and_then(|origin| origin.try_into().ok());
        let handshake = match kind {
            Listener::Unix => shm::handshake::Handshake::accepted(socket).map(Handshake::Shm),
            Listener::Tcp => {
                tcp::handshake::Handshake::accepted(socket, self.station.own).map(Handshake::Tcp)
            }
        };
        let strangers = || {
            self.arrivals
                .iter()
                .filter(|(_, arrival)| matches!(arrival.handshake, Handshake::Tcp(_)))
        };
        if strangers().count() >= MOST_STRANGERS
            && let Some((oldest, _)) = strangers().min_by_key(|(_, arrival)| arrival.since)
        {
            self.arrivals.remove(oldest);
        }
        let token = Token::Arrival(self.arrivals.vacant_key() as u32);
        if let Some(handshake) =
            handshake.filter(|handshake| self.station.poller.add(handshake.socket(), token).is_ok())
        {
            self.arrivals.insert(Arrival {
                handshake,
                since: Instant::now(),
                origin,
            });
        }
    }

    pub(super) fn greet(&mut self, index: usize) {
        let Some(arrival) = self.arrivals.get_mut(index) else {
            return;
        };
        let step = arrival.handshake.advance(&mut self.station);
        if let Ok(Step::Waiting) = step {
            return;
        }
        let Arrival {
            handshake, origin, ..
        } = self.arrivals.remove(index);
        let caller = || origin.map_or("this host".into(), |origin| origin.to_string());
        match step {
            Ok(Step::Met(hello)) => self.welcome(handshake, &hello, origin),
            // A port scan is nothing that the user must mend.
            Err(Failure::Refused(why)) if why == super::hello::STRANGER => {
                log::info!("refused a connection from {}: {why}", caller())
            }
            Err(Failure::Refused(why)) => {
                runtime::error!("refused a connection from {}: {why}", caller())
            }
            _ => {}
        }
    }

    fn welcome(&mut self, handshake: Handshake, hello: &Hello, origin: Option<SocketAddr>) {
        // A peer on another host that has only a loopback address is known by where it calls from.
        let origin = origin.map(|origin| self.station.hosts.identify(origin.ip()));
        let host = origin.filter(|origin| !origin.is_local && hello.ip().is_loopback());
        let address = Address {
            host: host.unwrap_or_else(|| self.station.hosts.identify(hello.ip())),
            slot: hello.slot,
        };
        let own = self.station.own;
        let route = match self
            .routes
            .get(&address)
            .copied()
            .filter(|_| address != own)
        {
            None => self.add_peer(address),
            Some(route) => {
                // Of two calls that cross, the one from the lower address is kept.
                let gives_way = match self.peers[route.0 as usize].carrier {
                    Carrier::Postponed => true,
                    Carrier::Dialling(_) => {
                        (address.slot, address.host.ip) < (own.slot, own.host.ip)
                    }
                    _ => false,
                };
                if !gives_way || self.lost.contains(&route) {
                    return match handshake {
                        Handshake::Shm(handshake) => handshake.decline(own),
                        Handshake::Tcp(handshake) => {
                            self.station.key().map_or((), |key| handshake.decline(key))
                        }
                    };
                }
                route
            }
        };
        self.establish(route, handshake)
            .unwrap_or_else(|failure| self.dial_failed(route, failure));
    }
}

#[cfg(test)]
mod tests {
    use provider::abi::Access;
    use settings::Settings;

    use super::*;
    use crate::memory::{Directory, Domain, Held, Published, Terms};
    use crate::transport::Network;
    use crate::wire::{Key, Qpn};

    #[test]
    fn a_peer_at_work_in_the_heap_is_seen_before_its_answer_to_the_dial_is() {
        let open = || Fabric::new(&Settings::default().with_link(Link::Shm)).unwrap();
        let (mut owner, mut peer) = (open(), open());
        let (qp, key, right) = (Qpn::new(1), Key(0x100), Access::REMOTE_WRITE);
        let heap = &mut owner.station.heap;
        let memory = heap.allocate(8).unwrap();
        let offset = heap.offset_of(memory.as_ptr(), 8).unwrap();
        let directory = Directory::map(heap.file()).unwrap();
        let terms = Terms {
            domain: Domain(0),
            rights: right,
        };
        directory.open_qp(qp, qp, terms);
        directory.open_key(
            key,
            &Published {
                terms,
                iova: 0,
                len: 8,
                offset,
            },
        );

        let callee = peer.station.own;
        owner.route(callee).unwrap();
        peer.accept(Listener::Unix);
        peer.greet(0);
        let back = peer.route(owner.station.own).unwrap();
        let grant = peer.peer_memory(back).unwrap().grant(qp, qp, key).unwrap();
        let admission = grant.admit(right, 0, 8).unwrap();
        assert_eq!(owner.holder(Held::Key(key)), Some(callee));
        drop(admission);
        assert_eq!(owner.holder(Held::Key(key)), None);
    }
}
