//! libibverbs' objects, each with its entry points.

mod ah;
mod async_event;
mod batch;
pub mod channel;
pub mod clock;
pub mod cq;
pub mod cq_ex;
mod fork;
mod mr;
pub mod mw;
pub mod names;
pub mod pd;
pub mod qp;
pub mod qp_ex;
pub mod query;
mod section;
pub mod srq;
mod sysfs;

/// The device's only port.
pub const PORT: u8 = 1;
/// The port's only partition key: full membership of the default partition.
pub const PKEY: u16 = 0xffff;
