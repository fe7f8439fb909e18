//! The IP addresses at which peers reach a device, and the network that it is on.

use std::net::IpAddr;

use crate::interfaces::{Interface, needs_scope};
use crate::{Device, ErrorKind, Gid, Result, Transport, cm};

/// What two cards have in common if they reach each other without a router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Network {
    /// An InfiniBand subnet, by its prefix.
    InfiniBand(u64),
    /// RoCE, with the first address of the IP subnet if the port has one.
    Roce(Option<IpAddr>),
    /// iWARP, likewise.
    Iwarp(Option<IpAddr>),
}

impl Device {
    /// An IP address at which peers reach this device through the connection manager.
    pub fn ip_address(&self) -> Result<IpAddr> {
        let (call, defaults) = (self.call("find an IP address"), self.defaults());
        let found = match self.is_roce() {
            true => Some(self.default_gid(defaults.port)?)
                .filter(|entry| self.is_software() || defaults.allows(entry))
                .map(|entry| entry.gid.ip())
                .filter(|&ip| !needs_scope(ip)),
            false => self.served_interfaces()?.first().map(|it| it.ip),
        };
        found.ok_or_else(|| {
            let reason = match &defaults.addr {
                Some(addr) => format!("FARSIDE_ADDR is {addr:?}, which is not on this card"),
                None if self.is_infiniband() => "the port has none; set up IPoIB".into(),
                None => "the port has none; give its network interface one".into(),
            };
            call.error(ErrorKind::NotFound, reason)
        })
    }

    /// The network of its default port.
    pub fn network(&self) -> Result<Network> {
        if self.is_infiniband() {
            let Gid(gid) = self.default_gid(self.default_port())?.gid;
            return Ok(Network::InfiniBand((u128::from_be_bytes(gid) >> 64) as u64));
        }
        let (ip, interfaces) = (self.ip_address().ok(), &self.defaults().interfaces);
        let own = interfaces.iter().find(|it| Some(it.ip) == ip);
        Ok(match self.is_roce() {
            true => Network::Roce(own.map(Interface::subnet)),
            false => Network::Iwarp(own.map(Interface::subnet)),
        })
    }

    /// The address to call `peer` from. Without one, the routing table would choose the card.
    pub(crate) fn source_for(&self, peer: IpAddr) -> Option<IpAddr> {
        if self.is_software() || peer.is_loopback() || needs_scope(peer) {
            return None;
        } else if self.is_roce() && self.defaults().gid_index.is_some() {
            return self.ip_address().ok();
        }
        let own = self.served_interfaces().ok()?.iter();
        let own = own.filter(|it| it.ip.is_ipv4() == peer.is_ipv4());
        let nearest = own.min_by_key(|it| !it.is_on_subnet_of(peer));
        nearest.map(|it| it.ip)
    }

    fn is_roce(&self) -> bool {
        self.transport() == Transport::IB && !self.is_infiniband()
    }

    /// Those of the addresses that it may use which are its own, best first.
    fn served_interfaces(&self) -> Result<&[Interface]> {
        if let Some(known) = self.served().get() {
            return Ok(known);
        }
        let (mut own, port) = (self.defaults().interfaces.clone(), self.default_port());
        if self.is_software() {
            // It serves every address of its host, and its GUID ends as its own does.
            let [.., a, b, c, d] = self.attributes().node_guid.to_ne_bytes();
            own.retain(|it| Gid::from(it.ip).0.ends_with(&[a, b, c, d]));
            own.push(Interface {
                name: String::new(),
                ip: [a, b, c, d].into(),
                netmask: [255; 4].into(),
            });
        } else {
            own.retain(|it| !it.ip.is_loopback());
        }
        if self.is_roce() {
            let gids = self.gids(port)?;
            own.retain(|it| gids.iter().any(|entry| entry.gid.ip() == it.ip));
        } else {
            // The GIDs of InfiniBand and iWARP hold no IP address, so ask which ones it serves.
            let channel = cm::Channel::new(self)?;
            own.retain(|it| channel.serves(it.ip));
            if self.attributes().phys_port_cnt > 1 {
                own.retain(|it| it.port().is_none_or(|its| its == port));
            }
        }
        Ok(match own.is_empty() {
            true => &[],
            false => self.served().get_or_init(|| own),
        })
    }
}
