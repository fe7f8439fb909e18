//! The part of the page that says where the program's time went: by cause, by call and by rank.

use maud::{Markup, html};
use replay::{CallTime, RankTime};

use super::breakdown::{Breakdown, PARTS, legend, share, swatch};
use super::matrix;
use super::tables::Table;
use super::widgets::{panel_of, table};
use crate::results::Attribution;
use crate::units::Unit;

pub const ID: &str = "time";
pub const TITLE: &str = "Where the time went";
/// The most bars for MPI functions. The last stands for all the rest.
const MOST_CALLS: usize = 15;

fn seconds(time: f64) -> String {
    Unit::Seconds.show(time)
}

/// The ranks without the hidden servers, which come last and have no time of their own.
fn program_ranks(Attribution { ranks, .. }: &Attribution) -> &[RankTime] {
    let last = ranks.iter().rposition(|it| it.computing + it.in_mpi > 0.0);
    &ranks[..last.map_or(0, |last| last + 1)]
}

/// One bar and one sentence, for the top of the page. `basis` marks times that are predicted.
pub fn glance(attribution: &Attribution, basis: &Markup) -> Markup {
    let ranks = program_ranks(attribution);
    let mean = Breakdown::of_ranks(ranks);
    let (total, (cause, lost)) = (mean.total(), mean.main_cause());
    let body = html! {
        p.headline {
            "An average rank " (if attribution.predicted { "would spend " } else { "spent " })
            b { (share(mean.in_mpi(), total)) } " of " (seconds(total)) " in MPI."
            @if let Some(call) = attribution.calls.first() {
                " The largest cause is " b { (cause) } ", with " (share(lost, total))
                ", and the costliest call is " b { (call.name) } ", with "
                (share(call.seconds, total * ranks.len() as f64)) "."
            }
        }
        .tall { (mean.bar(total)) }
        table.causes {
            @for (part, (name, meaning)) in PARTS.into_iter().enumerate() {
                tr {
                    th { (swatch(part)) (name) }
                    td { (seconds(mean.0[part])) }
                    td { (share(mean.0[part], total)) }
                    td.quiet { (meaning) }
                }
            }
        }
    };
    panel_of(
        "Time by cause",
        html! { "with nothing changed" (basis) },
        body,
    )
}

/// `sizes` is the panel of message sizes.
pub fn section(attribution: &Attribution, basis: &Markup, sizes: Markup) -> Markup {
    let ranks = attribution.ranks.len();
    html! {
        section id=(ID) {
            h2 { (TITLE) }
            p {
                "One run with nothing changed, from MPI_Init to MPI_Finalize"
                @if attribution.predicted { ", replayed under the card's costs" }
                ". Messages include one-sided operations and those inside collectives. The matrices leave out what a rank sends to itself."
            }
            @for warning in &attribution.warnings { p.quiet { (warning) } }
            @if let Some(file) = &attribution.timeline {
                p.card {
                    b { "Timeline. " } "Open " code { (file) } ", which is beside results.json, in "
                    a href="https://ui.perfetto.dev" { "Perfetto" }
                    ". It shows each rank's calls, with an arrow for each message that has data."
                    @if let Some(covered) = &attribution.timeline_covers {
                        " To stay small, it holds only " (covered) "."
                    }
                }
            }
            .panels {
                (panel_of("Time by MPI call", html! { "sum over the ranks" (basis) }, calls(attribution)))
                (panel_of("Time by rank", basis.clone(), by_rank(program_ranks(attribution))))
                (matrix::panels(ranks, &attribution.traffic))
                (sizes)
            }
        }
    }
}

fn calls(attribution: &Attribution) -> Markup {
    let all = &attribution.calls;
    let (named, rest) = all.split_at(all.len().min(MOST_CALLS - 1));
    let groups = named.chunks(1).chain([rest]).filter(|it| !it.is_empty());
    let groups: Vec<_> = groups.map(|it| (it, Breakdown::of_calls(it))).collect();
    let scale = groups.iter().map(|it| it.1.total()).fold(0.0, f64::max);
    let ranks = program_ranks(attribution);
    let whole = Breakdown::of_ranks(ranks).total() * ranks.len() as f64;
    html! {
        table.stacks {
            tr.quiet { td {} td.bar {} td { "Time" } td { "Of all" } td.spare { "Calls" } }
            @for (group, time) in groups {
                tr {
                    th { @if let [only] = group { (only.name) } @else { (group.len()) " others" } }
                    td.bar { (time.bar(scale)) }
                    td { (seconds(time.total())) }
                    td { (share(time.total(), whole)) }
                    td.spare { (Unit::Count.show(group.iter().map(|it| it.count as f64).sum())) }
                }
            }
        }
        (legend(1))
        details { summary { "Every call, by cause" } (table(&call_table(all))) }
    }
}

fn call_table(calls: &[CallTime]) -> Table {
    let causes = PARTS[1..].iter().map(|part| part.0);
    let mut table = Table::new(
        1,
        ["function", "calls", "time", "each"]
            .into_iter()
            .chain(causes),
    );
    for call in calls {
        let time = Breakdown::of_calls(std::slice::from_ref(call));
        let whole = [time.total(), time.total() / call.count.max(1) as f64];
        let times = whole.iter().chain(&time.0[1..]).map(|&it| seconds(it));
        let row = [call.name.clone(), Unit::Count.show(call.count as f64)];
        table.rows.push(row.into_iter().chain(times).collect());
    }
    table
}

fn by_rank(ranks: &[RankTime]) -> Markup {
    let groups = matrix::Groups::of(ranks.len());
    let times: Vec<_> = ranks.chunks(groups.size).map(Breakdown::of_ranks).collect();
    let scale = times.iter().map(|it| it.total()).fold(0.0, f64::max);
    let mut numbers = Table::new(1, ["rank"].into_iter().chain(PARTS.map(|part| part.0)));
    for (group, time) in times.iter().enumerate() {
        let row = [groups.name(group)].into_iter().chain(time.0.map(seconds));
        numbers.rows.push(row.collect());
    }
    html! {
        @if groups.is_dense() {
            .rows {
                @for (group, time) in times.iter().enumerate() {
                    span { (groups.label(group).unwrap_or_default()) } (time.bar(scale))
                }
            }
        } @else {
            table.stacks {
                tr.quiet { td {} td.bar {} td { "In MPI" } td {} }
                @for (rank, time) in times.iter().enumerate() {
                    tr {
                        th { "rank " (rank) }
                        td.bar { (time.bar(scale)) }
                        td { (seconds(time.in_mpi())) }
                        td { (share(time.in_mpi(), time.total())) }
                    }
                }
            }
        }
        (legend(0))
        @if groups.size > 1 { p.quiet { "Each bar is the mean of " (groups.size) " ranks." } }
        p { (extremes("Computing", ranks, |it| it.computing)) " " (extremes("Time in MPI", ranks, |it| it.in_mpi)) }
        details { summary { "Every rank, by cause" } (table(&numbers)) }
    }
}

/// Which ranks have the least and the most of a time, which shows an imbalance.
fn extremes(what: &str, ranks: &[RankTime], time: fn(&RankTime) -> f64) -> String {
    let mut times: Vec<_> = ranks.iter().map(time).zip(0..).collect();
    times.sort_by(|a, b| a.0.total_cmp(&b.0));
    let [(least, first), .., (most, last)] = times[..] else {
        return String::new();
    };
    let [least, most] = [least, most].map(seconds);
    format!("{what} runs from {least} on rank {first} to {most} on rank {last}.")
}
