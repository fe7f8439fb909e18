//! The tables that the terminal and the page share.

use crate::axes::Axis;
use crate::catalogue::{Metric, SMALL};
use crate::results::{Measurement, ProblemKind, Results, distinct};
use crate::units::Unit;

/// How many MPI functions the terminal lists.
const COSTLIEST: usize = 8;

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
        Some(_) if results.prediction.is_some() => &[
            ("Predicted", Metric::PredictedTime, "", None),
            ("In MPI", Metric::PredictedMpiTime, "", None),
            ("Copies", Metric::Counter, "copies", None),
            ("Round trips", Metric::Counter, "round_trips", None),
            ("Registrations", Metric::Counter, "registrations", None),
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
            .filter(|it| it.link == link && it.kind != ProblemKind::Unsupported)
            .filter(|it| results.command.is_some() || it.experiment == Some(leading.experiment()))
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

/// The costliest MPI functions, and the rest as one.
pub fn calls(results: &Results) -> Table {
    let attribution = results.attribution.clone().unwrap_or_default();
    let time = if attribution.predicted {
        "Predicted"
    } else {
        "Time"
    };
    let causes = ["Late sender", "Late receiver", "Transfer", "Registration"];
    let mut table = Table::new(
        1,
        ["Sum over the ranks", "Calls", time].iter().chain(&causes),
    );
    let (costliest, rest) = attribution
        .calls
        .split_at(attribution.calls.len().min(COSTLIEST));
    for group in costliest
        .chunks(1)
        .chain([rest])
        .filter(|it| !it.is_empty())
    {
        let name = match group {
            [only] => only.name.clone(),
            _ => format!("{} others", group.len()),
        };
        let count = Unit::Count.show(group.iter().map(|it| it.count as f64).sum());
        let waits =
            (0..causes.len()).map(|at| group.iter().map(|it| it.waiting.causes()[at].1).sum());
        let times = [group.iter().map(|it| it.seconds).sum()]
            .into_iter()
            .chain(waits);
        let times = times.map(|seconds| Unit::Seconds.show(seconds));
        table
            .rows
            .push([name, count].into_iter().chain(times).collect());
    }
    table
}

/// Each variant that is more than its name says, or less, and each axis that was left out.
pub fn changes(results: &Results) -> Vec<(&str, String)> {
    let mut rows = Vec::new();
    for variant in &results.variants {
        let others = variant.changes.iter().filter(|it| **it != variant.name);
        let others = Vec::from_iter(others.map(String::as_str)).join(" ");
        let text = match &variant.same_as {
            Some(twin) => format!("the same plan as {twin}, so not run again"),
            None if others.is_empty() => continue,
            None if variant.changes.contains(&variant.name) => format!("also {others}"),
            None => others,
        };
        rows.push(match results.defaults.len() {
            1 => (&*variant.name, text),
            _ => (&*variant.name, format!("on {}, {text}", variant.link)),
        });
    }
    let unused = Axis::ALL
        .into_iter()
        .filter(|axis| results.unused_axes.iter().any(|it| it == axis.name()));
    rows.extend(unused.map(|axis| (axis.name(), format!("not varied: {}", axis.why_unused()))));
    rows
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
            [metric.x_unit().show(metric.x_value(x))]
                .into_iter()
                .chain(curves.iter().map(at))
                .collect(),
        );
    }
    table
}
