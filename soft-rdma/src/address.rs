//! Where a device instance is: a host, which its GID names, and a slot on that host, which its
//! queue pair numbers carry.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::net::IpAddr;

/// All the addresses of this network namespace are one host, except on the `roce` link.
#[derive(Clone, Copy, Debug)]
pub struct Host {
    pub ip: IpAddr,
    pub is_local: bool,
}

impl Host {
    fn identity(self) -> Option<IpAddr> {
        (!self.is_local).then_some(self.ip)
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Host {}

impl Hash for Host {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    pub host: Host,
    pub slot: u16,
}

impl Address {
    /// The slot of a sender that is known only by its IP address.
    pub const ANY_SLOT: u16 = 0;

    /// Whether a packet from here may be from `peer`.
    pub fn covers(self, peer: Self) -> bool {
        self.host == peer.host && (self.slot == peer.slot || self.slot == Self::ANY_SLOT)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "slot {} of {}", self.slot, self.host.ip)
    }
}
