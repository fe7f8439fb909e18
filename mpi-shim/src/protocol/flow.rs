//! Whether a message goes with its payload, and the bound on the payload that waits for receives.

use rustc_hash::FxHashSet;

use crate::base::{Lent, WorldRank};
use crate::mapping::{Channel, Kind, Outbox};

/// Beyond this many bytes of unexpected messages, their senders are told to use the rendezvous.
/// No message is ever refused, so a program may wait for its last message first.
pub const UNEXPECTED_LIMIT: usize = 32 << 20;
/// What an unexpected message costs beside its payload.
const BOOKKEEPING: usize = 256;

#[derive(Default)]
pub struct Flow {
    /// The peers that want no payload that they have not asked for.
    refusing: FxHashSet<WorldRank>,
    /// The unexpected messages whose payload is kept, and its bytes.
    messages: usize,
    bytes: usize,
    /// The peers that have been told to send no more of them.
    throttled: Vec<WorldRank>,
}

impl Flow {
    pub fn new(outbox: &mut Outbox) -> Self {
        let mut flow = Self::default();
        for peer in (0..outbox.channel.paths.hosts.ranks() as u32).map(WorldRank) {
            flow.on_throttle(outbox, peer, false);
        }
        flow
    }

    pub fn is_eager(&self, channel: &Channel, peer: WorldRank, data: Lent<'_>) -> bool {
        let (scheme, paths) = (channel.scheme(peer), &channel.paths);
        let is_read = || peer != paths.hosts.rank && paths.registry.is_allocated(data);
        data.len() <= scheme.eager_limit
            && !self.refusing.contains(&peer)
            && !(data.len() > scheme.reads_allocations_above && is_read())
    }

    /// `peer` wants no payload that it has not asked for, or takes it again.
    pub fn on_throttle(&mut self, outbox: &mut Outbox, peer: WorldRank, is_on: bool) {
        let limit = outbox.channel.scheme(peer).eager_limit;
        outbox.set_eager_below(peer, if is_on { 0 } else { limit + 1 });
        match is_on {
            true => self.refusing.insert(peer),
            false => self.refusing.remove(&peer),
        };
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
            true => self.on_throttle(outbox, peer, is_on),
            false => outbox.signal(peer, Kind::THROTTLE, is_on.into()),
        }
    }
}
