//! The types of queue pair, and how to make one.

use std::fmt;
use std::sync::Arc;

use provider::abi::QpType;

use crate::cq::CqCore;
use crate::srq::SrqCore;
use crate::{CompletionQueue, SharedReceiveQueue};

mod sealed {
    pub trait Sealed: Send + Sync + 'static {
        const TYPE: super::QpType;
    }
}

/// The type of a queue pair, which decides its verbs: [`Rc`], [`Uc`] or [`Ud`].
pub trait Service: sealed::Sealed {}

/// The types of queue pair that have one peer: [`Rc`] and [`Uc`].
pub trait Connected: Service {}

/// Reliable connected: SEND, WRITE, READ and atomics, acknowledged and in order.
#[derive(Debug)]
pub enum Rc {}

/// Unreliable connected: SEND and WRITE, which may be lost.
#[derive(Debug)]
pub enum Uc {}

/// Unreliable datagram: SENDs of one packet to any peer, which may be lost.
#[derive(Debug)]
pub enum Ud {}

macro_rules! services {
    ($($name:ty = $qp_type:ident),*) => {$(
        impl sealed::Sealed for $name {
            const TYPE: QpType = QpType::$qp_type;
        }
        impl Service for $name {}
    )*};
}
services!(Rc = RC, Uc = UC, Ud = UD);

impl Connected for Rc {}
impl Connected for Uc {}

/// How to make a queue pair. A device may give more than is asked for; see
/// [`QueuePair::capacity`](crate::QueuePair::capacity).
#[derive(Clone)]
#[must_use]
pub struct QpOptions {
    pub(super) send_cq: Arc<CqCore>,
    pub(super) recv_cq: Arc<CqCore>,
    pub(super) srq: Option<Arc<SrqCore>>,
    pub(super) send_depth: u32,
    pub(super) recv_depth: u32,
    pub(super) send_segments: u32,
    pub(super) recv_segments: u32,
    pub(super) max_inline: Option<u32>,
    pub(super) port: Option<u8>,
    pub(super) gid_index: Option<u8>,
    pub(super) pkey_index: Option<u16>,
    pub(super) qkey: u32,
}

impl QpOptions {
    /// The defaults, with both queues completing into `cq`.
    pub fn new(cq: &CompletionQueue) -> Self {
        Self {
            send_cq: cq.core.clone(),
            recv_cq: cq.core.clone(),
            srq: None,
            send_depth: 128,
            recv_depth: 128,
            send_segments: 1,
            recv_segments: 1,
            max_inline: None,
            port: None,
            gid_index: None,
            pkey_index: None,
            qkey: provider::cm::UDP_QKEY,
        }
    }

    /// Has receives complete into `cq`.
    pub fn recv_cq(mut self, cq: &CompletionQueue) -> Self {
        self.recv_cq = cq.core.clone();
        self
    }

    /// Takes receives from `srq`, in place of a queue of its own.
    pub fn srq(mut self, srq: &SharedReceiveQueue) -> Self {
        self.srq = Some(srq.core.clone());
        self
    }

    setters! {
        /// How many send requests may be outstanding; 128 by default.
        send_depth: u32,
        /// How many receives may be outstanding; 128 by default.
        recv_depth: u32,
        /// How many buffers one send request may have; 1 by default.
        send_segments: u32,
        /// How many buffers one receive may have; 1 by default.
        recv_segments: u32,
        /// How many bytes a request may carry inline; by default 64, or less if the device must.
        max_inline: u32,
        /// The port; by default [`Device::default_port`](crate::Device::default_port).
        port: u8,
        /// The source GID; by default [`Device::default_gid`](crate::Device::default_gid).
        gid_index: u8,
        /// The partition's place in the port's table; by default that of `FARSIDE_PKEY`, or 0.
        pkey_index: u16,
        /// The Q_Key that datagrams for it must carry; by default that of rdma_cm.
        qkey: u32,
    }
}

impl fmt::Debug for QpOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QpOptions")
            .field("send_depth", &self.send_depth)
            .field("recv_depth", &self.recv_depth)
            .finish_non_exhaustive()
    }
}
