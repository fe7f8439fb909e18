//! The settings that every rank of a job must share, and the check that they do.

use bytemuck::{Pod, Zeroable};
use settings::{Eager, Progress, Rendezvous, Rma, Settings};

use crate::base::{Failure, Result};
use crate::path::Hosts;

/// The settings that every rank must agree on, as plain bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Wishes([u64; SHARED.len()]);

/// A variable, its value as a number, and the spelling of such a number.
type Shared = (
    &'static str,
    fn(&Settings) -> Option<usize>,
    fn(usize) -> String,
);
const SHARED: [Shared; 8] = [
    (
        "FARSIDE_EAGER",
        |it| Some(it.eager as usize),
        |it| Eager::ALL[it].to_string(),
    ),
    (
        "FARSIDE_RENDEZVOUS",
        |it| Some(it.rendezvous as usize),
        |it| Rendezvous::ALL[it].to_string(),
    ),
    (
        "FARSIDE_RMA",
        |it| Some(it.rma as usize),
        |it| Rma::ALL[it].to_string(),
    ),
    (
        "FARSIDE_PROGRESS",
        |it| Some(it.progress as usize),
        |it| Progress::ALL[it].to_string(),
    ),
    ("FARSIDE_EAGER_LIMIT", |it| it.eager_limit, number),
    ("FARSIDE_SEGMENT_SIZE", |it| it.segment_size, number),
    ("FARSIDE_SERVERS", |it| it.servers, number),
    (
        "FARSIDE_RANKS_PER_HOST",
        |it| Hosts::pretended(it).map(|count| count.get() as usize),
        number,
    ),
];

fn number(value: usize) -> String {
    value.to_string()
}

impl Wishes {
    pub fn new(settings: &Settings) -> Self {
        let encode = |value: usize| (value as u64).saturating_add(1);
        Self(SHARED.map(|(_, read, _)| read(settings).map_or(0, encode)))
    }

    /// Fails unless these, which are rank 0's, are also those of `rank`.
    pub fn check_agreement(&self, rank: usize, other: &Self) -> Result<()> {
        let Some(index) = (0..SHARED.len()).find(|&index| self.0[index] != other.0[index]) else {
            return Ok(());
        };
        let (variable, _, spell) = SHARED[index];
        let [first, other] = [self, other].map(|wishes| match wishes.0[index] {
            0 => "unset".into(),
            value => spell(value as usize - 1),
        });
        Err(Failure::Startup(format!(
            "ranks disagree on {variable}: it is {first} on rank 0 and {other} on rank {rank}"
        )))
    }
}
