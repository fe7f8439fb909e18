//! Turns results into conclusions, and shows them on a terminal and as one HTML page.

mod advice;
mod compare;
mod contest;
mod figures;
mod findings;
mod html;
mod model;
mod plot;
mod tables;
mod terminal;

pub use compare::Comparison;
pub use html::page;
pub use terminal::summary;

use crate::results::{Measurement, Results};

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
        ("Baseline", results.baseline.clone().unwrap_or_default()),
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
fn cautions(results: &Results) -> Vec<&'static str> {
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
            results.repeats < crate::statistics::ENOUGH,
            "With fewer than 3 repeats, no difference counts as clear.",
        ),
        (
            results.device == "soft0",
            "soft0 is a software device: counts carry over to a card from its model (--card), and times do not.",
        ),
    ];
    cautions
        .into_iter()
        .filter_map(|(applies, text)| applies.then_some(text))
        .collect()
}
