//! The page's sections: one for each experiment, with a panel for each metric and link.

use anyhow::Result;
use maud::{Markup, PreEscaped, html};

use super::contest::Contest;
use super::model::{MODEL_RANKS, Model};
use super::plot::{colour, plot};
use super::tables;
use super::widgets::{panel_of, table};
use super::{attribution, prediction};
use crate::catalogue::{Better, DEFAULTS, Experiment, Metric};
use crate::results::{Attribution, Measurement, Results, curves, distinct};
use crate::units::Unit;

/// The experiments that have results.
pub fn experiments(results: &Results) -> Vec<Experiment> {
    let measured = |it: &Experiment| {
        results
            .measurements
            .iter()
            .any(|found| found.key.metric.experiment() == *it)
    };
    Experiment::ALL.into_iter().filter(measured).collect()
}

pub fn sections(results: &Results) -> Result<Markup> {
    Ok(html! {
        @for experiment in experiments(results) {
            @let attribution = results.attribution.as_ref().filter(|_| experiment == Experiment::Program);
            @if let Some(found) = attribution {
                (attribution::section(found, &basis_of(found, results), panels(Metric::MessageSizes, results)?))
            }
            section id=(experiment.name()) {
                h2 { (experiment.title()) }
                p { (experiment.method()) }
                @if results.device == "soft0" {
                    p.card { b { "On a card. " } (experiment.carries_over()) }
                }
                .panels {
                    @for &metric in Metric::ALL.iter().filter(|it| it.experiment() == experiment) {
                        @if metric != Metric::MessageSizes || attribution.is_none() { (panels(metric, results)?) }
                    }
                    @if let (Experiment::Prediction, Some(found)) = (experiment, &results.prediction) {
                        (prediction::panels(found))
                    }
                }
            }
        }
    })
}

/// The label of an attribution's times, if they are predicted.
pub fn basis_of(attribution: &Attribution, results: &Results) -> Markup {
    prediction::basis(
        results
            .prediction
            .as_ref()
            .filter(|_| attribution.predicted),
    )
}

/// The panel of `metric` on each link.
fn panels(metric: Metric, results: &Results) -> Result<Markup> {
    Ok(html! { @for link in results.links() { (panel(metric, link, results)?) } })
}

fn panel(metric: Metric, link: &str, results: &Results) -> Result<Markup> {
    let mut found: Vec<_> = results.of(metric, link).collect();
    if let Metric::MessageSizes | Metric::OneSidedSizes = metric {
        found.retain(|it| it.key.variant == DEFAULTS);
        found.sort_by_key(|it| it.key.x);
    }
    let body = match metric {
        _ if found.is_empty() => return Ok(html! {}),
        // It is written under the curve that it comes from.
        Metric::ToleratedLatency => return Ok(html! {}),
        Metric::TimeByLatency => {
            html! { (lines(&curves(found))?) (prediction::tolerance(results, link)) }
        }
        Metric::Counter => table(&tables::counters(&found)),
        Metric::MessageSizes | Metric::OneSidedSizes => bars(&found, |it| it.key.bucket()),
        _ if found[0].key.x.is_some() => lines(&curves(found))?,
        Metric::Overlap | Metric::OverlapCpu | Metric::PeerWait => html! {
            @for case in distinct(found.iter().map(|it| &it.key.case)) {
                h4 { "Computing: " (case) }
                @let group: Vec<_> = found.iter().copied().filter(|it| it.key.case == *case).collect();
                (bars(&group, |it| it.key.variant.clone()))
            }
        },
        _ => bars(&found, |it| it.key.label()),
    };
    let direction = match metric.better() {
        Better::Lower => ", lower is better",
        Better::Higher => ", higher is better",
        Better::Neither => "",
    };
    let is_time = metric.unit() == Unit::Seconds;
    let note = match &results.prediction {
        Some(found) if is_predicted(metric) => {
            html! { (found.card) (prediction::basis(Some(found))) }
        }
        Some(_) if is_time => {
            html! { "measured on " (results.device) ", not the card's" (direction) }
        }
        _ => html! { (link) (direction) },
    };
    let panel = panel_of(metric.title(), note, body);
    Ok(html! { @if metric == Metric::Counter { .wide { (panel) } } @else { (panel) } })
}

fn is_predicted(metric: Metric) -> bool {
    metric.experiment() == Experiment::Prediction
}

fn lines(curves: &[Vec<&Measurement>]) -> Result<Markup> {
    let is_memory = curves[0][0].key.metric.experiment() == Experiment::Memory;
    Ok(html! {
        // The drawing holds numbers and Farside's own words; every name is in the legend.
        (PreEscaped(plot(curves)?))
        ul.legend {
            @for (index, curve) in curves.iter().enumerate() {
                @let plotters::style::RGBColor(red, green, blue) = colour(index);
                li {
                    i style={ "background:rgb(" (red) "," (green) "," (blue) ")" } {}
                    (curve[0].key.label())
                    @if curve.iter().any(|it| it.is_marked()) { " †" }
                    @if let Some(model) = Model::fit(curve).filter(|_| is_memory) {
                        span.quiet { ": model " (model.formula()) }
                    }
                }
            }
        }
        @if is_memory {
            p.quiet { "Points are measured. Dashes are a model, up to N = " (Unit::Count.show(MODEL_RANKS)) " ranks." }
        }
        details { summary { "Medians" } (table(&tables::points(curves))) }
    })
}

/// A bar for each median, with a whisker for its interval.
fn bars(found: &[&Measurement], label: impl Fn(&Measurement) -> String) -> Markup {
    let least_scale = if found[0].unit == Unit::Fraction {
        1.0
    } else {
        f64::MIN_POSITIVE
    };
    let scale = found
        .iter()
        .map(|it| 1.1 * it.median())
        .fold(least_scale, f64::max);
    let percent = |value: f64| format!("{:.1}%", (100.0 * value / scale).min(100.0));
    // Predicted times have no intervals to tell a winner by; the findings judge them.
    let is_contest = found[0].unit != Unit::Count && !is_predicted(found[0].key.metric);
    let contest = Contest::of(found.iter().copied()).filter(|_| is_contest);
    let winner = contest.as_ref().and_then(Contest::winner);
    html! {
        table.bars {
            @for &entry in found {
                @let estimate = entry.estimate();
                tr.winner[winner == Some(entry)] {
                    th { (label(entry)) }
                    td.bar {
                        div {
                            b style={ "width:" (percent(estimate.median)) } {}
                            i style={ "left:" (percent(estimate.low)) ";right:calc(100% - " (percent(estimate.high)) ")" } {}
                        }
                    }
                    td { (entry.show()) }
                    td.quiet { (entry.show_interval()) }
                }
            }
        }
        @if contest.is_some() && winner.is_none() { p.quiet { "No clear winner." } }
    }
}
