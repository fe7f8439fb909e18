//! Fits an eager mapping's packets, windows and queues to the limits of a path's device.

use settings::Eager;
use verbs::Capability;

use crate::path::{PathAttributes, QueueSizes};

pub const KIB: usize = 1 << 10;
/// The bytes of each datagram that are not payload.
pub const DATAGRAM_OVERHEAD: usize = 40;
/// Under `write`, the receives for the SENDs that wake a sleeper.
pub const WAKES: usize = 8;
/// Under `send`, the buffers beyond the window: four that wait to be posted again together, the one
/// being read, and three for packets that take no credit. Each of those reports over half a window
/// or is a connection's first.
pub const SPARE_RECEIVES: usize = 8;

/// What the library would rather not exceed in pinned bytes, on a host and in a rank.
const HOST_BUDGET: usize = 4 << 30;
const RANK_BUDGET: usize = 256 << 20;
/// The most buffers that a rank's peers share, in each direction.
const POOL: usize = 512;
/// Sizes are halved once before another mapping is tried, and at most this often.
const MOST_HALVINGS: u32 = 5;

#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    pub eager: Eager,
    /// The most payload in a packet.
    pub packet: usize,
    /// What may be outstanding to one peer: bytes of a ring, or else packets.
    pub window: usize,
    pub eager_limit: usize,
    pub queues: QueueSizes,
}

/// What a path must serve.
pub struct Demand<'a> {
    pub path: &'a PathAttributes,
    /// The ranks that it joins, and the most on a host.
    pub ranks: usize,
    pub ranks_per_host: usize,
    /// Its part of the limit on locked memory.
    pub memlock: usize,
    /// Whether anything needs connections even if packets go as datagrams.
    pub always_connects: bool,
    /// Whether a rank that computes still takes its packets.
    pub has_thread: bool,
}

impl Demand<'_> {
    /// The best sizes that fit for one of `choices`, which has the favourite first.
    pub fn fit(&self, choices: &[Eager]) -> Result<Sizes, String> {
        let limits = &self.path.limits;
        let has_queue_pairs =
            !self.path.pins() || self.ranks_per_host * (self.ranks + 2) <= limits.max_qp;
        let choices = match choices {
            [.., Eager::Datagram] if !has_queue_pairs => &[Eager::Datagram],
            all => all,
        };
        let first_within = |budget, eager: &Eager, halvings: std::ops::RangeInclusive<u32>| {
            let mut all = halvings.flat_map(|halvings| self.layouts(*eager, halvings));
            all.find(|sizes| self.fits(&sizes.queues, budget))
        };
        // Rings are worth their memory only at full size.
        let fallbacks = choices.strip_prefix(&[Eager::Write]);
        let fallbacks = fallbacks.filter(|rest| !rest.is_empty()).unwrap_or(choices);
        let usual = |eager| {
            let halvings = 0..=u32::from(fallbacks.contains(eager));
            first_within(self.budget(), eager, halvings)
        };
        let small = |eager| first_within(self.memlock / 2, eager, 1..=MOST_HALVINGS);
        let with_fewer_peers = |eager: &Eager| self.ration(*eager);
        (choices.iter().find_map(usual))
            .or_else(|| fallbacks.iter().find_map(small))
            .or_else(|| fallbacks.iter().rev().find_map(with_fewer_peers))
            .ok_or_else(|| {
                format!(
                    "the device has no room for MPI's smallest buffers and queues: its max_cqe is \
                     {}, and the memlock limit is {} KiB. Raise that with `ulimit -l unlimited`",
                    limits.max_cqe,
                    limits.memlock >> 10
                )
            })
    }

    /// The most connections that a rank has if all of its host have as many.
    pub fn connected(&self, queues: &QueueSizes) -> usize {
        let share = self.path.limits.max_qp / self.ranks_per_host;
        queues.connections.min(share)
    }

    /// The most that a rank then pins for the library.
    pub fn pinned(&self, queues: &QueueSizes) -> usize {
        match self.path.pins() {
            true => queues.pinned(&self.path.limits, self.connected(queues)),
            false => 0,
        }
    }

    /// Half of the limit on locked memory is left to the application's buffers.
    fn budget(&self) -> usize {
        (HOST_BUDGET / self.ranks_per_host)
            .min(RANK_BUDGET)
            .min(self.memlock / 2)
    }

    fn fits(&self, queues: &QueueSizes, budget: usize) -> bool {
        queues.completions() <= self.path.limits.max_cqe && self.pinned(queues) <= budget
    }

    /// The smallest sizes, with as many connections as there is room for. Most programs call only
    /// a few peers.
    fn ration(&self, eager: Eager) -> Option<Sizes> {
        let mut sizes = self.layouts(eager, MOST_HALVINGS).last()?;
        while !self.fits(&sizes.queues, self.memlock) {
            let queues = &mut sizes.queues;
            queues.connections_limit = match queues.completions() > self.path.limits.max_cqe {
                true => "the device's max_cqe",
                false => "the memlock limit (`ulimit -l`)",
            };
            queues.connections = queues.connections.checked_sub(1).filter(|&it| it > 0)?;
        }
        Some(sizes)
    }

    /// The ways to place the receives of a mapping, best first.
    fn layouts(&self, eager: Eager, halvings: u32) -> impl Iterator<Item = Sizes> {
        let own = self.sizes(eager, halvings);
        let (queues, limits) = (own.queues, &self.path.limits);
        let depth = self.pool(queues.receive_size).min(limits.max_srq_wr);
        let separate = (self.ranks - 1) * queues.receives;
        // A shared queue can run empty, which only a device that tries again survives.
        let may_share = eager == Eager::Send
            && self.path.supports(Capability::Srq)
            && self.path.supports(Capability::RnrRetry)
            && (2 * SPARE_RECEIVES..separate).contains(&depth);
        let queues = QueueSizes {
            receives: 0,
            connection_buffers: 0,
            shared_receives: depth,
            ..queues
        };
        let shared = may_share.then_some(Sizes { queues, ..own });
        // With no thread to refill it, an empty queue would hold up one-sided operations too.
        let must_share = may_share && self.has_thread && separate > 2 * depth;
        (!must_share).then_some(own).into_iter().chain(shared)
    }

    /// How many buffers of `size` all peers share.
    fn pool(&self, size: usize) -> usize {
        (self.budget() / 4 / size).clamp(2 * SPARE_RECEIVES, POOL)
    }

    fn sizes(&self, eager: Eager, halvings: u32) -> Sizes {
        let (path, limits) = (self.path, &self.path.limits);
        let halved = |size: usize, least: usize| (size >> halvings).max(least);
        let (packet, window, eager_limit) = self.full_sizes(eager);
        let (packet, window) = match eager {
            Eager::Datagram => (packet, window),
            Eager::Write => (halved(packet, KIB), halved(window, 8 * KIB)),
            _ => {
                let deepest = limits.max_qp_wr.saturating_sub(SPARE_RECEIVES);
                (halved(packet, KIB), halved(window, 4).min(deepest.max(4)))
            }
        };
        // There is room for the frame, and for a datagram's routing header.
        let receive_size = (packet + 2 * DATAGRAM_OVERHEAD).next_multiple_of(64);
        let bounce = packet.max(halved(4 * KIB, KIB)).next_multiple_of(64) + 128;
        let (receives, connection_buffers) = match eager {
            Eager::Write => (WAKES, window + packet + 512),
            Eager::Datagram => (0, 0),
            _ => (
                window + SPARE_RECEIVES,
                (window + SPARE_RECEIVES) * receive_size,
            ),
        };
        let datagram_receives = match eager {
            Eager::Datagram => self.pool(receive_size).min(limits.max_qp_wr),
            _ => 0,
        };
        // A rank's connection to itself has two ends.
        let connections = match eager == Eager::Datagram && !self.always_connects {
            true => 0,
            false => limits.max_qp.min(self.ranks + 2),
        };
        let send_depth = halved(if self.ranks <= 16 { 256 } else { 64 }, 8);
        let queues = QueueSizes {
            connections,
            connections_limit: "the device's max_qp",
            send_depth: send_depth.min(limits.max_qp_wr),
            receives,
            shared_receives: 0,
            datagram_receives,
            receive_size,
            connection_buffers,
            inline: match (path.direct, path.needs_cpu) {
                (true, _) => KIB,
                (_, true) => 320,
                _ => 192,
            },
            bounce,
            bounces: match path.pins() {
                true => (self.budget() / 4 / bounce).clamp(4, POOL),
                false => usize::MAX,
            },
            packets_land_unpolled: eager == Eager::Write && (path.direct || !path.needs_cpu),
        };
        Sizes {
            eager,
            packet,
            window,
            eager_limit,
            queues,
        }
    }

    /// The packet, the window and the eager limit. Each peer gets less as the job grows.
    fn full_sizes(&self, eager: Eager) -> (usize, usize, usize) {
        let path = self.path;
        match (eager, self.ranks) {
            (Eager::Datagram, _) => (path.mtu.saturating_sub(DATAGRAM_OVERHEAD), 32, 16 * KIB),
            // The receiver copies each packet out while the sender writes the next.
            (Eager::Write, ..=4) if path.direct => (32 * KIB, 1024 * KIB, 256 * KIB),
            // Each packet costs a CPU a system call, so there are few.
            (Eager::Write, ..=4) if path.needs_cpu => (252 * KIB, 1024 * KIB, 384 * KIB),
            (Eager::Write, ..=16) => (8 * KIB, 128 * KIB, 32 * KIB),
            (Eager::Write, _) => (8 * KIB, 64 * KIB, 16 * KIB),
            (_, ..=4) if path.needs_cpu => (64 * KIB, 128, 64 * KIB),
            (_, ..=16) => (16 * KIB, 32, 16 * KIB),
            _ => (8 * KIB, 16, 8 * KIB),
        }
    }
}
