//! Extends the measured memory of a rank to a job far larger than any that was run.

use crate::results::Measurement;
use crate::units::Unit;

/// The size of job that the model is extended to.
pub const MODEL_RANKS: f64 = 100_000.0;

/// Above this many ranks, the buffers for one peer no longer shrink as the job grows.
const SETTLED: f64 = 16.0;

/// The straight line through the two largest jobs that were measured.
pub struct Model {
    /// The largest job that was measured.
    pub ranks: f64,
    value: f64,
    per_rank: f64,
    unit: Unit,
}

impl Model {
    /// `curve` is in order of ranks.
    pub fn fit(curve: &[&Measurement]) -> Option<Self> {
        let [.., before, last] = curve else {
            return None;
        };
        let (fewer, ranks) = (before.key.x? as f64, last.key.x? as f64);
        let per_rank = ((last.median() - before.median()) / (ranks - fewer)).max(0.0);
        (SETTLED < fewer && fewer < ranks).then(|| Self {
            ranks,
            value: last.median(),
            per_rank,
            unit: last.unit,
        })
    }

    pub fn at(&self, ranks: f64) -> f64 {
        self.value + self.per_rank * (ranks - self.ranks)
    }

    /// Its value at [`MODEL_RANKS`].
    pub fn show(&self) -> String {
        self.unit.show(self.at(MODEL_RANKS))
    }

    pub fn formula(&self) -> String {
        let [value, per_rank] = [self.value, self.per_rank].map(|term| self.unit.show(term));
        format!("{value} + {per_rank} × (N − {})", self.ranks)
    }
}

#[test]
fn the_model_goes_on_as_the_last_two_points_do() {
    let metric = crate::catalogue::Metric::QueuePairs;
    let results = crate::Results::example(&[
        (metric, "", Some(2), &[5.0]),
        (metric, "", Some(32), &[31.0]),
        (metric, "", Some(64), &[63.0]),
    ]);
    let model = Model::fit(&Vec::from_iter(&results.measurements)).unwrap();
    assert_eq!(
        (&*model.show(), &*model.formula()),
        ("99,999", "63 + 1 × (N − 64)")
    );
    assert!(Model::fit(&Vec::from_iter(&results.measurements[..2])).is_none());
}
