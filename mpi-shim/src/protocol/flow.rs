//! Whether a message goes with its payload, and the bound on the payload that waits for receives.

use crate::base::{Lent, WorldRank};
use crate::mapping::{Channel, Kind, Outbox};

/// Beyond this many bytes of unexpected messages, their senders are told to use the rendezvous.
/// No message is ever refused, so a program may wait for its last message first.
pub const UNEXPECTED_LIMIT: usize = 32 << 20;
/// What an unexpected message costs beside its payload.
const BOOKKEEPING: usize = 256;

pub struct Flow {
    /// For each peer, the length below which any message is eager; 0 while it wants none.
    eager_below: Vec<usize>,
    /// The unexpected messages whose payload is kept, and its bytes.
    messages: usize,
    bytes: usize,
    /// The peers that have been told to send no more of them.
    throttled: Vec<WorldRank>,
}

impl Flow {
    pub fn new(channel: &Channel) -> Self {
        let peers = (0..channel.paths.hosts.ranks() as u32).map(WorldRank);
        Self {
            eager_below: peers.map(|peer| eager_below(channel, peer)).collect(),
            messages: 0,
            bytes: 0,
            throttled: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn is_eager(&self, channel: &Channel, peer: WorldRank, data: Lent<'_>) -> bool {
        let below = self.eager_below[peer.index()];
        data.len() < below || (below > 0 && is_worth_copying(channel, peer, data))
    }

    /// `peer` wants no payload that it has not asked for, or takes it again.
    pub fn on_throttle(&mut self, channel: &Channel, peer: WorldRank, is_on: bool) {
        self.eager_below[peer.index()] = if is_on { 0 } else { eager_below(channel, peer) };
    }

    /// Counts the payload of an unexpected message against the limit.
    pub fn keep(&mut self, outbox: &mut Outbox, source: WorldRank, len: usize) {
        (self.messages, self.bytes) = (self.messages + 1, self.bytes + len);
        let peak = &mut outbox.activity().counters.unexpected_peak_bytes;
        *peak = (*peak).max(self.bytes as u64);
        if self.cost() > UNEXPECTED_LIMIT && !self.throttled.contains(&source) {
            self.throttled.push(source);
            self.throttle(outbox, source, true);
        }
    }

    /// Undoes [`Self::keep`].
    pub fn release(&mut self, outbox: &mut Outbox, len: usize) {
        (self.messages, self.bytes) = (self.messages - 1, self.bytes - len);
        while self.cost() <= UNEXPECTED_LIMIT / 2
            && let Some(peer) = self.throttled.pop()
        {
            self.throttle(outbox, peer, false);
        }
    }

    fn cost(&self) -> usize {
        self.bytes + self.messages * BOOKKEEPING
    }

    fn throttle(&mut self, outbox: &mut Outbox, peer: WorldRank, is_on: bool) {
        match peer == outbox.channel.paths.hosts.rank {
            true => self.on_throttle(&outbox.channel, peer, is_on),
            false => outbox.signal(peer, Kind::THROTTLE, is_on.into()),
        }
    }
}

fn eager_below(channel: &Channel, peer: WorldRank) -> usize {
    let scheme = channel.scheme(peer);
    scheme.eager_limit.min(scheme.reads_allocations_above) + 1
}

/// For a message so long that its receiver would READ it from allocated memory.
#[inline(never)]
fn is_worth_copying(channel: &Channel, peer: WorldRank, data: Lent<'_>) -> bool {
    let paths = &channel.paths;
    data.len() <= channel.scheme(peer).eager_limit
        && (peer == paths.hosts.rank || !paths.registry.is_allocated(data))
}
