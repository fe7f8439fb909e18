//! The WRITEs, READs and atomics of one link. They have any length, and run in order.

use std::collections::VecDeque;

use verbs::raw::{Mapped, Segment, Target};
use verbs::{Access, LocalKey, QueuePair, Rc, RemoteKey};

use super::link::{Link, Step};
use super::memory::{Exposure, Registry, RemoteAddress};
use super::poster::{Poster, unregistered};
use super::send_queue::Signal;
use super::tickets::Tickets;
use crate::base::{Counters, Lent, LentMut};

/// The bytes of an atomic's word.
const WORD: usize = 8;
/// Shorter READs are faster as packets, many of which can be in flight.
const WORTH_A_SYSTEM_CALL: usize = 4 << 10;

/// An operation, with this side's memory. An atomic's `old` is 8 bytes, or empty if unwanted.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "they are the verbs' own names")]
pub enum Verb {
    Write(Lent<'static>),
    Read(LentMut<'static>),
    FetchAdd {
        add: u64,
        old: LentMut<'static>,
    },
    CompareSwap {
        expected: u64,
        new: u64,
        old: LentMut<'static>,
    },
    /// A READ whose result is thrown away. Its completion shows that earlier WRITEs have landed.
    Fence,
}

impl Verb {
    /// The bytes that it moves.
    #[inline(always)]
    pub(crate) fn len(self) -> usize {
        match self {
            Self::Write(source) => source.len(),
            Self::Read(sink) => sink.len(),
            _ => WORD,
        }
    }

    #[inline(always)]
    fn count(self, counters: &mut Counters, len: usize) {
        counters.wire_bytes += len as u64;
        match self {
            Self::Write(_) => counters.writes += 1,
            Self::Read(_) | Self::Fence => counters.reads += 1,
            Self::FetchAdd { .. } | Self::CompareSwap { .. } => counters.atomics += 1,
        }
    }
}

/// What remains of an operation.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub verb: Verb,
    pub remote: RemoteAddress,
    /// The most bytes in one work request.
    pub segment_size: usize,
    /// Whether the peer's CPU is likely to have other work than to help with it.
    pub is_unaided: bool,
    /// The number to report when it is complete, unless it has a ticket.
    pub transfer: Option<u32>,
}

/// How the device reaches this side's memory.
enum Local {
    /// Not decided before the first work request.
    Unknown,
    Implicit(LocalKey),
    Exposed(Exposure),
    /// It doesn't: the bytes are copied, inline or through bounce buffers.
    Copied,
}

#[derive(Default)]
pub(super) struct Operations {
    /// For the key that was used last.
    target: Option<Target>,
    /// Those that wait for the connection or for a slot, oldest first.
    waiting: VecDeque<(Operation, Local)>,
    pub tickets: Tickets,
    /// A word of the peer's that can always be read.
    pub anchor: RemoteAddress,
}

impl Operations {
    #[inline]
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Does an operation within the call if the path can, and says whether it did.
    #[inline(always)]
    pub fn try_now(&mut self, link: &Link, counters: &mut Counters, operation: &Operation) -> bool {
        let Operation { verb, remote, .. } = *operation;
        let is_next = self.waiting.is_empty() && verb.len() <= operation.segment_size;
        let Some(qp) = link.connected().filter(|_| is_next) else {
            return false;
        };
        let target = target(&mut self.target, qp, remote.key(link.device));
        let (address, store) = (remote.address(), |old: LentMut<'_>, found: Option<u64>| {
            found
                .map(|found| old.store(&found.to_ne_bytes()[..]))
                .is_some()
        });
        let is_done = match verb {
            // SAFETY: the bytes are lent, and are used only during the call.
            Verb::Write(source) => unsafe {
                target.try_write(qp, address, &[unregistered(source)])
            },
            // SAFETY: as for a WRITE.
            Verb::Read(sink) => unsafe {
                let (is_long, sink) =
                    (sink.len() >= WORTH_A_SYSTEM_CALL, unregistered(sink.into()));
                target.try_read(qp, address, &[sink])
                    || (operation.is_unaided
                        && is_long
                        && target.try_read_unaided(qp, address, &sink))
            },
            Verb::FetchAdd { add, old } => store(old, target.try_fetch_add(qp, address, add)),
            Verb::CompareSwap { expected, new, old } => {
                store(old, target.try_compare_swap(qp, address, expected, new))
            }
            Verb::Fence => false,
        };
        if is_done {
            verb.count(counters, verb.len());
        }
        is_done
    }

    /// Maps `len` bytes at `remote`, if an operation on them could be done within its call.
    pub fn map(&mut self, link: &Link, remote: RemoteAddress, len: usize) -> Option<Mapped> {
        let qp = link.connected()?;
        target(&mut self.target, qp, remote.key(link.device)).map(qp, remote.address(), len)
    }

    pub fn push(&mut self, operation: Operation) {
        self.waiting.push_back((operation, Local::Unknown));
    }

    /// Must follow a change of queue pair.
    pub fn forget_target(&mut self) {
        self.target = None;
    }

    /// Forgets those that wait, once the queue pair is gone.
    pub fn abandon(&mut self) {
        self.forget_target();
        for (_, local) in self.waiting.drain(..) {
            if let Local::Exposed(exposure) = local {
                exposure.revoke();
            }
        }
    }

    /// Posts the next work request of the oldest operation. The link must have room. Says whether
    /// the device holds none of the caller's memory for it.
    pub fn post_next(
        &mut self,
        poster: &mut Poster<'_>,
        registry: &Registry,
        is_overtakable: bool,
    ) -> bool {
        let Some((operation, local)) = self.waiting.front_mut() else {
            return true;
        };
        let (verb, remote) = match operation.verb {
            Verb::Fence => (Verb::Fence, self.anchor),
            verb => (verb, operation.remote),
        };
        if let Local::Unknown = local {
            let recorder = poster.activity.recorder;
            let _late = (operation.transfer).and_then(|slot| recorder.preparing_late(slot));
            *local = reach(poster, registry, operation);
        }
        let (key, most) = match local {
            Local::Implicit(key) => (Some(*key), operation.segment_size),
            Local::Exposed(exposure) => (Some(exposure.local), operation.segment_size),
            _ => (None, operation.segment_size.min(poster.buffers.bounce_size)),
        };
        let len = verb.len().min(most);
        let (bytes, sink) = match verb {
            Verb::Write(source) => (source.first(len), None),
            Verb::Read(sink) => (sink.first(len).into(), Some(sink.first(len))),
            Verb::FetchAdd { old, .. } | Verb::CompareSwap { old, .. } => (old.into(), Some(old)),
            Verb::Fence => (Lent::EMPTY, Some(LentMut::EMPTY)),
        };
        let is_inline = key.is_none() && sink.is_none() && len <= poster.link.inline;
        let (segment, step) = match key {
            Some(key) => (Segment::new(bytes.as_ptr(), len as u32, key), None),
            None if is_inline => (unregistered(bytes), None),
            None => {
                let Some(from) = poster.buffers.take(poster.activity) else {
                    poster.link.queue.close();
                    return false;
                };
                let piece = from.first(len);
                poster.activity.counters.count_copy(bytes.len());
                let step = match sink {
                    Some(to) => Step::CopyOut { from, to },
                    None => {
                        piece.bytes().store(bytes);
                        Step::Return(from)
                    }
                };
                (piece.segment(), Some(step))
            }
        };

        let (options, is_signalled) = poster.options(Signal::Always, is_inline);
        let Some(qp) = poster.link.connected() else {
            return false;
        };
        let target = target(&mut self.target, qp, remote.key(poster.link.device));
        let (address, device) = (remote.address(), poster.activity.recorder.in_device());
        // SAFETY: the memory is lent until the operation is reported, or is a bounce buffer that
        // goes back, only once this request has completed.
        let posted = unsafe {
            match verb {
                Verb::Write(_) => target.write(qp, address, &[segment], options),
                Verb::Read(_) | Verb::Fence => target.read(qp, address, &[segment], options),
                Verb::FetchAdd { add, .. } => target.fetch_add(qp, address, &segment, add, options),
                Verb::CompareSwap { expected, new, .. } => {
                    target.compare_swap(qp, address, &segment, expected, new, options)
                }
            }
        };
        drop(device);
        verb.count(&mut poster.activity.counters, len);
        let is_queued = poster.note(posted, is_signalled);
        let queue = &mut poster.link.queue;
        if is_queued && is_overtakable && sink.is_some() {
            queue.note_overtakable();
        }
        if let Some(step) = step {
            queue.after_signalled(step);
        }

        operation.remote = remote.offset(len as u64);
        match &mut operation.verb {
            Verb::Write(source) if len < source.len() => *source = source.skip(len),
            Verb::Read(sink) if len < sink.len() => *sink = sink.skip(len),
            _ => {
                let report = operation.transfer.map_or(Step::Count, Step::Report);
                if let Some((_, Local::Exposed(exposure))) = self.waiting.pop_front() {
                    queue.after_signalled(Step::Revoke(exposure));
                }
                queue.after_signalled(report);
            }
        }
        key.is_none() && sink.is_none()
    }
}

#[inline(always)]
fn target<'a>(last: &'a mut Option<Target>, qp: &QueuePair<Rc>, key: RemoteKey) -> &'a mut Target {
    if last.as_ref().is_none_or(|target| target.key() != key) {
        std::hint::cold_path();
        *last = None;
    }
    last.get_or_insert_with(|| qp.target_raw(key))
}

/// The cheapest way to reach an operation's memory. What fits in a bounce buffer is copied rather
/// than registered, unless a rendezvous has been paid for to spare that copy.
fn reach(poster: &Poster<'_>, registry: &Registry, operation: &Operation) -> Local {
    let (device, domain) = (poster.link.device, &registry.domains[poster.link.device]);
    let (bytes, access) = match operation.verb {
        Verb::Write(source) if source.len() <= poster.link.inline => return Local::Copied,
        Verb::Write(source) => (source, Access::empty()),
        Verb::Read(sink) => (sink.into(), domain.pd.read_sink_access()),
        _ => return Local::Copied,
    };
    if let Some(key) = domain.implicit_key() {
        return Local::Implicit(key);
    }
    let exposure = match operation.transfer.is_none() && bytes.len() <= poster.buffers.bounce_size {
        true => registry.keys_of_allocated(device, bytes),
        false => registry.lend(device, bytes, access),
    };
    exposure.map_or(Local::Copied, Local::Exposed)
}
