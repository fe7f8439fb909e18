//! Where a queue pair is, and the path to it.

use std::fmt;
use std::sync::Arc;

use provider::AhHandle;
use provider::abi::MULTICAST_QPN;

use crate::{
    Access, AhAttr, Capability, Device, ErrorKind, Gid, GidEntry, GlobalRoute, LINK_LAYER_ETHERNET,
    Mtu, ProtectionDomain, Result,
};

/// A queue pair's number on its device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QpNumber(pub u32);

impl fmt::Display for QpNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#08x}", self.0)
    }
}

/// What a peer needs to reach a queue pair. It is plain data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct QpAddress {
    /// Its port's GID.
    pub gid: Gid,
    /// Its port's LID, on InfiniBand.
    pub lid: u16,
    /// Its number.
    pub number: QpNumber,
    /// The sequence number of its first packet.
    pub psn: u32,
    /// The Q_Key that datagrams for it must carry.
    pub qkey: u32,
    /// Its port's MTU.
    pub mtu: Mtu,
    /// How many READs and atomics it serves at once.
    pub reads: u8,
}

impl QpAddress {
    /// The length of [`Self::to_bytes`].
    pub const BYTES: usize = 32;

    /// A multicast group whose members have `qkey`.
    pub fn multicast(gid: Gid, lid: u16, qkey: u32) -> Self {
        let (number, mtu) = (QpNumber(MULTICAST_QPN), Mtu::MTU_256);
        Self {
            gid,
            lid,
            number,
            qkey,
            mtu,
            ..Self::default()
        }
    }

    /// Its form for sending to a peer: the fields in order, in network byte order.
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&self.gid.0);
        bytes[16..18].copy_from_slice(&self.lid.to_be_bytes());
        bytes[18..22].copy_from_slice(&self.number.0.to_be_bytes());
        bytes[22..26].copy_from_slice(&self.psn.to_be_bytes());
        bytes[26..30].copy_from_slice(&self.qkey.to_be_bytes());
        bytes[30..].copy_from_slice(&[self.mtu.0 as u8, self.reads]);
        bytes
    }

    /// Reads the result of [`Self::to_bytes`] from the front of `bytes`, if they are enough.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (gid, rest) = bytes.split_first_chunk()?;
        let (lid, rest) = rest.split_first_chunk()?;
        let (number, rest) = rest.split_first_chunk()?;
        let (psn, rest) = rest.split_first_chunk()?;
        let (qkey, rest) = rest.split_first_chunk()?;
        let &[mtu, reads] = rest.first_chunk()?;
        Some(Self {
            gid: Gid(*gid),
            lid: u16::from_be_bytes(*lid),
            number: QpNumber(u32::from_be_bytes(*number)),
            psn: u32::from_be_bytes(*psn),
            qkey: u32::from_be_bytes(*qkey),
            mtu: Mtu(mtu.into()),
            reads,
        })
    }
}

/// The attributes of a connection or an address handle.
#[derive(Clone, Debug)]
#[must_use]
pub struct PathOptions {
    pub(crate) mtu: Option<Mtu>,
    pub(crate) psn: Option<u32>,
    pub(crate) access: Option<Access>,
    pub(crate) reads: Option<u8>,
    pub(crate) timeout: u8,
    pub(crate) retry_count: u8,
    pub(crate) rnr_retry: u8,
    pub(crate) min_rnr_timer: u8,
    service_level: Option<u8>,
    traffic_class: Option<u8>,
    flow_label: u32,
    hop_limit: u8,
}

impl PathOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            mtu: None,
            psn: None,
            access: None,
            reads: None,
            timeout: 17,
            retry_count: 7,
            rnr_retry: 7,
            min_rnr_timer: 12,
            service_level: None,
            traffic_class: None,
            flow_label: 0,
            hop_limit: 64,
        }
    }

    setters! {
        /// The path MTU; by default the smaller of the two ports'.
        mtu: Mtu,
        /// This side's first sequence number; by default the one in its address.
        psn: u32,
        /// What the peer may do at all; by default whatever a region allows.
        access: Access,
        /// How many READs and atomics may be under way in each direction; by default up to 16.
        reads: u8,
        /// A packet is resent after 4.096 µs × 2^`timeout`, or never for 0; by default 17 (0.5 s).
        timeout: u8,
        /// How often a packet is resent, up to the default of 7.
        retry_count: u8,
        /// How often a SEND that finds no receive is retried; the default, 7, is for ever.
        rnr_retry: u8,
        /// The code for how long the peer waits before such a retry; by default 12 (0.64 ms).
        min_rnr_timer: u8,
        /// The InfiniBand service level or Ethernet priority; by default `FARSIDE_SERVICE_LEVEL`, or 0.
        service_level: u8,
        /// The IP traffic class; by default `FARSIDE_TRAFFIC_CLASS`, or 0.
        traffic_class: u8,
        /// The flow label; 0 by default.
        flow_label: u32,
        /// The hop limit; 64 by default.
        hop_limit: u8,
    }
}

impl Default for PathOptions {
    fn default() -> Self {
        Self::new()
    }
}

/// This side's end of a path.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    pub port: u8,
    pub gid_index: Option<u8>,
}

impl Origin {
    pub fn gid(self, device: &Device) -> Result<GidEntry> {
        let (call, port) = (device.call("query a GID"), self.port);
        let Some(index) = self.gid_index else {
            return device.default_gid(port);
        };
        let entry = call.check(device.context().query_gid(port, index.into()))?;
        entry.ok_or_else(|| {
            call.error(
                ErrorKind::NotFound,
                format!("port {port} has none at {index}"),
            )
        })
    }

    pub fn route(self, device: &Device, peer: &QpAddress, path: &PathOptions) -> Result<AhAttr> {
        const GRH_REQUIRED: u8 = 1;
        let (port, own) = (device.port(self.port)?, self.gid(device)?);
        // A LID reaches only the own subnet, whose prefix no multicast GID has.
        let is_global = port.link_layer == LINK_LAYER_ETHERNET
            || port.flags & GRH_REQUIRED != 0
            || own.gid.0[..8] != peer.gid.0[..8];
        let defaults = device.defaults();
        Ok(AhAttr {
            grh: GlobalRoute {
                dgid: peer.gid,
                flow_label: path.flow_label,
                sgid_index: own.gid_index as u8,
                hop_limit: path.hop_limit,
                traffic_class: path.traffic_class.or(defaults.traffic_class).unwrap_or(0),
            },
            dlid: peer.lid,
            sl: path.service_level.or(defaults.service_level).unwrap_or(0),
            is_global: is_global.into(),
            port_num: self.port,
            ..AhAttr::default()
        })
    }
}

/// The destination of datagrams: a path, a queue pair and its Q_Key. It may be dropped while they
/// are outstanding.
#[derive(Clone)]
pub struct AddressHandle {
    pub(crate) path: Arc<Path>,
    pub(crate) number: QpNumber,
    pub(crate) qkey: u32,
}

pub(crate) struct Path {
    pub pd: ProtectionDomain,
    pub handle: AhHandle,
}

impl ProtectionDomain {
    /// Makes an address handle for `peer`, from the default port and GID.
    pub fn create_address_handle(&self, peer: &QpAddress) -> Result<AddressHandle> {
        let origin = Origin {
            port: self.device().default_port(),
            gid_index: None,
        };
        AddressHandle::new(self, origin, peer, &PathOptions::new())
    }
}

impl AddressHandle {
    pub(crate) fn new(
        pd: &ProtectionDomain,
        origin: Origin,
        peer: &QpAddress,
        path: &PathOptions,
    ) -> Result<Self> {
        let call = pd
            .device()
            .call_needing("create an address handle", Capability::Ud)?;
        let route = origin.route(pd.device(), peer, path)?;
        // SAFETY: the domain is alive.
        let handle = call.check(unsafe { pd.context().create_ah(pd.0.handle, &route) })?;
        Ok(Self {
            path: Arc::new(Path {
                pd: pd.clone(),
                handle,
            }),
            number: peer.number,
            qkey: peer.qkey,
        })
    }
}

impl Drop for Path {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and a send queue holds a share while a request names it.
        let destroyed = unsafe { self.pd.context().destroy_ah(self.handle) };
        self.pd.device().leak_unless(destroyed, || self.pd.clone());
    }
}

impl fmt::Debug for AddressHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AddressHandle({})", self.number)
    }
}
