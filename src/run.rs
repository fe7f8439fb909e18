//! `farside run`: becomes a command that finds Farside's libibverbs and librdmacm first.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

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
  farside run -- make test               Every program that the command starts sees soft0";

/// Run an unmodified libibverbs or librdmacm program on soft0
///
/// The command replaces this process, so it keeps its own exit status, signals and terminal. It
/// sees soft0 and no other device, and so does every program that it starts.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    #[arg(value_hint = clap::ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    #[command(flatten)]
    flags: SettingFlags,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    // A bad setting is clearer here than as a program's "no devices found".
    arguments.flags.settings()?;
    let program = &arguments.command[0];
    let error = Command::new(program)
        .args(&arguments.command[1..])
        .envs(arguments.flags.variables())
        .env(
            "LD_LIBRARY_PATH",
            Libraries::Verbs.search_path(std::env::var_os("LD_LIBRARY_PATH"))?,
        )
        .exec();
    eprintln!("farside: cannot run {}: {error}", program.display());
    Ok(ExitCode::from(match error.kind() {
        ErrorKind::NotFound => NOT_FOUND,
        _ => NOT_EXECUTABLE,
    }))
}
