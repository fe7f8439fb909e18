//! The links as the transport and the engine use them, from any thread.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use provider::Result;
use rustc_hash::FxHashMap;
use settings::Settings;

use super::control::Frame;
use super::fabric::Fabric;
use super::peer::{Peer, Status};
use super::{Failure, multicast, roce};
use crate::address::Address;
use crate::memory::{PeerMemory, Span};
use crate::os::{Guard, Lock};
use crate::transport::{Link, Network, Path, Refusal, Source};
use crate::wire::{Header, Key, Qpn};

/// A queue pair's packets in flight when faults lose some.
const LOSSY_WINDOW: u32 = 64;

type Sent = std::result::Result<(), Refusal>;

pub struct Links {
    fabric: Arc<Lock<Fabric>>,
    pub status: Arc<Status>,
    /// Faults or a capture are on, so every packet passes through the fabric.
    pub is_tapped: bool,
    /// By route, so that a datagram to another peer than the last allocates nothing. It is locked
    /// under the fabric.
    made: Lock<FxHashMap<u32, Arc<PeerLink>>>,
}

struct PeerLink {
    peer: Arc<Peer>,
    fabric: Arc<Lock<Fabric>>,
    is_tapped: bool,
}

impl Links {
    pub fn new(settings: &Settings) -> Result<Self> {
        let fabric = Fabric::new(settings)?;
        Ok(Self {
            status: fabric.status.clone(),
            is_tapped: fabric.output.tap.is_some(),
            fabric: Arc::new(Lock::new(fabric)),
            made: Lock::new(FxHashMap::default()),
        })
    }

    /// No queue pair may be locked under it.
    #[inline]
    pub fn fabric(&self) -> Guard<'_, Fabric> {
        self.fabric.lock()
    }

    /// Sends what a post has left for sockets, unless more posts are likely to follow at once.
    #[inline]
    pub fn flush_post(&self) {
        self.fabric().output.sockets.flush_post();
    }

    /// Offers the sockets whatever waits for them, and says whether they took any.
    #[inline]
    pub fn flush(&self) -> bool {
        self.status.has_unsent.get() && self.fabric().output.sockets.flush()
    }

    /// Says whether traffic on sockets should wake the background thread.
    pub fn watch_sockets(&self, is_wanted: bool) {
        // A new link's first packets must be seen, unless the thread that takes it up says otherwise.
        let is_wanted = is_wanted || !self.status.has_sockets.get();
        let fabric = &mut *self.fabric();
        fabric.output.sockets.watch(&fabric.node.poller, is_wanted);
    }

    /// The control frames that have come.
    pub fn take_control_frames(&self) -> Vec<(Source, Frame)> {
        std::iter::from_fn(|| self.status.control_frames.pop()).collect()
    }

    /// Acts on a control frame, and gives back one that is a message for the connection manager.
    /// Every packet that came before it must have been handled.
    pub fn on_control_frame(&self, source: &Source, frame: Frame) -> Option<Vec<u8>> {
        let mut fabric = self.fabric();
        let control = &mut fabric.peers.get_mut(source.route.0 as usize)?.control;
        match frame {
            Frame::Probe(number) => control.owed = Some(number),
            Frame::Answer(number) => control.answered = number,
            Frame::Message(bytes) => return Some(bytes),
        }
        None
    }

    /// Notes that a peer is gone, if that is news.
    #[cold]
    pub(super) fn fail(&self, peer: &Peer, failure: Failure) {
        let mut fabric = self.fabric();
        if !peer.is_lost.get() {
            fabric.fail(peer.source.route, failure);
        }
    }

    /// Frees the route of a lost peer, which no queue pair may still use.
    pub fn remove(&self, peer: &Peer) {
        let mut fabric = self.fabric();
        self.made.lock().remove(&peer.source.route.0);
        fabric.remove(peer);
    }
}

impl Network for Links {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn path(&self, address: Address) -> Option<Path> {
        let mut fabric = self.fabric();
        let route = fabric.route(address)?;
        let (entry, output) = (&fabric.peers[route.0 as usize], &fabric.output);
        let is_roce = output.sockets.io.roce.is_some();
        let is_lossy = output.tap.as_ref().is_some_and(|tap| tap.is_lossy());
        let window = (is_roce.then_some(roce::WINDOW)).or(is_lossy.then_some(LOSSY_WINDOW));
        let make = || {
            Arc::new(PeerLink {
                peer: entry.peer.clone(),
                fabric: self.fabric.clone(),
                is_tapped: self.is_tapped,
            })
        };
        let link = self.made.lock().entry(route.0).or_insert_with(make).clone();
        Some(Path {
            route,
            link,
            max_payload: window.map_or(entry.max_payload, |_| 0),
            window,
            has_probes: !is_roce,
        })
    }

    fn multicast(&self, group: IpAddr, header: &Header, payload: &[Span<'_>]) -> Sent {
        multicast::send(&self.fabric().node, group, header, payload)
    }

    fn report_failure(&self) {
        self.status.has_control_work.raise();
    }
}

impl PeerLink {
    /// A function of its own, so that a packet for a ring does not pay for its registers.
    #[inline(never)]
    fn send_through_fabric(&self, header: &Header, payload: &[Span<'_>]) -> Sent {
        self.fabric.lock().send(&self.peer, header, payload)
    }
}

impl Link for PeerLink {
    fn send(&self, lane: usize, header: &Header, payload: &[Span<'_>]) -> Sent {
        match self.peer.shm.get() {
            Some(link) if !self.is_tapped => link.send(lane, header, payload),
            _ => self.send_through_fabric(header, payload),
        }
    }

    fn send_datagram(&self, lane: usize, header: &Header, payload: &[Span<'_>]) -> Sent {
        match (!self.peer.has_backlog.get()).then(|| self.send(lane, header, payload)) {
            None | Some(Err(Refusal::Full)) => self
                .fabric
                .lock()
                .send_datagram(&self.peer, header, payload),
            Some(outcome) => outcome,
        }
    }

    fn send_corked(&self, header: &Header) -> bool {
        let mut fabric = self.fabric.lock();
        !self.is_tapped
            && !self.peer.is_lost.get()
            && fabric.output.sockets.send_corked(&self.peer.source, header)
    }

    fn memory(&self) -> Option<&Arc<PeerMemory>> {
        let link = self.peer.shm.get().filter(|_| !self.is_tapped)?;
        Some(&link.peer)
    }

    fn read_private(&self, ends: [Qpn; 2], source: (Key, u64), sink: Span<'_>) -> bool {
        (self.peer.shm.get()).is_some_and(|link| link.read_private(ends, source, sink))
    }

    fn is_established(&self) -> bool {
        self.peer.is_established.get()
    }

    fn probe(&self) -> u64 {
        let mut fabric = self.fabric.lock();
        fabric.status.has_control_work.raise();
        fabric
            .control(&self.peer)
            .map_or(u64::MAX, |control| control.ask())
    }

    fn answered(&self) -> u64 {
        (self.fabric.lock().control(&self.peer)).map_or(0, |control| control.answered)
    }
}
