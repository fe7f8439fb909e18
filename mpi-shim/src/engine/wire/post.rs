//! Posts packets and receives. The caller has seen that the link [has room](Wire::has_room).

use verbs::raw::{self, Receive, Segment};
use verbs::{AddressHandle, QpAddress, QpOptions, Ud};

use super::{Bounce, Finish, Packets, RECEIVE, Wire};
use crate::engine::{Error, RemoteAddress, Result};

/// How often requests are signalled: as seldom as the queue allows,
pub(super) const SELDOM: u64 = u64::MAX;
/// often enough that an idle link holds few bounce buffers,
const OFTEN: u64 = 4;
/// or each time.
pub(super) const ALWAYS: u64 = 1;
/// Receives posted in one call.
const BATCH: usize = 8;

/// Where a packet goes. A solicited one wakes the peer's progress thread.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    Send {
        solicited: bool,
    },
    Write(RemoteAddress),
    Datagram {
        to: &'a AddressHandle,
        solicited: bool,
    },
}

impl Wire {
    /// Posts a copy of `parts`, which hold `len` bytes in all and fit in a bounce buffer. Returns
    /// whether the copy was this rank's work and not the device's.
    #[inline(always)]
    pub fn post_copy<const N: usize>(
        &mut self,
        link: usize,
        target: Target<'_>,
        parts: [&[u8]; N],
        len: usize,
    ) -> bool {
        if len > self.links[link].queue.inline {
            self.post_staged(link, target, &parts, len);
            return true;
        }
        let (mut segments, mut count) = ([Segment::default(); N], 0);
        for part in parts.into_iter().filter(|part| !part.is_empty()) {
            segments[count] = Segment::unregistered(part);
            count += 1;
        }
        // SAFETY: inline bytes are read during the call.
        unsafe { self.post(link, target, &segments[..count], len, true, SELDOM) };
        false
    }

    #[inline(never)]
    fn post_staged(&mut self, link: usize, target: Target<'_>, parts: &[&[u8]], len: usize) {
        if let Some(bounce) = self.stage(parts) {
            // SAFETY: the buffer goes back only once the request has completed.
            unsafe { self.post_bounce(link, target, bounce, len) };
            self.links[link].queue.then(Finish::Return(bounce));
        }
    }

    /// # Safety
    /// The buffer must not be given back before the request has completed.
    pub unsafe fn post_bounce(
        &mut self,
        link: usize,
        target: Target<'_>,
        bounce: Bounce,
        len: usize,
    ) {
        // SAFETY: the caller's promise.
        unsafe { self.post(link, target, &[bounce.segment(len)], len, false, OFTEN) };
    }

    /// WRITEs `payload` from where it is and then a copy of `trailer`, if that is likely to be done
    /// before the post returns, or `continues` a message. Says whether it did.
    ///
    /// # Safety
    /// The payload must stay valid while the link [is lending](super::SendQueue::is_lending).
    #[inline]
    pub unsafe fn write_in_place(
        &mut self,
        link: usize,
        to: RemoteAddress,
        payload: &[u8],
        trailer: &[u8],
        continues: bool,
    ) -> bool {
        let Some(key) = self.domain.implicit_key().filter(|_| self.plan.direct) else {
            return false;
        };
        if !continues && !self.settle(link) {
            return false;
        }
        let Some(bounce) = self.stage(&[trailer]) else {
            return false;
        };
        let segments = [
            Segment::new(payload.as_ptr(), payload.len() as u32, key),
            bounce.segment(trailer.len()),
        ];
        let len = payload.len() + trailer.len();
        // SAFETY: the caller's promise, and the buffer goes back only once the request has completed.
        let request = unsafe { self.post(link, Target::Write(to), &segments, len, false, ALWAYS) };
        let queue = &mut self.links[link].queue;
        queue.lent = request;
        queue.then(Finish::Return(bounce));
        true
    }

    /// Whether every signalled request on `link` has completed, after a look if need be.
    #[inline]
    pub fn settle(&mut self, link: usize) -> bool {
        if !self.links[link].queue.is_settled() {
            self.reap();
        }
        self.links[link].queue.is_settled()
    }

    /// Posts a packet that is signalled at the latest when it ends a run of `every`, and returns
    /// its number in the queue.
    ///
    /// # Safety
    /// Unless they are inline, the segments must stay valid until the request has completed.
    #[inline(always)]
    unsafe fn post(
        &mut self,
        link: usize,
        target: Target<'_>,
        segments: &[Segment],
        len: usize,
        inline: bool,
        every: u64,
    ) -> u64 {
        #[inline(always)]
        fn flagged<T>(
            mut request: raw::Request<'_, T>,
            [inline, signal, solicited]: [bool; 3],
        ) -> raw::Request<'_, T> {
            request = if inline { request.inline() } else { request };
            request = if signal {
                request
            } else {
                request.unsignalled()
            };
            if solicited {
                request.solicited()
            } else {
                request
            }
        }

        let (number, signal) = self.links[link].queue.claim(every);
        let id = request_id(link, number);
        self.counters.wire_bytes += len as u64;
        // SAFETY: the caller's promise.
        unsafe {
            match target {
                Target::Send { solicited } => {
                    self.counters.sends += 1;
                    self.post_connected(
                        link,
                        flagged(
                            raw::Request::send(segments).id(id),
                            [inline, signal, solicited],
                        ),
                    );
                }
                Target::Write(to) => {
                    self.counters.writes += 1;
                    let request = raw::Request::write(segments, to.address, to.remote_key());
                    self.post_connected(link, flagged(request.id(id), [inline, signal, false]));
                }
                Target::Datagram { to, solicited } => {
                    self.counters.datagrams += 1;
                    let request = flagged(
                        raw::Request::send_to(segments, to).id(id),
                        [inline, signal, solicited],
                    );
                    if let Some(Err(refused)) =
                        self.datagram.as_ref().map(|qp| qp.post_raw(&mut [request]))
                    {
                        self.refused(link, refused);
                    }
                }
            }
        }
        number
    }

    /// # Safety
    /// The request's memory must stay valid until it has completed.
    #[inline(always)]
    pub(super) unsafe fn post_connected(
        &mut self,
        link: usize,
        request: raw::Request<'_, verbs::Rc>,
    ) {
        if let Some(qp) = &self.links[link].qp
            // SAFETY: the caller's promise.
            && let Err(refused) = unsafe { qp.post_raw(&mut [request]) }
        {
            self.refused(link, refused);
        }
    }

    /// A SEND of nothing that wakes the peer.
    pub fn post_wake(&mut self, link: usize) {
        // SAFETY: it names no memory.
        unsafe {
            self.post(
                link,
                Target::Send { solicited: true },
                &[],
                0,
                false,
                ALWAYS,
            )
        };
    }

    /// As [`Self::post_copy`] for one word, with a completion that ends this side's next sleep if
    /// the word had not landed when the sleep began.
    pub fn write_word_signalled(&mut self, link: usize, to: RemoteAddress, word: u64) {
        if let Some(bounce) = self.stage(&[&word.to_ne_bytes()]) {
            // SAFETY: the buffer goes back only once the request has completed.
            unsafe {
                self.post(
                    link,
                    Target::Write(to),
                    &[bounce.segment(8)],
                    8,
                    false,
                    ALWAYS,
                )
            };
            self.links[link].queue.then(Finish::Return(bounce));
        }
    }

    /// Posts a receive for each of `slots`, which are `stride` bytes each of `memory`, or empty.
    ///
    /// # Safety
    /// The slots must be left alone until they arrive, and the memory must outlive the queue pair.
    pub unsafe fn post_receives(
        &mut self,
        link: usize,
        memory: Option<(&Packets, usize)>,
        mut slots: impl Iterator<Item = u32>,
    ) {
        loop {
            let (mut batch, mut count) = ([(0, [Segment::default()]); BATCH], 0);
            for slot in slots.by_ref().take(BATCH) {
                batch[count].0 = RECEIVE | request_id(link, slot.into());
                if let Some((memory, stride)) = memory {
                    let start = memory.start().wrapping_add(slot as usize * stride);
                    batch[count].1 = [Segment::new(start, stride as u32, memory.key())];
                }
                count += 1;
            }
            let segments = usize::from(memory.is_some());
            let mut receives = batch
                .each_ref()
                .map(|(id, sink)| Receive::new(*id, &sink[..segments]));
            // SAFETY: the caller's promise.
            let outcome = unsafe {
                match (&self.links[link].qp, &self.datagram) {
                    (Some(qp), _) => qp.recv_raw(&mut receives[..count]),
                    (None, Some(qp)) if link == self.datagram_link() => {
                        qp.recv_raw(&mut receives[..count])
                    }
                    _ => return,
                }
            };
            match outcome {
                Err(refused) => return self.refused(link, refused),
                Ok(()) if count < BATCH => return,
                Ok(()) => {}
            }
        }
    }

    #[cold]
    fn refused(&mut self, link: usize, refused: raw::Refused) {
        if link == self.datagram_link() {
            self.fail(refused.error.into());
        } else {
            self.lose(link, refused.to_string());
        }
    }

    /// Makes the datagram queue pair, and returns its address.
    pub fn open_datagram(&mut self, receives: usize) -> Result<QpAddress> {
        let qp = self.create_qp::<Ud>(receives)?;
        let (link, address, inline) = (self.datagram_link(), qp.address()?, self.inline_of(&qp));
        self.links[link].queue.open(self.plan.send_depth, inline);
        self.counters.queue_pairs += 1;
        self.datagram = Some(qp);
        Ok(address)
    }

    /// No query tells how much a device carries inline, so this asks for less until it agrees.
    pub(super) fn create_qp<T: verbs::Service>(
        &self,
        receives: usize,
    ) -> Result<verbs::QueuePair<T>> {
        let create = |inline: usize| {
            let options = QpOptions::new(&self.cq)
                .send_depth(self.plan.send_depth as u32)
                .recv_depth(receives.max(1) as u32)
                .send_segments(3)
                .recv_segments(1)
                .max_inline(inline as u32);
            self.domain.pd.create_qp::<T>(&options)
        };
        create(self.plan.inline)
            .or_else(|_| create(64))
            .or_else(|_| create(0))
            .map_err(Error::from)
    }

    pub(super) fn inline_of<T: verbs::Service>(&self, qp: &verbs::QueuePair<T>) -> usize {
        self.plan.inline.min(qp.capacity().max_inline_data as usize)
    }
}

#[inline]
pub(super) fn request_id(link: usize, number: u64) -> u64 {
    (link as u64) << 32 | u64::from(number as u32)
}
