//! Medians with intervals, and what may be concluded from them.

/// The least probability with which an interval holds the true median, given 5 samples or more.
const CONFIDENCE: f64 = 0.9;
/// With fewer samples than this, no difference counts as clear.
pub const ENOUGH: usize = 3;

/// A median, and an interval that assumes nothing about the distribution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub median: f64,
    pub low: f64,
    pub high: f64,
    pub samples: usize,
}

impl Estimate {
    /// Summarises `samples`, of which there is at least one.
    pub fn of(samples: &[f64]) -> Self {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (n, trimmed) = (sorted.len(), trimmed(sorted.len()));
        Self {
            median: sorted[(n - 1) / 2].midpoint(sorted[n / 2]),
            low: sorted[trimmed],
            high: sorted[n - 1 - trimmed],
            samples: n,
        }
    }

    /// Whether the two intervals are apart.
    pub fn clearly_differs(&self, other: &Self) -> bool {
        self.samples.min(other.samples) >= ENOUGH
            && (self.high < other.low || other.high < self.low)
    }
}

/// How many of `n` sorted samples the interval can leave out at each end. The number of samples
/// below the true median is binomial, and leaving out `k` misses it if that number is `k` or less.
fn trimmed(n: usize) -> usize {
    let mut ln_exactly = -(n as f64) * std::f64::consts::LN_2;
    let mut at_most = ln_exactly.exp();
    let mut k = 0;
    loop {
        ln_exactly += ((n - k) as f64 / (k + 1) as f64).ln();
        at_most += ln_exactly.exp();
        if 2.0 * at_most > 1.0 - CONFIDENCE {
            return k;
        }
        k += 1;
    }
}

/// N½: the size at which a curve of (size, bandwidth) first reaches half of its peak, interpolated
/// on a logarithmic size axis. The curve is not empty.
pub fn half_bandwidth_size(curve: &[(f64, f64)]) -> f64 {
    let half = curve.iter().map(|point| point.1).fold(0.0, f64::max) / 2.0;
    match curve.iter().position(|point| point.1 >= half) {
        None | Some(0) => curve[0].0,
        Some(index) => {
            let (below, above) = (curve[index - 1], curve[index]);
            below.0 * (above.0 / below.0).powf((half - below.1) / (above.1 - below.1))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_an_even_count_is_between_the_middle_two() {
        let estimate = Estimate::of(&[4.0, 1.0, 100.0, 2.0]);
        assert_eq!(
            (estimate.low, estimate.median, estimate.high),
            (1.0, 3.0, 100.0)
        );
    }

    #[test]
    fn intervals_narrow_as_the_sign_test_allows() {
        let counts = [1, 2, 5, 7, 8, 10, 11, 13, 20, 100];
        assert_eq!(counts.map(trimmed), [0, 0, 0, 0, 1, 1, 2, 3, 5, 41]);
        assert!((2400..2500).contains(&trimmed(5000)));
    }

    #[test]
    fn intervals_hold_the_true_median_of_a_skewed_distribution() {
        let mut random = fastrand::Rng::with_seed(1);
        for n in [5, 8, 11, 21] {
            let holds = |_: &u32| {
                let samples: Vec<_> = (0..n).map(|_| -random.f64().ln()).collect();
                let estimate = Estimate::of(&samples);
                (estimate.low..estimate.high).contains(&std::f64::consts::LN_2)
            };
            assert!((0..2000).filter(holds).count() >= 1800, "{n} samples");
        }
    }

    #[test]
    fn a_difference_is_clear_only_with_enough_samples_and_no_overlap() {
        let differs = |a, b| Estimate::of(a).clearly_differs(&Estimate::of(b));
        assert!(differs(&[1.0, 2.0, 3.0], &[4.0, 5.0, 6.0]));
        assert!(!differs(&[1.0, 2.0, 4.0], &[4.0, 5.0, 6.0]));
        assert!(!differs(&[1.0, 2.0], &[4.0, 5.0, 6.0]));
    }

    #[test]
    fn half_bandwidth_is_interpolated_between_sizes() {
        let curve = [
            (64.0, 1.0),
            (256.0, 3.0),
            (1024.0, 7.0),
            (4096.0, 10.0),
            (8192.0, 4.0),
        ];
        assert_eq!(half_bandwidth_size(&curve), 512.0);
        assert_eq!(half_bandwidth_size(&curve[2..]), 1024.0);
    }
}
