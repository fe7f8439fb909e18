//! `farside eval` and `farside report`: their arguments, and their exit statuses.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::builder::{NonEmptyStringValueParser, PossibleValuesParser};
use clap::{ValueHint, value_parser};

use crate::flags::SettingFlags;
use crate::libraries::Libraries;
use crate::mpirun;

const REPORT_FOLDER: &str = "farside-report";
/// The status that a shell gives a command that Ctrl-C ended.
pub const INTERRUPTED: u8 = 130;

const EXAMPLES: &str = "\
Examples:
  farside eval --quick
  farside eval --only messages,overlap --link tcp --out tcp-report
  farside eval -n 4 --baseline 'mpiexec.hydra -n 4' -- ./app input.dat
  farside eval -n 64 --card connectx6-ib --expect 'energy = -76.0105' -- ./app input.dat
  farside eval --launcher 'srun --mpi=pmi2 -N 2' --device mlx5_0";

/// Compare the ways of mapping MPI onto RDMA, on built-in experiments or on your program
///
/// Prints its findings, and writes index.html, results.json and results.csv. A setting that you
/// give holds in every run. With --card it predicts the times on that card. Ctrl-C keeps what has been measured.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Take fewer sizes and repeats: under 30 seconds, where a full run takes under 5 minutes
    #[arg(long)]
    quick: bool,
    /// The folder for the report
    #[arg(long, value_name = "DIR", default_value = REPORT_FOLDER, value_hint = ValueHint::DirPath)]
    out: PathBuf,
    /// How many ranks run your program, or the algorithms [default: the cores, from 2 to 4]
    #[arg(short = 'n', long = "np", value_name = "N")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    ranks: Option<u32>,
    /// Run only these experiments
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        conflicts_with = "command"
    )]
    #[arg(value_parser = PossibleValuesParser::new(farside_eval::EXPERIMENTS))]
    only: Vec<String>,
    /// Run every job this many times, however long that takes
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    repeats: Option<u16>,
    /// End a job after this long [default: 120, or 600 for your program]
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u32).range(1..))]
    timeout: Option<u32>,
    /// Also run your program on another MPI, with this launcher and its arguments
    #[arg(long, value_name = "LAUNCHER", requires = "command")]
    baseline: Option<String>,
    /// Text that your program's output must contain, or its run does not count; may be repeated
    #[arg(
        long,
        value_name = "TEXT",
        requires = "command",
        allow_hyphen_values = true
    )]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    expect: Vec<String>,
    /// Start the ranks with this PMI-1 launcher, to which `-n N PROGRAM` is added
    #[arg(long, value_name = "LAUNCHER")]
    launcher: Option<String>,
    /// Your MPI program and its arguments
    #[arg(last = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: SettingFlags,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    arguments.flags.settings()?;
    if !arguments.command.is_empty() {
        mpirun::check_command(&arguments.command, arguments.launcher.is_none())?;
    }
    let evaluation = farside_eval::evaluate(&farside_eval::Options {
        quick: arguments.quick,
        out: arguments.out,
        ranks: arguments.ranks.map(|ranks| ranks as usize),
        only: arguments.only,
        repeats: arguments.repeats.map(usize::from),
        timeout: arguments
            .timeout
            .map(|seconds| Duration::from_secs(seconds.into())),
        launcher: arguments.launcher,
        libraries: Libraries::Mpi
            .environment(std::env::var_os)
            .unwrap_or_default(),
        baseline: arguments.baseline,
        command: arguments.command,
        expected: arguments.expect,
        settings: arguments.flags.chosen(),
    })?;
    print(&evaluation.summary)?;
    Ok(ExitCode::from(if evaluation.interrupted {
        INTERRUPTED
    } else {
        evaluation.failed.into()
    }))
}

const REPORT_EXAMPLES: &str = "\
Examples:
  farside report farside-report/results.json
  farside report before/results.json after/results.json --out changes";

/// Draw the results of `farside eval` again, or compare two runs
#[derive(Debug, clap::Args)]
#[command(after_help = REPORT_EXAMPLES)]
pub struct ReportArguments {
    /// A results.json
    #[arg(value_name = "A.json")]
    first: PathBuf,
    /// Another, to compare with the first
    #[arg(value_name = "B.json")]
    second: Option<PathBuf>,
    /// The folder for index.html [default: farside-report, or farside-comparison for two runs]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    out: Option<PathBuf>,
}

pub fn report(arguments: ReportArguments) -> anyhow::Result<ExitCode> {
    let ReportArguments { first, second, out } = arguments;
    print(&match second {
        None => farside_eval::redraw(&first, &out.unwrap_or(REPORT_FOLDER.into()))?,
        Some(second) => farside_eval::compare(
            [&first, &second],
            &out.unwrap_or("farside-comparison".into()),
        )?,
    })?;
    Ok(ExitCode::SUCCESS)
}

/// Styles reach only a terminal, and not under `NO_COLOR`.
fn print(text: &str) -> std::io::Result<()> {
    anstream::stdout().write_all(text.as_bytes())
}
