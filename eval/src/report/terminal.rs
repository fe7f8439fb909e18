//! The summary for a terminal: findings first, and the settings to use last.

use std::path::Path;

use anstyle::AnsiColor;
use anstyle::Style;

use super::advice::advice;
use super::contest::NO_BREAK;
use super::findings::findings;
use super::tables;
use super::text::{HEADING, STRONG, Text};
use crate::results::{Prediction, Results};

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
    match (&results.prediction, &results.attribution) {
        (Some(prediction), _) => conditions.extend(model(prediction)),
        (None, Some(measured)) => {
            conditions.extend(measured.warnings.iter().map(|it| ("Note", it.clone())))
        }
        (None, None) => {}
    }
    text.pairs(&conditions);
    if !results.measurements.is_empty() {
        text.gap();
        text.line(HEADING, "Settings to use");
        text.pairs(&advice(results));
    }
    text.into()
}

/// The costs that are only assumed, and what the model leaves out.
fn model(prediction: &Prediction) -> Vec<(&'static str, String)> {
    let assumed = prediction.costs.iter().filter(|cost| cost.assumed);
    let assumed = Vec::from_iter(
        assumed.map(|cost| format!("{} {}", cost.name, cost.value).replace(' ', NO_BREAK)),
    );
    let mut rows = vec![
        ("Assumed", assumed.join(", ")),
        ("Left out", prediction.left_out.join("\n")),
    ];
    rows.retain(|(_, text)| !text.is_empty());
    rows
}
