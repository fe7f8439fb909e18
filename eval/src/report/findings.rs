//! Says in sentences what the measurements show.

use super::contest::{Contest, beats};
use super::model::{MODEL_RANKS, Model};
use crate::catalogue::{BASELINE, BUSY_RECEIVER, BUSY_SENDER, DEFAULTS, Metric, SMALL};
use crate::results::{Key, Measurement, Results, curves};
use crate::units::Unit;

/// A question, and its answer on each link where it was measured.
pub struct Finding<'a> {
    pub question: &'static str,
    pub answers: Vec<(&'a str, String)>,
}

/// The results on one link.
#[derive(Clone, Copy)]
struct Link<'a> {
    results: &'a Results,
    name: &'a str,
}

type Answer = fn(Link<'_>) -> Option<String>;

const QUESTIONS: &[(&str, Answer)] = &[
    ("Latency of 8 B, by eager mapping", |link| {
        link.contest(Metric::Latency, |key| {
            key.varies("eager") && key.x == Some(SMALL as u64)
        })
    }),
    ("Message rate, by eager mapping", |link| {
        link.contest(Metric::MessageRate, |key| key.varies("eager"))
    }),
    ("Peak bandwidth, by rendezvous mapping", |link| {
        link.contest(Metric::PeakBandwidth, |key| key.varies("rendezvous"))
    }),
    ("Where rendezvous overtakes eager", crossover),
    ("Whether a long queue slows matching", matching),
    (
        "Share of a 1 MiB send that hides behind computation",
        |link| link.contest(Metric::Overlap, |key| key.case == BUSY_SENDER),
    ),
    ("Time to send 1 MiB to a rank that is computing", |link| {
        link.contest(Metric::PeerWait, |key| key.case == BUSY_RECEIVER)
    }),
    ("Latency of 8 B, by progress mode", |link| {
        link.contest(Metric::ProgressLatency, |_| true)
    }),
    (
        "Put and get against send and receive, each at its best",
        transfers,
    ),
    ("Halo exchange", |link| {
        link.contest(Metric::HaloTime, |_| true)
    }),
    ("Irregular contraction", |link| {
        link.contest(Metric::ContractionTime, |_| true)
    }),
    ("Distributed hash table", |link| {
        link.contest(Metric::HashTableRate, |_| true)
    }),
    ("Queue pairs and packet buffers of one rank", memory),
    ("Your program with nothing changed", program),
    ("Wall time, by eager mapping", |link| {
        link.wall_time("eager")
    }),
    ("Wall time, by rendezvous mapping", |link| {
        link.wall_time("rendezvous")
    }),
    ("Wall time, by one-sided mapping", |link| {
        link.wall_time("rma")
    }),
    ("Wall time, by progress mode", |link| {
        link.wall_time("progress")
    }),
    ("Wall time against the baseline", |link| {
        link.contest(Metric::WallTime, |key| {
            [DEFAULTS, BASELINE].contains(&&*key.variant)
        })
    }),
];

pub fn findings(results: &Results) -> Vec<Finding<'_>> {
    let links = results.links();
    let answered = QUESTIONS.iter().map(|&(question, answer)| {
        let answers = links
            .iter()
            .filter_map(|&name| Some((name, answer(Link { results, name })?)));
        Finding {
            question,
            answers: answers.collect(),
        }
    });
    answered
        .filter(|finding| !finding.answers.is_empty())
        .collect()
}

impl<'a> Link<'a> {
    fn of(self, metric: Metric) -> impl Iterator<Item = &'a Measurement> {
        self.results.of(metric, self.name)
    }

    fn contest(self, metric: Metric, enters: impl Fn(&Key) -> bool) -> Option<String> {
        Some(Contest::of(self.of(metric).filter(|it| enters(&it.key)))?.verdict())
    }

    fn wall_time(self, axis: &str) -> Option<String> {
        self.contest(Metric::WallTime, |key| key.varies(axis))
    }
}

fn size(measurement: &Measurement) -> String {
    Unit::Bytes.show(measurement.key.x.unwrap_or(0) as f64)
}

fn crossover(link: Link<'_>) -> Option<String> {
    let curves = curves(link.of(Metric::ProtocolLatency));
    let curve = |variant| curves.iter().find(|curve| curve[0].key.variant == variant);
    let pairs: Vec<_> = curve("eager")?.iter().zip(curve("rendezvous")?).collect();
    let eager_leads = pairs
        .iter()
        .rposition(|(eager, rendezvous)| beats(eager, rendezvous));
    let later = &pairs[eager_leads.map_or(0, |index| index + 1)..];
    let overtakes = later
        .iter()
        .find(|(eager, rendezvous)| beats(rendezvous, eager));
    let largest = size(pairs.last()?.0);
    Some(
        match (eager_leads.map(|index| size(pairs[index].0)), overtakes) {
            (Some(last), Some(first)) => format!("between {last} and {}", size(first.0)),
            (None, Some(first)) => format!("at {} or before", size(first.0)),
            (Some(last), None) if last == largest => {
                format!("not by {last}, the largest size tried")
            }
            (Some(last), None) => {
                format!("eager wins at {last}; no clear winner from there to {largest}")
            }
            (None, None) => format!("no clear winner at any size up to {largest}"),
        },
    )
}

fn matching(link: Link<'_>) -> Option<String> {
    let curves = curves(link.of(Metric::MatchingLatency));
    let ends = curves
        .iter()
        .filter_map(|curve| Some((*curve.first()?, *curve.last()?)));
    let growth = |(empty, deep): &(&Measurement, &Measurement)| deep.median() / empty.median();
    let (empty, deep) = ends.max_by(|a, b| growth(a).total_cmp(&growth(b)))?;
    let verdict = if beats(empty, deep) {
        "yes"
    } else {
        "not clearly"
    };
    let (depth, case) = (deep.key.x?, &deep.key.case);
    Some(format!(
        "{verdict}; at worst ({case}), {} empty and {} at {depth} deep",
        empty.show(),
        deep.show()
    ))
}

fn transfers(link: Link<'_>) -> Option<String> {
    let mut best: Vec<_> = link.of(Metric::TransferBandwidth).collect();
    best.sort_by(|a, b| {
        a.key
            .case
            .cmp(&b.key.case)
            .then(b.median().total_cmp(&a.median()))
    });
    best.dedup_by_key(|it| &it.key.case);
    Some(Contest::of(best)?.verdict())
}

fn memory(link: Link<'_>) -> Option<String> {
    let buffers = curves(link.of(Metric::BufferMemory));
    let sentence = |pairs: Vec<&Measurement>| {
        let (most, variant) = (pairs.last()?, &pairs[0].key.variant);
        let bytes = buffers
            .iter()
            .find(|curve| curve[0].key.variant == *variant)?;
        let (ranks, far) = (most.key.x?, Unit::Count.show(MODEL_RANKS));
        let measured = format!(
            "{} and {} at {ranks} ranks",
            most.show(),
            bytes.last()?.show()
        );
        let (pairs, bytes) = (Model::fit(&pairs)?.show(), Model::fit(bytes)?.show());
        Some(format!(
            "{variant}: {measured}; by the model, {pairs} and {bytes} at {far}"
        ))
    };
    let lines: Vec<_> = curves(link.of(Metric::QueuePairs))
        .into_iter()
        .filter_map(sentence)
        .collect();
    (!lines.is_empty()).then(|| lines.join("\n"))
}

fn program(link: Link<'_>) -> Option<String> {
    let unchanged = |metric| link.of(metric).filter(|it| it.key.variant == DEFAULTS);
    let (wall, in_mpi) = (
        unchanged(Metric::WallTime).next()?,
        unchanged(Metric::MpiTime).next()?,
    );
    let times = format!(
        "{} by the clock, and {} in MPI on an average rank",
        wall.show(),
        in_mpi.show()
    );
    let total: f64 = unchanged(Metric::MessageSizes)
        .map(Measurement::median)
        .sum();
    let sizes = unchanged(Metric::MessageSizes).max_by(|a, b| a.median().total_cmp(&b.median()));
    let Some(commonest) = sizes else {
        return Some(format!("{times}; it sent nothing"));
    };
    let (count, share) = (
        Unit::Count.show(total),
        Unit::Fraction.show(commonest.median() / total),
    );
    Some(format!(
        "{times}; {count} messages and one-sided calls, {share} of them of {}",
        commonest.key.bucket()
    ))
}

#[test]
fn the_crossover_lies_between_the_clear_wins_of_each_side() {
    let (metric, fast, slow) = (Metric::ProtocolLatency, &[1.0; 3], &[2.0; 3]);
    let results = Results::example(&[
        (metric, "eager", Some(1024), fast),
        (metric, "rendezvous", Some(1024), slow),
        (metric, "eager", Some(2048), fast),
        (metric, "rendezvous", Some(2048), fast),
        (metric, "eager", Some(4096), slow),
        (metric, "rendezvous", Some(4096), fast),
    ]);
    assert_eq!(
        findings(&results)[0].answers,
        [("shm", "between 1 KiB and 4 KiB".into())]
    );
}
