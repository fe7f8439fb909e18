//! What makes this device instance reachable: its slot, its listeners, its key and its heap.

use std::net::SocketAddr;

use provider::{Error, Result};
use rustix::io::Errno;
use rustix::net::SocketType;
use settings::{Link, Settings};

use super::hosts::Hosts;
use super::shm::handshake::slot_name;
use super::shortage::Spare;
use super::tcp::{self, FIRST_PORT};
use crate::address::Address;
use crate::limits::SLOTS;
use crate::memory::Heap;
use crate::os::{Descriptor, Doing, Listener, Poller, Token, random, socket};

pub struct LocalNode {
    pub own: Address,
    pub hosts: Hosts,
    pub heap: Heap,
    /// What the background thread sleeps on.
    pub poller: Poller,
    pub link: Link,
    pub spare: Spare,
    /// Holds the slot, and takes `shm` links if they are allowed.
    unix: Descriptor,
    tcp: Option<Descriptor>,
    key: Option<Vec<u8>>,
}

impl LocalNode {
    pub fn open(settings: &Settings) -> Result<Self> {
        let mut hosts = Hosts::default();
        let mut host = hosts.own(settings.addr.as_deref())?;
        let heap = Heap::new()?;
        let link = match settings.link {
            Link::Auto if !heap.is_shared() => Link::Tcp,
            Link::Shm if !heap.is_shared() => {
                let reason = "the shm link needs files of 16 MiB; raise the limit with `ulimit -f`";
                return Err(Error::new(libc::EFBIG, reason));
            }
            link => link,
        };
        hosts.are_distinct = link == Link::Roce;
        host.is_local = !hosts.are_distinct;
        let claim = |slot| -> rustix::io::Result<_> {
            let unix = socket::bind_abstract(&slot_name(slot), SocketType::SEQPACKET)?;
            if matches!(link, Link::Auto | Link::Shm) {
                socket::listen(&unix)?;
            }
            let tcp = match socket::bind_tcp(SocketAddr::new(host.ip, FIRST_PORT + slot)) {
                _ if matches!(link, Link::Shm | Link::Roce) => None,
                // A sandbox may have no network at all, and shared memory needs none.
                Err(errno)
                    if errno != Errno::ADDRINUSE
                        && link == Link::Auto
                        && settings.addr.is_none() =>
                {
                    None
                }
                bound => Some(bound?),
            };
            tcp.iter().try_for_each(socket::listen)?;
            Ok((slot, unix, tcp))
        };
        // From a random start, so that a dead process's address does not soon lead to another.
        let slots = SLOTS
            .cycle()
            .skip(random::<usize>() % SLOTS.len())
            .take(SLOTS.len());
        let Some(claimed) = slots
            .map(claim)
            .find(|claimed| !matches!(claimed, Err(Errno::ADDRINUSE)))
        else {
            return Err(Error::new(
                libc::EMFILE,
                format!(
                    "all {} of soft0's slots on this host are taken, one by each process that has it open",
                    SLOTS.len()
                ),
            ));
        };
        let (slot, unix, tcp) = claimed.doing("listen for soft0's peers")?;
        let key = settings
            .key
            .as_ref()
            .map(|key| key.expose().as_bytes().to_vec());
        let mut node = Self {
            own: Address { host, slot },
            hosts,
            heap,
            spare: Spare::new()?,
            poller: Poller::new()?,
            link,
            unix,
            tcp,
            key,
        };
        if link == Link::Tcp || (link == Link::Auto && !host.ip.is_loopback()) {
            node.key()?;
        }
        node.watch_listeners()?;
        Ok(node)
    }

    pub fn listener(&self, kind: Listener) -> Option<&Descriptor> {
        match kind {
            Listener::Unix => matches!(self.link, Link::Auto | Link::Shm).then_some(&self.unix),
            Listener::Tcp => self.tcp.as_ref(),
        }
    }

    /// The next connection at one of this device's listeners, if one waits.
    pub fn accept(&self, listener: &Descriptor) -> rustix::io::Result<Option<Descriptor>> {
        self.spare.accept(listener, self.own)
    }

    pub fn watch_listeners(&self) -> Result<()> {
        for kind in [Listener::Unix, Listener::Tcp] {
            if let Some(listener) = self.listener(kind) {
                self.poller.remove(listener);
                self.poller.add(listener, Token::Listener(kind))?;
            }
        }
        Ok(())
    }

    pub fn describe(&self) -> Vec<(&'static str, String)> {
        let ports = format!(
            "TCP {}, of the range from {} to {}",
            FIRST_PORT + self.own.slot,
            FIRST_PORT + SLOTS.start,
            FIRST_PORT + SLOTS.end - 1
        );
        vec![
            ("address", self.own.to_string()),
            (
                "ports",
                match self.link {
                    Link::Roce => format!("UDP {}", crate::wire::ROCE_PORT),
                    _ if self.tcp.is_some() => ports,
                    _ => "none".into(),
                },
            ),
        ]
    }

    /// Whether other hosts can reach it.
    pub fn is_public(&self) -> bool {
        self.tcp.is_some() && !self.own.host.ip.is_loopback()
    }

    pub fn key(&mut self) -> Result<&[u8]> {
        let key = self.key.take().map_or_else(tcp::key::of_user, Ok)?;
        Ok(self.key.insert(key))
    }
}
