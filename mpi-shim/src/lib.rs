//! Safe MPI over Farside's verbs.

mod counters;
#[doc(hidden)]
pub mod engine;
mod error;
#[doc(hidden)]
pub mod pmi;
#[doc(hidden)]
pub mod raw;
mod types;

pub use counters::Counters;
pub use error::{Class, Error, Result};
pub use types::{Rank, Status, Tag};
