//! `farside run`: runs a command with Farside's libibverbs and librdmacm preloaded.

mod child;
mod reports;
mod traffic;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use self::reports::Reports;
use self::traffic::Counts;
use crate::flags::SettingFlags;
use crate::libraries::Libraries;

/// The statuses with which a shell reports a command that it could not start.
const NOT_EXECUTABLE: u8 = 126;
const NOT_FOUND: u8 = 127;

const EXAMPLES: &str = "\
Examples:
  farside run -- ibv_devinfo -v
  farside run -- ib_write_bw & sleep 1; farside run -- ib_write_bw localhost
  farside run --log info -- ./app        Explain every failed call and completion
  farside run -- make test               Every program that the command starts sees soft0
  farside run --check -- ./app           Find buffers that are reused or read too early
  farside run --require-traffic -- ./t   Fail if the test fell back to TCP";

/// Run an unmodified libibverbs or librdmacm program on soft0
///
/// The command keeps its own exit status, signals and terminal. It
/// sees soft0 and no other device, and so does every program that it starts.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// Fail if the command and its children moved nothing over soft0
    #[arg(long)]
    require_traffic: bool,
    /// When the command ends, list what each process moved over soft0
    #[arg(long)]
    show_traffic: bool,
    #[command(flatten)]
    flags: SettingFlags,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    // A bad setting is clearer here than as a program's "no devices found".
    let is_checked = arguments.flags.settings()?.check.is_on();
    let mut command = Command::new(&arguments.command[0]);
    command
        .args(&arguments.command[1..])
        .envs(arguments.flags.variables())
        .envs(Libraries::Verbs.environment(std::env::var_os)?);
    let is_counted = arguments.require_traffic || arguments.show_traffic;
    if !(is_counted || is_checked) {
        return Ok(cannot_run(command.exec(), &command));
    }

    let counts = is_counted.then(Counts::new).transpose()?;
    let reports = is_checked.then(Reports::new).transpose()?;
    command.envs(counts.iter().map(Counts::variable));
    command.envs(reports.iter().map(Reports::variable));
    let status = match child::run(&mut command) {
        Ok(status) => status,
        Err(error) => return Ok(cannot_run(error, &command)),
    };
    let traffic = counts.map(Counts::collect).transpose()?;
    let is_idle = traffic.as_ref().is_some_and(|traffic| traffic.is_empty());
    let has_reports = reports.map_or(Ok(false), Reports::collect)?;
    // The status matters more than a message that nobody reads.
    let stderr = &mut io::stderr();
    let _ = match traffic {
        _ if is_idle => writeln!(stderr, "farside: the command moved nothing over soft0"),
        Some(traffic) if arguments.show_traffic => traffic::show(&traffic, stderr),
        _ => Ok(()),
    };
    Ok(if status.success() && has_reports {
        let _ = writeln!(
            stderr,
            "farside: the checker has reported misuse by a process of the command"
        );
        ExitCode::from(checker::EXIT_STATUS)
    } else if status.success() && arguments.require_traffic && is_idle {
        ExitCode::FAILURE
    } else {
        child::imitate(status)
    })
}

fn cannot_run(error: io::Error, command: &Command) -> ExitCode {
    eprintln!(
        "farside: cannot run {}: {error}",
        command.get_program().display()
    );
    ExitCode::from(match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        _ => NOT_EXECUTABLE,
    })
}
