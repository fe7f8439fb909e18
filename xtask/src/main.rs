//! `cargo xtask`: builds, packages and checks Farside.
#![forbid(unsafe_code)]

mod bench;
mod ci;
mod dist;
mod layers;
mod packages;
mod scripts;
mod shell;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

/// The result of a task; an error is a message for whoever ran it.
type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const USAGE: &str = "\
usage: cargo xtask ci [STEP...]      install what is missing and run every check, or some
       cargo xtask dist [OPTION...]  build target/dist, and its tarball and .deb in target/packages
           --debug                   use unoptimised builds, and pack nothing
           --only verbs|mpi          build the command and one C face, and pack nothing
       cargo xtask bench [WORD...]   compare speed with other MPI libraries; see bench --help
       cargo xtask vm -- COMMAND...  run a command in a guest that has rxe0 and siw0";

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        ["bench", ref words @ ..] => bench::run(words),
        ["ci", ref steps @ ..] => ci::run(steps),
        ["dist", ref options @ ..] => dist::run(options),
        ["vm", "--", ref command @ ..] | ["vm", ref command @ ..] => vm(command),
        ["help" | "--help" | "-h"] => {
            println!("{USAGE}\n\nThe steps of ci: {}", ci::step_names());
            Ok(())
        }
        _ => Err(format!("expected a task\n{USAGE}").into()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Becomes `tools/rxe-vm`, so that the command's status is this process's.
fn vm(command: &[&str]) -> Result {
    packages::install(packages::GUEST)?;
    let tool = shell::root().join("tools/rxe-vm");
    Err(Command::new(tool).args(command).exec().into())
}
