//! Active messages: sending them, and running each peer's in order.

use super::requests::After;
use super::{Core, HandlerId, Request, WorldRank, bytes_at};
use crate::mapping::{Header, Kind, Offer};

/// The longest header of an active message.
pub const MAX_HEADER: usize = 256;

/// An active message, as its handler sees it. Neither slice is aligned.
#[derive(Clone, Copy, Debug)]
pub struct ActiveMessage<'a> {
    /// Who sent it.
    pub source: WorldRank,
    /// Its header.
    pub header: &'a [u8],
    /// Its payload; empty if it was `placed`.
    pub payload: &'a [u8],
    /// Whether the payload is already where [`Handler::place`] asked for it.
    pub placed: bool,
}

/// Runs active messages, one at a time and in the order in which each peer sent them.
pub trait Handler: Send {
    /// Runs a message. It may send, and must not wait.
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>);

    /// Where the `len` bytes of a large payload should land, to save a copy. It is asked only for
    /// payloads that travel by rendezvous, once the peer's earlier messages have been handled.
    fn place(&mut self, _source: WorldRank, _header: &[u8], _len: usize) -> Option<Placement> {
        None
    }

    /// Called each second for which a thread has waited, or tested, and nothing has happened.
    fn on_stall(&mut self, _core: &mut Core) {}
}

/// Memory for a payload to land in.
#[derive(Debug)]
pub struct Placement(*mut u8);

impl Placement {
    /// # Safety
    ///
    /// The payload's length must be writable at `start` until the message has been handled.
    pub unsafe fn new(start: *mut u8) -> Self {
        Self(start)
    }
}

/// A message that waits for its turn, its handler or its payload.
pub(super) struct Waiting {
    handler: u8,
    /// The header, and then as much of the payload as is here.
    bytes: Vec<u8>,
    header_len: usize,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    Offered(Offer),
    /// This many bytes are on their way to the spare capacity of `bytes`; none if they are placed.
    Fetching(usize),
    Ready {
        placed: bool,
    },
}

impl Core {
    /// Installs a handler. A message that came before its handler waits for it, and holds up that
    /// peer's later active messages.
    pub fn set_handler(&mut self, id: HandlerId, handler: Box<dyn Handler>) {
        self.handlers[usize::from(id.0)] = Some(handler);
        for peer in 0..self.peers.len() {
            if !self.peers[peer].active.is_empty() {
                self.wire.list(peer);
            }
        }
    }

    /// Sends an active message, to this rank too, copying whatever cannot leave at once.
    ///
    /// # Panics
    /// If the header is longer than [`MAX_HEADER`].
    pub fn send_active(&mut self, to: WorldRank, id: HandlerId, header: &[u8], payload: &[u8]) {
        if !self.send_small_active(to, id, header, payload) {
            let copy = self.spare.copy(&[], payload);
            self.wire.counters.count_copy(copy.len());
            // SAFETY: the transfer owns the bytes.
            let request = unsafe {
                self.offer(
                    to,
                    offer_header(id),
                    header,
                    (copy.as_ptr(), copy.len()),
                    Some(copy),
                )
            };
            self.peers[to.index()].backlog_bytes += payload.len();
            let len = payload.len();
            self.detach_then(request, move |core, _| {
                core.peers[to.index()].backlog_bytes -= len
            });
        }
    }

    /// As `send_active`, but a large payload is not copied.
    ///
    /// # Safety
    /// The payload must stay valid until the request completes or a wait fails.
    pub unsafe fn isend_active(
        &mut self,
        to: WorldRank,
        id: HandlerId,
        header: &[u8],
        payload: *const u8,
        len: usize,
    ) -> Request {
        // SAFETY: the caller's promise.
        unsafe {
            match self.send_small_active(to, id, header, bytes_at(payload, len)) {
                true => Request::COMPLETE,
                false => self.offer(to, offer_header(id), header, (payload, len), None),
            }
        }
    }

    /// As `isend_active`, for a payload that others may write until it has left.
    ///
    /// # Safety
    /// The payload must stay allocated until the request completes or a wait fails.
    pub unsafe fn isend_changing(
        &mut self,
        to: WorldRank,
        id: HandlerId,
        header: &[u8],
        payload: *const u8,
        len: usize,
    ) -> Request {
        if to != self.rank() && len > self.wire.plan.mapping.eager_limit {
            self.wire.counters.active_messages += 1;
            self.wire.counters.count_payload(len);
            // SAFETY: the caller's promise.
            return unsafe { self.offer_changing(to, offer_header(id), header, (payload, len)) };
        }
        // SAFETY: the caller's promise.
        let copy = unsafe { self.spare.snapshot(payload, len) };
        self.wire.counters.count_copy(len);
        self.send_active(to, id, header, &copy);
        self.spare.give(copy);
        Request::COMPLETE
    }

    /// Sends a copy of a message unless it needs a rendezvous, and says whether it did.
    fn send_small_active(
        &mut self,
        to: WorldRank,
        id: HandlerId,
        header: &[u8],
        payload: &[u8],
    ) -> bool {
        assert!(
            header.len() <= MAX_HEADER,
            "an active message's header is at most {MAX_HEADER} bytes"
        );
        self.wire.counters.active_messages += 1;
        self.wire.counters.count_payload(payload.len());
        let label = Header {
            handler: id.0,
            ..Header::new(Kind::ACTIVE, header.len() as u32)
        };
        if to == self.rank() {
            let bytes = self.spare.copy(header, payload);
            self.wire.counters.count_copy(payload.len());
            self.queue_active(to, label, bytes);
        } else if payload.len() <= self.wire.plan.mapping.eager_limit {
            self.send_copy(to, label, header, payload);
        } else {
            return false;
        }
        true
    }

    /// Runs a message that came in one packet, in place if it may run now.
    pub(super) fn on_active(
        &mut self,
        source: WorldRank,
        label: Header,
        bytes: &[u8],
    ) -> Option<()> {
        let (header, payload) = bytes.split_at_checked(label.tag.0 as usize)?;
        let message = ActiveMessage {
            source,
            header,
            payload,
            placed: false,
        };
        if self.peers[source.index()].active.is_empty() && self.run_handler(label.handler, message)
        {
            return Some(());
        }
        let bytes = self.spare.copy(header, payload);
        self.wire.counters.count_copy(payload.len());
        self.queue_active(source, label, bytes)
    }

    pub(super) fn queue_active(
        &mut self,
        source: WorldRank,
        label: Header,
        bytes: Vec<u8>,
    ) -> Option<()> {
        let header_len = Some(label.tag.0 as usize).filter(|&len| len <= bytes.len())?;
        self.wait_in_line(
            source,
            Waiting {
                handler: label.handler,
                bytes,
                header_len,
                stage: Stage::Ready { placed: false },
            },
        );
        Some(())
    }

    pub(super) fn on_active_offer(
        &mut self,
        source: WorldRank,
        label: Header,
        offer: Offer,
        header: &[u8],
    ) {
        let (bytes, stage) = (self.spare.copy(header, &[]), Stage::Offered(offer));
        self.wait_in_line(
            source,
            Waiting {
                handler: label.handler,
                bytes,
                header_len: header.len(),
                stage,
            },
        );
    }

    fn wait_in_line(&mut self, source: WorldRank, message: Waiting) {
        self.peers[source.index()].active.push_back(message);
        self.wire.activity += 1;
        self.wire.list(source.index());
    }

    /// The payload of the oldest message from `source` has landed.
    pub(super) fn on_active_payload(&mut self, source: WorldRank) {
        if let Some(message) = self.peers[source.index()].active.front_mut()
            && let Stage::Fetching(len) = message.stage
        {
            // SAFETY: the transfer has filled that much of the spare capacity.
            unsafe { message.bytes.set_len(message.header_len + len) };
            message.stage = Stage::Ready { placed: len == 0 };
            self.wire.list(source.index());
        }
    }

    /// Runs the messages from `source` that waited, and says whether more can run at once. Those
    /// that a handler adds are left for the next round, so that none can hold the engine for ever.
    pub(super) fn run_active(&mut self, source: WorldRank) -> bool {
        for _ in 0..self.peers[source.index()].active.len() {
            let queue = &mut self.peers[source.index()].active;
            let can_go_on = |message: &mut Waiting| {
                self.handlers[usize::from(message.handler)].is_some()
                    && !matches!(message.stage, Stage::Fetching(_))
            };
            let Some(message) = queue.pop_front_if(can_go_on) else {
                return false;
            };
            self.wire.activity += 1;
            match message.stage {
                Stage::Offered(offer) => self.fetch(source, message, offer),
                stage => {
                    let (header, payload) = message.bytes.split_at(message.header_len);
                    let placed = matches!(stage, Stage::Ready { placed: true });
                    self.run_handler(
                        message.handler,
                        ActiveMessage {
                            source,
                            header,
                            payload,
                            placed,
                        },
                    );
                    self.spare.give(message.bytes);
                }
            }
        }
        !self.peers[source.index()].active.is_empty()
    }

    fn fetch(&mut self, source: WorldRank, mut message: Waiting, offer: Offer) {
        let (len, handler) = (
            offer.len as usize,
            self.handlers[usize::from(message.handler)].as_mut(),
        );
        let start = match handler.and_then(|handler| handler.place(source, &message.bytes, len)) {
            Some(Placement(start)) => {
                message.stage = Stage::Fetching(0);
                start
            }
            None => {
                let room = self.spare.take(message.header_len + len);
                let header = std::mem::replace(&mut message.bytes, room);
                message.bytes.extend_from_slice(&header);
                self.spare.give(header);
                message.stage = Stage::Fetching(len);
                message.bytes.spare_capacity_mut().as_mut_ptr().cast()
            }
        };
        self.peers[source.index()].active.push_front(message);
        let request = self.requests.start();
        self.requests.slot(request).after = After::RunActive(source);
        // SAFETY: the handler vouches for a placement, and the vector waits in the queue untouched.
        unsafe { self.accept(source, offer, start, len, request) };
    }

    pub(super) fn report_stall(&mut self) {
        for id in 0..self.handlers.len() {
            if let Some(mut handler) = self.handlers[id].take() {
                handler.on_stall(self);
                self.handlers[id].get_or_insert(handler);
            }
        }
    }

    /// Says whether there was a handler.
    fn run_handler(&mut self, id: u8, message: ActiveMessage<'_>) -> bool {
        let Some(mut handler) = self.handlers[usize::from(id)].take() else {
            return false;
        };
        handler.handle(self, message);
        // It may have installed its successor.
        self.handlers[usize::from(id)].get_or_insert(handler);
        true
    }
}

fn offer_header(id: HandlerId) -> Header {
    Header {
        handler: id.0,
        ..Header::new(Kind::ACTIVE_OFFER, 0)
    }
}
