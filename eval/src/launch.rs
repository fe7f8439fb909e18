//! Turns a job into a launcher's command line, and what the ranks leave into samples.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use settings::TABLE;
use tempfile::TempDir;

use crate::catalogue::{Experiment, Metric};
use crate::experiments::{Message, Order, RANK_SUBCOMMAND, Sample};
use crate::job::{Job, Work};
use crate::machine::Machine;
use crate::results::ProblemKind;
use crate::supervisor::{Ending, Finished, Supervisor};
use crate::{Options, baseline, profile};

/// How many of a failed job's last lines are shown.
const DETAIL_LINES: usize = 8;
/// The variable that gives Hydra's `-bind-to` its default.
const BINDING: &str = "HYDRA_BINDING";

/// What came of a job.
pub enum Outcome {
    Measured(Output),
    Problem(ProblemKind, String),
    Interrupted,
}

/// What a job that succeeded has left.
pub struct Output {
    pub messages: Vec<Message>,
    folder: Option<Folder>,
}

impl Output {
    pub fn into_parts(self) -> (Vec<Sample>, Option<Folder>) {
        let samples = self.messages.into_iter().filter_map(Message::into_sample);
        (samples.collect(), self.folder)
    }
}

/// Where a job's ranks leave their files, which go when it is dropped.
pub struct Folder(TempDir);

impl Folder {
    /// Ranks on other hosts can reach the report's folder more often than the temporary one.
    fn new(out: &Path) -> Result<Self> {
        Ok(Self(TempDir::with_prefix_in(
            ".job-",
            std::path::absolute(out)?,
        )?))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn record(&self) -> PathBuf {
        self.path().join("record")
    }
}

pub struct Launcher<'a> {
    options: &'a Options,
    supervisor: Supervisor,
}

impl<'a> Launcher<'a> {
    pub fn new(options: &'a Options) -> Result<Self> {
        for prefix in options.launcher.iter().chain(&options.baseline) {
            command_line(prefix)?;
        }
        Ok(Self {
            options,
            supervisor: Supervisor::new()?,
        })
    }

    pub fn was_interrupted(&self) -> bool {
        self.supervisor.was_interrupted()
    }

    /// The job's ranks and servers.
    pub fn processes(&self, job: &Job) -> usize {
        let own = job.settings.iter().find(|(name, _)| *name == "rma");
        let rma = own
            .map(|(_, value)| &**value)
            .or(self.options.setting("rma"));
        let servers = self
            .options
            .setting("servers")
            .and_then(|text| text.trim().parse().ok());
        match rma {
            Some("server") if job.work != Work::Baseline => job.ranks + servers.unwrap_or(1),
            _ => job.ranks,
        }
    }

    pub fn run(&mut self, job: &Job) -> Result<Outcome> {
        if self.supervisor.was_interrupted() {
            return Ok(Outcome::Interrupted);
        }
        let mut command = self.command(job)?;
        let leaves_files = job.work == Work::Program || job.is_recorded;
        let folder = leaves_files
            .then(|| Folder::new(&self.options.out))
            .transpose()?;
        if let Some(folder) = &folder {
            command.env("FARSIDE_STATS", folder.path());
            match job.work {
                Work::Baseline => baseline::watch(&mut command, folder.path()),
                _ if job.is_recorded => drop(command.env("FARSIDE_RECORD", folder.record())),
                _ => {}
            }
        }

        let name = command.get_program().to_owned();
        let usual = Duration::from_secs(if self.options.command.is_empty() {
            120
        } else {
            600
        });
        let limit = self.options.timeout.unwrap_or(usual);
        let finished = self.supervisor.run(command, limit);
        let finished = finished.with_context(|| format!("cannot run {name:?}"))?;
        let problem = |kind, cause: String| Ok(Outcome::Problem(kind, detail(&finished, &cause)));
        match finished.ending {
            Ending::Interrupted => return Ok(Outcome::Interrupted),
            Ending::TimedOut => {
                return problem(
                    ProblemKind::TimedOut,
                    format!("still running after {limit:?}; --timeout sets that limit"),
                );
            }
            Ending::Exited(status) if !status.success() => {
                return problem(ProblemKind::Failed, status.to_string());
            }
            Ending::Exited(_) => {}
        }
        if job.experiment == Experiment::Program {
            for text in &self.options.expected {
                if !finished.printed(text)? {
                    return problem(
                        ProblemKind::WrongOutput,
                        format!("the output lacks {text:?}"),
                    );
                }
            }
        }
        match messages(job, &finished, folder.as_ref()) {
            Ok(messages) => Ok(Outcome::Measured(Output { messages, folder })),
            Err(error) => problem(ProblemKind::Failed, format!("{error:#}")),
        }
    }

    fn command(&self, job: &Job) -> Result<Command> {
        let farside = std::env::current_exe()?;
        let options = self.options;
        let mut command;
        if let (Work::Baseline, Some(baseline)) = (job.work, &options.baseline) {
            command = command_line(baseline)?;
            // Unless told to, Hydra pins no rank, where `farside mpirun` and Open MPI do.
            let pins = (2..=Machine::this().cores).contains(&job.ranks);
            if pins && options.launcher.is_none() && std::env::var_os(BINDING).is_none() {
                command.env(BINDING, "core");
            }
            command.args(&options.command);
            return Ok(command);
        } else if let Some(launcher) = &options.launcher {
            command = command_line(launcher)?;
            command.args(["-n", &self.processes(job).to_string()]);
            command.envs(options.libraries.iter().cloned());
        } else {
            command = Command::new(&farside);
            command.args(["mpirun", "-n", &job.ranks.to_string(), "--"]);
        }
        for (name, value) in options.settings.iter().chain(&job.settings) {
            let entries = TABLE.iter().filter(|entry| entry.name == *name);
            command.envs(entries.map(|entry| (entry.variable, value)));
        }
        if let Work::BuiltIn(workload) = job.work {
            let order = Order {
                workload,
                ranks: job.ranks,
                quick: options.quick,
            };
            command
                .arg(farside)
                .arg(RANK_SUBCOMMAND)
                .arg(serde_json::to_string(&order)?);
            // Counting the time in MPI would slow the calls that are being timed.
            command.env_remove("FARSIDE_STATS");
        } else {
            command.args(&options.command);
        }
        Ok(command)
    }
}

/// The results of a job that succeeded.
fn messages(job: &Job, finished: &Finished, folder: Option<&Folder>) -> Result<Vec<Message>> {
    let mut samples = vec![Sample::new(
        Metric::WallTime,
        "",
        None,
        finished.elapsed.as_secs_f64(),
    )];
    match (job.work, folder) {
        (Work::BuiltIn(_), None) => return Message::parse_all(&finished.stdout),
        // Its record is its result.
        (Work::BuiltIn(_), Some(_)) => samples.clear(),
        (Work::Program, Some(folder)) => samples.extend(profile::read(folder.path())?),
        _ => {}
    }
    Ok(samples.into_iter().map(Message::Sample).collect())
}

/// Splits `line` into words as a shell would, and expands nothing.
pub fn command_line(line: &str) -> Result<Command> {
    let words = shlex::split(line).with_context(|| format!("{line:?} has an unclosed quote"))?;
    ensure!(!words.is_empty(), "{line:?} names no launcher");
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    Ok(command)
}

/// The job's last words, and then `cause`.
fn detail(finished: &Finished, cause: &str) -> String {
    let said = if finished.stderr.trim().is_empty() {
        &finished.stdout
    } else {
        &finished.stderr
    };
    // The ranks of a large job all say the same, apart from their numbers.
    let mut seen = HashSet::new();
    let is_new = |line: &&str| match line.starts_with("farside: ") {
        true => seen.insert(line.replace(char::is_numeric, "")),
        false => seen.insert(line.to_string()),
    };
    let lines = said.lines().rev().filter(|line| !line.trim().is_empty());
    let lines = lines.filter(is_new).take(DETAIL_LINES);
    let mut lines: Vec<String> = lines.map(|line| line.chars().take(400).collect()).collect();
    lines.reverse();
    lines.push(cause.into());
    lines.join("\n")
}
