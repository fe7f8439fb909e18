//! A time split by what it was spent on, drawn as one bar of several colours.

use maud::{Markup, html};
use replay::{CallTime, RankTime, Waiting};

use crate::units::Unit;

/// Each part's name and meaning. The style sheet has its colour, by its place.
pub const PARTS: [(&str, &str); 6] = [
    ("computing", "outside MPI"),
    (
        "late sender",
        "waiting for a message that its sender had not yet sent, mostly because work is uneven",
    ),
    (
        "late receiver",
        "waiting for the other rank to post its receive or to answer; a higher eager limit or earlier receives would shorten it",
    ),
    ("transfer", "waiting for the fabric's latency and bandwidth"),
    ("registration", "registering memory with the device"),
    (
        "library",
        "MPI's own work, such as matching, copying and posting",
    ),
];

/// Seconds, in the order of [`PARTS`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Breakdown(pub [f64; PARTS.len()]);

impl Breakdown {
    fn new(computing: f64, in_mpi: f64, waiting: Waiting) -> Self {
        let waits = waiting.causes().map(|(_, seconds)| seconds);
        let [sender, receiver, transfer, registration] = waits;
        let library = in_mpi - waits.iter().sum::<f64>();
        let parts = [computing, sender, receiver, transfer, registration, library];
        // A file may have been edited, and rounding may leave the library less than nothing.
        Self(parts.map(|seconds| {
            if seconds > 0.0 {
                seconds.min(1e20)
            } else {
                0.0
            }
        }))
    }

    pub fn of_calls(calls: &[CallTime]) -> Self {
        Self::sum(
            calls
                .iter()
                .map(|it| Self::new(0.0, it.seconds, it.waiting)),
        )
    }

    /// The mean of the ranks.
    pub fn of_ranks(ranks: &[RankTime]) -> Self {
        let each = ranks
            .iter()
            .map(|it| Self::new(it.computing, it.in_mpi, it.waiting));
        Self(Self::sum(each).0.map(|sum| sum / ranks.len().max(1) as f64))
    }

    fn sum(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, next| {
            Self(std::array::from_fn(|part| sum.0[part] + next.0[part]))
        })
    }

    pub fn total(self) -> f64 {
        self.0.iter().sum()
    }

    pub fn in_mpi(self) -> f64 {
        self.0[1..].iter().sum()
    }

    /// The name and seconds of the largest part of the time in MPI.
    pub fn main_cause(self) -> (&'static str, f64) {
        let parts = PARTS.iter().map(|part| part.0).zip(self.0).skip(1);
        parts.fold(
            ("", f64::MIN),
            |most, part| if part.1 > most.1 { part } else { most },
        )
    }

    /// A bar whose full width stands for `scale` seconds.
    pub fn bar(self, scale: f64) -> Markup {
        html! {
            .stack {
                @for (part, seconds) in self.0.into_iter().enumerate().filter(|it| it.1 > 0.0) {
                    i class={ "part" (part) }
                        style=(format!("width:{:.2}%", 100.0 * fraction(seconds, scale)))
                        title={ (PARTS[part].0) ": " (Unit::Seconds.show(seconds)) } {}
                }
            }
        }
    }
}

/// The colours of the parts from the `first` on.
pub fn legend(first: usize) -> Markup {
    html! {
        ul.legend {
            @for (part, (name, _)) in PARTS.iter().enumerate().skip(first) { li { (swatch(part)) (name) } }
        }
    }
}

pub fn swatch(part: usize) -> Markup {
    html! { i class={ "swatch part" (part) } {} }
}

fn fraction(part: f64, whole: f64) -> f64 {
    if whole > 0.0 {
        (part / whole).min(1.0)
    } else {
        0.0
    }
}

/// `part` as a percentage of `whole`, with a decimal where it is small.
pub fn share(part: f64, whole: f64) -> String {
    match 100.0 * fraction(part, whole) {
        0.0 => "0%".into(),
        ..0.05 => "<0.1%".into(),
        percent @ ..9.95 => format!("{percent:.1}%"),
        percent => format!("{percent:.0}%"),
    }
}
