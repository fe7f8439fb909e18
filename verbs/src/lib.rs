//! Safe RDMA verbs, on InfiniBand, RoCE and iWARP cards and on the software device `soft0`.
//!
//! Posting moves a buffer into a queue, and its completion gives the buffer back. No safe program
//! can touch memory that a device is using, whatever the peer does and whatever is forgotten.
//!
//! ```
//! let (mut a, mut b) = verbs::pair()?;
//! b.qp.recv(1, b.pd.allocate(64)?)?;
//! a.qp.send(2, a.pd.allocate_from(b"hello")?)?;
//! assert_eq!(a.complete()?.id(), 2);
//! assert_eq!(&b.complete()?.into_buffer().unwrap()[..], b"hello");
//! # Ok::<(), verbs::Error>(())
//! ```
//!
//! | To | See |
//! |---|---|
//! | find and open a device | [`devices`], [`Device`], [`Capability`] |
//! | get memory | [`ProtectionDomain`], [`Buffer`], [`BufferPool`], [`Scope`], [`Window`] |
//! | make queues | [`CompletionQueue`], [`QueuePair`], [`SharedReceiveQueue`] |
//! | connect | [`cm`], [`QueuePair::connect`], [`pair`] |
//! | post and poll | [`Request`], [`Completion`], [`Target`] |
//! | manage memory yourself | [`raw`] |
//!
//! The feature `tokio` adds an `_async` form of every call that waits; the runtime needs its I/O
//! and time drivers. The feature `rdma-sys` links libibverbs in place of loading it at run time.
//!
//! [`Settings`] chooses the device, and `soft0`'s link and faults:
//!
//! ```
//! use verbs::settings::{Link, Settings};
//!
//! let settings = Settings::default().with_device("soft0".into()).with_link(Link::Tcp);
//! assert!(verbs::Device::with_settings(&settings)?.is_software());
//! # Ok::<(), verbs::Error>(())
//! ```

/// Writes builder methods, each of which sets the field of its name.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $type:ty,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, $name: $type) -> Self {
            self.$name = $name.into();
            self
        }
    )*};
}

mod address;
mod capability;
mod choice;
pub mod cm;
mod cq;
mod defaults;
mod device;
mod epoll;
mod error;
mod event;
mod hardware;
mod interfaces;
mod ip;
mod ledger;
mod mailbox;
mod memory;
mod pair;
mod pd;
mod qp;
pub mod raw;
mod request;
mod srq;
mod sync;
#[cfg(test)]
mod tests;
mod wait;

pub use address::{AddressHandle, PathOptions, QpAddress, QpNumber};
pub use capability::{Capability, Locality, PathProperties};
pub use cq::{Completion, CompletionChannel, CompletionQueue, CqId, WorkCompletion};
pub use device::{Device, DeviceInfo, devices};
pub use error::{Error, ErrorKind, Refused, Result};
pub use event::{AsyncEvent, EventSource};
pub use ip::Network;
pub use memory::{
    Buffer, BufferPool, Exposed, Lent, Local, LocalKey, Memory, ReadSink, RemoteBuffer, RemoteKey,
    Scope, Window, WindowType,
};
pub use pair::{Peer, pair, pair_between, pair_on};
pub use pd::ProtectionDomain;
pub use provider::abi::{
    Access, AhAttr, AtomicCap, DeviceAttr, DeviceCaps, EventType, GRH_LEN, Gid, GidEntry, GidType,
    GlobalRoute, LINK_LAYER_ETHERNET, LINK_LAYER_INFINIBAND, Mtu, PortAttr, PortState, QpAttr,
    QpAttrMask, QpCap, QpState, SrqAttr, Transport, WcOpcode, WcStatus,
};
pub use qp::{
    Connected, PostOptions, Posted, QpId, QpOptions, QueuePair, Rc, Service, Target, Uc, Ud,
};
pub use request::{Request, Source};
pub use settings::{self, Settings};
pub use srq::{SharedReceiveQueue, SrqId};

#[cfg(doctest)]
#[doc = include_str!("../../docs/verbs.md")]
struct Manual;
