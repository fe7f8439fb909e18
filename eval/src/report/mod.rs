//! Turns results into conclusions, and shows them on a terminal and as one HTML page.

mod advice;
mod attribution;
mod breakdown;
mod compare;
mod contest;
mod figures;
mod findings;
mod html;
mod matrix;
mod model;
mod plot;
mod prediction;
mod tables;
mod terminal;
mod text;
mod widgets;

pub use compare::Comparison;
pub use html::page;
pub use terminal::summary;

use crate::results::{Library, Measurement, Prediction, Results};

/// Where and how the results were measured, as names and values.
fn conditions(results: &Results) -> Vec<(&'static str, String)> {
    let plural =
        |count: usize, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    let manner = match (results.interrupted, results.quick) {
        (true, _) => ", interrupted",
        (false, true) => ", quick",
        (false, false) => "",
    };
    let (repeats, seconds) = (plural(results.repeats, "full repeat"), results.seconds);
    let mappings = results
        .defaults
        .iter()
        .map(|(link, settings)| format!("{link}: {}", settings.join(" ")));
    let mut rows = vec![
        ("Program", results.command.clone().unwrap_or_default()),
        ("Expected", results.expected.join("\n")),
        ("Baseline", results.baseline.clone().unwrap_or_default()),
        (
            "Its library",
            results
                .baseline_library
                .as_ref()
                .map(library)
                .unwrap_or_default(),
        ),
        ("Machine", results.machine.to_string()),
        (
            "Device",
            format!("{} on {}", results.device, plural(results.hosts, "host")),
        ),
        ("Launcher", results.launcher.clone().unwrap_or_default()),
        ("Given", results.fixed.join(" ")),
        ("Mapping", Vec::from_iter(mappings).join("\n")),
        (
            "Run",
            format!(
                "Farside {}, {repeats} in {seconds:.0} s{manner}",
                results.farside
            ),
        ),
    ];
    rows.retain(|(_, value)| !value.is_empty());
    rows
}

/// What a reader must know before trusting the figures.
fn cautions(results: &Results) -> Vec<String> {
    let has_model = results.fixed.iter().any(|it| it.starts_with("card="));
    let predicts_a_program = results.prediction.is_some() && results.command.is_some();
    let cautions = [
        (
            results.measurements.iter().any(Measurement::is_marked),
            "† More ranks than cores, servers included: the figure has scheduling delays in it.",
        ),
        (
            results.machine.load > results.machine.cores as f64 / 2.0,
            "The machine was busy at the start, so times may be those of its scheduler.",
        ),
        (
            results.unoptimised,
            "Farside was built without --release, so times mean little.",
        ),
        (
            results.repeats < crate::statistics::ENOUGH && !predicts_a_program,
            "With fewer than 3 repeats, no difference counts as clear.",
        ),
        (
            results.device == "soft0" && !has_model,
            "These are soft0's times and counts. A card registers and copies more: --card counts under its rules, and predicts its times.",
        ),
        (
            has_model,
            "Counts were taken under the card's rules. Only times that are called predicted are the card's; the rest are soft0's.",
        ),
        (
            results
                .baseline_library
                .as_ref()
                .is_some_and(|it| it.is_farside),
            "The baseline is Farside itself. For another MPI, build the program with that MPI's mpicc; Farside then runs it too if it is of MPICH's family.",
        ),
    ];
    let applying = cautions.into_iter().filter(|(applies, _)| *applies);
    let general = applying.map(|(_, text)| text.into());
    general
        .chain(results.prediction.iter().map(prediction_basis))
        .collect()
}

fn library(library: &Library) -> String {
    match (&library.path, library.is_farside) {
        (Some(path), false) => path.clone(),
        (Some(path), true) => format!("{path}, which is Farside itself"),
        (None, true) => "Farside itself, linked into the program".into(),
        (None, false) => "unknown: the ranks loaded no shared MPI library".into(),
    }
}

/// How far a prediction's costs can be trusted.
fn prediction_basis(Prediction { card, costs, .. }: &Prediction) -> String {
    match costs.iter().filter(|cost| cost.assumed).count() {
        0 => format!("Predictions use the measured or published costs of {card}."),
        assumed if assumed == costs.len() => {
            format!("Predictions use the costs of {card}, which are all assumed.")
        }
        assumed => format!(
            "Predictions use the costs of {card}: {assumed} of {} are assumed, and the rest published or measured.",
            costs.len()
        ),
    }
}
