//! Runs the jobs in rounds, so that a change in the machine's mood falls on all of them alike.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::Options;
use crate::catalogue::Experiment;
use crate::experiments::{Message, Workload};
use crate::launch::{Launcher, Outcome};
use crate::machine::Machine;
use crate::plan::{self, AXES, Job, Work};
use crate::results::{FORMAT, Key, Problem, ProblemKind, Results, distinct};

struct Session<'a> {
    options: &'a Options,
    launcher: Launcher<'a>,
    results: Results,
    bar: ProgressBar,
    start: Instant,
}

/// Measures until the repeats are done, the time is spent or the user interrupts.
pub fn measure(options: &Options) -> Result<Results> {
    let style = ProgressStyle::with_template("{elapsed:>4} [{bar:30}] {percent:>3}% {wide_msg}")?;
    let bar = ProgressBar::new(1000).with_style(style.progress_chars("=> "));
    let mut session = Session {
        options,
        launcher: Launcher::new(options)?,
        results: heading(options),
        bar: bar.with_finish(ProgressFinish::AndClear),
        start: Instant::now(),
    };
    let jobs = session.plan()?;
    session.run_rounds(jobs)?;
    session.results.seconds = session.start.elapsed().as_secs_f64();
    Ok(session.results)
}

fn heading(options: &Options) -> Results {
    let words: Vec<_> = options
        .command
        .iter()
        .map(|word| word.to_string_lossy())
        .collect();
    let command = shlex::try_join(words.iter().map(|word| &**word)).ok();
    Results {
        format: FORMAT,
        farside: env!("CARGO_PKG_VERSION").into(),
        machine: Machine::this(),
        launcher: options.launcher.clone(),
        command: command.filter(|line| !line.is_empty()),
        baseline: options.baseline.clone(),
        fixed: options
            .settings
            .iter()
            .map(|(name, value)| format!("{name}={value}"))
            .collect(),
        quick: options.quick,
        unoptimised: cfg!(debug_assertions),
        ..Results::default()
    }
}

impl Session<'_> {
    /// Asks a first job for the device and the hosts, and lists the jobs that can run on them.
    fn plan(&mut self) -> Result<Vec<Job>> {
        let ranks = self
            .options
            .ranks
            .unwrap_or(self.results.machine.cores.clamp(2, 4));
        let probe = Job::new(Experiment::Messages, Work::BuiltIn(Workload::Probe), ranks);
        match self.launcher.run(&probe)? {
            Outcome::Measured(messages) => self.record(&probe, messages),
            Outcome::Problem(_, detail) => bail!("cannot start {ranks} ranks:\n{detail}"),
            Outcome::Interrupted => self.results.interrupted = true,
        }
        let mut jobs = plan::jobs(
            self.options,
            ranks,
            &self.results.device,
            self.results.hosts,
        );
        // What `auto` chooses depends on the link.
        for link in distinct(jobs.iter().map(|job| &job.link)) {
            let probe = probe.clone().on(link, &self.results.device);
            if let Outcome::Measured(messages) = self.launcher.run(&probe)? {
                self.record(&probe, messages);
            }
        }
        // The software device has everything unless it acts as a card, so there a mapping that cannot
        // start has failed.
        if self.results.device != "soft0" || self.options.setting("card").is_some() {
            for trial in AXES
                .iter()
                .flat_map(|axis| probe.across(axis, self.options))
            {
                if let Outcome::Problem(_, detail) = self.launcher.run(&trial)? {
                    jobs.retain(|job| !job.settings.contains(&trial.settings[0]));
                    self.note(None, &trial, ProblemKind::Unsupported, detail);
                }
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
            (None, true, true) => (8, Duration::from_secs(26)),
            (None, true, false) => (21, Duration::from_secs(270)),
            (None, false, true) => (3, Duration::MAX),
            (None, false, false) => (5, Duration::MAX),
        }
    }

    fn run_rounds(&mut self, mut jobs: Vec<Job>) -> Result<()> {
        let (rounds, budget) = self.limits();
        for round in 0..rounds {
            let (mut again, mut round_time) = (Vec::new(), Duration::ZERO);
            for (index, job) in jobs.iter().enumerate() {
                let by_count = (round as f64 + index as f64 / jobs.len() as f64) / rounds as f64;
                let done = by_count.max(self.start.elapsed().div_duration_f64(budget));
                self.bar.set_position((1000.0 * done) as u64);
                let (name, Job { link, variant, .. }) = (job.experiment.name(), job);
                self.bar
                    .set_message(format!("repeat {}: {name}, {link} {variant}", round + 1));

                let began = Instant::now();
                match self.launcher.run(job)? {
                    Outcome::Measured(messages) => {
                        self.record(job, messages);
                        if !job.is_exact() {
                            again.push(job.clone());
                            round_time += began.elapsed();
                        }
                    }
                    Outcome::Problem(kind, detail) => {
                        self.note(Some(job.experiment), job, kind, detail)
                    }
                    Outcome::Interrupted => {
                        self.results.interrupted = true;
                        return Ok(());
                    }
                }
            }
            self.results.repeats += 1;
            if again.is_empty() || self.start.elapsed() + round_time > budget {
                break;
            }
            // No job should always run in the wake of the same other one.
            fastrand::shuffle(&mut again);
            jobs = again;
        }
        Ok(())
    }

    fn record(&mut self, job: &Job, messages: Vec<Message>) {
        for message in messages {
            match message {
                Message::Sample(sample) => {
                    let key = Key {
                        metric: sample.metric,
                        link: job.link.clone(),
                        variant: job.variant.clone(),
                        case: sample.case,
                        x: sample.x,
                    };
                    self.results
                        .record(key, self.launcher.processes(job), sample.value);
                }
                Message::Setup {
                    device,
                    hosts,
                    defaults,
                } => {
                    let results = &mut self.results;
                    (results.device, results.hosts) = (device, hosts);
                    if !job.link.is_empty() {
                        results.defaults.insert(job.link.clone(), defaults);
                    }
                }
            }
        }
    }

    fn note(
        &mut self,
        experiment: Option<Experiment>,
        job: &Job,
        kind: ProblemKind,
        detail: String,
    ) {
        let (link, variant) = (job.link.clone(), job.variant.clone());
        self.results.problems.push(Problem {
            experiment,
            link,
            variant,
            kind,
            detail,
        });
    }
}
