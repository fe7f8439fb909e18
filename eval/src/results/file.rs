//! The two files of a run: `results.json` and `results.csv`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{Results, edited};
use crate::statistics::Estimate;

/// The version of `results.json`. It changes when an older reader would misread a newer file.
pub const FORMAT: u64 = 1;
/// The largest file that is read. A full run writes under 1 MiB.
const MAX_FILE: u64 = 64 << 20;
const MAX_MEASUREMENTS: usize = 10_000;

impl Results {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::Metric;
    use crate::units::Unit;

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
    fn files_of_the_first_release_open_whole() {
        for text in [
            include_str!("../../fixtures/0.1.0-experiments.json"),
            include_str!("../../fixtures/0.1.0-program.json"),
        ] {
            let old: serde_json::Value = serde_json::from_str(text).unwrap();
            let results = Results::parse(text.as_bytes()).unwrap();
            let new = serde_json::to_value(results).unwrap();
            for (name, value) in old.as_object().unwrap() {
                assert_eq!(new[name], *value, "{name}");
            }
        }
    }
}
