//! Posts packets and receives on a link. Nothing that it posts names the application's memory.

use verbs::raw::{self, Posted, Receive, Segment};
use verbs::{AddressHandle, LocalKey, PostOptions};

use super::buffers::{Bounce, Buffers, Registered};
use super::link::{Link, LinkId, Qp, Step};
use super::send_queue::Signal;
use crate::base::{Activity, Lent};

/// Set in the ids of receives. Bits 32 to 62 of an id name its link.
const RECEIVE: u64 = 1 << 63;
/// Receives posted in one call.
const BATCH: usize = 8;

/// What the id of a work request says.
pub(super) struct WorkId {
    pub link: LinkId,
    pub is_receive: bool,
    /// A receive's slot, or the low half of a send request's number.
    pub number: u32,
}

impl WorkId {
    #[inline]
    pub fn encode(link: LinkId, number: u32) -> u64 {
        u64::from(link.0) << 32 | u64::from(number)
    }

    #[inline]
    pub fn decode(id: u64) -> Self {
        Self {
            link: LinkId(((id & !RECEIVE) >> 32) as u32),
            is_receive: id & RECEIVE != 0,
            number: id as u32,
        }
    }
}

/// A link, with what it takes to post on it. For a send request, the link must have room.
pub struct Poster<'a> {
    pub(super) link: &'a mut Link,
    pub(super) buffers: &'a mut Buffers,
    pub(super) activity: &'a mut Activity,
}

/// A packet's bytes as the device will read them.
struct Gathered {
    segments: [Segment; 3],
    count: usize,
    /// `None` if they are inline.
    bounce: Option<Bounce>,
}

impl Poster<'_> {
    /// A bounce buffer that holds `parts`, one after the other. `payload` is that of them whose copy
    /// is counted.
    #[inline]
    pub fn stage(&mut self, parts: [Lent<'_>; 3], payload: Lent<'_>) -> Option<Bounce> {
        let bounce = self.buffers.take(self.activity)?;
        let room = bounce.first(usize::MAX).bytes();
        assert!(total(parts) <= room.len(), "a packet fits a bounce buffer");
        parts.into_iter().fold(room, |room, part| room.store(part));
        self.activity.counters.count_copy(payload.len());
        Some(bounce)
    }

    /// Gives a bounce buffer back, behind every request that names it.
    #[inline]
    pub fn recycle(&mut self, bounce: Bounce) {
        match self.link.queue.is_empty() {
            true => self.buffers.give(bounce),
            false => self.link.queue.after_posted(Step::Return(bounce)),
        }
    }

    /// SENDs a copy of `parts`, of which the last is the payload. `to` is for a datagram. A
    /// solicited packet wakes the peer's progress thread.
    #[inline]
    pub fn send(&mut self, parts: [Lent<'_>; 3], to: Option<&AddressHandle>, solicited: bool) {
        let Some(packet) = self.gather(parts, parts[2]) else {
            return;
        };
        let flags = (packet.bounce.is_none(), solicited);
        self.post_send(&packet.segments[..packet.count], total(parts), to, flags);
        if let Some(bounce) = packet.bounce {
            self.recycle(bounce);
        }
    }

    /// SENDs a datagram from a bounce buffer that the caller keeps, and [recycles](Self::recycle).
    pub fn send_kept(&mut self, packet: Registered, to: &AddressHandle) {
        let len = packet.bytes().len();
        self.post_send(&[packet.segment()], len, Some(to), (false, false));
    }

    /// WRITEs a copy of `parts`, of which the second is the payload.
    pub(super) fn write(
        &mut self,
        (target, address): (&mut raw::Target, u64),
        parts: [Lent<'_>; 3],
        signal: Signal,
    ) {
        let Some(packet) = self.gather(parts, parts[1]) else {
            return;
        };
        let (is_inline, _device) = (packet.bounce.is_none(), self.activity.recorder.in_device());
        let (options, is_signalled) = self.options(signal, is_inline);
        let segments = &packet.segments[..packet.count];
        // SAFETY: inline bytes are read during the call, and a bounce buffer goes back only once
        // the request has completed.
        let write = |qp| unsafe { target.write(qp, address, segments, options) };
        let posted = self.link.connected().map(write);
        let is_queued = posted.is_some_and(|posted| self.note(posted, is_signalled));
        self.activity.counters.count_write(total(parts));
        match packet.bounce {
            Some(bounce) if is_queued => self.recycle(bounce),
            Some(bounce) => self.buffers.give(bounce),
            None => {}
        }
    }

    /// Posts a receive for each of `slots`, which are `stride` bytes each of `memory`, or empty.
    /// A slot is the device's until it arrives.
    pub fn post_receives(
        &mut self,
        memory: Option<(Registered, usize)>,
        mut slots: impl Iterator<Item = u32>,
    ) {
        loop {
            let (mut batch, mut count) = ([(0, [Segment::default()]); BATCH], 0);
            for slot in slots.by_ref().take(BATCH) {
                batch[count].0 = RECEIVE | WorkId::encode(self.link.id, slot);
                if let Some((memory, stride)) = memory {
                    batch[count].1 = [memory.slice(slot as usize * stride, stride).segment()];
                }
                count += 1;
            }
            let segments = usize::from(memory.is_some());
            let mut receives = batch
                .each_ref()
                .map(|(id, sink)| Receive::new(*id, &sink[..segments]));
            // SAFETY: the memory outlives the queue pair, and no reference to it is kept.
            let outcome = unsafe {
                match &self.link.qp {
                    Qp::Connected(qp) => qp.recv_raw(&mut receives[..count]),
                    Qp::Datagram(qp) => qp.recv_raw(&mut receives[..count]),
                    Qp::Shared(queue) => queue.recv_raw(&mut receives[..count]),
                    Qp::None => return,
                }
            };
            match outcome {
                Err(refused) => return self.link.lose(self.activity, refused),
                Ok(()) if count < BATCH => return,
                Ok(()) => {}
            }
        }
    }

    /// The options of the next request, and whether it is signalled.
    #[inline]
    pub(super) fn options(&self, signal: Signal, is_inline: bool) -> (PostOptions, bool) {
        let (id, is_signalled) = self.next(signal, is_inline);
        let options = PostOptions::new(id).signalled(is_signalled);
        (
            if is_inline { options.inline() } else { options },
            is_signalled,
        )
    }

    /// Takes note of a post through a target, and says whether it is queued.
    #[inline]
    pub(super) fn note(&mut self, posted: verbs::Result<Posted>, is_signalled: bool) -> bool {
        match posted {
            Ok(Posted::Done) => return false,
            Ok(Posted::Queued) => {}
            Err(error) => self.link.lose(self.activity, error),
        }
        // Some drivers queue a request that they refuse.
        self.link.queue.note_posted(is_signalled);
        true
    }

    #[inline]
    fn next(&self, signal: Signal, is_inline: bool) -> (u64, bool) {
        let signal = match signal {
            Signal::Seldom if is_inline => Signal::Seldom,
            _ if self.link.signals_memory && !is_inline => Signal::Always,
            // A buffer behind an unsignalled request is lost for as long as its link is idle.
            Signal::Seldom | Signal::Often if !self.buffers.is_scarce() => Signal::Often,
            _ => Signal::Always,
        };
        let (number, is_signalled) = self.link.queue.next(signal);
        (WorkId::encode(self.link.id, number), is_signalled)
    }

    #[inline(always)]
    fn gather(&mut self, parts: [Lent<'_>; 3], payload: Lent<'_>) -> Option<Gathered> {
        let (mut segments, mut count) = ([Segment::default(); 3], 0);
        let mut bounce = None;
        if total(parts) > self.link.inline {
            segments[0] = bounce
                .insert(self.stage(parts, payload)?)
                .first(total(parts))
                .segment();
            count = 1;
        } else {
            for part in parts.into_iter().filter(|part| !part.is_empty()) {
                segments[count] = unregistered(part);
                count += 1;
            }
        }
        Some(Gathered {
            segments,
            count,
            bounce,
        })
    }

    #[inline(always)]
    fn post_send(
        &mut self,
        segments: &[Segment],
        len: usize,
        to: Option<&AddressHandle>,
        (is_inline, solicited): (bool, bool),
    ) {
        #[inline(always)]
        fn flagged<T>(
            mut request: raw::Request<'_, T>,
            [inline, signal, solicited]: [bool; 3],
        ) -> [raw::Request<'_, T>; 1] {
            request = if inline { request.inline() } else { request };
            request = if signal {
                request
            } else {
                request.unsignalled()
            };
            [if solicited {
                request.solicited()
            } else {
                request
            }]
        }

        let signal = match (solicited, to) {
            (true, _) => Signal::Always,
            // The copies of acknowledged datagrams go back behind any request.
            (_, Some(_)) => Signal::Often,
            _ => Signal::Seldom,
        };
        let _device = self.activity.recorder.in_device();
        let (id, is_signalled) = self.next(signal, is_inline);
        let (flags, counters) = (
            [is_inline && len > 0, is_signalled, solicited],
            &mut self.activity.counters,
        );
        counters.wire_bytes += len as u64;
        self.link.queue.note_posted(is_signalled);
        // SAFETY: inline bytes are read during the call, and a bounce buffer goes back only once
        // the request has completed.
        let posted = unsafe {
            match (&self.link.qp, to) {
                (Qp::Connected(qp), _) => {
                    counters.sends += 1;
                    qp.post_raw(&mut flagged(raw::Request::send(segments).id(id), flags))
                }
                (Qp::Datagram(qp), Some(to)) => {
                    counters.datagrams += 1;
                    qp.post_raw(&mut flagged(
                        raw::Request::send_to(segments, to).id(id),
                        flags,
                    ))
                }
                _ => Ok(()),
            }
        };
        if let Err(refused) = posted {
            self.link.lose(self.activity, refused);
        }
    }
}

#[inline(always)]
pub(super) fn total<const N: usize>(parts: [Lent<'_>; N]) -> usize {
    parts.iter().map(|part| part.len()).sum()
}

/// For bytes that are read during the post. There are fewer than 4 GiB.
#[inline(always)]
pub(super) fn unregistered(bytes: Lent<'_>) -> Segment {
    Segment::new(bytes.as_ptr(), bytes.len() as u32, LocalKey(0))
}
