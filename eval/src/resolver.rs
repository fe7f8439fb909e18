//! Asks MPI what each job's settings come to, so that jobs with the same plan run once.

use std::num::NonZeroU32;

use anyhow::Result;
use mpi_shim::engine::{check_monitor, forecast};
use settings::{Registration, Settings};

use crate::Options;
use crate::axes::Axis;
use crate::catalogue::{DEFAULTS, Experiment};
use crate::experiments::{Message, Setup, Workload, plan_of};
use crate::job::{Job, Work};
use crate::launch::{Launcher, Outcome};
use crate::results::{Problem, ProblemKind, Results, Variant, axis_of};

/// An answer, or else why the job cannot start.
type Answer<T> = std::result::Result<T, String>;
/// What each setting comes to, as `name=value`.
type Plan = Vec<String>;

pub struct Resolver<'a> {
    options: &'a Options,
    /// The jobs that were run only to start and say how, each with its answer.
    probes: Vec<(Job, Answer<Setup>)>,
}

impl<'a> Resolver<'a> {
    pub fn new(options: &'a Options) -> Self {
        let probes = Vec::new();
        Self { options, probes }
    }

    /// Starts as many ranks as `job` has, with its settings, and asks them.
    pub fn probe(&mut self, launcher: &mut Launcher, job: &Job) -> Result<Answer<Setup>> {
        let probe = Job {
            settings: job.settings.clone(),
            ..Job::new(
                Experiment::Messages,
                Work::BuiltIn(Workload::Probe),
                job.ranks,
            )
        };
        if let Some((_, known)) = self.probes.iter().find(|(asked, _)| *asked == probe) {
            return Ok(known.clone());
        }
        let answer = match launcher.run(&probe)? {
            Outcome::Measured(mut output) => match output.messages.pop() {
                Some(Message::Setup(setup)) => Ok(setup),
                _ => Err("the ranks did not say how they were set up".into()),
            },
            Outcome::Problem(_, detail) => Err(detail),
            Outcome::Interrupted => Err("interrupted".into()),
        };
        self.probes.push((probe, answer.clone()));
        Ok(answer)
    }

    /// The plan of `job`. Only on another launcher's hosts does it take a launch to learn that.
    pub fn resolve(&mut self, launcher: &mut Launcher, job: &Job) -> Result<Answer<Plan>> {
        if self.options.launcher.is_some() {
            return Ok(self.probe(launcher, job)?.map(|setup| setup.plan));
        }
        let mut settings = Settings::from_env()?;
        for (name, value) in self.options.settings.iter().chain(&job.settings) {
            settings.set(name, value)?;
        }
        Ok(plan_here(&settings, launcher.processes(job)))
    }

    /// The `jobs` that can start, one for each plan. What became of each is noted in `results`.
    pub fn sift(
        &mut self,
        launcher: &mut Launcher,
        jobs: Vec<Job>,
        results: &mut Results,
    ) -> Result<Vec<Job>> {
        let mut planned = Vec::new();
        for job in jobs {
            if axis_of(&job.variant).is_none() && job.variant != DEFAULTS {
                planned.push((job, None));
                continue;
            }
            // Whether a mapping starts does not depend on the size of these many large jobs.
            let ranks = if job.is_exact() { 2 } else { job.ranks };
            match self.resolve(
                launcher,
                &Job {
                    ranks,
                    ..job.clone()
                },
            )? {
                Ok(plan) => planned.push((job, Some(plan))),
                Err(_) if launcher.was_interrupted() => return Ok(Vec::new()),
                Err(detail) if may_be_lacking(&job, results) => note_lack(&job, detail, results),
                // Its first run says what is wrong.
                Err(_) => planned.push((job, None)),
            }
        }
        // Of jobs with one plan, the one whose name is true of that plan runs.
        let is_renamed = |job: &Job, plan: &Option<Plan>| {
            job.variant != DEFAULTS && plan.as_ref().is_some_and(|it| !it.contains(&job.variant))
        };
        planned.sort_by_key(|(job, plan)| is_renamed(job, plan));

        let mut kept: Vec<(Job, Option<Plan>)> = Vec::new();
        for (job, plan) in planned {
            let is_twin = |(other, its): &&mut (Job, _)| {
                plan.is_some() && plan == *its && job.does_the_work_of(other)
            };
            match kept.iter_mut().find(is_twin) {
                // A built-in experiment compares each axis apart, and needs every value of each.
                Some((twin, _)) if twin.variant != DEFAULTS && !is_renamed(&job, &plan) => {
                    twin.aliases.push(job.variant);
                }
                Some(_) if job.variant.ends_with("=auto") => {}
                Some((twin, _)) => self.note(launcher, &job, Some(twin), results)?,
                None => {
                    if plan.is_some() && job.variant != DEFAULTS && !job.is_exact() {
                        self.note(launcher, &job, None, results)?;
                    }
                    kept.push((job, plan));
                }
            }
        }
        Ok(kept.into_iter().map(|(job, _)| job).collect())
    }

    /// Notes every setting in which `job` differs from the defaults, and the `twin` that runs for it.
    pub fn note(
        &mut self,
        launcher: &mut Launcher,
        job: &Job,
        twin: Option<&Job>,
        results: &mut Results,
    ) -> Result<()> {
        let defaults = self.resolve(launcher, &job.clone().unchanged())?;
        if let (Ok(defaults), Ok(own)) = (defaults, self.resolve(launcher, job)?)
            && results.variant(&job.link, &job.variant).is_none()
        {
            let settings = own.into_iter();
            results.variants.push(Variant {
                link: job.link.clone(),
                name: job.variant.clone(),
                changes: settings.filter(|it| !defaults.contains(it)).collect(),
                same_as: twin.map(|twin| twin.variant.clone()),
            });
        }
        Ok(())
    }
}

/// The plan of so many `processes` on this machine.
fn plan_here(settings: &Settings, processes: usize) -> Answer<Plan> {
    let usual = match settings.card {
        Some(_) => NonZeroU32::MIN,
        None => NonZeroU32::MAX,
    };
    let found = forecast(
        settings,
        processes,
        settings.ranks_per_host.unwrap_or(usual),
    );
    let mapping = found.map_err(|failure| failure.to_string())?.mapping;
    if mapping.registration == Registration::Cache {
        check_monitor().map_err(|why| format!("no registration can be kept, since {why}"))?;
    }
    Ok(plan_of(mapping))
}

/// Plain `soft0` has every mapping, but keeping registrations needs the kernel's help too.
fn may_be_lacking(job: &Job, results: &Results) -> bool {
    let mut given = results.fixed.iter();
    results.device != "soft0"
        || given.any(|setting| axis_of(setting) == Some("card"))
        || axis_of(&job.variant) == Some(Axis::Registration.name())
}

fn note_lack(job: &Job, detail: String, results: &mut Results) {
    let mut known = results.problems.iter();
    if !known.any(|problem| problem.variant == job.variant) {
        results.problems.push(Problem {
            experiment: None,
            link: String::new(),
            variant: job.variant.clone(),
            kind: ProblemKind::Unsupported,
            detail,
        });
    }
}
