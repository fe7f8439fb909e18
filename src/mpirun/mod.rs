//! `farside mpirun`: starts the ranks of an MPI job on this machine and sees them to their end.

mod failure;
mod foreign;
mod input;
mod job;
mod output;
mod pinning;
mod pmi;
mod process;

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::{Context, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use settings::{Rma, Settings};

use crate::flags::SettingFlags;
use crate::libraries::Libraries;
pub use foreign::{check_program, locate};
use job::Job;

/// The most processes in one job, servers included.
const MAX_PROCESSES: usize = 4096;

const EXAMPLES: &str = "\
Examples:
  farside mpirun -n 4 ./app input.dat
  farside mpirun -n 2 --link tcp --rendezvous write NPmpich2
  farside mpirun -n 8 --rma server --servers 2 nwchem.mpich water.nw";

/// Run the ranks of an MPI program on this machine
///
/// The program is written in Rust on mpi-shim, or built for the MPICH ABI. Rank 0 gets the standard
/// input. If a rank fails, the others are ended and its status becomes the command's.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// How many ranks to start; -np means the same
    #[arg(short = 'n', long = "np", value_name = "N", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=MAX_PROCESSES as i64))]
    ranks: u16,
    /// Do not pin each rank to a core, as suits ranks that run threads of their own
    #[arg(long)]
    no_pin: bool,
    /// Let the program load the MPI library that it finds by itself, instead of Farside's
    #[arg(long)]
    system_mpi: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: SettingFlags,
}

/// A process's place in the job. Servers come after the application's ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Rank(usize);

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let settings = arguments.flags.settings()?;
    let ranks = usize::from(arguments.ranks);
    let size = ranks.saturating_add(servers(&arguments, &settings)?);
    ensure!(
        size <= MAX_PROCESSES,
        "a job has at most {MAX_PROCESSES} processes, servers included"
    );
    allow_descriptors_for(size)?;
    let environment = environment(&arguments, &settings)?;
    if !arguments.system_mpi {
        check_program(&arguments.command[0])?;
    }

    let mut cores = pinning::cores_for(size).filter(|_| !arguments.no_pin);
    let mut job = Job::new(ranks, size, arguments.system_mpi)?;
    for _ in 0..size {
        let mut command = Command::new(&arguments.command[0]);
        command.args(&arguments.command[1..]);
        command.envs(environment.iter().cloned());
        if let Err(error) = job.start(command, cores.as_mut().and_then(Iterator::next)) {
            eprintln!("farside: cannot run {:?}: {error}", arguments.command[0]);
            // The statuses that a shell gives.
            let missing = error.kind() == std::io::ErrorKind::NotFound;
            return Ok(ExitCode::from(if missing { 127 } else { 126 }));
        }
    }
    job.finish()
}

/// How many processes to add to the application's, to become servers inside MPI's start-up.
fn servers(arguments: &Arguments, settings: &Settings) -> anyhow::Result<usize> {
    if settings.rma != Rma::Server || arguments.system_mpi {
        return Ok(0);
    }
    let servers = settings.servers.unwrap_or(1);
    ensure!(servers > 0, "the server mapping needs at least 1 server");
    Ok(servers)
}

/// The variables that every rank gets, beyond the launcher's own.
fn environment(
    arguments: &Arguments,
    settings: &Settings,
) -> anyhow::Result<Vec<(&'static str, OsString)>> {
    let flags = arguments.flags.variables();
    let mut variables: Vec<_> = flags.map(|(name, text)| (name, text.into())).collect();
    if settings.key.is_none() {
        let key = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
        variables.push(("FARSIDE_KEY", key.into()));
    }
    // Rust programs need no library; `foreign` stops the programs that do.
    if !arguments.system_mpi && Libraries::Mpi.folder().is_ok() {
        variables.push(("LD_LIBRARY_PATH", Libraries::Mpi.search_path()?));
    }
    Ok(variables)
}

/// Raises the limit on open files if a job of `size` processes could reach it.
fn allow_descriptors_for(size: usize) -> anyhow::Result<()> {
    let needed = 4 * size as u64 + 64;
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    if needed > soft {
        setrlimit(Resource::RLIMIT_NOFILE, needed, hard).with_context(|| {
            format!("{size} processes need {needed} open files, and `ulimit -Hn` allows {hard}")
        })?;
    }
    Ok(())
}
