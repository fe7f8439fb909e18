//! One endpoint: its state, what it knows of its peer, and the queue pair attributes that follow.

use std::net::SocketAddr;
use std::time::Instant;

use provider::abi::{Access, AhAttr, GlobalRoute, Mtu, PortSpace, QpAttr, QpAttrMask, QpState};
use provider::cm::{ConnParam, REJECT_BY_PEER, UDP_QKEY};
use provider::{Error, Result};

use super::message::{Kind, Message};
use super::port::{Binding, Lookup};
use crate::address::Address;
use crate::link::Fabric;
use crate::os::random;

/// The states of a connection are those of InfiniBand's connection manager.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Idle,
    Bound,
    Listening,
    AddressResolved,
    RouteResolved,
    /// The program has asked to connect. The request may be waiting for its listener.
    RequestSent,
    ReplyReceived,
    RequestReceived,
    ReplySent,
    Established,
    DisconnectSent,
    /// The peer has disconnected, and this side's program has not.
    DisconnectReceived,
    TimeWait,
    Closed,
}

#[derive(Default)]
pub struct Endpoint {
    pub id: u32,
    pub channel: usize,
    pub space: PortSpace,
    pub state: State,
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub binding: Option<Binding>,
    pub family_only: Option<bool>,
    /// How many of a listener's requests may wait for its program to take them, and how many do.
    pub backlog: u32,
    pub unread_requests: u32,
    pub lookup: Option<Lookup>,
    /// When its request first found no listener, or no room at one.
    pub waiting_since: Option<Instant>,
    /// Whether the listener has queued its request.
    pub is_acknowledged: bool,
    /// The peer's device, and its endpoint there or else zero.
    pub device: Option<Address>,
    pub remote: u32,
    /// This side's offer, and the peer's from this side's point of view.
    pub ours: ConnParam,
    pub theirs: ConnParam,
    pub is_passive: bool,
    pub psn: u32,
    pub remote_psn: u32,
    pub timeout: u8,
    pub traffic_class: u8,
}

impl Endpoint {
    pub fn new(id: u32, channel: usize, space: PortSpace, timeout: u8) -> Self {
        Self {
            id,
            channel,
            space,
            timeout,
            psn: random::<u32>() >> 8,
            ..Self::default()
        }
    }

    pub fn expect(&self, states: &[State], call: &str) -> Result<()> {
        if states.contains(&self.state) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "cannot {call} with an endpoint whose state is {:?}",
            self.state
        )))
    }

    /// Whether it is in the UDP port space, where one request and its answer are all there is.
    pub fn is_datagram(&self) -> bool {
        self.space == PortSpace::UDP
    }

    pub fn listens_at(&self, space: PortSpace, destination: SocketAddr) -> bool {
        let covers = |binding: &Binding| binding.covers(destination);
        self.state == State::Listening
            && self.space == space
            && self.binding.as_ref().is_some_and(covers)
    }

    /// Sends a message to the peer, and says whether anything may be there.
    pub fn send(&self, kind: Kind, offer: &ConnParam, fabric: &mut Fabric) -> bool {
        let (Some(device), Some(local), Some(peer)) = (self.device, self.local, self.peer) else {
            return false;
        };
        let mut message = Message::new(kind, offer);
        (message.from, message.to) = (self.id, self.remote);
        (message.space, message.source, message.destination) =
            (self.space.0, local.into(), peer.into());
        (message.psn, message.timeout) = (self.psn, self.timeout);
        if kind == Kind::REJECT {
            message.status = REJECT_BY_PEER;
        }
        fabric.post(device, bytemuck::bytes_of(&message))
    }

    pub fn path(&self) -> Option<AhAttr> {
        let ip = self
            .device
            .map(|device| device.host.ip)
            .or(self.peer.map(|peer| peer.ip()))?;
        let grh = GlobalRoute {
            dgid: ip.into(),
            hop_limit: 64,
            traffic_class: self.traffic_class,
            ..GlobalRoute::default()
        };
        Some(AhAttr {
            grh,
            is_global: 1,
            port_num: 1,
            ..AhAttr::default()
        })
    }

    /// The attributes that move its queue pair to `state`.
    pub fn qp_attributes(&self, state: QpState) -> Result<(QpAttr, QpAttrMask)> {
        use QpAttrMask as Mask;
        let Endpoint { ours, theirs, .. } = self;
        let attr = QpAttr {
            qp_state: state,
            port_num: 1,
            qkey: UDP_QKEY,
            qp_access_flags: Access::REMOTE,
            ah_attr: self.path().unwrap_or_default(),
            path_mtu: Mtu::MTU_4096,
            dest_qp_num: theirs.qp_num,
            rq_psn: self.remote_psn,
            sq_psn: self.psn,
            max_dest_rd_atomic: theirs.responder_resources,
            max_rd_atomic: theirs.initiator_depth,
            min_rnr_timer: ours.min_rnr_timer(),
            timeout: self.timeout,
            retry_cnt: if self.is_passive {
                theirs.retry_count
            } else {
                ours.retry_count.min(7)
            },
            rnr_retry: theirs.rnr_retry_count,
            ..QpAttr::default()
        };
        let knows_peer = self.remote != 0;
        let mask = match (self.space, state) {
            (PortSpace::UDP, QpState::INIT) => Mask::PKEY_INDEX | Mask::PORT | Mask::QKEY,
            (PortSpace::UDP, QpState::RTR) => Mask::empty(),
            (PortSpace::UDP, QpState::RTS) => Mask::SQ_PSN,
            (_, QpState::INIT) => Mask::PKEY_INDEX | Mask::PORT | Mask::ACCESS_FLAGS,
            (_, QpState::RTR) if knows_peer => {
                Mask::AV
                    | Mask::PATH_MTU
                    | Mask::DEST_QPN
                    | Mask::RQ_PSN
                    | Mask::MAX_DEST_RD_ATOMIC
                    | Mask::MIN_RNR_TIMER
            }
            (_, QpState::RTS) if knows_peer => {
                Mask::SQ_PSN
                    | Mask::TIMEOUT
                    | Mask::RETRY_CNT
                    | Mask::RNR_RETRY
                    | Mask::MAX_QP_RD_ATOMIC
            }
            _ => {
                return Err(Error::invalid(format!(
                    "an endpoint whose state is {:?} has no attributes for {state}",
                    self.state
                )));
            }
        };
        Ok((attr, mask | Mask::STATE))
    }
}
