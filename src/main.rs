//! The `farside` command: its arguments, and the choice of subcommand.

mod calibrate;
mod completions;
mod devices;
mod doctor;
mod eval;
mod flags;
mod libraries;
mod mpirun;
mod run;

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

/// The status with which clap refuses a command line.
const USAGE_ERROR: i32 = 2;

const EXAMPLES: &str = "\
Examples:
  farside devices                    List the RDMA devices
  farside run -- ibv_rc_pingpong     Run a libibverbs program on soft0
  farside mpirun -n 4 ./app          Run four ranks of an MPI program
  farside eval --quick               Compare the ways of mapping MPI onto RDMA

`farside help COMMAND` has more.";

/// Write, test and measure RDMA and MPI programs on any Linux machine
#[derive(Debug, Parser)]
#[command(
    name = "farside",
    bin_name = "farside",
    version,
    propagate_version = true
)]
#[command(after_help = EXAMPLES, max_term_width = 100)]
struct Farside {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    Devices(devices::Arguments),
    Doctor(doctor::Arguments),
    Run(run::Arguments),
    Mpirun(Box<mpirun::Arguments>),
    Eval(eval::Arguments),
    Report(eval::ReportArguments),
    Calibrate(calibrate::Arguments),
    Completions(completions::Arguments),
    #[command(name = farside_eval::RANK_SUBCOMMAND, hide = true)]
    EvalRank {
        order: String,
    },
    #[command(name = calibrate::RANK_SUBCOMMAND, hide = true)]
    CalibrateRank {
        #[arg(long)]
        quick: bool,
    },
}

fn main() -> ExitCode {
    let outcome = match parse(std::env::args_os().collect()) {
        Command::Devices(arguments) => devices::main(arguments),
        Command::Doctor(arguments) => doctor::main(arguments),
        Command::Run(arguments) => run::main(arguments),
        Command::Mpirun(arguments) => mpirun::main(&arguments),
        Command::Eval(arguments) => eval::main(arguments),
        Command::Report(arguments) => eval::report(arguments),
        Command::Calibrate(arguments) => calibrate::main(arguments),
        Command::CalibrateRank { quick } => calibrate::rank(quick).map(|()| ExitCode::SUCCESS),
        Command::Completions(arguments) => completions::main(arguments),
        Command::EvalRank { order } => farside_eval::run_rank(&order).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wants.
        let kind = error.downcast_ref().map(std::io::Error::kind);
        if kind == Some(std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("farside: {error:#}");
        ExitCode::FAILURE
    })
}

/// Parses the command line. The launcher has a syntax of its own, and may be called `mpiexec` or
/// `mpirun`.
fn parse(mut words: Vec<OsString>) -> Command {
    let called = words.first().and_then(|word| Path::new(word).file_name());
    if called.is_some_and(|name| name == "mpiexec" || name == "mpirun") {
        words.insert(1, "mpirun".into());
    }
    let mut parser = Farside::command();
    parser.build();
    match parser.find_subcommand("mpirun") {
        Some(launcher) if words.get(1).is_some_and(|word| word == "mpirun") => {
            let arguments = mpirun::parse(launcher, &words[2..]).unwrap_or_else(|error| {
                eprintln!("farside: {error:#}");
                std::process::exit(USAGE_ERROR)
            });
            Command::Mpirun(Box::new(arguments))
        }
        _ => Farside::parse_from(words).command,
    }
}
