//! An id: its C struct, channel, addresses and options.

use std::cell::UnsafeCell;
use std::ffi::{c_int, c_void};
use std::net::{IpAddr, SocketAddr};
use std::ptr;
use std::sync::{Arc, Mutex, MutexGuard};

use libc::sockaddr;
use provider::abi::objects::QpInitAttr;
use provider::abi::rdmacm::{self, EventChannel, from_sockaddr, to_sockaddr};
use provider::abi::{Gid, PortSpace, QpType};
use provider::cm::{CmOption, ConnectionManager};
use provider::{CmId, Error, Result};

use super::channel::Channel;
use crate::call::{Arg, field, lock, or_minus_one};
use crate::context::Context;
use crate::ibv::pd::Pd;
use crate::ibv::{PKEY, PORT};
use crate::object::Object;
use crate::wait::Unacknowledged;

/// The program's `struct rdma_cm_id *` is a pointer to this. The manager owns it.
#[repr(C)]
pub struct Id {
    public: UnsafeCell<rdmacm::CmId>,
    pub handle: CmId,
    /// The domain of the queues for which the program names none. Its context is the id's.
    default_pd: Arc<Object<Pd>>,
    pub events: Unacknowledged,
    state: Mutex<State>,
}

// SAFETY: `public` is reached only as the manual pages allow, and the program's pointers in
// `state` belong to no thread.
unsafe impl Send for Id {}
// SAFETY: as for `Send`.
unsafe impl Sync for Id {}

pub struct State {
    pub channel: Arc<Channel>,
    /// Whether the channel is the id's own, and each call waits for its event.
    pub is_synchronous: bool,
    /// What the peer's request offers, as `responder_resources` and `initiator_depth`.
    pub offered_depths: [u8; 2],
    /// Whether the program has been told that the connection is over.
    pub has_ended: bool,
    /// What `route.path_rec` points at.
    path: Option<Box<PathRecord>>,
    /// The queue pair that `rdma_get_request` makes for each of a listener's requests.
    pub template: Option<QpInitAttr>,
    /// The multicast groups joined, and whether it receives from each.
    pub groups: Vec<(Gid, bool)>,
}

/// `struct ibv_sa_path_rec`.
#[derive(Default)]
#[repr(C)]
struct PathRecord {
    dgid: Gid,
    sgid: Gid,
    lids: [u16; 2],
    raw_traffic: c_int,
    flow_label: u32,
    hop_limit: u8,
    traffic_class: u8,
    reversible: c_int,
    numb_path: u8,
    pkey: u16,
    sl: u8,
    mtu_selector: u8,
    mtu: u8,
    rate_and_lifetime: [u8; 5],
}

impl Id {
    /// Wraps the device's `handle`, whose events come on `channel`.
    pub fn new(
        handle: CmId,
        channel: Arc<Channel>,
        default_pd: Arc<Object<Pd>>,
        space: PortSpace,
        context: *mut c_void,
    ) -> Self {
        let public = rdmacm::CmId {
            channel: channel.pointer(),
            context,
            ps: space,
            qp_type: qp_type_of(space),
            ..Default::default()
        };
        Self {
            public: UnsafeCell::new(public),
            handle,
            default_pd,
            events: Unacknowledged::default(),
            state: Mutex::new(State {
                channel,
                is_synchronous: false,
                offered_depths: [0; 2],
                has_ended: false,
                path: None,
                template: None,
                groups: Vec::new(),
            }),
        }
    }

    /// Sends its events to `channel`, or makes it synchronous if that is null.
    pub fn migrate(&self, channel: *mut EventChannel) -> Result<()> {
        let (is_synchronous, channel) = (
            channel.is_null(),
            Channel::given_or_new(channel, self.context())?,
        );
        let mut state = self.state();
        // SAFETY: the id and the channel are live.
        self.call(|cm, id| unsafe { cm.migrate_id(id, channel.handle) })?;
        if state.is_synchronous {
            Channel::release(state.channel.pointer());
        }
        field!(self, channel).set(channel.pointer());
        (state.channel, state.is_synchronous) = (channel, is_synchronous);
        Ok(())
    }

    pub fn public(&self) -> *mut rdmacm::CmId {
        self.public.get()
    }

    pub fn pointer(&self) -> *mut rdmacm::CmId {
        ptr::from_ref(self).cast_mut().cast()
    }

    pub fn context(&self) -> &Context {
        &self.default_pd.context
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn is_datagram(&self) -> bool {
        field!(self, ps).get() == PortSpace::UDP
    }

    /// Makes a call on the device's connection manager about this id.
    pub fn call<T>(
        &self,
        call: impl FnOnce(&dyn ConnectionManager, CmId) -> Result<T>,
    ) -> Result<T> {
        call(self.context().device.connection_manager()?, self.handle)
    }

    /// Copies the device's view of its addresses to the C struct. An id that has a specific local
    /// address belongs to the device.
    pub fn update_addresses(&self) -> Result<()> {
        // SAFETY: the id is live.
        let (local, peer) =
            self.call(|cm, id| unsafe { Ok((cm.local_addr(id), cm.peer_addr(id))) })?;
        if let Some(peer) = peer {
            field!(self, route.addr.dst).set(to_sockaddr(peer));
            field!(self, route.addr.dgid).set(peer.ip().into());
        }
        let Some(local) = local else {
            return Ok(());
        };
        field!(self, route.addr.src).set(to_sockaddr(local));
        if peer.is_some() || !IpAddr::is_unspecified(&local.ip()) {
            field!(self, route.addr.sgid).set(local.ip().into());
            field!(self, route.addr.pkey).set(PKEY.to_be());
            field!(self, verbs).set(self.context().public());
            field!(self, port_num).set(PORT);
            field!(self, pd).update(|pd| match pd.is_null() {
                true => self.default_pd.pointer(),
                false => pd,
            });
        }
        Ok(())
    }

    /// Gives the C struct its one path.
    pub fn update_path(&self) -> Result<()> {
        const EXACTLY: u8 = 2;
        let port = self.context().device.query_port(PORT)?;
        let path = PathRecord {
            dgid: field!(self, route.addr.dgid).get(),
            sgid: field!(self, route.addr.sgid).get(),
            hop_limit: 64,
            reversible: 1,
            numb_path: 1,
            pkey: PKEY.to_be(),
            mtu_selector: EXACTLY,
            mtu: port.active_mtu.0 as u8,
            ..Default::default()
        };
        let mut state = self.state();
        let path: *mut PathRecord = &mut **state.path.insert(Box::new(path));
        field!(self, route.path_rec).set(path.cast());
        field!(self, route.num_paths).set(1);
        Ok(())
    }

    pub fn bind(&self, address: SocketAddr) -> Result<()> {
        // SAFETY: the id is live.
        self.call(|cm, id| unsafe { cm.bind_addr(id, address) })?;
        self.update_addresses()
    }

    /// The address at one end of its route, if that is known.
    pub fn address(&self, end: End) -> Option<SocketAddr> {
        let storage = match end {
            End::Local => field!(self, route.addr.src).get(),
            End::Peer => field!(self, route.addr.dst).get(),
        };
        // SAFETY: the storage holds a whole address of any family.
        unsafe { from_sockaddr((&raw const storage).cast()) }
    }
}

pub enum End {
    Local,
    Peer,
}

pub fn qp_type_of(space: PortSpace) -> QpType {
    match space {
        PortSpace::UDP => QpType::UD,
        _ => QpType::RC,
    }
}

/// The IP address and port that the program gave as `name`.
pub fn ip_address(address: &Arg<sockaddr>, name: &str) -> Result<SocketAddr> {
    let family = address.get(name)?.sa_family;
    // SAFETY: the program's address is whole.
    unsafe { from_sockaddr(address.raw()) }.ok_or_else(|| {
        let reason = format!("{name} has family {family}, and not AF_INET or AF_INET6");
        Error::new(libc::EAFNOSUPPORT, reason)
    })
}

#[unsafe(no_mangle)]
extern "C" fn rdma_bind_addr(id: Arg<Id>, address: Arg<sockaddr>) -> c_int {
    or_minus_one("rdma_bind_addr", || {
        id.get("id")?.bind(ip_address(&address, "addr")?)
    })
}

/// In network byte order.
fn port(id: &Arg<Id>, end: End) -> u16 {
    let address = id.optional().and_then(|id| id.address(end));
    address.map_or(0, |address| address.port().to_be())
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_src_port(id: Arg<Id>) -> u16 {
    port(&id, End::Local)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_get_dst_port(id: Arg<Id>) -> u16 {
    port(&id, End::Peer)
}

#[unsafe(no_mangle)]
extern "C" fn rdma_set_option(
    id: Arg<Id>,
    level: c_int,
    name: c_int,
    value: Arg<u8>,
    len: usize,
) -> c_int {
    use rdmacm::{OPTION_ID, OPTION_ID_ACK_TIMEOUT, OPTION_ID_AFONLY};
    use rdmacm::{OPTION_ID_REUSEADDR, OPTION_ID_TOS};
    or_minus_one("rdma_set_option", || {
        // SAFETY: this is the length that the program gave.
        let (id, value) = (id.get("id")?, unsafe { value.array("optval", len)? });
        let option = match (level, name, value) {
            (OPTION_ID, OPTION_ID_TOS, &[tos]) => CmOption::TypeOfService(tos),
            (OPTION_ID, OPTION_ID_ACK_TIMEOUT, &[timeout]) => CmOption::AckTimeout(timeout),
            (OPTION_ID, OPTION_ID_REUSEADDR, [_, _, _, _]) => {
                CmOption::ReuseAddress(value != [0; 4])
            }
            (OPTION_ID, OPTION_ID_AFONLY, [_, _, _, _]) => CmOption::FamilyOnly(value != [0; 4]),
            (OPTION_ID, OPTION_ID_TOS..=OPTION_ID_ACK_TIMEOUT, _) => {
                let reason = format!("option {name} does not take a value of {len} bytes");
                return Err(Error::invalid(reason));
            }
            _ => {
                let reason = format!("there is no option {name} at level {level}");
                return Err(Error::new(libc::ENOSYS, reason));
            }
        };
        // SAFETY: the id is live.
        id.call(|cm, id| unsafe { cm.set_option(id, option) })
    })
}
