//! How a job's time depends on its fabric's latency and bandwidth.

use std::panic::resume_unwind;
use std::thread;

use cards::{Card, Verb};
use serde::{Deserialize, Serialize};

use crate::costs::Change;
use crate::results::Error;

const ADDED_MICROSECONDS: [f64; 7] = [0.0, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];
const BANDWIDTH_FACTORS: [f64; 6] = [1.0 / 64.0, 1.0 / 16.0, 0.25, 0.5, 1.0, 2.0];
/// So many bytes a second stand for a bandwidth with no limit.
const UNLIMITED: f64 = 1e15;
/// The share of its time that a job may lose.
const TOLERATED: f64 = 0.05;
/// A job that bears this many seconds of added latency bears any.
const LONGEST: f64 = 1.0;
/// The search ends once the loss is this close to the tolerated one, as a share of that.
const PRECISION: f64 = 0.01;

/// Predicted times in seconds, for a card that is changed in one way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sensitivity {
    /// By the seconds that are added to the latency each way.
    pub by_latency: Vec<(f64, f64)>,
    /// By the bandwidth of long WRITEs in bytes a second; every verb's changes alike. It is empty if
    /// the card's bandwidth has no limit.
    pub by_bandwidth: Vec<(f64, f64)>,
    /// The added latency at which the job takes 5% longer, unless that is over a second.
    pub tolerated_latency: Option<f64>,
}

fn slower_by(latency: f64) -> Change {
    Change {
        latency,
        ..Change::NONE
    }
}

/// `base` is the job's `time` with no change.
pub fn sweep(
    card: &Card,
    base: f64,
    time: impl Fn(Change) -> Result<f64, Error> + Sync,
) -> Result<Sensitivity, Error> {
    let ranges = card.costs.iter().flat_map(|costs| &costs.range);
    let longest = ranges.rev().find(|it| it.verbs.contains(&Verb::Write));
    let peak = longest.map_or(f64::INFINITY, |it| 1e9 / it.gap_ns_per_byte);
    let latencies = ADDED_MICROSECONDS.map(|added| (added / 1e6, slower_by(added / 1e6)));
    let bandwidths = BANDWIDTH_FACTORS.map(|bandwidth| {
        let change = Change {
            bandwidth,
            ..Change::NONE
        };
        (peak * bandwidth, change)
    });
    let bandwidths = if peak < UNLIMITED {
        &bandwidths[..]
    } else {
        &[]
    };
    let point = |&(x, change): &(f64, Change)| match change {
        Change::NONE => Ok((x, base)),
        _ => Ok((x, time(change)?)),
    };
    let mut by_latency = side_by_side(&[&latencies, bandwidths].concat(), point)?;
    let by_bandwidth = by_latency.split_off(latencies.len());
    Ok(Sensitivity {
        tolerated_latency: tolerated_latency(base, &by_latency, time)?,
        by_latency,
        by_bandwidth,
    })
}

/// Does the `work` for each item, on as many cores as there are.
fn side_by_side<T: Sync, R: Send>(
    items: &[T],
    work: impl Fn(&T) -> Result<R, Error> + Sync,
) -> Result<Vec<R>, Error> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(cores));
        let shares = shares.map(|share| share.iter().map(&work));
        let threads =
            Vec::from_iter(shares.map(|share| scope.spawn(|| Vec::from_iter(share)))).into_iter();
        let joined = threads.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)));
        joined.flatten().collect()
    })
}

/// Searches between two points of the `curve`, or beyond its last.
///
/// A job's time is that of its longest path, so it grows with latency in straight pieces that get
/// ever steeper. A line through two points therefore comes close at once; every other guess halves
/// the ratio of the bounds, for where it does not.
fn tolerated_latency(
    base: f64,
    curve: &[(f64, f64)],
    time: impl Fn(Change) -> Result<f64, Error>,
) -> Result<Option<f64>, Error> {
    let allowed = base * TOLERATED;
    let excess = |added| Ok::<_, Error>((added, time(slower_by(added))? - base - allowed));
    let mut known = (curve.iter())
        .map(|&(added, time)| (added, time - base - allowed))
        .peekable();
    let borne = std::iter::from_fn(|| known.next_if(|it| it.1 <= 0.0));
    let mut low = borne.last().unwrap_or((0.0, -allowed));
    let mut high = known.next().map_or_else(|| excess(LONGEST), Ok)?;
    if high.1 <= 0.0 {
        return Ok(None);
    }
    for round in 0.. {
        let on_line = low.0 - low.1 * (high.0 - low.0) / (high.1 - low.1);
        if high.0 - low.0 <= high.0 * PRECISION || high.0 < 1e-12 {
            break;
        }
        let guess = match round % 2 == 1 && low.0 > 0.0 {
            true => excess((low.0 * high.0).sqrt())?,
            false => excess(on_line)?,
        };
        if guess.1.abs() <= allowed * PRECISION {
            return Ok(Some(guess.0));
        }
        *if guess.1 < 0.0 { &mut low } else { &mut high } = guess;
    }
    Ok(Some(low.0))
}

#[test]
fn a_sweep_replays_no_point_twice_and_searches_from_its_curve() {
    let replayed = std::sync::Mutex::new(Vec::new());
    let time = |change: Change| {
        replayed.lock().unwrap().push(change);
        Ok(1.0 + 1e4 * change.latency)
    };
    let found = sweep(&Card::load("connectx6-ib").unwrap(), 1.0, time).unwrap();
    assert!((found.tolerated_latency.unwrap() - 5e-6).abs() < 1e-12);
    assert_eq!(replayed.into_inner().unwrap().len(), 6 + 5 + 1);
}
