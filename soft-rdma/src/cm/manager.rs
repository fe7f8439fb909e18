//! The table of endpoints, with their event channels, options and addresses.

use std::collections::{BTreeSet, VecDeque};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::RawFd;
use std::time::Instant;

use provider::abi::{CmEventType, PortSpace, QpAttr, QpAttrMask, QpState};
use provider::cm::{CmEvent, CmOption, ConnParam};
use provider::{CmId, Error, Result};
use rustc_hash::FxHashMap;
use rustix::io::Errno;
use settings::Settings;
use slab::Slab;

use super::endpoint::{Endpoint, State};
use super::message::Kind;
use super::port::Binding;
use crate::limits::MAX_OBJECTS;
use crate::link::Fabric;
use crate::os::{Doing, EventQueue, Token, random, socket};

/// 4.096 µs doubled this often, about a second, unless the program sets another.
const ACK_TIMEOUT: u8 = 18;
/// A millisecond, when faults lose packets. Probes keep a slow peer from counting against it.
const LOSSY_ACK_TIMEOUT: u8 = 8;
const EPHEMERAL_PORTS: std::ops::Range<u16> = 32768..61000;
/// The backlog of a listener that names none, as in Linux.
const DEFAULT_BACKLOG: u32 = 1024;

pub struct Manager {
    ack_timeout: u8,
    channels: Slab<EventQueue<CmEvent>>,
    /// By random numbers, so that a late message finds nobody.
    pub(super) endpoints: FxHashMap<u32, Endpoint>,
    /// When an endpoint's request is sent again, or its time-wait ends. It may be gone by then.
    pub(super) timers: BTreeSet<(Instant, u32)>,
    /// Where this device's latest request was accepted.
    pub(super) last_server: Option<SocketAddr>,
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
            endpoints: FxHashMap::default(),
            timers: BTreeSet::new(),
            last_server: None,
        }
    }

    pub fn create_channel(&mut self) -> Result<(usize, RawFd)> {
        let queue = EventQueue::new()?;
        let fd = queue.fd();
        Ok((self.channels.insert(queue), fd))
    }

    fn channel(&mut self, channel: usize) -> Result<&mut EventQueue<CmEvent>> {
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

    pub(super) fn endpoint(&mut self, id: u32) -> Result<&mut Endpoint> {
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

    /// Takes a channel's oldest event. A request that is taken makes room in the backlog.
    pub fn next_event(&mut self, channel: usize) -> Result<Option<CmEvent>> {
        let event = self.channel(channel)?.pop();
        if let Some(listener) = event.as_ref().and_then(|event| event.listener) {
            self.endpoint(listener.index() as u32)?.unread_requests -= 1;
        }
        Ok(event)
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
        let endpoint = Endpoint::new(id, channel, space, self.ack_timeout);
        self.endpoints.insert(id, endpoint);
        Ok(id)
    }

    /// The waiting events of an endpoint, with the requests that it has as a listener.
    fn take_events(&mut self, id: u32) -> Result<VecDeque<CmEvent>> {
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
        let endpoint = self.endpoint(id)?;
        let last_message = match endpoint.state {
            State::RequestSent if endpoint.is_datagram() => None,
            State::RequestSent
            | State::ReplyReceived
            | State::RequestReceived
            | State::ReplySent => Some(Kind::REJECT),
            State::Established => Some(Kind::DISCONNECT),
            _ => None,
        };
        if let Some(kind) = last_message {
            endpoint.send(kind, &ConnParam::default(), fabric);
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
            CmOption::FamilyOnly(only) => {
                endpoint.expect(&[State::Idle, State::Bound], "set AFONLY")?;
                endpoint.family_only = Some(only);
            }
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
        if !address.ip().is_unspecified() && !fabric.node.hosts.identify(address.ip()).is_local {
            return Err(Error::new(
                libc::EADDRNOTAVAIL,
                format!("{} is not an address of this host", address.ip()),
            ));
        }
        let bind = |port| {
            let address = SocketAddr::new(address.ip(), port);
            Binding::new(&fabric.node, endpoint.space, address, endpoint.family_only)
                .map(|binding| (binding, address))
        };
        let is_taken = |errno| matches!(errno, Errno::ADDRINUSE | Errno::ADDRNOTAVAIL);
        let bound = match address.port() {
            0 => (0..1000)
                .map(|_| bind(ephemeral_port()))
                .find(|bound| !matches!(*bound, Err(errno) if is_taken(errno)))
                .unwrap_or(Err(Errno::ADDRINUSE)),
            port => bind(port),
        };
        let (binding, address) = match bound {
            Err(errno) if is_taken(errno) => {
                let reason = format!("cannot bind to {address}: the port is in use");
                return Err(Error::new(errno.raw_os_error(), reason));
            }
            bound => bound.doing(&format!("bind to {address}"))?,
        };
        (endpoint.binding, endpoint.local) = (Some(binding), Some(address));
        endpoint.state = State::Bound;
        Ok(())
    }

    pub fn listen(&mut self, id: u32, backlog: u32, fabric: &mut Fabric) -> Result<()> {
        if self.endpoint(id)?.state == State::Idle {
            self.bind(id, (Ipv4Addr::UNSPECIFIED, 0).into(), fabric)?;
        }
        let endpoint = self.endpoint(id)?;
        endpoint.expect(&[State::Bound, State::Listening], "listen")?;
        if let (State::Bound, Some(binding)) = (endpoint.state, &endpoint.binding) {
            for listener in &binding.listeners {
                socket::listen(listener).doing("listen for connections")?;
                fabric.node.poller.add(listener, Token::Endpoint(id))?;
            }
        }
        endpoint.state = State::Listening;
        endpoint.backlog = match backlog {
            0 => DEFAULT_BACKLOG,
            _ => backlog,
        };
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
        let host = fabric.node.hosts.identify(destination.ip());
        let default_ip = if host.is_local {
            destination.ip()
        } else {
            fabric.node.own.host.ip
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
        self.endpoint(id)?.qp_attributes(state)
    }
}

pub fn event(id: u32, event_type: CmEventType, status: i32) -> CmEvent {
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
