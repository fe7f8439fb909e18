//! The requester: starts the send queue's requests in order, and turns them into packets.

use std::fmt;

use provider::abi::{Access, QpState, QpType, SendFlags, WcOpcode, WcStatus, WrOpcode};

use super::agenda::List;
use super::qp::{BURST, Blocked, QueuePair};
use super::send_queue::{Data, Detail, SendRequest};
use super::timer::Timer;
use super::{Network, Path, Refusal, Resources};
use crate::memory::{KeyError, Keys, Spans};
use crate::wire::{Extension, Flags, Header, Opcode, Psn, packets};

/// Sequence numbers in flight on a lossless route: far fewer than could be mistaken for old ones.
pub const LOSSLESS_WINDOW: u32 = 1 << 22;

/// Sequence numbers here are counts from the queue pair's first, which do not wrap:
/// `acknowledged <= cursor`, and `acknowledged <= sent <= assigned`.
#[derive(Default)]
pub struct Requester {
    /// Everything before it has executed, and any response has arrived.
    pub acknowledged: u64,
    /// The next to send, which goes back to `acknowledged` for a retransmission.
    pub cursor: u64,
    /// One past the highest ever sent.
    pub sent: u64,
    /// One past the highest that belongs to a request.
    pub assigned: u64,
    /// How many requests at the front of the queue have started.
    pub started: usize,
    /// The first request with packets at or after `cursor`; at most `started`.
    pub current: usize,
    /// Started READs and atomics that have not completed.
    pub reads: u8,
    /// The `sent` that the peer was last asked to acknowledge at once.
    pub hurried: u64,
    pub timer: Timer,
}

impl Requester {
    /// Forgets the requests, which have been flushed.
    pub fn stop(&mut self) {
        let end = self.assigned;
        *self = Self {
            acknowledged: end,
            cursor: end,
            sent: end,
            assigned: end,
            hurried: end,
            ..Self::default()
        };
    }
}

/// Why the requester goes no further for now.
pub enum Pause {
    /// Until a response, a timer or the program changes something.
    Waiting,
    Blocked(Blocked),
}

impl QueuePair {
    #[inline]
    pub fn psn(&self, count: u64) -> Psn {
        Psn::new(self.attr.sq_psn).plus(count as u32)
    }

    /// Sends as much as may be sent.
    #[inline]
    pub fn request(
        &mut self,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<(), Blocked> {
        let mut budget = BURST;
        while self.requester.current < self.send_queue.requests.len() && !self.is_backing_off(net) {
            match self.step(&mut budget, shared, net) {
                Ok(()) => {}
                Err(Pause::Waiting) => break,
                Err(Pause::Blocked(blocked)) => return Err(blocked),
            }
        }
        if self.requester.acknowledged < self.requester.sent && self.is_waited_on() {
            self.hurry(net);
        }
        Ok(())
    }

    /// Starts the current request, or sends one packet of it.
    #[inline]
    fn step(
        &mut self,
        budget: &mut usize,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<(), Pause> {
        let index = self.requester.current;
        let request = &self.send_queue.requests[index];
        let is_new = index == self.requester.started;
        if request.status != WcStatus::SUCCESS || (is_new && !self.may_start(request)) {
            return Err(Pause::Waiting);
        } else if !is_new && request.end <= self.requester.cursor {
            self.requester.current += 1;
            return Ok(());
        }
        let extension = match request.detail {
            Detail::Connected(extension) => extension,
            Detail::Datagram { .. } => return self.send_datagram(shared, net),
            Detail::Bind(_) | Detail::Invalidate(_) => return self.execute_locally(shared),
        };
        let Some(path) = self.path(net) else {
            return self.abandon(shared);
        };
        if is_new && !self.start(path, &extension, shared, net)? {
            return Ok(());
        }
        *budget = budget
            .checked_sub(1)
            .ok_or(Pause::Blocked(Blocked(path.route)))?;
        self.send_packet(path, extension, shared, net)
    }

    #[inline]
    fn may_start(&self, request: &SendRequest) -> bool {
        let fenced = request.flags.contains(SendFlags::FENCE);
        // A fenced invalidation waits for every earlier request, and others for READs and atomics.
        let held_by_fence = fenced
            && (self.requester.reads > 0
                || (request.opcode == WrOpcode::LOCAL_INV && self.requester.started > 0));
        // A card takes a `max_rd_atomic` of zero as one.
        let too_many_reads =
            request.reads() && self.requester.reads >= self.attr.max_rd_atomic.max(1);
        self.state() == QpState::RTS && !held_by_fence && !too_many_reads
    }

    /// Gives the current request its sequence numbers. Returns whether it has packets to send.
    #[inline]
    fn start(
        &mut self,
        path: Path,
        target: &Extension,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<bool, Pause> {
        let request = &self.send_queue.requests[self.requester.current];
        let (kind, len) = (request.kind(), request.len);
        if matches!(kind, WcOpcode::COMP_SWAP | WcOpcode::FETCH_ADD) && len != 8 {
            return self.fail_current(
                WcStatus::LOC_LEN_ERR,
                format_args!("an atomic's result is 8 bytes, and its list holds {len}"),
                shared,
            );
        }
        let placed = kind != WcOpcode::SEND && self.execute_directly(path, target, shared, net)?;
        let request = &mut self.send_queue.requests[self.requester.current];
        if placed && request.opcode != WrOpcode::RDMA_WRITE_WITH_IMM {
            self.finish_without_packets(shared);
            return Ok(false);
        }
        let requester = &mut self.requester;
        request.placed = placed;
        request.first = requester.assigned;
        request.end = request.first
            + u64::from(if placed {
                1
            } else {
                packets(len, self.mtu_shift)
            });
        requester.assigned = request.end;
        requester.started += 1;
        requester.reads += u8::from(request.reads());
        Ok(true)
    }

    /// The current request is done, and completes when those before it have.
    pub fn finish_without_packets(&mut self, shared: &mut Resources) {
        let requester = &mut self.requester;
        let request = &mut self.send_queue.requests[requester.current];
        (request.first, request.end) = (requester.assigned, requester.assigned);
        requester.started += 1;
        requester.current += 1;
        self.retire(shared);
    }

    #[inline]
    fn send_packet(
        &mut self,
        path: Path,
        mut extension: Extension,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<(), Pause> {
        let Requester {
            cursor,
            acknowledged,
            current,
            ..
        } = self.requester;
        let request = &self.send_queue.requests[current];
        let window = path.window.unwrap_or(LOSSLESS_WINDOW);
        let in_flight = (cursor - acknowledged) as u32;
        let done = (cursor - request.first) as u32;
        let offset = done << self.mtu_shift;
        // A long READ is asked for a window at a time, each when the one before has arrived.
        if in_flight >= window
            || (request.opcode == WrOpcode::RDMA_READ && done > 0 && in_flight > 0)
        {
            return Err(Pause::Waiting);
        }

        let mut header = Header {
            dest: self.peer_qp(),
            psn: self.psn(cursor),
            detail: self.mtu_shift,
            ..Header::default()
        };
        let mut count = 1;
        extension.length = request.len;
        match request.opcode {
            WrOpcode::RDMA_READ => {
                count = (window - done % window).min((request.end - cursor) as u32);
                header.opcode = Opcode::READ_REQUEST;
                extension.address = extension.address.wrapping_add(offset.into());
                extension.length =
                    (request.len - offset).min(count.saturating_mul(1 << self.mtu_shift));
            }
            WrOpcode::ATOMIC_CMP_AND_SWP => header.opcode = Opcode::COMPARE_SWAP,
            WrOpcode::ATOMIC_FETCH_AND_ADD => header.opcode = Opcode::FETCH_ADD,
            opcode => {
                if request.placed {
                    header.flags |= Flags::PLACED;
                } else {
                    header.len = (request.len - offset).min(self.max_payload(path));
                    count = packets(header.len, self.mtu_shift);
                }
                let last = cursor + u64::from(count) == request.end;
                header.opcode = Opcode::of_message(self.service, opcode, done == 0, last);
                header.flags.set(
                    Flags::SOLICITED,
                    last && request.flags.contains(SendFlags::SOLICITED),
                );
                let wants_ack = match path.window {
                    None => last && request.flags.contains(SendFlags::SIGNALED),
                    Some(window) => last || (in_flight + count) % window.div_ceil(4) < count,
                };
                header
                    .flags
                    .set(Flags::ACK_REQUEST, wants_ack && self.service == QpType::RC);
            }
        }
        header.extension = extension;
        let carries_ack = path.max_payload > 0 && self.responder.ack_can_ride();
        if carries_ack {
            header.flags |= Flags::CARRIES_ACK;
            header.ack = self.responder.expected;
        }

        let mut payload = Spans::new();
        let sent = self
            .local_memory(request, &shared.keys, offset, header.len, &mut payload)
            .map(|()| net.send(path.route, &header, &payload));
        drop(payload);
        self.check_sent(sent, Blocked(path.route), shared)?;
        if carries_ack {
            self.responder.ack_was_sent();
        }
        self.advance(count, shared);
        Ok(())
    }

    /// Turns the outcome of reading the current request's memory, and then of sending it, into a pause.
    #[inline]
    pub fn check_sent(
        &mut self,
        sent: Result<Result<(), Refusal>, KeyError>,
        blocked: Blocked,
        shared: &mut Resources,
    ) -> Result<(), Pause> {
        match sent {
            Ok(Ok(())) => Ok(()),
            Ok(Err(Refusal::Full)) => Err(Pause::Blocked(blocked)),
            Ok(Err(Refusal::Fault)) => {
                self.fail_current(WcStatus::LOC_PROT_ERR, super::UNMAPPED, shared)
            }
            Err(error) => self.fail_current(
                WcStatus::LOC_PROT_ERR,
                error.explain("lkey", "request"),
                shared,
            ),
        }
    }

    #[inline]
    fn advance(&mut self, count: u32, shared: &mut Resources) {
        let requester = &mut self.requester;
        requester.cursor += u64::from(count);
        requester.sent = requester.sent.max(requester.cursor);
        if requester.cursor == self.send_queue.requests[requester.current].end {
            requester.current += 1;
        }
        if self.service == QpType::RC && !self.completes_when_sent(shared) {
            self.schedule(List::Timed, shared);
        } else {
            self.requester.acknowledged = self.requester.cursor;
            self.retire(shared);
        }
    }

    /// Appends the memory behind part of a request's own data.
    #[inline]
    pub fn local_memory<'a>(
        &'a self,
        request: &SendRequest,
        keys: &'a Keys,
        offset: u32,
        len: u32,
        spans: &mut Spans<'a>,
    ) -> Result<(), KeyError> {
        match self.send_queue.data(request) {
            Data::Inline(bytes) => {
                spans.push(bytes[offset as usize..][..len as usize].into());
                Ok(())
            }
            Data::Registered(list) => {
                let rights = if request.reads() {
                    Access::LOCAL_WRITE
                } else {
                    Access::empty()
                };
                keys.resolve(list, self.domain, rights, offset, len, spans)
            }
        }
    }

    fn execute_locally(&mut self, shared: &mut Resources) -> Result<(), Pause> {
        let outcome = match self.send_queue.requests[self.requester.current].detail {
            Detail::Bind(binding) => shared.keys.bind(&binding, self.domain, self.number),
            Detail::Invalidate(key) => shared.keys.invalidate(key, self.domain, None),
            _ => unreachable!("only binds and invalidations are local"),
        };
        outcome.or_else(|cause| self.fail_current(WcStatus::MW_BIND_ERR, cause, shared))?;
        self.has_windows = true;
        self.finish_without_packets(shared);
        Ok(())
    }

    /// The peer is gone. A reliable request soon fails, and an unreliable one is lost unnoticed.
    #[cold]
    fn abandon(&mut self, shared: &mut Resources) -> Result<(), Pause> {
        if self.service == QpType::RC {
            self.schedule(List::Timed, shared);
            return Err(Pause::Waiting);
        }
        let requester = &mut self.requester;
        (requester.acknowledged, requester.cursor, requester.sent) =
            (requester.assigned, requester.assigned, requester.assigned);
        requester.started = requester.current;
        self.finish_without_packets(shared);
        Ok(())
    }

    /// Fails the current request, in its turn.
    #[cold]
    pub fn fail_current<T>(
        &mut self,
        status: WcStatus,
        cause: impl fmt::Display,
        shared: &mut Resources,
    ) -> Result<T, Pause> {
        let request = &mut self.send_queue.requests[self.requester.current];
        request.status = status;
        let (opcode, wr_id) = (request.opcode, request.wr_id);
        self.explain(
            format_args!("{opcode} {wr_id:#x} fails with {status}"),
            cause,
        );
        self.retire(shared);
        Err(Pause::Waiting)
    }

    /// Whether something other than a signalled packet waits for the acknowledgements that are due.
    #[inline]
    fn is_waited_on(&self) -> bool {
        let newest_sends_nothing = self
            .send_queue
            .requests
            .back()
            .is_some_and(|request| request.first == request.end && !request.reads());
        let failed = self
            .send_queue
            .requests
            .get(self.requester.current)
            .is_some_and(|request| request.status != WcStatus::SUCCESS);
        newest_sends_nothing || failed || self.state() == QpState::SQD
    }

    /// Asks for the acknowledgements of unsignalled requests, which otherwise come at leisure.
    #[cold]
    fn hurry(&mut self, net: &mut impl Network) {
        if std::mem::replace(&mut self.requester.hurried, self.requester.sent) < self.requester.sent
            && let Some(Path {
                route,
                window: None,
                ..
            }) = self.path(net)
        {
            net.probe(route);
        }
    }
}
