//! The faults that the software device injects, and their text form.

use std::str::FromStr;
use std::time::Duration;

use crate::value::Value;

const EXPECTED: &str = "a list such as drop=0.01,duplicate=0.01,reorder=0.01,delay=5us,rate=10Gbit,seed=7,fail=100,down=100,up=50ms";
/// Longer times are surely mistakes.
const LONGEST: Duration = Duration::from_secs(3600);

/// What the software device does wrong on purpose. All but the port's going down applies to what
/// it sends.
///
/// ```
/// use settings::{Faults, Settings};
///
/// let faults: Faults = "drop=0.01,delay=5us,seed=7".parse()?;
/// assert_eq!(faults.drop, 0.01);
/// let settings = Settings::default().with_faults(faults);
/// # Ok::<(), settings::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Faults {
    /// The share of packets that are lost.
    pub drop: f64,
    /// The share of packets that are sent twice.
    pub duplicate: f64,
    /// The share of packets that later ones overtake.
    pub reorder: f64,
    /// What is added to every packet's time of travel.
    pub delay: Duration,
    /// The port's speed, in bits a second.
    pub rate: Option<u64>,
    /// Decides which packets are hit.
    pub seed: u64,
    /// The send request, counting the device's from 1, that fails with `RETRY_EXC_ERR`.
    pub fail: Option<u64>,
    /// The send request just before which the port goes down.
    pub down: Option<u64>,
    /// How long after that it comes up again; by default never.
    pub up: Option<Duration>,
}

/// A number with one of `units`, each of which stands for a factor.
fn quantity(text: &str, units: &[(&str, f64)]) -> Option<f64> {
    let scaled = |&(unit, factor): &(&str, f64)| {
        Some(text.strip_suffix(unit)?.trim_end().parse::<f64>().ok()? * factor)
    };
    units
        .iter()
        .find_map(scaled)
        .filter(|value| value.is_finite() && *value >= 0.0)
}

impl Faults {
    fn set(&mut self, name: &str, text: &str) -> Result<(), &'static str> {
        let share = || {
            quantity(text, &[("", 1.0), ("%", 0.01)])
                .filter(|share| *share <= 1.0)
                .ok_or("a share from 0 to 1")
        };
        let count = || {
            text.parse()
                .ok()
                .filter(|count| *count > 0)
                .ok_or("a request's number, from 1")
        };
        let time = || {
            let seconds = quantity(
                text,
                &[
                    ("ns", 1e-9),
                    ("us", 1e-6),
                    ("µs", 1e-6),
                    ("ms", 1e-3),
                    ("s", 1.0),
                ],
            );
            let seconds = seconds.filter(|seconds| *seconds <= LONGEST.as_secs_f64());
            seconds
                .map(Duration::from_secs_f64)
                .ok_or("a time in ns, us, ms or s, of at most an hour")
        };
        match name {
            "drop" => self.drop = share()?,
            "duplicate" => self.duplicate = share()?,
            "reorder" => self.reorder = share()?,
            "delay" => self.delay = time()?,
            "rate" => {
                let rate = quantity(text, &[("kbit", 1e3), ("mbit", 1e6), ("gbit", 1e9)])
                    .filter(|rate| *rate >= 1e3);
                self.rate =
                    Some(rate.ok_or("a speed in kbit, Mbit or Gbit, of at least 1kbit")? as u64);
            }
            "seed" => self.seed = text.parse().map_err(|_| "a whole number")?,
            "fail" => self.fail = Some(count()?),
            "down" => self.down = Some(count()?),
            "up" => self.up = Some(time()?),
            _ => return Err(EXPECTED),
        }
        Ok(())
    }
}

impl Value for Faults {
    fn parse(text: &str) -> Result<Self, String> {
        let mut faults = Self::default();
        for item in text
            .to_ascii_lowercase()
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
        {
            let (name, value) = item.split_once('=').ok_or(EXPECTED)?;
            faults.set(name.trim(), value.trim()).map_err(|expected| {
                if expected == EXPECTED {
                    expected.into()
                } else {
                    format!("{name} to be {expected}")
                }
            })?;
        }
        if faults.up.is_some() && faults.down.is_none() {
            return Err("down beside up".into());
        }
        Ok(faults)
    }
}

impl FromStr for Faults {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::parse(text).map_err(|expected| crate::Error::BadValue {
            variable: "FARSIDE_FAULTS",
            value: text.into(),
            expected,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_is_read_with_its_unit() {
        let text =
            "drop=0.25, duplicate=50%,reorder=1,delay=5us,rate=2.5Gbit,seed=7,fail=3,down=4,up=2s";
        let expected = Faults {
            drop: 0.25,
            duplicate: 0.5,
            reorder: 1.0,
            delay: Duration::from_micros(5),
            rate: Some(2_500_000_000),
            seed: 7,
            fail: Some(3),
            down: Some(4),
            up: Some(Duration::from_secs(2)),
        };
        assert_eq!(text.parse(), Ok(expected));
    }

    #[test]
    fn a_bad_item_is_named() {
        for (text, says) in [
            ("drop=2", "drop to be a share"),
            ("drop=NaN", "drop to be a share"),
            ("delay=5", "delay to be a time"),
            ("delay=1e300s", "at most an hour"),
            ("rate=0Gbit", "rate to be a speed"),
            ("fail=0", "from 1"),
            ("lose=0.1", "a list such as"),
            ("drop", "a list such as"),
            ("up=1s", "down beside up"),
        ] {
            let error = text.parse::<Faults>().unwrap_err().to_string();
            assert!(error.contains(says), "{error}");
        }
    }
}
