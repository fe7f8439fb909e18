//! The completer: takes responses, and completes the send queue's requests in order.

use std::fmt;

use provider::abi::{EventType, QpState, QpType, SendFlags, Wc, WcOpcode, WcStatus};

use super::Resources;
use super::agenda::List;
use super::cq::Frees;
use super::qp::QueuePair;
use super::requester::Requester;
use super::send_queue::{Detail, SendRequest};
use crate::memory::{Span, Spans};
use crate::wire::{Header, Key, Nak, Psn, Syndrome, Traits, packets};

impl QueuePair {
    /// The count that `psn` stands for, if it is from the oldest unacknowledged number to just
    /// past the last one sent. Anything else is stale.
    #[inline]
    fn count_of(&self, psn: Psn) -> Option<u64> {
        let acknowledged = self.requester.acknowledged;
        let count = acknowledged + u64::from(psn.since(self.psn(acknowledged)));
        (count <= self.requester.sent).then_some(count)
    }

    /// The peer has executed everything before `expected`.
    #[inline]
    pub fn on_ack(&mut self, expected: Psn, shared: &mut Resources) {
        if let Some(count) = self.count_of(expected) {
            self.accept_ack(count, shared);
        }
    }

    pub fn on_response(&mut self, header: &Header, payload: Span<'_>, shared: &mut Resources) {
        let Some(count) = self
            .count_of(header.psn)
            .filter(|&count| count < self.requester.sent)
        else {
            return;
        };
        if header
            .opcode
            .traits()
            .intersects(Traits::READ | Traits::ATOMIC)
        {
            if self.accept_ack(count, shared) {
                self.accept_data(header, payload, shared);
            }
            return;
        }
        match Syndrome::decode(header.detail) {
            Some(Syndrome::Ack) => _ = self.accept_ack(count + 1, shared),
            Some(syndrome) => {
                if self.accept_ack(count, shared) {
                    self.on_refusal(syndrome, shared);
                }
            }
            None => self.fail_oldest(
                WcStatus::BAD_RESP_ERR,
                "the peer's acknowledgement is malformed",
                shared,
            ),
        }
    }

    #[cold]
    fn on_refusal(&mut self, syndrome: Syndrome, shared: &mut Resources) {
        let (status, cause) = match syndrome {
            Syndrome::Ack => return,
            Syndrome::NotReady(code) => return self.back_off(code, shared),
            Syndrome::Nak(Nak::Sequence) => return self.recover(shared),
            Syndrome::Nak(Nak::InvalidRequest) => (
                WcStatus::REM_INV_REQ_ERR,
                "the peer's receive is too small, its queue pair does not allow the operation, or an atomic is misaligned",
            ),
            Syndrome::Nak(Nak::RemoteAccess) => {
                (WcStatus::REM_ACCESS_ERR, "the peer's key does not allow it")
            }
            Syndrome::Nak(Nak::RemoteOperation) => (
                WcStatus::REM_OP_ERR,
                "the peer cannot write to its own receive",
            ),
        };
        self.fail_oldest(
            status,
            format_args!("{cause}; the peer's log says more"),
            shared,
        );
    }

    /// Takes note that everything before `count` has executed. Returns whether that is now the
    /// oldest unacknowledged number, which it is not if a READ's or atomic's response went missing.
    #[inline]
    fn accept_ack(&mut self, count: u64, shared: &mut Resources) -> bool {
        let mut reached = count;
        if self.requester.reads > 0 {
            let oldest_read = self
                .send_queue
                .requests
                .iter()
                .find(|request| request.reads() && request.first < request.end);
            reached = oldest_read.map_or(count, |read| {
                count.min(read.first.max(self.requester.acknowledged))
            });
        }
        if reached > self.requester.acknowledged {
            self.accept_progress(reached, shared);
        }
        let is_working = self.state() != QpState::ERR;
        if reached < count && is_working {
            self.recover(shared);
        }
        reached == count && is_working
    }

    #[inline]
    pub fn accept_progress(&mut self, count: u64, shared: &mut Resources) {
        let requester = &mut self.requester;
        requester.acknowledged = count;
        requester.cursor = requester.cursor.max(count);
        requester.timer.restart();
        self.retire(shared);
        if self.requester.current < self.send_queue.requests.len() {
            self.schedule(List::Ready, shared);
        }
    }

    /// Where `len` bytes that answer the oldest request go among its own, and the count that follows
    /// them, if they fit it.
    fn fit_response(&self, len: u32, is_atomic: bool) -> Option<(&SendRequest, u32, u64)> {
        let request = self
            .send_queue
            .requests
            .front()
            .filter(|request| request.reads())?;
        let offset = ((self.requester.acknowledged - request.first) as u32) << self.mtu_shift;
        let left = request.len - offset;
        let end = self.requester.acknowledged + u64::from(packets(len, self.mtu_shift));
        let fits =
            len == left || (0 < len && len < left && len.is_multiple_of(1 << self.mtu_shift));
        (fits && is_atomic != (request.kind() == WcOpcode::RDMA_READ) && end <= self.requester.sent)
            .then_some((request, offset, end))
    }

    /// The memory that a READ's response would fill, if it is the next and that is one piece.
    pub fn read_sink<'a>(&'a self, header: &Header, shared: &'a Resources) -> Option<Span<'a>> {
        let Requester {
            acknowledged, sent, ..
        } = self.requester;
        if header.psn != self.psn(acknowledged) || acknowledged == sent {
            return None;
        }
        let (request, offset, _) = self.fit_response(header.len, false)?;
        let mut sink = Spans::new();
        self.local_memory(request, &shared.keys, offset, header.len, &mut sink)
            .ok()?;
        (sink.len() == 1).then(|| sink[0])
    }

    /// Takes a READ's or atomic's response to the oldest request.
    fn accept_data(&mut self, header: &Header, payload: Span<'_>, shared: &mut Resources) {
        let original = header.extension.operand.to_ne_bytes();
        let is_atomic = header.opcode.traits().contains(Traits::ATOMIC);
        let (data, len) = if is_atomic {
            (Span::from(&original[..]), 8)
        } else {
            (payload, header.len)
        };
        let Some((request, offset, end)) = self.fit_response(len, is_atomic) else {
            return self.fail_oldest(
                WcStatus::BAD_RESP_ERR,
                "the peer's response does not fit the request",
                shared,
            );
        };
        let (mut sink, brought) = (Spans::new(), data.len() as u32);
        let stored = self
            .local_memory(
                request,
                &shared.keys,
                offset + len - brought,
                brought,
                &mut sink,
            )
            .map(|()| {
                shared.landing.run(data.len(), request.len, |stores| {
                    data.scatter(&sink, stores)
                })
            });
        drop(sink);
        match stored {
            Ok(Ok(())) => self.accept_progress(end, shared),
            Ok(Err(_)) => self.fail_oldest(WcStatus::LOC_PROT_ERR, super::UNMAPPED, shared),
            Err(error) => self.fail_oldest(
                WcStatus::LOC_PROT_ERR,
                error.explain("lkey", "response"),
                shared,
            ),
        }
    }

    /// Completes the requests at the front that are done.
    #[inline]
    pub fn retire(&mut self, shared: &mut Resources) {
        while let Some(request) = self.send_queue.requests.front() {
            let requester = &mut self.requester;
            if request.status != WcStatus::SUCCESS {
                return self.complete_in_error(request.status, shared);
            } else if requester.started == 0 || request.end > requester.acknowledged {
                break;
            }
            requester.started -= 1;
            requester.current = requester.current.saturating_sub(1);
            requester.reads -= u8::from(request.reads() && request.first < request.end);
            self.complete_oldest(WcStatus::SUCCESS, shared);
        }
        if self.attr.sq_draining != 0 && self.requester.started == 0 {
            self.attr.sq_draining = 0;
            if self.attr.en_sqd_async_notify != 0 {
                self.raise(EventType::SQ_DRAINED, shared);
            }
        }
    }

    #[inline]
    pub fn complete_oldest(&mut self, status: WcStatus, shared: &mut Resources) {
        let Some(request) = self.send_queue.requests.front() else {
            return;
        };
        if status != WcStatus::SUCCESS || request.flags.contains(SendFlags::SIGNALED) {
            let mut wc = Wc {
                wr_id: request.wr_id,
                status,
                qp_num: self.number.get(),
                ..Wc::default()
            };
            if status == WcStatus::SUCCESS {
                (wc.opcode, wc.byte_len) = (request.kind(), request.len);
            }
            let frees = Frees::SendSlots(self.send_queue.completed().wrapping_add(1));
            shared.cqs.push(self.send_cq, wc, frees, false);
        }
        self.send_queue.requests.pop_front();
    }

    /// Fails the oldest request, and with it the queue.
    #[cold]
    pub fn fail_oldest(
        &mut self,
        status: WcStatus,
        cause: impl fmt::Display,
        shared: &mut Resources,
    ) {
        let Some(request) = self.send_queue.requests.front() else {
            return;
        };
        let target = fmt::from_fn(|f| match request.detail {
            Detail::Connected(target) if request.kind() != WcOpcode::SEND => {
                write!(f, " at {:#x} with rkey {}", target.address, Key(target.key))
            }
            _ => Ok(()),
        });
        let (opcode, wr_id, len) = (request.opcode, request.wr_id, request.len);
        self.explain(
            format_args!("{opcode} {wr_id:#x} of {len} bytes{target} fails with {status}"),
            cause,
        );
        self.complete_in_error(status, shared);
    }

    #[cold]
    fn complete_in_error(&mut self, status: WcStatus, shared: &mut Resources) {
        self.complete_oldest(status, shared);
        if self.service == QpType::RC {
            self.enter_error(shared);
        } else {
            // An unreliable queue pair goes on receiving.
            self.attr.qp_state = QpState::SQE;
            self.flush_sends(shared);
        }
    }

    /// Fails whatever is outstanding on a reliable connection whose peer is gone.
    #[cold]
    pub fn fail_for_lost_peer(&mut self, shared: &mut Resources) {
        if let Some(peer) = self.peer {
            self.fail_oldest(
                WcStatus::RETRY_EXC_ERR,
                format_args!("the process at {peer} is gone or cannot be reached"),
                shared,
            );
        }
    }
}
