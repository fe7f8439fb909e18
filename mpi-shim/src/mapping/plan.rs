//! Chooses the mappings and sizes of a job. Every rank works out the same plan, or the same error,
//! from every rank's profile.

use bytemuck::{Pod, Zeroable};
use settings::{Eager, Link, Progress, Rendezvous, Rma, Settings};
use verbs::{Capability, Device};

use super::eager::{Datagram, Laps, SPARE, WAKES};
use crate::engine::{Atomics, Error, Result};

const KIB: usize = 1 << 10;
const MAX_EAGER_LIMIT: usize = 16 << 20;
const MIN_SEGMENT: usize = 256;
/// The most bytes in one work request.
const MAX_SEGMENT: usize = 1 << 30;
/// The least payload that a packet must hold: an offer with an active message's header.
const MIN_PACKET: usize = 384;
/// A setting that was left to Farside.
const UNSET: u64 = u64::MAX;

/// The mappings in use, which all ranks share. None is `Auto`.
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

/// What a rank asked for and what it has, as plain bytes for the other ranks.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Profile {
    /// In the order of [`SHARED`].
    settings: [u64; SHARED.len()],
    /// Bit `i` stands for `Capability::ALL[i]`.
    capabilities: u32,
    mtu: u32,
    largest_request: u32,
    deepest_queue: u32,
    /// The first core that the rank may run on, and how many there are.
    first_core: u32,
    cores: u16,
    is_software: u8,
    /// 2 if nothing has to see its traffic either, as faults and captures do.
    shares_memory: u8,
}

/// The settings that every rank must agree on, each with the spelling of a value.
type Spell = fn(usize) -> String;
const SHARED: [(&str, Spell); 7] = [
    ("FARSIDE_EAGER", |value| Eager::ALL[value].to_string()),
    ("FARSIDE_RENDEZVOUS", |value| {
        Rendezvous::ALL[value].to_string()
    }),
    ("FARSIDE_RMA", |value| Rma::ALL[value].to_string()),
    ("FARSIDE_PROGRESS", |value| Progress::ALL[value].to_string()),
    ("FARSIDE_EAGER_LIMIT", |value| value.to_string()),
    ("FARSIDE_SEGMENT_SIZE", |value| value.to_string()),
    ("FARSIDE_SERVERS", |value| value.to_string()),
];

impl Profile {
    pub fn new(
        settings: &Settings,
        device: &Device,
        (first_core, cores): (usize, usize),
    ) -> Result<Self> {
        let port = device.port(device.default_port())?;
        let number =
            |value: Option<usize>| value.map_or(UNSET, |value| (value as u64).min(UNSET - 1));
        let bit = |(index, &capability)| u32::from(device.supports(capability)) << index;
        Ok(Self {
            settings: [
                settings.eager as u64,
                settings.rendezvous as u64,
                settings.rma as u64,
                settings.progress as u64,
                number(settings.eager_limit),
                number(settings.segment_size),
                number(settings.servers),
            ],
            capabilities: Capability::ALL.iter().enumerate().map(bit).sum(),
            mtu: port.active_mtu.bytes().unwrap_or(0),
            // Soft-iWARP reports no limit as 0.
            largest_request: if port.max_msg_sz == 0 {
                u32::MAX
            } else {
                port.max_msg_sz
            },
            deepest_queue: device.attributes().max_qp_wr as u32,
            first_core: first_core as u32,
            cores: cores as u16,
            is_software: device.is_software().into(),
            shares_memory: u8::from(
                device.is_software() && matches!(settings.link, Link::Auto | Link::Shm),
            ) << u8::from(settings.faults.is_none() && settings.pcap.is_none()),
        })
    }

    fn has(&self, capability: Capability) -> bool {
        let index = Capability::ALL
            .iter()
            .position(|&known| known == capability);
        index.is_some_and(|index| self.capabilities >> index & 1 != 0)
    }

    /// Whether the ranks of one host outnumber the cores that they may use.
    pub fn are_crowded<'a>(neighbours: impl Iterator<Item = &'a Self>) -> bool {
        let mut sets: Vec<_> = neighbours
            .map(|rank| (rank.first_core, usize::from(rank.cores)))
            .collect();
        let ranks = sets.len();
        sets.sort_unstable();
        sets.dedup();
        sets.iter().map(|set| set.1).sum::<usize>() < ranks
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    pub mapping: Mapping,
    pub ranks: usize,
    pub atomics: Atomics,
    /// Whether the device is software, whose work is done by the threads that poll it.
    pub software: bool,
    /// Whether a WRITE to a ring is a copy that is done by the time it has been posted.
    pub direct: bool,
    /// Whether the receiver READs long messages from allocated memory even below the eager limit, as they
    /// are then copied once and not twice.
    pub reads_allocations: bool,
    /// Whether a WRITE may complete before its bytes are in the peer's memory.
    pub writes_complete_early: bool,
    /// The most payload in a packet.
    pub packet: usize,
    /// What may be outstanding to one peer: bytes of a ring, or else packets.
    pub window: usize,
    pub laps: Laps,
    pub inline: usize,
    pub largest_request: usize,
    pub send_depth: usize,
    pub receives_per_link: usize,
    pub datagram_receives: usize,
}

impl Plan {
    /// `settings` are this rank's, and `profiles` every rank's.
    pub fn choose(settings: &Settings, profiles: &[Profile], one_host: bool) -> Result<Self> {
        check_agreement(profiles)?;
        let ranks = profiles.len();
        let least =
            |field: fn(&Profile) -> u32| profiles.iter().map(field).min().unwrap_or(0) as usize;
        let all_have = |capability| profiles.iter().all(|profile| profile.has(capability));
        let software = least(|profile| profile.is_software.into()) != 0;
        let direct = one_host && least(|profile| profile.shares_memory.into()) != 0;
        if !software
            && let Some(rank) = profiles.iter().position(|profile| profile.is_software != 0)
        {
            return refuse(format!(
                "rank {rank} has only soft0, and others have a card; set FARSIDE_DEVICE"
            ));
        }

        // Polling costs a look at every peer's ring, and a sleeper gains nothing from one.
        let rings_pay = settings.progress != Progress::Thread
            && if software {
                ranks <= if direct { 128 } else { 4 }
            } else {
                ranks <= 32
            };
        let eager = match settings.eager {
            Eager::Auto if rings_pay && needs(Eager::Write).iter().all(|&need| all_have(need)) => {
                Eager::Write
            }
            Eager::Auto => Eager::Send,
            chosen => chosen,
        };
        for &need in needs(eager) {
            if let Some(rank) = profiles.iter().position(|profile| !profile.has(need)) {
                return refuse(format!(
                    "FARSIDE_EAGER={eager} needs {need}, which the device of rank {rank} does not support"
                ));
            }
        }
        let rendezvous = match settings.rendezvous {
            Rendezvous::Auto if eager == Eager::Datagram => Rendezvous::Copy,
            Rendezvous::Auto => Rendezvous::Read,
            chosen => chosen,
        };
        let rma = match settings.rma {
            Rma::Auto if eager == Eager::Datagram => Rma::Message,
            Rma::Auto if direct && least(|profile| profile.shares_memory.into()) == 2 => {
                Rma::Shared
            }
            Rma::Auto => Rma::Native,
            chosen => chosen,
        };
        let servers = if rma == Rma::Server {
            settings.servers.unwrap_or(1)
        } else {
            0
        };
        if rma == Rma::Server && !(1..ranks).contains(&servers) {
            return refuse(format!(
                "FARSIDE_RMA=server needs at least 1 server and 1 other process, but FARSIDE_SERVERS is {servers} \
                 in a job of {ranks}; farside mpirun adds the servers"
            ));
        }

        let deepest = least(|profile| profile.deepest_queue);
        let Sizes {
            packet,
            window,
            laps,
            eager_limit,
        } = Sizes::new(eager, ranks, software, direct, least(|profile| profile.mtu));
        if packet < MIN_PACKET {
            return refuse("FARSIDE_EAGER=datagram needs an MTU of at least 512 bytes".into());
        }
        let eager_limit = within(
            "FARSIDE_EAGER_LIMIT",
            settings.eager_limit,
            0,
            MAX_EAGER_LIMIT,
        )?
        .unwrap_or(eager_limit);
        let largest_request = least(|profile| profile.largest_request).min(MAX_SEGMENT);
        let largest_segment = if rendezvous == Rendezvous::Copy {
            packet
        } else {
            largest_request
        };
        let segment_size = within(
            "FARSIDE_SEGMENT_SIZE",
            settings.segment_size,
            MIN_SEGMENT,
            MAX_SEGMENT,
        )?;
        let segment_size = segment_size.map_or(largest_segment, |size| size.min(largest_segment));
        Ok(Self {
            mapping: Mapping {
                eager,
                rendezvous,
                rma,
                progress: settings.progress,
                eager_limit,
                segment_size,
                servers,
            },
            ranks,
            atomics: match (
                all_have(Capability::Atomics),
                all_have(Capability::GlobalAtomics),
            ) {
                (true, true) => Atomics::Global,
                (true, false) => Atomics::Device,
                (false, _) => Atomics::None,
            },
            software,
            direct,
            reads_allocations: direct
                && rendezvous == Rendezvous::Read
                && settings.eager_limit.is_none(),
            writes_complete_early: !all_have(Capability::WriteCompletionPlaces),
            packet,
            window,
            laps,
            inline: match (direct, software) {
                (true, _) => KIB,
                (_, true) => 320,
                _ => 192,
            },
            largest_request,
            send_depth: deepest.min(if ranks <= 16 { 256 } else { 64 }),
            receives_per_link: match eager {
                Eager::Write => WAKES,
                Eager::Datagram => 0,
                _ => window + SPARE,
            },
            datagram_receives: if eager == Eager::Datagram {
                deepest.min(512)
            } else {
                0
            },
        })
    }

    /// Whether any mapping needs a connected queue pair.
    pub fn connects(&self) -> bool {
        let Mapping {
            eager,
            rendezvous,
            rma,
            ..
        } = self.mapping;
        (eager, rendezvous, rma) != (Eager::Datagram, Rendezvous::Copy, Rma::Message)
            && (self.ranks > 1 || self.atomics == Atomics::Device)
    }

    /// Room for a packet with any mapping's framing.
    pub fn bounce_size(&self) -> usize {
        self.packet.max(4 * KIB).next_multiple_of(64) + 128
    }

    pub fn completions_per_link(&self) -> usize {
        self.send_depth + self.receives_per_link
    }

    pub fn datagram_completions(&self) -> usize {
        self.send_depth + self.datagram_receives
    }

    /// The most that can wait in the completion queue.
    pub fn completions(&self) -> usize {
        let links = if self.connects() { self.ranks + 1 } else { 0 };
        links * self.completions_per_link() + self.datagram_completions()
    }
}

/// The sizes that suit an eager mapping. Each peer gets less as the job grows.
struct Sizes {
    packet: usize,
    window: usize,
    laps: Laps,
    eager_limit: usize,
}

impl Sizes {
    fn new(eager: Eager, ranks: usize, software: bool, direct: bool, mtu: usize) -> Self {
        let (packet, window, eager_limit) = match (eager, ranks) {
            (Eager::Datagram, _) => (mtu.saturating_sub(Datagram::OVERHEAD), 32, 16 * KIB),
            // The receiver copies each packet out while the sender writes the next.
            (Eager::Write, ..=4) if direct => (32 * KIB, 1024 * KIB, 256 * KIB),
            // Over a socket each packet costs a system call, so there are few. Each fits in one of the link's.
            (Eager::Write, ..=4) if software => (252 * KIB, 1024 * KIB, 512 * KIB),
            (Eager::Write, ..=16) => (8 * KIB, 128 * KIB, 32 * KIB),
            (Eager::Write, _) => (8 * KIB, 64 * KIB, 16 * KIB),
            (_, ..=4) if software => (64 * KIB, 128, 64 * KIB),
            (_, ..=16) => (16 * KIB, 32, 16 * KIB),
            _ => (8 * KIB, 16, 8 * KIB),
        };
        let (short, long_message) = match (eager, ranks) {
            (Eager::Write, ..=4) if direct => (256 * KIB, 2 * KIB),
            // The kernel's code and buffers need the cache too.
            (Eager::Write, ..=4) if software => (512 * KIB, 512 * KIB),
            _ => (window, 0),
        };
        Self {
            packet,
            window,
            laps: Laps {
                short: short as u32,
                full: window as u32,
                long_message: long_message as u32,
            },
            eager_limit,
        }
    }
}

fn needs(eager: Eager) -> &'static [Capability] {
    match eager {
        Eager::Write => &[Capability::WriteInOrder, Capability::RnrRetry],
        Eager::Datagram => &[Capability::Ud],
        _ => &[],
    }
}

fn check_agreement(profiles: &[Profile]) -> Result<()> {
    for (rank, profile) in profiles.iter().enumerate() {
        for (index, (variable, spell)) in SHARED.into_iter().enumerate() {
            let values = [profiles[0].settings[index], profile.settings[index]];
            if values[0] != values[1] {
                let [first, other] = values.map(|value| {
                    if value == UNSET {
                        "unset".into()
                    } else {
                        spell(value as usize)
                    }
                });
                return refuse(format!(
                    "ranks disagree on {variable}: it is {first} on rank 0 and {other} on rank {rank}"
                ));
            }
        }
    }
    Ok(())
}

fn within(
    variable: &str,
    value: Option<usize>,
    least: usize,
    most: usize,
) -> Result<Option<usize>> {
    match value {
        Some(value) if !(least..=most).contains(&value) => refuse(format!(
            "{variable} cannot be {value}: expected {least} to {most}"
        )),
        _ => Ok(value),
    }
}

fn refuse<T>(reason: String) -> Result<T> {
    Err(Error::Startup(reason))
}
