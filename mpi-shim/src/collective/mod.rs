//! Collectives. `plan` turns a call into chunks of packed bytes and picks an algorithm, which is
//! written once against a `schedule` that either does its steps or records them.

mod arguments;
mod chunk;
mod everyone;
mod inter;
mod label;
mod library;
mod mismatch;
mod persistent;
mod plan;
mod reducer;
mod reductions;
mod rooted;
mod runner;
mod schedule;

mod tree;

pub use arguments::{Blocks, Collective, Role};
pub(crate) use label::Exchange;
pub(crate) use mismatch::watch_for_mismatches;

use self::schedule::Schedule;
use crate::comm::Comm;
use crate::error::Result;
use crate::request::Request;

impl Comm {
    /// Runs a collective.
    #[inline(always)]
    pub fn run(&self, collective: Collective<'_>) -> Result<()> {
        Schedule::run(
            self,
            collective.label(self),
            #[inline(always)]
            |schedule| schedule.plan(collective),
        )
    }

    /// Starts a collective.
    #[inline(never)]
    pub fn start(&self, collective: Collective<'_>) -> Result<Request> {
        let label = collective.label(self);
        Schedule::start(self, label, None, |schedule| schedule.plan(collective))
    }
}
