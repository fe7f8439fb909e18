//! One measured quantity, and how it is shown.

use serde::{Deserialize, Serialize};

use super::{axis_of, edited};
use crate::catalogue::{Better, Experiment, Metric};
use crate::statistics::Estimate;
use crate::units::Unit;

/// What was measured, and under which conditions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    #[serde(deserialize_with = "edited::keyword")]
    pub metric: Metric,
    /// `soft0`'s link, or the name of a hardware device.
    #[serde(deserialize_with = "edited::link")]
    pub link: String,
    /// The setting that was changed, such as `eager=send`; empty for none.
    #[serde(deserialize_with = "edited::keyword")]
    pub variant: String,
    /// Which of several ways within the run, such as `put`; empty if there is one.
    pub case: String,
    /// The size, depth or count that the metric is drawn against.
    pub x: Option<u64>,
}

impl Key {
    /// Whether the setting that was changed is `axis`.
    pub fn varies(&self, axis: &str) -> bool {
        axis_of(&self.variant) == Some(axis)
    }

    /// The sizes that a bucket of [`Metric::MessageSizes`] holds.
    pub fn bucket(&self) -> String {
        let least = self.x.unwrap_or(0) as f64;
        let [first, next] = [least, 2.0 * least].map(|size| Unit::Bytes.show(size));
        if least < 2.0 {
            first
        } else {
            format!("{first} to under {next}")
        }
    }

    /// The case and the variant, as a legend shows them.
    pub fn label(&self) -> String {
        match (&*self.case, &*self.variant) {
            ("", only) | (only, "") => only.into(),
            (case, variant) => format!("{case} ({variant})"),
        }
    }
}

/// One quantity's value in each repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    #[serde(flatten)]
    pub key: Key,
    #[serde(deserialize_with = "edited::keyword")]
    pub unit: Unit,
    /// The job's processes, servers included.
    pub processes: usize,
    pub more_ranks_than_cores: bool,
    pub samples: Vec<f64>,
}

impl Measurement {
    pub fn estimate(&self) -> Estimate {
        Estimate::of(&self.samples)
    }

    pub fn median(&self) -> f64 {
        self.estimate().median
    }

    /// The median with its unit, and † if it is a time or rate from ranks that shared cores.
    pub fn show(&self) -> String {
        let mark = if self.is_marked() { " †" } else { "" };
        format!("{}{mark}", self.unit.show(self.median()))
    }

    pub fn is_marked(&self) -> bool {
        self.more_ranks_than_cores
            && !matches!(self.unit, Unit::Count | Unit::Bytes)
            && self.key.metric.experiment() != Experiment::Prediction
    }

    /// A figure that is lower for the better of two measurements.
    pub fn cost(&self) -> f64 {
        match self.key.metric.better() {
            Better::Higher => -self.median(),
            Better::Lower | Better::Neither => self.median(),
        }
    }

    /// Whether it is clearly better than `other`.
    pub fn beats(&self, other: &Self) -> bool {
        self.key.metric.better() != Better::Neither
            && self.cost() < other.cost()
            && self.estimate().clearly_differs(&other.estimate())
    }

    /// The interval with its unit; empty if it is a point.
    pub fn show_interval(&self) -> String {
        let estimate = self.estimate();
        match [estimate.low, estimate.high].map(|end| self.unit.show(end)) {
            [low, high] if low == high => String::new(),
            [low, high] => format!("{low} to {high}"),
        }
    }
}

#[test]
fn measured_times_from_ranks_that_share_cores_are_marked() {
    let mut results = super::Results::example(&[(Metric::WallTime, "", None, &[0.2])]);
    for metric in [Metric::MpiTime, Metric::PredictedTime] {
        let key = results.measurements[0].key.clone();
        results.record(Key { metric, ..key }, 3, 1.0);
    }
    let shown: Vec<_> = results.measurements.iter().map(Measurement::show).collect();
    assert_eq!(shown, ["200 ms", "1 s †", "1 s"]);
}
