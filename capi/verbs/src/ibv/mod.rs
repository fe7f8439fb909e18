//! libibverbs.

mod address;
pub mod batch;
pub mod context;
pub mod cq;
mod cq_ex;
pub mod device;
pub mod events;
pub mod memory;
pub mod names;
pub mod object;
pub mod qp;
pub mod qp_ex;
mod query;
mod section;
pub mod srq;

/// The device's only port.
pub const PORT: u8 = 1;
/// The port's only partition key: full membership of the default partition.
pub const PKEY: u16 = 0xffff;
