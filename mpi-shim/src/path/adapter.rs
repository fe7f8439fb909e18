//! An open device: its completion queue, its buffers, and the queues that take room in them.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use verbs::{CompletionQueue, QpNumber, Rc, SharedReceiveQueue, Ud};

use super::buffers::Buffers;
use super::link::{Link, LinkId, Qp};
use super::memory::Registry;
use super::sizes::QueueSizes;
use crate::base::Result;

/// All its queue pairs complete into one queue.
pub(super) struct Adapter {
    pub cq: CompletionQueue,
    pub buffers: Buffers,
    /// The entries of the queue that are left for connections.
    unclaimed: usize,
    /// The links whose receives are shared, since such a receive's id cannot name its link.
    sharers: FxHashMap<QpNumber, LinkId>,
    /// Operations that wait for a completion.
    pub awaited: usize,
    /// Whether a packet may wait unseen until the device is polled.
    pub hides_packets: bool,
}

impl Adapter {
    /// For the paths that use `device`, of which there is at least one.
    pub fn new(registry: &Arc<Registry>, device: usize, paths: &[QueueSizes]) -> Result<Self> {
        let open = registry.domains[device].pd.device();
        let sum = |entries: fn(&QueueSizes) -> usize| paths.iter().map(entries).sum::<usize>();
        let entries = sum(QueueSizes::completions).min(open.attributes().max_cqe as usize);
        let largest = paths.iter().max_by_key(|sizes| sizes.bounce);
        Ok(Self {
            cq: open.create_cq(entries as u32)?,
            buffers: Buffers::new(registry, device, largest.expect("a path uses it")),
            unclaimed: entries.saturating_sub(sum(QueueSizes::common_completions)),
            sharers: FxHashMap::default(),
            awaited: 0,
            hides_packets: paths.iter().any(|sizes| !sizes.packets_land_unpolled),
        })
    }

    /// Makes `link` the path's datagram queue pair.
    pub fn add_datagram_qp(&mut self, link: &mut Link, sizes: &QueueSizes) -> Result<()> {
        let (queues, receives) = ((self.buffers.pd(), &self.cq), sizes.datagram_receives);
        link.qp = Qp::Datagram(link.create_qp::<Ud>(queues, sizes, (receives, None))?);
        link.open(sizes.send_depth, false);
        Ok(())
    }

    /// Makes `link` the path's shared receive queue.
    pub fn add_shared_queue(&mut self, link: &mut Link, sizes: &QueueSizes) -> Result<()> {
        let depth = sizes.shared_receives as u32;
        link.qp = Qp::Shared(self.buffers.pd().create_srq(depth, 1)?);
        Ok(())
    }

    /// Gives `link` a queue pair to connect, which takes its receives from `shared` if there is one.
    pub fn add_connection(
        &mut self,
        link: &mut Link,
        sizes: &QueueSizes,
        shared: Option<&SharedReceiveQueue>,
    ) -> std::result::Result<(), String> {
        let Some(unclaimed) = self.unclaimed.checked_sub(sizes.completions_each()) else {
            let (most, limit) = (sizes.connections, sizes.connections_limit);
            return Err(format!("{limit} leaves room for only {most} connections"));
        };
        let (queues, receives) = ((self.buffers.pd(), &self.cq), (sizes.receives, shared));
        let create = || link.create_qp::<Rc>(queues, sizes, receives);
        let qp = self.buffers.registry.making_room(create);
        let qp = qp.map_err(|error| error.to_string())?;
        self.sharers.extend(shared.map(|_| (qp.number(), link.id)));
        (link.qp, self.unclaimed) = (Qp::Connected(qp), unclaimed);
        Ok(())
    }

    /// Undoes that, and says whether there was a queue pair.
    pub fn remove_connection(&mut self, link: &mut Link, sizes: &QueueSizes) -> bool {
        let Some(number) = link.number() else {
            return false;
        };
        self.sharers.remove(&number);
        self.unclaimed += sizes.completions_each();
        link.destroy_qp()
    }

    /// The link whose queue pair took a shared receive, unless that has been destroyed.
    pub fn sharer(&self, number: QpNumber) -> Option<LinkId> {
        self.sharers.get(&number).copied()
    }
}
