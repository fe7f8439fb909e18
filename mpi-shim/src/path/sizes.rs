//! How large a path's queues and buffers are, what a device allows, and how much of it is pinned.

use bytemuck::{Pod, Zeroable};
use verbs::{Device, QpOptions, Rc};

use crate::base::os;

/// What an entry of each queue takes at most, after mlx5 and irdma: a send request with its inline
/// data, a slot that the driver adds, a receive, and a completion in a ring that has been doubled.
const SEND_BYTES: usize = 512;
const ADDED_SLOT_BYTES: usize = 256;
const RECEIVE_BYTES: usize = 32;
const COMPLETION_BYTES: usize = 128;

/// What a device has room for.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Limits {
    /// The bytes that a process may pin.
    pub memlock: usize,
    /// For all the ranks of a host together.
    pub max_qp: usize,
    pub max_qp_wr: usize,
    pub max_srq_wr: usize,
    pub max_cqe: usize,
    /// The slots that the driver adds to each send queue.
    added_slots: usize,
}

impl Limits {
    pub(super) fn of(device: &Device) -> Self {
        let (attributes, memlock) = (device.attributes(), device.lockable_bytes());
        Self {
            memlock: memlock.map_or(usize::MAX, |bytes| bytes as usize),
            max_qp: attributes.max_qp as usize,
            max_qp_wr: attributes.max_qp_wr as usize,
            max_srq_wr: attributes.max_srq_wr as usize,
            max_cqe: attributes.max_cqe as usize,
            // A device that cannot make this queue pair says why when a peer is first called.
            added_slots: added_slots(device).unwrap_or(0),
        }
    }

    /// What both have room for.
    pub(super) fn least(self, other: Self) -> Self {
        Self {
            memlock: self.memlock.min(other.memlock),
            max_qp: self.max_qp.min(other.max_qp),
            max_qp_wr: self.max_qp_wr.min(other.max_qp_wr),
            max_srq_wr: self.max_srq_wr.min(other.max_srq_wr),
            max_cqe: self.max_cqe.min(other.max_cqe),
            added_slots: self.added_slots.max(other.added_slots),
        }
    }
}

/// No query tells this, so it makes the shallowest queue pair.
fn added_slots(device: &Device) -> verbs::Result<usize> {
    let cq = device.create_cq(2)?;
    let options = QpOptions::new(&cq).send_depth(1).recv_depth(1);
    let qp = device.create_pd()?.create_qp::<Rc>(&options)?;
    Ok(qp.capacity().max_send_wr.saturating_sub(1) as usize)
}

/// What the mappings ask of the queue pairs and buffers of a path.
#[derive(Clone, Copy, Debug)]
pub struct QueueSizes {
    /// The most connections that the completion queue has room for.
    pub connections: usize,
    /// The name of the limit that would not allow more.
    pub connections_limit: &'static str,
    pub send_depth: usize,
    /// The receives of each connection, of the queue that they share instead, and of the one
    /// datagram queue pair.
    pub receives: usize,
    pub shared_receives: usize,
    pub datagram_receives: usize,
    /// The bytes in the buffer of any of those.
    pub receive_size: usize,
    /// The bytes that a connection allocates for its packets.
    pub connection_buffers: usize,
    /// The most bytes to post inline, if the device allows as many.
    pub inline: usize,
    /// The longest packet, with its framing, and how many such may be on their way out.
    pub bounce: usize,
    pub bounces: usize,
    /// Whether packets show in memory without a poll of the device.
    pub packets_land_unpolled: bool,
}

impl QueueSizes {
    /// The entries that a connection takes in the completion queue.
    pub fn completions_each(&self) -> usize {
        self.send_depth + self.receives
    }

    /// The entries that are taken whatever is connected.
    pub fn common_completions(&self) -> usize {
        let datagram_sends = self.send_depth * usize::from(self.datagram_receives > 0);
        self.shared_receives + self.datagram_receives + datagram_sends
    }

    pub fn completions(&self) -> usize {
        self.connections * self.completions_each() + self.common_completions()
    }

    /// The most that a rank pins for its packets and queues while it has `connected` connections.
    pub fn pinned(&self, limits: &Limits, connected: usize) -> usize {
        let pages = |bytes: usize| bytes.next_multiple_of(os::page_size());
        let sends = pages(self.send_depth * SEND_BYTES + limits.added_slots * ADDED_SLOT_BYTES);
        let each = sends + pages(self.receives * RECEIVE_BYTES) + pages(self.connection_buffers);
        let (receives, growth) = (self.shared_receives + self.datagram_receives, self.growth());
        // A datagram that has timed out takes a second bounce buffer, spare or not.
        let bounces = self.bounces + self.send_depth * usize::from(self.datagram_receives > 0);
        connected * each
            + sends * usize::from(self.datagram_receives > 0)
            + pages(receives * RECEIVE_BYTES)
            + pages(receives * self.receive_size)
            + (bounces.div_ceil(growth) + 1) * pages(growth * self.bounce)
            + pages(self.completions() * COMPLETION_BYTES)
    }

    /// Bounce buffers added when none is free.
    pub(super) fn growth(&self) -> usize {
        (self.bounces / 4).clamp(1, 16)
    }
}
