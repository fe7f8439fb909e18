//! Set-up through the connection manager, by IP address and port.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Instant;

use rustc_hash::FxHashMap;
use verbs::cm::{Channel, ConnectRequest, Endpoint, EndpointId, Event, Options};
use verbs::{Device, QueuePair};

use super::notice::{Notice, QueuePairs, Setup};
use crate::base::Result;
use crate::path::directory::Contact;
use crate::path::link::LinkId;

pub struct ByManager {
    last_call: Option<ConnectRequest>,
    endpoints: FxHashMap<LinkId, Endpoint>,
    links: FxHashMap<EndpointId, LinkId>,
    listener: Endpoint,
    channel: Channel,
}

impl ByManager {
    pub fn listen(device: &Device) -> Result<Self> {
        let channel = Channel::new(device)?;
        Ok(Self {
            last_call: None,
            endpoints: FxHashMap::default(),
            links: FxHashMap::default(),
            listener: channel.listen((device.ip_address()?, 0))?,
            channel,
        })
    }

    fn keep(&mut self, link: LinkId, endpoint: Endpoint) {
        self.links.insert(endpoint.id(), link);
        self.endpoints.insert(link, endpoint);
    }

    fn translate(&mut self, event: Event) -> Result<Option<Notice>> {
        let link = |endpoint| self.links.get(&endpoint).copied();
        Ok(match event {
            Event::Request(request) => {
                let hello = request.private_data().into();
                self.last_call = Some(request);
                Some(Notice::Call(hello))
            }
            Event::Established {
                endpoint,
                private_data,
                ..
            } => link(endpoint).map(|link| Notice::Established(link, private_data)),
            Event::Rejected {
                endpoint,
                private_data,
                ..
            } => link(endpoint).map(|link| Notice::Refused(link, private_data)),
            // The card has been removed.
            Event::Failed {
                endpoint, error, ..
            } if endpoint == self.listener.id() => {
                return Err(error.into());
            }
            Event::Failed {
                endpoint,
                timed_out: true,
                ..
            } => link(endpoint).map(Notice::Unanswered),
            Event::Failed {
                endpoint, error, ..
            } => link(endpoint).map(|link| Notice::Failed(link, error.to_string())),
            Event::Disconnected { endpoint, .. } => link(endpoint).map(Notice::Closed),
            _ => None,
        })
    }
}

impl Setup for ByManager {
    fn describe(&self, contact: &mut Contact) {
        contact.set_listener(self.listener.local_addr());
    }

    fn descriptor(&self) -> RawFd {
        self.channel.as_fd().as_raw_fd()
    }

    fn dial(&mut self, link: LinkId, qp: &QueuePair, peer: &Contact, hello: &[u8]) -> Result<()> {
        let options = Options::new().private_data(hello);
        self.keep(link, self.channel.connect(qp, peer.listener(), &options)?);
        Ok(())
    }

    fn accept(&mut self, link: LinkId, qp: &QueuePair, hello: &[u8]) -> Result<()> {
        let call = self.last_call.take().expect("someone has called");
        self.keep(link, call.accept(qp, &Options::new().private_data(hello))?);
        Ok(())
    }

    fn refuse(&mut self, reason: &[u8]) {
        // The caller may have given up already.
        let _ = self.last_call.take().map(|call| call.reject(reason));
    }

    fn forget(&mut self, link: LinkId) {
        if let Some(endpoint) = self.endpoints.remove(&link) {
            self.links.remove(&endpoint.id());
        }
    }

    fn next(&mut self, _: Instant, _: QueuePairs<'_>) -> Result<Option<Notice>> {
        while let Some(event) = self.channel.poll()? {
            if let Some(notice) = self.translate(event)? {
                return Ok(Some(notice));
            }
        }
        Ok(None)
    }
}
