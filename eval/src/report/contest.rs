//! Ranks measurements of one metric, and names a winner only where the intervals allow it.

use crate::results::Measurement;

/// A space at which lines are not wrapped.
pub const NO_BREAK: &str = "\u{a0}";

/// Two or more measurements of one metric.
pub struct Contest<'a> {
    /// The best, and then those that cannot be told from it.
    level: Vec<&'a Measurement>,
    behind: Vec<&'a Measurement>,
}

impl<'a> Contest<'a> {
    /// An entry is behind if its interval is apart from that of the best.
    pub fn of(entries: impl IntoIterator<Item = &'a Measurement>) -> Option<Self> {
        Self::judged(entries, Measurement::beats)
    }

    /// An entry is behind if the best `beats` it.
    pub fn judged(
        entries: impl IntoIterator<Item = &'a Measurement>,
        beats: impl Fn(&Measurement, &Measurement) -> bool,
    ) -> Option<Self> {
        let mut entries: Vec<_> = entries.into_iter().collect();
        entries.sort_by(|a, b| a.cost().total_cmp(&b.cost()));
        let [best, _, ..] = entries[..] else {
            return None;
        };
        let (behind, level) = entries.iter().partition(|other| beats(best, other));
        Some(Self { level, behind })
    }

    /// The best entry, if every other is behind.
    pub fn winner(&self) -> Option<&'a Measurement> {
        (self.level.len() == 1).then(|| self.level[0])
    }

    /// Who won, or who could not be told apart, with every entry's figure.
    pub fn verdict(&self) -> String {
        let mut all = self.level.iter().chain(&self.behind);
        match all.all(|entry| entry.key.case == self.level[0].key.case) {
            true => self.verdict_naming(|entry| entry.key.variant.clone()),
            false => self.verdict_naming(|entry| entry.key.label()),
        }
    }

    pub fn verdict_naming(&self, name: impl Fn(&Measurement) -> String) -> String {
        let list = |entries: &[&Measurement]| {
            let shown = entries
                .iter()
                .map(|entry| format!("{} {}", name(entry), show(entry)));
            shown.collect::<Vec<_>>().join(", ")
        };
        let (level, behind) = (list(&self.level), list(&self.behind));
        match self.winner() {
            Some(best) => format!("{} wins with {}; then {behind}", name(best), show(best)),
            None if self.behind.is_empty() => format!("no clear winner: {level}"),
            None => format!("no clear winner: {level}; behind them {behind}"),
        }
    }
}

/// A figure for a sentence, whose lines should not break between a number and its unit.
pub fn show(entry: &Measurement) -> String {
    entry.show().replace(' ', NO_BREAK)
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
