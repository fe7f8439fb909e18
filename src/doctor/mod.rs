//! `farside doctor`: tries what this machine allows, and says how to mend what it lacks.

mod cards;
mod report;
mod scale;
mod software;
mod trials;

use std::io::Write;
use std::process::ExitCode;

use settings::Settings;
use verbs::Device;

use self::report::{Report, Verdict};
use crate::flags::SettingFlags;
use crate::libraries::Libraries;

const EXAMPLES: &str = "\
Examples:
  farside doctor
  farside doctor --link tcp --addr eth0    Check the settings for a job on several hosts
  farside doctor --card e810-iwarp         See what a card that is not here would need
  farside doctor --hosts 64                Check that a job of that size fits the card
  srun --mpi=pmi2 -N 2 farside doctor      Check a cluster's hosts, under a job's own limits";

/// Check what this machine allows, which paths will be used, and how to mend what is missing
///
/// It sends a message over each of soft0's links and on each card, and runs a small MPI job on
/// each card. The status is 1 if something that the settings ask for does not work.
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Check that a job on this many hosts fits the card, with --ranks-per-host ranks on each, or
    /// else one for each core. Without it, 16 hosts are considered, and a misfit is only a note
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(2..=1 << 16))]
    hosts: Option<u32>,
    /// Be a rank of the job that tries a card
    #[arg(long, hide = true)]
    as_rank: bool,
    #[command(flatten)]
    flags: SettingFlags,
}

pub fn main(arguments: Arguments) -> anyhow::Result<ExitCode> {
    let settings = arguments.flags.settings()?;
    if arguments.as_rank {
        return trials::be_rank(&settings);
    }
    let mut report = Report::default();
    software::check(&mut report, &settings);
    cards::check(&mut report, &settings, &arguments.flags, arguments.hosts);
    check_programs(&mut report, &settings);
    std::io::stdout().write_all(report.text.as_bytes())?;
    Ok(ExitCode::from(u8::from(report.has_failure)))
}

fn check_programs(report: &mut Report, settings: &Settings) {
    report.heading("Programs");
    let device = Device::with_settings(settings).map_err(anyhow::Error::from);
    let finding = device.map(|device| format!("Rust and MPI programs use {}", device.name()));
    report.trial("device", true, finding);
    check_launcher(report);
    for (subject, libraries) in [
        ("farside run", Libraries::Verbs),
        ("libmpi", Libraries::Mpi),
    ] {
        let folder = libraries.folder();
        report.trial(
            subject,
            false,
            folder.map(|path| path.display().to_string()),
        );
    }
}

fn check_launcher(report: &mut Report) {
    let is_set = |name| std::env::var_os(name).is_some();
    if is_set("PMI_FD") {
        report.add(Verdict::Ok, "launcher", "speaks PMI-1");
    } else if let Err(failure) = mpi_shim::pmi::from_env() {
        report.add(Verdict::Failure, "launcher", failure);
    } else if is_set("SLURM_JOB_ID")
        && !std::env::var("SLURM_MPI_TYPE").is_ok_and(|it| it == "pmi2")
    {
        report.add(
            Verdict::Note,
            "launcher",
            "under Slurm, start MPI jobs with `srun --mpi=pmi2`",
        );
    }
}
