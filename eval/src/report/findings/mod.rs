//! Says in sentences what the measurements show.

mod program;

use super::contest::Contest;
use super::model::{MODEL_RANKS, Model};
use crate::axes::Axis;
use crate::catalogue::{ADVISED, BUSY_RECEIVER, BUSY_SENDER, Metric, SMALL};
use crate::results::{Key, Measurement, Results, curves};
use crate::units::Unit;

/// A question, and its answer on each link where it was measured.
pub struct Finding<'a> {
    pub question: String,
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
    ("Peak bandwidth, by registration", |link| {
        link.contest(Metric::PeakBandwidth, |key| key.varies("registration"))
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
    ("All-reduce of 8 B, by eager mapping", |link| {
        link.contest(Metric::AllReduceTime, |key| key.x == Some(SMALL as u64))
    }),
    ("All-to-all of 1 KiB, by eager mapping", |link| {
        link.contest(Metric::AllToAllTime, |key| key.x == Some(1024))
    }),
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
];

pub fn findings(results: &Results) -> Vec<Finding<'_>> {
    let links = results.links();
    let ask = |question: String, answer: &dyn Fn(Link<'_>) -> Option<String>| {
        let answers = links
            .iter()
            .filter_map(|&name| Some((name, answer(Link { results, name })?)));
        Finding {
            question,
            answers: answers.collect(),
        }
    };
    let fixed = QUESTIONS.iter().chain(program::QUESTIONS);
    let mut findings =
        Vec::from_iter(fixed.map(|(question, answer)| ask((*question).into(), answer)));
    let time = match results.prediction {
        Some(_) => "Predicted time",
        None => "Wall time",
    };
    findings.extend(Axis::ALL.map(|axis| {
        let question = format!("{time}, by {}", axis.title());
        ask(question, &|link| program::by_axis(link, axis))
    }));
    findings.retain(|finding| !finding.answers.is_empty());
    findings
}

impl<'a> Link<'a> {
    /// The last run's measurements are left out, since they repeat those of a winner.
    fn of(self, metric: Metric) -> impl Iterator<Item = &'a Measurement> {
        let all = self.results.of(metric, self.name);
        all.filter(|it| it.key.variant != ADVISED)
    }

    fn contest(self, metric: Metric, enters: impl Fn(&Key) -> bool) -> Option<String> {
        Some(Contest::of(self.of(metric).filter(|it| enters(&it.key)))?.verdict())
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
        .rposition(|(eager, rendezvous)| eager.beats(rendezvous));
    let later = &pairs[eager_leads.map_or(0, |index| index + 1)..];
    let overtakes = later
        .iter()
        .find(|(eager, rendezvous)| rendezvous.beats(eager));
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
    let verdict = if empty.beats(deep) {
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
