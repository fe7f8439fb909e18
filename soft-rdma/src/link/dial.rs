//! Making links: dialling a peer on first use, taking its calls, and keeping one link when both
//! dial at once.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::fabric::{Entry, Fabric, Stage};
use super::handshake::{Arrival, Handshake};
use super::{Failure, Hello, Step, shm, tcp};
use crate::address::Address;
use crate::memory::Held;
use crate::os::{Listener, Token};
use crate::transport::{Route, Source};

const RETRY_AFTER: Duration = Duration::from_millis(50);
/// Enough to outlast a peer's stale link to an earlier holder of this address.
const MOST_TRIES: u32 = 400;
/// TCP connections that may be waiting to prove the key. One more ends the oldest.
const MOST_STRANGERS: usize = 128;

impl Fabric {
    /// Queues a message for a peer's connection manager, and says whether anything may be there.
    pub fn post(&mut self, to: Address, message: &[u8]) -> bool {
        let Some(route) = self.route(to) else {
            return false;
        };
        (self.peers[route.0 as usize].control.messages).push_back(message.to_vec());
        self.status.has_control_work.raise();
        true
    }

    /// Acts on a descriptor of the fabric's that is ready.
    pub fn on_readable(&mut self, token: Token) {
        match token {
            Token::Listener(kind) => self.accept(kind),
            Token::Arrival(index) => self.greet(index as usize),
            Token::Peer(index) => match self
                .peers
                .get(index as usize)
                .map(|entry| entry.peer.shm.get())
            {
                Some(Some(link)) if !link.answer_bell() => self.fail(
                    Route(index),
                    Failure::Absent("it has closed its device".into()),
                ),
                Some(None) => self.continue_dial(Route(index)),
                _ => {}
            },
            _ => {}
        }
    }

    /// A live same-host peer that is using `held`, if there is one.
    pub fn holder(&mut self, held: Held) -> Option<Address> {
        self.take_answers();
        let holds = |link: &shm::ShmLink| link.peer.holds(held) && link.is_alive();
        let holder = self
            .rings
            .iter()
            .find(|peer| peer.shm.get().is_some_and(holds));
        holder.map(|peer| peer.source.address)
    }

    /// The route to a peer, which is dialled if it is new. `None` if nothing is there.
    pub(super) fn route(&mut self, address: Address) -> Option<Route> {
        if let Some(&route) = self.routes.get(&address) {
            return Some(route);
        }
        let route = self.add_peer(address);
        self.dial(route);
        if self.lost.pop_if(|lost| *lost == route).is_some() {
            self.peers.remove(route.0 as usize);
            return None;
        }
        Some(route)
    }

    fn add_peer(&mut self, address: Address) -> Route {
        let route = Route(self.peers.vacant_key() as u32);
        self.peers.insert(Entry::new(Source { route, address }));
        self.routes.entry(address).or_insert(route);
        route
    }

    fn dial(&mut self, route: Route) {
        let peer = &mut self.peers[route.0 as usize];
        if self.output.sockets.io.roce.is_some() {
            peer.peer.is_established.set(true);
            return peer.stage = Stage::Open;
        }
        peer.tries += 1;
        let dialled =
            Handshake::dial(&mut self.node, peer.peer.source.address).and_then(|handshake| {
                self.node
                    .poller
                    .add(handshake.socket(), Token::Peer(route.0))?;
                if let Handshake::Tcp(_) = handshake {
                    peer.max_payload = tcp::MAX_PAYLOAD;
                }
                peer.stage = Stage::Dialling(Box::new(handshake));
                Ok(())
            });
        dialled.unwrap_or_else(|failure| self.dial_failed(route, failure));
    }

    fn dial_failed(&mut self, route: Route, failure: Failure) {
        let peer = &mut self.peers[route.0 as usize];
        peer.stage = Stage::Postponed;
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
            if self.node.watch_listeners().is_err() {
                self.retry_later();
            }
            let is_postponed = |entry: &Entry| {
                matches!(entry.stage, Stage::Postponed) && !entry.peer.is_lost.get()
            };
            for route in self.routes_where(is_postponed) {
                self.dial(route);
            }
        }
        self.retry_at
    }

    fn continue_dial(&mut self, route: Route) {
        let peer = &mut self.peers[route.0 as usize];
        let mut handshake = match std::mem::replace(&mut peer.stage, Stage::Postponed) {
            Stage::Dialling(handshake) => handshake,
            other => return peer.stage = other,
        };
        let outcome = match handshake.advance(&mut self.node) {
            Ok(Step::Waiting) => return peer.stage = Stage::Dialling(handshake),
            Ok(Step::Met(_)) => self.establish(route, *handshake),
            Err(failure) => Err(failure),
        };
        outcome.unwrap_or_else(|failure| self.dial_failed(route, failure));
    }

    /// Takes up the `shm` dials that have been answered. Such a peer has had this side's heap since
    /// it answered, and may be at work there.
    fn take_answers(&mut self) {
        let is_dialling = |entry: &Entry| matches!(&entry.stage, Stage::Dialling(it) if matches!(**it, Handshake::Shm(_)));
        for route in self.routes_where(is_dialling) {
            self.continue_dial(route);
        }
    }

    fn establish(&mut self, route: Route, handshake: Handshake) -> Result<(), Failure> {
        let (node, entry) = (&mut self.node, &mut self.peers[route.0 as usize]);
        node.poller.remove(handshake.socket());
        entry.max_payload = match handshake {
            Handshake::Shm(handshake) => {
                node.poller.add(&handshake.socket, Token::Peer(route.0))?;
                let link = handshake.finish(node.own, node.heap.file())?;
                entry.peer.shm.get_or_init(|| link);
                self.rings.push(entry.peer.clone());
                self.status.has_rings.set(true);
                self.status.rings_version.fetch_add(1, Release);
                shm::MAX_PAYLOAD
            }
            Handshake::Tcp(handshake) => {
                let link = handshake.finish(node.key()?)?;
                self.output.sockets.add(&entry.peer, link)?;
                tcp::MAX_PAYLOAD
            }
        };
        entry.stage = Stage::Open;
        entry.peer.is_established.set(true);
        Ok(())
    }

    fn accept(&mut self, kind: Listener) {
        let Some(listener) = self.node.listener(kind) else {
            return;
        };
        let socket = match self.node.accept(listener) {
            Ok(Some(socket)) => socket,
            Ok(None) => return,
            Err(errno) => {
                if let (Errno::NOMEM | Errno::NOBUFS, None) = (errno, self.retry_at) {
                    runtime::error!("a peer waits to connect: {errno}");
                }
                self.node.poller.remove(listener);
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
                tcp::handshake::Handshake::accepted(socket, self.node.own).map(Handshake::Tcp)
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
            handshake.filter(|handshake| self.node.poller.add(handshake.socket(), token).is_ok())
        {
            self.arrivals.insert(Arrival {
                handshake,
                since: Instant::now(),
                origin,
            });
        }
    }

    fn greet(&mut self, index: usize) {
        let Some(arrival) = self.arrivals.get_mut(index) else {
            return;
        };
        let step = arrival.handshake.advance(&mut self.node);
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
        let origin = origin.map(|origin| self.node.hosts.identify(origin.ip()));
        let host = origin.filter(|origin| !origin.is_local && hello.ip().is_loopback());
        let address = Address {
            host: host.unwrap_or_else(|| self.node.hosts.identify(hello.ip())),
            slot: hello.slot,
        };
        let own = self.node.own;
        let route = match self
            .routes
            .get(&address)
            .copied()
            .filter(|_| address != own)
        {
            None => self.add_peer(address),
            Some(route) => {
                // Of two calls that cross, the one from the lower address is kept.
                let gives_way = match self.peers[route.0 as usize].stage {
                    Stage::Postponed => true,
                    Stage::Dialling(_) => (address.slot, address.host.ip) < (own.slot, own.host.ip),
                    _ => false,
                };
                if !gives_way {
                    return match handshake {
                        Handshake::Shm(handshake) => handshake.decline(own),
                        Handshake::Tcp(handshake) => {
                            self.node.key().map_or((), |key| handshake.decline(key))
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
    use settings::{Link, Settings};

    use super::*;
    use crate::memory::{Directory, Domain, Published, Terms};
    use crate::wire::{Key, Qpn};

    #[test]
    fn a_peer_at_work_in_the_heap_is_seen_before_its_answer_to_the_dial_is() {
        let open = || Fabric::new(&Settings::default().with_link(Link::Shm)).unwrap();
        let (mut owner, mut peer) = (open(), open());
        let (qp, key, right) = (Qpn::new(1), Key(0x100), Access::REMOTE_WRITE);
        let heap = &mut owner.node.heap;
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

        let callee = peer.node.own;
        owner.route(callee).unwrap();
        peer.accept(Listener::Unix);
        peer.greet(0);
        let back = peer.route(owner.node.own).unwrap();
        let link = peer.peers[back.0 as usize].peer.shm.get().unwrap();
        let grant = link.peer.grant(qp, qp, key).unwrap();
        let admission = grant.admit(right, 0, 8).unwrap();
        assert_eq!(owner.holder(Held::Key(key)), Some(callee));
        drop(admission);
        assert_eq!(owner.holder(Held::Key(key)), None);
    }
}
