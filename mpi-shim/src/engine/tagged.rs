//! Tagged sends, receives and probes.

use super::requests::State;
use super::{Core, Envelope, Matched, Request, SendMode, Status, WorldRank, bytes_at, copy_bytes};
use crate::mapping::{Channel, Header, Kind, Offer};

/// Beyond this many bytes of unexpected messages, their senders are told to use the rendezvous.
/// No message is ever refused, so a program may wait for its last message first.
pub const UNEXPECTED_LIMIT: usize = 32 << 20;
/// What an unexpected message costs beside its payload.
const BOOKKEEPING: usize = 256;

/// A message that waits for its receive.
pub(super) enum Message {
    Buffered(Vec<u8>),
    Offered(Offer),
    /// A send to this rank, whose buffer is in its request.
    Looped(Request),
}

/// The second copy of a message longer than this costs more than a rendezvous.
const WORTH_READING: usize = 32 << 10;

impl Core {
    /// Starts a send.
    ///
    /// # Safety
    /// The bytes must stay valid and unchanged until it completes or a wait fails.
    #[inline(always)]
    pub unsafe fn isend(
        &mut self,
        to: Envelope,
        data: *const u8,
        len: usize,
        mode: SendMode,
    ) -> Request {
        self.wire.counters.count_payload(len);
        let peer = &self.peers[to.peer.index()];
        if mode == SendMode::Standard
            && len <= self.line_limit
            && peer.backlog.is_empty()
            && !peer.throttled
            && let Channel::Write(rings) = &mut self.channel
        {
            let header = Header {
                len: len as u32,
                heeded: peer.heeded,
                ..Header::tagged(Kind::EAGER, to)
            };
            // SAFETY: the caller's promise.
            let bytes = unsafe { bytes_at(data, len) };
            if rings.post_line(&mut self.wire, to.peer.index(), header, bytes) {
                self.wire.counters.eager_messages += 1;
                return Request::COMPLETE;
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.isend_slowly(to, data, len, mode) }
    }

    #[inline(never)]
    unsafe fn isend_slowly(
        &mut self,
        to: Envelope,
        data: *const u8,
        len: usize,
        mode: SendMode,
    ) -> Request {
        let plan = &self.wire.plan;
        let is_eager = mode == SendMode::Standard
            && len <= plan.mapping.eager_limit
            && !self.peers[to.peer.index()].throttled
            && !(len > plan.packet.max(WORTH_READING)
                && plan.reads_allocations
                && to.peer != self.rank()
                && self.wire.domain.allocated(data, len).is_some());
        let counters = &mut self.wire.counters;
        *(if is_eager {
            &mut counters.eager_messages
        } else {
            &mut counters.rendezvous_messages
        }) += 1;
        // SAFETY: the contracts are the same.
        unsafe {
            if self.wire.failure.is_some() {
                self.requests.start()
            } else if to.peer == self.rank() {
                self.send_to_self(to, bytes_at(data, len), is_eager)
            } else if is_eager {
                self.send_lent(
                    to.peer,
                    Header {
                        len: len as u32,
                        ..Header::tagged(Kind::EAGER, to)
                    },
                    data,
                )
            } else {
                self.offer(
                    to.peer,
                    Header::tagged(Kind::OFFER, to),
                    &[],
                    (data, len),
                    None,
                )
            }
        }
    }

    /// The bytes must stay valid until the request completes.
    unsafe fn send_to_self(&mut self, envelope: Envelope, bytes: &[u8], is_eager: bool) -> Request {
        if let Some(receive) = self.match_posted(envelope) {
            self.fill(receive, envelope, bytes);
        } else if is_eager {
            self.buffer(envelope, bytes);
        } else {
            let request = self.requests.insert(
                State::Looped,
                envelope,
                bytes.as_ptr().cast_mut(),
                bytes.len(),
            );
            self.keep(envelope, Message::Looped(request));
            return request;
        }
        Request::COMPLETE
    }

    /// Starts a receive.
    ///
    /// # Safety
    /// The buffer is the engine's until it completes or a wait fails.
    #[inline(always)]
    pub unsafe fn irecv(&mut self, from: Envelope, buffer: *mut u8, capacity: usize) -> Request {
        let request = self.requests.insert(State::Posted, from, buffer, capacity);
        if self.unexpected.is_empty() || !self.claim_unexpected(request) {
            self.receives += 1;
            self.posted.push(from, request);
        }
        request
    }

    /// Gives a new receive the oldest message that waits for it, and says whether there was one.
    #[inline(never)]
    fn claim_unexpected(&mut self, receive: Request) -> bool {
        let Some(position) = self.unexpected.find(self.requests.slot(receive).envelope) else {
            return false;
        };
        let (envelope, message) = self.unexpected.remove(position);
        self.claim(receive, envelope, message);
        true
    }

    /// The first message that a receive would match now.
    pub fn probe(&mut self, from: Envelope) -> Option<Status> {
        let position = self.unexpected.find(from)?;
        let (
            Envelope {
                peer: source, tag, ..
            },
            message,
        ) = self.unexpected.get(position)?;
        let len = match message {
            Message::Buffered(bytes) => bytes.len(),
            Message::Offered(offer) => offer.len as usize,
            Message::Looped(send) => self.requests.slot(*send).capacity,
        };
        Some(Status {
            source,
            tag,
            len,
            ..Status::default()
        })
    }

    /// As `probe`, and takes the message out of the queue.
    pub fn probe_matched(&mut self, from: Envelope) -> Option<(Matched, Status)> {
        let (status, position) = (self.probe(from)?, self.unexpected.find(from)?);
        let message = self.unexpected.remove(position);
        Some((Matched(self.matched.insert(message) as u32), status))
    }

    /// Starts to receive a message that `probe_matched` took.
    ///
    /// # Safety
    /// As for [`Self::irecv`].
    pub unsafe fn irecv_matched(
        &mut self,
        message: Matched,
        buffer: *mut u8,
        capacity: usize,
    ) -> Request {
        let request = self
            .requests
            .insert(State::Running, Envelope::default(), buffer, capacity);
        // It is gone only if the engine has failed.
        if let Some((envelope, message)) = self.matched.try_remove(message.0 as usize) {
            self.claim(request, envelope, message);
        }
        request
    }

    /// Cancels a request if it has not matched. Either way it must still complete.
    pub fn cancel(&mut self, request: Request) {
        if request == Request::COMPLETE || self.wire.failure.is_some() {
            return;
        }
        let slot = *self.requests.slot(request);
        let withdrawn = match slot.state {
            State::Posted => {
                self.receives -= 1;
                self.posted.cancel(slot.envelope, &request)
            }
            State::Looped => self.forget(
                slot.envelope,
                |message| matches!(message, Message::Looped(send) if *send == request),
            ),
            State::Offered(id) => {
                return self.withdraw(id, Header::tagged(Kind::CANCEL, slot.envelope));
            }
            State::Running | State::Complete => false,
        };
        if withdrawn {
            self.requests.set_status(
                request,
                Status {
                    cancelled: true,
                    ..Status::default()
                },
            );
            self.complete(request);
        }
    }

    /// Drops an unexpected message, and says whether it was still there.
    pub(super) fn forget(&mut self, envelope: Envelope, is_it: impl Fn(&Message) -> bool) -> bool {
        let position = self.unexpected.find_where(envelope, is_it);
        position
            .map(|position| self.unexpected.remove(position))
            .is_some()
    }

    /// The posted receive that takes a message, if any does.
    #[inline]
    pub(super) fn match_posted(&mut self, envelope: Envelope) -> Option<Request> {
        let receive = self.posted.take(envelope)?;
        self.receives -= 1;
        Some(receive)
    }

    /// Gives a receive a message of `len` bytes, and returns the part of its buffer that they fill.
    #[inline]
    pub(super) fn bind(
        &mut self,
        receive: Request,
        envelope: Envelope,
        len: usize,
    ) -> (*mut u8, usize) {
        let slot = self.requests.slot(receive);
        let (source, tag, truncated) = (envelope.peer, envelope.tag, len > slot.capacity);
        let len = len.min(slot.capacity);
        (slot.state, slot.status) = (
            State::Running,
            Status {
                source,
                tag,
                len,
                truncated,
                cancelled: false,
            },
        );
        (slot.buffer, len)
    }

    /// Completes a receive with a whole message.
    #[inline(always)]
    pub(super) fn fill(&mut self, receive: Request, envelope: Envelope, bytes: &[u8]) {
        let (buffer, len) = self.bind(receive, envelope, bytes.len());
        if len > 0 {
            // SAFETY: the buffer is the engine's until the receive completes, and `len` fits both.
            unsafe { copy_bytes(buffer, &bytes[..len]) };
            self.wire.counters.count_copy(len);
        }
        self.complete(receive);
    }

    #[inline(never)]
    pub(super) fn claim(&mut self, receive: Request, envelope: Envelope, message: Message) {
        match message {
            Message::Buffered(bytes) => {
                self.fill(receive, envelope, &bytes);
                self.unexpected_bytes -= bytes.len();
                self.buffered -= 1;
                self.spare.give(bytes);
                if !self.throttling.is_empty() && self.unexpected_cost() <= UNEXPECTED_LIMIT / 2 {
                    while let Some(peer) = self.throttling.pop() {
                        self.throttle(peer, false);
                    }
                }
            }
            Message::Offered(offer) => {
                let (buffer, len) = self.bind(receive, envelope, offer.len as usize);
                // SAFETY: the buffer is the engine's until the receive completes.
                unsafe { self.accept(envelope.peer, offer, buffer, len, receive) };
            }
            Message::Looped(send) => {
                let slot = self.requests.slot(send);
                // SAFETY: the bytes are lent until the send completes.
                let bytes = unsafe { bytes_at(slot.buffer, slot.capacity) };
                self.fill(receive, envelope, bytes);
                self.complete(send);
            }
        }
    }

    /// Keeps a copy of a message that has no receive.
    #[inline(never)]
    pub(super) fn buffer(&mut self, envelope: Envelope, bytes: &[u8]) {
        let copy = self.spare.copy(&[], bytes);
        self.wire.counters.count_copy(bytes.len());
        let message = self.account_for(envelope.peer, copy);
        self.keep(envelope, message);
    }

    /// Counts the bytes of a message against the limit.
    pub(super) fn account_for(&mut self, source: WorldRank, bytes: Vec<u8>) -> Message {
        self.unexpected_bytes += bytes.len();
        self.buffered += 1;
        let peak = &mut self.wire.counters.unexpected_peak_bytes;
        *peak = (*peak).max(self.unexpected_bytes as u64);
        if self.unexpected_cost() > UNEXPECTED_LIMIT && !self.throttling.contains(&source) {
            self.throttling.push(source);
            self.throttle(source, true);
        }
        Message::Buffered(bytes)
    }

    pub(super) fn keep(&mut self, envelope: Envelope, message: Message) {
        self.wire.counters.unexpected_messages += 1;
        self.wire.activity += 1;
        self.unexpected.push(envelope, message);
    }

    fn unexpected_cost(&self) -> usize {
        self.unexpected_bytes + self.buffered * BOOKKEEPING
    }

    fn throttle(&mut self, peer: WorldRank, on: bool) {
        if peer == self.rank() {
            self.peers[peer.index()].throttled = on;
        } else {
            self.send_copy(peer, Header::new(Kind::THROTTLE, on.into()), &[], &[]);
        }
    }
}
