//! Connects to each peer on first use. When two ranks call each other at once, the lower one wins.

use std::os::fd::RawFd;
use std::time::{Duration, Instant};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;
use settings::Progress;
use verbs::{Access, Capability};

use super::hosts::Locality;
use super::link::LinkId;
use super::memory::RemoteAddress;
use super::paths::Paths;
use super::setup::{ByDatagram, ByManager, Notice, Setup};
use crate::base::{Failure, Result, WorldRank};

/// Calls to a peer that may fail before it counts as lost.
const ATTEMPTS: u32 = 4;
/// The wait after the first failure. Each later one is four times as long.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// The wait for a call that the peer is known to be making, or to be about to repeat.
const EXPECT_FOR: Duration = Duration::from_secs(1);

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
    /// An attempt has ended. This rank calls again, unless the peer is first.
    Waiting,
    Accepted,
    Established,
}

#[derive(Default)]
struct Connection {
    stage: Stage,
    failures: u32,
    /// Calls that timed out while the peer may have been busy, which are no failures.
    timeouts: u32,
}

/// Where one device is called.
struct Listener {
    setup: Box<dyn Setup>,
    /// The widest path on the device.
    locality: Locality,
    /// A word that peers READ, to learn that their WRITEs have landed.
    anchor: RemoteAddress,
}

#[derive(Default)]
pub struct Connector {
    connections: FxHashMap<LinkId, Connection>,
    /// When each link that is waiting calls again.
    redials: Vec<(Instant, LinkId)>,
    /// Whether a peer that computes answers no call until it is next in MPI.
    peers_may_be_busy: bool,
    /// By device; empty if the mappings make no connections.
    listeners: Vec<Listener>,
    /// How many connections are begun and not yet established.
    pub under_way: usize,
}

impl Connector {
    /// Listens on every device, and enters the addresses in the directory.
    pub fn listen(paths: &mut Paths, progress: Progress) -> Result<Self> {
        let mut connector = Self {
            peers_may_be_busy: progress == Progress::Poll,
            ..Self::default()
        };
        for index in 0..paths.adapters.len() {
            let uses = |&path: &Locality| paths.registry.device_of(path) == index;
            let localities: Vec<_> = Locality::ALL.into_iter().filter(uses).collect();
            let locality = localities[localities.len() - 1];
            let buffers = &mut paths.adapters[index].buffers;
            let (pd, can) = (buffers.pd(), &paths.attributes[locality]);
            let setup: Box<dyn Setup> =
                match can.has_connection_manager() || !can.supports(Capability::Ud) {
                    true => Box::new(ByManager::listen(pd.device())?),
                    false => Box::new(ByDatagram::listen(
                        pd,
                        paths.directory.job,
                        paths.hosts.ranks(),
                    )?),
                };
            for path in localities {
                setup.describe(&mut paths.directory.own[path as usize]);
            }
            let mut anchor = RemoteAddress::default();
            if paths.attributes[locality].writes_complete_early {
                anchor = buffers
                    .allocate(&mut paths.activity, 8, Access::REMOTE_READ)?
                    .remote();
            }
            connector.listeners.push(Listener {
                setup,
                locality,
                anchor,
            });
        }
        Ok(connector)
    }

    /// These are readable when there are events.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.listeners.iter().map(|it| it.setup.descriptor())
    }

    /// Ends every connection. The descriptors stay open.
    pub fn hang_up(&mut self) {
        for (link, _) in self.connections.drain() {
            (self.listeners.iter_mut()).for_each(|it| it.setup.forget(link));
        }
        self.redials.clear();
        self.under_way = 0;
    }

    /// Starts to connect `link`, unless that has been done.
    #[inline]
    pub fn connect(&mut self, paths: &mut Paths, link: LinkId, greeter: &mut impl Greeter) {
        if !paths.links[link].link.queue.is_open()
            && self.stage(link) == Stage::Unconnected
            && !paths.activity.has_failed()
            && let Err(failure) = self.dial(paths, link, greeter)
        {
            paths.activity.fail(failure);
        }
    }

    /// Takes the connections as far as they go.
    pub fn poll(&mut self, paths: &mut Paths, now: Instant, greeter: &mut impl Greeter) {
        for device in 0..self.listeners.len() {
            while !paths.activity.has_failed() {
                let qps = |link: LinkId| paths.links[link].link.connected();
                let outcome = match self.listeners[device].setup.next(now, &qps) {
                    Ok(None) => break,
                    Ok(Some(notice)) => self.handle(paths, device, notice, now, greeter),
                    Err(failure) => {
                        paths.activity.fail(failure);
                        break;
                    }
                };
                paths.activity.events += 1;
                outcome.unwrap_or_else(|failure| paths.activity.fail_unless_closing(failure));
            }
        }
        while !paths.activity.has_failed()
            && let Some(due) = self.redials.iter().position(|redial| redial.0 <= now)
        {
            let (_, link) = self.redials.swap_remove(due);
            if self.stage(link) == Stage::Waiting {
                let outcome = self.dial(paths, link, greeter);
                outcome.unwrap_or_else(|failure| paths.activity.fail_unless_closing(failure));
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
        paths.links[link].link.is_dialling = matches!(stage, Stage::Dialling | Stage::Accepted);
    }

    fn setup_of(&mut self, paths: &Paths, link: LinkId) -> &mut dyn Setup {
        &mut *self.listeners[paths.links[link].link.device].setup
    }

    #[cold]
    fn dial(&mut self, paths: &mut Paths, id: LinkId, greeter: &mut impl Greeter) -> Result<()> {
        if self.listeners.is_empty() {
            return Err(Failure::Device("these mappings make no connections".into()));
        }
        let hello = self.prepare(paths, id, greeter)?;
        let link = &paths.links[id].link;
        let peer = paths.directory.look_up(link.peer, link.locality)?;
        let qp = link.connected().expect("it has just been made");
        (self.setup_of(paths, id)).dial(id, qp, &peer, bytemuck::bytes_of(&hello))?;
        self.enter(paths, id, Stage::Dialling);
        Ok(())
    }

    /// Ends the attempt on `link`, and calls again when that is `due`.
    fn wait(&mut self, paths: &mut Paths, link: LinkId, due: Instant) {
        self.setup_of(paths, link).forget(link);
        paths.discard_qp(link);
        self.redials.push((due, link));
        self.enter(paths, link, Stage::Waiting);
    }

    /// A listener's backlog may overflow, and a refusal may lose its reason on the way. A peer that
    /// `may_be_busy` is called for as long as it takes, since the launcher ends the job if it dies.
    fn retry(
        &mut self,
        paths: &mut Paths,
        link: LinkId,
        now: Instant,
        reason: &str,
        may_be_busy: bool,
    ) {
        let peer = paths.links[link].link.peer;
        log::info!("a call to rank {peer} has failed: {reason}");
        let connection = self.connections.entry(link).or_default();
        let failures = match may_be_busy {
            true => &mut connection.timeouts,
            false => &mut connection.failures,
        };
        *failures = failures.saturating_add(1);
        let pause = FIRST_PAUSE * 4u32.pow((*failures).min(ATTEMPTS - 1) - 1);
        if *failures >= ATTEMPTS && !may_be_busy {
            return paths.lose(link, reason);
        } else if *failures == ATTEMPTS {
            runtime::error!(
                "rank {} still waits for rank {peer} to answer its first call. Under \
                 FARSIDE_PROGRESS=poll it may be computing; if not, the network loses the calls",
                paths.hosts.rank
            );
        }
        self.wait(paths, link, now + pause);
    }

    /// An accepted call has come to nothing. Most likely it had waited for this rank so long that
    /// the caller gave it up, which is no fault of the peer's.
    fn drop_stale_call(&mut self, paths: &mut Paths, link: LinkId, now: Instant) {
        match paths.links[link].link.peer == paths.hosts.rank {
            true => paths.lose(link, "its connection to itself has failed"),
            false => self.wait(paths, link, now + EXPECT_FOR),
        }
    }

    /// Gives `link` a new queue pair with its receives posted, in place of any earlier attempt's.
    fn prepare(
        &mut self,
        paths: &mut Paths,
        link: LinkId,
        greeter: &mut impl Greeter,
    ) -> Result<Hello> {
        self.setup_of(paths, link).forget(link);
        paths.renew_qp(link)?;
        let greeting = packet_peer(paths, link).map(|peer| greeter.prepare(paths, peer));
        Ok(Hello {
            job: paths.directory.job,
            rank: paths.hosts.rank,
            anchor: self.listeners[paths.links[link].link.device].anchor,
            greeting: greeting.transpose()?.unwrap_or_default(),
        })
    }

    fn handle(
        &mut self,
        paths: &mut Paths,
        device: usize,
        notice: Notice,
        now: Instant,
        greeter: &mut impl Greeter,
    ) -> Result<()> {
        let is_caller = |link| self.stage(link) == Stage::Dialling;
        let is_accepted = |link| self.stage(link) == Stage::Accepted;
        match notice {
            Notice::Call(hello) => return self.answer(paths, device, &hello, now, greeter),
            Notice::Established(link, hello) if is_caller(link) => {
                let Some(hello) = read_hello(paths, &hello) else {
                    paths.lose(link, "another program answered at its address");
                    return Ok(());
                };
                meet(paths, link, hello, greeter);
                if let Some(peer) = self.establish(paths, link, true) {
                    greeter.send_first(paths, peer);
                }
            }
            Notice::Established(link, _) if is_accepted(link) => {
                _ = self.establish(paths, link, false)
            }
            Notice::Established(..) => {}
            Notice::Refused(link, _) | Notice::Unanswered(link) | Notice::Failed(link, _)
                if is_accepted(link) =>
            {
                self.drop_stale_call(paths, link, now);
            }
            Notice::Refused(link, reason) if is_caller(link) => {
                match reason.starts_with(&paths.directory.job.to_ne_bytes()) {
                    true => self.wait(paths, link, now + EXPECT_FOR),
                    false => self.retry(paths, link, now, "it refused the connection", false),
                }
            }
            Notice::Unanswered(link) if is_caller(link) => {
                let reason = "it answers no call; `farside doctor` checks each host";
                self.retry(paths, link, now, reason, self.peers_may_be_busy);
            }
            Notice::Failed(link, reason) if is_caller(link) => {
                self.retry(paths, link, now, &reason, false)
            }
            Notice::Failed(link, reason) => paths.lose(link, reason),
            Notice::Refused(link, _) | Notice::Unanswered(link) | Notice::Closed(link) => {
                paths.lose(link, "it closed the connection");
            }
        }
        Ok(())
    }

    fn answer(
        &mut self,
        paths: &mut Paths,
        device: usize,
        hello: &[u8],
        now: Instant,
        greeter: &mut impl Greeter,
    ) -> Result<()> {
        let Some(hello) = read_hello(paths, hello) else {
            self.listeners[device].setup.refuse(&[]);
            return Ok(());
        };
        let (rank, locality) = (paths.hosts.rank, self.listeners[device].locality);
        let link = match hello.rank == rank {
            true => paths.links.add(rank, locality).id,
            false => paths.link_through(hello.rank, locality),
        };
        // The job's number tells the caller to wait for this rank's own call. A caller that was
        // accepted calls again only if it has given that up.
        let number = paths.directory.job.to_ne_bytes();
        let refusal: Option<&[u8]> = match self.stage(link) {
            Stage::Dialling if hello.rank > rank => Some(&number),
            Stage::Established => Some(&[]),
            _ => None,
        };
        if let Some(reason) = refusal {
            self.listeners[device].setup.refuse(reason);
            return Ok(());
        }
        let own = self.prepare(paths, link, greeter)?;
        meet(paths, link, hello, greeter);
        self.enter(paths, link, Stage::Accepted);
        let qp = paths.links[link].link.connected();
        let (qp, own) = (qp.expect("it has just been made"), bytemuck::bytes_of(&own));
        if let Err(failure) = self.listeners[device].setup.accept(link, qp, own) {
            log::warn!("cannot accept the call of rank {}: {failure}", hello.rank);
            self.drop_stale_call(paths, link, now);
        }
        Ok(())
    }

    /// Opens `link`. Returns its peer if the side that was called waits for a first packet.
    fn establish(&mut self, paths: &mut Paths, id: LinkId, is_caller: bool) -> Option<WorldRank> {
        let locality = paths.locality(id);
        let peer = packet_peer(paths, id).filter(|_| paths.attributes[locality].caller_sends_first);
        let link = &mut paths.links[id].link;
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
    paths.links[link].operations.anchor = hello.anchor;
    if let Some(peer) = packet_peer(paths, link) {
        greeter.meet(paths, peer, hello.greeting);
    }
}
