//! A link that is being set up, of either kind.

use std::net::SocketAddr;
use std::time::Instant;

use settings::Link;

use super::{Failure, LocalNode, Step, shm, tcp};
use crate::address::Address;
use crate::os::Descriptor;

pub enum Handshake {
    Shm(shm::handshake::Handshake),
    Tcp(tcp::handshake::Handshake),
}

/// A connection that has yet to say who it is.
pub struct Arrival {
    pub handshake: Handshake,
    pub since: Instant,
    /// Where a TCP connection comes from.
    pub origin: Option<SocketAddr>,
}

impl Handshake {
    pub fn dial(node: &mut LocalNode, peer: Address) -> Result<Self, Failure> {
        if peer.host.is_local && node.link != Link::Tcp {
            match shm::handshake::Handshake::dial(node.own, node.heap.file(), peer.slot) {
                Err(Failure::Absent(_)) if node.link == Link::Auto => {}
                dialled => return dialled.map(Self::Shm),
            }
        }
        if node.link == Link::Shm {
            return Err(Failure::Refused(
                "it is on another host, and FARSIDE_LINK is shm".into(),
            ));
        }
        tcp::handshake::Handshake::dial(node.own, peer).map(Self::Tcp)
    }

    pub fn socket(&self) -> &Descriptor {
        match self {
            Self::Shm(handshake) => &handshake.socket,
            Self::Tcp(handshake) => &handshake.socket,
        }
    }

    pub fn advance(&mut self, node: &mut LocalNode) -> Result<Step, Failure> {
        match self {
            Self::Shm(handshake) => handshake.advance(node.own),
            Self::Tcp(handshake) => handshake.advance(|| node.key()),
        }
    }
}
