//! Which trials run, and how often, so that a slow fabric takes no longer than a fast one may.
//!
//! Each round takes a short turn at every trial, so that a busy moment spoils a few samples of each
//! and all of none. The first round leaves out what there is no time for, the least needed last.

use std::time::{Duration, Instant};

use anyhow::Result;
use cards::Verb;
use nix::time::ClockId;

use super::responder::Role;
use super::samples::{Point, Samples};
use super::trials::{Leader, SHORTEST};

/// When no more trials start, from the start of the job.
const BUDGET: Duration = Duration::from_secs(30);
/// Rounds go on until there have been this many, or would pass the budget.
const ROUNDS: u32 = 15;
/// A coarse outline first, and then the lengths between.
const LENGTHS: [usize; 8] = [
    SHORTEST,
    1 << 10,
    16 << 10,
    256 << 10,
    1 << 20,
    64 << 10,
    4 << 10,
    256,
];
const VERBS: [Verb; 5] = [
    Verb::Send,
    Verb::Read,
    Verb::Write,
    Verb::Atomic,
    Verb::Datagram,
];
const PAGE: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trial {
    /// By its place in [`Samples::points`].
    Point(usize),
    Wakeup,
    Service,
}

/// Ends the responder too.
pub fn run(mut leader: Leader<'_>, start: Instant, quick: bool) -> Result<Samples> {
    let all = LENGTHS
        .iter()
        .flat_map(|&bytes| VERBS.map(|verb| Point::new(verb, bytes)));
    let mut samples = Samples {
        points: all
            .filter(|it| it.bytes <= leader.longest(it.verb))
            .collect(),
        needs_peer_cpu: leader.needs_peer_cpu(),
        registration: [PAGE, leader.longest(Verb::Send)].map(|bytes| (bytes, Default::default())),
        ..Samples::default()
    };
    let points = (0..samples.points.len()).map(Trial::Point);
    let service = samples.needs_peer_cpu.then_some(Trial::Service);
    let trials = points.chain([Trial::Wakeup]).chain(service);
    // The first order may have to wait for a link to be made.
    leader.order(Role::Poll)?;

    let running = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
    let (began, had_run) = (Instant::now(), running()?);
    let left = || BUDGET.saturating_sub(start.elapsed());
    let mut taken: Vec<(Trial, Duration)> = Vec::new();
    time_locally(&mut leader, &mut samples)?;
    for trial in trials {
        // A guess may be several times too low.
        if taken.is_empty() || 4 * guess(trial, &taken, &samples.points) < left() {
            let start = Instant::now();
            perform(&mut leader, trial, &mut samples)?;
            taken.push((trial, start.elapsed()));
        }
    }
    for _ in 1..if quick { 1 } else { ROUNDS } {
        if taken.iter().map(|(_, time)| *time).sum::<Duration>() > left() {
            break;
        }
        time_locally(&mut leader, &mut samples)?;
        for &(trial, _) in taken.iter().take_while(|(_, time)| *time < left()) {
            perform(&mut leader, trial, &mut samples)?;
        }
    }
    samples.descheduled = 1.0 - (running()? - had_run).div_duration_f64(began.elapsed());
    leader.order(Role::Quit)?;
    Ok(samples)
}

/// How long `trial` will take, from those that have been `taken`, which start with the shortest SEND.
fn guess(trial: Trial, taken: &[(Trial, Duration)], points: &[Point]) -> Duration {
    let (fixed, Trial::Point(index)) = (taken[0].1, trial) else {
        return taken[0].1;
    };
    let bytes = points[index].bytes;
    let timed = taken.iter().filter_map(|&(trial, time)| match trial {
        Trial::Point(index) => Some((points[index].bytes, time)),
        _ => None,
    });
    // Of the longest messages so far, the trial that a stall has disturbed the least.
    let (longest, time) = timed
        .max_by_key(|&(bytes, time)| (bytes, std::cmp::Reverse(time)))
        .unwrap_or((SHORTEST, fixed));
    match longest {
        SHORTEST => fixed,
        _ => {
            fixed
                + time
                    .saturating_sub(fixed)
                    .mul_f64(bytes as f64 / longest as f64)
        }
    }
}

fn perform(leader: &mut Leader<'_>, trial: Trial, samples: &mut Samples) -> Result<()> {
    match trial {
        Trial::Point(index) => {
            leader.time_alone(&mut samples.points[index])?;
            leader.time_stream(&mut samples.points[index])
        }
        Trial::Wakeup => leader.time_wakeup(&mut samples.round_trips),
        Trial::Service => leader.time_service(&mut samples.round_trips),
    }
}

/// The trials that send no message of their own.
fn time_locally(leader: &mut Leader<'_>, samples: &mut Samples) -> Result<()> {
    samples.poll.push(leader.time_idle_polls()?);
    (samples.registration.iter_mut())
        .try_for_each(|(bytes, series)| leader.time_registration(*bytes, series))
}

#[test]
fn only_the_time_that_length_adds_is_expected_to_grow_with_it() {
    let points = [SHORTEST, 1 << 10, 16 << 10].map(|bytes| Point::new(Verb::Send, bytes));
    let guess = |milliseconds: [u64; 2]| {
        let taken = [0, 1].map(|it| (Trial::Point(it), Duration::from_millis(milliseconds[it])));
        guess(Trial::Point(2), &taken, &points).as_millis()
    };
    assert_eq!([guess([900, 900]), guess([10, 135])], [900, 2010]);
}
