//! Safe MPI over Farside's verbs.

mod counters;
#[doc(hidden)]
pub mod engine;
#[doc(hidden)]
pub mod pmi;

pub use counters::Counters;
