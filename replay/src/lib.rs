//! Replays the record of an MPI job: as it ran, to say where its time went, or under a card's costs,
//! to predict its time there. It reads nothing but the record and the card. `docs/eval.md` has the method.
//!
//! **This crate is internal.** Any release may change it. Programs use `farside eval`.
#![forbid(unsafe_code)]

mod agenda;
mod costs;
mod inbox;
mod job;
mod ledger;
mod limits;
mod network;
mod rank;
mod results;
mod script;
mod sensitivity;
mod simulation;
#[cfg(test)]
mod tests;

pub use job::Record;
pub use limits::LEFT_OUT;
pub use results::{CallTime, Error, Observer, RankTime, Run, Traffic, Waiting};
pub use sensitivity::Sensitivity;
