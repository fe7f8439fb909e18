//! Bringing a queue pair to RTS by an exchange of addresses, and finding a datagram's peers.

use std::net::IpAddr;

use provider::abi::QpType;

use super::core::in_state;
use super::{Connected, QueuePair, Service, Ud};
use crate::{
    Access, AddressHandle, Capability, Completion, Gid, LINK_LAYER_ETHERNET, PathOptions,
    QpAddress, QpAttr, QpAttrMask as Mask, QpState, Result, Transport,
};

impl<T: Service> QueuePair<T> {
    /// Moves a new queue pair as far as it goes without a peer.
    pub(super) fn start(&self, pkey_index: u16) -> Result<()> {
        let mut init = QpAttr {
            pkey_index,
            port_num: self.origin.port,
            qkey: self.qkey,
            qp_access_flags: self.widest_access(),
            sq_psn: self.psn,
            ..in_state(QpState::INIT)
        };
        let place = Mask::STATE | Mask::PKEY_INDEX | Mask::PORT;
        if self.pd().device().transport() == Transport::IWARP {
            return self.modify(&init, Mask::STATE | Mask::ACCESS_FLAGS);
        } else if T::TYPE != QpType::UD {
            return self.modify(&init, place | Mask::ACCESS_FLAGS);
        }
        self.modify(&init, place | Mask::QKEY)?;
        self.modify(&in_state(QpState::RTR), Mask::STATE)?;
        init.qp_state = QpState::RTS;
        self.modify(&init, Mask::STATE | Mask::SQ_PSN)
    }

    /// Regions decide what a peer may do, unless a program narrows this.
    fn widest_access(&self) -> Access {
        match T::TYPE {
            QpType::UC => Access::REMOTE_WRITE,
            _ if self.pd().device().supports(Capability::Atomics) => Access::REMOTE,
            _ => Access::REMOTE_WRITE | Access::REMOTE_READ,
        }
    }

    /// What a peer needs to reach it.
    pub fn address(&self) -> Result<QpAddress> {
        let device = self.pd().device();
        device.call_needing("tell a queue pair's address", Capability::ManualConnect)?;
        let port = device.port(self.origin.port)?;
        Ok(QpAddress {
            gid: self.origin.gid(device)?.gid,
            lid: port.lid,
            number: self.number(),
            psn: self.psn,
            qkey: self.qkey,
            mtu: port.active_mtu,
            reads: device.default_reads(),
        })
    }
}

impl<T: Connected> QueuePair<T> {
    /// Connects it to `peer`, which must do likewise. iWARP connects only through
    /// [`cm`](crate::cm). A queue pair connects once: a second time is [`WrongState`](crate::ErrorKind::WrongState).
    pub fn connect(&self, peer: &QpAddress) -> Result<()> {
        self.connect_with(peer, &PathOptions::new())
    }

    /// As [`Self::connect`], with a choice of attributes.
    pub fn connect_with(&self, peer: &QpAddress, path: &PathOptions) -> Result<()> {
        let device = self.pd().device();
        let call = device.call_needing("connect a queue pair", Capability::ManualConnect)?;
        self.core.check_unused(call)?;
        let own = self.address()?;
        let mut attributes = QpAttr {
            ah_attr: self.origin.route(device, peer, path)?,
            path_mtu: path.mtu.unwrap_or(own.mtu.min(peer.mtu)),
            dest_qp_num: peer.number.0,
            rq_psn: peer.psn,
            sq_psn: path.psn.unwrap_or(own.psn),
            qp_access_flags: path.access.unwrap_or(self.widest_access()),
            max_dest_rd_atomic: path.reads.unwrap_or(own.reads),
            max_rd_atomic: path.reads.unwrap_or(own.reads).min(peer.reads),
            min_rnr_timer: path.min_rnr_timer,
            timeout: path.timeout,
            retry_cnt: path.retry_count,
            rnr_retry: path.rnr_retry,
            ..in_state(QpState::RTR)
        };
        let mut rtr =
            Mask::AV | Mask::PATH_MTU | Mask::DEST_QPN | Mask::RQ_PSN | Mask::ACCESS_FLAGS;
        let mut rts = Mask::SQ_PSN;
        if T::TYPE == QpType::RC {
            rtr |= Mask::MAX_DEST_RD_ATOMIC | Mask::MIN_RNR_TIMER;
            rts |= Mask::MAX_QP_RD_ATOMIC | Mask::TIMEOUT | Mask::RETRY_CNT | Mask::RNR_RETRY;
        }
        self.modify(&attributes, Mask::STATE | rtr)?;
        attributes.qp_state = QpState::RTS;
        self.modify(&attributes, Mask::STATE | rts)
    }
}

impl QueuePair<Ud> {
    /// An address handle for `peer` from this queue pair's port and GID.
    pub fn create_address_handle(
        &self,
        peer: &QpAddress,
        path: &PathOptions,
    ) -> Result<AddressHandle> {
        AddressHandle::new(self.pd(), self.origin, peer, path)
    }

    /// Where a datagram came from, taking the sender's Q_Key to be this queue pair's. The receive
    /// must have had one local buffer.
    pub fn sender(&self, received: &Completion) -> Result<QpAddress> {
        let (device, own) = (self.pd().device(), self.address()?);
        let header = received.header().ok_or_else(|| {
            let reason = "the completion is not that of a datagram received into one local buffer";
            device.call("tell a datagram's sender").invalid(reason)
        })?;
        let ethernet = device.port(self.origin.port)?.link_layer == LINK_LAYER_ETHERNET;
        let gid = if ethernet && own.gid.ip().is_ipv4() {
            // An IPv4 header fills the last 20 bytes.
            IpAddr::from(std::array::from_fn::<_, 4, _>(|at| header[32 + at])).into()
        } else if received.is_routed() {
            Gid(std::array::from_fn(|at| header[8 + at]))
        } else {
            own.gid
        };
        let (lid, number) = (received.source_lid(), received.source_qp());
        Ok(QpAddress {
            gid,
            lid,
            number,
            psn: 0,
            ..own
        })
    }

    /// Has it receive what is sent to a [`QpAddress::multicast`] group. On InfiniBand the subnet
    /// manager must know of the membership too.
    pub fn join(&self, group: &QpAddress) -> Result<()> {
        let call = self
            .pd()
            .device()
            .call_needing("join a group", Capability::Multicast)?;
        self.core.set_member(call, (group.gid, group.lid), true)
    }

    /// Undoes [`Self::join`], as dropping the queue pair does.
    pub fn leave(&self, group: &QpAddress) -> Result<()> {
        let call = self
            .pd()
            .device()
            .call_needing("leave a group", Capability::Multicast)?;
        self.core.set_member(call, (group.gid, group.lid), false)
    }
}
