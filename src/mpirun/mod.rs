//! `farside mpirun`: starts the ranks of an MPI job on this machine and sees them to their end.

mod arguments;
mod command_line;
mod count;
mod failure;
mod foreign;
mod hosts;
mod input;
mod job;
mod lines;
mod output;
mod pinning;
mod pmi;
mod process;
mod program;
mod saved_text;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use settings::{Rma, Settings};

pub use arguments::Arguments;
use arguments::{JobFlags, ProgramFlags};
pub use command_line::parse;
use job::{Job, Plan};
use program::Program;

/// The most processes in one job, servers included.
const MAX_PROCESSES: usize = 4096;

/// A process's place in the job. Servers come after the application's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rank(usize);

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    // This warns of unknown variables.
    arguments.settings.settings()?;
    let flags: Vec<_> = [&arguments.first]
        .into_iter()
        .chain(&arguments.others)
        .collect();
    let counts = count::ranks(&flags, &arguments.job)?;
    let programs = programs(&flags, arguments)?;
    let plan = plan(&counts, &programs[0].settings()?, &arguments.job)?;
    let size = plan.programs.len();
    allow_descriptors_for(size)?;

    // Nothing starts unless everything can.
    let mut files: Vec<PathBuf> = Vec::new();
    for program in &programs {
        match program.locate(&program.words[0]) {
            Ok(file) => files.push(file),
            Err(error) => return Ok(cannot_run(program, &error)),
        }
        if !arguments.job.system_mpi {
            foreign::check(program)?;
        }
    }

    // Servers take the processors that are left over, or else run anywhere.
    let cores = pinning::masks(plan.ranks, arguments.job.bind_to);
    let mut cores = cores.filter(|_| !arguments.job.no_pin);
    let mut job = Job::new(&plan)?;
    for &at in &plan.programs {
        let command = programs[at].command(&files[at]);
        if let Err(error) = job.start(command, cores.as_mut().and_then(Iterator::next)) {
            return Ok(cannot_run(&programs[at], &error));
        }
    }
    job.finish()
}

/// Fails if `command` would not load Farside's MPI, or if it `must_be_here` and is not.
pub fn check_command(command: &[OsString], must_be_here: bool) -> Result<()> {
    let program = Program::new(&ProgramFlags::of(command), &JobFlags::default())?;
    if must_be_here {
        let found = program.locate(&command[0]);
        found.with_context(|| format!("cannot find the program {:?}", command[0]))?;
    }
    foreign::check(&program)
}

/// A `FARSIDE_KEY` for one job.
pub fn random_key() -> Result<String> {
    Ok(format!(
        "{:016x}{:016x}",
        getrandom::u64()?,
        getrandom::u64()?
    ))
}

/// Each program, with the job's settings and key among its variables.
fn programs(flags: &[&ProgramFlags], arguments: &Arguments) -> Result<Vec<Program>> {
    let key = random_key()?;
    let prepare = |flags: &&ProgramFlags| {
        let mut program = Program::new(flags, &arguments.job)?;
        let settings = arguments.settings.variables();
        program
            .variables
            .extend(settings.map(|(name, text)| (name.into(), text.into())));
        if program.settings()?.key.is_none() {
            program
                .variables
                .insert("FARSIDE_KEY".into(), (&key).into());
        }
        // Python holds lines back from a pipe, and would lose them if the job failed.
        program
            .variables
            .entry("PYTHONUNBUFFERED".into())
            .or_insert("1".into());
        Ok(program)
    };
    flags.iter().map(prepare).collect()
}

/// Lays out a job whose programs have `counts` ranks.
fn plan(counts: &[usize], settings: &Settings, flags: &JobFlags) -> Result<Plan> {
    // Servers are further copies of the first program, which stay inside MPI's start-up.
    let has_servers = settings.rma == Rma::Server && !flags.system_mpi;
    let servers = if has_servers {
        settings.servers.unwrap_or(1)
    } else {
        0
    };
    ensure!(
        servers > 0 || !has_servers,
        "the server mapping needs at least 1 server"
    );
    let ranks: usize = counts.iter().sum();
    ensure!(
        ranks.saturating_add(servers) <= MAX_PROCESSES,
        "a job has at most {MAX_PROCESSES} processes, servers included"
    );
    let groups = counts.iter().copied().enumerate().chain([(0, servers)]);
    Ok(Plan {
        programs: groups
            .flat_map(|(at, count)| std::iter::repeat_n(at, count))
            .collect(),
        ranks,
        allow_foreign: flags.system_mpi,
        label_lines: flags.prepend_rank,
        time_limit: time_limit(flags)?,
    })
}

/// As with Hydra, a number of seconds that is not positive means no limit.
fn time_limit(flags: &JobFlags) -> Result<Option<Duration>> {
    let (source, text) = match &flags.timeout {
        Some(text) => ("--timeout", text.clone()),
        None => (
            "MPIEXEC_TIMEOUT",
            std::env::var("MPIEXEC_TIMEOUT").unwrap_or_default(),
        ),
    };
    if text.trim().is_empty() {
        return Ok(None);
    }
    let seconds = text
        .trim()
        .parse::<f64>()
        .ok()
        .filter(|seconds| !seconds.is_nan());
    let seconds =
        seconds.with_context(|| format!("{source} cannot be {text:?}: expected seconds"))?;
    Ok(Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|limit| !limit.is_zero()))
}

/// Says why `program` did not start, and gives the status that a shell would.
fn cannot_run(program: &Program, error: &io::Error) -> ExitCode {
    eprintln!("farside: cannot run {:?}: {error}", program.words[0]);
    let missing = error.kind() == io::ErrorKind::NotFound;
    ExitCode::from(if missing { 127 } else { 126 })
}

/// Raises the limit on open files if a job of `size` processes could reach it.
fn allow_descriptors_for(size: usize) -> Result<()> {
    let needed = 5 * size as u64 + 64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if needed > soft {
        setrlimit(Resource::RLIMIT_NOFILE, needed, hard).with_context(|| {
            format!("{size} processes need {needed} open files, and `ulimit -Hn` allows {hard}")
        })?;
    }
    Ok(())
}
