//! Runs the trials of one table in rounds, and prints their medians and ratios.

use std::collections::HashMap;
use std::fmt;
use std::fs::{self, File};
use std::process::Stdio;
use std::time::Instant;

use super::libraries::LIMIT;
use super::targets::Target;
use super::{Selection, Trial, workshop};
use crate::Result;

/// The column of what the machine allows.
pub const FLOOR: &str = "Floor";
/// The column of another build of Farside.
pub const OTHER_BUILD: &str = "Other build";

/// The first trial's column is the subject; the others, but for the floor and another build, are its peers.
pub struct Table {
    title: String,
    trials: Vec<Trial>,
    target: fn(&str) -> Option<Target>,
    /// The target for the geometric mean of the times over the best peers', if that is shown.
    mean: Option<f64>,
    columns: Vec<&'static str>,
    /// The names and units of the rows.
    rows: Vec<(String, String)>,
    samples: HashMap<(String, &'static str), Vec<f64>>,
    /// The runs that gave nothing, by column.
    failures: Vec<(&'static str, String)>,
}

impl Table {
    pub fn new(title: String, trials: Vec<Trial>, target: fn(&str) -> Option<Target>) -> Self {
        let mut columns = Vec::new();
        for trial in &trials {
            if !columns.contains(&trial.column) {
                columns.push(trial.column);
            }
        }
        let (rows, samples, failures) = Default::default();
        Self {
            title,
            trials,
            target,
            mean: None,
            columns,
            rows,
            samples,
            failures,
        }
    }

    pub fn with_mean(self, target: f64) -> Self {
        let mean = Some(target);
        Self { mean, ..self }
    }

    /// Each round starts one trial further on. A trial that fails is not repeated.
    pub fn measure(&mut self, selection: &Selection) -> Result {
        let mut trials = std::mem::take(&mut self.trials);
        for round in 1..=selection.rounds {
            eprintln!(
                "xtask: {}: round {round} of {}",
                self.title, selection.rounds
            );
            let mut sound = Vec::new();
            for mut trial in trials {
                match self.run(&mut trial, selection)? {
                    None => sound.push(trial),
                    Some(failure) => self.failures.push((trial.column, failure)),
                }
            }
            trials = sound;
            if !trials.is_empty() {
                trials.rotate_left(1);
            }
        }
        Ok(())
    }

    /// Returns what went wrong, if anything did.
    fn run(&mut self, trial: &mut Trial, selection: &Selection) -> Result<Option<String>> {
        // A file, since a pipe would have this process compete for a core.
        let path = workshop().join("output.txt");
        let log = File::create(&path)?;
        trial
            .command
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log);
        let start = Instant::now();
        let status = trial.command.status()?;
        let seconds = start.elapsed().as_secs_f64();
        let output = String::from_utf8_lossy(&fs::read(path)?).into_owned();
        if !status.success() {
            let last: Vec<_> = output.lines().rev().take(12).collect();
            eprintln!("xtask: {:?} ended with {status}", trial.command);
            last.iter().rev().for_each(|line| eprintln!("    {line}"));
            let timed_out = seconds >= f64::from(LIMIT);
            return Ok(Some(if timed_out {
                format!("was still running after {LIMIT} s")
            } else {
                format!("ended with {status}")
            }));
        }
        let figures = (trial.read)(&output, seconds);
        if figures.is_empty() && selection.rows.is_empty() {
            return Ok(Some("gave no figure, or a wrong result".into()));
        }
        for figure in figures
            .into_iter()
            .filter(|figure| selection.wants(&figure.row))
        {
            if trial.column != FLOOR && self.rows.iter().all(|(row, _)| *row != figure.row) {
                self.rows.push((figure.row.clone(), figure.unit));
            }
            self.samples
                .entry((figure.row, trial.column))
                .or_default()
                .push(figure.value);
        }
        Ok(None)
    }

    pub fn subject_ran(&self) -> bool {
        self.failures
            .iter()
            .all(|(column, _)| *column != self.columns[0])
    }

    fn median(&self, row: &str, column: &'static str) -> Option<f64> {
        Some(median(self.samples.get(&(row.into(), column))?))
    }

    fn best_peer(&self, row: &str, is_rate: bool) -> Option<f64> {
        let is_peer = |column: &&&str| ![FLOOR, OTHER_BUILD].contains(column);
        let peers = self.columns[1..].iter().filter(is_peer);
        let peers = peers.filter_map(|column| self.median(row, column));
        peers.reduce(if is_rate { f64::max } else { f64::min })
    }

    fn geometric_mean(&self) -> Option<f64> {
        let ratio = |row| Some(self.median(row, self.columns[0])? / self.best_peer(row, false)?);
        let ratios = Vec::from_iter(self.rows.iter().filter_map(|(row, _)| ratio(row)));
        let sum = ratios.iter().map(|ratio| ratio.ln()).reduce(|a, b| a + b)?;
        Some((sum / ratios.len() as f64).exp())
    }

    /// The subject over the best peer, the floor and the other build, and whether it meets its target.
    fn verdict(&self, row: &str, is_rate: bool) -> Option<[String; 4]> {
        let ours = self.median(row, self.columns[0])?;
        let best = self.best_peer(row, is_rate);
        let others = [best, self.median(row, FLOOR), self.median(row, OTHER_BUILD)];
        let [to_best, to_floor, to_build] = others.map(|other| Some(ours / other?));
        let judge = |ratio: Option<f64>, behind: f64, suffix| {
            let (sign, bound) = if is_rate {
                ('≥', behind.recip())
            } else {
                ('≤', behind)
            };
            let met = if is_rate {
                ratio? >= bound
            } else {
                ratio? <= bound
            };
            Some(format!(
                "{sign} {}{suffix}: {}",
                digits(bound),
                judgement(met)
            ))
        };
        let target = (self.target)(row).and_then(|target| match target {
            Target::BestPeer(behind) => judge(to_best, behind, "×"),
            Target::Floor(behind) => judge(to_floor, behind, "× floor"),
            Target::Under(bound) => judge(Some(ours), bound, ""),
        });
        let times = |ratio: Option<f64>| ratio.map(|ratio| format!("{}×", digits(ratio)));
        Some(
            [times(to_best), times(to_floor), times(to_build), target]
                .map(Option::unwrap_or_default),
        )
    }
}

fn judgement(is_met: bool) -> &'static str {
    if is_met { "met" } else { "**missed**" }
}

/// There must be a sample.
pub fn median(samples: &[f64]) -> f64 {
    let mut samples = samples.to_vec();
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() - 1) / 2].midpoint(samples[samples.len() / 2])
}

/// Three significant digits, or all the whole ones.
pub fn digits(value: f64) -> String {
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = ["Figure", "Unit"].iter().chain(&self.columns).chain(&[
            "÷ best peer",
            "÷ floor",
            "÷ other build",
            "Target",
        ]);
        let mut lines: Vec<Vec<String>> = vec![heading.map(|&name| name.into()).collect()];
        for (row, unit) in &self.rows {
            let mut line = vec![row.clone(), unit.replace("us", "µs")];
            let medians = self.columns.iter().map(|column| self.median(row, column));
            line.extend(medians.map(|median| median.map(digits).unwrap_or_default()));
            line.extend(self.verdict(row, unit.ends_with("/s")).unwrap_or_default());
            lines.push(line);
        }
        let is_used = |column: &usize| lines[1..].iter().any(|line| !line[*column].is_empty());
        let width = |column: usize| {
            lines
                .iter()
                .fold(3, |most, line| line[column].chars().count().max(most))
        };
        let columns: Vec<_> = (0..lines[0].len())
            .filter(is_used)
            .map(|column| (column, width(column)))
            .collect();
        writeln!(f, "### {}\n", self.title)?;
        for (index, line) in lines.iter().enumerate().filter(|_| !columns.is_empty()) {
            for &(column, width) in &columns {
                write!(f, "| {:width$} ", line[column])?;
            }
            writeln!(f, "|")?;
            if index == 0 {
                columns
                    .iter()
                    .try_for_each(|&(_, width)| write!(f, "|{}", "-".repeat(width + 2)))?;
                writeln!(f, "|")?;
            }
        }
        if let Some((target, mean)) = self.mean.zip(self.geometric_mean()) {
            let (mean, verdict) = (digits(mean), judgement(mean <= target));
            writeln!(
                f,
                "\nThe geometric mean is {mean}×. Its target is ≤ {target}×: {verdict}."
            )?;
        }
        self.failures
            .iter()
            .try_for_each(|(column, what)| writeln!(f, "\nA run of {column} {what}."))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_build_and_the_floor_are_no_peers() {
        let mut table = Table::new("Title".into(), Vec::new(), |_| Some(Target::BestPeer(1.0)));
        table.rows.push(("latency".into(), "us".into()));
        for (column, time) in [("Us", 2.0), ("Peer", 4.0), (OTHER_BUILD, 1.0), (FLOOR, 0.5)] {
            table.columns.push(column);
            table.samples.insert(("latency".into(), column), vec![time]);
        }
        let verdict = table.verdict("latency", false).unwrap();
        assert_eq!(verdict, ["0.500×", "4.00×", "2.00×", "≤ 1.00×: met"]);
    }
}
