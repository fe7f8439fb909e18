//! Endpoints: listeners, requests, and the two ends of a connection.

use std::fmt;
use std::net::SocketAddr;

use provider::CmId;
use provider::cm::{CmOption, ConnParam};

use super::channel::State;
use super::options::check_private_data;
use super::{Channel, MAX_ACCEPT_DATA, MAX_REJECT_DATA, Options};
use crate::sync::lock;
use crate::{QueuePair, Result, Transport};

/// Names an [`Endpoint`] in events. It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct EndpointId(pub(super) u64);

/// A listener, or one end of a connection. Dropping it stops the listening, or ends the connection
/// and moves its queue pair to ERR; no event names it afterwards.
#[must_use = "dropping an endpoint closes it"]
pub struct Endpoint {
    pub(super) channel: Channel,
    /// Alive, and in the channel's table, until this is dropped.
    pub(super) handle: CmId,
    pub(super) id: EndpointId,
}

impl Endpoint {
    /// Its name in events.
    pub fn id(&self) -> EndpointId {
        self.id
    }

    /// Its own address, which is unspecified until a connecting endpoint has found its route.
    pub fn local_addr(&self) -> SocketAddr {
        // SAFETY: the handle is alive, and no event changes it under the lock.
        let address = self.update(|_| unsafe { self.channel.0.manager().local_addr(self.handle) });
        address.unwrap_or(([0; 4], 0).into())
    }

    /// The peer's address, once it has one.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        // SAFETY: as in `local_addr`.
        self.update(|_| unsafe { self.channel.0.manager().peer_addr(self.handle) })
    }

    /// Ends the connection, unless it has ended, and flushes the queue pair's requests. Both sides
    /// then get [`Event::Disconnected`](super::Event::Disconnected).
    pub fn disconnect(&self) -> Result<()> {
        let inner = &self.channel.0;
        self.update(|state| {
            if !state.bound {
                return Ok(());
            }
            // SAFETY: the handle is alive.
            let told = unsafe { inner.manager().disconnect(self.handle) };
            // On iWARP the kernel closes in good order, which ERR would cut short.
            if inner.device.transport() != Transport::IWARP || told.is_err() {
                state.fail_qp()?;
            }
            match told {
                // The peer was first, and its event has not been taken yet.
                Err(error) if matches!(error.errno, libc::EINVAL | libc::ENOTCONN) => Ok(()),
                told => self.channel.call("disconnect").check(told),
            }
        })
    }

    /// Runs `change` with the channel locked.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut endpoints = lock(&self.channel.0.endpoints);
        change(
            endpoints
                .get_mut(&self.handle)
                .expect("an endpoint is in its channel's table"),
        )
    }

    pub(super) fn set_options(
        &self,
        ack_timeout: Option<u8>,
        other: Option<CmOption>,
    ) -> provider::Result<()> {
        let mut options = ack_timeout
            .map(CmOption::AckTimeout)
            .into_iter()
            .chain(other);
        // SAFETY: the handle is alive.
        options.try_for_each(|option| unsafe {
            self.channel.0.manager().set_option(self.handle, option)
        })
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        let inner = &self.channel.0;
        let mut endpoints = lock(&inner.endpoints);
        let state = endpoints.remove(&self.handle);
        inner.forget_events(self.handle);
        // SAFETY: the handle is ours, and the lock keeps events for it from being handled.
        let destroyed = unsafe { inner.manager().destroy_id(self.handle) };
        drop(endpoints);
        inner.device.leak_unless(destroyed, || self.channel.clone());
        if let Some(Err(error)) = state.map(|mut state| state.fail_qp()) {
            log::warn!("{error}");
        }
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Endpoint").field(&self.id.0).finish()
    }
}

/// A peer's request for a connection. Dropping it rejects it.
#[derive(Debug)]
pub struct ConnectRequest {
    endpoint: Endpoint,
    listener: EndpointId,
    offer: ConnParam,
}

impl ConnectRequest {
    pub(super) fn new(endpoint: Endpoint, listener: EndpointId, offer: ConnParam) -> Self {
        Self {
            endpoint,
            listener,
            offer,
        }
    }

    /// The listener that it came to.
    pub fn listener(&self) -> EndpointId {
        self.listener
    }

    /// What the peer sent, which a device may have padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.offer.private_data
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.endpoint.peer_addr()
    }

    /// Connects `qp` to the peer. Post its first receives before this. One of
    /// [`Event::Established`](super::Event::Established), `Rejected` and `Failed` follows.
    pub fn accept(self, qp: &QueuePair, options: &Options) -> Result<Endpoint> {
        let Self {
            endpoint, offer, ..
        } = self;
        let (inner, call) = (
            &endpoint.channel.0,
            endpoint.channel.call("accept a connection"),
        );
        inner
            .device
            .check_owns(call, qp.pd().device(), "queue pair")?;
        let mut answer = options.offer(call, &qp.core, MAX_ACCEPT_DATA)?;
        answer.responder_resources = answer.responder_resources.min(offer.responder_resources);
        answer.initiator_depth = answer.initiator_depth.min(offer.initiator_depth);
        call.check(endpoint.set_options(options.ack_timeout, None))?;
        endpoint.update(|state| {
            // SAFETY: the handle is alive.
            unsafe {
                inner.bring_up(call, endpoint.handle, &qp.core, &answer, true)?;
                (state.qp, state.bound) = (Some(qp.core.clone()), true);
                call.check(inner.manager().accept(endpoint.handle, &answer))
            }
        })?;
        qp.core.set_ready(true);
        Ok(endpoint)
    }

    /// Refuses the connection, with at most [`MAX_REJECT_DATA`] bytes for the peer's program.
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        let Endpoint {
            channel, handle, ..
        } = &self.endpoint;
        let call = channel.call("reject a connection");
        check_private_data(call, private_data, MAX_REJECT_DATA)?;
        // SAFETY: the handle is alive.
        call.check(unsafe { channel.0.manager().reject(*handle, private_data) })
    }

    /// Gives it a new channel to itself.
    pub(super) fn isolate(&mut self) -> Result<()> {
        let Endpoint {
            channel: old,
            handle,
            ..
        } = &self.endpoint;
        let (new, mut endpoints) = (Channel::new(&old.0.device)?, lock(&old.0.endpoints));
        // SAFETY: the handle and both channels are alive, and of one device.
        let moved = unsafe { old.0.manager().migrate_id(*handle, new.0.handle) };
        old.call("accept a connection").check(moved)?;
        lock(&new.0.endpoints).extend(endpoints.remove_entry(handle));
        drop(endpoints);
        self.endpoint.channel = new;
        Ok(())
    }
}
