//! The summary for a terminal: findings first, and the settings to use last.

use std::path::Path;

use anstyle::AnsiColor;
use anstyle::Style;

use super::advice::advice;
use super::findings::findings;
use super::tables;
use super::text::{HEADING, STRONG, Text};
use crate::results::Results;

const ALARM: Style = AnsiColor::Red.on_default().bold();

pub fn summary(results: &Results, page: &Path) -> String {
    let mut text = Text::default();
    let findings = findings(results);
    if !findings.is_empty() {
        text.line(HEADING, "Findings");
    }
    for finding in findings {
        text.line(STRONG, &finding.question);
        text.pairs(&finding.answers);
    }
    text.table(&tables::overview(results));
    text.table(&tables::calls(results));
    let changes = tables::changes(results);
    if !changes.is_empty() {
        text.gap();
        text.line(STRONG, "What each change came to");
        text.pairs(&changes);
    }
    for problem in &results.problems {
        text.gap();
        text.line(ALARM, &problem.headline());
        text.pairs(&[("", problem.detail.clone())]);
    }
    text.gap();
    let mut conditions = super::conditions(results);
    conditions.push(("Report", page.display().to_string()));
    conditions.extend(
        super::cautions(results)
            .into_iter()
            .map(|note| ("Note", note)),
    );
    if let Some(prediction) = &results.prediction {
        conditions.extend(
            prediction
                .left_out
                .iter()
                .map(|it| ("Left out", it.clone())),
        );
    }
    text.pairs(&conditions);
    if !results.measurements.is_empty() {
        text.gap();
        text.line(HEADING, "Settings to use");
        text.pairs(&advice(results));
    }
    text.into()
}
