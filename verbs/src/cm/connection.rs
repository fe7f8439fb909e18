//! Connecting and accepting in calls that wait, in a thread or a Tokio task.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use super::{Channel, ConnectRequest, Endpoint, Event, Options, ToAddress};
use crate::cq::Source;
use crate::error::Call;
use crate::{Device, ErrorKind, QueuePair, Result, wait};

/// Waits for peers at one address.
#[derive(Debug)]
pub struct Listener(Endpoint);

impl Listener {
    /// Listens at `address`; port 0 picks a free one.
    pub fn bind<Form>(device: &Device, address: impl ToAddress<Form>) -> Result<Self> {
        Channel::new(device)?.listen(address).map(Self)
    }

    /// The address that it listens at.
    pub fn local_addr(&self) -> SocketAddr {
        self.0.local_addr()
    }

    /// Takes the oldest request, if there is one.
    pub fn poll(&self) -> Result<Option<Incoming>> {
        loop {
            match self.0.channel.poll()? {
                Some(Event::Request(mut request)) => {
                    return request.isolate().map(|()| Some(Incoming(request)));
                }
                Some(Event::Failed {
                    endpoint, error, ..
                }) if endpoint == self.0.id => {
                    return Err(error);
                }
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// Sleeps until there is a request, for at most `timeout`.
    pub fn next(&self, timeout: Duration) -> Result<Incoming> {
        wait::until(self.call(), self.as_fd(), timeout, None, || self.poll())
    }

    /// Waits for a request. Cancelling it loses none.
    #[cfg(feature = "tokio")]
    pub async fn next_async(&self) -> Result<Incoming> {
        wait::until_async(self.call(), self.as_fd(), || self.poll()).await
    }

    fn call(&self) -> Call {
        self.0.channel.call("wait for a connection request")
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // No completion queue reads a channel that has no connection.
        self.0.channel.0.descriptor()
    }
}

/// A request that a [`Listener`] has taken. Dropping it rejects it.
#[derive(Debug)]
pub struct Incoming(ConnectRequest);

impl Incoming {
    /// What the peer sent, which a device may have padded with zeros.
    pub fn private_data(&self) -> &[u8] {
        self.0.private_data()
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.0.peer_addr()
    }

    /// Connects `qp` to the peer, and waits until that is done. Post its first receives before.
    pub fn accept(self, qp: &QueuePair, options: &Options) -> Result<Connection> {
        Connection::establish(self.0.accept(qp, options)?, options)
    }

    /// As [`Self::accept`], with no time limit. Cancelling it ends the connection.
    #[cfg(feature = "tokio")]
    pub async fn accept_async(self, qp: &QueuePair, options: &Options) -> Result<Connection> {
        Connection::establish_async(self.0.accept(qp, options)?).await
    }

    /// As [`ConnectRequest::reject`].
    pub fn reject(self, private_data: &[u8]) -> Result<()> {
        self.0.reject(private_data)
    }
}

/// An established connection. Dropping it ends it, and moves its queue pair to ERR.
///
/// The peer's disconnection flushes this side's requests once the program waits on, or goes on polling,
/// either the connection or one of the queue pair's completion queues.
#[derive(Debug)]
#[must_use = "dropping a connection ends it"]
pub struct Connection {
    endpoint: Endpoint,
    private_data: Vec<u8>,
    ended: bool,
}

impl Connection {
    /// Connects `qp` to the listener at `address`, and waits until that is done.
    pub fn connect<Form>(
        qp: &QueuePair,
        address: impl ToAddress<Form>,
        options: &Options,
    ) -> Result<Self> {
        let endpoint = Channel::new(qp.pd().device())?.connect(qp, address, options)?;
        Self::establish(endpoint, options)
    }

    /// As [`Self::connect`], with no time limit. Cancelling it gives up the connection.
    #[cfg(feature = "tokio")]
    pub async fn connect_async<Form>(
        qp: &QueuePair,
        address: impl ToAddress<Form>,
        options: &Options,
    ) -> Result<Self> {
        let address = super::address::Address::of(address);
        let address = address.resolve_async(qp.pd().call(CONNECT)).await?;
        let endpoint = Channel::new(qp.pd().device())?.connect(qp, address, options)?;
        Self::establish_async(endpoint).await
    }

    /// What the accepting side sent, if this side connected. A device may pad it with zeros.
    pub fn private_data(&self) -> &[u8] {
        &self.private_data
    }

    /// This side's address.
    pub fn local_addr(&self) -> SocketAddr {
        self.endpoint.local_addr()
    }

    /// The peer's address.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.endpoint.peer_addr()
    }

    /// Ends the connection, and flushes the queue pair's requests.
    pub fn disconnect(&self) -> Result<()> {
        self.endpoint.disconnect()
    }

    /// Whether either side has ended the connection.
    pub fn is_disconnected(&mut self) -> Result<bool> {
        while let Some(event) = self.endpoint.channel.poll()? {
            self.ended |= !matches!(event, Event::Established { .. });
        }
        Ok(self.ended)
    }

    /// Sleeps until either side has ended the connection, for at most `timeout`.
    pub fn wait_disconnect(&mut self, timeout: Duration) -> Result<()> {
        let channel = self.endpoint.channel.clone();
        let attempt = || Ok(self.is_disconnected()?.then_some(()));
        wait::until(
            channel.call(AWAIT_END),
            channel.as_fd(),
            timeout,
            None,
            attempt,
        )
    }

    /// Waits until either side has ended the connection.
    #[cfg(feature = "tokio")]
    pub async fn wait_disconnect_async(&mut self) -> Result<()> {
        let channel = self.endpoint.channel.clone();
        let attempt = || Ok(self.is_disconnected()?.then_some(()));
        wait::until_async(channel.call(AWAIT_END), channel.as_fd(), attempt).await
    }

    fn establish(endpoint: Endpoint, options: &Options) -> Result<Self> {
        let (channel, attempt) = (&endpoint.channel, || outcome(&endpoint));
        let data = wait::until(
            channel.call(CONNECT),
            channel.0.descriptor(),
            options.timeout,
            None,
            attempt,
        )?;
        Ok(Self::new(endpoint, data))
    }

    #[cfg(feature = "tokio")]
    async fn establish_async(endpoint: Endpoint) -> Result<Self> {
        let (channel, attempt) = (&endpoint.channel, || outcome(&endpoint));
        let data =
            wait::until_async(channel.call(CONNECT), channel.0.descriptor(), attempt).await?;
        Ok(Self::new(endpoint, data))
    }

    fn new(endpoint: Endpoint, private_data: Vec<u8>) -> Self {
        let ended = false;
        Self {
            endpoint,
            private_data,
            ended,
        }
    }
}

impl From<Connection> for Endpoint {
    fn from(connection: Connection) -> Self {
        connection.endpoint
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.endpoint.channel.as_fd()
    }
}

const CONNECT: &str = "connect";
const AWAIT_END: &str = "wait for a disconnection";

/// The peer's private data, once an endpoint that has its channel to itself is connected.
fn outcome(endpoint: &Endpoint) -> Result<Option<Vec<u8>>> {
    let call = endpoint.channel.call(CONNECT);
    match endpoint.channel.poll()? {
        None => Ok(None),
        Some(Event::Established { private_data, .. }) => Ok(Some(private_data)),
        Some(Event::Rejected {
            by_peer: true,
            private_data,
            ..
        }) => Err(call.rejected(private_data)),
        Some(Event::Rejected { .. }) => {
            let place = endpoint
                .peer_addr()
                .map_or("the address".into(), |at| at.to_string());
            Err(call.error(ErrorKind::NoListener, format!("nothing listens at {place}")))
        }
        Some(Event::Failed { error, .. }) => Err(error),
        Some(_) => Err(call.error(ErrorKind::Unreachable, "the peer left while connecting")),
    }
}
