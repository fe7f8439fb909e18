//! What an RDMA device is: the verbs ABI, and the traits that both of Farside's back ends implement.
//!
//! The structs in [`abi`] have libibverbs' layout, so neither the hardware back end nor the
//! drop-in C library translates a work request or a completion. Programs use the `verbs` crate.
//!
//! **This crate is internal.** Any release may change it, apart from the items that `verbs` re-exports.

pub mod abi;
pub mod cm;
mod context;
mod error;
mod handle;
mod racing;

pub use context::{AsyncEvent, Context, CqInit, EventSource, Features, QpInit};
pub use error::{Error, PostError, Result};
pub use handle::{
    AhHandle, ChannelHandle, CmChannelHandle, CmId, CqHandle, MrHandle, MwHandle, PdHandle,
    QpHandle, SrqHandle,
};
pub use racing::copy_racing;
