//! Safe MPI over Farside's verbs.

mod counters;
mod datatype;
#[doc(hidden)]
pub mod engine;
mod error;
mod op;
#[doc(hidden)]
pub mod pmi;
#[doc(hidden)]
pub mod raw;
mod topology;
mod types;

pub use counters::Counters;
pub use error::{Class, Error, Result};
pub use types::{Rank, Status, Tag};
