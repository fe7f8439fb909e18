//! Connects to each peer on first use. When two ranks call each other at once, the lower one wins.

use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, RawFd};

use bytemuck::{Pod, Zeroable};
use verbs::cm::{self, ConnectRequest, Endpoint, EndpointId, Event};
use verbs::{Device, Rc, Transport};

use super::Wire;
use crate::engine::{Error, Result, WorldRank};
use crate::mapping::{Carrier, Plan, Ring};

/// Calls to a peer that may fail before it counts as lost.
const ATTEMPTS: u8 = 4;

/// The private data of a request and of its acceptance.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Hello {
    job: u32,
    rank: WorldRank,
    ring: Ring,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Stage {
    #[default]
    Unconnected,
    Dialling,
    /// The peer refused this rank's call because its own is on the way.
    Expecting,
    /// Accepted. On iWARP the passive side may not send until it has also `heard` a packet.
    Answering {
        established: bool,
        heard: bool,
    },
    Open,
}

#[derive(Default)]
struct Line {
    stage: Stage,
    endpoint: Option<Endpoint>,
    failures: u8,
}

pub struct Connections {
    /// By link.
    lines: Vec<Line>,
    listener: Option<Endpoint>,
    channel: Option<cm::Channel>,
    /// Where each rank listens.
    pub addresses: Vec<SocketAddr>,
    /// Tells this job's ranks from a stray caller.
    pub job: u32,
    /// How many are between `Unconnected` and `Open`.
    pub under_way: usize,
    /// How many more the completion queue has room for.
    allowed: usize,
}

impl Connections {
    pub(super) fn new(device: &Device, plan: &Plan, completions: usize) -> Result<Self> {
        let (mut channel, mut listener) = (None, None);
        if plan.connects() {
            let address = SocketAddr::new(device.ip_address()?, 0);
            listener = Some(channel.insert(cm::Channel::new(device)?).listen(address)?);
        }
        Ok(Self {
            lines: (0..=plan.ranks).map(|_| Line::default()).collect(),
            listener,
            channel,
            addresses: Vec::new(),
            job: 0,
            under_way: 0,
            allowed: completions.saturating_sub(plan.datagram_completions())
                / plan.completions_per_link(),
        })
    }

    /// Where this rank listens, if the mappings use connections.
    pub fn address(&self) -> Option<SocketAddr> {
        self.listener.as_ref().map(Endpoint::local_addr)
    }

    /// Readable when there are events; negative if there never will be.
    pub fn descriptor(&self) -> RawFd {
        self.channel
            .as_ref()
            .map_or(-1, |channel| channel.as_fd().as_raw_fd())
    }

    pub(super) fn is_dialling(&self, link: usize) -> bool {
        self.lines[link].stage == Stage::Dialling
    }

    pub(super) fn hang_up(&mut self) {
        self.lines.iter_mut().for_each(|line| line.endpoint = None);
        self.listener = None;
    }

    fn link_of(&self, endpoint: EndpointId) -> Option<usize> {
        self.lines.iter().position(|line| {
            line.endpoint
                .as_ref()
                .is_some_and(|own| own.id() == endpoint)
        })
    }

    fn enter(&mut self, link: usize, stage: Stage) {
        let is_under_way = |stage| usize::from(!matches!(stage, Stage::Unconnected | Stage::Open));
        let earlier = std::mem::replace(&mut self.lines[link].stage, stage);
        self.under_way = self.under_way + is_under_way(stage) - is_under_way(earlier);
    }
}

impl Wire {
    /// Starts to connect `link`, unless that has been done.
    #[inline]
    pub fn connect(&mut self, link: usize, carrier: &mut impl Carrier) {
        if self.connections.lines[link].stage == Stage::Unconnected
            && self.failure.is_none()
            && let Err(error) = self.dial(link, carrier)
        {
            self.fail(error);
        }
    }

    #[cold]
    fn dial(&mut self, link: usize, carrier: &mut impl Carrier) -> Result<()> {
        let hello = self.prepare(link, carrier)?;
        let Connections {
            channel,
            addresses,
            lines,
            ..
        } = &mut self.connections;
        let (Some(channel), Some(qp)) = (channel, &self.links[link].qp) else {
            return Err(Error::Device("these mappings make no connections".into()));
        };
        let options = cm::Options::new().private_data(bytemuck::bytes_of(&hello));
        lines[link].endpoint = Some(channel.connect(qp, addresses[link], &options)?);
        self.connections.enter(link, Stage::Dialling);
        Ok(())
    }

    /// Gives `link` a new queue pair with its receives posted, in place of any earlier attempt's.
    fn prepare(&mut self, link: usize, carrier: &mut impl Carrier) -> Result<Hello> {
        self.give_up(link);
        let Some(left) = self.connections.allowed.checked_sub(1) else {
            let reason = "its completion queue is too small for another connection; use FARSIDE_EAGER=datagram";
            return Err(Error::Device(reason.into()));
        };
        self.links[link].qp = Some(self.create_qp::<Rc>(self.plan.receives_per_link)?);
        self.connections.allowed = left;
        let ring = if self.carries_packets(link) {
            carrier.prepare(self, link)?
        } else {
            Ring::default()
        };
        Ok(Hello {
            job: self.connections.job,
            rank: self.rank,
            ring,
        })
    }

    fn give_up(&mut self, link: usize) {
        self.connections.lines[link].endpoint = None;
        if self.links[link].qp.take().is_some() {
            self.connections.allowed += 1;
            // Its flushed receives must not be taken for those of a successor with the same number.
            self.reap();
        }
    }

    /// A rank's connection to itself is only for one-sided operations.
    fn carries_packets(&self, link: usize) -> bool {
        link != self.rank.index() && link != self.loopback_link()
    }

    /// Handles the connection manager's events.
    pub fn answer(&mut self, carrier: &mut impl Carrier) {
        while self.failure.is_none() {
            let Some(channel) = &mut self.connections.channel else {
                return;
            };
            let outcome = match channel.poll() {
                Ok(None) => return,
                Ok(Some(event)) => self.handle(event, carrier),
                Err(error) => Err(error.into()),
            };
            self.activity += 1;
            match outcome {
                Err(error) if !self.closing => self.fail(error),
                _ => {}
            }
        }
    }

    fn handle(&mut self, event: Event, carrier: &mut impl Carrier) -> Result<()> {
        let endpoint = match event {
            Event::Request(request) => return self.consider(request, carrier),
            Event::Established { endpoint, .. }
            | Event::Rejected { endpoint, .. }
            | Event::Failed { endpoint, .. }
            | Event::Disconnected { endpoint, .. } => endpoint,
            _ => return Ok(()),
        };
        let Some(link) = self.connections.link_of(endpoint) else {
            return Ok(());
        };
        match (event, self.connections.lines[link].stage) {
            (Event::Established { private_data, .. }, Stage::Dialling) => {
                match self.read_hello(&private_data) {
                    Some(hello) => {
                        self.meet(link, hello, carrier);
                        self.open(link);
                        if self.waits_to_hear(link) {
                            carrier.speak_first(self, link);
                        }
                    }
                    None => self.lose(link, "another program answered at its address"),
                }
            }
            (Event::Established { .. }, Stage::Answering { heard, .. }) => {
                self.go_on_answering(link, true, heard)
            }
            (Event::Rejected { by_peer: true, .. }, Stage::Dialling)
                if link < self.rank.index() =>
            {
                self.give_up(link);
                self.connections.enter(link, Stage::Expecting);
            }
            (Event::Rejected { .. }, Stage::Dialling) => {
                self.redial(link, "it refused the connection".into(), carrier)?
            }
            (Event::Failed { error, .. }, Stage::Dialling) => {
                self.redial(link, error.to_string(), carrier)?
            }
            (Event::Failed { error, .. }, _) => self.lose(link, error.to_string()),
            _ => self.lose(link, "it closed the connection"),
        }
        Ok(())
    }

    /// A listener's backlog may overflow, and a card's manager gives up on a peer that is slow.
    fn redial(&mut self, link: usize, reason: String, carrier: &mut impl Carrier) -> Result<()> {
        let line = &mut self.connections.lines[link];
        line.failures += 1;
        if line.failures < ATTEMPTS {
            return self.dial(link, carrier);
        }
        self.lose(link, reason);
        Ok(())
    }

    fn consider(&mut self, request: ConnectRequest, carrier: &mut impl Carrier) -> Result<()> {
        let hello = self.read_hello(request.private_data());
        let link = hello.map(|hello| {
            if hello.rank == self.rank {
                self.loopback_link()
            } else {
                hello.rank.index()
            }
        });
        let is_welcome = |&link: &usize| match self.connections.lines[link].stage {
            Stage::Unconnected | Stage::Expecting => true,
            Stage::Dialling => link < self.rank.index(),
            Stage::Answering { .. } | Stage::Open => false,
        };
        let Some((hello, link)) = hello.zip(link.filter(is_welcome)) else {
            // The caller may have given up already.
            let _ = request.reject(&[]);
            return Ok(());
        };
        let own = self.prepare(link, carrier)?;
        self.meet(link, hello, carrier);
        let options = cm::Options::new().private_data(bytemuck::bytes_of(&own));
        let qp = self.links[link].qp.as_ref().expect("it has just been made");
        match request.accept(qp, &options) {
            Ok(endpoint) => self.connections.lines[link].endpoint = Some(endpoint),
            Err(error) => self.lose(link, error.to_string()),
        }
        self.go_on_answering(link, false, !self.waits_to_hear(link));
        Ok(())
    }

    fn read_hello(&self, private_data: &[u8]) -> Option<Hello> {
        let hello: Hello = bytemuck::pod_read_unaligned(private_data.get(..size_of::<Hello>())?);
        (hello.job == self.connections.job && hello.rank.index() < self.plan.ranks).then_some(hello)
    }

    fn meet(&mut self, link: usize, hello: Hello, carrier: &mut impl Carrier) {
        if self.carries_packets(link) {
            carrier.meet(link, hello.ring);
        }
    }

    fn waits_to_hear(&self, link: usize) -> bool {
        self.domain.pd.device().transport() == Transport::IWARP && self.carries_packets(link)
    }

    /// A packet has come on a link that is not open yet.
    #[cold]
    pub fn hear(&mut self, link: usize) {
        if let Stage::Answering { established, .. } = self.connections.lines[link].stage {
            self.go_on_answering(link, established, true);
        }
    }

    fn go_on_answering(&mut self, link: usize, established: bool, heard: bool) {
        if established && heard {
            self.open(link);
        } else {
            self.connections
                .enter(link, Stage::Answering { established, heard });
        }
    }

    fn open(&mut self, link: usize) {
        if let Some(qp) = &self.links[link].qp
            && self.failure.is_none()
        {
            let inline = self.inline_of(qp);
            self.links[link].queue.open(self.plan.send_depth, inline);
            self.connections.enter(link, Stage::Open);
            self.counters.queue_pairs += 1;
        }
    }
}
