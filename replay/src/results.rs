//! What a replay gives. Times are in seconds.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

/// Why there is no replay.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error(transparent)]
    Record(#[from] record::Error),
    #[error("the record of rank {0} is not from the same job as that of rank 0")]
    Mixed(u32),
    #[error("the record of rank {0} waits for something that no rank does")]
    Stuck(usize),
    #[error("the card file has no [costs]; `farside calibrate` measures them")]
    NoCosts,
    #[error("the job posts {0:?} requests, and the card file has no costs for them")]
    NoCostsOf(cards::Verb),
    #[error("the replay was interrupted")]
    Interrupted,
}

/// A job from the return of `MPI_Init` to the last call of `MPI_Finalize`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// How long that takes.
    pub seconds: f64,
    /// The costliest first.
    pub calls: Vec<CallTime>,
    /// In order of rank. Hidden servers come last, and have no time of their own.
    pub ranks: Vec<RankTime>,
    /// Each pair of ranks that exchanged anything.
    pub traffic: Vec<Traffic>,
    /// What this job does that makes a prediction less sure, in sentences.
    pub warnings: Vec<String>,
}

/// One MPI function, summed over the ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallTime {
    /// Such as `MPI_Send`.
    pub name: String,
    /// How often it was called.
    pub count: u64,
    /// The time in it.
    pub seconds: f64,
    /// What that was spent on.
    pub waiting: Waiting,
}

/// One rank's time between `MPI_Init` and `MPI_Finalize`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankTime {
    /// Outside MPI.
    pub computing: f64,
    /// Inside it.
    pub in_mpi: f64,
    /// What that was spent on.
    pub waiting: Waiting,
}

/// Time in MPI, by cause. What they leave over is the library's own work, and tests that are no spin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    /// Until the sender of a message, or the last rank of a collective, made its call.
    pub late_sender: f64,
    /// Until the receiver of a message, or the target of a one-sided operation, turned to it.
    pub late_receiver: f64,
    /// For posts, and for packets and data to travel.
    pub transfer: f64,
    /// For either side to register memory.
    pub registration: f64,
}

impl Waiting {
    /// Each cause's name and seconds.
    pub fn causes(self) -> [(&'static str, f64); 4] {
        [
            ("late sender", self.late_sender),
            ("late receiver", self.late_receiver),
            ("transfer", self.transfer),
            ("registration", self.registration),
        ]
    }
}

impl AddAssign for Waiting {
    fn add_assign(&mut self, other: Self) {
        self.late_sender += other.late_sender;
        self.late_receiver += other.late_receiver;
        self.transfer += other.transfer;
        self.registration += other.registration;
    }
}

/// A cell of the communication matrix. A READ's bytes go from its target to its origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    /// The rank that the bytes leave.
    pub from: usize,
    /// The rank that they reach.
    pub to: usize,
    /// Messages, those of collectives included, and one-sided operations.
    pub messages: u64,
    /// Their payload.
    pub bytes: u64,
}

/// Sees a replay's calls and messages for a timeline, each as it ends. `()` ignores them.
pub trait Observer {
    /// A call, or a spin of many calls, has returned.
    fn call(&mut self, rank: usize, name: &str, start: f64, end: f64, waiting: Waiting);

    /// Payload has arrived.
    fn message(&mut self, from: usize, sent: f64, to: usize, received: f64, bytes: u64);
}

impl Observer for () {
    fn call(&mut self, _: usize, _: &str, _: f64, _: f64, _: Waiting) {}

    fn message(&mut self, _: usize, _: f64, _: usize, _: f64, _: u64) {}
}

pub fn seconds(nanos: record::Nanos) -> f64 {
    nanos as f64 / 1e9
}
