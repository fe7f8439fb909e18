//! The launcher's flags: those of the whole job, and those of one of its programs.

use std::ffi::OsString;
use std::path::PathBuf;

use super::MAX_PROCESSES;
use super::pinning::Binding;
use crate::flags::SettingFlags;

const EXAMPLES: &str = "\
Examples:
  farside mpirun -n 4 ./app input.dat
  farside mpirun -n 1 ./leader : -n 3 ./worker
  farside mpirun -n 2 --link tcp --rendezvous write NPmpich2
  farside mpirun -n 8 --rma server --servers 2 nwchem.mpich water.nw";

/// Run the ranks of an MPI program on this machine
///
/// The program is written in Rust on mpi-shim, or built for the MPICH ABI. Rank 0 gets the standard
/// input. If a rank fails, the others are ended and its status becomes the command's.
///
/// Every flag may have one dash or two. `A : B` runs two programs as one job; after `--`, a colon
/// is an ordinary argument.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, args_override_self = true)]
pub struct Arguments {
    #[command(flatten)]
    pub first: ProgramFlags,
    /// The programs after the first.
    #[arg(skip)]
    pub others: Vec<ProgramFlags>,
    #[command(flatten)]
    pub job: JobFlags,
    #[command(flatten)]
    pub settings: SettingFlags,
}

fn count() -> impl clap::builder::TypedValueParser<Value = usize> {
    clap::builder::RangedU64ValueParser::new().range(1..=MAX_PROCESSES as u64)
}

// What one program of the job is, and how it starts.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Options for one program")]
pub struct ProgramFlags {
    /// How many ranks to start; by default the slots of the hosts, else 1
    #[arg(short = 'n', long = "np", value_name = "N", value_parser = count())]
    #[arg(short_alias = 'c')]
    pub ranks: Option<usize>,
    /// Start the largest of these numbers of ranks that is at most N, such as 1,2:8:2
    #[arg(long, value_name = "COUNTS")]
    pub soft: Option<String>,
    /// The hosts, each of which must be this one
    #[arg(
        short = 'H',
        long,
        visible_alias = "hosts",
        value_name = "HOST[:SLOTS],..."
    )]
    pub host: Option<String>,
    /// The ranks' working directory
    #[arg(long, visible_alias = "wd", value_name = "FOLDER")]
    pub wdir: Option<PathBuf>,
    /// Look for the program here before PATH
    #[arg(long, value_name = "FOLDERS")]
    pub path: Option<OsString>,
    /// Set a variable; `-env NAME VALUE` and `-x NAME` work too
    #[arg(short = 'x', long, value_name = "NAME=VALUE")]
    pub env: Vec<OsString>,
    /// Pass on only these of the launcher's variables, and FARSIDE_*
    #[arg(long, value_name = "NAME,...")]
    pub envlist: Option<String>,
    /// Pass on none of the launcher's variables but FARSIDE_*
    #[arg(long)]
    pub envnone: bool,
    /// Pass on all of the launcher's variables, which is the default
    #[arg(long)]
    pub envall: bool,
    /// Has no effect on one host
    #[arg(long, value_name = "NAME")]
    arch: Option<String>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, help_heading = None)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

impl ProgramFlags {
    /// `command`, with no flags.
    pub fn of(command: &[OsString]) -> Self {
        Self {
            command: command.into(),
            ..Self::default()
        }
    }
}

// What holds for every program of the job.
#[derive(Debug, Default, clap::Args)]
#[command(next_help_heading = "Options for the job")]
pub struct JobFlags {
    /// A file of hosts, each of which must be this one
    #[arg(short = 'f', long, visible_alias = "machinefile", value_name = "FILE")]
    pub hostfile: Option<PathBuf>,
    /// A file with the flags and command of one program on each line
    #[arg(long, visible_aliases = ["file", "app"], value_name = "FILE")]
    configfile: Option<PathBuf>,
    /// The slots of each host
    #[arg(long, visible_aliases = ["npernode", "perhost"], short_alias = 'N')]
    #[arg(value_name = "N", value_parser = count())]
    pub ppn: Option<usize>,
    /// As --env, for every program
    #[arg(long, value_name = "NAME=VALUE")]
    pub genv: Vec<OsString>,
    /// As --envlist, for every program
    #[arg(long, value_name = "NAME,...")]
    pub genvlist: Option<String>,
    /// As --envnone, for every program
    #[arg(long)]
    pub genvnone: bool,
    /// As --envall, for every program
    #[arg(long, overrides_with_all = ["genvlist", "genvnone"])]
    genvall: bool,
    /// What each rank is pinned to, if the cores suffice
    #[arg(
        long,
        value_name = "WHAT",
        value_enum,
        default_value_t,
        ignore_case = true
    )]
    pub bind_to: Binding,
    /// The same as --bind-to none, which suits ranks that run threads of their own
    #[arg(long)]
    pub no_pin: bool,
    /// Start each line of output with its rank, in brackets
    #[arg(short = 'l', long, visible_alias = "tag-output")]
    pub prepend_rank: bool,
    /// End the job after this long, with status 124; the default is MPIEXEC_TIMEOUT
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<String>,
    /// Let the program load the MPI library that it finds by itself, instead of Farside's
    #[arg(long)]
    pub system_mpi: bool,
    /// Has no effect on one host
    #[arg(long, value_name = "NAME")]
    launcher: Option<String>,
    /// Has no effect: more ranks than cores are always allowed, and so is root
    #[arg(long, visible_aliases = ["allow-run-as-root", "use-hwthread-cpus"])]
    oversubscribe: bool,
}
