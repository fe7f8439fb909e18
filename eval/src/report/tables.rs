//! The tables that the terminal and the page share.

use crate::catalogue::{Metric, SMALL};
use crate::results::{Measurement, Results, distinct};

/// Rows of text. The first row is the heading.
pub struct Table {
    /// How many columns, from the left, hold names and not figures.
    pub names: usize,
    pub rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new<T: ToString>(names: usize, heading: impl IntoIterator<Item = T>) -> Self {
        Self {
            names,
            rows: vec![heading.into_iter().map(|cell| cell.to_string()).collect()],
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

/// A measurement's median, or a dash where there is none.
pub fn cell(found: Option<&Measurement>) -> String {
    found.map_or("–".into(), Measurement::show)
}

/// The main figures of each link and mapping.
pub fn overview(results: &Results) -> Table {
    let columns: &[_] = match results.command {
        None => &[
            ("Latency, 8 B", Metric::Latency, "", Some(SMALL as u64)),
            ("Peak bandwidth", Metric::PeakBandwidth, "", None),
            ("Message rate", Metric::MessageRate, "", None),
            ("N½", Metric::HalfBandwidthSize, "", None),
        ],
        Some(_) => &[
            ("Wall time", Metric::WallTime, "", None),
            ("In MPI", Metric::MpiTime, "", None),
            ("Copies", Metric::Counter, "copies", None),
            ("Round trips", Metric::Counter, "round_trips", None),
            ("Registrations", Metric::Counter, "registrations", None),
        ],
    };
    let titles = columns.iter().map(|column| column.0);
    let mut table = Table::new(2, ["Link", "Mapping"].into_iter().chain(titles));
    let leading = columns[0].1;
    for link in distinct(
        results
            .links()
            .into_iter()
            .chain(results.problems.iter().map(|it| &*it.link)),
    ) {
        let problems = results.problems.iter();
        let problems: Vec<_> = problems
            .filter(|it| it.link == link && it.experiment == Some(leading.experiment()))
            .collect();
        let measured = results.of(leading, link).map(|it| &it.key.variant);
        for variant in distinct(measured.chain(problems.iter().map(|it| &it.variant))) {
            let mut row = vec![link.into(), variant.clone()];
            row.extend(columns.iter().map(|&(_, metric, case, x)| {
                let mut all = results.of(metric, link);
                cell(
                    all.find(|it| (&it.key.variant, &*it.key.case, it.key.x) == (variant, case, x)),
                )
            }));
            if let Some(problem) = problems.iter().find(|it| it.variant == *variant) {
                row[2] = problem.kind.words().into();
            }
            table.rows.push(row);
        }
    }
    table
}

/// The user's program's counters, by mapping. Those that stayed 0 are left out.
pub fn counters(measurements: &[&Measurement]) -> Table {
    let variants = distinct(measurements.iter().map(|it| &*it.key.variant));
    // A heading may break after its `=`.
    let titles = variants
        .iter()
        .map(|variant| variant.replace('=', "=\u{200b}"));
    let mut table = Table::new(1, ["Sum over the ranks".into()].into_iter().chain(titles));
    let counted = measurements.iter().filter(|it| it.median() > 0.0);
    for name in distinct(counted.map(|it| &it.key.case)) {
        let under = |variant: &&str| {
            let mut all = measurements.iter().copied();
            cell(all.find(|it| it.key.case == *name && it.key.variant == *variant))
        };
        table.rows.push(
            [name.replace('_', " ")]
                .into_iter()
                .chain(variants.iter().map(under))
                .collect(),
        );
    }
    table
}

/// The points of a plot.
pub fn points(curves: &[Vec<&Measurement>]) -> Table {
    let metric = curves[0][0].key.metric;
    let labels = curves.iter().map(|curve| curve[0].key.label());
    let mut table = Table::new(1, [metric.x_title().into()].into_iter().chain(labels));
    let places: std::collections::BTreeSet<_> =
        curves.iter().flatten().filter_map(|it| it.key.x).collect();
    for x in places {
        let at =
            |curve: &Vec<&Measurement>| cell(curve.iter().copied().find(|it| it.key.x == Some(x)));
        table.rows.push(
            [metric.x_unit().show(x as f64)]
                .into_iter()
                .chain(curves.iter().map(at))
                .collect(),
        );
    }
    table
}
