//! The `farside` command: its arguments, and the choice of subcommand.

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

use clap::{Parser, Subcommand};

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
    Mpirun(mpirun::Arguments),
    Eval(eval::Arguments),
    Report(eval::ReportArguments),
    Completions(completions::Arguments),
    #[command(name = farside_eval::RANK_SUBCOMMAND, hide = true)]
    EvalRank {
        order: String,
    },
}

fn main() -> ExitCode {
    let outcome = match parse(std::env::args_os().collect()).command {
        Command::Devices(arguments) => devices::main(arguments),
        Command::Doctor(arguments) => doctor::main(arguments),
        Command::Run(arguments) => run::main(arguments),
        Command::Mpirun(arguments) => mpirun::main(arguments),
        Command::Eval(arguments) => eval::main(arguments),
        Command::Report(arguments) => eval::report(arguments),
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

/// Parses the command line, with the two spellings that MPI users expect: the executable may be
/// called `mpiexec` or `mpirun`, and `-np` means `-n`.
fn parse(mut words: Vec<OsString>) -> Farside {
    let called = words.first().and_then(|word| Path::new(word).file_name());
    if called.is_some_and(|name| name == "mpiexec" || name == "mpirun") {
        words.insert(1, "mpirun".into());
    }
    // Our own `-np` never parses, so one in a line that does parse belongs to the user's program.
    Farside::try_parse_from(&words).unwrap_or_else(|_| {
        if let Some(word) = words.iter_mut().find(|word| *word == "-np") {
            *word = "-n".into();
        }
        Farside::parse_from(words)
    })
}
