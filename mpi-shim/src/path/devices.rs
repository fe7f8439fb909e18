//! Opens the device of each path: shared memory within a host, and the card between hosts.

use std::net::IpAddr;

use settings::Settings;
use verbs::Device;

use super::attributes::Survey;
use super::hosts::{ByLocality, Hosts, Locality};
use crate::base::{Failure, Result};

/// The device that needs no hardware.
const SOFTWARE: &str = "soft0";

/// The open devices of a rank.
pub struct Devices {
    /// One device for both paths, or that within a host and then that between hosts.
    pub(super) open: Vec<Device>,
}

impl Devices {
    /// Opens only the devices whose paths the job uses.
    pub fn open(settings: &Settings, hosts: &Hosts, job: u64) -> Result<Self> {
        let (between, within) = match settings.device_names().collect::<Vec<_>>()[..] {
            [] => (None, SOFTWARE),
            [only] => (Some(only), only),
            [between, within] => (Some(between), within),
            _ => {
                let reason = "FARSIDE_DEVICE names at most two devices: one for use between \
                              hosts, and one for use within a host";
                return Err(Failure::Startup(reason.into()));
            }
        };
        let (mut open, mut settings) = (Vec::new(), settings.clone());
        let is_modelled = settings.card.is_some();
        if hosts.uses(Locality::BetweenHosts) {
            let mut settings = settings.clone();
            settings.device = between.map(String::from);
            settings.card_host = job.wrapping_add(hosts.host_of(hosts.rank).into());
            if hosts.spans_machines && settings.addr.is_none() {
                settings.addr = outward_address().map(|address| address.to_string());
            }
            open.push(Device::with_settings(&settings)?);
        }
        // A model stands for the card, unless its device is the only one named.
        let is_plain = is_modelled && between != Some(within);
        let is_open = !is_plain && open.iter().any(|device| device.name() == within);
        if hosts.uses(Locality::WithinHost) && !is_open {
            settings.device = Some(within.into());
            settings.card = settings.card.filter(|_| !is_plain);
            settings.addr = settings.addr.filter(|_| open.is_empty());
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

    pub fn name(&self, locality: Locality) -> &str {
        self.open[self.index_of(locality)].name()
    }

    pub fn survey(&self, hosts: &Hosts) -> Result<ByLocality<Survey>> {
        ByLocality::try_from_fn(|locality| {
            let peers = match locality == Locality::BetweenHosts && hosts.spans_machines {
                true => verbs::Locality::OtherHost,
                false => verbs::Locality::SameHost,
            };
            Survey::new(&self.open[self.index_of(locality)], peers)
        })
    }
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
