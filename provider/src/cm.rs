//! The trait of a connection manager: librdmacm's protocol, for queue pairs that the caller owns.
//!
//! The active side calls `resolve_addr`, `resolve_route` and `connect`, each answered by an
//! event. On InfiniBand, RoCE and the software device it then gets
//! [`CmEventType::CONNECT_RESPONSE`], moves its queue pair to RTR and RTS with the attributes from
//! `init_qp_attr`, and calls `establish`. The passive side moves its queue pair through INIT, RTR
//! and RTS, calls `accept`, and gets [`CmEventType::ESTABLISHED`]. On iWARP the kernel moves the
//! queue pairs, and both sides get `ESTABLISHED`. After a disconnect each side moves its own queue
//! pair to ERR.
//!
//! In the UDP port space `connect` asks for a UD queue pair's address, `accept` gives it, and the
//! active side gets `ESTABLISHED` with [`CmEvent::ud`], or `UNREACHABLE`.

use std::net::SocketAddr;
use std::os::fd::RawFd;

use crate::abi::{AhAttr, CmEventType, PortSpace, QpAttr, QpAttrMask, QpState};
use crate::{CmChannelHandle, CmId, Result};

/// The most private data that a connection request carries on InfiniBand and RoCE.
pub const MAX_CONNECT_DATA: usize = 56;
/// The most private data that an acceptance carries.
pub const MAX_ACCEPT_DATA: usize = 196;
/// The most private data that a rejection carries.
pub const MAX_REJECT_DATA: usize = 148;
/// The most private data that a request carries in the UDP port space.
pub const MAX_LOOKUP_DATA: usize = 180;
/// The most private data that its answer carries.
pub const MAX_LOOKUP_ANSWER_DATA: usize = 136;
/// The status of a `REJECTED` event when nothing listens on the port.
pub const REJECT_NO_LISTENER: i32 = 8;
/// The status of a `REJECTED` event when the peer's program refused, or exited while connecting.
pub const REJECT_BY_PEER: i32 = 28;
/// The Q_Key of queue pairs in the UDP port space.
pub const UDP_QKEY: u32 = 0x0123_4567;

/// One side's offer. In an event, `responder_resources` and `initiator_depth` are already swapped
/// to the receiver's point of view, as librdmacm has them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnParam {
    /// Bytes for the peer's program. A device may pad them with zeros.
    pub private_data: Vec<u8>,
    /// READs and atomics that this side serves at once.
    pub responder_resources: u8,
    /// READs and atomics that this side issues at once.
    pub initiator_depth: u8,
    /// Retransmissions before a request fails; the active side's value serves both.
    pub retry_count: u8,
    /// How often the peer retries when this side has no receive; 7 is for ever.
    pub rnr_retry_count: u8,
    /// Whether the queue pair takes receives from a shared queue.
    pub srq: bool,
    /// The queue pair's number.
    pub qp_num: u32,
}

impl ConnParam {
    /// The `min_rnr_timer` for the queue pair of the side that makes this offer.
    ///
    /// Linux asks for 655 ms, and a program that allows few retries relies on their lasting that
    /// long. A peer that retries for ever does the same, only sooner, with 0.64 ms.
    pub fn min_rnr_timer(&self) -> u8 {
        if self.rnr_retry_count >= 7 { 12 } else { 0 }
    }
}

/// Where a UD queue pair is.
#[derive(Clone, Copy, Debug)]
pub struct UdParam {
    /// The path to it.
    pub ah_attr: AhAttr,
    /// Its number.
    pub qp_num: u32,
    /// Its Q_Key.
    pub qkey: u32,
}

/// A connection event, already acknowledged.
#[derive(Clone, Debug)]
pub struct CmEvent {
    /// What happened.
    pub event_type: CmEventType,
    /// The endpoint. For `CONNECT_REQUEST` it is new, and the caller must destroy it.
    pub id: CmId,
    /// For `CONNECT_REQUEST`, the listener.
    pub listener: Option<CmId>,
    /// Zero, a negative `errno`, or a reason for rejection.
    pub status: i32,
    /// The peer's offer; only the private data for `REJECTED`.
    pub param: ConnParam,
    /// The answer to a request in the UDP port space.
    pub ud: Option<UdParam>,
}

/// An option of an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CmOption {
    /// The IP type of service of the connection's packets.
    TypeOfService(u8),
    /// The queue pair's `timeout` attribute.
    AckTimeout(u8),
    /// Whether the address may be bound again at once.
    ReuseAddress(bool),
    /// Whether an endpoint that is bound later keeps to its address's family, as IPv4 does by
    /// default, and leaves the port to others in the other family.
    FamilyOnly(bool),
}

/// A device's connection manager. Each method is the librdmacm call of the same name; none blocks.
///
/// # Safety
///
/// An implementation reports an endpoint in an event only while that endpoint exists. The contract
/// of every `unsafe` method is that each handle passed to it came from this manager and has not
/// been destroyed.
#[allow(clippy::missing_safety_doc, reason = "the trait states it once")]
pub unsafe trait ConnectionManager: Send + Sync {
    /// Makes an event channel, and returns its descriptor, which the channel owns and which is
    /// readable while events wait.
    fn create_event_channel(&self) -> Result<(CmChannelHandle, RawFd)>;
    /// Destroys a channel that no endpoint uses.
    unsafe fn destroy_event_channel(&self, channel: CmChannelHandle) -> Result<()>;
    /// Takes the oldest event, if there is one.
    unsafe fn next_event(&self, channel: CmChannelHandle) -> Result<Option<CmEvent>>;

    /// Makes an endpoint.
    unsafe fn create_id(&self, channel: CmChannelHandle, space: PortSpace) -> Result<CmId>;
    /// Destroys an endpoint and its waiting events. Its peer is rejected or disconnected.
    unsafe fn destroy_id(&self, id: CmId) -> Result<()>;
    /// Moves an endpoint and its waiting events to another channel.
    unsafe fn migrate_id(&self, id: CmId, channel: CmChannelHandle) -> Result<()>;
    /// Sets an option.
    unsafe fn set_option(&self, id: CmId, option: CmOption) -> Result<()>;
    /// The endpoint's own address, once bound or resolved.
    unsafe fn local_addr(&self, id: CmId) -> Option<SocketAddr>;
    /// The peer's address, once resolved or requested.
    unsafe fn peer_addr(&self, id: CmId) -> Option<SocketAddr>;

    /// Binds to a local address; port 0 picks a free port.
    unsafe fn bind_addr(&self, id: CmId, address: SocketAddr) -> Result<()>;
    /// Starts to receive `CONNECT_REQUEST` events. A request that finds `backlog` of those events
    /// waiting is dropped, and its caller sends it again; 0 leaves the number to the device.
    unsafe fn listen(&self, id: CmId, backlog: u32) -> Result<()>;
    /// Looks for `destination`; answered by `ADDR_RESOLVED` or `ADDR_ERROR`.
    unsafe fn resolve_addr(
        &self,
        id: CmId,
        source: Option<SocketAddr>,
        destination: SocketAddr,
        timeout_ms: u32,
    ) -> Result<()>;
    /// Looks for a path; answered by `ROUTE_RESOLVED` or `ROUTE_ERROR`.
    unsafe fn resolve_route(&self, id: CmId, timeout_ms: u32) -> Result<()>;
    /// The attributes that move this endpoint's queue pair to `state`.
    unsafe fn init_qp_attr(&self, id: CmId, state: QpState) -> Result<(QpAttr, QpAttrMask)>;

    /// Requests a connection; answered by `CONNECT_RESPONSE`, `ESTABLISHED`, `REJECTED`,
    /// `UNREACHABLE` or `CONNECT_ERROR`.
    unsafe fn connect(&self, id: CmId, param: &ConnParam) -> Result<()>;
    /// Completes a connection after `CONNECT_RESPONSE`.
    unsafe fn establish(&self, id: CmId) -> Result<()>;
    /// Accepts a request.
    unsafe fn accept(&self, id: CmId, param: &ConnParam) -> Result<()>;
    /// Refuses a request.
    unsafe fn reject(&self, id: CmId, private_data: &[u8]) -> Result<()>;
    /// Ends a connection; both sides get `DISCONNECTED`. Except on iWARP, each side that has made
    /// this call later gets `TIMEWAIT_EXIT`.
    unsafe fn disconnect(&self, id: CmId) -> Result<()>;
}
