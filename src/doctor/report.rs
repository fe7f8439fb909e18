//! The doctor's findings, a line each.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Ok,
    /// Missing, but the settings do not depend on it.
    Note,
    Failure,
}

#[derive(Default)]
pub struct Report {
    pub text: String,
    pub has_failure: bool,
}

impl Report {
    pub fn heading(&mut self, title: &str) {
        let gap = if self.text.is_empty() { "" } else { "\n" };
        self.text += &format!("{gap}{title}\n");
    }

    pub fn add(&mut self, verdict: Verdict, subject: &str, finding: impl fmt::Display) {
        let word = match verdict {
            Verdict::Ok => "ok",
            Verdict::Note => "note",
            Verdict::Failure => "FAIL",
        };
        self.has_failure |= verdict == Verdict::Failure;
        self.text += &format!("  {word:4}  {subject:14}  {finding}\n");
    }

    /// Adds the outcome of a trial, whose error is a failure if the settings `need` it to work.
    pub fn trial(&mut self, subject: &str, need: bool, outcome: anyhow::Result<impl fmt::Display>) {
        match outcome {
            Ok(finding) => self.add(Verdict::Ok, subject, finding),
            Err(error) if need => self.add(Verdict::Failure, subject, error),
            Err(error) => self.add(Verdict::Note, subject, error),
        }
    }
}
