//! Start-up: the ranks agree on a plan, and learn each other's addresses.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use settings::{Progress, Secret, Settings};
use verbs::{Access, Device, QpAddress};

use super::background::Background;
use super::lock::Lock;
use super::manners::Manners;
use super::memory::Domain;
use super::wire::Wire;
use super::{Core, Engine, Error, RemoteAddress, Result, os};
use crate::mapping::{Channel, Plan, Profile};
use crate::pmi::Bootstrap;

/// The longest reason for a failure that is passed on to the other ranks.
const MAX_REASON: usize = 400;

/// How a rank is reached.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
struct Card {
    ip: [u8; 16],
    port: u16,
    anchor: RemoteAddress,
    datagram: [u8; QpAddress::BYTES],
}

impl Engine {
    /// Joins the job, with `pmi::from_env()` or a member of `pmi::InMemory::job`.
    pub fn start(settings: &Settings, mut bootstrap: Box<dyn Bootstrap>) -> Result<Self> {
        let (started, rank, hosts) = (Instant::now(), bootstrap.rank(), bootstrap.hosts()?);
        let one_host = hosts.iter().all(|&host| host == hosts[0]);
        let [job, key @ ..] = share_secret(&mut *bootstrap)?;
        let mut settings = settings.clone();
        settings
            .key
            .get_or_insert_with(|| Secret::new(hex::encode(bytemuck::bytes_of(&key))));
        if !one_host && settings.addr.is_none() {
            settings.addr = outward_address().map(|address| address.to_string());
        }

        let (device, profiles) = exchange(&mut *bootstrap, "profile", || {
            if let Some(folder) = &settings.stats {
                let cannot = |error| {
                    Error::Startup(format!(
                        "cannot make FARSIDE_STATS, {}: {error}",
                        folder.display()
                    ))
                };
                std::fs::create_dir_all(folder).map_err(cannot)?;
            }
            let device = Device::with_settings(&settings)?;
            Ok((Profile::new(&settings, &device, os::cores())?, device))
        })?;
        let plan = Plan::choose(&settings, &profiles, one_host)?;
        let is_crowded = |host| {
            let neighbours = profiles.iter().zip(&hosts).filter(|pair| *pair.1 == host);
            Profile::are_crowded(neighbours.map(|pair| pair.0))
        };
        let mut distinct_hosts = hosts.clone();
        distinct_hosts.sort_unstable();
        distinct_hosts.dedup();
        let (crowded, crowded_here) = (
            distinct_hosts.into_iter().any(is_crowded),
            is_crowded(hosts[rank.index()]),
        );

        let (mut core, cards) = exchange(&mut *bootstrap, "card", || {
            let mut wire = Wire::new(Arc::new(Domain::new(&device)?), plan, rank)?;
            wire.connections.job = job as u32;
            let channel = Channel::new(&mut wire)?;
            let mut core = Core::new(wire, channel);
            core.check()?;
            Ok((core.card()?, core))
        })?;
        core.learn(&cards)?;
        let manners = Manners::new(&plan, crowded_here, settings.stats.is_some());
        core.waiters.patience = manners.patience;

        let domain = Arc::clone(&core.wire.domain);
        let lock = Arc::new(Lock::new(core));
        let needs_thread = plan.mapping.progress == Progress::Thread
            || (plan.mapping.progress == Progress::Hybrid && plan.ranks > 1);
        let background = needs_thread
            .then(|| Background::start(&lock, plan.mapping.progress))
            .transpose()?;
        Ok(Self {
            lock,
            background: Mutex::new(background),
            application: bootstrap.application(),
            bootstrap: Mutex::new(bootstrap),
            domain,
            plan,
            path: super::PathAttributes {
                direct: plan.direct,
                needs_cpu: plan.software,
                atomics: plan.atomics,
            },
            shares_memory: plan.direct && settings.faults.is_none() && settings.pcap.is_none(),
            shared_operations: 0.into(),
            manners,
            rank,
            hosts,
            crowded,
            crowded_here,
            stats: settings.stats,
            started,
        })
    }
}

impl Core {
    fn card(&mut self) -> Result<Card> {
        let mut card = Card::zeroed();
        if let Some(address) = self.wire.connections.address() {
            card.port = address.port();
            card.ip = match address.ip() {
                IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
                IpAddr::V6(ip) => ip.octets(),
            };
        }
        if self.wire.plan.writes_complete_early {
            let anchor = self.wire.allocate(8, Access::REMOTE_READ)?;
            card.anchor = self.wire.anchor.insert(anchor).remote();
        }
        if let Channel::Datagram(carrier) = &self.channel {
            card.datagram = carrier.address.to_bytes();
        }
        Ok(card)
    }

    fn learn(&mut self, cards: &[Card]) -> Result<()> {
        for (peer, card) in self.peers.iter_mut().zip(cards) {
            peer.marks.anchor = card.anchor;
            self.wire.connections.addresses.push(SocketAddr::new(
                Ipv6Addr::from(card.ip).to_canonical(),
                card.port,
            ));
            if let Channel::Datagram(carrier) = &mut self.channel {
                carrier
                    .addresses
                    .push(QpAddress::from_bytes(&card.datagram).ok_or_else(garbled)?);
            }
        }
        Ok(())
    }
}

/// Random words from rank 0: one that names the job, and a key for the `tcp` link.
fn share_secret(bootstrap: &mut dyn Bootstrap) -> Result<[u64; 5]> {
    const NAME: &str = "farside-secret";
    if bootstrap.rank().0 == 0 {
        let secret = [(); 5].map(|()| os::random());
        bootstrap.put(NAME, &hex::encode(bytemuck::bytes_of(&secret)))?;
    }
    bootstrap.barrier()?;
    decode(&bootstrap.get(NAME)?)
}

/// Takes a step of start-up, and returns its product and what every rank has to tell of it. If
/// the step fails on any rank, it fails on all, with the reason.
fn exchange<P: Pod, T>(
    bootstrap: &mut dyn Bootstrap,
    name: &str,
    step: impl FnOnce() -> Result<(P, T)>,
) -> Result<(T, Vec<P>)> {
    let outcome = step().map_err(|error| match error {
        Error::Startup(reason) | Error::Device(reason) => reason,
        other => other.to_string(),
    });
    let told = match &outcome {
        Ok((public, _)) => hex::encode(bytemuck::bytes_of(public)),
        Err(reason) => format!(
            "!{}",
            hex::encode(&reason[..reason.floor_char_boundary(MAX_REASON)])
        ),
    };
    let heard = bootstrap.gather(name, &told);
    let (_, product) = outcome.map_err(Error::Startup)?;
    let read = |(rank, text): (usize, &String)| match text.strip_prefix('!') {
        None => decode(text),
        Some(reason) => {
            let reason = hex::decode(reason).unwrap_or_default();
            Err(Error::Startup(format!(
                "on rank {rank}: {}",
                String::from_utf8_lossy(&reason)
            )))
        }
    };
    Ok((
        product,
        heard?.iter().enumerate().map(read).collect::<Result<_>>()?,
    ))
}

fn decode<P: Pod>(text: &str) -> Result<P> {
    let mut value = P::zeroed();
    hex::decode_to_slice(text, bytemuck::bytes_of_mut(&mut value)).map_err(|_| garbled())?;
    Ok(value)
}

fn garbled() -> Error {
    Error::Startup(
        "a rank's word makes no sense; do all ranks run the same version of Farside?".into(),
    )
}

/// The address that other hosts most likely reach this one at: IPv4 before IPv6, and that of the
/// default route's interface before the rest.
fn outward_address() -> Option<IpAddr> {
    let routes = std::fs::read_to_string("/proc/net/route").unwrap_or_default();
    let default = routes.lines().find_map(|line| {
        line.split_once("\t00000000\t")
            .filter(|fields| !fields.0.contains('\t'))
    });
    let interfaces = if_addrs::get_if_addrs().ok()?.into_iter();
    let usable =
        interfaces.filter(|interface| !interface.is_loopback() && !interface.is_link_local());
    let best = usable.min_by_key(|interface| {
        (
            interface.ip().is_ipv6(),
            default.is_none_or(|fields| fields.0 != interface.name),
        )
    });
    best.map(|interface| interface.ip())
}
