//! WRITEs packets to a peer's memory: within the call if the path can, and else by a work request.

use verbs::raw::Target;

use super::memory::RemoteAddress;
use super::paths::Paths;
use super::poster::{total, unregistered};
use super::send_queue::Signal;
use crate::base::{Lent, WorldRank};

/// Memory of a peer's that is written again and again, prepared once. It is good only for the queue
/// pair that the peer's link had then.
pub struct Destination {
    target: Target,
    start: u64,
}

impl Destination {
    /// Prepares for WRITEs to `remote` and beyond. The link must have its queue pair.
    pub fn prepare(paths: &Paths, peer: WorldRank, remote: RemoteAddress) -> Option<Self> {
        let link = &paths.links[peer].link;
        Some(Self {
            target: link.connected()?.target_raw(remote.key(link.device)),
            start: remote.address(),
        })
    }

    /// Says that the `len` bytes at `offset` will soon be written.
    #[inline(always)]
    pub fn prefetch(&self, offset: usize, len: usize) {
        self.target.prefetch(self.start + offset as u64, len);
    }

    /// WRITEs `parts` to `offset`, unless there is no room. Either way they are the caller's again
    /// afterwards. The second is the payload.
    #[inline(always)]
    pub fn write(
        &mut self,
        paths: &mut Paths,
        peer: WorldRank,
        offset: usize,
        parts: [Lent<'_>; 3],
    ) -> bool {
        let link = &paths.links[peer].link;
        let Some(qp) = link.connected() else {
            return false;
        };
        let address = self.start + offset as u64;
        // SAFETY: the bytes are lent, and are read only during the call.
        if unsafe { self.target.try_write(qp, address, &parts.map(unregistered)) } {
            paths.activity.counters.count_write(total(parts));
            // This copy stands for the one into a bounce buffer, so every link gives the same counts.
            if total(parts) > link.inline {
                paths.activity.counters.count_copy(parts[1].len());
            }
            return true;
        }
        post(paths, peer, (self, offset), parts, Signal::Seldom)
    }

    /// As [`Self::write`], for aligned words.
    #[inline(always)]
    pub fn write_words<const WORDS: usize>(
        &mut self,
        paths: &mut Paths,
        peer: &WorldRank,
        offset: usize,
        words: impl Fn() -> [u64; WORDS] + Copy,
        signal: Signal,
    ) -> bool {
        if self
            .target
            .try_write_words(self.start + offset as u64, words)
        {
            paths.activity.counters.count_write(8 * WORDS);
            return true;
        }
        std::hint::cold_path();
        let words = words();
        let parts = [
            bytemuck::cast_slice(&words).into(),
            Lent::EMPTY,
            Lent::EMPTY,
        ];
        post(paths, *peer, (self, offset), parts, signal)
    }
}

/// Posts a WRITE as a work request, and says whether there was room.
#[inline(never)]
fn post(
    paths: &mut Paths,
    peer: WorldRank,
    (to, offset): (&mut Destination, usize),
    parts: [Lent<'_>; 3],
    signal: Signal,
) -> bool {
    let Some(mut poster) = paths.poster_for(peer, total(parts)) else {
        return false;
    };
    poster.write((&mut to.target, to.start + offset as u64), parts, signal);
    true
}
