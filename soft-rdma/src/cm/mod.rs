//! The connection manager: endpoints, their addresses and their event channels.

mod door;
mod message;
mod patience;
mod protocol;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::RawFd;
use std::time::Instant;

use provider::abi::{
    Access, AhAttr, CmEventType, GlobalRoute, Mtu, PortSpace, QpAttr, QpAttrMask, QpState,
};
use provider::cm::{CmEvent, CmOption, ConnParam, REJECT_BY_PEER, UDP_QKEY};
use provider::{CmId, Error, Result};
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use settings::Settings;
use slab::Slab;

use self::door::{Door, Knock};
use self::message::Kind;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::message::Message;
use self::patience::Patience;
use crate::address::Address;
use crate::limits::MAX_OBJECTS;
use crate::link::Fabric;
use crate::os::{Doing, EventQueue, Token, random, socket};

/// 4.096 µs doubled this often, about a second, unless the program sets another.
const ACK_TIMEOUT: u8 = 18;
/// A millisecond, when faults lose packets. Probes keep a slow peer from counting against it.
const LOSSY_ACK_TIMEOUT: u8 = 8;
const EPHEMERAL_PORTS: std::ops::Range<u16> = 32768..61000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Idle,
    Bound,
    Listening,
    AddressResolved,
    RouteResolved,
    /// The active side has asked, and then has been answered.
    Connecting,
    Answered,
    /// The passive side has been asked, and then has answered.
    Requested,
    Accepted,
    Established,
    Disconnecting,
    Disconnected,
    Failed,
}

struct Endpoint {
    channel: usize,
    space: PortSpace,
    state: State,
    local: Option<SocketAddr>,
    peer: Option<SocketAddr>,
    door: Option<Door>,
    knock: Option<Knock>,
    /// When a knock first found no listener.
    refused: Option<Instant>,
    /// The peer's device, and its endpoint there or else zero.
    device: Option<Address>,
    remote: u32,
    /// This side's offer, and the peer's from this side's point of view.
    ours: ConnParam,
    theirs: ConnParam,
    is_passive: bool,
    psn: u32,
    remote_psn: u32,
    timeout: u8,
    traffic_class: u8,
}

impl Endpoint {
    fn expect(&self, states: &[State], call: &str) -> Result<()> {
        if states.contains(&self.state) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "cannot {call} with an endpoint whose state is {:?}",
            self.state
        )))
    }

    fn path(&self) -> Option<AhAttr> {
        let ip = self
            .device
            .map(|device| device.host.ip)
            .or(self.peer.map(|peer| peer.ip()))?;
        let grh = GlobalRoute {
            dgid: ip.into(),
            hop_limit: 64,
            traffic_class: self.traffic_class,
            ..GlobalRoute::default()
        };
        Some(AhAttr {
            grh,
            is_global: 1,
            port_num: 1,
            ..AhAttr::default()
        })
    }
}

pub struct Manager {
    ack_timeout: u8,
    channels: Slab<EventQueue<CmEvent>>,
    /// By random numbers, so that a late message finds nobody.
    endpoints: FxHashMap<u32, Endpoint>,
    patience: Patience,
}

impl Manager {
    pub fn new(settings: &Settings) -> Self {
        let loses_packets = settings
            .faults
            .as_ref()
            .is_some_and(|faults| faults.drop + faults.reorder > 0.0);
        Self {
            ack_timeout: if loses_packets {
                LOSSY_ACK_TIMEOUT
            } else {
                ACK_TIMEOUT
            },
            channels: Slab::new(),
            patience: Default::default(),
            endpoints: FxHashMap::default(),
        }
    }

    pub fn create_channel(&mut self) -> Result<(usize, RawFd)> {
        let queue = EventQueue::new()?;
        let fd = queue.fd();
        Ok((self.channels.insert(queue), fd))
    }

    pub fn channel(&mut self, channel: usize) -> Result<&mut EventQueue<CmEvent>> {
        self.channels
            .get_mut(channel)
            .ok_or_else(|| Error::invalid("the event channel does not exist"))
    }

    pub fn destroy_channel(&mut self, channel: usize) -> Result<()> {
        self.channel(channel)?;
        if self
            .endpoints
            .values()
            .any(|endpoint| endpoint.channel == channel)
        {
            return Err(Error::new(
                libc::EBUSY,
                "an endpoint still uses the event channel",
            ));
        }
        self.channels.remove(channel);
        Ok(())
    }

    fn endpoint(&mut self, id: u32) -> Result<&mut Endpoint> {
        self.endpoints
            .get_mut(&id)
            .ok_or_else(|| Error::invalid("the endpoint does not exist"))
    }

    /// Queues an event on its endpoint's channel.
    pub fn post(&mut self, event: CmEvent) -> Result<()> {
        let channel = self.endpoint(event.id.index() as u32)?.channel;
        self.channels[channel].push(event);
        Ok(())
    }

    pub fn create_id(&mut self, channel: usize, space: PortSpace) -> Result<u32> {
        self.channel(channel)?;
        if space.name().is_none() {
            return Err(Error::unsupported(format!(
                "soft0 has the TCP and UDP port spaces, not {:#x}",
                space.0
            )));
        } else if self.endpoints.len() >= MAX_OBJECTS {
            return Err(Error::new(
                libc::ENOMEM,
                format!("soft0 holds at most {MAX_OBJECTS} endpoints in one process"),
            ));
        }
        let mut id = 0;
        while id == 0 || self.endpoints.contains_key(&id) {
            id = random();
        }
        let endpoint = Endpoint {
            channel,
            space,
            state: State::Idle,
            local: None,
            peer: None,
            door: None,
            knock: None,
            refused: None,
            device: None,
            remote: 0,
            ours: ConnParam::default(),
            theirs: ConnParam::default(),
            is_passive: false,
            psn: random::<u32>() >> 8,
            remote_psn: 0,
            timeout: self.ack_timeout,
            traffic_class: 0,
        };
        self.endpoints.insert(id, endpoint);
        Ok(id)
    }

    /// The waiting events of an endpoint, with the requests that it has as a listener.
    fn take_events(&mut self, id: u32) -> Result<std::collections::VecDeque<CmEvent>> {
        let (channel, name) = (self.endpoint(id)?.channel, CmId::from_index(id as usize));
        let mut ids = vec![name];
        Ok(self.channels[channel].extract(|event| {
            ids.extend(Some(event.id).filter(|_| event.listener == Some(name)));
            ids.contains(&event.id)
        }))
    }

    pub fn destroy_id(&mut self, id: u32, fabric: &mut Fabric) -> Result<()> {
        for event in self
            .take_events(id)?
            .iter()
            .filter(|event| event.listener.is_some() && event.id.index() != id as usize)
        {
            self.destroy_id(event.id.index() as u32, fabric)?;
        }
        match self.endpoint(id)?.state {
            State::Connecting | State::Answered | State::Requested | State::Accepted => {
                _ = self.send(
                    id,
                    Kind::REJECT,
                    REJECT_BY_PEER,
                    &ConnParam::default(),
                    fabric,
                )
            }
            State::Established => {
                _ = self.send(id, Kind::DISCONNECT, 0, &ConnParam::default(), fabric)
            }
            _ => {}
        }
        self.endpoints.remove(&id);
        Ok(())
    }

    pub fn migrate_id(&mut self, id: u32, channel: usize) -> Result<()> {
        self.channel(channel)?;
        for event in self.take_events(id)? {
            self.endpoint(event.id.index() as u32)?.channel = channel;
            self.channels[channel].push(event);
        }
        self.endpoint(id)?.channel = channel;
        Ok(())
    }

    pub fn set_option(&mut self, id: u32, option: CmOption) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        match option {
            CmOption::TypeOfService(class) => endpoint.traffic_class = class,
            CmOption::AckTimeout(timeout @ ..32) => endpoint.timeout = timeout,
            CmOption::AckTimeout(timeout) => {
                return Err(Error::invalid(format!(
                    "an ack timeout is at most 31, not {timeout}"
                )));
            }
            // A port is free the moment its endpoint is gone.
            CmOption::ReuseAddress(_) => {}
        }
        Ok(())
    }

    /// The endpoint's own address and its peer's.
    pub fn addresses(&mut self, id: u32) -> Result<[Option<SocketAddr>; 2]> {
        self.endpoint(id)
            .map(|endpoint| [endpoint.local, endpoint.peer])
    }

    pub fn bind(&mut self, id: u32, address: SocketAddr, fabric: &mut Fabric) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::Idle], "bind")?;
        if !address.ip().is_unspecified() && !fabric.station.hosts.identify(address.ip()).is_local {
            return Err(Error::new(
                libc::EADDRNOTAVAIL,
                format!("{} is not an address of this host", address.ip()),
            ));
        }
        let claim = |port| {
            let address = SocketAddr::new(address.ip(), port);
            Door::claim(&fabric.station, endpoint.space, address).map(|door| (door, address))
        };
        let claimed = match address.port() {
            0 => (0..1000)
                .map(|_| claim(ephemeral_port()))
                .find(|claimed| !matches!(claimed, Err(Errno::ADDRINUSE)))
                .unwrap_or(Err(Errno::ADDRINUSE)),
            port => claim(port),
        };
        let (door, address) = claimed.doing(&format!("bind to {address}"))?;
        (endpoint.door, endpoint.local, endpoint.state) = (Some(door), Some(address), State::Bound);
        Ok(())
    }

    pub fn listen(&mut self, id: u32, fabric: &mut Fabric) -> Result<()> {
        match self.endpoint(id)?.state {
            State::Idle => self.bind(id, (Ipv4Addr::UNSPECIFIED, 0).into(), fabric)?,
            State::Listening => return Ok(()),
            _ => {}
        }
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::Bound], "listen")?;
        for listener in endpoint.door.iter().flat_map(|door| &door.0) {
            socket::listen(listener).doing("listen for connections")?;
            fabric.station.poller.add(listener, Token::Endpoint(id))?;
        }
        endpoint.state = State::Listening;
        Ok(())
    }

    pub fn resolve_address(
        &mut self,
        id: u32,
        source: Option<SocketAddr>,
        mut destination: SocketAddr,
        fabric: &mut Fabric,
    ) -> Result<()> {
        self.endpoint(id)?
            .expect(&[State::Idle, State::Bound], "resolve an address")?;
        let is_specific = |source: &SocketAddr| source.port() != 0 || !source.ip().is_unspecified();
        if let (State::Idle, Some(source)) = (self.endpoint(id)?.state, source.filter(is_specific))
        {
            self.bind(id, source, fabric)?;
        }
        if destination.ip().is_unspecified() {
            destination.set_ip(if destination.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        let host = fabric.station.hosts.identify(destination.ip());
        let default_ip = if host.is_local {
            destination.ip()
        } else {
            fabric.station.own.host.ip
        };
        let endpoint = self.endpoint(id)?;
        let ip = endpoint
            .local
            .map(|local| local.ip())
            .filter(|ip: &IpAddr| !ip.is_unspecified())
            .unwrap_or(default_ip);
        endpoint.local = Some(SocketAddr::new(
            ip,
            endpoint
                .local
                .map_or_else(ephemeral_port, |local| local.port()),
        ));
        (endpoint.peer, endpoint.state) = (Some(destination), State::AddressResolved);
        self.post(event(id, CmEventType::ADDR_RESOLVED, 0))
    }

    pub fn resolve_route(&mut self, id: u32) -> Result<()> {
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::AddressResolved], "resolve a route")?;
        endpoint.state = State::RouteResolved;
        self.post(event(id, CmEventType::ROUTE_RESOLVED, 0))
    }

    /// The attributes that move the endpoint's queue pair to `state`.
    pub fn qp_attributes(&mut self, id: u32, state: QpState) -> Result<(QpAttr, QpAttrMask)> {
        use QpAttrMask as Mask;
        let endpoint = self.endpoint(id)?;
        let Endpoint { ours, theirs, .. } = &*endpoint;
        let attr = QpAttr {
            qp_state: state,
            port_num: 1,
            qkey: UDP_QKEY,
            qp_access_flags: Access::REMOTE,
            ah_attr: endpoint.path().unwrap_or_default(),
            path_mtu: Mtu::MTU_4096,
            dest_qp_num: theirs.qp_num,
            rq_psn: endpoint.remote_psn,
            sq_psn: endpoint.psn,
            max_dest_rd_atomic: theirs.responder_resources,
            max_rd_atomic: theirs.initiator_depth,
            // 0.64 ms. The kernel's manager asks for 655 ms, which would only make tests slow.
            min_rnr_timer: 12,
            timeout: endpoint.timeout,
            retry_cnt: if endpoint.is_passive {
                theirs.retry_count
            } else {
                ours.retry_count.min(7)
            },
            rnr_retry: theirs.rnr_retry_count,
            ..QpAttr::default()
        };
        let knows_peer = endpoint.remote != 0;
        let mask = match (endpoint.space, state) {
            (PortSpace::UDP, QpState::INIT) => Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY,
            (PortSpace::UDP, QpState::RTR) => Mask::empty(),
            (PortSpace::UDP, QpState::RTS) => Mask::SQ_PSN,
            (_, QpState::INIT) => Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS,
            (_, QpState::RTR) if knows_peer => {
                Mask::AV
                    | Mask::PATH_MTU
                    | Mask::DEST_QPN
                    | Mask::RQ_PSN
                    | Mask::MAX_DEST_RD_ATOMIC
                    | Mask::MIN_RNR_TIMER
            }
            (_, QpState::RTS) if knows_peer => {
                Mask::SQ_PSN
                    | Mask::TIMEOUT
                    | Mask::RETRY_CNT
                    | Mask::RNR_RETRY
                    | Mask::MAX_QP_RD_ATOMIC
            }
            _ => {
                return Err(Error::invalid(format!(
                    "an endpoint whose state is {:?} has no attributes for {state}",
                    endpoint.state
                )));
            }
        };
        Ok((attr, mask | Mask::STATE))
    }
}

fn event(id: u32, event_type: CmEventType, status: i32) -> CmEvent {
    CmEvent {
        event_type,
        id: CmId::from_index(id as usize),
        listener: None,
        status,
        param: ConnParam::default(),
        ud: None,
    }
}

fn ephemeral_port() -> u16 {
    EPHEMERAL_PORTS.start + random::<u16>() % EPHEMERAL_PORTS.len() as u16
}
