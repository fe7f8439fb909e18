//! LIDs and GIDs, and how they lead to the IP addresses that the software device knows.
//!
//! Nothing hands them out: each holds the end of its port's IP address, and a peer takes the rest
//! from its own.

use std::net::{IpAddr, Ipv6Addr};

use provider::abi::{AhAttr, Gid, GidEntry, GidType};
use provider::{Error, Result};

use crate::Fabric;

/// The link-local prefix, and the front of the software device's GUID.
const PORT_GID: [u8; 12] = [0xfe, 0x80, 0, 0, 0, 0, 0, 0, 0x02, 0xfa, 0x51, 0xde];
/// LIDs from 1 to this stand for the last 15 bits of an address.
const LAST_LID: u16 = 0x8000;
const FIRST_MULTICAST_LID: u16 = 0xc000;
/// RoCEv2's entry for the port's IP address.
const ROUTABLE_GID_INDEX: u8 = 3;

/// The LID of the port at `ip`.
pub fn lid_of(ip: IpAddr) -> u16 {
    let [.., high, low] = Gid::from(ip).0;
    match u16::from_be_bytes([high, low]) % LAST_LID {
        0 => LAST_LID,
        lid => lid,
    }
}

/// The link-local GID of the port at `ip`, which on InfiniBand is its only one.
pub fn port_gid_of(ip: IpAddr) -> Gid {
    let mut gid = Gid::from(ip);
    gid.0[..PORT_GID.len()].copy_from_slice(&PORT_GID);
    gid
}

pub struct Addressing {
    fabric: Fabric,
    ip: IpAddr,
}

/// An address in the device's terms.
pub struct Route {
    pub vector: AhAttr,
    /// False if no port has its LID, so that its packets must be lost.
    pub leads_anywhere: bool,
}

impl Addressing {
    pub fn new(fabric: Fabric, ip: IpAddr) -> Self {
        Self { fabric, ip }
    }

    pub fn lid(&self) -> u16 {
        match self.fabric {
            Fabric::InfiniBand => lid_of(self.ip),
            _ => 0,
        }
    }

    /// An entry of the GID table, unless it is empty.
    pub fn gid(&self, index: u32) -> Option<GidEntry> {
        let link_local = port_gid_of(self.ip);
        let (gid, gid_type) = match (self.fabric, index) {
            (Fabric::InfiniBand, 0) => (link_local, GidType::IB),
            (Fabric::Roce, 0) => (link_local, GidType::ROCE_V1),
            (Fabric::Roce, 1) => (link_local, GidType::ROCE_V2),
            (Fabric::Roce, 2) => (self.ip.into(), GidType::ROCE_V1),
            (Fabric::Roce, 3) => (self.ip.into(), GidType::ROCE_V2),
            (Fabric::Iwarp, 0) => {
                let [.., a, b, c, d] = link_local.0;
                let mut mac = Gid::default();
                mac.0[..6].copy_from_slice(&[0x02, 0xfa, a, b, c, d]);
                (mac, GidType::IB)
            }
            _ => return None,
        };
        Some(GidEntry {
            gid,
            gid_index: index,
            port_num: 1,
            gid_type,
            ndev_ifindex: 0,
        })
    }

    /// Where a program's address leads.
    pub fn route(&self, given: &AhAttr) -> Result<Route> {
        let (dgid, is_global) = (given.grh.dgid, given.is_global != 0);
        if is_global {
            self.check_source(given)?;
        } else if self.fabric != Fabric::InfiniBand {
            let reason = "is_global is 0, and a RoCE port needs a GID in every address";
            return Err(Error::invalid(reason));
        }
        let by_gid = match dgid.0.starts_with(&PORT_GID) {
            true => self.with_end(dgid, u32::MAX),
            false => dgid.ip(),
        };
        let destination = match given.dlid {
            _ if self.fabric != Fabric::InfiniBand => Some(by_gid),
            _ if is_global && by_gid.is_multicast() => Some(by_gid),
            // The GID holds more of the address.
            lid if dgid.0.starts_with(&PORT_GID) && lid == lid_of(by_gid) => Some(by_gid),
            lid @ 1..=LAST_LID => {
                let end = Gid(u128::from(lid).to_be_bytes());
                Some(self.with_end(end, u32::from(LAST_LID - 1)))
            }
            lid => {
                log::warn!("no port has the LID {lid}, so whatever is sent there is lost");
                None
            }
        };
        let mut vector = *given;
        (vector.is_global, vector.grh.sgid_index) = (1, 0);
        vector.grh.dgid = destination.unwrap_or(self.ip).into();
        Ok(Route {
            vector,
            leads_anywhere: destination.is_some(),
        })
    }

    fn check_source(&self, given: &AhAttr) -> Result<()> {
        let (index, dgid) = (given.grh.sgid_index, given.grh.dgid);
        let Some(GidEntry { gid, .. }) = self.gid(index.into()) else {
            let reason = format!("sgid_index is {index}, and the card has no GID there");
            return Err(Error::new(libc::ENODATA, reason));
        };
        if self.fabric == Fabric::Roce && gid.ip().is_ipv4() != dgid.ip().is_ipv4() {
            return Err(Error::invalid(format!(
                "the GID at sgid_index {index}, {gid}, and the dgid {dgid} are of different families"
            )));
        }
        Ok(())
    }

    /// This port's address, with the last bits that `mask` names taken from `end`.
    fn with_end(&self, end: Gid, mask: u32) -> IpAddr {
        let [own, end] = [self.ip.into(), end].map(|gid: Gid| u128::from_be_bytes(gid.0));
        let mask = u128::from(mask);
        Ipv6Addr::from(own & !mask | end & mask).to_canonical()
    }

    /// What the card's connection manager gives for an address that is in the device's terms.
    pub fn present(&self, vector: &mut AhAttr) {
        let ip = vector.grh.dgid.ip();
        match self.fabric {
            Fabric::InfiniBand if ip.is_multicast() => vector.dlid = FIRST_MULTICAST_LID,
            Fabric::InfiniBand => {
                (vector.dlid, vector.is_global) = (lid_of(ip), 0);
                vector.grh.dgid = port_gid_of(ip);
            }
            Fabric::Roce if ip.is_ipv4() == self.ip.is_ipv4() => {
                vector.grh.sgid_index = ROUTABLE_GID_INDEX;
            }
            _ => vector.grh.sgid_index = 1,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lid_leads_to_its_port_and_with_the_gid_to_a_distant_one() {
        for (own, peer, needs_gid) in [
            ("127.0.0.1", "127.0.0.1", false),
            ("192.0.2.1", "192.0.2.200", false),
            ("10.0.1.1", "10.0.0.0", false),
            ("2001:db8::1", "2001:db8::2", false),
            ("10.0.0.1", "10.9.200.1", true),
        ] {
            let addressing = Addressing::new(Fabric::InfiniBand, own.parse().unwrap());
            let (peer, mut given) = (peer.parse().unwrap(), AhAttr::default());
            given.dlid = lid_of(peer);
            if needs_gid {
                given.grh.dgid = port_gid_of(peer);
            }
            assert_eq!(addressing.route(&given).unwrap().vector.grh.dgid.ip(), peer);
        }
    }
}
