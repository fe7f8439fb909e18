//! Lists the jobs of each experiment. A job sets one axis, and leaves the rest to the defaults.

use crate::Options;
use crate::axes::{Axis, Usage};
use crate::catalogue::{DEFAULTS, Experiment};
use crate::experiments::{OVERLAP_SIZE, Workload};
use crate::job::{Job, Work};
use crate::results::ProblemKind;

/// The eager limit under which no size of the crossover experiment needs a rendezvous.
pub const ALWAYS_EAGER: usize = 256 << 10;

/// The links to measure on `device`, whose ranks are on `hosts` hosts.
pub fn links<'a>(options: &'a Options, device: &'a str, hosts: usize) -> Vec<&'a str> {
    match options.setting("link") {
        _ if device != "soft0" => vec![device],
        Some(link) if link != "auto" => vec![link],
        _ if hosts > 1 => vec!["auto"],
        _ if !options.command.is_empty() || options.setting("card").is_some() => vec!["shm"],
        _ => vec!["shm", "tcp"],
    }
}

/// The jobs of the built-in experiments that the user has asked for, on no link yet.
pub fn built_in(options: &Options, ranks: usize) -> Vec<Job> {
    let chosen = Experiment::ALL.into_iter().filter(|&it| match it {
        Experiment::Prediction => options.predicted_card().is_some(),
        _ => options.asks_for(it),
    });
    chosen.flat_map(|it| variants(it, options, ranks)).collect()
}

/// The user's program under each value that can matter to it, and the axes of which none can. With
/// no `usage`, since the `defaults` failed, every value may matter. If they timed out, each other
/// job would most likely use up the limit too, and there are none.
pub fn program(
    defaults: &Job,
    options: &Options,
    usage: Result<Usage, Option<ProblemKind>>,
) -> (Vec<Job>, Vec<Axis>) {
    let (mut jobs, mut unused) = (Vec::new(), Vec::new());
    let usage = match usage {
        Err(Some(ProblemKind::TimedOut)) => return (jobs, unused),
        usage => usage.ok(),
    };
    let free = Axis::ALL.into_iter();
    for axis in free.filter(|&axis| options.chosen(axis).is_none()) {
        match usage.as_ref().map(|usage| usage.values(axis)) {
            Some(values) if values.is_empty() => unused.push(axis),
            values => jobs.extend(defaults.across(axis, &values.unwrap_or(axis.choices()))),
        }
    }
    (jobs, unused)
}

fn variants(experiment: Experiment, options: &Options, ranks: usize) -> Vec<Job> {
    let job = |workload, ranks| {
        let job = Job::new(experiment, Work::BuiltIn(workload), ranks);
        job.recorded(experiment == Experiment::Prediction)
    };
    let across = |axis, workload, ranks| {
        let values = options.chosen(axis).map(|value| vec![value.into()]);
        job(workload, ranks).across(axis, &values.unwrap_or(Axis::choices(axis)))
    };
    let groups = match experiment {
        Experiment::Messages => {
            let limit = |bytes: usize| job(Workload::Crossover, 2).with("eager-limit", bytes);
            vec![
                across(Axis::Eager, Workload::Messages, 2),
                across(Axis::Rendezvous, Workload::Messages, 2),
                across(Axis::Registration, Workload::Messages, 2),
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
                across(Axis::Progress, Workload::Overlap, 2),
                counts.iter().map(split).collect(),
            ]
        }
        Experiment::OneSided => vec![
            across(Axis::Rendezvous, Workload::SendReceive, 2),
            across(Axis::Rma, Workload::PutGet, 2),
        ],
        Experiment::Collectives => vec![across(Axis::Eager, Workload::Collectives, ranks)],
        Experiment::Algorithms => vec![
            vec![job(Workload::AlgorithmsByMessages, ranks)],
            across(Axis::Rma, Workload::AlgorithmsByWindows, ranks),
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
                .map(|&size| across(Axis::Eager, Workload::Memory, size))
                .collect()
        }
        Experiment::Prediction => vec![
            vec![job(Workload::HaloByMessages, ranks).called(DEFAULTS)],
            across(Axis::Eager, Workload::HaloByMessages, ranks),
            across(Axis::Progress, Workload::HaloByMessages, ranks),
            across(Axis::Rma, Workload::HaloByWindows, ranks),
        ],
        Experiment::Program => Vec::new(),
    };
    groups.concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_are_compared_only_on_soft0_and_one_host() {
        let options = Options::default();
        assert_eq!(links(&options, "soft0", 1), ["shm", "tcp"]);
        assert_eq!(links(&options, "soft0", 2), ["auto"]);
        assert_eq!(links(&options, "mlx5_0", 1), ["mlx5_0"]);
    }

    #[test]
    fn other_mappings_are_tried_if_the_defaults_fail_but_not_if_they_hang() {
        let defaults = Job::new(Experiment::Program, Work::Program, 2);
        let jobs = |failure| program(&defaults, &Options::default(), Err(Some(failure))).0;
        assert!(!jobs(ProblemKind::Failed).is_empty());
        assert_eq!(jobs(ProblemKind::TimedOut), []);
    }

    #[test]
    fn an_axis_that_the_user_chose_is_not_varied() {
        let options = Options {
            settings: vec![("eager", "write".into()), ("link", "tcp".into())],
            ..Options::default()
        };
        let eager = |jobs: Vec<Job>| {
            let variants = jobs.into_iter().map(|job| job.variant);
            crate::results::distinct(variants.filter(|name| name.starts_with("eager=")))
        };
        assert_eq!(eager(built_in(&options, 2)), ["eager=write"]);
        let defaults = Job::new(Experiment::Program, Work::Program, 2);
        assert!(eager(program(&defaults, &options, Err(None)).0).is_empty());
        assert_eq!(links(&options, "soft0", 1), ["tcp"]);
    }
}
