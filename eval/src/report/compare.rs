//! Compares two runs, A and B, in everything that both measured.

use std::path::Path;

use anyhow::Result;
use maud::html;

use super::tables::Table;
use super::text::{HEADING, Text};
use super::{html, widgets};
use crate::results::{Measurement, Results};

const NAMES: [&str; 2] = ["A", "B"];
/// How many changes the terminal shows.
const LARGEST: usize = 15;

pub struct Comparison<'a> {
    files: [&'a Path; 2],
    runs: &'a [Results; 2],
    verdict: String,
    /// The clear changes, the largest first.
    changes: Vec<[&'a Measurement; 2]>,
}

impl<'a> Comparison<'a> {
    pub fn new(files: [&'a Path; 2], runs: &'a [Results; 2]) -> Self {
        let in_both =
            |a: &'a Measurement| Some([a, runs[1].measurements.iter().find(|b| b.key == a.key)?]);
        let mut changes: Vec<_> = runs[0].measurements.iter().filter_map(in_both).collect();
        let shared = changes.len();
        changes.retain(|[a, b]| a.estimate().clearly_differs(&b.estimate()));
        let size = |[a, b]: &[&Measurement; 2]| (b.median() / a.median()).ln().abs();
        changes.sort_by(|one, other| size(other).total_cmp(&size(one)));
        let better = changes.iter().filter(|[a, b]| b.beats(a)).count();
        let worse = changes.iter().filter(|[a, b]| a.beats(b)).count();
        let verdict = match shared {
            0 => "The runs have no measurement in common; the page draws them side by side.".into(),
            _ => format!(
                "Of {shared} measurements in both runs, B is better in {better} and worse in {worse}; \
                 {} have no clear winner.",
                shared - better - worse
            ),
        };
        Self {
            files,
            runs,
            verdict,
            changes,
        }
    }

    fn table(&self, most: usize) -> Table {
        let mut table = Table::new(
            3,
            ["Measurement", "Link", "Mapping", "A", "B", "B ÷ A", "B is"],
        );
        for [a, b] in self.changes.iter().take(most) {
            let (key, ratio) = (&a.key, b.median() / a.median());
            let place = key
                .x
                .map(|x| format!(", {}", key.metric.x_unit().show(key.metric.x_value(x))));
            let what = format!("{}{}", key.metric.title(), place.unwrap_or_default());
            let ratio = if ratio.is_finite() {
                format!("{ratio:.2}")
            } else {
                "–".into()
            };
            let verdict = match (b.beats(a), a.beats(b)) {
                (true, _) => "better",
                (_, true) => "worse",
                _ => "different",
            };
            table.rows.push(vec![
                what,
                key.link.clone(),
                key.label(),
                a.show(),
                b.show(),
                ratio,
                verdict.into(),
            ]);
        }
        table
    }

    pub fn summary(&self, page: &Path) -> String {
        let mut text = Text::default();
        text.line(Default::default(), &self.verdict);
        text.table(&self.table(LARGEST));
        for ((name, file), run) in NAMES.iter().zip(self.files).zip(self.runs) {
            text.gap();
            text.line(HEADING, &format!("{name}: {}", file.display()));
            let mut rows = super::conditions(run);
            rows.extend(
                run.problems
                    .iter()
                    .map(|problem| ("Problem", problem.headline())),
            );
            rows.extend(super::cautions(run).into_iter().map(|note| ("Note", note)));
            text.pairs(&rows);
        }
        text.gap();
        text.line(
            Default::default(),
            &format!("Every change is in {}", page.display()),
        );
        text.into()
    }

    pub fn page(&self) -> Result<String> {
        let lead = html! {
            p { b { (self.verdict) } }
            .findings {
                @for ((name, file), run) in NAMES.iter().zip(self.files).zip(self.runs) {
                    div {
                        h3 { (name) ": " (file.display()) }
                        (html::conditions(run))
                        @for problem in &run.problems { p.problem { (problem.headline()) } }
                    }
                }
            }
            @if !self.changes.is_empty() {
                h2 { "Clear changes" }
                (widgets::table(&self.table(usize::MAX)))
            }
        };
        html::frame("Two runs compared", lead, &self.side_by_side())
    }

    /// Both runs as one, in which each link of A is followed by the same link of B.
    fn side_by_side(&self) -> Results {
        let mut both = Results::default();
        for (name, run) in NAMES.iter().zip(self.runs) {
            both.measurements
                .extend(run.measurements.iter().cloned().map(|mut measurement| {
                    measurement.key.link += &format!(" in {name}");
                    measurement
                }));
        }
        both.measurements
            .sort_by(|a, b| a.key.link.cmp(&b.key.link));
        both
    }
}

#[test]
fn only_changes_beyond_the_intervals_count() {
    use crate::catalogue::Metric::{HaloTime, MessageRate, PeerWait};
    let run = |changed: &[f64], noisy: &[f64]| {
        Results::example(&[
            (HaloTime, "", None, changed),
            (MessageRate, "", None, changed),
            (PeerWait, "", None, noisy),
        ])
    };
    let runs = [run(&[1.0; 3], &[1.0, 1.0, 2.0]), run(&[2.0; 3], &[2.0; 3])];
    let comparison = Comparison::new([Path::new("a"); 2], &runs);
    assert!(
        comparison
            .verdict
            .ends_with("B is better in 1 and worse in 1; 1 have no clear winner.")
    );
    assert_eq!(
        comparison.table(9).rows[1][3..],
        ["1 s", "2 s", "2.00", "worse"]
    );
}
