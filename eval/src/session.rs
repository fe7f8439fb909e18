//! Runs the jobs in rounds, so that a change in the machine's mood falls on all of them alike.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use crate::axes::{Axis, Usage};
use crate::catalogue::{ADVISED, BASELINE, DEFAULTS, Experiment};
use crate::experiments::{Sample, Workload};
use crate::job::{Job, Work};
use crate::launch::{Launcher, Outcome};
use crate::ledger::Ledger;
use crate::progress::Progress;
use crate::resolver::Resolver;
use crate::results::{ProblemKind, distinct};
use crate::statistics::ENOUGH;
use crate::{Options, advice, baseline, plan};

struct Session<'a> {
    options: &'a Options,
    launcher: Launcher<'a>,
    resolver: Resolver<'a>,
    ledger: Ledger,
    progress: Progress,
    start: Instant,
}

/// Measures until the repeats are done, the time is spent or the user interrupts.
pub fn measure(options: &Options) -> Result<Ledger> {
    let mut session = Session {
        options,
        launcher: Launcher::new(options)?,
        resolver: Resolver::new(options),
        ledger: Ledger::new(options)?,
        progress: Progress::new(!options.command.is_empty())?,
        start: Instant::now(),
    };
    let jobs = session.plan()?;
    let (rounds, budget) = session.limits();
    session.ledger.results.repeats = session.run_rounds(jobs.clone(), rounds, budget)?;
    session.repeat_defaults(&jobs)?;
    session.confirm(&jobs)?;
    let results = &mut session.ledger.results;
    results.seconds = session.start.elapsed().as_secs_f64();
    results.interrupted = session.launcher.was_interrupted();
    Ok(session.ledger)
}

impl Session<'_> {
    /// Asks a first job for the device and the hosts, and lists the jobs that can run on them.
    fn plan(&mut self) -> Result<Vec<Job>> {
        self.progress.start("planning");
        let (options, results) = (self.options, &mut self.ledger.results);
        let ranks = options.ranks.unwrap_or(results.machine.cores.clamp(2, 4));
        let probe = Job::new(Experiment::Messages, Work::BuiltIn(Workload::Probe), ranks);
        let setup = match self.resolver.probe(&mut self.launcher, &probe)? {
            Ok(setup) => setup,
            Err(_) if self.launcher.was_interrupted() => return Ok(Vec::new()),
            Err(detail) => bail!("cannot start {ranks} ranks:\n{detail}"),
        };
        let (device, links) = (
            &setup.device,
            plan::links(options, &setup.device, setup.hosts),
        );
        (results.device, results.hosts) = (device.clone(), setup.hosts);
        // What `auto` chooses depends on the link.
        for &link in &links {
            let probe = probe.clone().on(link, device);
            if let Ok(plan) = self.resolver.resolve(&mut self.launcher, &probe)? {
                results.defaults.insert(link.into(), plan);
            }
        }
        if !options.command.is_empty() {
            let program = Job::new(Experiment::Program, Work::Program, ranks);
            return self.plan_program(program.on(links[0], device).called(DEFAULTS));
        }
        let mut jobs = Vec::new();
        for job in plan::built_in(options, ranks) {
            // Counts are the same on every link.
            let links = &links[..if job.is_exact() { 1 } else { links.len() }];
            jobs.extend(links.iter().map(|link| job.clone().on(link, device)));
        }
        self.resolver.sift(&mut self.launcher, jobs, results)
    }

    /// Runs the user's program once, and lists the jobs that can tell anything about it.
    fn plan_program(&mut self, defaults: Job) -> Result<Vec<Job>> {
        let predicts = self.ledger.results.prediction.is_some();
        self.progress.start("a first run");
        // It finds every cache cold, so it is no repeat. Under a card, the repeats are recorded.
        let samples = self.run(&defaults.clone().recorded(!predicts))?;
        let defaults = defaults.recorded(predicts);
        let results = &mut self.ledger.results;
        let limit = results.default_of(&defaults.link, Axis::EagerLimit.name());
        let limit = limit.and_then(|setting| setting.split_once('=')?.1.parse().ok());
        let usage = samples
            .as_ref()
            .zip(limit)
            .map(|(samples, eager_limit)| Usage {
                samples,
                eager_limit,
            });
        let failure = results.problems.last().map(|problem| problem.kind);
        let (mut jobs, unused) = plan::program(&defaults, self.options, usage.ok_or(failure));
        results.unused_axes = unused.iter().map(|axis| axis.name().into()).collect();
        jobs.insert(0, defaults.clone());
        let mut jobs = self.resolver.sift(&mut self.launcher, jobs, results)?;
        jobs.retain(|job| samples.is_some() || job.variant != DEFAULTS);
        if self.options.baseline.is_some() {
            let work = Work::Baseline;
            let job = Job { work, ..defaults }.called(BASELINE);
            if self.run(&job.clone().recorded(true))?.is_some() {
                jobs.push(job.recorded(false));
            }
        }
        Ok(jobs)
    }

    /// The most rounds, and the time by which the last should end.
    fn limits(&self) -> (usize, Duration) {
        match (
            self.options.repeats,
            self.options.command.is_empty(),
            self.options.quick,
        ) {
            (Some(repeats), ..) => (repeats, Duration::MAX),
            (None, true, true) => (8, Duration::from_secs(23)),
            (None, true, false) => (21, Duration::from_secs(250)),
            (None, false, _) if self.ledger.results.prediction.is_some() => (1, Duration::MAX),
            (None, false, true) => (3, Duration::MAX),
            (None, false, false) => (5, Duration::MAX),
        }
    }

    /// Returns how many rounds were finished.
    fn run_rounds(&mut self, mut jobs: Vec<Job>, rounds: usize, budget: Duration) -> Result<usize> {
        for round in 0..rounds {
            let (mut again, mut round_time) = (Vec::new(), Duration::ZERO);
            for (index, job) in jobs.iter().enumerate() {
                let by_count = (round as f64 + index as f64 / jobs.len() as f64) / rounds as f64;
                let done = by_count.max(self.start.elapsed().div_duration_f64(budget));
                self.progress.reach(done);
                let (name, Job { link, variant, .. }) = (job.experiment.name(), job);
                let (repeat, place, count) = (round + 1, index + 1, jobs.len());
                self.progress.start(&format!(
                    "repeat {repeat}, job {place} of {count}: {name}, {link} {variant}"
                ));

                let began = Instant::now();
                if self.repeat(job)? && !job.is_exact() {
                    again.push(job.clone());
                    round_time += began.elapsed();
                }
            }
            if self.launcher.was_interrupted() {
                return Ok(round);
            }
            if again.is_empty() || self.start.elapsed() + round_time > budget {
                return Ok(round + 1);
            }
            // No job should always run in the wake of the same other one.
            fastrand::shuffle(&mut again);
            jobs = again;
        }
        Ok(rounds)
    }

    /// A program is predicted from one run of each mapping. If that of the defaults was disturbed, every
    /// other seems to gain, the confirming one too. So no advice rests on it alone.
    fn repeat_defaults(&mut self, jobs: &[Job]) -> Result<()> {
        let results = &self.ledger.results;
        let is_in_doubt =
            |job: &&Job| job.variant == DEFAULTS && !advice::changes(results, &job.link).is_empty();
        let defaults = Vec::from_iter(jobs.iter().filter(is_in_doubt).cloned());
        let missing = match self.options.repeats {
            None if !self.options.command.is_empty() => ENOUGH.saturating_sub(results.repeats),
            _ => 0,
        };
        self.run_rounds(defaults, missing, Duration::MAX).map(drop)
    }

    /// Runs the work that each advised setting gained in, with all of those settings at once.
    fn confirm(&mut self, jobs: &[Job]) -> Result<()> {
        let (results, mut last) = (&mut self.ledger.results, Vec::new());
        for job in jobs.iter().filter(|job| !job.is_exact()) {
            let changes = advice::changes(results, &job.link);
            let counts = results.prediction.is_none() || job.is_recorded;
            if counts && changes.iter().any(|(_, variant)| job.variant == *variant) {
                let set = |job: Job, &(axis, variant): &(Axis, &str)| {
                    job.with(axis.name(), variant.rsplit('=').next().unwrap_or(variant))
                };
                let unchanged = job.clone().unchanged().called(ADVISED);
                last.push(changes.iter().fold(unchanged, set));
            }
        }
        let last = distinct(last);
        for job in &last {
            self.resolver.note(&mut self.launcher, job, None, results)?;
        }
        let rounds = match self.options.command[..] {
            [] if self.options.quick => results.repeats.min(ENOUGH),
            [] => results.repeats.min(2 * ENOUGH + 2),
            _ => results.repeats,
        };
        self.run_rounds(last, rounds, Duration::MAX).map(drop)
    }

    /// Adds one repeat of `job` to the results, and tells whether there was one.
    fn repeat(&mut self, job: &Job) -> Result<bool> {
        let Some(samples) = self.run(job)? else {
            return Ok(false);
        };
        self.ledger.add(job, self.launcher.processes(job), &samples);
        Ok(true)
    }

    /// The samples of one run. If there are none, the results say why.
    fn run(&mut self, job: &Job) -> Result<Option<Vec<Sample>>> {
        let output = match self.launcher.run(job)? {
            Outcome::Measured(output) => output,
            Outcome::Problem(kind, detail) => {
                self.ledger.fail(job, kind, detail);
                return Ok(None);
            }
            Outcome::Interrupted => return Ok(None),
        };
        let (mut samples, folder) = output.into_parts();
        let folder = folder.filter(|_| job.is_recorded);
        if folder.is_some() {
            (self.progress).start(&format!("reading the record of {}", job.variant));
        }
        match folder {
            Some(folder) if job.work == Work::Baseline => {
                self.ledger.results.baseline_library = Some(baseline::identify(folder.path())?);
            }
            Some(folder) => match self.ledger.replay(job, &folder.record()) {
                Ok(predicted) => samples.extend(predicted),
                Err(_) if self.launcher.was_interrupted() => return Ok(None),
                Err(error) => {
                    let detail = format!("cannot replay its record: {error:#}");
                    if self.ledger.results.prediction.is_some() {
                        self.ledger.fail(job, ProblemKind::Failed, detail);
                        return Ok(None);
                    }
                    // The comparison goes on without.
                    let attribution = job.clone().called("attribution");
                    self.ledger.fail(&attribution, ProblemKind::Failed, detail);
                }
            },
            None => {}
        }
        Ok(Some(samples))
    }
}
