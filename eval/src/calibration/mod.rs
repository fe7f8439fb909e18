//! Measures what a fabric's verbs cost, between two ranks, for `farside calibrate`.
//!
//! MPI chooses the device and introduces the ranks, and only its first contact is timed. Rank 1 is
//! the `responder`, which does as it is told. Rank 0 runs the `trials` in the order of the
//! `schedule`, and `fit` turns their samples into a card's costs.

mod connect;
mod endpoint;
mod fit;
mod launch;
mod responder;
mod samples;
mod schedule;
mod summary;
mod trials;

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cards::Costs;
use mpi_shim::{Mpi, Rank};
use settings::{Progress, Settings};
use verbs::Device;

pub use self::launch::launch;
use self::trials::Leader;

/// The ranks give up after this long, which leaves their launcher time to end within a minute.
const LIMIT: Duration = Duration::from_secs(50);

/// What rank 0 has found.
pub struct Calibration {
    /// The device that was measured.
    pub device: Device,
    /// Whether the other rank was on the same machine.
    pub is_one_host: bool,
    /// What its operations cost.
    pub costs: Costs,
    /// What a reader must know before trusting them.
    pub cautions: Vec<&'static str>,
}

/// Runs one rank of a job of two. Only rank 0 returns anything. A `quick` one takes a single round.
pub fn run_rank(quick: bool) -> Result<Option<Calibration>> {
    let start = Instant::now();
    let mut settings = Settings::from_env()?;
    // Ranks of one host would use shared memory and not the card, and a progress thread takes a core.
    (settings.ranks_per_host, settings.progress) = (Some(NonZeroU32::MIN), Progress::Poll);
    let mpi = Mpi::init_with(&settings)?;
    let world = mpi.world();
    ensure!(
        world.size() == 2,
        "this rank's job has {} ranks, not 2; does the launcher serve PMI-1?",
        world.size()
    );
    let first_contact = connect::time_first_contact(&world)?;
    // An opening of its own, whose queues MPI neither polls nor arms.
    let mut settings = settings.with_device(world.device_name().into());
    let address = || Some(world.device_address()?.to_string());
    if world.device_name() == "soft0" {
        settings.addr = settings.addr.or_else(address);
    }
    let device = Device::with_settings(&settings)?;
    let host = nix::sys::utsname::uname()?;
    let host = host.nodename().as_encoded_bytes();
    let is_one_host = connect::swap(&world, host)? == host;

    let mut endpoint = connect::endpoint(&world, &device, start + LIMIT)?;
    let samples = if world.rank() == Rank(0) {
        Some(schedule::run(Leader::new(&mut endpoint), start, quick)?)
    } else {
        responder::serve(&mut endpoint)?;
        None
    };
    mpi.finalize()?;
    Ok(samples.map(|samples| {
        let costs = fit::costs(&samples, first_contact);
        let mut assumed = costs.range.iter().map(|range| &range.assumed);
        let cautions = [
            (
                !costs.assumed.is_empty() || assumed.any(|names| !names.is_empty()),
                "The fabric was too slow or lossy for some trials. The lists called `assumed` name their figures.",
            ),
            (
                is_one_host && !device.is_software(),
                "Both ranks ran on one host, so no cable or switch was measured. --launcher reaches two.",
            ),
            (
                samples.is_noisy(),
                "The machine was busy, so these times may be those of its scheduler.",
            ),
            (
                cfg!(debug_assertions),
                "Farside was built without --release, so the times mean little.",
            ),
        ];
        let applying = cautions.into_iter().filter(|(applies, _)| *applies);
        Calibration {
            costs,
            cautions: applying.map(|(_, text)| text).collect(),
            device,
            is_one_host,
        }
    }))
}
