//! Reserving a port among this host's processes, and finding the device that listens on it.
//!
//! Everything is the name of an abstract socket, which the kernel frees when its process ends. A
//! listener has a socket for each address that it takes requests at, and a TCP port as well if other
//! hosts can reach it. Whoever connects there is sent the device's hello. The request itself then
//! travels over a link, which checks the caller.
//!
//! A wildcard address excludes all others of its family, and abstract names cannot be listed. So each
//! binding also holds a numbered *share* of the port: share 0 for the wildcard, and any other for a
//! specific address. Each kind takes its share first and then looks for the other kind's.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::Range;

use provider::abi::PortSpace;
use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketAddrUnix, SocketType};

use crate::address::{Address, Host};
use crate::link::{Hello, LocalNode, Verdict};
use crate::os::{Descriptor, socket};

/// The TCP ports of listeners lie between those of slots and the ones that Linux gives to clients.
const FIRST_TCP_PORT: u16 = 20480;
const TCP_PORTS: u16 = 12288;

const WILDCARD_SHARE: Range<u16> = 0..1;
const SPECIFIC_SHARES: Range<u16> = 1..257;
const ANY_IPV4: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);
const ANY_IPV6: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);

fn wildcard(ip: IpAddr) -> IpAddr {
    if ip.is_ipv4() { ANY_IPV4 } else { ANY_IPV6 }
}

fn listener_name(space: PortSpace, ip: IpAddr, port: u16) -> String {
    format!("farside/cm/{space}/{port}/{ip}")
}

fn tcp_port(space: PortSpace, port: u16) -> u16 {
    let shift = if space == PortSpace::UDP {
        TCP_PORTS / 2
    } else {
        0
    };
    FIRST_TCP_PORT + (port % TCP_PORTS + shift) % TCP_PORTS
}

/// Takes a share of `port` in the family of the wildcard `family`.
fn take_share(
    space: PortSpace,
    family: IpAddr,
    port: u16,
    is_wildcard: bool,
) -> Result<Descriptor> {
    let name = |share| format!("{}/{share}", listener_name(space, family, port));
    let (ours, theirs) = match is_wildcard {
        true => (WILDCARD_SHARE, SPECIFIC_SHARES),
        false => (SPECIFIC_SHARES, WILDCARD_SHARE),
    };
    let share = ours
        .map(|share| socket::bind_abstract(&name(share), SocketType::DGRAM))
        .find(|taken| !matches!(taken, Err(Errno::ADDRINUSE)))
        .unwrap_or(Err(Errno::ADDRNOTAVAIL))?;
    let probe = socket::open(AddressFamily::UNIX, SocketType::DGRAM)?;
    for name in theirs.map(name) {
        if net::connect(&probe, &SocketAddrUnix::new_abstract_name(name.as_bytes())?).is_ok() {
            return Err(Errno::ADDRNOTAVAIL);
        }
    }
    Ok(share)
}

/// An address and port that no other endpoint on this host can have.
pub struct Binding {
    port: u16,
    /// One specific address, or the wildcard of each family that it covers.
    addresses: Vec<IpAddr>,
    pub listeners: Vec<Descriptor>,
    _shares: Vec<Descriptor>,
}

impl Binding {
    /// As in Linux, fails with `EADDRINUSE` if another has this specific address, and with
    /// `EADDRNOTAVAIL` if either has a wildcard. `family_only` is `RDMA_OPTION_ID_AFONLY`.
    pub fn new(
        node: &LocalNode,
        space: PortSpace,
        address: SocketAddr,
        family_only: Option<bool>,
    ) -> Result<Self> {
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let families = match family_only.unwrap_or(ip.is_ipv4()) {
            true => vec![wildcard(ip)],
            false => vec![ANY_IPV4, ANY_IPV6],
        };
        let share = |&family| take_share(space, family, port, ip.is_unspecified());
        let shares = families.iter().map(share).collect::<Result<_>>()?;
        let addresses = match ip.is_unspecified() {
            true => families,
            false => vec![ip],
        };
        let listener =
            |&ip| socket::bind_abstract(&listener_name(space, ip, port), SocketType::SEQPACKET);
        let mut binding = Self {
            port,
            listeners: addresses.iter().map(listener).collect::<Result<_>>()?,
            addresses,
            _shares: shares,
        };
        let own = node.own.host.ip;
        if node.is_public() && binding.covers(SocketAddr::new(own, port)) {
            let public = SocketAddr::new(own, tcp_port(space, port));
            binding.listeners.push(socket::bind_tcp(public)?);
        }
        Ok(binding)
    }

    /// Whether a request for `destination` belongs here.
    pub fn covers(&self, destination: SocketAddr) -> bool {
        let ip = destination.ip();
        let matches = |&own: &IpAddr| own == ip || own == wildcard(ip);
        self.port == destination.port() && self.addresses.iter().any(matches)
    }

    /// Tells those who look for the listener which device it is on.
    pub fn answer_lookups(&self, node: &LocalNode) -> Result<()> {
        let hello = Hello::new(node.own, Verdict::WELCOME);
        for listener in &self.listeners {
            if let Some(caller) = node.accept(listener)? {
                // A caller that has left needs no answer.
                let _ = net::send(&caller, bytemuck::bytes_of(&hello), SendFlags::NOSIGNAL);
            }
        }
        Ok(())
    }
}

/// The question of which device listens at an address, while it waits for its answer.
pub struct Lookup {
    pub socket: Descriptor,
    host: Host,
    input: [u8; size_of::<Hello>()],
    received: usize,
}

impl Lookup {
    pub fn start(host: Host, space: PortSpace, port: u16) -> Result<Self> {
        let dial = |ip| socket::dial_abstract(&listener_name(space, ip, port));
        let socket = match host.is_local {
            true => match dial(host.ip) {
                Err(Errno::CONNREFUSED) => dial(wildcard(host.ip))?,
                dialled => dialled?,
            },
            false => socket::dial_tcp(SocketAddr::new(host.ip, tcp_port(space, port)))?,
        };
        Ok(Self {
            socket,
            host,
            input: [0; _],
            received: 0,
        })
    }

    /// The listener's device, once it has answered.
    pub fn answer(&mut self) -> Result<Option<Address>> {
        self.received += match net::recv(
            &self.socket,
            &mut self.input[self.received..],
            RecvFlags::empty(),
        ) {
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Ok((0, _)) | Err(Errno::CONNRESET) => return Err(Errno::CONNREFUSED),
            received => received?.0,
        };
        if self.received < self.input.len() {
            return Ok(None);
        }
        let hello = Hello::parse(&self.input).map_err(|why| {
            runtime::error!("cannot connect to {}: {why}", self.host.ip);
            Errno::PROTO
        })?;
        // A device on this host takes TCP links at its own address, whichever one was asked for.
        let ip = if self.host.is_local {
            hello.ip()
        } else {
            self.host.ip
        };
        Ok(Some(Address {
            host: Host { ip, ..self.host },
            slot: hello.slot,
        }))
    }
}
