//! The table of peers, and all that is sent to them other than straight into a ring.

use std::sync::Arc;
use std::sync::atomic::Ordering::Release;
use std::time::Instant;

use provider::Result;
use provider::abi::Mtu;
use rustc_hash::FxHashMap;
use rustix::net::{Shutdown, shutdown};
use settings::Settings;
use slab::Slab;

use super::backlog::Backlog;
use super::control::Control;
use super::faults::DelayLine;
use super::handshake::{Arrival, Handshake};
use super::peer::{Peer, Status};
use super::socket_output::SocketOutput;
use super::tap::Tap;
use super::{Failure, LocalNode, shm};
use crate::address::Address;
use crate::memory::Span;
use crate::transport::{Refusal, Route, Source};
use crate::wire::Header;

type Sent = std::result::Result<(), Refusal>;

pub(super) enum Stage {
    Dialling(Box<Handshake>),
    /// It is dialled again shortly.
    Postponed,
    Open,
}

pub(super) struct Entry {
    pub peer: Arc<Peer>,
    pub stage: Stage,
    /// Dials so far.
    pub tries: u32,
    pub max_payload: u32,
    pub control: Control,
    backlog: Backlog,
    /// Packets that faults hold back.
    delayed: DelayLine,
}

impl Entry {
    pub fn new(source: Source) -> Self {
        Self {
            peer: Arc::new(Peer::new(source)),
            stage: Stage::Postponed,
            tries: 0,
            max_payload: shm::MAX_PAYLOAD,
            control: Control::default(),
            backlog: Backlog::default(),
            delayed: DelayLine::default(),
        }
    }
}

/// The way out, past the tap if there is one.
pub(super) struct Output {
    pub sockets: SocketOutput,
    pub tap: Option<Box<Tap>>,
}

#[inline(always)]
fn transmit(
    sockets: &mut SocketOutput,
    peer: &Peer,
    header: &Header,
    payload: &[Span<'_>],
) -> Sent {
    match peer.shm.get() {
        Some(link) => link.send(0, header, payload),
        None => sockets.send(&peer.source, header, payload),
    }
}

impl Output {
    #[inline]
    fn send(
        &mut self,
        peer: &Peer,
        delayed: &mut DelayLine,
        header: &Header,
        payload: &[Span<'_>],
    ) -> Sent {
        let Some(tap) = &mut self.tap else {
            return transmit(&mut self.sockets, peer, header, payload);
        };
        if !peer.is_established.get() && !tap.is_down {
            return Err(Refusal::Full);
        }
        let transmit = &mut |header: &Header, payload: &[Span<'_>]| {
            transmit(&mut self.sockets, peer, header, payload)
        };
        let outcome = tap.send(peer, delayed, header, payload, transmit);
        if tap.due.is_some() {
            self.sockets.status.has_kept_packets.set(true);
        }
        outcome
    }
}

/// Everything between this device instance and the others. A [`Route`] is an index into `peers`.
pub struct Fabric {
    pub node: LocalNode,
    pub(super) status: Arc<Status>,
    /// A link to this instance itself has two entries, one for each end.
    pub(super) peers: Slab<Entry>,
    pub(super) routes: FxHashMap<Address, Route>,
    /// The peers on `shm` links.
    pub(super) rings: Vec<Arc<Peer>>,
    pub(super) output: Output,
    pub(super) arrivals: Slab<Arrival>,
    /// When to dial the postponed peers, and to listen again after running out of descriptors.
    pub(super) retry_at: Option<Instant>,
    pub(super) lost: Vec<Route>,
    /// The peers for which datagrams are kept.
    backlogged: Vec<Route>,
}

impl Fabric {
    pub fn new(settings: &Settings) -> Result<Self> {
        let (node, status) = (LocalNode::open(settings)?, Arc::<Status>::default());
        let sockets = SocketOutput::new(settings.io, &node, status.clone())?;
        Ok(Self {
            output: Output {
                sockets,
                tap: Tap::new(settings, node.own)?,
            },
            node,
            status,
            peers: Slab::new(),
            routes: FxHashMap::default(),
            rings: Vec::new(),
            arrivals: Slab::new(),
            retry_at: None,
            lost: Vec::new(),
            backlogged: Vec::new(),
        })
    }

    /// The port's active MTU, and whether faults have taken it down.
    pub fn port(&self) -> (Mtu, bool) {
        let roce = self.output.sockets.io.roce.as_ref();
        let is_down = self.output.tap.as_ref().is_some_and(|tap| tap.is_down);
        (roce.map_or(Mtu::MTU_4096, |link| link.mtu), is_down)
    }

    pub fn set_port_down(&mut self, is_down: bool) {
        (self.output.tap.iter_mut()).for_each(|tap| tap.is_down = is_down);
    }

    /// What has been set up, as labels and text for people.
    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let mut facts = self.node.describe();
        facts.push((
            "tcp io",
            self.output.sockets.io.batcher.lock().describe().into(),
        ));
        facts
    }

    pub(super) fn routes_where(&self, wanted: impl Fn(&Entry) -> bool) -> Vec<Route> {
        let entries = self.peers.iter().filter(|(_, entry)| wanted(entry));
        entries.map(|(index, _)| Route(index as u32)).collect()
    }

    /// The control traffic of a peer, unless it is lost.
    pub(super) fn control(&mut self, peer: &Peer) -> Option<&mut Control> {
        (!peer.is_lost.get()).then(|| &mut self.peers[peer.index()].control)
    }

    #[inline]
    pub(super) fn send(&mut self, peer: &Peer, header: &Header, payload: &[Span<'_>]) -> Sent {
        if peer.is_lost.get() {
            return Err(Refusal::Full);
        }
        (self.output).send(peer, &mut self.peers[peer.index()].delayed, header, payload)
    }

    pub(super) fn send_datagram(
        &mut self,
        peer: &Peer,
        header: &Header,
        payload: &[Span<'_>],
    ) -> Sent {
        if peer.is_lost.get() {
            return Err(Refusal::Full);
        }
        let Entry {
            backlog, delayed, ..
        } = &mut self.peers[peer.index()];
        let outcome = backlog.send_or_keep(header, payload, || {
            self.output.send(peer, delayed, header, payload)
        });
        peer.has_backlog.set(!backlog.is_clear());
        if !backlog.is_empty() && !self.backlogged.contains(&peer.source.route) {
            self.backlogged.push(peer.source.route);
            self.status.has_kept_packets.set(true);
        }
        outcome
    }

    /// Sends the kept datagrams that their links have room for, and the delayed packets whose time
    /// has come. Says whether a datagram left.
    #[cold]
    pub fn send_kept_packets(&mut self) -> bool {
        let mut has_sent = false;
        self.backlogged.retain(|route| {
            let Entry {
                peer,
                backlog,
                delayed,
                ..
            } = &mut self.peers[route.0 as usize];
            backlog.release(|header, bytes| {
                let is_sent = self
                    .output
                    .send(peer, delayed, header, &[bytes.into()])
                    .is_ok();
                has_sent |= is_sent;
                is_sent
            });
            !backlog.is_empty()
        });
        let (Output { sockets, tap }, now) = (&mut self.output, Instant::now());
        if let Some(tap) = tap
            && tap.due.take_if(|due| *due <= now).is_some()
        {
            for (_, Entry { peer, delayed, .. }) in &mut self.peers {
                let transmit = &mut |header: &Header, payload: &[Span<'_>]| {
                    transmit(sockets, peer, header, payload)
                };
                tap.release(peer, delayed, now, transmit);
            }
        }
        let has_more = !self.backlogged.is_empty() || self.delayed_until().is_some();
        self.status.has_kept_packets.set(has_more);
        has_sent
    }

    /// When a delayed packet is next due.
    pub fn delayed_until(&self) -> Option<Instant> {
        self.output.tap.as_ref()?.due
    }

    /// Sends the control frames that wait. A probe is not answered while its route `is_blocked`, as
    /// acknowledgements may be waiting there.
    pub fn send_control(&mut self, is_blocked: impl Fn(Route) -> bool) {
        for (
            _,
            Entry {
                peer,
                control,
                delayed,
                ..
            },
        ) in &mut self.peers
        {
            if control.is_idle() {
                continue;
            }
            let send = |header: &Header, bytes: &[u8]| {
                self.output
                    .send(peer, delayed, header, &[bytes.into()])
                    .is_ok()
            };
            if control.send(!is_blocked(peer.source.route), send) {
                // Its program may have stopped polling to wait for the event.
                peer.shm.get().inspect(|link| link.wake_peer());
            }
            if !control.is_idle() {
                self.status.has_control_work.raise();
            }
        }
    }

    /// Gives up on hosts that have stopped answering.
    pub fn check_hosts(&mut self, now: Instant) {
        for route in self.output.sockets.cut_off(now) {
            self.fail(
                route,
                Failure::Refused("its host has stopped answering".into()),
            );
        }
    }

    /// Notes that a peer is gone. Whoever next asks for its address dials again.
    #[cold]
    pub(super) fn fail(&mut self, route: Route, failure: Failure) {
        let peer = &self.peers[route.0 as usize].peer;
        if peer.is_lost.get() {
            return;
        }
        let address = peer.source.address;
        match failure {
            Failure::Refused(why) => runtime::error!("no link with {address}: {why}"),
            Failure::Absent(why) => log::debug!("no link with {address}: {why}"),
            Failure::TryLater => {
                log::warn!("no link with {address}: it kept turning the connection away")
            }
        }
        peer.is_lost.set(true);
        self.routes.retain(|_, known| *known != route);
        self.lost.push(route);
        self.status.has_control_work.raise();
    }

    /// The peers that have been lost. Each must be given to [`Self::remove`].
    pub fn take_lost(&mut self) -> Vec<Arc<Peer>> {
        let peer = |route: Route| self.peers[route.0 as usize].peer.clone();
        self.lost.drain(..).map(peer).collect()
    }

    /// Frees the route of a lost peer, which no queue pair may still use.
    pub(super) fn remove(&mut self, peer: &Peer) {
        let route = peer.source.route;
        if let Some(link) = peer.shm.get() {
            // The lanes keep the socket open until they next look.
            self.node.poller.remove(&link.socket);
            let _ = shutdown(&link.socket, Shutdown::Both);
            self.rings.retain(|known| known.source.route != route);
            self.status.has_rings.set(!self.rings.is_empty());
            self.status.rings_version.fetch_add(1, Release);
        }
        self.backlogged.retain(|&known| known != route);
        self.output.sockets.remove(route);
        self.peers.remove(peer.index());
    }
}
