//! Real traffic: a message between two queue pairs, and an MPI job of two ranks.

use std::process::{Command, ExitCode, Stdio};

use anyhow::ensure;
use mpi_shim::Mpi;
use settings::Settings;
use verbs::{Device, QpOptions, Rc};

use crate::flags::SettingFlags;

/// How long the job may take. A rank gives up on a peer that never answers in less.
const JOB_SECONDS: &str = "120";

/// Sends a message between two openings of the device that `settings` name.
pub fn exchange(settings: &Settings) -> anyhow::Result<()> {
    const MESSAGE: &[u8] = b"farside doctor";
    let devices = [
        Device::with_settings(settings)?,
        Device::with_settings(settings)?,
    ];
    let (mut a, mut b) = verbs::pair_between::<Rc>(&devices[0], &devices[1], QpOptions::new)?;
    b.qp.recv(0, b.pd.allocate(MESSAGE.len())?)
        .map_err(verbs::Error::from)?;
    a.qp.send(0, a.pd.allocate_from(MESSAGE)?)
        .map_err(verbs::Error::from)?;
    a.complete()?;
    let received = b.complete()?.into_buffer();
    ensure!(
        received.as_deref() == Some(MESSAGE),
        "the message arrived changed"
    );
    Ok(())
}

/// Runs a job whose two ranks reach each other through `device`, as on two hosts. They are
/// processes, since each has its own limit on locked memory.
pub fn run_job(flags: &SettingFlags, device: &str) -> anyhow::Result<()> {
    let farside = std::env::current_exe()?;
    let mut job = Command::new(&farside);
    job.args([
        "mpirun",
        "-n",
        "2",
        "--ranks-per-host",
        "1",
        "--device",
        device,
    ])
    .arg(&farside)
    .args(["doctor", "--as-rank"]);
    job.envs(flags.variables())
        .env("MPIEXEC_TIMEOUT", JOB_SECONDS)
        .env_remove("FARSIDE_STATS")
        .env_remove("FARSIDE_RECORD")
        .env_remove("FARSIDE_LOG");
    let output = job.stdin(Stdio::null()).output()?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    let mut reasons = complaints
        .lines()
        .filter(|line| !line.contains("warning: "));
    let reason = reasons.next().unwrap_or("its ranks ended without a word");
    ensure!(
        output.status.success(),
        "{}",
        reason.trim_start_matches("farside: ")
    );
    Ok(())
}

/// A rank of that job. It swaps a short message and a long one.
pub fn be_rank(settings: &Settings) -> anyhow::Result<ExitCode> {
    let mpi = Mpi::init_with(settings)?;
    let world = mpi.world();
    for len in [8, 1 << 20] {
        let sent = vec![world.rank().0 as u8; len * world.size()];
        let mut received = vec![u8::MAX; sent.len()];
        world.all_to_all(&sent, &mut received)?;
        let is_from = |(block, rank): (&[u8], u8)| block == vec![rank; len];
        ensure!(
            received.chunks(len).zip(0..).all(is_from),
            "a message arrived changed"
        );
    }
    mpi.finalize()?;
    Ok(ExitCode::SUCCESS)
}
