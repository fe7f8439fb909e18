//! Starts and ends the record that a rank leaves under `FARSIDE_RECORD`.

use record::{Header, Recorder};
use settings::{Eager, Progress, Settings};

use super::policy::{Policy, SPIN};
use crate::base::{Failure, Result};
use crate::mapping::{Mapping, nudge};
use crate::path::Hosts;

/// A recorder for this rank of `job`, which is off unless the settings name a folder.
pub fn start(
    settings: &Settings,
    (job, hosts): (u64, &Hosts),
    mapping: Mapping,
    is_crowded: bool,
    is_slow: bool,
) -> Result<Recorder> {
    let Some(folder) = &settings.record else {
        return Ok(Recorder::default());
    };
    // A replay gives every rank a core.
    let policy = Policy::new(mapping.progress, false, is_slow);
    let header = Header {
        job,
        rank: hosts.rank.0,
        ranks: hosts.ranks() as u32,
        host: hosts.host_of(hosts.rank),
        is_crowded,
        progress: match mapping.progress {
            Progress::Poll => record::Progress::Poll,
            Progress::Thread => record::Progress::Thread,
            _ => record::Progress::Hybrid {
                nudge_after: policy.nudge_after.as_nanos() as u64,
                patience: nudge::PATIENCE.as_nanos() as u64,
                lately: nudge::LATELY.as_nanos() as u64,
                spin: SPIN.as_nanos() as u64,
            },
        },
        packet_verb: match mapping.eager {
            Eager::Write => record::Verb::Write,
            Eager::Datagram => record::Verb::Datagram,
            _ => record::Verb::Send,
        },
    };
    Recorder::create(folder, &header).map_err(|error| {
        let folder = folder.display();
        Failure::Startup(format!("cannot write to FARSIDE_RECORD, {folder}: {error}"))
    })
}

/// The program's own work is done by now, so a failure here does not fail it.
pub fn finish(recorder: Recorder) {
    if let Err(error) = recorder.finish() {
        eprintln!("farside: warning: this rank's record is cut short: {error}");
    }
}
