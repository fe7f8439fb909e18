//! The summary for a terminal: findings first, and the settings to use last.

use std::path::Path;

use anstyle::{AnsiColor, Style};

use super::advice::advice;
use super::contest::NO_BREAK;
use super::findings::findings;
use super::tables::{self, Table};
use crate::results::Results;

const WIDTH: usize = 100;
pub const HEADING: Style = Style::new().bold().underline();
const STRONG: Style = Style::new().bold();
const ALARM: Style = AnsiColor::Red.on_default().bold();

pub fn summary(results: &Results, page: &Path) -> String {
    let mut text = Text::default();
    let findings = findings(results);
    if !findings.is_empty() {
        text.line(HEADING, "Findings");
    }
    for finding in findings {
        text.line(STRONG, finding.question);
        text.pairs(&finding.answers);
    }
    text.table(&tables::overview(results));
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
            .map(|note| ("Note", note.into())),
    );
    text.pairs(&conditions);
    if !results.measurements.is_empty() {
        text.gap();
        text.line(HEADING, "Settings to use");
        text.pairs(&advice(results));
    }
    text.0
}

/// Styled lines. What is put in them cannot steer the terminal.
#[derive(Default)]
pub struct Text(pub String);

impl Text {
    pub fn line(&mut self, style: Style, line: &str) {
        let line = line
            .trim_end()
            .replace(char::is_control, " ")
            .replace(NO_BREAK, " ");
        self.0 += &format!("{style}{line}{style:#}\n");
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() {
            self.0.push('\n');
        }
    }

    /// Names in one column, and their values wrapped in another.
    pub fn pairs(&mut self, pairs: &[(&str, String)]) {
        let widest = pairs
            .iter()
            .map(|(name, _)| name.chars().count())
            .max()
            .unwrap_or(0)
            .min(WIDTH);
        for (name, value) in pairs {
            let (first, rest) = (format!("  {name:widest$}  "), " ".repeat(widest + 4));
            let layout = textwrap::Options::new(WIDTH)
                .initial_indent(&first)
                .subsequent_indent(&rest);
            let layout = layout
                .break_words(false)
                .word_splitter(textwrap::WordSplitter::NoHyphenation);
            textwrap::wrap(value, layout)
                .iter()
                .for_each(|line| self.line(Style::new(), line));
        }
    }

    pub fn table(&mut self, table: &Table) {
        if table.is_empty() {
            return;
        }
        self.gap();
        let width = |column: usize| {
            table
                .rows
                .iter()
                .map(|row| row[column].chars().count())
                .max()
        };
        let widths: Vec<_> = (0..table.rows[0].len())
            .filter_map(width)
            .map(|it| it.min(WIDTH))
            .collect();
        for (index, row) in table.rows.iter().enumerate() {
            let cells = row
                .iter()
                .zip(&widths)
                .enumerate()
                .map(|(column, (cell, &width))| {
                    if column < table.names {
                        format!("  {cell:<width$}")
                    } else {
                        format!("  {cell:>width$}")
                    }
                });
            self.line(
                if index == 0 { STRONG } else { Style::new() },
                &cells.collect::<String>(),
            );
        }
    }
}
