//! A rank's links and completion queues: finds room on a link, and deals with what completes.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use verbs::{Access, AddressHandle, CompletionQueue, WorkCompletion};

use super::adapter::Adapter;
use super::attributes::PathAttributes;
use super::buffers::Registered;
use super::directory::Directory;
use super::hosts::{ByLocality, Hosts, Locality};
use super::link::{Link, LinkId, Qp, Step};
use super::memory::{Exposure, Registry, RemoteAddress};
use super::operations::{Operation, Operations, Ticket, Verb};
use super::poster::{Destination, Poster, WorkId, total, unregistered};
use super::send_queue::Signal;
use super::sizes::QueueSizes;
use crate::base::{Activity, Failure, Lent, LentMut, Result, WorldRank};

/// Completions taken in one call.
const BATCH: usize = 32;
/// The most bytes in one work request, whatever the device allows.
const LARGEST_REQUEST: usize = 1 << 30;

/// A receive that has completed.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    pub link: LinkId,
    pub slot: u32,
    pub len: usize,
}

/// A link, and what waits on it.
pub(super) struct Entry {
    pub link: Link,
    pub operations: Operations,
    /// Whether it is in [`Paths::pending`].
    is_pending: bool,
}

/// Fields drop in order, so the queue pairs stop before any memory goes.
pub struct Paths {
    /// One for each rank, and then those that carry no packets or serve every peer.
    pub(super) entries: Vec<Entry>,
    /// The links to ranks on this host that go through the card all the same.
    detours: FxHashMap<WorldRank, LinkId>,
    /// The link that is each path's shared receive queue, if it has one.
    shared: [Option<LinkId>; 2],
    pub(super) adapters: Vec<Adapter>,
    pub registry: Arc<Registry>,
    pub directory: Directory,
    pub hosts: Arc<Hosts>,
    pub attributes: ByLocality<PathAttributes>,
    pub(super) sizes: ByLocality<QueueSizes>,
    pub activity: Activity,
    pub arrivals: VecDeque<Arrival>,
    /// The numbers of the transfers that have completed.
    pub finished: VecDeque<u32>,
    /// The links on which this layer or one above has something left to post.
    pub pending: Vec<LinkId>,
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
        let mut paths = Self {
            entries: Vec::with_capacity(hosts.ranks()),
            detours: FxHashMap::default(),
            shared: [None; 2],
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
            arrivals: VecDeque::new(),
            finished: VecDeque::new(),
            pending: Vec::new(),
        };
        for peer in (0..paths.hosts.ranks() as u32).map(WorldRank) {
            paths.add_link(peer, paths.hosts.locality_of(peer));
        }
        Ok(paths)
    }

    pub(super) fn add_link(&mut self, peer: WorldRank, locality: Locality) -> LinkId {
        let id = LinkId(self.entries.len() as u32);
        self.entries.push(Entry {
            link: Link::new(id, peer, locality, self.registry.device_of(locality)),
            operations: Operations::default(),
            is_pending: false,
        });
        id
    }

    /// The link to `peer` on the device of the path `through`, which need not be its usual one.
    pub fn link_through(&mut self, peer: WorldRank, through: Locality) -> LinkId {
        if self.entries[peer.index()].link.device == self.registry.device_of(through) {
            return peer.into();
        } else if let Some(&link) = self.detours.get(&peer) {
            return link;
        }
        let link = self.add_link(peer, through);
        self.detours.insert(peer, link);
        link
    }

    /// The peer whose packets travel on `link`, if any do.
    #[inline]
    pub fn carried_by(&self, link: LinkId) -> Option<WorldRank> {
        (link.index() < self.hosts.ranks()).then_some(WorldRank(link.0))
    }

    #[inline]
    pub fn locality(&self, link: impl Into<LinkId>) -> Locality {
        self.entries[link.into().index()].link.locality
    }

    #[inline(always)]
    pub fn poster(&mut self, link: impl Into<LinkId>) -> Poster<'_> {
        let link = &mut self.entries[link.into().index()].link;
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
        let is_inline = len <= self.entries[link.index()].link.inline;
        (self.has_room(link) && (is_inline || self.has_bounce(link))).then(|| self.poster(link))
    }

    #[inline]
    fn has_bounce(&mut self, link: LinkId) -> bool {
        let device = self.entries[link.index()].link.device;
        self.adapters[device].buffers.has_spare() || {
            self.reap(device);
            self.adapters[device].buffers.has_spare()
        }
    }

    #[inline(always)]
    fn has_room(&mut self, id: LinkId) -> bool {
        let link = &self.entries[id.index()].link;
        if link.queue.is_open() && !link.queue.has_room() {
            std::hint::cold_path();
            self.reap(link.device);
        }
        self.entries[id.index()].link.queue.has_room()
    }

    /// WRITEs `parts` to `offset` of a peer's memory, unless there is no room. Either way they are
    /// the caller's again afterwards. The second is the payload.
    #[inline(always)]
    pub fn write(
        &mut self,
        peer: WorldRank,
        (to, offset): (&mut Destination, usize),
        parts: [Lent<'_>; 3],
    ) -> bool {
        let link = &self.entries[peer.index()].link;
        let Some(qp) = link.connected() else {
            return false;
        };
        let address = to.start + offset as u64;
        // SAFETY: the bytes are lent, and are read only during the call.
        if unsafe { to.target.try_write(qp, address, &parts.map(unregistered)) } {
            self.activity.counters.count_write(total(parts));
            // This copy stands for the one into a bounce buffer, so every link gives the same counts.
            if total(parts) > link.inline {
                self.activity.counters.count_copy(parts[1].len());
            }
            return true;
        }
        self.queue_write(peer, (to, offset), parts, Signal::Seldom)
    }

    /// As [`Self::write`], for aligned words.
    #[inline(always)]
    pub fn write_words<const WORDS: usize>(
        &mut self,
        peer: &WorldRank,
        (to, offset): (&mut Destination, usize),
        words: impl Fn() -> [u64; WORDS] + Copy,
        signal: Signal,
    ) -> bool {
        if to.target.try_write_words(to.start + offset as u64, words) {
            self.activity.counters.count_write(8 * WORDS);
            return true;
        }
        std::hint::cold_path();
        let words = words();
        let parts = [
            bytemuck::cast_slice(&words).into(),
            Lent::EMPTY,
            Lent::EMPTY,
        ];
        self.queue_write(*peer, (to, offset), parts, signal)
    }

    #[inline(never)]
    fn queue_write(
        &mut self,
        peer: WorldRank,
        to: (&mut Destination, usize),
        parts: [Lent<'_>; 3],
        signal: Signal,
    ) -> bool {
        let poster = self.poster_for(peer, total(parts));
        poster
            .map(|mut poster| poster.write(to, parts, signal))
            .is_some()
    }

    /// Memory for the packets of `link`.
    pub fn allocate(&mut self, link: LinkId, len: usize, access: Access) -> Result<Registered> {
        let poster = self.poster(link);
        poster.buffers.allocate(poster.activity, len, access)
    }

    /// Lets `peer` READ `source` until that is revoked, unless the device refuses.
    pub fn expose_source(&self, peer: WorldRank, source: Lent<'static>) -> Option<Exposure> {
        let device = self.entries[peer.index()].link.device;
        self.registry.lend(device, source, Access::REMOTE_READ)
    }

    /// Lets `peer` WRITE `sink` until that is revoked, unless the device refuses.
    pub fn expose_sink(&self, peer: WorldRank, sink: LentMut<'static>) -> Option<Exposure> {
        let (device, access) = (
            self.entries[peer.index()].link.device,
            Access::LOCAL_WRITE | Access::REMOTE_WRITE,
        );
        self.registry.lend(device, sink.into(), access)
    }

    /// Makes a link whose datagram queue pair reaches every peer on a path.
    pub fn open_datagram_link(&mut self, locality: Locality) -> Result<LinkId> {
        let id = self.add_link(self.hosts.rank, locality);
        let link = &mut self.entries[id.index()].link;
        self.adapters[link.device].add_datagram_qp(link, &self.sizes[locality])?;
        if let Qp::Datagram(qp) = &link.qp {
            self.directory.own[locality as usize].set_datagram(&qp.address()?);
        }
        self.activity.counters.queue_pairs += 1;
        Ok(id)
    }

    /// Makes a link that holds the receives of all of a path's connections. A receive arrives on its
    /// connection's link, or on this one if it has nothing to read.
    pub fn open_shared_link(&mut self, locality: Locality) -> Result<LinkId> {
        let id = self.add_link(self.hosts.rank, locality);
        let link = &mut self.entries[id.index()].link;
        self.adapters[link.device].add_shared_queue(link, &self.sizes[locality])?;
        self.shared[locality as usize] = Some(id);
        Ok(id)
    }

    fn shared_queue(&self, locality: Locality) -> Option<&verbs::SharedReceiveQueue> {
        match &self.entries[self.shared[locality as usize]?.index()]
            .link
            .qp
        {
            Qp::Shared(queue) => Some(queue),
            _ => None,
        }
    }

    /// Takes what the shared receive queues hold, and asks for an asynchronous event when one is next
    /// nearly empty. Not even a nudge can reach an empty one, so that event must wake this rank.
    pub fn watch_shared_queues(&mut self) {
        for locality in Locality::ALL {
            let limit = self.sizes[locality].shared_receives as u32 / 2;
            match self.shared_queue(locality).map(|it| it.arm_limit(limit)) {
                Some(Ok(())) => self.reap(self.registry.device_of(locality)),
                Some(Err(error)) => self.activity.fail(error),
                None => {}
            }
        }
    }

    /// Where datagrams for `peer` go.
    pub fn address_handle(&self, peer: WorldRank) -> Result<AddressHandle> {
        let link = &self.entries[peer.index()].link;
        let address = self.directory.look_up(peer, link.locality)?.datagram()?;
        let pd = self.adapters[link.device].buffers.pd();
        Ok(pd.create_address_handle(&address)?)
    }

    /// Gives `link` a queue pair to connect, in place of any earlier attempt's.
    pub(super) fn renew_qp(&mut self, id: LinkId) -> Result<()> {
        self.discard_qp(id);
        let shared = self.shared_queue(self.locality(id)).cloned();
        let link = &mut self.entries[id.index()].link;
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
        let Entry {
            link, operations, ..
        } = &mut self.entries[id.index()];
        operations.forget_target();
        let (device, sizes) = (link.device, &self.sizes[link.locality]);
        if self.adapters[device].remove_connection(link, sizes) {
            // Its flushed receives must not be taken for those of a successor with the same number.
            self.reap(device);
        }
    }

    /// Starts a one-sided operation. The ticket is done when its memory here is free again.
    #[inline(always)]
    pub fn start(&mut self, link: LinkId, verb: Verb, remote: RemoteAddress) -> Ticket {
        let operation = Operation {
            verb,
            remote,
            segment_size: LARGEST_REQUEST,
            is_unaided: true,
            transfer: None,
        };
        if verb.len() > 0 {
            self.activity.counters.round_trips += u64::from(!matches!(verb, Verb::Write(_)));
            if !self.try_now(link, &operation) {
                self.issue(link, operation);
            }
        }
        let sequence = self.entries[link.index()].operations.borrowing;
        Ticket { link, sequence }
    }

    /// Maps `len` bytes of a peer's, if the path is direct and the link is connected and idle.
    pub fn map(
        &mut self,
        link: LinkId,
        remote: RemoteAddress,
        len: usize,
    ) -> Option<verbs::raw::Mapped> {
        let entry = &mut self.entries[link.index()];
        entry.operations.map(&entry.link, remote, len)
    }

    /// Starts a READ or WRITE in segments. Its `number` comes to [`Self::finished`].
    pub fn start_transfer(
        &mut self,
        peer: WorldRank,
        (verb, remote): (Verb, RemoteAddress),
        (segment_size, is_unaided): (usize, bool),
        number: u32,
    ) {
        let operation = Operation {
            verb,
            remote,
            segment_size,
            is_unaided,
            transfer: Some(number),
        };
        self.activity.counters.round_trips += 1;
        self.activity.may_need_waking = true;
        match self.try_now(peer.into(), &operation) {
            true => {
                self.activity.recorder.makes(record::Key::Transfer(number));
                self.finished.push_back(number)
            }
            false => _ = self.enqueue(peer.into(), operation),
        }
    }

    #[inline(always)]
    fn try_now(&mut self, link: LinkId, operation: &Operation) -> bool {
        let Entry {
            link, operations, ..
        } = &mut self.entries[link.index()];
        operations.try_now(link, &mut self.activity.counters, operation)
    }

    #[inline(never)]
    fn issue(&mut self, link: LinkId, operation: Operation) {
        let operations = &mut self.entries[link.index()].operations;
        operations.issued += 1;
        operations.ends_in_write = matches!(operation.verb, Verb::Write(_));
        if !self.enqueue(link, operation) {
            let operations = &mut self.entries[link.index()].operations;
            operations.borrowing = operations.issued;
        }
    }

    /// Says whether the operation has been posted from a copy, which leaves its memory free.
    fn enqueue(&mut self, id: LinkId, mut operation: Operation) -> bool {
        if self.activity.has_failed() {
            return false;
        }
        let Entry {
            link, operations, ..
        } = &mut self.entries[id.index()];
        let most = self.attributes[link.locality].largest_request;
        operation.segment_size = operation.segment_size.min(most);
        self.adapters[link.device].awaited += 1;
        operations.push(operation);
        let is_copied = operations.waiting() == 1 && self.post_waiting(id);
        if self.activity.recorder.is_on() {
            self.record(id, &operation);
        }
        if self.waiting(id) > 0 {
            self.activity.counters.stalls += 1;
            self.note_pending(id);
            return false;
        }
        is_copied
    }

    /// Posts as many of the waiting operations as there is room for.
    pub fn resume(&mut self, link: LinkId) {
        let before = self.waiting(link);
        self.post_waiting(link);
        self.activity.events += u64::from(self.waiting(link) < before);
    }

    /// Says whether all that it posted were copies.
    fn post_waiting(&mut self, id: LinkId) -> bool {
        let mut are_copies = true;
        while self.waiting(id) > 0 && self.has_room(id) && self.has_bounce(id) {
            let Entry {
                link, operations, ..
            } = &mut self.entries[id.index()];
            let is_overtakable = self.attributes[link.locality].writes_complete_early;
            let mut poster = Poster {
                buffers: &mut self.adapters[link.device].buffers,
                link,
                activity: &mut self.activity,
            };
            are_copies &= operations.post_next(&mut poster, &self.registry, is_overtakable);
            self.take_due_steps(id);
        }
        are_copies
    }

    /// How many operations wait on `link` for its connection or for a slot.
    #[inline]
    pub fn waiting(&self, link: LinkId) -> usize {
        self.entries[link.index()].operations.waiting()
    }

    /// A ticket that is done when all one-sided operations so far on `link` are complete here.
    #[inline]
    pub fn flush_local(&mut self, link: LinkId) -> Ticket {
        let sequence = self.entries[link.index()].operations.borrowing;
        self.hasten(Ticket { link, sequence })
    }

    /// A ticket that is done when they are complete in the peer's memory too.
    #[inline]
    pub fn flush(&mut self, id: LinkId) -> Ticket {
        let Entry {
            link, operations, ..
        } = &self.entries[id.index()];
        if operations.ends_in_write {
            if self.attributes[link.locality].writes_complete_early {
                self.start(id, Verb::Fence, RemoteAddress::default());
            } else {
                self.activity.counters.round_trips +=
                    u64::from(operations.done < operations.issued);
            }
        }
        let sequence = self.entries[id.index()].operations.issued;
        self.hasten(Ticket { link: id, sequence })
    }

    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> bool {
        ticket.sequence <= self.entries[ticket.link.index()].operations.done
    }

    /// The completion may be there already, which spares the caller a wait.
    #[inline]
    fn hasten(&mut self, ticket: Ticket) -> Ticket {
        if !self.is_done(ticket) {
            self.reap(self.entries[ticket.link.index()].link.device);
        }
        ticket
    }

    /// Has the next round of progress look at `link`.
    pub fn note_pending(&mut self, link: impl Into<LinkId>) {
        let link = link.into();
        self.activity.may_need_waking = true;
        if !std::mem::replace(&mut self.entries[link.index()].is_pending, true) {
            self.pending.push(link);
        }
    }

    /// Takes `pending[index]` off the list.
    pub fn clear_pending(&mut self, index: usize) {
        let link = self.pending.swap_remove(index);
        self.entries[link.index()].is_pending = false;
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
    fn reap(&mut self, device: usize) {
        let _device = self.activity.recorder.in_device();
        let mut space = [const { MaybeUninit::uninit() }; BATCH];
        loop {
            // SAFETY: every request on this queue is raw.
            let completions = match unsafe { self.adapters[device].cq.poll_raw(&mut space) } {
                Ok(completions) => completions,
                Err(error) => return self.activity.fail(error),
            };
            for completion in completions {
                self.complete(completion);
            }
            if completions.len() < BATCH {
                return;
            }
        }
    }

    #[inline]
    fn complete(&mut self, completion: &WorkCompletion) {
        let id = WorkId::decode(completion.id());
        let link = &mut self.entries[id.link.index()].link;
        if link.number() != Some(completion.qp_number()) {
            // Any other is left over from a queue pair that has been destroyed.
            if let Qp::Shared(_) = link.qp {
                self.complete_shared(id, completion);
            }
        } else if !completion.is_ok() {
            if !link.is_dialling {
                let reason = format!("a work request ended with {}", completion.status());
                link.lose(&mut self.activity, reason);
            }
        } else if id.is_receive {
            link.note_arrival();
            self.arrivals.push_back(Arrival {
                link: id.link,
                slot: id.number,
                len: completion.len(),
            });
            self.activity.may_need_waking = true;
        } else {
            link.queue.complete(id.number);
            self.take_due_steps(id.link);
        }
    }

    #[inline(never)]
    fn complete_shared(&mut self, id: WorkId, completion: &WorkCompletion) {
        let adapter = &self.adapters[self.entries[id.link.index()].link.device];
        let sharer = adapter.sharer(completion.qp_number());
        if let Some(link) = sharer.filter(|_| !completion.is_ok()) {
            self.lose(
                link,
                format!("a receive ended with {}", completion.status()),
            );
        }
        self.arrivals.push_back(Arrival {
            link: sharer.filter(|_| completion.is_ok()).unwrap_or(id.link),
            slot: id.number,
            len: completion.len(),
        });
        self.activity.may_need_waking = true;
    }

    #[inline]
    fn take_due_steps(&mut self, link: LinkId) {
        let Entry {
            link, operations, ..
        } = &mut self.entries[link.index()];
        let adapter = &mut self.adapters[link.device];
        while let Some(step) = link.queue.next_due() {
            match step {
                Step::Return(bounce) => adapter.buffers.give(bounce),
                Step::CopyOut { from, to } => {
                    to.store(from.first(to.len()).bytes());
                    adapter.buffers.give(from);
                }
                Step::Revoke(exposure) => exposure.revoke(),
                Step::Count => {
                    (adapter.awaited, operations.done) = (adapter.awaited - 1, operations.done + 1);
                    self.activity.events += 1;
                }
                Step::Report(number) => {
                    adapter.awaited -= 1;
                    self.finished.push_back(number);
                    self.activity.note_work();
                }
            }
        }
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
        let link = &mut self.entries[link.into().index()].link;
        link.lose(&mut self.activity, reason);
    }

    /// Destroys every queue pair, and forgets what they had to do. If a device will not stop, the
    /// process aborts.
    pub fn stop(&mut self) {
        for entry in &mut self.entries {
            entry.link.destroy_qp();
            entry.operations.abandon();
        }
        self.arrivals.clear();
        self.finished.clear();
        self.registry.forget_kept();
    }
}
