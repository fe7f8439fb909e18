//! Event channels, which drive each connection through its steps.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use provider::abi::{CmEventType, PortSpace};
use provider::cm::{
    CmEvent, CmOption, ConnParam, ConnectionManager, REJECT_BY_PEER, REJECT_NO_LISTENER,
};
use provider::{CmChannelHandle, CmId};
use rustc_hash::FxHashMap;

use super::address::Address;
use super::{ConnectRequest, Endpoint, EndpointId, MAX_CONNECT_DATA, Options, ToAddress};
use crate::cq::Source;
use crate::error::Call;
use crate::mailbox::Mailbox;
use crate::qp::QpCore;
use crate::sync::{lock, unique_id};
use crate::{Device, Error, ErrorKind, QpAttr, QpState, QueuePair, Result, Transport, wait};

/// How many requests may wait for a listener's program. Linux lowers it to the sysctl
/// `net.rdma_ucm.max_backlog`, which is 1,024 unless it is raised.
const BACKLOG: u32 = 16_384;
/// The status of a rejection by a kernel that has waited too long for this side's answer.
const REJECT_TIMEOUT: i32 = 4;
const TAKE: &str = "take a connection event";

/// What has happened to an [`Endpoint`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Event {
    /// A peer asks a listener for a connection.
    Request(ConnectRequest),
    /// The queue pair is ready to send.
    #[non_exhaustive]
    Established {
        /// The endpoint.
        endpoint: EndpointId,
        /// What the accepting side sent, if this side connected.
        private_data: Vec<u8>,
    },
    /// The connection was refused, or the peer exited before it was established.
    #[non_exhaustive]
    Rejected {
        /// The endpoint.
        endpoint: EndpointId,
        /// What the peer sent with its refusal.
        private_data: Vec<u8>,
        /// False if nothing listens at the address.
        by_peer: bool,
    },
    /// The connection could not be made, or its device has gone.
    #[non_exhaustive]
    Failed {
        /// The endpoint.
        endpoint: EndpointId,
        /// Why.
        error: Error,
        /// Whether a route was found, and then one side's program did not answer in time.
        timed_out: bool,
    },
    /// Either side has ended the connection, and the queue pair is in ERR.
    #[non_exhaustive]
    Disconnected {
        /// The endpoint.
        endpoint: EndpointId,
    },
}

/// The events of any number of endpoints. Connections advance only while it is polled, and its
/// descriptor is readable whenever that is due. Clones share it.
#[derive(Clone)]
pub struct Channel(pub(super) Arc<Inner>);

pub(super) struct Inner {
    pub device: Device,
    pub handle: CmChannelHandle,
    fd: RawFd,
    id: u64,
    /// What a completion queue has read. Locked after `endpoints`.
    mailbox: Mailbox<CmEvent>,
    /// Held while an event is handled, so that its endpoint cannot be destroyed meanwhile.
    pub endpoints: Mutex<FxHashMap<CmId, State>>,
}

pub(super) struct State {
    pub id: EndpointId,
    pub qp: Option<Arc<QpCore>>,
    /// What the connecting side will ask for.
    offer: ConnParam,
    timeout_ms: u32,
    /// Whether the queue pair has been moved on for this connection, and so ends with it.
    pub bound: bool,
}

impl State {
    pub fn fail_qp(&mut self) -> Result<()> {
        let qp = self.qp.as_ref().filter(|_| self.bound);
        self.bound = false;
        qp.map_or(Ok(()), |qp| qp.set_error())
    }
}

impl Channel {
    /// Makes a channel for connections on `device`.
    pub fn new(device: &Device) -> Result<Self> {
        let manager = device.context().connection_manager();
        let made = manager.and_then(|manager| manager.create_event_channel());
        let (handle, fd) = device.call("create a connection channel").check(made)?;
        let (device, endpoints) = (device.clone(), Mutex::default());
        Ok(Self(Arc::new(Inner {
            device,
            handle,
            fd,
            id: unique_id(),
            mailbox: Mailbox::default(),
            endpoints,
        })))
    }

    /// Listens at `address`; port 0 picks a free one.
    pub fn listen<Form>(&self, address: impl ToAddress<Form>) -> Result<Endpoint> {
        let call = self.call("listen");
        let address = Address::of(address).resolve(call)?;
        let (endpoint, manager) = (self.create(call)?, self.0.manager());
        // On iWARP, the connections that it accepts take their class from it.
        let class = self.0.device.defaults().traffic_class;
        call.check(endpoint.set_options(None, class.map(CmOption::TypeOfService)))?;
        // SAFETY: `endpoint` keeps the handle alive.
        let listening = unsafe {
            let bound = manager.bind_addr(endpoint.handle, address);
            bound.and_then(|()| manager.listen(endpoint.handle, BACKLOG))
        };
        call.check(listening.map_err(|mut error| {
            // Linux gives the same number for a port that a wildcard address has or wants.
            if error.errno == libc::EADDRNOTAVAIL
                && address.port() != 0
                && self.serves(address.ip())
            {
                error = provider::Error::new(libc::EADDRINUSE, "the port is in use");
            }
            at(address, error)
        }))?;
        Ok(endpoint)
    }

    /// Starts to connect `qp` to the listener at `address`. One of [`Event::Established`],
    /// [`Event::Rejected`] and [`Event::Failed`] follows.
    ///
    /// It waits only to look up a name. A queue pair that has had a connection is refused.
    pub fn connect<Form>(
        &self,
        qp: &QueuePair,
        address: impl ToAddress<Form>,
        options: &Options,
    ) -> Result<Endpoint> {
        let call = self.call("connect");
        let address = Address::of(address).resolve(call)?;
        self.0
            .device
            .check_owns(call, qp.pd().device(), "queue pair")?;
        let offer = options.offer(call, &qp.core, MAX_CONNECT_DATA)?;
        let timeout_ms = options.timeout.as_millis().clamp(1, i32::MAX as u128) as u32;
        let endpoint = self.create(call)?;
        endpoint.update(|state| {
            (state.qp, state.offer, state.timeout_ms) = (Some(qp.core.clone()), offer, timeout_ms);
        });
        let device = &self.0.device;
        let class = options.type_of_service.or(device.defaults().traffic_class);
        call.check(endpoint.set_options(options.ack_timeout, class.map(CmOption::TypeOfService)))?;
        let source = device.source_for(address.ip()).map(|ip| (ip, 0).into());
        // SAFETY: `endpoint` keeps the handle alive.
        let started = unsafe {
            self.0
                .manager()
                .resolve_addr(endpoint.handle, source, address, timeout_ms)
        };
        call.check(started.map_err(|error| at(address, error)))?;
        Ok(endpoint)
    }

    /// Takes the connections as far as they go, until there is an event or nothing to do.
    pub fn poll(&self) -> Result<Option<Event>> {
        loop {
            let mut endpoints = lock(&self.0.endpoints);
            let event = self.0.mailbox.take(|| self.0.read_event());
            let Some(event) = self.call(TAKE).check(event)? else {
                return Ok(None);
            };
            if event.event_type == CmEventType::CONNECT_REQUEST {
                let listener = event.listener.and_then(|handle| endpoints.get(&handle));
                let listener = listener.map_or(EndpointId(0), |state| state.id);
                let endpoint = self.adopt(&mut endpoints, event.id);
                return Ok(Some(Event::Request(ConnectRequest::new(
                    endpoint,
                    listener,
                    event.param,
                ))));
            }
            let Some(state) = endpoints.get_mut(&event.id) else {
                continue;
            };
            let timed_out = [
                (CmEventType::UNREACHABLE, -libc::ETIMEDOUT),
                (CmEventType::REJECTED, REJECT_TIMEOUT),
            ]
            .contains(&(event.event_type, event.status));
            // SAFETY: an endpoint in the table is alive.
            match unsafe { self.advance(state, event) } {
                Ok(None) => {}
                Ok(event) => return Ok(event),
                Err(error) => {
                    state
                        .fail_qp()
                        .unwrap_or_else(|error| log::warn!("{error}"));
                    return Ok(Some(Event::Failed {
                        endpoint: state.id,
                        error,
                        timed_out,
                    }));
                }
            }
        }
    }

    /// Sleeps until there is an event, for at most `timeout`.
    pub fn wait(&self, timeout: Duration) -> Result<Event> {
        wait::until(self.call(TAKE), self.as_fd(), timeout, None, || self.poll())
    }

    /// Waits for an event. Cancelling it loses none.
    #[cfg(feature = "tokio")]
    pub async fn wait_async(&self) -> Result<Event> {
        wait::until_async(self.call(TAKE), self.as_fd(), || self.poll()).await
    }

    /// Whether `ip` is an address of the device.
    pub(crate) fn serves(&self, ip: IpAddr) -> bool {
        self.listen((ip, 0)).is_ok()
    }

    pub(super) fn call(&self, what: &'static str) -> Call {
        self.0.device.call(what)
    }

    /// Has a wait for the completions of `qp` notice when its connection ends.
    fn subscribe(&self, call: Call, qp: &QpCore) -> Result<()> {
        let source: Arc<dyn Source> = self.0.clone();
        qp.subscribe(&source).map_err(|error| call.os(error))
    }

    fn create(&self, call: Call) -> Result<Endpoint> {
        // SAFETY: the channel is alive.
        let handle =
            call.check(unsafe { self.0.manager().create_id(self.0.handle, PortSpace::TCP) })?;
        Ok(self.adopt(&mut lock(&self.0.endpoints), handle))
    }

    fn adopt(&self, endpoints: &mut FxHashMap<CmId, State>, handle: CmId) -> Endpoint {
        let (id, offer) = (EndpointId(unique_id()), ConnParam::default());
        endpoints.insert(
            handle,
            State {
                id,
                qp: None,
                offer,
                timeout_ms: 0,
                bound: false,
            },
        );
        Endpoint {
            channel: self.clone(),
            handle,
            id,
        }
    }

    /// Takes the step that `event` calls for.
    ///
    /// # Safety
    ///
    /// The event's endpoint is alive.
    unsafe fn advance(&self, state: &mut State, event: CmEvent) -> Result<Option<Event>> {
        let (call, manager) = (self.call("connect"), self.0.manager());
        let (handle, endpoint, peer) = (event.id, state.id, event.param);
        // SAFETY: the caller vouches for the handle.
        unsafe {
            Ok(Some(match (event.event_type, state.qp.clone()) {
                (CmEventType::ADDR_RESOLVED, _) => {
                    return call
                        .check(manager.resolve_route(handle, state.timeout_ms))
                        .map(|()| None);
                }
                (CmEventType::ROUTE_RESOLVED, _) => match manager.connect(handle, &state.offer) {
                    Ok(()) => return Ok(None),
                    // Soft-iWARP makes its TCP connection inside the call.
                    Err(error) if error.errno == libc::ECONNREFUSED => Event::Rejected {
                        endpoint,
                        private_data: Vec::new(),
                        by_peer: false,
                    },
                    Err(error) if error.errno == libc::ETIMEDOUT => {
                        return Err(call.error(ErrorKind::Unreachable, error.to_string()));
                    }
                    Err(error) => return Err(call.failed(error)),
                },
                (CmEventType::CONNECT_RESPONSE, Some(qp)) => {
                    state.bound = true;
                    if let Err(error) = self.0.bring_up(call, handle, &qp, &state.offer, false) {
                        let _ = manager.reject(handle, &[]); // The peer otherwise times out.
                        return Err(error);
                    }
                    self.subscribe(call, &qp)?;
                    call.check(manager.establish(handle))?;
                    Event::Established {
                        endpoint,
                        private_data: peer.private_data,
                    }
                }
                (CmEventType::ESTABLISHED, Some(qp)) => {
                    let accepted = std::mem::replace(&mut state.bound, true);
                    qp.set_ready(true);
                    self.subscribe(call, &qp)?;
                    let private_data = if accepted {
                        Vec::new()
                    } else {
                        peer.private_data
                    };
                    Event::Established {
                        endpoint,
                        private_data,
                    }
                }
                (CmEventType::REJECTED, _) => {
                    state.fail_qp()?;
                    // iWARP gives an `errno`: a TCP reset, unless the peer's program has answered.
                    let by_peer = match (event.status, -event.status) {
                        (REJECT_BY_PEER, _) | (_, libc::ECONNREFUSED) => true,
                        (REJECT_NO_LISTENER, _) | (_, libc::ECONNRESET) => false,
                        (status, _) => {
                            let reason =
                                format!("the peer's kernel rejects it with status {status}");
                            return Err(call.error(ErrorKind::Unreachable, reason));
                        }
                    };
                    Event::Rejected {
                        endpoint,
                        private_data: peer.private_data,
                        by_peer,
                    }
                }
                (CmEventType::DISCONNECTED, _) => {
                    state.fail_qp()?;
                    Event::Disconnected { endpoint }
                }
                (
                    kind @ (CmEventType::ADDR_ERROR
                    | CmEventType::ROUTE_ERROR
                    | CmEventType::CONNECT_ERROR
                    | CmEventType::UNREACHABLE
                    | CmEventType::DEVICE_REMOVAL),
                    _,
                ) => {
                    let cause = std::io::Error::from_raw_os_error(event.status.saturating_abs());
                    let reason = format!("the peer cannot be reached ({kind}: {cause})");
                    return Err(call.error(ErrorKind::Unreachable, reason));
                }
                // Such as TIMEWAIT_EXIT.
                _ => return Ok(None),
            }))
        }
    }
}

impl Inner {
    pub fn manager(&self) -> &dyn ConnectionManager {
        let manager = self.device.context().connection_manager();
        manager.expect("the device had a connection manager when the channel was made")
    }

    fn read_event(&self) -> provider::Result<Option<CmEvent>> {
        // SAFETY: the channel is alive.
        unsafe { self.manager().next_event(self.handle) }
    }

    /// Drops the events that are kept for an endpoint that is going, as the device does with its own.
    /// The caller holds `endpoints`.
    pub fn forget_events(&self, handle: CmId) {
        self.mailbox.change(|kept| {
            let mut gone = vec![handle];
            for request in kept.iter().filter(|event| event.listener == Some(handle)) {
                // SAFETY: nothing else has seen the request's endpoint. Destroying it rejects it.
                let _ = unsafe { self.manager().destroy_id(request.id) };
                gone.push(request.id);
            }
            kept.retain(|event| !gone.contains(&event.id));
        });
    }

    /// Moves `qp` to RTS along the endpoint's route, for this side's `offer`, whose depths hold if it
    /// `accepts`. On iWARP the kernel does that.
    ///
    /// # Safety
    ///
    /// The endpoint is alive.
    pub unsafe fn bring_up(
        &self,
        call: Call,
        handle: CmId,
        qp: &QpCore,
        offer: &ConnParam,
        accepts: bool,
    ) -> Result<()> {
        if self.device.transport() == Transport::IWARP {
            return Ok(());
        }
        for state in [QpState::INIT, QpState::RTR, QpState::RTS] {
            // SAFETY: the caller vouches for the handle.
            let (mut attributes, mask) =
                call.check(unsafe { self.manager().init_qp_attr(handle, state) })?;
            attributes.min_rnr_timer = offer.min_rnr_timer();
            if accepts {
                attributes.max_dest_rd_atomic = offer.responder_resources;
                attributes.max_rd_atomic = offer.initiator_depth;
            }
            self.apply_defaults(&mut attributes);
            qp.modify(&attributes, mask)?;
        }
        Ok(())
    }

    /// Linux takes the partition from the IPoIB interface, the service level from the subnet
    /// manager and the version of RoCE from configfs. The settings come before those.
    fn apply_defaults(&self, attributes: &mut QpAttr) {
        let (defaults, path) = (self.device.defaults(), &mut attributes.ah_attr);
        attributes.pkey_index = defaults.pkey_index.unwrap_or(attributes.pkey_index);
        path.sl = defaults.service_level.unwrap_or(path.sl);
        // A class that the caller asked for has come with the route.
        if path.grh.traffic_class == 0 {
            path.grh.traffic_class = defaults.traffic_class.unwrap_or(0);
        }
        let gid_at = |index: u8| {
            let entry = self.device.context().query_gid(defaults.port, index.into());
            entry.ok().flatten().map(|entry| entry.gid)
        };
        if let Some(index) = defaults.gid_index
            && gid_at(index) == gid_at(path.grh.sgid_index)
        {
            path.grh.sgid_index = index;
        }
    }
}

fn at(address: SocketAddr, error: provider::Error) -> provider::Error {
    provider::Error::new(error.errno, format!("{address}: {error}"))
}

impl Source for Inner {
    fn id(&self) -> u64 {
        self.id
    }

    fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: it stays open until the channel is destroyed.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }

    fn catch_up(&self) {
        const ENDINGS: [CmEventType; 2] = [CmEventType::DISCONNECTED, CmEventType::DEVICE_REMOVAL];
        let endpoints = lock(&self.endpoints);
        let filled = self.mailbox.fill(|| {
            let event = self.device.call(TAKE).check(self.read_event())?;
            let ending = event.as_ref().filter(|it| ENDINGS.contains(&it.event_type));
            if let Some(state) = ending.and_then(|event| endpoints.get(&event.id))
                && let Some(qp) = state.qp.as_ref().filter(|_| state.bound)
            {
                qp.set_error().unwrap_or_else(|error| log::warn!("{error}"));
            }
            Ok(event)
        });
        filled.unwrap_or_else(|error: Error| log::warn!("{error}"));
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.mailbox.fd(self.0.descriptor())
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and every endpoint held a share of `self`.
        let destroyed = unsafe { self.manager().destroy_event_channel(self.handle) };
        self.device.leak_unless(destroyed, || self.device.clone());
    }
}

impl fmt::Debug for Channel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Channel").field(&self.0.device).finish()
    }
}
