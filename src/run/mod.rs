//! `farside run`: runs a command with Farside's libibverbs and librdmacm preloaded.

mod child;
mod traffic;

use std::ffi::OsString;
use std::io::{self, ErrorKind, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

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
    arguments.flags.settings()?;
    let mut command = Command::new(&arguments.command[0]);
    command
        .args(&arguments.command[1..])
        .envs(arguments.flags.variables())
        .envs(Libraries::Verbs.environment(std::env::var_os)?);
    if !(arguments.require_traffic || arguments.show_traffic) {
        return Ok(cannot_run(command.exec(), &command));
    }

    let counts = Counts::new()?;
    let status = match child::run(command.envs([counts.variable()])) {
        Ok(status) => status,
        Err(error) => return Ok(cannot_run(error, &command)),
    };
    let (report, stderr) = (counts.collect()?, &mut io::stderr());
    // The status matters more than a message that nobody reads.
    let _ = match report.is_empty() {
        true => writeln!(stderr, "farside: the command moved nothing over soft0"),
        false if arguments.show_traffic => traffic::show(&report, stderr),
        false => Ok(()),
    };
    Ok(
        match status.success() && arguments.require_traffic && report.is_empty() {
            true => ExitCode::FAILURE,
            false => child::imitate(status),
        },
    )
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
