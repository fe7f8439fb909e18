//! Runs other programs from the root of the repository.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::Result;

/// The root of the repository.
pub fn root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is a folder of the repository")
}

/// `program`, to be run in [`root`].
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command.current_dir(root());
    command
}

/// The cargo that built this program, with `arguments` split at spaces.
pub fn cargo(arguments: &str) -> Command {
    let mut cargo = command(env!("CARGO"));
    cargo.args(arguments.split_whitespace());
    // `cargo run` describes xtask in these, and build scripts that watch them would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Whether this process runs as root.
pub fn is_root() -> Result<bool> {
    Ok(command("id").arg("-u").read()?.trim() == "0")
}

/// Runs a [`Command`]; any status but 0 is an error that shows the command.
pub trait Run {
    /// Lets the output through.
    fn run(&mut self) -> Result;
    /// Returns the standard output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.map_err(|error| format!("cannot start {self:?}: {error}"))?;
        if !output.status.success() {
            return Err(format!("{self:?} failed ({})", output.status).into());
        }
        Ok(String::from_utf8(output.stdout)?)
    }
}
