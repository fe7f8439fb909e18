//! Sets predicted times against measured ones, as a Markdown table.

use crate::bench::table::{digits, median};

/// The most that a prediction may be off, as a share of the measured time.
const TOLERANCE: f64 = 0.1;

/// The seconds of one program under one mapping on one fabric, a sample for each round.
#[derive(Clone, Default)]
pub struct Cell {
    pub measured: Vec<f64>,
    pub predicted: Vec<f64>,
}

impl Cell {
    fn error(&self) -> f64 {
        median(&self.predicted) / median(&self.measured) - 1.0
    }

    /// Whether every run of it was faster than every run of `other`.
    fn clearly_beats(&self, other: &Self) -> bool {
        let beats_all = |own: &f64| other.measured.iter().all(|theirs| own < theirs);
        self.measured.iter().all(beats_all)
    }

    fn show(&self) -> String {
        let (measured, predicted) = (median(&self.measured), median(&self.predicted));
        let bold = if self.error().abs() > TOLERANCE {
            "**"
        } else {
            ""
        };
        let error = self.error() * 100.0;
        format!(
            "{}, {}: {bold}{error:+.0}%{bold}",
            digits(measured),
            digits(predicted)
        )
    }
}

pub struct Row {
    pub program: &'static str,
    pub mapping: &'static str,
    /// By fabric.
    pub cells: Vec<Cell>,
}

/// The table, and lines on its misses and on the order of mappings.
pub fn report(fabrics: &[&str], rows: &[Row]) -> String {
    let heading = Vec::from_iter(fabrics.iter().map(|fabric| format!("`{fabric}`")));
    let mut lines = vec![
        format!("| Program | Mapping | {} |", heading.join(" | ")),
        "|---".repeat(2 + fabrics.len()) + "|",
    ];
    for Row {
        program,
        mapping,
        cells,
    } in rows
    {
        let cells = Vec::from_iter(cells.iter().map(Cell::show)).join(" | ");
        lines.push(format!("| {program} | {mapping} | {cells} |"));
    }
    let cells = || rows.iter().flat_map(|row| &row.cells);
    let hits = cells()
        .filter(|cell| cell.error().abs() <= TOLERANCE)
        .count();
    let (apart, wrong) = ordering(fabrics, rows);
    lines.push(format!(
        "\n{hits} of {} predictions are within 10%. Of {apart} pairs of mappings whose measured \
         ranges are apart, {} are predicted in the right order.",
        cells().count(),
        apart - wrong.len()
    ));
    lines.extend(wrong);
    lines.join("\n")
}

/// How many pairs of one program's mappings are apart, and those that are predicted the wrong way round.
fn ordering(fabrics: &[&str], rows: &[Row]) -> (usize, Vec<String>) {
    let (mut apart, mut wrong) = (0, Vec::new());
    for (index, fabric) in fabrics.iter().enumerate() {
        for first in rows {
            for second in rows.iter().filter(|row| row.program == first.program) {
                let (fast, slow) = (&first.cells[index], &second.cells[index]);
                if !fast.clearly_beats(slow) {
                    continue;
                }
                apart += 1;
                if median(&fast.predicted) >= median(&slow.predicted) {
                    let (program, fast, slow) = (first.program, first.mapping, second.mapping);
                    wrong.push(format!("- {program} on `{fabric}` is faster under {fast} than under {slow}, but is not predicted to be."));
                }
            }
        }
    }
    (apart, wrong)
}

#[test]
fn a_miss_is_bold_and_only_mappings_that_are_apart_are_ordered() {
    let row = |mapping, measured: [f64; 2], predicted| Row {
        program: "P",
        mapping,
        cells: vec![Cell {
            measured: measured.into(),
            predicted: vec![predicted],
        }],
    };
    let rows = [
        row("a", [0.9, 1.1], 1.05),
        row("b", [1.0, 1.4], 1.0),
        row("c", [2.0, 2.0], 1.02),
    ];
    let text = report(&["tcp"], &rows);
    assert!(
        text.contains("| P | a | 1.00, 1.05: +5% |\n| P | b | 1.20, 1.00: **-17%** |"),
        "{text}"
    );
    assert!(
        text.contains("1 of 3 predictions") && text.contains("Of 2 pairs"),
        "{text}"
    );
    assert!(
        text.ends_with("under a than under c, but is not predicted to be."),
        "{text}"
    );
}
