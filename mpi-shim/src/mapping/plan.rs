//! Chooses the mappings and sizes of each path from what it can do. Every rank works out the same
//! plan, or the same error.

use bytemuck::{Pod, Zeroable};
use settings::{Eager, Progress, Rendezvous, Rma, Settings};
use verbs::Capability;

use super::laps::Laps;
use crate::base::{Failure, Result};
use crate::path::{ByLocality, Hosts, Locality, PathAttributes, QueueSizes};

const KIB: usize = 1 << 10;
const MAX_EAGER_LIMIT: usize = 16 << 20;
const SEGMENT_SIZES: std::ops::RangeInclusive<usize> = 256..=1 << 30;
/// The least payload that a packet must hold: an offer with an active message's header.
const MIN_PACKET: usize = 384;
/// The bytes of each datagram that are not payload.
pub const DATAGRAM_OVERHEAD: usize = 40;
/// Under `write`, the receives for the SENDs that wake a sleeper.
pub const WAKES: usize = 8;
/// Under `send`, the buffers beyond the window: four that wait to be posted again together, the one
/// being read, and three for packets that take no credit. Each of those reports over half a window
/// or is a connection's first.
pub const SPARE_RECEIVES: usize = 8;

/// The mappings in use, which all ranks share. None is `Auto`. In a job that spans hosts they are
/// those between hosts; within a host, `auto` may have picked others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// How small messages travel.
    pub eager: Eager,
    /// How large messages travel.
    pub rendezvous: Rendezvous,
    /// How one-sided operations travel.
    pub rma: Rma,
    /// When progress is made.
    pub progress: Progress,
    /// The largest message that is sent without a rendezvous.
    pub eager_limit: usize,
    /// The bytes in each segment of a large message.
    pub segment_size: usize,
    /// How many of the last ranks are hidden servers; 0 unless `rma` is `Server`.
    pub servers: usize,
}

/// The settings that every rank must agree on, as plain bytes.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(transparent)]
pub struct Wishes([u64; SHARED.len()]);

/// A variable, its value as a number, and the spelling of such a number.
type Shared = (
    &'static str,
    fn(&Settings) -> Option<usize>,
    fn(usize) -> String,
);
const SHARED: [Shared; 8] = [
    (
        "FARSIDE_EAGER",
        |it| Some(it.eager as usize),
        |it| Eager::ALL[it].to_string(),
    ),
    (
        "FARSIDE_RENDEZVOUS",
        |it| Some(it.rendezvous as usize),
        |it| Rendezvous::ALL[it].to_string(),
    ),
    (
        "FARSIDE_RMA",
        |it| Some(it.rma as usize),
        |it| Rma::ALL[it].to_string(),
    ),
    (
        "FARSIDE_PROGRESS",
        |it| Some(it.progress as usize),
        |it| Progress::ALL[it].to_string(),
    ),
    ("FARSIDE_EAGER_LIMIT", |it| it.eager_limit, number),
    ("FARSIDE_SEGMENT_SIZE", |it| it.segment_size, number),
    ("FARSIDE_SERVERS", |it| it.servers, number),
    (
        "FARSIDE_RANKS_PER_HOST",
        |it| Hosts::pretended(it).map(|count| count.get() as usize),
        number,
    ),
];

fn number(value: usize) -> String {
    value.to_string()
}

impl Wishes {
    pub fn new(settings: &Settings) -> Self {
        let encode = |value: usize| (value as u64).saturating_add(1);
        Self(SHARED.map(|(_, read, _)| read(settings).map_or(0, encode)))
    }

    /// Fails unless these, which are rank 0's, are also those of `rank`.
    pub fn check_agreement(&self, rank: usize, other: &Self) -> Result<()> {
        let Some(index) = (0..SHARED.len()).find(|&index| self.0[index] != other.0[index]) else {
            return Ok(());
        };
        let (variable, _, spell) = SHARED[index];
        let [first, other] = [self, other].map(|wishes| match wishes.0[index] {
            0 => "unset".into(),
            value => spell(value as usize - 1),
        });
        refuse(format!(
            "ranks disagree on {variable}: it is {first} on rank 0 and {other} on rank {rank}"
        ))
    }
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
}

impl Plan {
    pub fn choose(
        settings: &Settings,
        hosts: &Hosts,
        paths: &ByLocality<PathAttributes>,
    ) -> Result<Self> {
        let schemes = ByLocality::try_from_fn(|locality| {
            let used = if hosts.uses(locality) {
                locality
            } else {
                hosts.widest()
            };
            Scheme::choose(settings, &paths[used], hosts.ranks_on(used))
        })?;
        let widest = schemes[hosts.widest()];
        let rma = match settings.rma {
            Rma::Auto if widest.eager == Eager::Datagram => Rma::Message,
            Rma::Auto if hosts.uses(Locality::WithinHost) && paths[Locality::WithinHost].direct => {
                Rma::Shared
            }
            Rma::Auto => Rma::Native,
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
            eager_limit: widest.eager_limit,
            segment_size: widest.segment_size,
            servers,
        };
        Ok(Self { mapping, schemes })
    }

    /// Whether any mapping needs a connected queue pair.
    pub fn connects(&self) -> bool {
        let is_connectionless = |locality| {
            let scheme: &Scheme = &self.schemes[locality];
            (scheme.eager, scheme.rendezvous) == (Eager::Datagram, Rendezvous::Copy)
        };
        !(self.mapping.rma == Rma::Message && Locality::ALL.into_iter().all(is_connectionless))
    }
}

impl Scheme {
    /// For a path that joins up to `ranks` ranks.
    fn choose(settings: &Settings, path: &PathAttributes, ranks: usize) -> Result<Self> {
        let eager = choose_eager(settings, path, ranks)?;
        let rendezvous = match settings.rendezvous {
            Rendezvous::Auto if eager == Eager::Datagram => Rendezvous::Copy,
            Rendezvous::Auto => Rendezvous::Read,
            chosen => chosen,
        };
        let (packet, window, eager_limit) = sizes(eager, path, ranks);
        if packet < MIN_PACKET {
            return refuse("FARSIDE_EAGER=datagram needs an MTU of at least 512 bytes".into());
        }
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
                short: short as u32,
                full: window as u32,
                long_message: long_message as u32,
            },
            queues: QueueSizes {
                send_depth: path.deepest_queue.min(if ranks <= 16 { 256 } else { 64 }),
                receives: match eager {
                    Eager::Write => WAKES,
                    Eager::Datagram => 0,
                    _ => window + SPARE_RECEIVES,
                },
                datagram_receives: match eager {
                    Eager::Datagram => path.deepest_queue.min(512),
                    _ => 0,
                },
                inline: match (path.direct, path.needs_cpu) {
                    (true, _) => KIB,
                    (_, true) => 320,
                    _ => 192,
                },
                bounce: packet.max(4 * KIB).next_multiple_of(64) + 128,
                packets_land_unpolled: eager == Eager::Write && (path.direct || !path.needs_cpu),
            },
        })
    }
}

fn choose_eager(settings: &Settings, path: &PathAttributes, ranks: usize) -> Result<Eager> {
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
    match (settings.eager, lacks(settings.eager)) {
        (Eager::Auto, _) if ranks <= most_rings => Ok(Eager::Write),
        (Eager::Auto, _) => Ok(Eager::Send),
        (eager, None) => Ok(eager),
        (eager, Some(need)) => refuse(format!(
            "FARSIDE_EAGER={eager} needs {need}, which not every rank's device supports"
        )),
    }
}

/// The packet, the window and the eager limit. Each peer gets less as the job grows.
fn sizes(eager: Eager, path: &PathAttributes, ranks: usize) -> (usize, usize, usize) {
    match (eager, ranks) {
        (Eager::Datagram, _) => (path.mtu.saturating_sub(DATAGRAM_OVERHEAD), 32, 16 * KIB),
        // The receiver copies each packet out while the sender writes the next.
        (Eager::Write, ..=4) if path.direct => (32 * KIB, 1024 * KIB, 256 * KIB),
        // Each packet costs a CPU a system call, so there are few.
        (Eager::Write, ..=4) if path.needs_cpu => (252 * KIB, 1024 * KIB, 512 * KIB),
        (Eager::Write, ..=16) => (8 * KIB, 128 * KIB, 32 * KIB),
        (Eager::Write, _) => (8 * KIB, 64 * KIB, 16 * KIB),
        (_, ..=4) if path.needs_cpu => (64 * KIB, 128, 64 * KIB),
        (_, ..=16) => (16 * KIB, 32, 16 * KIB),
        _ => (8 * KIB, 16, 8 * KIB),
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
