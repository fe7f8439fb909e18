//! The `roce` link: RoCEv2 on an unprivileged UDP socket. It has no connections and checks no key.

mod udp;

use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use provider::abi::Mtu;
use provider::{Error, Result};
use rustix::io::Errno;
use rustix::net::sockopt::{self, Ipv4PathMtuDiscovery, Ipv6PathMtuDiscovery};
use rustix::net::{self, SocketType};

use crate::limits::PORT_MTU;
use crate::memory::Span;
use crate::os::{Descriptor, Doing, socket};
use crate::transport::Refusal;
use crate::wire::{Flow, Header, ROCE_OVERHEAD, ROCE_PORT};

/// A queue pair's packets in flight: what fits in a socket of Linux's default size.
pub const WINDOW: u32 = 24;
/// Asked for; the kernel gives what `net.core.rmem_max` allows.
const BUFFER_LEN: usize = 16 << 20;
const BATCH: usize = 64;

pub struct RoceLink {
    pub socket: Descriptor,
    /// The largest that the interface carries whole.
    pub mtu: Mtu,
    own: SocketAddr,
    has_warned: AtomicBool,
}

impl RoceLink {
    pub fn open(ip: IpAddr) -> Result<Self> {
        let own = SocketAddr::new(ip, ROCE_PORT);
        let socket =
            socket::open(socket::family(own), SocketType::DGRAM).doing("make a UDP socket")?;
        let bound = net::bind(&socket, &own);
        if bound == Err(Errno::ADDRINUSE) {
            let reason = format!(
                "{own} is taken: the roce link needs an address for each process, which FARSIDE_ADDR sets, and cannot share a host with SoftRoCE"
            );
            return Err(Error::new(libc::EADDRINUSE, reason));
        }
        bound.doing(&format!("bind to {own}"))?;
        match ip {
            IpAddr::V4(_) => sockopt::set_ip_mtu_discover(&socket, Ipv4PathMtuDiscovery::DO),
            IpAddr::V6(_) => sockopt::set_ipv6_mtu_discover(&socket, Ipv6PathMtuDiscovery::DO),
        }
        .and_then(|()| sockopt::set_socket_recv_buffer_size(&socket, BUFFER_LEN))
        .and_then(|()| udp::report_markings(&socket, ip))
        .doing("set up a UDP socket")?;
        let room =
            interface_mtu(&socket, ip).map_or(usize::MAX, |mtu| mtu.saturating_sub(ROCE_OVERHEAD));
        let mtu = (2..=5)
            .rev()
            .map(Mtu)
            .find(|mtu| mtu.bytes().is_some_and(|len| len as usize <= room))
            .unwrap_or(Mtu::MTU_256);
        Ok(Self {
            socket,
            mtu,
            own,
            has_warned: false.into(),
        })
    }

    /// `packet` is room to work in.
    pub fn send(
        &self,
        packet: &mut Vec<u8>,
        to: IpAddr,
        header: &Header,
        payload: &[Span<'_>],
    ) -> std::result::Result<(), Refusal> {
        let append = |packet: &mut _| payload.iter().try_for_each(|piece| piece.append_to(packet));
        header
            .write_roce(append, Flow { from: self.own, to }, packet)
            .map_err(|_| Refusal::Fault)?;
        match udp::send(
            &self.socket,
            SocketAddr::new(to, ROCE_PORT),
            header.marking(),
            packet,
        ) {
            Err(Errno::AGAIN | Errno::INTR) => return Err(Refusal::Full),
            Err(errno) if !self.has_warned.swap(true, Relaxed) => {
                log::warn!("a packet of {} bytes to {to} is lost: {errno}", header.len)
            }
            _ => {}
        }
        Ok(())
    }

    /// Hands over a batch of sound packets with their senders, and says whether anything came.
    pub fn receive(
        &self,
        packet: &mut Vec<u8>,
        mut take: impl FnMut(IpAddr, &Header, Span<'_>),
    ) -> bool {
        packet.resize(PORT_MTU as usize + ROCE_OVERHEAD, 0);
        for count in 0..BATCH {
            let Ok((len, from, marking)) = udp::receive(&self.socket, packet) else {
                return count > 0;
            };
            match Header::read_roce(
                &packet[..len],
                Flow {
                    from,
                    to: self.own.ip(),
                },
            ) {
                Ok((mut header, payload)) => {
                    header.set_marking(marking);
                    take(from.ip(), &header, payload.into());
                }
                Err(_) => log::debug!(
                    "dropped {len} bytes from {from}, which are no RoCEv2 packet or have a bad CRC"
                ),
            }
        }
        true
    }
}

/// The MTU of the interface that has `ip`. `None` for the addresses that loopback has unlisted.
fn interface_mtu(socket: &Descriptor, ip: IpAddr) -> Option<usize> {
    let interface = if_addrs::get_if_addrs()
        .ok()?
        .into_iter()
        .find(|interface| interface.ip() == ip)?;
    // SAFETY: zeros are a valid request, and a name is shorter than its field. The call writes
    // only to the request, whose `ifru_mtu` it sets if it succeeds.
    unsafe {
        let mut request: libc::ifreq = std::mem::zeroed();
        request
            .ifr_name
            .iter_mut()
            .zip(interface.name.bytes())
            .for_each(|(to, from)| *to = from as _);
        (libc::ioctl(socket.raw(), libc::SIOCGIFMTU as _, &mut request) == 0)
            .then_some(request.ifr_ifru.ifru_mtu as usize)
    }
}
