//! Chooses the settings to use. A default stays unless another value clearly beats it in something
//! that the axis is for, and clearly loses in nothing.

use super::contest::beats;
use crate::catalogue::{DEFAULTS, Metric, SMALL};
use crate::plan::AXES;
use crate::results::{Measurement, Results, distinct};

/// The least ratio of two medians that is worth a setting.
const WORTHWHILE: f64 = 1.05;

/// For each link, the variables to set, or that there are none.
pub fn advice(results: &Results) -> Vec<(&str, String)> {
    let for_link = |link| {
        let changes = AXES.iter().filter_map(|axis| change(results, link, axis));
        let variables: Vec<_> = changes.map(variable).collect();
        match &variables[..] {
            [] => (
                link,
                "keep the present settings; no change clearly beat them".into(),
            ),
            _ => (link, variables.join(" ")),
        }
    };
    results.links().into_iter().map(for_link).collect()
}

fn variable(variant: &str) -> String {
    let (name, value) = variant.split_once('=').unwrap_or((variant, ""));
    format!("FARSIDE_{}={value}", name.to_uppercase())
}

fn decides(measurement: &Measurement, axis: &str) -> bool {
    match measurement.key.metric {
        Metric::WallTime => true,
        Metric::Latency => axis == "eager" && measurement.key.x == Some(SMALL as u64),
        Metric::MessageRate => axis == "eager",
        Metric::PeakBandwidth => axis == "rendezvous",
        Metric::TransferTime | Metric::TransferBandwidth | Metric::ContractionTime => axis == "rma",
        Metric::ProgressLatency | Metric::PeerWait => axis == "progress",
        _ => false,
    }
}

fn change<'a>(results: &'a Results, link: &str, axis: &str) -> Option<&'a str> {
    let prefix = format!("{axis}=");
    let default = results
        .defaults
        .get(link)?
        .iter()
        .find(|setting| setting.starts_with(&prefix))?;
    let all = results.measurements.iter();
    let evidence: Vec<_> = all
        .filter(|it| it.key.link == link && decides(it, axis))
        .collect();
    // The user's program runs the defaults twice, and a change must beat both.
    let is_incumbent = |it: &Measurement| it.key.variant == *default || it.key.variant == DEFAULTS;

    let gain = |variant: &str| {
        let mut best = None::<f64>;
        for rival in evidence.iter().filter(|it| it.key.variant == variant) {
            let alike = |it: &&Measurement| {
                (it.key.metric, &it.key.case) == (rival.key.metric, &rival.key.case)
            };
            let incumbents = || {
                evidence
                    .iter()
                    .copied()
                    .filter(alike)
                    .filter(|it| is_incumbent(it))
            };
            if incumbents().any(|incumbent| beats(incumbent, rival)) {
                return None;
            }
            let margin = |incumbent: &Measurement| {
                let ratio = rival.median() / incumbent.median();
                if beats(rival, incumbent) {
                    ratio.max(ratio.recip())
                } else {
                    1.0
                }
            };
            let least = incumbents().map(margin).reduce(f64::min)?;
            best = Some(least.max(best.unwrap_or(1.0)));
        }
        best.filter(|&gain| gain >= WORTHWHILE)
    };
    let has_failed = |variant: &str| {
        results
            .problems
            .iter()
            .any(|it| it.link == link && it.variant == variant)
    };
    let variants = distinct(evidence.iter().map(|it| it.key.variant.as_str()));
    let rivals = variants
        .into_iter()
        .filter(|it| it.starts_with(&prefix) && !has_failed(it));
    let gains = rivals.filter_map(|variant| Some((variant, gain(variant)?)));
    gains
        .max_by(|a, b| a.1.total_cmp(&b.1))
        .map(|(variant, _)| variant)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::{Problem, ProblemKind};

    fn with_poll(latency: &[f64], wait: &[f64]) -> Results {
        let mut results = Results::example(&[
            (
                Metric::ProgressLatency,
                "progress=hybrid",
                None,
                &[4.0, 5.0, 6.0],
            ),
            (Metric::PeerWait, "progress=hybrid", None, &[4.0, 5.0, 6.0]),
            (Metric::ProgressLatency, "progress=poll", None, latency),
            (Metric::PeerWait, "progress=poll", None, wait),
        ]);
        results.defaults = [("shm".into(), vec!["progress=hybrid".into()])].into();
        results
    }

    #[test]
    fn a_default_yields_only_to_a_clear_gain_without_a_clear_loss() {
        let (better, level, worse) = ([1.0, 2.0, 3.0], [1.0, 2.0, 5.0], [7.0, 8.0, 9.0]);
        assert_eq!(
            advice(&with_poll(&better, &level))[0].1,
            "FARSIDE_PROGRESS=poll"
        );
        assert!(advice(&with_poll(&level, &level))[0].1.starts_with("keep"));
        assert!(advice(&with_poll(&better, &worse))[0].1.starts_with("keep"));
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
        assert!(advice(&results)[0].1.starts_with("keep"));
    }
}
