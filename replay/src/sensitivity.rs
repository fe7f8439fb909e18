//! How a job's time depends on its fabric's latency and bandwidth.

use cards::{Card, Verb};
use serde::{Deserialize, Serialize};

use crate::costs::Change;
use crate::results::Error;

const ADDED_MICROSECONDS: [f64; 7] = [0.0, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0];
const BANDWIDTH_FACTORS: [f64; 6] = [1.0 / 64.0, 1.0 / 16.0, 0.25, 0.5, 1.0, 2.0];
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

pub fn sweep(
    card: &Card,
    time: impl Fn(Change) -> Result<f64, Error>,
) -> Result<Sensitivity, Error> {
    let at_latency = |added: f64| Ok((added / 1e6, time(slower_by(added / 1e6))?));
    let by_latency = ADDED_MICROSECONDS.into_iter().map(at_latency);
    let ranges = card.costs.iter().flat_map(|costs| &costs.range);
    let longest = ranges.rev().find(|it| it.verbs.contains(&Verb::Write));
    let peak = longest.map(|it| 1e9 / it.gap_ns_per_byte);
    let at_bandwidth = |(peak, bandwidth): (f64, f64)| {
        let change = Change {
            bandwidth,
            ..Change::NONE
        };
        Ok((peak * bandwidth, time(change)?))
    };
    let peaks = peak.filter(|peak| peak.is_finite()).into_iter().cycle();
    let by_bandwidth = peaks.zip(BANDWIDTH_FACTORS).map(at_bandwidth);
    Ok(Sensitivity {
        by_latency: by_latency.collect::<Result<_, Error>>()?,
        by_bandwidth: by_bandwidth.collect::<Result<_, Error>>()?,
        tolerated_latency: tolerated_latency(&time)?,
    })
}

/// A job's time is that of its longest path, so it grows with latency in straight pieces that get
/// ever steeper. A line through two points therefore comes close at once; every other guess halves
/// the ratio of the bounds, for where it does not.
fn tolerated_latency(time: impl Fn(Change) -> Result<f64, Error>) -> Result<Option<f64>, Error> {
    let base = time(Change::NONE)?;
    let allowed = base * TOLERATED;
    let excess = |added| Ok::<_, Error>((added, time(slower_by(added))? - base - allowed));
    let (mut low, mut high) = ((0.0, -allowed), excess(LONGEST)?);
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
