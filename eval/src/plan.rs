//! Decides which jobs make up each experiment. A job changes one setting from the defaults.

use settings::TABLE;

use crate::Options;
use crate::catalogue::{BASELINE, DEFAULTS, Experiment};
use crate::experiments::{OVERLAP_SIZE, Workload};

/// The settings that choose a mapping.
pub const AXES: [&str; 4] = ["eager", "rendezvous", "rma", "progress"];
/// The eager limit under which no size of the crossover experiment needs a rendezvous.
pub const ALWAYS_EAGER: usize = 256 << 10;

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
    /// Names and values that override the user's settings.
    pub settings: Vec<(&'static str, String)>,
}

impl Job {
    /// A job that changes nothing.
    pub fn new(experiment: Experiment, work: Work, ranks: usize) -> Self {
        let (link, variant, settings) = Default::default();
        Self {
            experiment,
            work,
            ranks,
            link,
            variant,
            settings,
        }
    }

    pub fn with(mut self, name: &'static str, value: impl ToString) -> Self {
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

    fn called(self, variant: &str) -> Self {
        Self {
            variant: variant.into(),
            ..self
        }
    }

    /// This job under each value of `axis`, or under the one that the user has chosen.
    pub fn across(&self, axis: &'static str, options: &Options) -> Vec<Self> {
        let entry = TABLE.iter().find(|entry| entry.name == axis);
        let chosen = options.setting(axis).filter(|value| *value != "auto");
        let values = entry.expect("an axis is a setting").choices.iter();
        values
            .filter(|&&value| value != "auto" && chosen.is_none_or(|chosen| chosen == value))
            .map(|value| {
                self.clone()
                    .with(axis, value)
                    .called(&format!("{axis}={value}"))
            })
            .collect()
    }

    /// Whether it gives the same counts every time, so that one run is enough.
    pub fn is_exact(&self) -> bool {
        self.experiment == Experiment::Memory
    }
}

/// Every job of a run on `device`, whose ranks are on `hosts` hosts.
pub fn jobs(options: &Options, ranks: usize, device: &str, hosts: usize) -> Vec<Job> {
    let links = match options.setting("link") {
        _ if device != "soft0" => vec![device],
        Some(link) if link != "auto" => vec![link],
        _ if hosts > 1 => vec!["auto"],
        _ if !options.command.is_empty() => vec!["shm"],
        _ => vec!["shm", "tcp"],
    };
    let chosen = |experiment: &Experiment| match (experiment, &options.command[..]) {
        (Experiment::Program, command) => !command.is_empty(),
        (_, []) => options.only.is_empty() || options.only.iter().any(|n| n == experiment.name()),
        _ => false,
    };
    let mut jobs = Vec::new();
    for experiment in Experiment::ALL.into_iter().filter(chosen) {
        for job in variants(experiment, options, ranks) {
            // Counts are the same on every link.
            for &link in &links[..if job.is_exact() { 1 } else { links.len() }] {
                // Over TCP nothing is mapped, so `shared` would repeat `native` under another name.
                let repeats_native = link == "tcp"
                    && job.variant == "rma=shared"
                    && options.setting("rma") != Some("shared");
                jobs.extend((!repeats_native).then(|| job.clone().on(link, device)));
            }
        }
    }
    jobs
}

fn variants(experiment: Experiment, options: &Options, ranks: usize) -> Vec<Job> {
    let job = |workload, ranks| Job::new(experiment, Work::BuiltIn(workload), ranks);
    let across = |axis, workload, ranks| job(workload, ranks).across(axis, options);
    let groups = match experiment {
        Experiment::Messages => {
            let limit = |bytes: usize| job(Workload::Crossover, 2).with("eager-limit", bytes);
            vec![
                across("eager", Workload::Messages, 2),
                across("rendezvous", Workload::Messages, 2),
                vec![
                    limit(ALWAYS_EAGER).called("eager"),
                    limit(0).called("rendezvous"),
                ],
            ]
        }
        Experiment::Matching => vec![vec![job(Workload::Matching, 2)]],
        Experiment::Overlap => {
            let counts: &[usize] = if options.quick {
                &[1, 16, 256]
            } else {
                &[1, 4, 16, 64, 256]
            };
            let whole = job(Workload::Segments, 2);
            let split = |count: &usize| whole.clone().with("segment-size", OVERLAP_SIZE / count);
            vec![
                across("progress", Workload::Overlap, 2),
                counts.iter().map(split).collect(),
            ]
        }
        Experiment::OneSided => vec![
            across("rendezvous", Workload::SendReceive, 2),
            across("rma", Workload::PutGet, 2),
        ],
        Experiment::Algorithms => vec![
            vec![job(Workload::AlgorithmsByMessages, ranks)],
            across("rma", Workload::AlgorithmsByWindows, ranks),
        ],
        Experiment::Memory => {
            // The model needs two jobs above 16 ranks, where each peer has its smallest buffers.
            let sizes: &[usize] = if options.quick {
                &[4, 20, 24]
            } else {
                &[2, 4, 8, 16, 32, 64]
            };
            sizes
                .iter()
                .map(|&size| across("eager", Workload::Memory, size))
                .collect()
        }
        Experiment::Program => {
            let program = Job::new(experiment, Work::Program, ranks);
            let baseline = Job::new(experiment, Work::Baseline, ranks).called(BASELINE);
            let mut groups = vec![vec![program.clone().called(DEFAULTS)]];
            groups.extend(AXES.map(|axis| program.across(axis, options)));
            groups.extend(options.baseline.is_some().then(|| vec![baseline]));
            groups
        }
    };
    groups.concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::results::distinct;

    fn links(options: &Options, device: &str, hosts: usize) -> Vec<String> {
        distinct(
            jobs(options, 2, device, hosts)
                .into_iter()
                .map(|job| job.link),
        )
    }

    #[test]
    fn links_are_compared_only_on_soft0_and_one_host() {
        let options = Options::default();
        assert_eq!(links(&options, "soft0", 1), ["shm", "tcp"]);
        assert_eq!(links(&options, "soft0", 2), ["auto"]);
        assert_eq!(links(&options, "mlx5_0", 1), ["mlx5_0"]);
    }

    #[test]
    fn an_axis_that_the_user_chose_is_not_varied() {
        let options = Options {
            settings: vec![("eager", "write".into()), ("link", "tcp".into())],
            command: vec!["app".into()],
            ..Options::default()
        };
        let mut variants: Vec<_> = jobs(&options, 2, "soft0", 1)
            .into_iter()
            .map(|job| job.variant)
            .collect();
        assert_eq!(variants.len(), 11);
        variants.retain(|variant| variant.starts_with("eager"));
        assert_eq!(variants, ["eager=write"]);
        assert_eq!(links(&options, "soft0", 1), ["tcp"]);
    }
}
