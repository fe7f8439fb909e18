//! Turns a job into a launcher's command line, and what the ranks leave into samples.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use settings::TABLE;

use crate::catalogue::Metric;
use crate::experiments::{Message, Order, RANK_SUBCOMMAND, Sample};
use crate::plan::{Job, Work};
use crate::results::ProblemKind;
use crate::supervisor::{Ending, Finished, Supervisor};
use crate::{Options, profile};

/// How many of a failed job's last lines are shown.
const DETAIL_LINES: usize = 8;

/// What came of a job.
pub enum Outcome {
    Measured(Vec<Message>),
    Problem(ProblemKind, String),
    Interrupted,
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
        // Ranks on other hosts can reach the report's folder more often than the temporary one.
        let counters = (job.work == Work::Program).then(|| {
            tempfile::TempDir::with_prefix_in(".counters-", std::path::absolute(&self.options.out)?)
        });
        let counters = counters.transpose()?;
        command.envs(
            counters
                .iter()
                .map(|folder| ("FARSIDE_STATS", folder.path())),
        );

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
                    format!("still running after {limit:?}"),
                );
            }
            Ending::Exited(status) if !status.success() => {
                return problem(ProblemKind::Failed, status.to_string());
            }
            Ending::Exited(_) => {}
        }
        let messages = match job.work {
            Work::BuiltIn(_) => Message::parse_all(&finished.stdout),
            Work::Program | Work::Baseline => {
                let wall = Sample::new(Metric::WallTime, "", None, finished.elapsed.as_secs_f64());
                let counted =
                    counters.map_or(Ok(Vec::new()), |folder| profile::read(folder.path()));
                counted.map(|rest| {
                    [wall]
                        .into_iter()
                        .chain(rest)
                        .map(Message::Sample)
                        .collect()
                })
            }
        };
        match messages {
            Ok(messages) => Ok(Outcome::Measured(messages)),
            Err(error) => problem(ProblemKind::Failed, format!("{error:#}")),
        }
    }

    fn command(&self, job: &Job) -> Result<Command> {
        let farside = std::env::current_exe()?;
        let options = self.options;
        let mut command;
        if let (Work::Baseline, Some(baseline)) = (job.work, &options.baseline) {
            command = command_line(baseline)?;
            command.args(&options.command);
            return Ok(command);
        } else if let Some(launcher) = &options.launcher {
            command = command_line(launcher)?;
            command.args(["-n", &self.processes(job).to_string()]);
            command.envs(
                options
                    .library_path
                    .iter()
                    .map(|path| ("LD_LIBRARY_PATH", path)),
            );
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

/// Splits `line` into words as a shell would, and expands nothing.
fn command_line(line: &str) -> Result<Command> {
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
    let lines = said
        .lines()
        .filter(|line| !line.trim().is_empty())
        .rev()
        .take(DETAIL_LINES);
    let mut lines: Vec<String> = lines.map(|line| line.chars().take(400).collect()).collect();
    lines.reverse();
    lines.push(cause.into());
    lines.join("\n")
}
