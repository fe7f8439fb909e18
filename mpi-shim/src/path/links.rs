//! The table of a rank's links.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use verbs::SharedReceiveQueue;

use super::hosts::{ByLocality, Hosts, Locality};
use super::link::{Link, LinkId, Qp};
use super::memory::Registry;
use super::operations::Operations;
use crate::base::WorldRank;

/// A link, and what waits on it.
pub(super) struct Entry {
    pub link: Link,
    pub operations: Operations,
}

/// A link is never removed and never changes its device, so its id is good for the rank's life.
pub(super) struct Links {
    /// One for each rank, and then those that carry no packets or serve every peer.
    entries: Vec<Entry>,
    /// The links to ranks on this host that go through the card all the same.
    detours: FxHashMap<WorldRank, LinkId>,
    /// The link that is each path's shared receive queue, if it has one.
    shared: [Option<LinkId>; 2],
    /// Each path's place among the devices.
    devices: ByLocality<usize>,
}

impl Links {
    pub fn new(hosts: &Hosts, registry: &Registry) -> Self {
        let mut links = Self {
            entries: Vec::with_capacity(hosts.ranks()),
            detours: FxHashMap::default(),
            shared: [None; 2],
            devices: ByLocality::from_fn(|path| registry.device_of(path)),
        };
        for peer in (0..hosts.ranks() as u32).map(WorldRank) {
            links.add(peer, hosts.locality_of(peer));
        }
        links
    }

    /// A new link, which has no queue pair yet.
    pub fn add(&mut self, peer: WorldRank, locality: Locality) -> &mut Link {
        let id = LinkId(self.entries.len() as u32);
        self.entries.push(Entry {
            link: Link::new(id, peer, locality, self.devices[locality]),
            operations: Operations::default(),
        });
        &mut self[id].link
    }

    /// A new link that is to hold a path's shared receive queue.
    pub fn add_shared(&mut self, rank: WorldRank, locality: Locality) -> &mut Link {
        let id = self.add(rank, locality).id;
        self.shared[locality as usize] = Some(id);
        &mut self[id].link
    }

    /// The link to `peer` on the device of `path`, which need not be its usual one.
    pub fn through(&mut self, peer: WorldRank, path: Locality) -> LinkId {
        if self[peer].link.device == self.devices[path] {
            return peer.into();
        } else if let Some(&link) = self.detours.get(&peer) {
            return link;
        }
        let link = self.add(peer, path).id;
        self.detours.insert(peer, link);
        link
    }

    pub fn shared_queue(&self, locality: Locality) -> Option<&SharedReceiveQueue> {
        match &self[self.shared[locality as usize]?].link.qp {
            Qp::Shared(queue) => Some(queue),
            _ => None,
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Link> {
        self.entries.iter().map(|entry| &entry.link)
    }

    /// Destroys every queue pair, and forgets what they had to do.
    pub fn stop(&mut self) {
        for entry in &mut self.entries {
            entry.link.destroy_qp();
            entry.operations.abandon();
        }
    }
}

impl<Id: Into<LinkId>> Index<Id> for Links {
    type Output = Entry;

    #[inline(always)]
    fn index(&self, link: Id) -> &Entry {
        &self.entries[link.into().index()]
    }
}

impl<Id: Into<LinkId>> IndexMut<Id> for Links {
    #[inline(always)]
    fn index_mut(&mut self, link: Id) -> &mut Entry {
        &mut self.entries[link.into().index()]
    }
}
