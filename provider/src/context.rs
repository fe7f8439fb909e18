//! The trait of an open device.

use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::NonNull;

use crate::abi::{
    Access, AhAttr, DeviceAttr, EventType, Gid, GidEntry, MwBindInfo, MwType, PortAttr, QpAttr,
    QpAttrMask, QpCap, QpType, RecvWr, SendFlags, SendWr, SrqAttr, SrqAttrMask, Transport, Wc,
};
use crate::cm::ConnectionManager;
use crate::{
    AhHandle, ChannelHandle, CqHandle, MrHandle, MwHandle, PdHandle, PostError, QpHandle, Result,
    SrqHandle,
};

bitflags::bitflags! {
    /// What a device can do that [`DeviceAttr`] does not tell.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Features: u32 {
        /// Unreliable connected queue pairs.
        const UC = 1;
        /// Unreliable datagram queue pairs.
        const UD = 1 << 1;
        /// Immediate data on SEND and WRITE.
        const IMMEDIATE = 1 << 2;
        /// A SEND that finds no receive is retried.
        const RNR_RETRY = 1 << 3;
        /// A WRITE's completion means that its data has been placed.
        const WRITE_COMPLETION_PLACES = 1 << 4;
        /// A WRITE's last 8 bytes, if aligned, become visible after all its other bytes.
        const WRITE_IN_ORDER = 1 << 5;
        /// A refused post leaves nothing queued, and requests posted in ERR are flushed.
        const EXACT_POSTING = 1 << 6;
        /// One region with local rights can cover the whole address space: a null pointer,
        /// `usize::MAX` bytes and [`Access::ON_DEMAND`].
        const IMPLICIT_REGION = 1 << 7;
        /// Registering pins nothing.
        const CHEAP_REGISTRATION = 1 << 8;
        /// Within a host, the caller's processor does one-sided requests on memory from
        /// [`Context::allocate`].
        const DIRECT_WITHIN_HOST = 1 << 9;
        /// Other requests are served by a thread of the peer's process.
        const NEEDS_PEER_CPU = 1 << 10;
        /// The calls for memory windows exist. Some drivers set the capability flags without them.
        const WINDOWS = 1 << 11;
        /// The calls for shared receive queues exist, whatever `max_srq` says.
        const SRQ = 1 << 12;
        /// The call that resizes a completion queue exists.
        const CQ_RESIZE = 1 << 13;
        /// An inline request sends every entry of its list, and not only the first.
        const GATHERS_INLINE = 1 << 14;
    }
}

/// How to make a completion queue.
#[derive(Clone, Copy, Debug)]
pub struct CqInit {
    /// The least number of completions that it must hold.
    pub entries: u32,
    /// Where its completion events go.
    pub channel: Option<ChannelHandle>,
    /// The caller's name for it in events.
    pub token: u64,
}

/// How to make a queue pair.
#[derive(Clone, Copy, Debug)]
pub struct QpInit {
    /// Its transport service.
    pub qp_type: QpType,
    /// Where its send queue completes.
    pub send_cq: CqHandle,
    /// Where its receives complete.
    pub recv_cq: CqHandle,
    /// A shared receive queue to use in place of its own.
    pub srq: Option<SrqHandle>,
    /// The sizes asked for, which creation replaces with the sizes given.
    pub cap: QpCap,
    /// Whether every send request makes a completion.
    pub signal_all: bool,
    /// The caller's name for it in events.
    pub token: u64,
}

/// What an asynchronous event is about. Objects are named by the token they were made with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventSource {
    /// The whole device.
    Device,
    /// A port, by number.
    Port(u8),
    /// A completion queue.
    Cq(u64),
    /// A queue pair.
    Qp(u64),
    /// A shared receive queue.
    Srq(u64),
}

/// An asynchronous event, already acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AsyncEvent {
    /// What happened.
    pub event_type: EventType,
    /// What it happened to.
    pub source: EventSource,
}

/// An open device. Each method is the libibverbs call of the same name, and may be called from
/// any thread. None blocks: to wait for an event, poll its descriptor.
///
/// # Safety
///
/// An implementation touches only registered memory, as the keys and rights allow; reports each
/// accepted request at most once, with the `wr_id` it was given and only once it has finished
/// with the request's memory; and touches nothing through an object after that object's destroy
/// or deregistration has returned `Ok`.
///
/// The contract of every `unsafe` method is that each handle passed to it, or named by a request
/// passed to it, came from this device and has not been destroyed. Further conditions are stated
/// on the method.
#[allow(clippy::missing_safety_doc, reason = "the trait states it once")]
pub unsafe trait Context: Send + Sync {
    /// The device's name, such as `soft0` or `mlx5_0`.
    fn name(&self) -> &str;
    /// Whether it is InfiniBand (RoCE included) or iWARP.
    fn transport(&self) -> Transport;
    /// What it can do beyond its attributes.
    fn features(&self) -> Features;
    /// How many bytes this process may pin through it, if that is limited.
    fn lockable_bytes(&self) -> Option<u64> {
        None
    }
    /// Its limits and capabilities.
    fn query_device(&self) -> Result<DeviceAttr>;
    /// A port's state; ports count from 1.
    fn query_port(&self, port: u8) -> Result<PortAttr>;
    /// An entry of a port's GID table, or `None` where the entry is empty.
    fn query_gid(&self, port: u8, index: u32) -> Result<Option<GidEntry>>;
    /// The entries of a port's GID table that are in use.
    fn query_gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        (0..self.query_port(port)?.gid_tbl_len as u32)
            .filter_map(|index| self.query_gid(port, index).transpose())
            .collect()
    }
    /// An entry of a port's partition table, in host byte order. Unless a device knows better, it
    /// is a full member of the default partition.
    fn query_pkey(&self, _port: u8, _index: u16) -> Result<u16> {
        Ok(0xffff)
    }
    /// Its connection manager.
    fn connection_manager(&self) -> Result<&dyn ConnectionManager>;

    /// A descriptor, owned by the context, that is readable while asynchronous events wait.
    fn async_fd(&self) -> RawFd;
    /// Takes the oldest asynchronous event, if there is one.
    fn next_async_event(&self) -> Result<Option<AsyncEvent>>;

    /// `len` (at least 1) zeroed, page-aligned bytes of the kind that the device reaches fastest.
    /// They stay valid until [`Self::free`] or until the context is dropped.
    fn allocate(&self, len: usize) -> Result<NonNull<u8>>;
    /// Gives back one whole result of [`Self::allocate`], which no region may still cover.
    unsafe fn free(&self, memory: NonNull<u8>, len: usize);

    /// Makes a protection domain.
    fn alloc_pd(&self) -> Result<PdHandle>;
    /// Destroys a protection domain, or fails with `EBUSY` while it has children.
    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()>;

    /// Registers `len` bytes at `memory`, which requests then address from `iova`. The memory must
    /// stay valid for what `access` allows until it is deregistered.
    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        memory: *mut u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<MrHandle>;
    /// Revokes a region's keys. After an error the device may still reach the memory.
    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()>;

    /// Makes an unbound memory window.
    unsafe fn alloc_mw(&self, pd: PdHandle, mw_type: MwType) -> Result<MwHandle>;
    /// Destroys a memory window.
    unsafe fn dealloc_mw(&self, mw: MwHandle) -> Result<()>;
    /// Posts the bind of a type 1 window to a send queue, and returns the window's new key.
    unsafe fn bind_mw(
        &self,
        qp: QpHandle,
        mw: MwHandle,
        wr_id: u64,
        flags: SendFlags,
        info: &MwBindInfo,
    ) -> Result<u32>;

    /// Makes a completion channel, and returns its descriptor, which the channel owns and which
    /// is readable while events wait.
    fn create_channel(&self) -> Result<(ChannelHandle, RawFd)>;
    /// Destroys a completion channel, or fails with `EBUSY` while a queue uses it.
    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()>;
    /// Takes and acknowledges the oldest completion event, and returns its queue's token.
    unsafe fn next_cq_event(&self, channel: ChannelHandle) -> Result<Option<u64>>;

    /// Makes a completion queue, and returns how many completions it holds.
    unsafe fn create_cq(&self, init: &CqInit) -> Result<(CqHandle, u32)>;
    /// Resizes a completion queue, and returns how many completions it now holds.
    unsafe fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<u32>;
    /// Destroys a completion queue, or fails with `EBUSY` while a queue pair uses it.
    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()>;
    /// Fills the front of `completions`, and returns how many it filled.
    unsafe fn poll_cq(&self, cq: CqHandle, completions: &mut [MaybeUninit<Wc>]) -> Result<usize>;
    /// Asks for one event at the next completion, or at the next solicited or failed one.
    unsafe fn req_notify_cq(&self, cq: CqHandle, solicited_only: bool) -> Result<()>;

    /// Makes a shared receive queue, and replaces the sizes in `attr` with those given.
    unsafe fn create_srq(&self, pd: PdHandle, attr: &mut SrqAttr, token: u64) -> Result<SrqHandle>;
    /// Resizes a shared receive queue or arms its limit event.
    unsafe fn modify_srq(&self, srq: SrqHandle, attr: &SrqAttr, mask: SrqAttrMask) -> Result<()>;
    /// A shared receive queue's sizes and limit.
    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr>;
    /// Destroys a shared receive queue, or fails with `EBUSY` while a queue pair uses it.
    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()>;
    /// As [`Self::post_recv`], on a shared receive queue.
    unsafe fn post_srq_recv(
        &self,
        srq: SrqHandle,
        first: *const RecvWr,
    ) -> std::result::Result<(), PostError<RecvWr>>;

    /// Makes a queue pair, and returns its number.
    unsafe fn create_qp(&self, pd: PdHandle, init: &mut QpInit) -> Result<(QpHandle, u32)>;
    /// Sets the attributes that `mask` names.
    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr, mask: QpAttrMask) -> Result<()>;
    /// All of a queue pair's attributes.
    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr>;
    /// Destroys a queue pair. Its completions may stay in its queues or vanish from them; the
    /// software device removes all but those of receives taken from a shared queue.
    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()>;
    /// Posts a linked list of well-formed send requests. Their memory belongs to the device until
    /// they complete; inline data is read before the call returns.
    unsafe fn post_send(
        &self,
        qp: QpHandle,
        first: *const SendWr,
    ) -> std::result::Result<(), PostError<SendWr>>;
    /// Posts a linked list of well-formed receives, whose memory belongs to the device until they
    /// complete.
    unsafe fn post_recv(
        &self,
        qp: QpHandle,
        first: *const RecvWr,
    ) -> std::result::Result<(), PostError<RecvWr>>;

    /// Makes an address handle.
    unsafe fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle>;
    /// Destroys an address handle, which no outstanding request may name.
    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()>;
    /// Adds a UD queue pair to a multicast group.
    unsafe fn attach_mcast(&self, qp: QpHandle, group: &Gid, lid: u16) -> Result<()>;
    /// Removes a UD queue pair from a multicast group.
    unsafe fn detach_mcast(&self, qp: QpHandle, group: &Gid, lid: u16) -> Result<()>;
}
