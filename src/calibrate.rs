//! `farside calibrate`: starts two ranks that measure the fabric, and keeps the card file that they print.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use farside_eval::calibration;
use serde::{Deserialize, Serialize};
use settings::Settings;

use crate::devices::card_file;
use crate::eval::INTERRUPTED;
use crate::flags::SettingFlags;

/// The hidden subcommand that calls [`rank`].
pub const RANK_SUBCOMMAND: &str = "calibrate-rank";
/// What tells the result from whatever else the ranks and their launcher print.
const MARK: &str = "farside-calibrate: ";

const EXAMPLES: &str = "\
Examples:
  farside calibrate --launcher 'mpiexec.hydra -hosts node1,node2' --out our-card.toml
  farside calibrate --link tcp --out tcp.toml
  farside calibrate --faults delay=20us,rate=10Gbit --out slow.toml
  farside eval --card our-card.toml -- ./app";

/// Measure a fabric, in under a minute, and write its card file for --card
///
/// Two ranks time each verb on the device that MPI would use between hosts. Run it on idle machines.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The card file to write. One that exists is replaced only if the measurement succeeds
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    out: PathBuf,
    /// Start the ranks with this PMI-1 launcher, to which `-n 2 PROGRAM` is added
    #[arg(long, value_name = "LAUNCHER")]
    launcher: Option<String>,
    /// Take one round of trials and not 15, for rougher figures
    #[arg(long)]
    quick: bool,
    #[command(flatten)]
    flags: SettingFlags,
}

/// What rank 0 prints.
#[derive(Serialize, Deserialize)]
struct Measured {
    file: String,
    summary: String,
}

pub fn main(arguments: Arguments) -> Result<ExitCode> {
    arguments.flags.settings()?;
    let out = &arguments.out;
    let cannot_write = || format!("cannot write {}", out.display());
    // A file that cannot be written should not be found out after the measurement.
    draft_beside(out).with_context(cannot_write)?;
    let Some(Measured { file, summary }) = measure(&arguments).context("no file was changed")?
    else {
        return Ok(ExitCode::from(INTERRUPTED));
    };
    let write = || -> Result<()> {
        let (mut draft, target) = draft_beside(out)?;
        draft.write_all(file.as_bytes())?;
        draft.as_file().sync_all()?;
        draft.persist(target)?;
        Ok(())
    };
    write().with_context(cannot_write)?;
    writeln!(std::io::stdout(), "{summary}Wrote {}", out.display())?;
    Ok(ExitCode::SUCCESS)
}

/// A temporary file that can replace `out` whole, and the path that it replaces: a link's target.
fn draft_beside(out: &Path) -> Result<(tempfile::NamedTempFile, PathBuf)> {
    let target = out.canonicalize().or_else(|_| std::path::absolute(out))?;
    ensure!(
        target.is_file() || !target.exists(),
        "it is not a regular file"
    );
    let folder = target.parent().context("it is not a file")?;
    let draft = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
    Ok((draft, target))
}

/// Gives `None` if the user interrupts it.
fn measure(arguments: &Arguments) -> Result<Option<Measured>> {
    let key = std::env::var("FARSIDE_KEY").or_else(|_| crate::mpirun::random_key())?;
    let output = calibration::launch(arguments.launcher.as_deref(), |command| {
        command.arg(RANK_SUBCOMMAND);
        command.args(arguments.quick.then_some("--quick"));
        command.envs(arguments.flags.variables().chain([("FARSIDE_KEY", &*key)]));
        // These are about a program's own use of MPI, and the first would add servers to the job.
        for unused in ["FARSIDE_RMA", "FARSIDE_STATS", "FARSIDE_RECORD"] {
            command.env_remove(unused);
        }
    })?;
    let read = |output: String| {
        let line = output.lines().find_map(|line| line.split_once(MARK));
        let (_, json) = line.context("the ranks printed no result")?;
        Ok(serde_json::from_str(json)?)
    };
    output.map(read).transpose()
}

/// Runs one of the two ranks.
pub fn rank(quick: bool) -> Result<()> {
    let Some(calibration) = calibration::run_rank(quick)? else {
        return Ok(());
    };
    let (mut card, notes) = card_file::describe(&calibration.device)?;
    card.features.direct &= calibration.is_one_host;
    card.description = description(&calibration.device, &Settings::from_env()?);
    let mut comments = String::from(
        "# Written by `farside calibrate`, from the device's attributes and from timing two ranks.\n",
    );
    for caution in &calibration.cautions {
        writeln!(comments, "# {caution}")?;
    }
    let summary = format!("{}\n{}", card.description, calibration.summary());
    card.costs = Some(calibration.costs);
    let file = card_file::text(&(comments + &notes), &card);
    println!(
        "{MARK}{}",
        serde_json::to_string(&Measured { file, summary })?
    );
    Ok(())
}

fn description(device: &verbs::Device, settings: &Settings) -> String {
    let mut text = format!("Measured on {}", device.name());
    if device.is_software() {
        text += &format!(", link {}", settings.link);
        let faults = std::env::var("FARSIDE_FAULTS")
            .ok()
            .filter(|_| settings.faults.is_some());
        text.extend(faults.map(|it| format!(", faults {it}")));
        text.extend(settings.card.iter().map(|it| format!(", acting as {it}")));
    }
    text
}
