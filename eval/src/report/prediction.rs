//! The parts of the page that say what predicted times rest on.

use maud::{Markup, html};

use super::widgets::panel_of;
use crate::catalogue::Metric;
use crate::results::{Cost, Prediction, Results};

/// The place on the page that lists the costs.
const COSTS: &str = "costs";

/// A label for whatever shows a predicted time. It leads to the costs.
pub fn basis(prediction: Option<&Prediction>) -> Markup {
    html! {
        @if let Some(prediction) = prediction {
            @let assumes = prediction.costs.iter().any(|cost| cost.assumed);
            " "
            a.mark.assumed[assumes] href={ "#" (COSTS) } {
                "predicted from " (if assumes { "partly assumed" } else { source(prediction) }) " costs"
            }
        }
    }
}

/// Where the costs that are not assumed come from. A file does not say which.
fn source(prediction: &Prediction) -> &'static str {
    match cards::Card::built_in_text(&prediction.card) {
        Some(_) => "published",
        None => "measured or published",
    }
}

/// The added latency at which each curve has risen by 5%.
pub fn tolerance(results: &Results, link: &str) -> Markup {
    html! {
        @for found in results.of(Metric::ToleratedLatency, link) {
            p { (found.key.label()) ": it tolerates " b { (found.show()) } " more before it loses 5%." }
        }
        p.quiet { "The dashed line is 5% above the first curve's time with no latency added." }
    }
}

/// What the model leaves out, and the card's costs.
pub fn panels(prediction: &Prediction) -> Markup {
    let left_out =
        html! { ul.sentences { @for sentence in &prediction.left_out { li { (sentence) } } } };
    let list = |assumed: bool, label: &str| {
        let costs: Vec<&Cost> = prediction
            .costs
            .iter()
            .filter(|it| it.assumed == assumed)
            .collect();
        html! {
            @if !costs.is_empty() {
                // A calibrated card has hundreds.
                details open[costs.len() <= 24] {
                    summary { span.mark.assumed[assumed] { (label) } " " (costs.len()) " of " (prediction.costs.len()) }
                    table.grid.costs {
                        @for cost in costs { tr { td.name { (cost.name) } td { (cost.value) } } }
                    }
                }
            }
        }
    };
    let costs =
        html! { div id=(COSTS) { (list(true, "assumed")) (list(false, source(prediction))) } };
    html! {
        (panel_of("What the model leaves out", html! {}, left_out))
        (panel_of("Costs", html! { (prediction.card) }, costs))
    }
}
