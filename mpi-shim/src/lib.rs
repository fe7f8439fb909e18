//! Safe MPI over Farside's verbs.

mod collective;
mod comm;
mod counters;
mod datatype;
#[doc(hidden)]
pub mod engine;
mod error;
mod group;
mod op;
#[doc(hidden)]
pub mod pmi;
mod point_to_point;
mod process;
#[doc(hidden)]
pub mod raw;
mod request;
mod staging;
mod topology;
mod types;

pub use counters::Counters;
pub use error::{Class, Error, Result};
pub use types::{Rank, Status, Tag};
