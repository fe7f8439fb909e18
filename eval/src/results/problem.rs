//! Why a job gave no result.

use serde::{Deserialize, Serialize};

use crate::catalogue::Experiment;

/// A job that gave no result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub experiment: Option<Experiment>,
    pub link: String,
    pub variant: String,
    pub kind: ProblemKind,
    /// The end of what the job printed.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ProblemKind {
    Unsupported,
    Failed,
    TimedOut,
    WrongOutput,
}

impl ProblemKind {
    pub fn words(self) -> &'static str {
        match self {
            Self::Unsupported => "does not start on this device",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
            Self::WrongOutput => "wrong output",
        }
    }
}

impl Problem {
    pub fn headline(&self) -> String {
        let experiment = self.experiment.map_or("", Experiment::name);
        let mut parts = vec![experiment, &self.link, &self.variant];
        parts.retain(|part| !part.is_empty());
        format!("{}: {}", parts.join(", "), self.kind.words())
    }
}
