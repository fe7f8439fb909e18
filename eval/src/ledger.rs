//! Builds the results from what each run gave.

use std::path::Path;

use anyhow::Result;
use cards::Card;
use replay::{Observer, Record};

use crate::catalogue::{ADVISED, DEFAULTS, Metric};
use crate::experiments::Sample;
use crate::job::Job;
use crate::machine::Machine;
use crate::results::{Attribution, FORMAT, Key, Problem, ProblemKind, Results};
use crate::timeline::{self, Timeline};
use crate::{Options, prediction};

pub struct Ledger {
    pub results: Results,
    /// The file of the run that `results` attributes.
    pub timeline: Option<Vec<u8>>,
    /// The card that records are replayed for.
    card: Option<Card>,
    /// Each measurement's key, with the job that it came from.
    sources: Vec<(Key, Job)>,
}

impl Ledger {
    pub fn new(options: &Options) -> Result<Self> {
        let words = Vec::from_iter(options.command.iter().map(|word| word.to_string_lossy()));
        let command = shlex::try_join(words.iter().map(|word| &**word)).ok();
        let card = options.predicted_card().map(prediction::card);
        let (card, prediction) = card.transpose()?.unzip();
        let given = options.settings.iter();
        let results = Results {
            format: FORMAT,
            farside: env!("CARGO_PKG_VERSION").into(),
            machine: Machine::this(),
            launcher: options.launcher.clone(),
            command: command.filter(|line| !line.is_empty()),
            expected: options.expected.clone(),
            baseline: options.baseline.clone(),
            fixed: given
                .map(|(name, value)| format!("{name}={value}"))
                .collect(),
            quick: options.quick,
            unoptimised: cfg!(debug_assertions),
            prediction,
            ..Results::default()
        };
        Ok(Self {
            results,
            timeline: None,
            card,
            sources: Vec::new(),
        })
    }

    /// Adds one repeat of `job`, which had so many `processes`.
    pub fn add(&mut self, job: &Job, processes: usize, samples: &[Sample]) {
        for variant in job.names() {
            for sample in samples {
                let key = Key {
                    metric: sample.metric,
                    link: job.link.clone(),
                    variant: variant.clone(),
                    case: sample.case.clone(),
                    x: sample.x,
                };
                if !self.sources.iter().any(|(known, _)| *known == key) {
                    self.sources.push((key.clone(), job.clone()));
                }
                self.results.record(key, processes, sample.value);
            }
        }
    }

    /// Notes that `job` gave no result. Unless it was only slow, its earlier repeats go too, so that
    /// a mapping that is sometimes wrong wins nothing.
    pub fn fail(&mut self, job: &Job, kind: ProblemKind, detail: String) {
        let is_its_own = |key: &Key| self.sources.iter().any(|(it, by)| it == key && by == job);
        if kind != ProblemKind::TimedOut {
            self.results.measurements.retain(|it| !is_its_own(&it.key));
        }
        self.results.problems.push(Problem {
            experiment: Some(job.experiment),
            link: job.link.clone(),
            variant: job.variant.clone(),
            kind,
            detail,
        });
    }

    /// Takes in the record that `job` left in `folder`, and returns what it predicts.
    pub fn replay(&mut self, job: &Job, folder: &Path) -> Result<Vec<Sample>> {
        let record = Record::open(folder)?.until(crate::supervisor::is_asked_to_end);
        let is_attributed = job.variant == DEFAULTS && self.results.attribution.is_none();
        let mut timeline = Timeline::new(self.card.is_some());
        let observer: &mut dyn Observer = if is_attributed {
            &mut timeline
        } else {
            &mut ()
        };
        let run = match &self.card {
            Some(card) => record.predict(card, observer)?,
            None => record.measured(observer)?,
        };
        let mut samples = Vec::new();
        if let (Some(card), Some(basis)) = (&self.card, &mut self.results.prediction) {
            samples.extend(prediction::times(&run, job.ranks, job.case()));
            let is_new = |warning: &&String| !basis.left_out.contains(warning);
            if job.variant == DEFAULTS {
                let warnings = Vec::from_iter(run.warnings.iter().filter(is_new).cloned());
                basis.left_out.splice(..0, warnings);
            }
            // A sweep takes many replays, so only the two that a user chooses between get one.
            let mut swept = self.results.of(Metric::TimeByLatency, &job.link);
            if [DEFAULTS, ADVISED].contains(&&*job.variant)
                && !swept.any(|it| it.key.variant == job.variant && it.key.case == job.case())
            {
                samples.extend(prediction::sweeps(&record, card, &run, job.case())?);
            }
        }
        if is_attributed {
            let (file, timeline_covers) = timeline.finish()?;
            self.timeline = Some(file);
            self.results.attribution = Some(Attribution {
                predicted: self.card.is_some(),
                calls: run.calls,
                ranks: run.ranks,
                traffic: run.traffic,
                warnings: run.warnings,
                timeline: Some(timeline::FILE.into()),
                timeline_covers,
            });
        }
        Ok(samples)
    }
}
