//! Draws who sends how much to whom, as a grid of shaded cells.

use maud::{Markup, html};
use replay::Traffic;

use super::widgets::panel_of;
use crate::units::Unit;

/// The most rows, which leaves a cell four pixels on a phone.
const MOST_ROWS: usize = 64;
/// Up to this many rows each has its number, and up to that many each cell has its figure.
const MOST_LABELS: usize = 16;
const MOST_FIGURES: usize = 4;
/// The style sheet has this many shades.
const SHADES: usize = 5;

/// Consecutive ranks that share a row of a drawing.
#[derive(Clone, Copy)]
pub struct Groups {
    ranks: usize,
    /// The ranks in each.
    pub size: usize,
}

impl Groups {
    pub fn of(ranks: usize) -> Self {
        let size = ranks.div_ceil(MOST_ROWS).max(1);
        Self { ranks, size }
    }

    fn count(self) -> usize {
        self.ranks.div_ceil(self.size)
    }

    /// Whether there are too many to label each.
    pub fn is_dense(self) -> bool {
        self.count() > MOST_LABELS
    }

    /// The first rank of a group, if there is room to write it.
    pub fn label(self, group: usize) -> Option<String> {
        (!self.is_dense() || group.is_multiple_of(8)).then(|| (group * self.size).to_string())
    }

    pub fn name(self, group: usize) -> String {
        match (
            group * self.size,
            self.ranks.min((group + 1) * self.size) - 1,
        ) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}–{last}"),
        }
    }
}

/// A panel for the bytes and one for the messages, if there were any.
pub fn panels(ranks: usize, traffic: &[Traffic]) -> Markup {
    let groups = Groups::of(ranks);
    let known = || traffic.iter().filter(|it| it.from.max(it.to) < ranks);
    let panel = |title, unit, amount: fn(&Traffic) -> u64| {
        let mut cells = vec![0.0; groups.count().pow(2)];
        for pair in known() {
            let (row, column) = (pair.from / groups.size, pair.to / groups.size);
            cells[row * groups.count() + column] += amount(pair) as f64;
        }
        let note = html! { "from the rank of the row to that of the column" };
        panel_of(title, note, grid(groups, &cells, unit))
    };
    html! {
        @if known().next().is_some() {
            (panel("Bytes sent", Unit::Bytes, |it| it.bytes))
            (panel("Messages sent", Unit::Count, |it| it.messages))
        }
    }
}

/// Shades in equal steps of the logarithm, from the least amount above 0 to the most.
struct Scale {
    least: f64,
    most: f64,
}

impl Scale {
    fn of(cells: &[f64]) -> Self {
        let most = cells.iter().copied().fold(1.0, f64::max);
        let amounts = cells.iter().copied().filter(|&amount| amount > 0.0);
        // Amounts that are nearly equal must not look far apart.
        let least = amounts.fold(most / 4.0, f64::min);
        Self { least, most }
    }

    fn shade(&self, amount: f64) -> usize {
        let place = (amount / self.least).log(self.most / self.least);
        ((place * SHADES as f64) as usize).min(SHADES - 1)
    }
}

fn grid(groups: Groups, cells: &[f64], unit: Unit) -> Markup {
    let (side, scale) = (groups.count(), Scale::of(cells));
    let labels = || (0..side).filter_map(|group| Some((group + 2, groups.label(group)?)));
    html! {
        .matrix.dense[groups.is_dense()].small[side <= MOST_FIGURES] style={ "--side:" (side) } {
            @for (line, label) in labels() {
                span.column style={ "grid-area:1/" (line) } { (label) }
                span.row style={ "grid-area:" (line) "/1" } { (label) }
            }
            .field {}
            @for (index, &amount) in cells.iter().enumerate().filter(|it| *it.1 > 0.0) {
                @let (row, column) = (index / side, index % side);
                i class={ "shade" (scale.shade(amount)) }
                    style={ "grid-area:" (row + 2) "/" (column + 2) }
                    title={ (groups.name(row)) " to " (groups.name(column)) ": " (unit.show(amount)) } {
                    @if side <= MOST_FIGURES { (unit.show(amount)) }
                }
            }
        }
        @if side > MOST_FIGURES {
            p.scale {
                (unit.show(scale.least))
                @for shade in 0..SHADES { i class={ "shade" (shade) } {} }
                (unit.show(scale.most))
            }
            p.quiet {
                "The scale is logarithmic, and a blank cell has none."
                @if groups.size > 1 { " Each cell sums " (groups.size) " senders and as many receivers." }
            }
        }
    }
}

#[test]
fn a_large_job_is_drawn_in_blocks_of_ranks() {
    let pair = |from, to, bytes| Traffic {
        from,
        to,
        messages: 1,
        bytes,
    };
    let traffic = [
        pair(0, 129, 1024),
        pair(2, 129, 1024),
        pair(3, 0, 1),
        pair(130, 0, 1),
    ];
    let drawn = panels(130, &traffic).into_string();
    for cell in [
        r#"class="shade4" style="grid-area:2/45" title="0–2 to 129: 2 KiB""#,
        r#"class="shade0" style="grid-area:3/2" title="3–5 to 0–2: 1 B""#,
    ] {
        assert!(drawn.contains(cell), "{drawn}");
    }
    assert_eq!(drawn.matches("title=").count(), 4);
}
