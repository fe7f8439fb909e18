//! What the transport does otherwise under a card model's [`TransportRules`](cards::TransportRules).

use std::net::IpAddr;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use provider::abi::{Wc, WcFlags};

use super::context::Context;
use super::network::Path;
use super::send_queue::Sequence;
use crate::memory::{Fault, Keys, Span, Stores};
use crate::wire::Key;

/// A few microseconds, in which another core can see a step that is half done.
fn pause() {
    (0..100).for_each(|_| std::hint::spin_loop());
}

/// Whether a WRITE through `key` lands out of order.
#[inline(always)]
pub fn reorders(qp: &Context, keys: &Keys, key: u32) -> bool {
    let rules = &qp.shared.rules;
    rules.is_card && (rules.reorders_writes || keys.is_relaxed(Key(key)))
}

/// Copies the back half of `payload` and then the front, without tearing an aligned word.
#[cold]
pub fn place_out_of_order(mut sink: Span<'_>, mut payload: Span<'_>) -> Result<(), Fault> {
    let start = sink.start().addr();
    let half = ((start + sink.len() / 2) & !7).saturating_sub(start);
    let (front, front_payload) = (sink.take(half), payload.take(half));
    sink.place_one(payload, Stores::Cached)?;
    if half > 0 {
        pause();
        front.place_one(front_payload, Stores::Cached)?;
    }
    Ok(())
}

/// Loads `word` and stores what `change` makes of it, as one step only to others of this process
/// that do likewise. Returns what it held.
#[cold]
pub fn split_atomic(word: Span<'_>, change: impl FnOnce(u64) -> Option<u64>) -> Result<u64, Fault> {
    /// The id of the process that holds the lock, so that a forked child finds it free.
    static HOLDER: AtomicU32 = AtomicU32::new(0);
    let process = std::process::id();
    while HOLDER.swap(process, Acquire) == process {
        while HOLDER.load(Relaxed) == process {
            std::thread::yield_now();
        }
    }
    let outcome = word.fetch_add(0).and_then(|old| {
        if let Some(new) = change(old) {
            pause();
            word.place_one(Span::from(&new.to_ne_bytes()[..]), Stores::Cached)?;
        }
        Ok(old)
    });
    HOLDER.store(0, Release);
    outcome
}

/// Makes a datagram's completion InfiniBand's, and returns the two addresses for its header.
#[cold]
pub fn address_by_lid(wc: &mut Wc, from: IpAddr, to: IpAddr) -> (IpAddr, IpAddr) {
    wc.slid = cards::lid_of(from);
    wc.wc_flags.set(WcFlags::GRH, to.is_multicast());
    let group = std::net::Ipv6Addr::from(provider::abi::Gid::from(to).0);
    (cards::port_gid_of(from).ip(), group.into())
}

/// Whether what has been sent may complete now, as on iWARP, where TCP answers for the delivery.
/// A route that loses packets needs the request's memory until the acknowledgement.
#[inline(always)]
pub fn completes_when_sent(qp: &Context, sequence: &Sequence, path: &Path) -> bool {
    qp.shared.rules.is_iwarp && sequence.reads == 0 && path.window.is_none()
}
