//! What a run measured and predicted. A field that format 1 did not always have takes a default.

mod attribution;
mod edited;
mod file;
mod measurement;
mod prediction;
mod problem;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::catalogue::Metric;
use crate::machine::Machine;
pub use attribution::Attribution;
pub use file::FORMAT;
pub use measurement::{Key, Measurement};
pub use prediction::{Cost, Prediction};
pub use problem::{Problem, ProblemKind};

/// Everything that a report is drawn from.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub format: u64,
    /// The version of Farside that measured.
    pub farside: String,
    pub machine: Machine,
    pub device: String,
    /// How many hosts the ranks ran on.
    pub hosts: usize,
    pub launcher: Option<String>,
    /// The user's program, if that is what ran.
    pub command: Option<String>,
    /// The texts that its output had to contain.
    #[serde(default)]
    pub expected: Vec<String>,
    pub baseline: Option<String>,
    pub baseline_library: Option<Library>,
    /// The settings that the user gave, as `name=value`.
    pub fixed: Vec<String>,
    /// What the other settings came to on each link, where an experiment left them alone.
    pub defaults: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    pub variants: Vec<Variant>,
    /// The axes that were left out, since the user's program has no use for them.
    #[serde(default)]
    pub unused_axes: Vec<String>,
    pub quick: bool,
    /// Whether Farside was a debug build.
    pub unoptimised: bool,
    /// How many rounds were finished; each runs every job once.
    pub repeats: usize,
    pub seconds: f64,
    pub interrupted: bool,
    pub problems: Vec<Problem>,
    /// What the predicted times rest on, if there are any.
    pub prediction: Option<Prediction>,
    pub attribution: Option<Attribution>,
    pub measurements: Vec<Measurement>,
}

/// The MPI library that the baseline's ranks loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    /// `None` if they loaded no shared one.
    pub path: Option<String>,
    pub is_farside: bool,
}

/// What a change of settings came to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variant {
    pub link: String,
    pub name: String,
    /// Each setting that then differs from the defaults, with those that follow from `auto`.
    pub changes: Vec<String>,
    /// The variant with the same plan, which ran in its place.
    pub same_as: Option<String>,
}

impl Results {
    /// Adds one repeat's value.
    pub fn record(&mut self, key: Key, processes: usize, value: f64) {
        match self.measurements.iter_mut().find(|old| old.key == key) {
            Some(measurement) => measurement.samples.push(value),
            None => self.measurements.push(Measurement {
                unit: key.metric.unit(),
                key,
                processes,
                more_ranks_than_cores: processes > self.hosts * self.machine.cores,
                samples: vec![value],
            }),
        }
    }

    /// The measurements of `metric` on `link`.
    pub fn of(&self, metric: Metric, link: &str) -> impl Iterator<Item = &Measurement> {
        let all = self.measurements.iter();
        all.filter(move |found| found.key.metric == metric && found.key.link == link)
    }

    pub fn links(&self) -> Vec<&str> {
        distinct(self.measurements.iter().map(|found| &*found.key.link))
    }

    /// What `variant` came to on `link`, if that is known.
    pub fn variant(&self, link: &str, name: &str) -> Option<&Variant> {
        let mut all = self.variants.iter();
        all.find(|it| it.link == link && it.name == name)
    }

    /// The value of `axis` on `link` where nothing changed it, as `axis=value`.
    pub fn default_of(&self, link: &str, axis: &str) -> Option<&str> {
        let mut settings = self.defaults.get(link)?.iter().map(String::as_str);
        settings.find(|setting| axis_of(setting) == Some(axis))
    }
}

/// The name in `name=value`.
pub fn axis_of(variant: &str) -> Option<&str> {
    variant.split_once('=').map(|(name, _)| name)
}

/// Groups measurements by case and variant, each group in order of `x`.
pub fn curves<'a>(points: impl IntoIterator<Item = &'a Measurement>) -> Vec<Vec<&'a Measurement>> {
    let mut curves: Vec<Vec<&Measurement>> = Vec::new();
    for point in points {
        let alike = |key: &Key| key.case == point.key.case && key.variant == point.key.variant;
        match curves.iter_mut().find(|curve| alike(&curve[0].key)) {
            Some(curve) => curve.push(point),
            None => curves.push(vec![point]),
        }
    }
    curves
        .iter_mut()
        .for_each(|curve| curve.sort_by_key(|point| point.key.x));
    curves
}

/// The different items, in the order of their first appearance.
pub fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = Vec::new();
    for item in items {
        if !seen.contains(&item) {
            seen.push(item);
        }
    }
    seen
}

#[cfg(test)]
impl Results {
    /// Results on one link of a 2-core machine, from rows of metric, variant, `x` and samples.
    pub fn example(rows: &[(Metric, &str, Option<u64>, &[f64])]) -> Self {
        let machine = Machine {
            cores: 2,
            ..Machine::default()
        };
        let mut results = Self {
            format: FORMAT,
            hosts: 1,
            machine,
            ..Self::default()
        };
        for &(metric, variant, x, samples) in rows {
            let (link, variant, case) = ("shm".into(), variant.into(), String::new());
            let key = Key {
                metric,
                link,
                variant,
                case,
                x,
            };
            samples
                .iter()
                .for_each(|&value| results.record(key.clone(), 2, value));
        }
        results
    }
}
