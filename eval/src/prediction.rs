//! Turns the record of a job into predicted times for one card.

use anyhow::{Context, Result};
use cards::{Card, Costs};
use replay::{Record, Run};

use crate::catalogue::Metric;
use crate::experiments::Sample;
use crate::results::{Cost, Prediction};
use crate::units::Unit;

/// The card called `name`, and what predictions for it rest on.
pub fn card(name: &str) -> Result<(Card, Prediction)> {
    let card = Card::load(name)?;
    let costs = card.costs.as_ref().with_context(|| {
        format!("{name} has no [costs] to predict from; `farside calibrate` measures them")
    })?;
    let prediction = Prediction {
        card: name.into(),
        costs: list(costs),
        left_out: replay::LEFT_OUT.iter().map(|&it| it.into()).collect(),
    };
    Ok((card, prediction))
}

/// Each figure that is not 0, in words.
fn list(costs: &Costs) -> Vec<Cost> {
    let mut groups = vec![(String::new(), costs.figures(), &costs.assumed)];
    for range in &costs.range {
        let verbs = range
            .verbs
            .iter()
            .map(|verb| format!("{verb:?}").to_lowercase());
        let mut scope = format!(" of {}", Vec::from_iter(verbs).join("/"));
        if range.from_bytes > 0 {
            scope += &format!(" from {}", Unit::Bytes.show(range.from_bytes as f64));
        }
        let mut figures = range.figures();
        // Left out, it is the gap for each byte, which is listed with its own mark.
        figures.retain(|(key, _)| {
            *key != "latency_ns_per_byte" || range.latency_ns_per_byte.is_some()
        });
        groups.push((scope, figures, &range.assumed));
    }
    let mut listed = Vec::new();
    for (scope, figures, assumed) in groups {
        for (key, value) in figures.into_iter().filter(|(_, value)| *value > 0.0) {
            let (what, value) = match key.strip_suffix("_us") {
                Some(what) => (what.into(), Unit::Seconds.show(value / 1e6)),
                None => (key.replace("_ns_", "_"), format!("{value} ns")),
            };
            listed.push(Cost {
                name: what.replace('_', " ") + &scope,
                value,
                assumed: assumed.iter().any(|it| it == key),
            });
        }
    }
    listed
}

/// The time of a predicted `run` of so many `ranks`, servers aside, and an average one's time in MPI.
pub fn times(run: &Run, ranks: usize, case: &str) -> [Sample; 2] {
    let in_mpi: f64 = run.ranks.iter().take(ranks).map(|rank| rank.in_mpi).sum();
    [
        Sample::new(Metric::PredictedTime, case, None, run.seconds),
        Sample::new(Metric::PredictedMpiTime, case, None, in_mpi / ranks as f64),
    ]
}

/// The time of that `run` under other latencies and bandwidths, and the latency that costs 5%.
pub fn sweeps(record: &Record, card: &Card, run: &Run, case: &str) -> Result<Vec<Sample>> {
    let found = record.sensitivity(card, run.seconds)?;
    let point =
        |metric, x: f64, seconds| Sample::new(metric, case, Some(x.round() as u64), seconds);
    let latencies = found.by_latency.iter();
    let latencies = latencies.map(|&(added, time)| point(Metric::TimeByLatency, added * 1e9, time));
    let bandwidths = found.by_bandwidth.iter();
    let bandwidths = bandwidths.map(|&(rate, time)| point(Metric::TimeByBandwidth, rate, time));
    let tolerated = found.tolerated_latency;
    let tolerated = tolerated.map(|added| Sample::new(Metric::ToleratedLatency, case, None, added));
    Ok(latencies.chain(bandwidths).chain(tolerated).collect())
}

#[test]
fn each_cost_of_a_card_is_listed_with_its_mark() {
    let (_, prediction) = card("connectx6-ib").unwrap();
    let find = |name| {
        let found = prediction.costs.iter().find(|cost| cost.name == name);
        found.map(|cost| (&*cost.value, cost.assumed))
    };
    assert_eq!(
        find("latency of send/write/datagram"),
        Some(("1.2 µs", false))
    );
    assert_eq!(find("latency of read/atomic"), Some(("2.4 µs", true)));
    assert_eq!(find("registration per byte"), Some(("0.06 ns", true)));
    assert_eq!(find("latency per byte of read/atomic"), None);
}
