//! What two connection managers say to each other.

use std::net::SocketAddr;

use bytemuck::{Pod, Zeroable};
use provider::abi::Gid;
use provider::cm::{ConnParam, MAX_ACCEPT_DATA};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u8);

impl Kind {
    pub const REQUEST: Self = Self(1);
    pub const REPLY: Self = Self(2);
    pub const READY: Self = Self(3);
    pub const REJECT: Self = Self(4);
    pub const DISCONNECT: Self = Self(5);
    pub const DISCONNECTED: Self = Self(6);
    /// The request waits for the listener's program.
    pub const QUEUED: Self = Self(7);
    /// The request has been dropped, and may be sent again.
    pub const BACKLOG_FULL: Self = Self(8);
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct WireAddress {
    ip: [u8; 16],
    port: u16,
}

impl From<SocketAddr> for WireAddress {
    fn from(address: SocketAddr) -> Self {
        Self {
            ip: Gid::from(address.ip()).0,
            port: address.port(),
        }
    }
}

impl From<WireAddress> for SocketAddr {
    fn from(address: WireAddress) -> Self {
        Self::new(Gid(address.ip).ip(), address.port)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Message {
    /// The sender's endpoint.
    pub from: u32,
    /// The receiver's endpoint, or zero while the sender does not know it.
    pub to: u32,
    pub space: u32,
    /// Why a request is rejected.
    pub status: i32,
    pub psn: u32,
    qp_num: u32,
    pub source: WireAddress,
    pub destination: WireAddress,
    pub kind: Kind,
    pub timeout: u8,
    responder_resources: u8,
    initiator_depth: u8,
    retry_count: u8,
    rnr_retry_count: u8,
    srq: u8,
    data_len: u8,
    data: [u8; MAX_ACCEPT_DATA],
}

impl Message {
    /// `offer` must have no more private data than an acceptance may.
    pub fn new(kind: Kind, offer: &ConnParam) -> Self {
        let mut data = [0; MAX_ACCEPT_DATA];
        data[..offer.private_data.len()].copy_from_slice(&offer.private_data);
        Self {
            kind,
            qp_num: offer.qp_num,
            responder_resources: offer.responder_resources,
            initiator_depth: offer.initiator_depth,
            retry_count: offer.retry_count,
            rnr_retry_count: offer.rnr_retry_count,
            srq: offer.srq.into(),
            data_len: offer.private_data.len() as u8,
            data,
            ..Self::zeroed()
        }
    }

    /// As much of a message as `bytes` holds.
    #[cfg(any(test, feature = "fuzzing"))]
    pub fn from_front(bytes: &[u8]) -> Self {
        let mut message = Self::zeroed();
        bytemuck::bytes_of_mut(&mut message)
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = *from);
        message
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        bytemuck::try_pod_read_unaligned(bytes)
            .ok()
            .filter(|message: &Self| usize::from(message.data_len) <= MAX_ACCEPT_DATA)
    }

    /// The sender's offer, from the receiver's point of view.
    pub fn offer(&self) -> ConnParam {
        ConnParam {
            private_data: self.data[..self.data_len.into()].to_vec(),
            responder_resources: self.initiator_depth,
            initiator_depth: self.responder_resources,
            retry_count: self.retry_count.min(7),
            rnr_retry_count: self.rnr_retry_count.min(7),
            srq: self.srq != 0,
            qp_num: self.qp_num,
        }
    }
}
