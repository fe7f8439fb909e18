//! Finding, opening and querying devices.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::{Arc, Mutex, OnceLock};

use provider::{Context, Features};
use soft_rdma::DataPath;

use crate::defaults::Defaults;
use crate::error::Call;
use crate::interfaces::Interface;
use crate::sync::lock;
use crate::{
    Capability, DeviceAttr, ErrorKind, GidEntry, Locality, PathProperties, PortAttr, Result,
    Settings, Transport, hardware,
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
    defaults: Defaults,
    /// The addresses that it is known to serve.
    served: OnceLock<Vec<Interface>>,
    events: crate::event::Events,
}

pub(crate) const OPEN: Call = Call {
    what: "open a device",
    device: "",
};

impl Device {
    /// Opens the device that `FARSIDE_DEVICE` names, else the first of [`Self::open_cards`], else on a
    /// machine with no card `soft0`. Of a list, it opens the first. Under `FARSIDE_CARD` or
    /// `FARSIDE_CHECK` the default is `soft0`.
    pub fn open_default() -> Result<Self> {
        Self::with_settings(&settings_from_env()?)
    }

    /// Opens the device called `name`, with the other settings from the environment.
    pub fn open(name: &str) -> Result<Self> {
        Self::with_settings(&settings_from_env()?.with_device(name.into()))
    }

    /// As [`Self::open_default`], with `settings` in place of the environment.
    pub fn with_settings(settings: &Settings) -> Result<Self> {
        match settings.device_names().next() {
            Some(soft_rdma::NAME) => Self::software(settings),
            Some(name) => Self::hardware(name, settings),
            None if settings.card.is_some() || settings.check.is_on() => Self::software(settings),
            None => {
                let best = Self::open_cards(settings)?.into_iter().next();
                best.map_or_else(|| Self::software(settings), Ok)
            }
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
        Self::new(context, data_path, settings)
    }

    pub(crate) fn hardware(name: &str, settings: &Settings) -> Result<Self> {
        let names: Vec<_> = devices().into_iter().map(|info| info.name).collect();
        if !names.iter().any(|known| known == name) {
            let reason = format!("none is called {name:?}; there are: {}", names.join(", "));
            return Err(OPEN.error(ErrorKind::NotFound, reason));
        }
        let call = Call {
            what: "start",
            device: intern(name),
        };
        let device = Self::new(call.check(hardware::open(name))?, None, settings)?;
        if settings.addr.is_some() {
            device.ip_address()?;
        }
        Ok(device)
    }

    pub(crate) fn new(
        context: Box<dyn Context>,
        data_path: Option<DataPath>,
        settings: &Settings,
    ) -> Result<Self> {
        let name = intern(context.name());
        let call = Call {
            what: "query the attributes",
            device: name,
        };
        let attributes = call.check(context.query_device())?;
        // A sandbox may hide the interfaces, which only the connection manager needs.
        let interfaces = Interface::all().unwrap_or_default();
        let defaults = Defaults::new(&*context, attributes.phys_port_cnt, settings, interfaces);
        let call = Call {
            what: "start",
            ..call
        };
        Ok(Self(Arc::new(Inner {
            name,
            attributes,
            features: context.features(),
            defaults: call.check(defaults)?,
            served: OnceLock::new(),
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

    /// How many bytes of regions and queues this process may have, if that is limited: by `ulimit -l`
    /// on a card, unless the process may exceed that, and by a card model's `memlock`.
    pub fn lockable_bytes(&self) -> Option<u64> {
        self.context().lockable_bytes()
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

    /// The port that queue pairs use unless told otherwise: `FARSIDE_IB_PORT`, or else the first that
    /// was active at opening, and on RoCE had an address.
    pub fn default_port(&self) -> u8 {
        self.0.defaults.port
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

    /// The GID that queue pairs use unless told otherwise: `FARSIDE_GID_INDEX`, or else one with an
    /// address of this network namespace, RoCEv2 before the older kinds, and IPv4 before routable
    /// IPv6 before link-local addresses.
    pub fn default_gid(&self, port: u8) -> Result<GidEntry> {
        let (defaults, mut gids) = (self.defaults(), self.gids(port)?);
        if let Some(index) = defaults.gid_index.filter(|_| port == defaults.port) {
            gids.retain(|entry| entry.gid_index == index.into());
        }
        let best = gids.into_iter().min_by_key(|it| defaults.gid_rank(it));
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

    pub(crate) fn defaults(&self) -> &Defaults {
        &self.0.defaults
    }

    pub(crate) fn served(&self) -> &OnceLock<Vec<Interface>> {
        &self.0.served
    }

    /// The most entries that its driver is trusted to gather for an inline request. A
    /// [`raw`](crate::raw) post joins those of a longer list.
    pub fn inline_segments(&self) -> i32 {
        match self.0.features.contains(Features::GATHERS_INLINE) {
            true => self.attributes().max_sge,
            false => 1,
        }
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
