//! The findings about a whole program: the user's, or under a card the halo exchange.

use super::{Answer, Link};
use crate::advice::{is_worthwhile, predicted_gain};
use crate::axes::Axis;
use crate::catalogue::{BASELINE, DEFAULTS, Metric, PUT};
use crate::report::contest::{Contest, NO_BREAK, show};
use crate::results::{Measurement, curves};
use crate::units::Unit;

pub const QUESTIONS: &[(&str, Answer)] = &[
    ("Your program with nothing changed", unchanged),
    ("Wall time against the baseline", baseline),
    ("Predicted time with nothing changed", predicted),
    ("Predicted time with more latency", latency),
    ("Predicted time with another bandwidth", bandwidth),
];

impl<'a> Link<'a> {
    fn unchanged(self, metric: Metric) -> impl Iterator<Item = &'a Measurement> {
        self.of(metric).filter(|it| it.key.variant == DEFAULTS)
    }
}

fn unchanged(link: Link<'_>) -> Option<String> {
    let (wall, in_mpi) = (
        link.unchanged(Metric::WallTime).next()?,
        link.unchanged(Metric::MpiTime).next()?,
    );
    let times = match link.results.prediction {
        Some(_) => String::new(),
        None => format!(
            "{} by the clock, and {} in MPI on an average rank; ",
            show(wall),
            show(in_mpi)
        ),
    };
    let sizes = || link.unchanged(Metric::MessageSizes);
    let total: f64 = sizes().map(Measurement::median).sum();
    let Some(commonest) = sizes().max_by(|a, b| a.median().total_cmp(&b.median())) else {
        return Some(format!("{times}it sent nothing"));
    };
    Some(format!(
        "{times}{} messages and one-sided calls, {} of them of {}",
        Unit::Count.show(total),
        Unit::Fraction.show(commonest.median() / total),
        commonest.key.bucket()
    ))
}

fn baseline(link: Link<'_>) -> Option<String> {
    let verdict = link.contest(Metric::WallTime, |key| {
        [DEFAULTS, BASELINE].contains(&&*key.variant)
    })?;
    Some(match &link.results.baseline_library {
        Some(library) if library.is_farside => {
            format!("the baseline ran on Farside itself, so this compares two launchers; {verdict}")
        }
        _ if link.results.prediction.is_some() => {
            format!("the card's model and the recording slow Farside here; {verdict}")
        }
        _ => verdict,
    })
}

fn predicted(link: Link<'_>) -> Option<String> {
    let (total, in_mpi) = (
        link.unchanged(Metric::PredictedTime).next()?,
        link.unchanged(Metric::PredictedMpiTime).next()?,
    );
    let what = match link.results.command {
        Some(_) => "",
        None => "the halo exchange takes ",
    };
    Some(format!(
        "{what}{} from MPI_Init to MPI_Finalize, and {} in MPI on an average rank. {}",
        show(total),
        show(in_mpi),
        crate::report::prediction_basis(link.results.prediction.as_ref()?)
    ))
}

/// The points of a curve under the defaults, each with its place as `place` writes it.
fn sweep(link: Link<'_>, metric: Metric, place: impl Fn(f64) -> String) -> Option<String> {
    let point = |it: &&Measurement| {
        let place = place(it.key.x.unwrap_or(0) as f64);
        format!("{} {}", show(it), place.replace(' ', NO_BREAK))
    };
    let curve = curves(link.unchanged(metric)).pop()?;
    Some(Vec::from_iter(curve.iter().map(point)).join(", "))
}

fn latency(link: Link<'_>) -> Option<String> {
    let added = |nanoseconds| format!("at +{}", Unit::Seconds.show(nanoseconds / 1e9));
    let curve = sweep(link, Metric::TimeByLatency, added)?;
    Some(match link.unchanged(Metric::ToleratedLatency).next() {
        Some(most) => format!(
            "it tolerates {} more before it loses 5%: {curve}",
            show(most)
        ),
        None => format!("no latency that was tried costs it 5%: {curve}"),
    })
}

fn bandwidth(link: Link<'_>) -> Option<String> {
    let rate = |bytes| format!("at {}", Unit::BytesPerSecond.show(bytes));
    sweep(link, Metric::TimeByBandwidth, rate)
}

/// The time under each value of `axis`. The defaults stand for the value that they have.
pub fn by_axis(link: Link<'_>, axis: Axis) -> Option<String> {
    let metric = match link.results.prediction {
        Some(_) => Metric::PredictedTime,
        None => Metric::WallTime,
    };
    let rivals = Vec::from_iter(link.of(metric).filter(|it| it.key.varies(axis.name())));
    let default = link.results.default_of(link.name, axis.name())?;
    let stands_in = |_: &_| {
        !rivals
            .iter()
            .any(|it| it.key.variant == default && it.key.case != PUT)
    };
    let defaults = link.unchanged(metric).find(stands_in);
    let name = |entry: &Measurement| match &*entry.key.variant {
        // The halo exchange's defaults make no one-sided call.
        DEFAULTS if rivals.iter().any(|it| it.key.case == PUT) => entry.key.case.clone(),
        DEFAULTS => format!("{default}{NO_BREAK}(default)"),
        _ if entry.key.case == PUT => entry.key.label(),
        variant => variant.into(),
    };
    let entries = defaults.into_iter().chain(rivals.iter().copied());
    let contest = match metric {
        Metric::WallTime => Contest::of(entries),
        _ => Contest::judged(entries, |best, other| {
            is_worthwhile(predicted_gain(link.results, best, other))
        }),
    };
    Some(contest?.verdict_naming(name))
}
