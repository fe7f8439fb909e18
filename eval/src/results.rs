//! What a run measured, and its two files: `results.json` and `results.csv`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::catalogue::{Experiment, Metric};
use crate::edited;
use crate::machine::Machine;
use crate::statistics::Estimate;
use crate::units::Unit;

/// The version of `results.json`. It changes when an older reader would misread a newer file.
pub const FORMAT: u64 = 1;
/// The largest file that is read. A full run writes under 1 MiB.
const MAX_FILE: u64 = 64 << 20;
const MAX_MEASUREMENTS: usize = 10_000;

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
    pub baseline: Option<String>,
    /// The settings that the user gave, as `name=value`.
    pub fixed: Vec<String>,
    /// What the other settings came to on each link, where an experiment left them alone.
    pub defaults: BTreeMap<String, Vec<String>>,
    pub quick: bool,
    /// Whether Farside was a debug build.
    pub unoptimised: bool,
    /// How many rounds were finished; each runs every job once.
    pub repeats: usize,
    pub seconds: f64,
    pub interrupted: bool,
    pub problems: Vec<Problem>,
    pub measurements: Vec<Measurement>,
}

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
        self.variant
            .split_once('=')
            .is_some_and(|(name, _)| name == axis)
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
        self.more_ranks_than_cores && !matches!(self.unit, Unit::Count | Unit::Bytes)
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
}

impl ProblemKind {
    pub fn words(self) -> &'static str {
        match self {
            Self::Unsupported => "does not start on this device",
            Self::Failed => "failed",
            Self::TimedOut => "timed out",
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

    /// Reads a `results.json`, and refuses one that a report could not be drawn from.
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let mut text = Vec::new();
            File::open(path)?
                .take(MAX_FILE + 1)
                .read_to_end(&mut text)?;
            ensure!(
                text.len() as u64 <= MAX_FILE,
                "it is larger than {} MiB",
                MAX_FILE >> 20
            );
            Self::parse(&text)
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format: u64,
        }
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(text);
        let text = edited::without_comments(&text);
        let Version { format } =
            serde_json::from_str(&text).context("it is not a results.json from `farside eval`")?;
        ensure!(
            format == FORMAT,
            "it has format {format}, and this Farside reads format {FORMAT}"
        );
        ensure!(!is_damaged, "it is not UTF-8");
        let results: Self = serde_json::from_str(&text)?;
        ensure!(
            results.measurements.len() <= MAX_MEASUREMENTS,
            "it has more than {MAX_MEASUREMENTS} measurements"
        );
        for (index, found) in results.measurements.iter().enumerate() {
            let plausible = |sample: &f64| (0.0..1e20).contains(sample);
            ensure!(
                !found.samples.is_empty() && found.samples.iter().all(plausible),
                "measurement {index} needs samples, each from 0 to 1e20"
            );
            ensure!(
                found.unit == found.key.metric.unit(),
                "measurement {index} has the wrong unit"
            );
        }
        Ok(results)
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        Ok(serde_json::to_vec_pretty(self)?)
    }

    /// One line for each measurement. No field holds text of the user's.
    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let mut writer = csv::WriterBuilder::new()
            .has_headers(false)
            .from_writer(Vec::new());
        let header = "experiment,metric,link,variant,case,x,unit,median,low,high,repeats,processes,\
                      more_ranks_than_cores";
        writer.write_record(header.split(','))?;
        for found in &self.measurements {
            let Estimate {
                median,
                low,
                high,
                samples,
            } = found.estimate();
            let what = (found.key.metric.experiment(), &found.key, found.unit);
            let run = (samples, found.processes, found.more_ranks_than_cores);
            writer.serialize((what, (median, low, high), run))?;
        }
        Ok(writer.into_inner()?)
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> Results {
        Results::example(&[(Metric::Latency, "eager=send", Some(8), &[0.3, 0.1, 0.2])])
    }

    #[test]
    fn json_reads_back_as_it_was_written() {
        assert_eq!(
            Results::parse(&example().to_json().unwrap()).unwrap(),
            example()
        );
    }

    #[test]
    fn json_reads_the_same_as_windows_saves_it() {
        let clean = String::from_utf8(example().to_json().unwrap()).unwrap();
        let saved = format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n"));
        let wide: Vec<_> = saved.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [saved.as_bytes(), &wide] {
            assert_eq!(Results::parse(bytes).unwrap(), example());
        }
    }

    #[test]
    fn json_reads_the_same_with_comments_and_capitals() {
        let mut text = String::from_utf8(example().to_json().unwrap()).unwrap();
        for word in ["\"latency\"", "\"shm\",", "\"eager=send\",", "\"seconds\","] {
            assert!(text.contains(word), "{text}");
            text = text.replace(word, &word.to_uppercase());
        }
        let text = format!(
            "// before the change\n{}",
            text.replace('\n', "\n  # a note\n")
        );
        assert_eq!(Results::parse(text.as_bytes()).unwrap(), example());
    }

    #[test]
    fn csv_has_a_column_for_each_heading() {
        let text = String::from_utf8(example().to_csv().unwrap()).unwrap();
        let line = "messages,latency,shm,eager=send,,8,seconds,0.2,0.1,0.3,3,2,false";
        assert_eq!(text.lines().nth(1), Some(line));
    }

    #[test]
    fn files_that_cannot_be_drawn_are_refused_with_the_cause() {
        let refusal = |change: fn(&mut Results)| {
            let mut results = example();
            change(&mut results);
            Results::parse(&results.to_json().unwrap())
                .unwrap_err()
                .to_string()
        };
        assert!(refusal(|results| results.format = 2).contains("format 2"));
        assert!(refusal(|results| results.measurements[0].samples.clear()).contains("samples"));
        assert!(refusal(|results| results.measurements[0].samples[0] = -1.0).contains("samples"));
        assert!(refusal(|results| results.measurements[0].unit = Unit::Bytes).contains("unit"));
    }

    #[test]
    fn times_from_ranks_that_share_cores_are_marked() {
        let mut results = example();
        let key = Key {
            x: None,
            ..results.measurements[0].key.clone()
        };
        results.record(key, 3, 1.0);
        let shown: Vec<_> = results.measurements.iter().map(Measurement::show).collect();
        assert_eq!(shown, ["200 ms", "1 s †"]);
    }
}
