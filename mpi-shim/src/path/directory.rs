//! Where each rank can be reached. A rank asks the launcher only about the peers that it calls,
//! so start-up does not grow with the square of the job.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use bytemuck::{Pod, Zeroable};
use verbs::QpAddress;

use super::hosts::Locality;
use crate::base::{Result, WorldRank};
use crate::pmi::{self, Launcher};

/// How a rank is reached on one path.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub struct Contact {
    ip: [u8; 16],
    port: u16,
    /// Where it is called if the job connects by datagrams.
    pub(super) mailbox: [u8; QpAddress::BYTES],
    datagram: [u8; QpAddress::BYTES],
}

impl Contact {
    pub(super) fn set_listener(&mut self, address: SocketAddr) {
        self.port = address.port();
        self.ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
            IpAddr::V6(ip) => ip.octets(),
        };
    }

    pub(super) fn listener(&self) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(self.ip).to_canonical(), self.port)
    }

    pub(super) fn set_datagram(&mut self, address: &QpAddress) {
        self.datagram = address.to_bytes();
    }

    pub(super) fn datagram(&self) -> Result<QpAddress> {
        QpAddress::from_bytes(&self.datagram).ok_or_else(pmi::garbled)
    }
}

pub struct Directory {
    launcher: Launcher,
    /// This rank's own contacts, by path.
    pub(super) own: [Contact; 2],
    /// Tells this job's ranks from a stray caller.
    pub job: u32,
}

impl Directory {
    pub fn new(launcher: Launcher, job: u32) -> Self {
        let own = Zeroable::zeroed();
        Self { launcher, own, job }
    }

    /// Stores this rank's contacts, which others can look up after the next barrier.
    pub fn publish(&self, rank: WorldRank) -> Result<()> {
        self.launcher.put(&key(rank), &self.own)
    }

    pub(super) fn look_up(&self, rank: WorldRank, path: Locality) -> Result<Contact> {
        Ok(self.launcher.get::<[Contact; 2]>(&key(rank))?[path as usize])
    }
}

fn key(rank: WorldRank) -> String {
    format!("farside-contact-{rank}")
}
