//! Chooses the settings to use. A default stays unless another value clearly beats it in something
//! that the axis is for, and clearly loses in nothing. Under a card, only predictions count.

use crate::axes::Axis;
use crate::catalogue::{ADVISED, DEFAULTS, Metric, SMALL};
use crate::results::{Key, Measurement, Results, distinct};
use crate::statistics::ENOUGH;

/// The least ratio of two medians that is worth a setting.
const WORTHWHILE: f64 = 1.05;

/// What a last run with all of the advised settings showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    NotRun,
    Confirmed,
    Refuted,
}

/// Each axis to change on `link`, with its best variant.
pub fn changes<'a>(results: &'a Results, link: &'a str) -> Vec<(Axis, &'a str)> {
    let best = |axis| Some((axis, Evidence::of(results, link, axis).best()?));
    Axis::ALL.into_iter().filter_map(best).collect()
}

/// The settings hold together if every axis that they change still has its gain.
pub fn confirmation(results: &Results, link: &str) -> Confirmation {
    let mut all = results.measurements.iter();
    let gains = |(axis, _)| Evidence::of(results, link, axis).gain(ADVISED).is_some();
    if has_failed(results, link, ADVISED) {
        Confirmation::Refuted
    } else if results.interrupted || !all.any(|it| it.key.link == link && it.key.variant == ADVISED)
    {
        Confirmation::NotRun
    } else if changes(results, link).into_iter().all(gains) {
        Confirmation::Confirmed
    } else {
        Confirmation::Refuted
    }
}

/// By what ratio `rival` is predicted to be faster than `incumbent`. Each has a run of its own, in
/// which the machine was a little faster or slower. The time outside MPI shows by how much, so a
/// saving within MPI counts only beyond the difference there.
pub fn predicted_gain(results: &Results, rival: &Measurement, incumbent: &Measurement) -> f64 {
    let in_mpi = |total: &Measurement| {
        let key = Key {
            metric: Metric::PredictedMpiTime,
            ..total.key.clone()
        };
        let mut all = results.measurements.iter();
        all.find(|it| it.key == key).unwrap_or(total).median()
    };
    let within_mpi = in_mpi(incumbent) - in_mpi(rival);
    let outside_mpi = incumbent.median() - rival.median() - within_mpi;
    let saved = within_mpi - outside_mpi.abs();
    let has_intervals = rival.samples.len().min(incumbent.samples.len()) >= ENOUGH;
    match has_intervals && !rival.beats(incumbent) {
        true => 1.0,
        false => incumbent.median() / (incumbent.median() - saved),
    }
}

/// Whether a `gain` is worth a setting.
pub fn is_worthwhile(gain: f64) -> bool {
    gain >= WORTHWHILE
}

fn has_failed(results: &Results, link: &str, variant: &str) -> bool {
    let mut problems = results.problems.iter();
    problems.any(|it| it.link == link && it.variant == variant)
}

/// The measurements that decide one axis on one link.
struct Evidence<'a> {
    results: &'a Results,
    link: &'a str,
    axis: Axis,
    measurements: Vec<&'a Measurement>,
}

impl<'a> Evidence<'a> {
    fn of(results: &'a Results, link: &'a str, axis: Axis) -> Self {
        let decides = |key: &Key| match key.metric {
            Metric::PredictedTime => true,
            _ if results.prediction.is_some() => false,
            Metric::WallTime => true,
            Metric::Latency => axis == Axis::Eager && key.x == Some(SMALL as u64),
            Metric::MessageRate => axis == Axis::Eager,
            Metric::PeakBandwidth => matches!(axis, Axis::Rendezvous | Axis::Registration),
            Metric::TransferTime | Metric::TransferBandwidth | Metric::ContractionTime => {
                axis == Axis::Rma
            }
            Metric::ProgressLatency | Metric::PeerWait => axis == Axis::Progress,
            _ => false,
        };
        let all = results.measurements.iter();
        let measurements = all.filter(|it| it.key.link == link && decides(&it.key));
        Self {
            results,
            link,
            axis,
            measurements: measurements.collect(),
        }
    }

    fn best(&self) -> Option<&'a str> {
        let keys = self.measurements.iter().map(|it| &it.key);
        let variants = distinct(
            keys.filter(|key| key.varies(self.axis.name()))
                .map(|key| &*key.variant),
        );
        let sound = variants
            .into_iter()
            .filter(|it| !has_failed(self.results, self.link, it));
        let gains = sound.filter_map(|variant| Some((variant, self.gain(variant)?)));
        Some(gains.max_by(|a, b| a.1.total_cmp(&b.1))?.0)
    }

    /// The best ratio by which `variant` beats the defaults, if that is worthwhile and it never loses.
    fn gain(&self, variant: &str) -> Option<f64> {
        let mut best = 1.0_f64;
        for rival in self
            .measurements
            .iter()
            .filter(|it| it.key.variant == variant)
        {
            if self.incumbents(rival).any(|it| it.beats(rival)) {
                return None;
            }
            let margins = self.incumbents(rival).map(|it| self.margin(rival, it));
            best = best.max(margins.reduce(f64::min).unwrap_or(1.0));
        }
        is_worthwhile(best).then_some(best)
    }

    /// The same quantity under the defaults, which go by that name or by their value on this axis.
    fn incumbents(&self, rival: &Measurement) -> impl Iterator<Item = &'a Measurement> {
        let default = self.results.default_of(self.link, self.axis.name());
        self.measurements.iter().copied().filter(move |it| {
            (it.key.metric, &it.key.case) == (rival.key.metric, &rival.key.case)
                && (it.key.variant == DEFAULTS || Some(&*it.key.variant) == default)
        })
    }

    fn margin(&self, rival: &Measurement, incumbent: &Measurement) -> f64 {
        let ratio = rival.median() / incumbent.median();
        match rival.key.metric {
            Metric::PredictedTime => predicted_gain(self.results, rival, incumbent),
            _ if rival.beats(incumbent) => ratio.max(ratio.recip()),
            _ => 1.0,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Problem, ProblemKind};

    const POLL: [(Axis, &str); 1] = [(Axis::Progress, "progress=poll")];

    fn with_poll(latency: &[f64], wait: &[f64]) -> Results {
        let usual = &[4.0, 5.0, 6.0];
        let mut results = Results::example(&[
            (Metric::ProgressLatency, "progress=hybrid", None, usual),
            (Metric::PeerWait, "progress=hybrid", None, usual),
            (Metric::ProgressLatency, "progress=poll", None, latency),
            (Metric::PeerWait, "progress=poll", None, wait),
        ]);
        results.defaults = [("shm".into(), vec!["progress=hybrid".into()])].into();
        results
    }

    #[test]
    fn a_default_yields_only_to_a_clear_gain_without_a_clear_loss() {
        let (better, level, worse) = ([1.0, 2.0, 3.0], [1.0, 2.0, 5.0], [7.0, 8.0, 9.0]);
        assert_eq!(changes(&with_poll(&better, &level), "shm"), POLL);
        assert_eq!(changes(&with_poll(&level, &level), "shm"), []);
        assert_eq!(changes(&with_poll(&better, &worse), "shm"), []);
    }

    #[test]
    fn a_mapping_that_failed_is_never_advised() {
        let mut results = with_poll(&[1.0; 3], &[1.0; 3]);
        results.problems.push(Problem {
            experiment: None,
            link: "shm".into(),
            variant: "progress=poll".into(),
            kind: ProblemKind::TimedOut,
            detail: String::new(),
        });
        assert_eq!(changes(&results, "shm"), []);
    }

    #[test]
    fn under_a_card_only_a_predicted_saving_within_mpi_is_advised() {
        let mut results = Results::example(&[
            (Metric::PredictedTime, DEFAULTS, None, &[10.0]),
            (Metric::PredictedMpiTime, DEFAULTS, None, &[3.0]),
            (Metric::PredictedTime, "progress=poll", None, &[9.0]),
            (Metric::PredictedMpiTime, "progress=poll", None, &[2.0]),
            // The machine was merely faster in this run,
            (Metric::PredictedTime, "eager=send", None, &[7.0]),
            (Metric::PredictedMpiTime, "eager=send", None, &[2.1]),
            // and this one was faster only on `soft0`.
            (Metric::WallTime, DEFAULTS, None, &[10.0; 3]),
            (Metric::WallTime, "rma=message", None, &[1.0; 3]),
        ]);
        results.prediction = Some(Default::default());
        assert_eq!(changes(&results, "shm"), POLL);
    }
}
