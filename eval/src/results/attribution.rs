//! Where the time of the user's program went, in one run with nothing changed.

use replay::{CallTime, RankTime, Traffic};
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
    /// What makes these times less sure, as sentences.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// The file beside `results.json` that Perfetto opens.
    pub timeline: Option<String>,
    /// Which part of the run it holds, if that is not all.
    pub timeline_covers: Option<String>,
}
