//! The port, GID, partition and class that the settings give an open device.

use std::net::IpAddr;

use provider::abi::LINK_LAYER_ETHERNET;
use provider::{Context, Error, Result};

use crate::interfaces::Interface;
use crate::{GidEntry, GidType, PortState, Settings, Transport};

/// What queue pairs and connections use unless a program says otherwise. `None` leaves the choice
/// to the connection manager, and is else 0 or the best GID.
#[derive(Debug, Default)]
pub(crate) struct Defaults {
    pub port: u8,
    pub gid_index: Option<u8>,
    pub pkey_index: Option<u16>,
    pub service_level: Option<u8>,
    pub traffic_class: Option<u8>,
    /// The addresses that it may use: those that `FARSIDE_ADDR` names, or else all.
    pub interfaces: Vec<Interface>,
    /// `FARSIDE_ADDR`.
    pub addr: Option<String>,
}

impl Defaults {
    /// For a device with so many `ports`, in a namespace with these `interfaces`.
    pub fn new(
        context: &dyn Context,
        ports: u8,
        settings: &Settings,
        mut interfaces: Vec<Interface>,
    ) -> Result<Self> {
        // The software device has taken its address from the setting already.
        let addr = (settings.addr.clone()).filter(|_| context.name() != soft_rdma::NAME);
        if let Some(addr) = &addr {
            interfaces.retain(|interface| interface.is_called(addr));
            if interfaces.is_empty() {
                return Err(missing(format!(
                    "FARSIDE_ADDR is {addr:?}, which is neither an address of this host nor an \
                     interface with one"
                )));
            }
        }
        let mut defaults = Self {
            service_level: settings.service_level,
            traffic_class: settings.traffic_class,
            interfaces,
            addr,
            ..Self::default()
        };
        defaults.port = match settings.ib_port {
            Some(port) if (1..=ports).contains(&port) => port,
            Some(port) => {
                let reason = format!("FARSIDE_IB_PORT is {port}, and its ports are 1 to {ports}");
                return Err(missing(reason));
            }
            None => defaults.best_port(context, ports),
        };
        // iWARP has neither GIDs nor partitions.
        if context.transport() != Transport::IWARP {
            let port = defaults.port;
            let gid = |index| check_gid(context, port, index);
            defaults.gid_index = settings.gid_index.map(gid).transpose()?;
            let pkey = |pkey| find_pkey(context, port, pkey);
            defaults.pkey_index = settings.pkey.map(pkey).transpose()?;
        }
        Ok(defaults)
    }

    /// The first that is active and has an address, or else is active.
    fn best_port(&self, context: &dyn Context, ports: u8) -> u8 {
        let rank = |&port: &u8| {
            let attributes = context.query_port(port).unwrap_or_default();
            let is_roce = context.transport() == Transport::IB
                && attributes.link_layer == LINK_LAYER_ETHERNET;
            let has_address = match is_roce {
                true => (context.query_gids(port).iter().flatten()).any(|it| self.allows(it)),
                false => self.addr.is_none() || self.interfaces[0].port() == Some(port),
            };
            (attributes.state != PortState::ACTIVE, !has_address)
        };
        (1..=ports).min_by_key(rank).unwrap_or(1)
    }

    /// Whether the GID is one of its addresses. A card's table holds those of every container.
    pub fn allows(&self, entry: &GidEntry) -> bool {
        self.interfaces.iter().any(|it| it.ip == entry.gid.ip())
    }

    /// Lower is better.
    pub fn gid_rank(&self, entry: &GidEntry) -> (bool, bool, u8) {
        let scope = match entry.gid.ip() {
            IpAddr::V4(ip) if !ip.is_link_local() => 0,
            IpAddr::V6(ip) if !ip.is_unicast_link_local() => 1,
            _ => 2,
        };
        let is_old = entry.gid_type != GidType::ROCE_V2;
        (!self.allows(entry), is_old, scope)
    }
}

fn missing(reason: String) -> Error {
    Error::new(libc::ENODEV, reason)
}

fn check_gid(context: &dyn Context, port: u8, index: u8) -> Result<u8> {
    let used = Vec::from_iter(context.query_gids(port)?.iter().map(|it| it.gid_index));
    match used.contains(&index.into()) {
        true => Ok(index),
        false => Err(missing(format!(
            "FARSIDE_GID_INDEX is {index}, and port {port} has GIDs at {used:?}"
        ))),
    }
}

/// The place of a partition in the port's table. A full membership comes before a limited one.
fn find_pkey(context: &dyn Context, port: u8, pkey: u16) -> Result<u16> {
    const FULL_MEMBER: u16 = 0x8000;
    let entry = |index| Ok((context.query_pkey(port, index)?, index));
    let table = (0..context.query_port(port)?.pkey_tbl_len).map(entry);
    let mut table = table.collect::<Result<Vec<_>>>()?;
    table.retain(|entry| entry.0 & !FULL_MEMBER != 0);
    let same = table.iter().filter(|it| (it.0 ^ pkey) & !FULL_MEMBER == 0);
    let best = same.min_by_key(|entry| entry.0 & FULL_MEMBER == 0);
    best.map(|entry| entry.1).ok_or_else(|| {
        let known = Vec::from_iter(table.iter().map(|entry| format!("{:#06x}", entry.0)));
        missing(format!(
            "FARSIDE_PKEY is {pkey:#06x}, and the partitions of port {port} are: {}",
            known.join(", ")
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_gid_is_an_own_one_of_roce_v2_over_ipv4() {
        let entry = |ip: &str, gid_type| GidEntry {
            gid: ip.parse::<IpAddr>().unwrap().into(),
            gid_type,
            ..GidEntry::default()
        };
        let best_first = [
            entry("192.0.2.1", GidType::ROCE_V2),
            entry("2001:db8::1", GidType::ROCE_V2),
            entry("192.0.2.1", GidType::ROCE_V1),
            entry("192.0.2.99", GidType::ROCE_V2),
            entry("fe80::1", GidType::ROCE_V2),
        ];
        let own = best_first[..2].iter().map(|entry| Interface {
            name: "net1".into(),
            ip: entry.gid.ip(),
            netmask: entry.gid.ip(),
        });
        let defaults = Defaults {
            interfaces: own.collect(),
            ..Defaults::default()
        };
        assert!(best_first.is_sorted_by(|a, b| defaults.gid_rank(a) < defaults.gid_rank(b)));
    }
}
