//! Chooses the mappings and sizes of each path from what it can do. Every rank works out the same
//! plan, or the same error.

use settings::{Eager, Progress, Registration, Rendezvous, Rma, Settings};
use verbs::Capability;

use super::laps::Laps;
use super::sizes::{DATAGRAM_OVERHEAD, Demand, KIB, Sizes};
use crate::base::{Failure, Result};
use crate::path::{ByLocality, Hosts, Locality, PathAttributes, QueueSizes};

const MAX_EAGER_LIMIT: usize = 16 << 20;
const SEGMENT_SIZES: std::ops::RangeInclusive<usize> = 256..=1 << 30;
/// The least payload that a packet must hold: an offer with an active message's header.
const MIN_PACKET: usize = 384;

/// What the settings came to. Two jobs of one size on the same devices whose mappings are equal
/// move their data alike. In a job that spans hosts, the schemes and sizes are those between hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// How small messages travel; never `Auto`, like the next two.
    pub eager: Eager,
    /// How large messages travel.
    pub rendezvous: Rendezvous,
    /// How one-sided operations travel. It is `Shared` only if some ranks can map windows.
    pub rma: Rma,
    /// When progress is made.
    pub progress: Progress,
    /// How long this rank keeps registrations. It is `Auto` only on a device that pins pages.
    pub registration: Registration,
    /// How small and large messages travel within a host, if others go between hosts.
    pub within_host: Option<(Eager, Rendezvous)>,
    /// The largest message that is sent without a rendezvous.
    pub eager_limit: usize,
    /// The bytes in each segment of a large message.
    pub segment_size: usize,
    /// How many of the last ranks are hidden servers; 0 unless `rma` is `Server`.
    pub servers: usize,
}

/// How messages travel on one path.
#[derive(Clone, Copy, Debug)]
pub struct Scheme {
    pub eager: Eager,
    pub rendezvous: Rendezvous,
    pub eager_limit: usize,
    /// Above this length, the receiver READs a message from allocated memory even below the eager
    /// limit, as it is then copied once and not twice.
    pub reads_allocations_above: usize,
    pub segment_size: usize,
    /// The most payload in a packet,
    pub packet: usize,
    /// and in the first of several. A ring's reader can copy nothing until that is there.
    pub first_piece: usize,
    /// What may be outstanding to one peer: bytes of a ring, or else packets.
    pub window: usize,
    pub laps: Laps,
    pub queues: QueueSizes,
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub mapping: Mapping,
    pub schemes: ByLocality<Scheme>,
    /// The most that a rank pins for its packets and queues.
    pub pinned: usize,
}

impl Plan {
    pub fn choose(
        settings: &Settings,
        hosts: &Hosts,
        paths: &ByLocality<PathAttributes>,
    ) -> Result<Self> {
        let pins = |&path: &Locality| hosts.uses(path) && paths[path].pins();
        let pinning = Locality::ALL.into_iter().filter(pins).count();
        let has_verbs = !matches!(settings.rendezvous, Rendezvous::Auto | Rendezvous::Copy)
            || !matches!(settings.rma, Rma::Auto | Rma::Message);
        let choose = |path: Locality, always_connects| {
            let demand = Demand {
                path: &paths[path],
                ranks: hosts.ranks_on(path),
                ranks_per_host: hosts.fullest,
                memlock: paths[path].limits.memlock / pinning.max(1),
                always_connects,
                has_thread: settings.progress != Progress::Poll,
            };
            let scheme = Scheme::choose(settings, &demand)?;
            Ok::<_, Failure>((scheme, demand.pinned(&scheme.queues)))
        };
        let (widest, mut pinned) = choose(hosts.widest(), has_verbs)?;
        let mut schemes = ByLocality([widest; 2]);
        let mut within_host = None;
        if Locality::ALL.into_iter().all(|path| hosts.uses(path)) {
            let always_connects = has_verbs || widest.eager != Eager::Datagram;
            let (within, more) = choose(Locality::WithinHost, always_connects)?;
            (schemes.0[Locality::WithinHost as usize], pinned) = (within, pinned + more);
            within_host = Some((within.eager, within.rendezvous));
        }
        let can_map = hosts.uses(Locality::WithinHost) && paths[Locality::WithinHost].direct;
        let rma = match settings.rma {
            Rma::Auto if widest.eager == Eager::Datagram => Rma::Message,
            Rma::Auto | Rma::Shared if can_map => Rma::Shared,
            Rma::Auto | Rma::Shared => Rma::Native,
            chosen => chosen,
        };
        let (ranks, servers) = match rma {
            Rma::Server => (hosts.ranks(), settings.servers.unwrap_or(1)),
            _ => (hosts.ranks(), 0),
        };
        if rma == Rma::Server && !(1..ranks).contains(&servers) {
            return refuse(format!(
                "FARSIDE_RMA=server needs at least 1 server and 1 other process, but \
                 FARSIDE_SERVERS is {servers} in a job of {ranks}; farside mpirun adds the servers"
            ));
        }
        let mapping = Mapping {
            eager: widest.eager,
            rendezvous: widest.rendezvous,
            rma,
            progress: settings.progress,
            registration: match settings.registration {
                Registration::Auto if pinning == 0 => Registration::Each,
                chosen => chosen,
            },
            within_host,
            eager_limit: widest.eager_limit,
            segment_size: widest.segment_size,
            servers,
        };
        Ok(Self {
            mapping,
            schemes,
            pinned,
        })
    }

    /// Whether any mapping needs a connected queue pair.
    pub fn connects(&self) -> bool {
        let connects = |scheme: &Scheme| scheme.queues.connections > 0;
        self.schemes.0.iter().any(connects)
    }
}

impl Scheme {
    fn choose(settings: &Settings, demand: &Demand<'_>) -> Result<Self> {
        let (path, ranks) = (demand.path, demand.ranks);
        let Sizes {
            eager,
            packet,
            window,
            eager_limit,
            queues,
        } = (demand.fit(&eager_choices(settings, path, ranks)?)).or_else(refuse)?;
        let rendezvous = match settings.rendezvous {
            Rendezvous::Auto if eager == Eager::Datagram => Rendezvous::Copy,
            Rendezvous::Auto => Rendezvous::Read,
            chosen => chosen,
        };
        let (short, long_message) = match (eager, ranks) {
            (Eager::Write, ..=4) if path.direct => (256 * KIB, 2 * KIB),
            // The kernel's code and buffers need the cache too.
            (Eager::Write, ..=4) if path.needs_cpu => (512 * KIB, 512 * KIB),
            _ => (window, 0),
        };
        let asked_limit = within(
            "FARSIDE_EAGER_LIMIT",
            settings.eager_limit,
            0..=MAX_EAGER_LIMIT,
        )?;
        let asked_segment = within("FARSIDE_SEGMENT_SIZE", settings.segment_size, SEGMENT_SIZES)?;
        let largest_segment = match rendezvous {
            Rendezvous::Copy => packet,
            _ => path.largest_request,
        };
        let has_direct_rings = eager == Eager::Write && path.direct;
        Ok(Self {
            eager,
            rendezvous,
            eager_limit: asked_limit.unwrap_or(eager_limit),
            reads_allocations_above: match (rendezvous, asked_limit) {
                (Rendezvous::Read, None) if path.direct => packet.max(32 * KIB),
                _ => usize::MAX,
            },
            segment_size: largest_segment.min(asked_segment.unwrap_or(*SEGMENT_SIZES.end())),
            packet,
            first_piece: packet >> u8::from(has_direct_rings),
            window,
            laps: Laps {
                short: short.min(window) as u32,
                full: window as u32,
                long_message: long_message as u32,
            },
            queues,
        })
    }
}

/// The eager mappings that may serve a path that joins up to `ranks` ranks, the favourite first.
fn eager_choices(settings: &Settings, path: &PathAttributes, ranks: usize) -> Result<Vec<Eager>> {
    let lacks = |eager| {
        let needs: &[_] = match eager {
            Eager::Write => &[Capability::WriteInOrder, Capability::RnrRetry],
            Eager::Datagram => &[Capability::Ud],
            _ => &[],
        };
        needs.iter().find(|&&need| !path.supports(need))
    };
    // Polling costs a look at every peer's ring, and a sleeper gains nothing from one.
    let most_rings = match (path.direct, path.needs_cpu) {
        _ if settings.progress == Progress::Thread || lacks(Eager::Write).is_some() => 0,
        (true, _) => 128,
        (_, true) => 4,
        _ => 32,
    };
    let has_mtu = path.mtu >= MIN_PACKET + DATAGRAM_OVERHEAD;
    let is_automatic = |eager: &Eager| match eager {
        Eager::Write => ranks <= most_rings,
        Eager::Datagram => has_mtu && lacks(Eager::Datagram).is_none(),
        _ => true,
    };
    match (settings.eager, lacks(settings.eager)) {
        (Eager::Auto, _) => {
            let all = [Eager::Write, Eager::Send, Eager::Datagram];
            Ok(all.into_iter().filter(is_automatic).collect())
        }
        (Eager::Datagram, None) if !has_mtu => {
            refuse("FARSIDE_EAGER=datagram needs an MTU of at least 512 bytes".into())
        }
        (eager, None) => Ok(vec![eager]),
        (eager, Some(need)) => refuse(format!(
            "FARSIDE_EAGER={eager} needs {need}, which not every rank's device supports"
        )),
    }
}

fn within(
    variable: &str,
    value: Option<usize>,
    range: std::ops::RangeInclusive<usize>,
) -> Result<Option<usize>> {
    match value {
        Some(value) if !range.contains(&value) => refuse(format!(
            "{variable} cannot be {value}: expected {} to {}",
            range.start(),
            range.end()
        )),
        _ => Ok(value),
    }
}

fn refuse<T>(reason: String) -> Result<T> {
    Err(Failure::Startup(reason))
}
