//! How a port is claimed, and how a caller learns which device instance listens on it.
//!
//! A port's door is an abstract socket, and a TCP port as well if other hosts can reach the device.
//! Whoever knocks is sent the device's hello. The request itself then travels over a link, which
//! checks the caller.

use std::net::SocketAddr;

use provider::abi::PortSpace;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags, SendFlags, SocketType};

use crate::address::{Address, Host};
use crate::link::{Hello, Station, Verdict};
use crate::os::{Descriptor, socket};

/// The TCP ports of doors lie between those of slots and the ones that Linux gives to clients.
const FIRST_PORT: u16 = 20480;
const PORTS: u16 = 12288;

fn name(space: PortSpace, port: u16) -> String {
    format!("farside/cm/{space}/{port}")
}

fn tcp_port(space: PortSpace, port: u16) -> u16 {
    let shift = if space == PortSpace::UDP {
        PORTS / 2
    } else {
        0
    };
    FIRST_PORT + (port % PORTS + shift) % PORTS
}

pub struct Door(pub Vec<Descriptor>);

impl Door {
    pub fn claim(station: &Station, space: PortSpace, address: SocketAddr) -> Result<Self> {
        let mut sockets = vec![socket::bind_abstract(
            &name(space, address.port()),
            SocketType::SEQPACKET,
        )?];
        if station.is_public() && !address.ip().is_loopback() {
            sockets.push(socket::bind_tcp(SocketAddr::new(
                station.own.host.ip,
                tcp_port(space, address.port()),
            ))?);
        }
        Ok(Self(sockets))
    }

    pub fn answer(&self, own: Address) -> Result<()> {
        for listener in &self.0 {
            if let Some(caller) = socket::accept(listener)? {
                // A caller that has left needs no answer.
                let _ = net::send(
                    &caller,
                    bytemuck::bytes_of(&Hello::new(own, Verdict::WELCOME)),
                    SendFlags::NOSIGNAL,
                );
            }
        }
        Ok(())
    }
}

/// A knock that waits for its answer.
pub struct Knock {
    pub socket: Descriptor,
    host: Host,
    input: [u8; size_of::<Hello>()],
    received: usize,
}

impl Knock {
    pub fn new(host: Host, space: PortSpace, port: u16) -> Result<Self> {
        let socket = match host.is_local {
            true => socket::dial_abstract(&name(space, port))?,
            false => socket::dial_tcp(SocketAddr::new(host.ip, tcp_port(space, port)))?,
        };
        Ok(Self {
            socket,
            host,
            input: [0; _],
            received: 0,
        })
    }

    /// The listener's address, once it has answered.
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
            log::error!("cannot connect to {}: {why}", self.host.ip);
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
