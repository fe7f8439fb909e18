//! Numbers a rank's packets and operations, so that what waits for one can name it.

use rustc_hash::FxHashMap;

use crate::Completion;

#[derive(Default)]
pub struct Numbers {
    /// By peer.
    sent: FxHashMap<u32, u64>,
    received: FxHashMap<u32, u64>,
    transfers: u64,
    /// By link, the last ticket that the application has waited for.
    awaited: FxHashMap<u32, u64>,
}

impl Numbers {
    pub fn next_to(&mut self, peer: u32) -> u64 {
        advance(self.sent.entry(peer).or_default())
    }

    pub fn next_from(&mut self, peer: u32) -> u64 {
        advance(self.received.entry(peer).or_default())
    }

    pub fn next_transfer(&mut self) -> Completion {
        Completion::Transfer(advance(&mut self.transfers))
    }

    /// The ticket, unless the application has waited for it or for a later one.
    pub fn newly_awaited(&mut self, link: u32, number: u64) -> Option<Completion> {
        let last = self.awaited.entry(link).or_default();
        (number > *last).then(|| {
            *last = number;
            Completion::Ticket { link, number }
        })
    }
}

fn advance(count: &mut u64) -> u64 {
    *count += 1;
    *count
}
