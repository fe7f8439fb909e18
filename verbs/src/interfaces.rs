//! The IP addresses of this network namespace.

use std::net::{IpAddr, Ipv6Addr};
use std::{fs, io};

use if_addrs::IfAddr;

use crate::Gid;

/// One address of a network interface.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Interface {
    pub name: String,
    pub ip: IpAddr,
    pub netmask: IpAddr,
}

impl Interface {
    /// Every address that needs no scope, IPv4 first.
    pub fn all() -> io::Result<Vec<Self>> {
        let convert = |found: if_addrs::Interface| Self {
            ip: found.ip(),
            netmask: match found.addr {
                IfAddr::V4(address) => address.netmask.into(),
                IfAddr::V6(address) => address.netmask.into(),
            },
            name: found.name,
        };
        let mut all = Vec::from_iter(if_addrs::get_if_addrs()?.into_iter().map(convert));
        all.retain(|interface| !needs_scope(interface.ip));
        all.sort_by_key(|interface| interface.ip.is_ipv6());
        Ok(all)
    }

    /// Whether `text` is its name or its address.
    pub fn is_called(&self, text: &str) -> bool {
        self.name == text || text.parse() == Ok(self.ip)
    }

    /// The first address of its subnet.
    pub fn subnet(&self) -> IpAddr {
        self.masked(self.ip)
    }

    pub fn is_on_subnet_of(&self, other: IpAddr) -> bool {
        other.is_ipv4() == self.ip.is_ipv4() && self.masked(other) == self.subnet()
    }

    fn masked(&self, ip: IpAddr) -> IpAddr {
        let [ip, mask] = [ip, self.netmask].map(|ip| u128::from_be_bytes(Gid::from(ip).0));
        Ipv6Addr::from(ip & mask).to_canonical()
    }

    /// Which port of its card it is, counting from 1.
    pub fn port(&self) -> Option<u8> {
        let text = fs::read_to_string(format!("/sys/class/net/{}/dev_port", self.name)).ok()?;
        text.trim().parse::<u8>().ok()?.checked_add(1)
    }
}

/// Whether `ip` means something only together with an interface.
pub(crate) fn needs_scope(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_on_a_subnet_of_its_own_family() {
        let ip = |text: &str| text.parse::<IpAddr>().unwrap();
        let interface = Interface {
            name: "ib0".into(),
            ip: ip("192.0.2.130"),
            netmask: ip("255.255.255.128"),
        };
        assert_eq!(interface.subnet(), ip("192.0.2.128"));
        assert!(interface.is_on_subnet_of(ip("192.0.2.200")));
        assert!(!interface.is_on_subnet_of(ip("192.0.2.1")));
        assert!(!interface.is_on_subnet_of(ip("::ffff:192.0.2.200")));
        assert!(interface.is_called("ib0") && interface.is_called("192.0.2.130"));
    }
}
