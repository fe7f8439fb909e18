//! Shows on standard error how far a run has come: as a bar on a terminal, and otherwise as lines
//! for a batch job's log.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A run that is over by then writes no lines.
const SILENCE: Duration = Duration::from_secs(30);
const STEPS: u64 = 100;

pub struct Progress {
    bar: ProgressBar,
    has_long_jobs: bool,
}

impl Progress {
    /// Only with long jobs does the bar's clock run during one. The built-in experiments time
    /// microseconds, and no thread may wake beside them.
    pub fn new(has_long_jobs: bool) -> Result<Self> {
        let style =
            ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {percent:>3}% {wide_msg}")?;
        let bar = ProgressBar::new(STEPS).with_style(style.progress_chars("=> "));
        let bar = bar.with_finish(ProgressFinish::AndClear);
        if has_long_jobs && !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_secs(1));
        }
        Ok(Self { bar, has_long_jobs })
    }

    /// `done` is from 0 to 1. The bar never goes back.
    pub fn reach(&self, done: f64) {
        let steps = (STEPS as f64 * done) as u64;
        self.bar.set_position(steps.max(self.bar.position()));
    }

    /// Names the work that starts now.
    pub fn start(&self, work: &str) {
        self.bar.set_message(work.to_owned());
        if let Some(line) = self.line(self.bar.elapsed()) {
            // A log that has gone is no reason to lose the results.
            let _ = writeln!(std::io::stderr(), "{line}");
        }
    }

    fn line(&self, elapsed: Duration) -> Option<String> {
        let (seconds, done) = (elapsed.as_secs(), self.bar.position());
        (self.has_long_jobs && self.bar.is_hidden() && elapsed >= SILENCE)
            .then(|| format!("farside: {seconds} s, {done}%: {}", self.bar.message()))
    }
}

#[test]
fn a_log_gets_lines_only_once_a_run_has_proved_long() {
    let progress = Progress {
        bar: ProgressBar::hidden().with_message("eager=send"),
        has_long_jobs: true,
    };
    progress.reach(0.25);
    progress.reach(0.0);
    assert_eq!(progress.line(SILENCE / 2), None);
    let line = progress.line(2 * SILENCE).unwrap();
    assert_eq!(line, "farside: 60 s, 25%: eager=send");
}
