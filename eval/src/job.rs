//! One launch: what its ranks run, and under which settings.

use crate::axes::Axis;
use crate::catalogue::{Experiment, PUT, TWO_SIDED};
use crate::experiments::Workload;

/// What a job's ranks run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    BuiltIn(Workload),
    Program,
    Baseline,
}

/// One launch, which is repeated in every round.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub experiment: Experiment,
    pub work: Work,
    /// The application's ranks, servers aside.
    pub ranks: usize,
    pub link: String,
    pub variant: String,
    /// The variants of other axes that come to the same plan, and so get the same samples.
    pub aliases: Vec<String>,
    /// Names and values that override the user's settings.
    pub settings: Vec<(&'static str, String)>,
    /// Whether the ranks record what they do, or for a baseline, which libraries they load.
    pub is_recorded: bool,
}

impl Job {
    /// A job that changes nothing.
    pub fn new(experiment: Experiment, work: Work, ranks: usize) -> Self {
        let (link, variant, aliases, settings, is_recorded) = Default::default();
        Self {
            experiment,
            work,
            ranks,
            link,
            variant,
            aliases,
            settings,
            is_recorded,
        }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
        self.settings.retain(|(old, _)| *old != name);
        self.settings.push((name, value.to_string()));
        self
    }

    /// This job on one of `soft0`'s links, or on a hardware `device`, which is its own link.
    pub fn on(self, link: &str, device: &str) -> Self {
        let job = Self {
            link: link.into(),
            ..self
        };
        if link == device {
            job
        } else {
            job.with("link", link)
        }
    }

    pub fn called(self, variant: &str) -> Self {
        Self {
            variant: variant.into(),
            aliases: Vec::new(),
            ..self
        }
    }

    pub fn recorded(self, is_recorded: bool) -> Self {
        Self {
            is_recorded,
            ..self
        }
    }

    /// This job under each of the `values` of `axis`.
    pub fn across(&self, axis: Axis, values: &[String]) -> Vec<Self> {
        let name = axis.name();
        let under = |value| {
            self.clone()
                .with(name, value)
                .called(&format!("{name}={value}"))
        };
        values.iter().map(under).collect()
    }

    /// This job with the defaults back on every axis.
    pub fn unchanged(mut self) -> Self {
        let is_axis = |name| Axis::ALL.iter().any(|axis| axis.name() == name);
        self.settings.retain(|(name, _)| !is_axis(*name));
        self
    }

    /// Its variant, and then its aliases.
    pub fn names(&self) -> impl Iterator<Item = &String> {
        [&self.variant].into_iter().chain(&self.aliases)
    }

    /// The case of the times that are predicted from its record.
    pub fn case(&self) -> &'static str {
        match self.work {
            Work::BuiltIn(Workload::HaloByWindows) => PUT,
            Work::BuiltIn(_) => TWO_SIDED,
            Work::Program | Work::Baseline => "",
        }
    }

    /// Whether one run is enough: it gives the same counts every time.
    pub fn is_exact(&self) -> bool {
        self.experiment == Experiment::Memory
    }

    /// Whether `other` differs from it in nothing but its settings.
    pub fn does_the_work_of(&self, other: &Self) -> bool {
        (self.work, self.ranks, &self.link) == (other.work, other.ranks, &other.link)
    }
}
