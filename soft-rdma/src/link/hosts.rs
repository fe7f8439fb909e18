//! Which IP addresses are this host's.

use std::net::{IpAddr, Ipv4Addr, UdpSocket};

use provider::{Error, Result};
use rustc_hash::FxHashMap;

use crate::address::Host;
use crate::os::Doing;

/// Answers that are remembered, at most.
const REMEMBERED: usize = 1 << 16;

#[derive(Default)]
pub struct Hosts {
    known: FxHashMap<IpAddr, bool>,
    /// Every address is a host of its own, as on the `roce` link.
    pub are_distinct: bool,
}

impl Hosts {
    pub fn identify(&mut self, ip: IpAddr) -> Host {
        let ip = ip.to_canonical();
        if self.known.len() == REMEMBERED {
            self.known.clear();
        }
        let is_local = self.known.get(&ip).copied().or_else(|| {
            let is_local = ip.is_loopback() || (!ip.is_multicast() && can_bind(ip)?);
            self.known.insert(ip, is_local);
            Some(is_local)
        }) == Some(true);
        Host {
            ip,
            is_local: is_local && !self.are_distinct,
        }
    }

    /// The host that `FARSIDE_ADDR` names: an address of this one, or an interface that has one.
    pub fn own(&mut self, setting: Option<&str>) -> Result<Host> {
        let Some(text) = setting else {
            return Ok(self.identify(Ipv4Addr::LOCALHOST.into()));
        };
        let ip = match text.parse() {
            Ok(ip) => Some(ip),
            Err(_) => {
                let interfaces = if_addrs::get_if_addrs().doing("list the network interfaces")?;
                interfaces
                    .iter()
                    .filter(|interface| interface.name == text)
                    .map(if_addrs::Interface::ip)
                    .min_by_key(IpAddr::is_ipv6)
            }
        };
        ip.map(|ip| self.identify(ip)).filter(|host| host.is_local && !host.ip.is_unspecified()).ok_or_else(|| {
            Error::new(libc::EADDRNOTAVAIL, format!("FARSIDE_ADDR is {text:?}, which is neither an address of this host nor an interface with one"))
        })
    }
}

/// `None` if there is no descriptor to try with.
fn can_bind(ip: IpAddr) -> Option<bool> {
    match UdpSocket::bind((ip, 0)).map_err(|error| error.raw_os_error()) {
        Err(Some(libc::EMFILE | libc::ENFILE)) => None,
        bound => Some(bound.is_ok()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_takes_an_address_or_an_interface_of_this_host() {
        let own = |text| {
            Hosts::default()
                .own(Some(text))
                .map(|host| host.ip.to_string())
        };
        assert_eq!(own("127.0.0.7").unwrap(), "127.0.0.7");
        assert_eq!(own("lo").unwrap(), "127.0.0.1");
        for bad in ["192.0.2.1", "0.0.0.0", "224.0.0.1", "no-such-card"] {
            assert!(own(bad).unwrap_err().reason.contains(bad));
        }
    }
}
