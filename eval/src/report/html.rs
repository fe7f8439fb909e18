//! The report as one page that needs no other file and runs no script.

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::advice::advice;
use super::findings::findings;
use super::{attribution, figures, prediction, tables, widgets};
use crate::catalogue::Experiment;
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
        @if let Some(found) = &results.attribution {
            .glance { (attribution::glance(found, &figures::basis_of(found, results))) }
        }
        h2 { "Findings" }
        .findings {
            @for finding in findings(results) {
                div { h3 { (finding.question) } (pairs(&finding.answers)) }
            }
        }
        @if !overview.is_empty() {
            (widgets::table(&overview))
            @if results.command.is_some() { p { (prediction::basis(results.prediction.as_ref())) } }
        }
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
                        @if experiment == Experiment::Program && results.attribution.is_some() {
                            a href={ "#" (attribution::ID) } { (attribution::TITLE) }
                        }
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
    use crate::results::{Attribution, Cost, Prediction};
    use replay::{CallTime, RankTime, Traffic, Waiting};

    /// Each rank computes for 6 `units`, and spends 4 in the call `name`, 3 of them on a late sender.
    fn attribution(name: &str, unit: f64, ranks: usize) -> Attribution {
        let waiting = |ranks: usize| Waiting {
            late_sender: 3.0 * unit * ranks as f64,
            ..Waiting::default()
        };
        let rank = RankTime {
            computing: 6.0 * unit,
            in_mpi: 4.0 * unit,
            waiting: waiting(1),
        };
        let call = CallTime {
            name: name.into(),
            count: 0,
            seconds: rank.in_mpi * ranks as f64,
            waiting: waiting(ranks),
        };
        Attribution {
            predicted: true,
            calls: vec![call],
            ranks: vec![rank; ranks],
            traffic: vec![Traffic::default()],
            warnings: vec![name.into()],
            timeline: Some(name.into()),
            timeline_covers: Some(name.into()),
        }
    }

    fn prediction(name: &str) -> Prediction {
        let cost = Cost {
            name: name.into(),
            value: name.into(),
            assumed: true,
        };
        Prediction {
            card: name.into(),
            costs: vec![cost],
            left_out: vec![name.into()],
        }
    }

    #[test]
    fn the_page_says_where_the_time_went_and_marks_what_is_assumed() {
        let mut results = Results::example(&[
            (Metric::PredictedTime, "defaults", None, &[10.0]),
            (Metric::WallTime, "defaults", None, &[10.0]),
        ]);
        let mut found = attribution("MPI_Recv", 1.0, 2);
        // A hidden server must not lower the mean.
        found.ranks.push(RankTime::default());
        (results.attribution, results.prediction) = (Some(found), Some(prediction("x")));
        let page = page(&results).unwrap();
        let headline = "would spend <b>40%</b> of 10 s in MPI. The largest cause is <b>late sender</b>, \
                        with 30%, and the costliest call is <b>MPI_Recv</b>, with 40%.";
        assert!(page.contains(headline), "{page}");
        let captions = page.split("<figcaption><b>").skip(1);
        let marked = captions.filter_map(|rest| {
            let (caption, _) = rest.split_once("</figcaption>")?;
            let (title, note) = caption.split_once("</b>")?;
            note.contains("partly assumed").then_some(title)
        });
        let expected = [
            "Time by cause",
            "Predicted time",
            "Time by MPI call",
            "Time by rank",
        ];
        assert_eq!(Vec::from_iter(marked), expected);
    }

    #[test]
    fn any_attribution_can_be_drawn() {
        let mut results = Results::example(&[(Metric::WallTime, "defaults", None, &[1.0])]);
        for unit in [0.0, -1.0, 1e-300, 1e307] {
            for ranks in [0, 1, 17, 4096] {
                results.attribution = Some(attribution("MPI_Recv", unit, ranks));
                let page = page(&results).unwrap();
                assert!(
                    !page.contains("NaN") && page.len() < 200_000,
                    "{unit} {ranks}"
                );
            }
        }
    }

    #[test]
    fn text_from_outside_stays_text() {
        let text = "<script>\u{1b}[2J";
        let mut results = Results::example(&[
            (Metric::Latency, text, Some(8), &[1.0]),
            (Metric::WallTime, text, None, &[1.0]),
        ]);
        results.command = Some(text.into());
        (results.attribution, results.prediction) =
            (Some(attribution(text, 1.0, 2)), Some(prediction(text)));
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
