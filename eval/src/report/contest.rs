//! Ranks measurements of one metric, and names a winner only where the intervals allow it.

use crate::catalogue::Better;
use crate::results::Measurement;

/// A space at which lines are not wrapped.
pub const NO_BREAK: &str = "\u{a0}";

/// Two or more measurements of one metric, the best first.
pub struct Contest<'a>(Vec<&'a Measurement>);

impl<'a> Contest<'a> {
    pub fn of(entries: impl IntoIterator<Item = &'a Measurement>) -> Option<Self> {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by(|a, b| cost(a).total_cmp(&cost(b)));
        (entries.len() > 1).then_some(Self(entries))
    }

    /// The best entry, if its interval is apart from every other's.
    pub fn winner(&self) -> Option<&'a Measurement> {
        self.0[1..]
            .iter()
            .all(|other| beats(self.0[0], other))
            .then_some(self.0[0])
    }

    /// Who won, or who could not be told apart, with every entry's figure.
    pub fn verdict(&self) -> String {
        let has_one_case = self
            .0
            .iter()
            .all(|entry| entry.key.case == self.0[0].key.case);
        let name = |entry: &Measurement| {
            if has_one_case {
                entry.key.variant.clone()
            } else {
                entry.key.label()
            }
        };
        // A line should not break between a number and its unit.
        let show = |entry: &Measurement| entry.show().replace(' ', NO_BREAK);
        let list = |entries: &[&Measurement]| {
            let shown = entries
                .iter()
                .map(|entry| format!("{} {}", name(entry), show(entry)));
            shown.collect::<Vec<_>>().join(", ")
        };
        let best = self.0[0];
        let (behind, level): (Vec<_>, Vec<_>) = self.0.iter().partition(|other| beats(best, other));
        match (self.winner(), &behind[..]) {
            (Some(_), _) => {
                format!(
                    "{} wins with {}; then {}",
                    name(best),
                    show(best),
                    list(&behind)
                )
            }
            (None, []) => format!("no clear winner: {}", list(&level)),
            (None, _) => format!(
                "no clear winner: {}; behind them {}",
                list(&level),
                list(&behind)
            ),
        }
    }
}

/// Whether `one` is clearly better than `other`.
pub fn beats(one: &Measurement, other: &Measurement) -> bool {
    one.key.metric.better() != Better::Neither
        && cost(one) < cost(other)
        && one.estimate().clearly_differs(&other.estimate())
}

fn cost(entry: &Measurement) -> f64 {
    match entry.key.metric.better() {
        Better::Higher => -entry.median(),
        Better::Lower | Better::Neither => entry.median(),
    }
}

#[test]
fn a_winner_is_named_only_if_its_interval_is_apart_from_all_others() {
    use crate::catalogue::Metric::{HaloTime, MessageRate};
    let verdict = |metric, second| {
        let (first, third) = (&[1.0, 2.0, 3.0], &[7.0, 8.0, 9.0]);
        let rows = [
            (metric, "c", None, &third[..]),
            (metric, "a", None, first),
            (metric, "b", None, second),
        ];
        Contest::of(&crate::Results::example(&rows).measurements)
            .unwrap()
            .verdict()
            .replace(NO_BREAK, " ")
    };
    let (apart, near) = (&[4.0, 5.0, 6.0][..], &[2.5, 5.0, 6.0][..]);
    assert_eq!(
        verdict(HaloTime, apart),
        "a wins with 2 s; then b 5 s, c 8 s"
    );
    assert_eq!(
        verdict(HaloTime, near),
        "no clear winner: a 2 s, b 5 s; behind them c 8 s"
    );
    assert_eq!(
        verdict(MessageRate, near),
        "c wins with 8 /s; then b 5 /s, a 2 /s"
    );
}
