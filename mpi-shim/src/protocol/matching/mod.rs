//! Pairs messages with receives in MPI's order, in amortized constant time at any depth.

mod posted;
mod queue;
mod recent;
#[cfg(test)]
mod tests;
mod unexpected;
mod wildcards;

pub use posted::Posted;
pub use queue::Position;
pub use unexpected::Unexpected;
