//! Starts the two ranks, and ends them if they take too long.

use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::launch::command_line;
use crate::supervisor::{Ending, Supervisor};

/// How long the launcher may take: a little more than the ranks.
const LIMIT: Duration = super::LIMIT.saturating_add(Duration::from_secs(5));

/// Runs this executable as two ranks, with the arguments and variables that `prepare` adds. Returns
/// their output, or `None` if the user interrupted them.
pub fn launch(
    launcher: Option<&str>,
    prepare: impl FnOnce(&mut Command),
) -> Result<Option<String>> {
    let farside = std::env::current_exe()?;
    let mut command = launcher.map_or_else(|| Ok(Command::new(&farside)), command_line)?;
    command.args(launcher.is_none().then_some("mpirun"));
    prepare(command.args(["-n", "2"]).arg(farside));

    let name = command.get_program().to_owned();
    let finished = Supervisor::new()?.run(command, LIMIT);
    let finished = finished.with_context(|| format!("cannot run {name:?}"))?;
    eprint!("{}", finished.stderr);
    match finished.ending {
        Ending::Interrupted => Ok(None),
        Ending::TimedOut => bail!(
            "the ranks had not finished after {LIMIT:?}: the launcher or the fabric is stuck, or too slow to measure"
        ),
        Ending::Exited(status) if !status.success() => bail!("the ranks failed ({status})"),
        Ending::Exited(_) => Ok(Some(finished.stdout)),
    }
}
