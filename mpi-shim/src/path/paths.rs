//! A rank's links on its devices: gives each its queue pair, and finds room to post on it.

use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;

use verbs::{Access, AddressHandle, CompletionQueue};

use super::adapter::Adapter;
use super::attributes::PathAttributes;
use super::buffers::Registered;
use super::completions::Completions;
use super::directory::Directory;
use super::hosts::{ByLocality, Hosts, Locality};
use super::link::{LinkId, Qp};
use super::links::{Entry, Links};
use super::memory::{Exposure, Registry};
use super::pending::PendingLinks;
use super::poster::Poster;
use super::sizes::QueueSizes;
use super::tickets::Ticket;
use crate::base::{Activity, Failure, Lent, LentMut, Result, WorldRank};

/// Fields drop in order, so the queue pairs stop before any memory goes.
pub struct Paths {
    pub(super) links: Links,
    pub(super) adapters: Vec<Adapter>,
    pub registry: Arc<Registry>,
    pub directory: Directory,
    pub hosts: Arc<Hosts>,
    pub attributes: ByLocality<PathAttributes>,
    pub(super) sizes: ByLocality<QueueSizes>,
    pub activity: Activity,
    pub completions: Completions,
    pub pending: PendingLinks,
}

impl Paths {
    pub fn new(
        registry: Arc<Registry>,
        directory: Directory,
        hosts: Arc<Hosts>,
        attributes: ByLocality<PathAttributes>,
        sizes: ByLocality<QueueSizes>,
    ) -> Result<Self> {
        let adapter = |index: usize| {
            let uses = |&path: &Locality| hosts.uses(path) && registry.device_of(path) == index;
            let paths = Locality::ALL.into_iter().filter(uses);
            Adapter::new(&registry, index, &Vec::from_iter(paths.map(|it| sizes[it])))
        };
        Ok(Self {
            links: Links::new(&hosts, &registry),
            adapters: (0..registry.domains.len())
                .map(adapter)
                .collect::<Result<_>>()?,
            activity: Activity {
                recorder: registry.recorder,
                ..Activity::default()
            },
            registry,
            directory,
            hosts,
            attributes,
            sizes,
            completions: Completions::default(),
            pending: PendingLinks::default(),
        })
    }

    /// The link to `peer` on the device of `path`, which need not be its usual one.
    pub fn link_through(&mut self, peer: WorldRank, path: Locality) -> LinkId {
        self.links.through(peer, path)
    }

    /// The peer whose packets travel on `link`, if any do.
    #[inline]
    pub fn carried_by(&self, link: LinkId) -> Option<WorldRank> {
        (link.index() < self.hosts.ranks()).then_some(WorldRank(link.0))
    }

    #[inline]
    pub fn locality(&self, link: impl Into<LinkId>) -> Locality {
        self.links[link].link.locality
    }

    #[inline(always)]
    pub fn poster(&mut self, link: impl Into<LinkId>) -> Poster<'_> {
        let link = &mut self.links[link].link;
        Poster {
            buffers: &mut self.adapters[link.device].buffers,
            link,
            activity: &mut self.activity,
        }
    }

    /// The poster of `link`, if that takes a send request now.
    #[inline(always)]
    pub fn poster_with_room(&mut self, link: impl Into<LinkId>) -> Option<Poster<'_>> {
        let link = link.into();
        self.has_room(link).then(|| self.poster(link))
    }

    /// The same for a packet of `len` bytes, which may need one of the bounce buffers that all links share.
    #[inline(always)]
    pub fn poster_for(&mut self, link: impl Into<LinkId>, len: usize) -> Option<Poster<'_>> {
        let link = link.into();
        let is_inline = len <= self.links[link].link.inline;
        (self.has_room(link) && (is_inline || self.has_bounce(link))).then(|| self.poster(link))
    }

    #[inline]
    pub(super) fn has_bounce(&mut self, link: LinkId) -> bool {
        let device = self.links[link].link.device;
        self.adapters[device].buffers.has_spare() || {
            self.reap(device);
            self.adapters[device].buffers.has_spare()
        }
    }

    #[inline(always)]
    pub(super) fn has_room(&mut self, id: LinkId) -> bool {
        let link = &self.links[id].link;
        if link.queue.is_open() && !link.queue.has_room() {
            std::hint::cold_path();
            self.reap(link.device);
        }
        self.links[id].link.queue.has_room()
    }

    /// Memory for the packets of `link`.
    pub fn allocate(&mut self, link: LinkId, len: usize, access: Access) -> Result<Registered> {
        let poster = self.poster(link);
        poster.buffers.allocate(poster.activity, len, access)
    }

    /// Lets `peer` READ `source` until that is revoked, unless the device refuses.
    pub fn expose_source(&self, peer: WorldRank, source: Lent<'static>) -> Option<Exposure> {
        let device = self.links[peer].link.device;
        self.registry.lend(device, source, Access::REMOTE_READ)
    }

    /// Lets `peer` WRITE `sink` until that is revoked, unless the device refuses.
    pub fn expose_sink(&self, peer: WorldRank, sink: LentMut<'static>) -> Option<Exposure> {
        let (device, access) = (
            self.links[peer].link.device,
            Access::LOCAL_WRITE | Access::REMOTE_WRITE,
        );
        self.registry.lend(device, sink.into(), access)
    }

    /// Makes a link whose datagram queue pair reaches every peer on a path.
    pub fn open_datagram_link(&mut self, locality: Locality) -> Result<LinkId> {
        let link = self.links.add(self.hosts.rank, locality);
        self.adapters[link.device].add_datagram_qp(link, &self.sizes[locality])?;
        if let Qp::Datagram(qp) = &link.qp {
            self.directory.own[locality as usize].set_datagram(&qp.address()?);
        }
        self.activity.counters.queue_pairs += 1;
        Ok(link.id)
    }

    /// Makes a link that holds the receives of all of a path's connections. A receive arrives on its
    /// connection's link, or on this one if it has nothing to read.
    pub fn open_shared_link(&mut self, locality: Locality) -> Result<LinkId> {
        let link = self.links.add_shared(self.hosts.rank, locality);
        self.adapters[link.device].add_shared_queue(link, &self.sizes[locality])?;
        Ok(link.id)
    }

    /// Takes what the shared receive queues hold, and asks for an asynchronous event when one is next
    /// nearly empty. Not even a nudge can reach an empty one, so that event must wake this rank.
    pub fn watch_shared_queues(&mut self) {
        for locality in Locality::ALL {
            let limit = self.sizes[locality].shared_receives as u32 / 2;
            match self
                .links
                .shared_queue(locality)
                .map(|it| it.arm_limit(limit))
            {
                Some(Ok(())) => self.reap(self.registry.device_of(locality)),
                Some(Err(error)) => self.activity.fail(error),
                None => {}
            }
        }
    }

    /// Where datagrams for `peer` go.
    pub fn address_handle(&self, peer: WorldRank) -> Result<AddressHandle> {
        let link = &self.links[peer].link;
        let address = self.directory.look_up(peer, link.locality)?.datagram()?;
        let pd = self.adapters[link.device].buffers.pd();
        Ok(pd.create_address_handle(&address)?)
    }

    /// Gives `link` a queue pair to connect, in place of any earlier attempt's.
    pub(super) fn renew_qp(&mut self, id: LinkId) -> Result<()> {
        self.discard_qp(id);
        let shared = self.links.shared_queue(self.locality(id)).cloned();
        let link = &mut self.links[id].link;
        let (adapter, sizes) = (&mut self.adapters[link.device], &self.sizes[link.locality]);
        let Err(reason) = adapter.add_connection(link, sizes, shared.as_ref()) else {
            return Ok(());
        };
        Err(Failure::Device(format!(
            "no queue pair for rank {}: {reason}. This rank has {}, and the {} ranks of a host \
             share the device's max_qp of {}. Run fewer ranks on a host, or set \
             FARSIDE_EAGER=datagram if the device has UD",
            link.peer,
            self.activity.counters.queue_pairs,
            self.hosts.fullest,
            self.attributes[link.locality].limits.max_qp
        )))
    }

    /// Ends an attempt to connect.
    pub(super) fn discard_qp(&mut self, id: LinkId) {
        let Entry { link, operations } = &mut self.links[id];
        operations.forget_target();
        let (device, sizes) = (link.device, &self.sizes[link.locality]);
        if self.adapters[device].remove_connection(link, sizes) {
            // Its flushed receives must not be taken for those of a successor with the same number.
            self.reap(device);
        }
    }

    /// How many operations wait on `link` for its connection or for a slot.
    #[inline]
    pub fn waiting(&self, link: LinkId) -> usize {
        self.links[link].operations.waiting()
    }

    /// Whether a ticket is done, for a caller that goes on only if it is.
    #[inline]
    pub fn vouches_for(&self, Ticket { link, sequence }: Ticket) -> bool {
        let is_done = self.links[link].operations.tickets.is_done(sequence);
        if is_done {
            self.activity.recorder.needs_ticket(link.0, sequence);
        }
        is_done
    }

    /// Has the next round of progress look at `link`.
    pub fn note_pending(&mut self, link: impl Into<LinkId>) {
        self.activity.may_need_waking = true;
        self.pending.insert(link.into());
    }

    /// Whether an operation waits for a completion.
    #[inline]
    pub fn is_awaiting(&self) -> bool {
        self.adapters.iter().any(|adapter| adapter.awaited > 0)
    }

    /// Polls the devices that must be, or else `all`, and says whether there were any.
    #[inline(always)]
    pub fn poll(&mut self, all: bool) -> bool {
        let mut has_polled = false;
        for device in 0..self.adapters.len() {
            let adapter = &self.adapters[device];
            if all || adapter.hides_packets || adapter.awaited > 0 {
                self.reap(device);
                has_polled = true;
            }
        }
        has_polled
    }

    /// Empties a completion queue.
    #[inline(never)]
    pub(super) fn reap(&mut self, device: usize) {
        let adapter = &mut self.adapters[device];
        (self.completions).reap(adapter, &mut self.links, &mut self.activity);
    }

    /// The descriptors of completion events.
    pub fn descriptors(&self) -> impl Iterator<Item = RawFd> {
        let descriptor = |adapter: &Adapter| adapter.cq.as_fd().as_raw_fd();
        self.adapters.iter().map(descriptor)
    }

    /// Does `action` to each completion queue.
    pub fn for_each_cq<T>(&mut self, action: impl Fn(&CompletionQueue) -> verbs::Result<T>) {
        for adapter in &self.adapters {
            if let Err(error) = action(&adapter.cq) {
                self.activity.fail(error);
            }
        }
    }

    /// The peer on `link` is of no more use.
    #[cold]
    pub fn lose(&mut self, link: impl Into<LinkId>, reason: impl ToString) {
        let link = &mut self.links[link].link;
        link.lose(&mut self.activity, reason);
    }

    /// Destroys every queue pair, and forgets what they had to do. If a device will not stop, the
    /// process aborts.
    pub fn stop(&mut self) {
        self.links.stop();
        self.completions = Completions::default();
        self.registry.forget_kept();
    }
}
