//! Connects to each peer on first use. When two ranks call each other at once, the lower one wins.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use verbs::Access;
use verbs::cm::{self, ConnectRequest, Endpoint, EndpointId, Event};

use super::hosts::Locality;
use super::link::LinkId;
use super::memory::RemoteAddress;
use super::paths::Paths;
use crate::base::{Failure, Result, WorldRank};

/// Calls to a peer that may fail before it counts as lost.
const ATTEMPTS: u8 = 4;

/// What the two ends of a new connection tell each other about their packets.
pub type Greeting = [u64; 3];

/// The part that the layer above plays when a link that carries packets is connected.
pub trait Greeter {
    /// Readies the new queue pair of `peer`'s link.
    fn prepare(&mut self, paths: &mut Paths, peer: WorldRank) -> Result<Greeting>;
    /// Learns what the peer's `prepare` returned.
    fn meet(&mut self, paths: &mut Paths, peer: WorldRank, greeting: Greeting);
    /// Sends a packet that means nothing, which lets the side that was called send.
    fn send_first(&mut self, paths: &mut Paths, peer: WorldRank);
}

/// The private data of a request and of its acceptance.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    job: u32,
    rank: WorldRank,
    anchor: RemoteAddress,
    greeting: Greeting,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Unconnected,
    Dialling,
    /// The peer refused this rank's call because its own is on the way.
    Expecting,
    Accepted,
    Established,
}

#[derive(Default)]
struct Connection {
    stage: Stage,
    endpoint: Option<Endpoint>,
    failures: u8,
}

/// The connection manager of one device.
struct Listener {
    _endpoint: Endpoint,
    channel: cm::Channel,
    /// The widest path on the device.
    locality: Locality,
    /// A word that peers READ, to learn that their WRITEs have landed.
    anchor: RemoteAddress,
}

#[derive(Default)]
pub struct Connector {
    connections: FxHashMap<LinkId, Connection>,
    links: FxHashMap<EndpointId, LinkId>,
    /// By device; empty if the mappings make no connections.
    listeners: Vec<Listener>,
    /// How many connections are begun and not yet established.
    pub under_way: usize,
}

impl Connector {
    /// Listens on every device, and enters the addresses in the directory.
    pub fn listen(paths: &mut Paths) -> Result<Self> {
        let mut connector = Self::default();
        for index in 0..paths.adapters.len() {
            let uses = |&path: &Locality| paths.registry.device_of(path) == index;
            let localities: Vec<_> = Locality::ALL.into_iter().filter(uses).collect();
            let locality = localities[localities.len() - 1];
            let buffers = &mut paths.adapters[index].buffers;
            let device = buffers.pd().device().clone();
            let channel = cm::Channel::new(&device)?;
            let endpoint = channel.listen(SocketAddr::new(device.ip_address()?, 0))?;
            for path in localities {
                paths.directory.own[path as usize].set_listener(endpoint.local_addr());
            }
            let mut anchor = RemoteAddress::default();
            if paths.attributes[locality].writes_complete_early {
                anchor = buffers
                    .allocate(&mut paths.activity, 8, Access::REMOTE_READ)?
                    .remote();
            }
            connector.listeners.push(Listener {
                _endpoint: endpoint,
                channel,
                locality,
                anchor,
            });
        }
        Ok(connector)
    }

    /// These are readable when there are events.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let descriptor = |listener: &Listener| listener.channel.as_fd().as_raw_fd();
        self.listeners.iter().map(descriptor)
    }

    /// Ends every connection. The descriptors stay open.
    pub fn hang_up(&mut self) {
        self.connections.clear();
        self.links.clear();
        self.under_way = 0;
    }

    /// Starts to connect `link`, unless that has been done.
    #[inline]
    pub fn connect(&mut self, paths: &mut Paths, link: LinkId, greeter: &mut impl Greeter) {
        if !paths.entries[link.index()].link.queue.is_open()
            && self.stage(link) == Stage::Unconnected
            && !paths.activity.has_failed()
            && let Err(failure) = self.dial(paths, link, greeter)
        {
            paths.activity.fail(failure);
        }
    }

    /// Handles the connection managers' events.
    pub fn poll(&mut self, paths: &mut Paths, greeter: &mut impl Greeter) {
        for device in 0..self.listeners.len() {
            while !paths.activity.has_failed() {
                let outcome = match self.listeners[device].channel.poll() {
                    Ok(None) => break,
                    Ok(Some(Event::Request(request))) => {
                        self.answer(paths, device, request, greeter)
                    }
                    Ok(Some(event)) => self.handle(paths, event, greeter),
                    Err(error) => Err(error.into()),
                };
                paths.activity.events += 1;
                match outcome {
                    Err(failure) if !paths.activity.is_closing => paths.activity.fail(failure),
                    _ => {}
                }
            }
        }
    }

    fn stage(&self, link: LinkId) -> Stage {
        let connection = self.connections.get(&link);
        connection.map_or(Stage::Unconnected, |connection| connection.stage)
    }

    fn enter(&mut self, paths: &mut Paths, link: LinkId, stage: Stage) {
        let is_under_way = |stage| !matches!(stage, Stage::Unconnected | Stage::Established);
        let connection = self.connections.entry(link).or_default();
        let earlier = std::mem::replace(&mut connection.stage, stage);
        self.under_way += usize::from(is_under_way(stage));
        self.under_way -= usize::from(is_under_way(earlier));
        paths.entries[link.index()].link.is_dialling = stage == Stage::Dialling;
    }

    fn set_endpoint(&mut self, link: LinkId, endpoint: Option<Endpoint>) {
        self.links
            .extend(endpoint.iter().map(|endpoint| (endpoint.id(), link)));
        let connection = self.connections.entry(link).or_default();
        if let Some(earlier) = std::mem::replace(&mut connection.endpoint, endpoint) {
            self.links.remove(&earlier.id());
        }
    }

    #[cold]
    fn dial(&mut self, paths: &mut Paths, id: LinkId, greeter: &mut impl Greeter) -> Result<()> {
        if self.listeners.is_empty() {
            return Err(Failure::Device("these mappings make no connections".into()));
        }
        let hello = self.prepare(paths, id, greeter)?;
        let link = &paths.entries[id.index()].link;
        let address = paths
            .directory
            .look_up(link.peer, link.locality)?
            .listener();
        let options = cm::Options::new().private_data(bytemuck::bytes_of(&hello));
        let qp = link.connected().expect("it has just been made");
        let endpoint = self.listeners[link.device]
            .channel
            .connect(qp, address, &options)?;
        self.set_endpoint(id, Some(endpoint));
        self.enter(paths, id, Stage::Dialling);
        Ok(())
    }

    /// A listener's backlog may overflow, and a card's manager gives up on a peer that is slow.
    fn redial(
        &mut self,
        paths: &mut Paths,
        link: LinkId,
        reason: impl ToString,
        greeter: &mut impl Greeter,
    ) -> Result<()> {
        let connection = self.connections.entry(link).or_default();
        connection.failures += 1;
        if connection.failures < ATTEMPTS {
            return self.dial(paths, link, greeter);
        }
        paths.lose(link, reason);
        Ok(())
    }

    /// Gives `link` a new queue pair with its receives posted, in place of any earlier attempt's.
    fn prepare(
        &mut self,
        paths: &mut Paths,
        link: LinkId,
        greeter: &mut impl Greeter,
    ) -> Result<Hello> {
        self.set_endpoint(link, None);
        paths.renew_qp(link)?;
        let greeting = packet_peer(paths, link).map(|peer| greeter.prepare(paths, peer));
        Ok(Hello {
            job: paths.directory.job,
            rank: paths.hosts.rank,
            anchor: self.listeners[paths.entries[link.index()].link.device].anchor,
            greeting: greeting.transpose()?.unwrap_or_default(),
        })
    }

    fn handle(
        &mut self,
        paths: &mut Paths,
        event: Event,
        greeter: &mut impl Greeter,
    ) -> Result<()> {
        let (Event::Established { endpoint, .. }
        | Event::Rejected { endpoint, .. }
        | Event::Failed { endpoint, .. }
        | Event::Disconnected { endpoint, .. }) = event
        else {
            return Ok(());
        };
        let Some(&link) = self.links.get(&endpoint) else {
            return Ok(());
        };
        match (event, self.stage(link)) {
            (Event::Established { private_data, .. }, Stage::Dialling) => {
                let Some(hello) = read_hello(paths, &private_data) else {
                    paths.lose(link, "another program answered at its address");
                    return Ok(());
                };
                meet(paths, link, hello, greeter);
                if let Some(peer) = self.establish(paths, link, true) {
                    greeter.send_first(paths, peer);
                }
            }
            (Event::Established { .. }, Stage::Accepted) => _ = self.establish(paths, link, false),
            (Event::Rejected { private_data, .. }, Stage::Dialling)
                if private_data.starts_with(&paths.directory.job.to_ne_bytes()) =>
            {
                self.set_endpoint(link, None);
                paths.discard_qp(link);
                self.enter(paths, link, Stage::Expecting);
            }
            (Event::Rejected { .. }, Stage::Dialling) => {
                self.redial(paths, link, "it refused the connection", greeter)?
            }
            (Event::Failed { error, .. }, Stage::Dialling) => {
                self.redial(paths, link, error, greeter)?
            }
            (Event::Failed { error, .. }, _) => paths.lose(link, error),
            _ => paths.lose(link, "it closed the connection"),
        }
        Ok(())
    }

    fn answer(
        &mut self,
        paths: &mut Paths,
        device: usize,
        request: ConnectRequest,
        greeter: &mut impl Greeter,
    ) -> Result<()> {
        // The caller may have given up already, so a refusal may fail.
        let Some(hello) = read_hello(paths, request.private_data()) else {
            let _ = request.reject(&[]);
            return Ok(());
        };
        let (rank, locality) = (paths.hosts.rank, self.listeners[device].locality);
        let link = match hello.rank == rank {
            true => paths.add_link(rank, locality),
            false => paths.link_through(hello.rank, locality),
        };
        let is_welcome = match self.stage(link) {
            Stage::Unconnected | Stage::Expecting => true,
            Stage::Dialling => hello.rank < rank,
            Stage::Accepted | Stage::Established => false,
        };
        if !is_welcome {
            // The job's number tells the caller to wait for this rank's own call.
            let number = paths.directory.job.to_ne_bytes();
            let _ = request.reject(if hello.rank > rank { &number } else { &[] });
            return Ok(());
        }
        let own = self.prepare(paths, link, greeter)?;
        meet(paths, link, hello, greeter);
        let options = cm::Options::new().private_data(bytemuck::bytes_of(&own));
        let qp = paths.entries[link.index()].link.connected();
        match request.accept(qp.expect("it has just been made"), &options) {
            Ok(endpoint) => self.set_endpoint(link, Some(endpoint)),
            Err(error) => paths.lose(link, error),
        }
        self.enter(paths, link, Stage::Accepted);
        Ok(())
    }

    /// Opens `link`. Returns its peer if the side that was called waits for a first packet.
    fn establish(&mut self, paths: &mut Paths, id: LinkId, is_caller: bool) -> Option<WorldRank> {
        let locality = paths.locality(id);
        let peer = packet_peer(paths, id).filter(|_| paths.attributes[locality].caller_sends_first);
        let link = &mut paths.entries[id.index()].link;
        link.open(
            paths.sizes[locality].send_depth,
            peer.is_some() && !is_caller,
        );
        paths.activity.counters.queue_pairs += 1;
        self.enter(paths, id, Stage::Established);
        peer
    }
}

/// A rank's connection to itself is only for one-sided operations, as a detour is.
fn packet_peer(paths: &Paths, link: LinkId) -> Option<WorldRank> {
    paths
        .carried_by(link)
        .filter(|&peer| peer != paths.hosts.rank)
}

fn read_hello(paths: &Paths, private_data: &[u8]) -> Option<Hello> {
    let hello: Hello = bytemuck::pod_read_unaligned(private_data.get(..size_of::<Hello>())?);
    (hello.job == paths.directory.job && hello.rank.index() < paths.hosts.ranks()).then_some(hello)
}

fn meet(paths: &mut Paths, link: LinkId, hello: Hello, greeter: &mut impl Greeter) {
    paths.entries[link.index()].operations.anchor = hello.anchor;
    if let Some(peer) = packet_peer(paths, link) {
        greeter.meet(paths, peer, hello.greeting);
    }
}
