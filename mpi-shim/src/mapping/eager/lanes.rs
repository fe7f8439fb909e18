//! Which eager mapping serves each peer, and the call to it.

use std::time::Instant;

use settings::Eager;

use super::datagram::Datagrams;
use super::pool::Pool;
use super::send::Credits;
use super::write::Ring;
use crate::base::{Lent, Result, WorldRank};
use crate::mapping::packet::{Header, Kind, Packet};
use crate::mapping::plan::Scheme;
use crate::path::{ByLocality, Greeter, Greeting, Locality, Paths};

/// A peer's mapping, and its place in that mapping's list.
#[derive(Clone, Copy)]
enum Lane {
    /// It has none until it is connected. This rank never has one.
    Unconnected,
    Write(u32),
    Send(u32),
    Datagram(u32),
}

pub struct Lanes {
    by_peer: Vec<Lane>,
    rings: Vec<Ring>,
    /// The ring that was looked at last.
    cursor: usize,
    credits: Vec<Credits>,
    /// Their buffers, and the place of those that all peers on a path share, if they do.
    pools: Vec<Pool>,
    shared: [Option<usize>; 2],
    datagrams: Vec<Datagrams>,
    pub schemes: ByLocality<Scheme>,
}

impl Lanes {
    pub fn new(paths: &mut Paths, schemes: ByLocality<Scheme>) -> Result<Self> {
        let (mut by_peer, mut datagrams) =
            (vec![Lane::Unconnected; paths.hosts.ranks()], Vec::new());
        let (mut pools, mut shared) = (Vec::new(), [None; 2]);
        for locality in Locality::ALL {
            let sizes = schemes[locality].queues;
            if !paths.hosts.uses(locality) {
                continue;
            } else if sizes.shared_receives > 0 {
                let link = paths.open_shared_link(locality)?;
                let mut pool = Pool::new(paths, link, sizes.shared_receives, sizes.receive_size)?;
                pool.post_all(paths);
                shared[locality as usize] = Some(pools.len());
                pools.push(pool);
            } else if schemes[locality].eager == Eager::Datagram {
                for (peer, lane) in (0..).map(WorldRank).zip(&mut by_peer) {
                    if paths.locality(peer) == locality && peer != paths.hosts.rank {
                        *lane = Lane::Datagram(datagrams.len() as u32);
                    }
                }
                datagrams.push(Datagrams::new(paths, locality, &schemes[locality])?);
            }
        }
        paths.watch_shared_queues();
        Ok(Self {
            by_peer,
            pools,
            shared,
            rings: Vec::new(),
            cursor: 0,
            credits: Vec::new(),
            datagrams,
            schemes,
        })
    }

    /// Whether packets for `peer` need a connection.
    pub fn is_connected_kind(&self, peer: WorldRank) -> bool {
        !matches!(self.by_peer[peer.index()], Lane::Datagram(_))
    }

    #[inline(always)]
    pub fn post(
        &mut self,
        paths: &mut Paths,
        peer: WorldRank,
        header: Header,
        payload: [Lent<'_>; 2],
    ) -> bool {
        if let Lane::Write(at) = self.by_peer[peer.index()] {
            return self.rings[at as usize].post(paths, header, payload);
        }
        // This keeps a ring's packet in registers. The other mappings make a call anyway.
        std::hint::cold_path();
        self.post_by_send(paths, peer, &{ header }, [payload[0], payload[1]])
    }

    #[inline(never)]
    fn post_by_send(
        &mut self,
        paths: &mut Paths,
        peer: WorldRank,
        &header: &Header,
        payload: [Lent<'_>; 2],
    ) -> bool {
        match self.by_peer[peer.index()] {
            Lane::Send(at) => self.credits[at as usize].post(paths, header, payload),
            Lane::Datagram(at) => self.datagrams[at as usize].post(paths, peer, header, payload),
            Lane::Write(_) | Lane::Unconnected => false,
        }
    }

    /// The next packet from any peer. It looks at every ring, and at least `looks` times in all.
    #[inline(always)]
    pub fn next(&mut self, paths: &mut Paths, looks: usize) -> Option<Packet> {
        if paths.completions.has_arrivals()
            && let Some(packet) = self.next_arrival(paths)
        {
            return Some(packet);
        }
        let mut cursor = self.cursor;
        for _ in 0..looks.max(self.rings.len()) {
            cursor = if cursor + 1 < self.rings.len() {
                cursor + 1
            } else {
                0
            };
            if let Some(packet) = self.rings.get_mut(cursor)?.next(paths) {
                self.cursor = cursor;
                return Some(packet);
            }
        }
        None
    }

    #[inline(never)]
    fn next_arrival(&mut self, paths: &mut Paths) -> Option<Packet> {
        loop {
            let arrival = paths.completions.next_arrival()?;
            let lane = paths
                .carried_by(arrival.link)
                .map(|peer| self.by_peer[peer.index()]);
            let packet = match lane {
                Some(Lane::Send(at)) => {
                    self.credits[at as usize].on_arrival(paths, &mut self.pools, arrival)
                }
                Some(Lane::Write(at)) => {
                    self.rings[at as usize].on_arrival(paths);
                    None
                }
                _ => {
                    for at in self.shared.into_iter().flatten() {
                        if self.pools[at].link == arrival.link {
                            self.pools[at].recycle(paths, arrival.slot);
                        }
                    }
                    let port = self.datagrams.iter_mut().find(|it| it.link == arrival.link);
                    port.and_then(|port| port.on_arrival(paths, arrival))
                }
            };
            if packet.is_some() {
                return packet;
            }
        }
    }

    #[inline(always)]
    pub fn release(&mut self, paths: &mut Paths, packet: &Packet) {
        match self.by_peer[packet.source.index()] {
            Lane::Write(at) => self.rings[at as usize].release(paths, packet),
            Lane::Send(at) => self.credits[at as usize].release(paths, &mut self.pools),
            Lane::Datagram(at) => self.datagrams[at as usize].release(paths, packet.source),
            Lane::Unconnected => {}
        }
    }

    pub fn report(&mut self, paths: &mut Paths, peer: WorldRank) -> bool {
        match self.by_peer[peer.index()] {
            Lane::Write(at) => self.rings[at as usize].report(paths),
            Lane::Send(at) => self.credits[at as usize].report(paths),
            Lane::Datagram(_) | Lane::Unconnected => true,
        }
    }

    pub fn nudge(&mut self, paths: &mut Paths, peer: WorldRank) -> bool {
        match self.by_peer[peer.index()] {
            Lane::Write(at) => self.rings[at as usize].wake(paths),
            Lane::Send(at) => self.credits[at as usize].nudge(paths),
            Lane::Datagram(at) => self.datagrams[at as usize].nudge(paths, peer),
            Lane::Unconnected => false,
        }
    }

    pub fn before_sleep(&mut self, paths: &mut Paths) {
        self.rings
            .iter_mut()
            .for_each(|ring| ring.before_sleep(paths));
        self.datagrams
            .iter_mut()
            .for_each(|port| port.before_sleep(paths));
    }

    pub fn run_timers(&mut self, paths: &mut Paths, now: Instant) {
        self.datagrams
            .iter_mut()
            .for_each(|port| port.run_timers(paths, now));
    }

    pub fn has_timers(&self) -> bool {
        self.datagrams.iter().any(Datagrams::has_timers)
    }

    pub fn has_rings(&self) -> bool {
        !self.rings.is_empty()
    }
}

impl Greeter for Lanes {
    fn prepare(&mut self, paths: &mut Paths, peer: WorldRank) -> Result<Greeting> {
        let (lane, scheme) = (
            &mut self.by_peer[peer.index()],
            &self.schemes[paths.locality(peer)],
        );
        let (shared, sizes) = (self.shared[paths.locality(peer) as usize], scheme.queues);
        match (*lane, scheme.eager) {
            (Lane::Unconnected, Eager::Write) => {
                self.rings.push(Ring::new(paths, peer, scheme)?);
                *lane = Lane::Write(self.rings.len() as u32 - 1);
            }
            (Lane::Unconnected, _) => {
                let pool = shared.unwrap_or(self.pools.len());
                if shared.is_none() {
                    let own = Pool::new(paths, peer.into(), sizes.receives, sizes.receive_size);
                    self.pools.push(own?);
                }
                self.credits.push(Credits::new(peer, scheme, pool));
                *lane = Lane::Send(self.credits.len() as u32 - 1);
            }
            _ => {}
        }
        match *lane {
            Lane::Write(at) => return Ok(self.rings[at as usize].prepare(paths)),
            Lane::Send(at) if shared.is_none() => {
                self.pools[self.credits[at as usize].pool].post_all(paths)
            }
            _ => {}
        }
        Ok(Greeting::default())
    }

    fn meet(&mut self, paths: &mut Paths, peer: WorldRank, greeting: Greeting) {
        if let Lane::Write(at) = self.by_peer[peer.index()] {
            self.rings[at as usize].meet(paths, greeting);
        }
    }

    fn send_first(&mut self, paths: &mut Paths, peer: WorldRank) {
        if let Lane::Send(at) = self.by_peer[peer.index()] {
            self.credits[at as usize].signal(paths, Kind::CREDIT);
        }
    }
}
