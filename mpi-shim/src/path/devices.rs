//! Opens the device of each path: shared memory within a host, and the card between hosts.

use std::net::IpAddr;

use settings::Settings;
use verbs::Device;

use super::attributes::Survey;
use super::fabric::{self, MOST_CARDS, Offer};
use super::hosts::{ByLocality, Hosts, Locality};
use crate::base::{Failure, Result};
use crate::pmi::Launcher;

/// The device that needs no hardware.
const SOFTWARE: &str = "soft0";

/// The open devices of a rank.
pub struct Devices {
    /// One device for both paths, or that within a host and then that between hosts.
    pub(super) open: Vec<Device>,
}

impl Devices {
    /// Opens only the devices whose paths the job uses. Every rank must call it.
    pub fn open(settings: &Settings, hosts: &Hosts, job: u64, launcher: &Launcher) -> Result<Self> {
        let candidates = names(settings).and_then(|(between, _)| {
            let devices = candidates(settings, between, hosts, job)?;
            Ok((offer(&devices)?, devices))
        });
        let choose = |all: &[Offer]| fabric::choose(all).map_err(Failure::Startup);
        let chosen = launcher.agree("fabric", candidates.as_ref().map(|it| &it.0), choose)?;
        let ((offer, candidates), (between, within)) = (candidates?, names(settings)?);
        let place = fabric::pick(&offer, chosen).unwrap_or(0);
        let mut open = Vec::from_iter(candidates.into_iter().nth(place));

        // A model stands for the card, unless its device is the only one named.
        let is_apart = between != Some(within);
        let is_plain = is_apart && settings.card.is_some();
        let is_open = !is_plain && open.iter().any(|device| device.name() == within);
        if hosts.uses(Locality::WithinHost) && !is_open {
            let mut settings = settings.clone().with_device(within.into());
            settings.addr = settings.addr.filter(|_| open.is_empty());
            if is_apart {
                (settings.card, settings.ib_port) = (None, None);
                (settings.gid_index, settings.pkey) = (None, None);
            }
            open.insert(0, Device::with_settings(&settings)?);
        }
        Ok(Self { open })
    }

    /// How many there are. Every rank must have as many, since keys are listed by device.
    pub fn count(&self) -> usize {
        self.open.len()
    }

    /// The place in `open` of the device of a path.
    pub(super) fn index_of(&self, locality: Locality) -> usize {
        (locality as usize).min(self.open.len() - 1)
    }

    pub fn of(&self, locality: Locality) -> &Device {
        &self.open[self.index_of(locality)]
    }

    pub fn survey(&self, hosts: &Hosts) -> Result<ByLocality<Survey>> {
        ByLocality::try_from_fn(|locality| {
            let peers = match locality == Locality::BetweenHosts && hosts.spans_machines {
                true => verbs::Locality::OtherHost,
                false => verbs::Locality::SameHost,
            };
            Survey::new(self.of(locality), peers)
        })
    }
}

/// The device between hosts, if one is named, and that within a host.
fn names(settings: &Settings) -> Result<(Option<&str>, &str)> {
    match settings.device_names().collect::<Vec<_>>()[..] {
        [] => Ok((None, SOFTWARE)),
        [only] => Ok((Some(only), only)),
        [between, within] => Ok((Some(between), within)),
        _ => {
            let reason = "FARSIDE_DEVICE names at most two devices: one for use between hosts, \
                          and one for use within a host";
            Err(Failure::Startup(reason.into()))
        }
    }
}

/// The devices that could serve between hosts, best first. A job on one host has none.
fn candidates(
    settings: &Settings,
    name: Option<&str>,
    hosts: &Hosts,
    job: u64,
) -> Result<Vec<Device>> {
    if !hosts.uses(Locality::BetweenHosts) {
        return Ok(Vec::new());
    } else if name.is_none() && settings.card.is_none() && !settings.check.is_on() {
        let cards = Device::open_cards(settings)?;
        if !cards.is_empty() {
            return Ok(cards);
        }
    }
    let name = name.unwrap_or(SOFTWARE);
    let mut settings = settings.clone().with_device(name.into());
    settings.card_host = job.wrapping_add(hosts.host_of(hosts.rank).into());
    if name == SOFTWARE && hosts.spans_machines && settings.addr.is_none() {
        settings.addr = outward_address().map(|address| address.to_string());
    }
    let device = Device::with_settings(&settings)?;
    device.check_port()?;
    Ok(vec![device])
}

fn offer(candidates: &[Device]) -> Result<Offer> {
    let mut offer = [0; MOST_CARDS];
    for (label, card) in offer.iter_mut().zip(candidates) {
        if !card.is_software() {
            *label = fabric::label(card.network()?);
        }
    }
    Ok(offer)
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
