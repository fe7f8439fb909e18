//! Finding, opening and querying devices.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Arc, Mutex};

use provider::abi::LINK_LAYER_ETHERNET;
use provider::{Context, Features};
use soft_rdma::DataPath;

use crate::error::Call;
use crate::sync::lock;
use crate::{
    Capability, DeviceAttr, ErrorKind, GidEntry, GidType, Locality, PathProperties, PortAttr,
    PortState, Result, Settings, Transport, cm, hardware,
};

/// A device that can be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that [`Device::open`] takes.
    pub name: String,
    /// The node GUID, or 0 for the software device.
    pub guid: u64,
    /// InfiniBand (RoCE included) or iWARP.
    pub transport: Transport,
    /// Whether it is `soft0`.
    pub is_software: bool,
}

/// The hardware devices, and then `soft0`, which is always there.
pub fn devices() -> Vec<DeviceInfo> {
    let cards = hardware::list().into_iter();
    let cards = cards.filter(|card| card.name != soft_rdma::NAME);
    let cards = cards.map(|card| DeviceInfo {
        name: card.name,
        guid: card.guid,
        transport: card.transport,
        is_software: false,
    });
    let model = Settings::from_env().ok().and_then(|settings| settings.card);
    let fabric = model.and_then(|name| Some(cards::Card::load(&name).ok()?.fabric));
    let software = DeviceInfo {
        name: soft_rdma::NAME.into(),
        guid: 0,
        transport: match fabric {
            Some(cards::Fabric::Iwarp) => Transport::IWARP,
            _ => Transport::IB,
        },
        is_software: true,
    };
    cards.chain([software]).collect()
}

/// An open device. Clones share it, and it closes when they and all its objects are gone.
///
/// Each opening of `soft0` is a separate instance with its own address, as if in another process.
///
/// ```
/// use verbs::{Capability, Device};
///
/// let device = Device::open("soft0")?;
/// assert!(device.supports(Capability::Atomics));
/// println!("{} has {} ports", device.name(), device.attributes().phys_port_cnt);
/// # Ok::<(), verbs::Error>(())
/// ```
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    context: Box<dyn Context>,
    data_path: Option<DataPath>,
    name: &'static str,
    attributes: DeviceAttr,
    features: Features,
    default_port: u8,
    events: crate::event::Events,
}

const OPEN: Call = Call {
    what: "open a device",
    device: "",
};

impl Device {
    /// Opens the device that `FARSIDE_DEVICE` names, else the first hardware device with an active
    /// port, else `soft0`. Of a list, it opens the first. Under `FARSIDE_CARD` or `FARSIDE_CHECK` the default is `soft0`.
    pub fn open_default() -> Result<Self> {
        Self::with_settings(&settings_from_env()?)
    }

    /// Opens the device called `name`. `soft0` takes its settings from the environment.
    pub fn open(name: &str) -> Result<Self> {
        Self::with_settings(&settings_from_env()?.with_device(name.into()))
    }

    /// As [`Self::open_default`], with `settings` in place of the environment.
    pub fn with_settings(settings: &Settings) -> Result<Self> {
        match settings.device_names().next() {
            Some(soft_rdma::NAME) => Self::software(settings),
            Some(name) => Self::hardware(name),
            None if settings.card.is_some() || settings.check.is_on() => Self::software(settings),
            None => Self::first_active().map_or_else(|| Self::software(settings), Ok),
        }
    }

    fn software(settings: &Settings) -> Result<Self> {
        // Under `farside run`, libibverbs is Farside's own, and the process has its `soft0` only.
        let opened = match hardware::list()
            .iter()
            .any(|card| card.name == soft_rdma::NAME)
        {
            true => hardware::open(soft_rdma::NAME).map(|context| (context, None)),
            false => soft_rdma::Device::open(settings)
                .and_then(|device| Ok((device.context()?, device.data_path()))),
        };
        let call = Call {
            what: "start",
            device: soft_rdma::NAME,
        };
        let (context, data_path) = call.check(opened)?;
        Self::new(context, data_path)
    }

    fn hardware(name: &str) -> Result<Self> {
        let names: Vec<_> = devices().into_iter().map(|info| info.name).collect();
        if !names.iter().any(|known| known == name) {
            let reason = format!("none is called {name:?}; there are: {}", names.join(", "));
            return Err(OPEN.error(ErrorKind::NotFound, reason));
        }
        let call = Call {
            what: "start",
            device: intern(name),
        };
        Self::new(call.check(hardware::open(name))?, None)
    }

    fn first_active() -> Option<Self> {
        let cards = devices().into_iter().filter(|info| !info.is_software);
        let warn = |error: &_| log::warn!("passing over a device: {error}");
        cards
            .filter_map(|card| Self::hardware(&card.name).inspect_err(warn).ok())
            .find(|device| is_active(device.context(), device.default_port()))
    }

    pub(crate) fn new(context: Box<dyn Context>, data_path: Option<DataPath>) -> Result<Self> {
        let name = intern(context.name());
        let call = Call {
            what: "query the attributes",
            device: name,
        };
        let attributes = call.check(context.query_device())?;
        let active = (1..=attributes.phys_port_cnt).find(|&port| is_active(&*context, port));
        Ok(Self(Arc::new(Inner {
            name,
            attributes,
            features: context.features(),
            default_port: active.unwrap_or(1),
            events: Default::default(),
            context,
            data_path,
        })))
    }

    /// The quicker way to post and poll, if it is this library's own `soft0`.
    pub(crate) fn data_path(&self) -> Option<DataPath> {
        self.0.data_path.clone()
    }

    /// Its name, such as `soft0` or `mlx5_0`.
    pub fn name(&self) -> &str {
        self.0.name
    }

    /// Whether it is `soft0`.
    pub fn is_software(&self) -> bool {
        self.0.name == soft_rdma::NAME
    }

    /// InfiniBand (RoCE included) or iWARP.
    pub fn transport(&self) -> Transport {
        self.context().transport()
    }

    /// Its limits.
    pub fn attributes(&self) -> &DeviceAttr {
        &self.0.attributes
    }

    /// Whether it has `capability`.
    pub fn supports(&self, capability: Capability) -> bool {
        capability.holds(self.transport(), self.0.features, &self.0.attributes)
    }

    /// What to expect of requests to a peer that is not connected yet.
    pub fn path_properties(&self, peer: Locality) -> PathProperties {
        PathProperties::new(self.0.features, peer)
    }

    /// Fails with [`ErrorKind::Unsupported`] unless it has `capability`.
    pub fn require(&self, capability: Capability) -> Result<()> {
        self.call_needing("go on", capability).map(drop)
    }

    /// The port that queue pairs use unless told otherwise: the first that was active at opening.
    pub fn default_port(&self) -> u8 {
        self.0.default_port
    }

    /// A port's present state. Ports count from 1.
    pub fn port(&self, port: u8) -> Result<PortAttr> {
        let call = self.call("query a port");
        call.check(self.context().query_port(port))
    }

    /// The entries of a port's GID table that are in use.
    pub fn gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        let call = self.call("query the GIDs");
        call.check(self.context().query_gids(port))
    }

    /// The GID that queue pairs use unless told otherwise: RoCEv2 before the older kinds, then
    /// IPv4 before routable IPv6 before link-local addresses.
    pub fn default_gid(&self, port: u8) -> Result<GidEntry> {
        let best = self.gids(port)?.into_iter().min_by_key(gid_rank);
        best.ok_or_else(|| {
            let reason = format!("port {port} has none; give its network interface an address");
            self.call("choose a GID").error(ErrorKind::NotFound, reason)
        })
    }

    /// How many READs and atomics a queue pair issues, and serves, at once unless told otherwise.
    pub(crate) fn default_reads(&self) -> u8 {
        let limits = self.attributes();
        limits
            .max_qp_rd_atom
            .min(limits.max_qp_init_rd_atom)
            .clamp(0, 16) as u8
    }

    /// An IP address at which peers reach this device through the connection manager.
    pub fn ip_address(&self) -> Result<IpAddr> {
        let port = self.default_port();
        if self.transport() == Transport::IB && self.port(port)?.link_layer == LINK_LAYER_ETHERNET {
            return Ok(self.default_gid(port)?.gid.ip());
        }
        // The GIDs of InfiniBand and iWARP hold no IP address, so ask which ones the device serves.
        let call = self.call("find an IP address");
        let mut interfaces = if_addrs::get_if_addrs().map_err(|error| call.os(error))?;
        interfaces.sort_by_key(|interface| interface.ip().is_ipv6());
        let mut addresses = Vec::from_iter(interfaces.iter().map(if_addrs::Interface::ip));
        if self.is_software() {
            // It serves every address of its host, and its GUID ends as its own does.
            let [.., a, b, c, d] = self.attributes().node_guid.to_ne_bytes();
            addresses.retain(|&ip| crate::Gid::from(ip).0.ends_with(&[a, b, c, d]));
            addresses.push([a, b, c, d].into());
        } else {
            addresses.retain(|ip| !ip.is_loopback());
        }
        let channel = cm::Channel::new(self)?;
        addresses
            .into_iter()
            .find(|&ip| channel.serves(ip))
            .ok_or_else(|| {
                let reason =
                    "no network interface of the device has one; on InfiniBand, set up IPoIB";
                call.error(ErrorKind::NotFound, reason)
            })
    }

    pub(crate) fn events(&self) -> &crate::event::Events {
        &self.0.events
    }

    #[inline]
    pub(crate) fn static_name(&self) -> &'static str {
        self.0.name
    }

    #[inline]
    pub(crate) fn context(&self) -> &dyn Context {
        &*self.0.context
    }

    #[inline]
    pub(crate) fn call(&self, what: &'static str) -> Call {
        let device = self.0.name;
        Call { what, device }
    }

    pub(crate) fn call_needing(&self, what: &'static str, capability: Capability) -> Result<Call> {
        match self.supports(capability) {
            true => Ok(self.call(what)),
            false => Err(self.call(what).unsupported(capability)),
        }
    }

    /// Fails unless `other` is this very opening, whose handles mean nothing to any other.
    pub(crate) fn check_owns(&self, call: Call, other: &Self, object: &str) -> Result<()> {
        match Arc::ptr_eq(&self.0, &other.0) {
            true => Ok(()),
            false => Err(call.invalid(format!("the {object} belongs to another open device"))),
        }
    }

    /// Reports a failed destroy, and keeps `parents` for ever, since the object still uses them.
    pub(crate) fn leak_unless<T>(&self, destroyed: provider::Result<()>, parents: impl Fn() -> T) {
        if let Err(error) = destroyed {
            log::warn!("{}: leaking what it won't destroy: {error}", self.name());
            std::mem::forget(parents());
        }
    }

    /// Whether the driver is SoftRoCE or Soft-iWARP, which accept requests in ERR and then never
    /// complete them.
    pub(crate) fn may_not_flush(&self) -> bool {
        const VENDORS: [u32; 3] = [0, 0xff_ffff, 0x62_6d74];
        !self.supports(Capability::ExactPosting) && VENDORS.contains(&self.attributes().vendor_id)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}

fn settings_from_env() -> Result<Settings> {
    Settings::from_env().map_err(|error| OPEN.invalid(error.to_string()))
}

fn is_active(context: &dyn Context, port: u8) -> bool {
    let attributes = context.query_port(port);
    attributes.is_ok_and(|port| port.state == PortState::ACTIVE)
}

/// Lower is better.
fn gid_rank(entry: &GidEntry) -> (bool, u8) {
    let scope = match entry.gid.ip() {
        IpAddr::V4(ip) if !ip.is_link_local() => 0,
        IpAddr::V6(ip) if !ip.is_unicast_link_local() => 1,
        _ => 2,
    };
    (entry.gid_type != GidType::ROCE_V2, scope)
}

/// A device's name for the life of the process, so that an error can hold it without allocating.
fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
    let mut names = lock(&NAMES);
    names.get(name).copied().unwrap_or_else(|| {
        let name = &*String::from(name).leak();
        names.insert(name);
        name
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn roce_v2_over_ipv4_is_the_best_gid_and_roce_v1_the_worst() {
        let entry = |ip: &str, gid_type| GidEntry {
            gid: ip.parse::<IpAddr>().unwrap().into(),
            gid_type,
            ..GidEntry::default()
        };
        let best_first = [
            entry("192.0.2.1", GidType::ROCE_V2),
            entry("2001:db8::1", GidType::ROCE_V2),
            entry("fe80::1", GidType::ROCE_V2),
            entry("192.0.2.1", GidType::ROCE_V1),
        ];
        assert!(best_first.is_sorted_by(|a, b| gid_rank(a) < gid_rank(b)));
    }
}
