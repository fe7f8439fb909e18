//! What a job would take of this host's card, worked out without starting it.

use std::num::NonZeroU32;

use settings::Settings;

use crate::base::{Result, WorldRank};
use crate::mapping::{Mapping, Plan};
use crate::path::{ByLocality, Devices, Hosts, Monitor};
use crate::pmi::{InMemory, Launcher};

/// The most that a job takes, once every rank has called every other.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Forecast {
    /// The mappings that it would use.
    pub mapping: Mapping,
    /// Whether its connections would share their receives.
    pub shares_receives: bool,
    /// The most payload in a packet.
    pub packet: usize,
    /// The queue pairs that a host needs for that.
    pub queue_pairs: usize,
    /// Those that its card has. If they are fewer, the job runs only while its ranks call few peers.
    pub max_qp: usize,
    /// The most that each rank pins for its packets and queues.
    pub pinned_bytes: usize,
}

/// Plans a job of `ranks`, on hosts that all have the device that `settings` choose here.
pub fn forecast(settings: &Settings, ranks: usize, ranks_per_host: NonZeroU32) -> Result<Forecast> {
    let hosts = Hosts::new(WorldRank(0), &vec![0; ranks.max(1)], Some(ranks_per_host));
    let alone = Launcher::new(Box::new(InMemory::alone()));
    let surveys = Devices::open(settings, &hosts, 0, &alone)?.survey(&hosts)?;
    let paths = ByLocality::from_fn(|path| surveys[path].attributes());
    let (plan, widest) = (Plan::choose(settings, &hosts, &paths)?, hosts.widest());
    let (scheme, queues) = (plan.schemes[widest], plan.schemes[widest].queues);
    let peers = match hosts.ranks() - hosts.fullest {
        0 => hosts.ranks() - 1,
        strangers => strangers,
    };
    let each = peers * usize::from(queues.connections > 0) + queues.datagram_receives.min(1);
    Ok(Forecast {
        mapping: plan.mapping,
        shares_receives: queues.shared_receives > 0,
        packet: scheme.packet,
        queue_pairs: hosts.fullest * each,
        max_qp: paths[widest].limits.max_qp,
        pinned_bytes: plan.pinned,
    })
}

/// Fails, with the reason, if this process cannot learn of unmapped memory and so keeps no registration.
pub fn check_monitor() -> std::result::Result<(), String> {
    Monitor::get().map(drop)
}
