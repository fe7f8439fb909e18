//! Where the time of the user's program went, in one run with nothing changed.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attribution {
    /// Whether the times are those of the replay under a card's costs, and not of the run itself.
    pub predicted: bool,
    /// The costliest first.
    pub calls: Vec<CallTime>,
    /// In order of rank.
    pub ranks: Vec<RankTime>,
    /// Each pair of ranks that exchanged anything.
    pub traffic: Vec<Traffic>,
    /// The file beside `results.json` that Perfetto opens.
    pub timeline: Option<String>,
}

/// One MPI function, summed over the ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CallTime {
    pub name: String,
    pub count: u64,
    pub seconds: f64,
    pub waiting: Waiting,
}

/// One rank's seconds between `MPI_Init` and `MPI_Finalize`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RankTime {
    pub computing: f64,
    pub in_mpi: f64,
    pub waiting: Waiting,
}

/// Seconds in MPI, by cause. What they leave over is the library's own work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Waiting {
    pub late_sender: f64,
    pub late_receiver: f64,
    pub transfer: f64,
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

/// A cell of the communication matrix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traffic {
    pub from: usize,
    pub to: usize,
    pub messages: u64,
    pub bytes: u64,
}
