//! The experiments, statistics and report behind `farside eval`. Only the `farside` command uses
//! this crate: it launches that command's own executable as its ranks.
//!
//! `plan` lists the jobs and `resolver` drops those that are alike. `session` runs them in rounds
//! through `launch`, the ranks run `experiments`, `ledger` keeps the `results`, and `report` draws
//! them with the `advice`.

mod advice;
mod axes;
mod baseline;
pub mod calibration;
mod catalogue;
mod experiments;
mod job;
mod launch;
mod ledger;
mod machine;
mod plan;
mod prediction;
mod profile;
mod progress;
mod report;
mod resolver;
mod results;
mod session;
mod statistics;
mod supervisor;
mod timeline;
mod units;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

pub use catalogue::EXPERIMENTS;
use catalogue::Experiment;
pub use experiments::{RANK_SUBCOMMAND, run_rank};
use results::{ProblemKind, Results};

/// What to measure, and how.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Whether to take fewer sizes and repeats.
    pub quick: bool,
    /// The folder that gets the report.
    pub out: PathBuf,
    /// The ranks of the user's program, or of the algorithms.
    pub ranks: Option<usize>,
    /// The [`EXPERIMENTS`] to run; empty for all.
    pub only: Vec<String>,
    /// How many times to run each job, however long that takes.
    pub repeats: Option<usize>,
    /// The longest that one job may run.
    pub timeout: Option<Duration>,
    /// The start of a command line that takes `-n N PROGRAM`, in place of `farside mpirun`.
    pub launcher: Option<String>,
    /// The variables that give Farside's `libmpi` to the ranks of `launcher`.
    pub libraries: Vec<(&'static str, OsString)>,
    /// The start of a command line that runs the user's program on another MPI.
    pub baseline: Option<String>,
    /// The user's program and its arguments; empty for the built-in experiments.
    pub command: Vec<OsString>,
    /// The texts that the program's output must contain.
    pub expected: Vec<String>,
    /// The names and values of the settings that the user chose.
    pub settings: Vec<(&'static str, String)>,
}

impl Options {
    fn setting(&self, name: &str) -> Option<&str> {
        let found = self.settings.iter().find(|(given, _)| *given == name);
        found.map(|(_, value)| value.as_str())
    }

    fn asks_for(&self, experiment: Experiment) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == experiment.name())
    }

    /// The card to predict times for. Of the built-in experiments, only an algorithm has a prediction.
    fn predicted_card(&self) -> Option<&str> {
        self.setting("card")
            .filter(|_| self.asks_for(Experiment::Algorithms))
    }

    /// The value that the user has given `axis`, unless that leaves the choice open.
    fn chosen(&self, axis: axes::Axis) -> Option<&str> {
        let value = self.setting(axis.name());
        value.filter(|value| !value.trim().eq_ignore_ascii_case("auto"))
    }
}

/// How a run ended.
#[derive(Debug)]
pub struct Evaluation {
    /// The text for the terminal, with ANSI styles.
    pub summary: String,
    /// Whether the user cut the run short.
    pub interrupted: bool,
    /// Whether any job failed, timed out or gave the wrong output.
    pub failed: bool,
}

/// Measures, and writes `results.json`, `results.csv` and `index.html`.
pub fn evaluate(options: &Options) -> Result<Evaluation> {
    // A folder that cannot take the results should not be found out after five minutes.
    temporary_in(&options.out)?;
    let ledger = session::measure(options)?;
    let results = ledger.results;
    let mut problems = results.problems.iter();
    let failed = problems.any(|problem| problem.kind != ProblemKind::Unsupported);
    let summary = if results.measurements.is_empty() && !failed {
        "Nothing was measured, and no file was changed.\n".into()
    } else {
        write(&options.out, "results.json", &results.to_json()?)?;
        write(&options.out, "results.csv", &results.to_csv()?)?;
        if let Some(file) = &ledger.timeline {
            write(&options.out, timeline::FILE, file)?;
        }
        draw(&results, &options.out)?
    };
    Ok(Evaluation {
        summary,
        interrupted: results.interrupted,
        failed,
    })
}

/// Draws a `results.json` again as `index.html` in `out`, and returns the summary.
pub fn redraw(file: &Path, out: &Path) -> Result<String> {
    draw(&Results::load(file)?, out)
}

/// Compares two `results.json` as `index.html` in `out`, and returns the summary.
pub fn compare(files: [&Path; 2], out: &Path) -> Result<String> {
    let runs = [Results::load(files[0])?, Results::load(files[1])?];
    let comparison = report::Comparison::new(files, &runs);
    let page = write(out, "index.html", comparison.page()?.as_bytes())?;
    Ok(comparison.summary(&page))
}

fn draw(results: &Results, out: &Path) -> Result<String> {
    let page = write(out, "index.html", report::page(results)?.as_bytes())?;
    Ok(report::summary(results, &page))
}

fn temporary_in(folder: &Path) -> Result<tempfile::NamedTempFile> {
    let create = || {
        std::fs::create_dir_all(folder)?;
        tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))
    };
    create().with_context(|| format!("cannot write to {}", folder.display()))
}

/// Replaces a file whole, or leaves it as it was.
fn write(folder: &Path, name: &str, contents: &[u8]) -> Result<PathBuf> {
    let (mut file, path) = (temporary_in(folder)?, folder.join(name));
    let written = file
        .write_all(contents)
        .and_then(|()| Ok(file.persist(&path)?));
    written.with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path)
}
