//! The main figures of a calibration, for the terminal.

use cards::Verb;

use super::Calibration;
use super::trials::SHORTEST;
use crate::results::distinct;
use crate::units::Unit;

impl Calibration {
    /// A few lines on each verb's shortest and longest messages, and the cautions.
    pub fn summary(&self) -> String {
        let costs = &self.costs;
        let time = |us: f64| Unit::Seconds.show(us * 1e-6);
        let row = |[verb, latency, overhead, gap, bandwidth]: [&str; 5]| {
            format!("  {verb:<10}{latency:>10}{overhead:>10}{gap:>10}{bandwidth:>12}\n")
        };
        let mut text = row(["", "Latency", "Overhead", "Gap", "Bandwidth"]);
        for verb in distinct(costs.range.iter().map(|range| range.verbs[0])) {
            let ranges: Vec<_> = costs
                .range
                .iter()
                .filter(|it| it.verbs[0] == verb)
                .collect();
            let (first, last) = (ranges[0], ranges[ranges.len() - 1]);
            let short = |us: f64, ns_per_byte: f64| time(us + ns_per_byte * 1e-3 * SHORTEST as f64);
            let bandwidth = match verb {
                Verb::Atomic | Verb::Datagram => "–".into(),
                _ if last.gap_ns_per_byte == 0.0 => "–".into(),
                _ => Unit::BytesPerSecond.show(1e9 / last.gap_ns_per_byte),
            };
            text += &row([
                &format!("{verb:?}").to_lowercase(),
                &short(first.latency_us, first.latency_per_byte()),
                &short(first.overhead_us, first.overhead_ns_per_byte),
                &short(first.gap_us, first.gap_ns_per_byte),
                &bandwidth,
            ]);
        }
        text += &format!(
            "Registering takes {}, and {} for each MiB. Waking from an interrupt adds {}.\n",
            time(costs.registration_us),
            time(costs.registration_ns_per_byte * 1e-3 * f64::from(1 << 20)),
            time(costs.wakeup_us)
        );
        self.cautions.iter().fold(text, |text, it| text + it + "\n")
    }
}
