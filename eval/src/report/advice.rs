//! Puts the advice into words.

use crate::advice::{self, Confirmation};
use crate::catalogue::{DEFAULTS, Metric};
use crate::results::Results;

const KEEP: &str = "keep the present settings";

/// For each link, the variables to set, or why there are none.
pub fn advice(results: &Results) -> Vec<(&str, String)> {
    let links = results.links().into_iter();
    links.map(|link| (link, sentence(results, link))).collect()
}

fn sentence(results: &Results, link: &str) -> String {
    let changes = advice::changes(results, link);
    let variables: Vec<_> = changes.iter().map(|(_, it)| variable(it)).collect();
    let variables = variables.join(" ");
    let mut timed = results.of(Metric::WallTime, link);
    let sentence = match advice::confirmation(results, link) {
        _ if results.command.is_some() && !timed.any(|it| it.key.variant == DEFAULTS) => {
            return "none can be advised, since the defaults gave no result to compare with".into();
        }
        _ if changes.is_empty() && results.prediction.is_some() => {
            format!("{KEEP}; no change is predicted to save 5%")
        }
        _ if changes.is_empty() => format!("{KEEP}; no change clearly beat them"),
        Confirmation::NotRun => variables,
        Confirmation::Confirmed => format!("{variables}\nA last run confirmed the gain."),
        Confirmation::Refuted => {
            format!("{KEEP}; a last run did not confirm a gain from {variables}")
        }
    };
    match &results.prediction {
        Some(prediction) => format!("{sentence}\n{}", super::prediction_basis(prediction)),
        None => sentence,
    }
}

fn variable(variant: &str) -> String {
    let (name, value) = variant.split_once('=').unwrap_or((variant, ""));
    format!("FARSIDE_{}={value}", name.to_uppercase().replace('-', "_"))
}

#[test]
fn settings_that_do_not_gain_together_are_not_advised() {
    let advice = |together: &[f64]| {
        let mut results = Results::example(&[
            (Metric::WallTime, DEFAULTS, None, &[4.0, 5.0, 6.0]),
            (Metric::WallTime, "eager-limit=1024", None, &[3.0; 3]),
            (Metric::WallTime, "progress=poll", None, &[3.0; 3]),
            (Metric::WallTime, crate::catalogue::ADVISED, None, together),
        ]);
        results.defaults = [("shm".into(), Vec::new())].into();
        sentence(&results, "shm")
    };
    let variables = "FARSIDE_PROGRESS=poll FARSIDE_EAGER_LIMIT=1024";
    assert_eq!(advice(&[]), variables);
    assert_eq!(
        advice(&[2.0; 3]),
        format!("{variables}\nA last run confirmed the gain.")
    );
    assert!(advice(&[5.0; 3]).starts_with(KEEP));
}
