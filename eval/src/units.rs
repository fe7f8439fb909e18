//! Units, and how a value in each is written for people.

use serde::{Deserialize, Serialize};

/// What a number counts. Values are stored unscaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Seconds,
    Bytes,
    BytesPerSecond,
    PerSecond,
    Fraction,
    Count,
}

impl Unit {
    /// `value` to three significant digits, with a prefix that suits it.
    pub fn show(self, value: f64) -> String {
        let (first, step, suffixes): (f64, f64, &[&str]) = match self {
            Self::Seconds => (1e-9, 1e3, &[" ns", " µs", " ms", " s"]),
            Self::Bytes => (1.0, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"]),
            Self::BytesPerSecond => (1.0, 1e3, &[" B/s", " kB/s", " MB/s", " GB/s"]),
            Self::PerSecond => (1.0, 1e3, &[" /s", " k/s", " M/s", " G/s"]),
            Self::Fraction => return format!("{:.0}%", 100.0 * value),
            Self::Count => return digits(value),
        };
        let (mut scaled, mut prefix) = (value / first, 0);
        while scaled >= step - 0.5 && prefix + 1 < suffixes.len() {
            (scaled, prefix) = (scaled / step, prefix + 1);
        }
        format!("{}{}", digits(scaled), suffixes[prefix])
    }
}

/// Three significant digits or all the whole ones, in groups and without trailing zeros.
fn digits(value: f64) -> String {
    if value < 100.0 {
        let text = format!("{value:.*}", if value < 10.0 { 2 } else { 1 });
        return text.trim_end_matches('0').trim_end_matches('.').into();
    }
    match value.round() as u64 {
        whole @ ..10_000 => whole.to_string(),
        whole => indicatif::HumanCount(whole).to_string(),
    }
}

#[test]
fn values_get_the_prefix_that_suits_them() {
    assert_eq!(Unit::Seconds.show(1.234e-7), "123 ns");
    assert_eq!(Unit::Seconds.show(9.9999e-4), "1 ms");
    assert_eq!(Unit::Seconds.show(4000.0), "4000 s");
    assert_eq!(Unit::Bytes.show(0.0), "0 B");
    assert_eq!(Unit::Bytes.show(10240.0), "10 KiB");
    assert_eq!(Unit::BytesPerSecond.show(8.716e9), "8.72 GB/s");
    assert_eq!(Unit::Count.show(99_999.0), "99,999");
    assert_eq!(Unit::Fraction.show(0.456), "46%");
}
