//! The report as one page that needs no other file and runs no script.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::advice::advice;
use super::findings::findings;
use super::{figures, tables};
use crate::results::Results;

pub fn page(results: &Results) -> Result<String> {
    let overview = tables::overview(results);
    let body = html! {
        (conditions(results))
        @if !results.problems.is_empty() {
            h2 { "Runs that gave no result" }
            @for problem in &results.problems {
                details.problem { summary { (problem.headline()) } pre { (problem.detail) } }
            }
        }
        h2 { "Findings" }
        .findings {
            @for finding in findings(results) {
                div { h3 { (finding.question) } (pairs(&finding.answers)) }
            }
        }
        @if !overview.is_empty() { (figures::table(&overview)) }
        @let changes = tables::changes(results);
        @if !changes.is_empty() { h2 { "What each change came to" } (pairs(&changes)) }
        h2 { "Settings to use" }
        (pairs(&advice(results)))
    };
    frame("Which mapping of MPI onto RDMA is best?", body, results)
}

/// A whole page: `lead`, and then the figures of `results`.
pub fn frame(title: &str, lead: Markup, results: &Results) -> Result<String> {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Farside: " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                h1 { (title) }
                nav {
                    @for experiment in figures::experiments(results) {
                        a href={ "#" (experiment.name()) } { (experiment.title()) }
                    }
                }
                (lead)
                (figures::sections(results)?)
                footer.quiet {
                    "Each job sets one axis, and every repeat runs all jobs in a new order. A \
                     figure is the median of the repeats. Its interval, drawn as a band or a whisker, \
                     holds the true median with a probability of at least 90% from 5 repeats on. A \
                     winner's interval is apart from every other."
                }
            }
        }
    };
    Ok(page.into_string())
}

pub fn conditions(results: &Results) -> Markup {
    html! {
        (pairs(&super::conditions(results)))
        @for caution in super::cautions(results) { p.quiet { (caution) } }
    }
}

fn pairs(pairs: &[(&str, String)]) -> Markup {
    html! { dl { @for (name, value) in pairs { dt { (name) } dd { (value) } } } }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::catalogue::Metric;

    #[test]
    fn text_from_outside_stays_text() {
        let text = "<script>\u{1b}[2J";
        let mut results = Results::example(&[
            (Metric::Latency, text, Some(8), &[1.0]),
            (Metric::WallTime, text, None, &[1.0]),
        ]);
        results.command = Some(text.into());
        let page = page(&results).unwrap();
        assert!(page.contains("&lt;script&gt;") && !page.contains("<script"));
        assert!(!crate::report::summary(&results, "index.html".as_ref()).contains("\u{1b}[2J"));
    }

    #[test]
    fn any_file_that_loads_can_be_drawn() {
        let mut random = fastrand::Rng::with_seed(3);
        let samples: [&[f64]; 5] = [
            &[0.0],
            &[0.0; 3],
            &[1e-300, 1.0, 9e19],
            &[9e19; 3],
            &[1.0; 3],
        ];
        let places = [
            None,
            Some(0),
            Some(1),
            Some(3),
            Some(100_000),
            Some(u64::MAX),
        ];
        let variants = [
            "",
            "eager",
            "rendezvous",
            "eager=send",
            "eager=write",
            "defaults",
        ];
        for _ in 0..150 {
            let metric = *random.choice(Metric::ALL).unwrap();
            let count = random.usize(..6);
            let row = |_| {
                let (variant, x) = (
                    random.choice(variants).unwrap(),
                    random.choice(places).unwrap(),
                );
                (metric, variant, x, random.choice(samples).unwrap())
            };
            let results = Results::example(&(0..count).map(row).collect::<Vec<_>>());
            assert!(!page(&results).unwrap().contains("NaN"), "{results:?}");
        }
    }
}
