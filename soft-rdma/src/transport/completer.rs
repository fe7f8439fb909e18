//! The completer: takes responses and timeouts, and completes the send queue's requests in order.

use std::fmt;
use std::sync::Arc;
use std::time::Instant;

use provider::abi::{Access, EventType, QpState, SendFlags, Wc, WcOpcode, WcStatus, WrOpcode};

use super::context::{Context, UNMAPPED};
use super::cq::{CompletionQueue, Frees};
use super::send_queue::{Detail, SendQueue, SendRequest};
use super::timer::{Exhausted, Expiry, Timer};
use super::work::Work;
use crate::memory::{Keys, Landing, Span, Spans};
use crate::wire::{Header, Key, Nak, Psn, Syndrome, Traits, packets, rnr_delay};

/// Why the oldest request fails.
type Failure = (WcStatus, String);

pub struct Completer {
    pub cq: Arc<CompletionQueue>,
    pub timer: Timer,
    /// The queue pair is in SQD, and requests that had started are still outstanding.
    pub is_draining: bool,
    landing: Landing,
}

impl Completer {
    pub fn new(cq: Arc<CompletionQueue>) -> Self {
        Self {
            cq,
            timer: Timer::default(),
            is_draining: false,
            landing: Landing::default(),
        }
    }

    /// The peer has executed everything before `expected`.
    #[inline]
    pub fn on_ack(&mut self, qp: &Context, queue: &mut SendQueue, expected: Psn) {
        if let Some(count) = count_of(qp, queue, expected) {
            self.accept_ack(qp, queue, count);
        }
    }

    /// The peer's process has ended, having read all that it was sent. It need not have acknowledged
    /// its last WRITEs if they complete on neither side, so those count as placed. On a card they
    /// would have been, had the process ended a moment later.
    pub fn on_peer_closed(&mut self, qp: &Context, queue: &mut SendQueue) {
        let is_unnoticed = |request: &&SendRequest| {
            request.opcode == WrOpcode::RDMA_WRITE
                && !request.flags.contains(SendFlags::SIGNALED)
                && request.end <= queue.sequence.sent
        };
        let started = queue.requests.iter().take(queue.sequence.started);
        let last = started.take_while(is_unnoticed).last();
        if let Some(end) = last.map(|it| it.end).filter(|_| self.timer.is_on_time()) {
            self.accept_ack(qp, queue, end);
        }
    }

    pub fn on_response(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        header: &Header,
        payload: Span<'_>,
    ) {
        let Some(count) =
            count_of(qp, queue, header.psn).filter(|&count| count < queue.sequence.sent)
        else {
            return;
        };
        if (header.opcode.traits()).intersects(Traits::READ | Traits::ATOMIC) {
            if self.accept_ack(qp, queue, count) {
                match self.accept_data(qp, queue, header, payload) {
                    Ok(end) => self.accept_progress(qp, queue, end),
                    Err((status, cause)) => self.fail_oldest(qp, queue, status, cause),
                }
            }
            return;
        }
        match Syndrome::decode(header.detail) {
            Some(Syndrome::Ack) => _ = self.accept_ack(qp, queue, count + 1),
            Some(syndrome) => {
                if self.accept_ack(qp, queue, count) {
                    self.on_refusal(qp, queue, syndrome);
                }
            }
            None => self.fail_oldest(
                qp,
                queue,
                WcStatus::BAD_RESP_ERR,
                "the peer's acknowledgement is malformed",
            ),
        }
    }

    #[cold]
    fn on_refusal(&mut self, qp: &Context, queue: &mut SendQueue, syndrome: Syndrome) {
        let (status, cause) = match syndrome {
            Syndrome::Ack => return,
            Syndrome::NotReady(code) => return self.back_off(qp, queue, code),
            Syndrome::Nak(Nak::Sequence) => return self.recover(qp, queue),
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
            qp,
            queue,
            status,
            format_args!("{cause}; the peer's log says more"),
        );
    }

    /// Takes note that everything before `count` has executed. Returns whether that is now the
    /// oldest unacknowledged number, which it is not if a READ's or atomic's response went missing.
    #[inline(always)]
    fn accept_ack(&mut self, qp: &Context, queue: &mut SendQueue, count: u64) -> bool {
        let (mut reached, acknowledged) = (count, queue.sequence.acknowledged);
        if queue.sequence.reads > 0
            && let Some(read) = queue.requests.iter().find(|request| request.awaits_data())
        {
            reached = count.min(read.first.max(acknowledged));
        }
        if reached > acknowledged {
            self.accept_progress(qp, queue, reached);
        }
        let is_working = qp.state() != QpState::ERR;
        if reached < count && is_working {
            self.recover(qp, queue);
        }
        reached == count && is_working
    }

    /// Everything before `count` is done.
    #[inline]
    pub fn accept_progress(&mut self, qp: &Context, queue: &mut SendQueue, count: u64) {
        let sequence = &mut queue.sequence;
        (sequence.acknowledged, sequence.cursor) = (count, sequence.cursor.max(count));
        self.timer = Timer::default();
        self.retire(qp, queue);
        if queue.current().is_some() {
            qp.schedule(Work::SEND);
        }
    }

    /// The memory that a READ's response would fill, if it is the next and that is one piece.
    pub fn sink<'a>(
        qp: &Context,
        queue: &'a SendQueue,
        keys: &'a Keys,
        header: &Header,
    ) -> Option<Span<'a>> {
        let (mut sink, sequence) = (Spans::new(), &queue.sequence);
        if header.psn != qp.psn(sequence.acknowledged) || sequence.acknowledged == sequence.sent {
            return None;
        }
        locate_response(qp, queue, keys, header, 0, &mut sink).ok()?;
        (sink.len() == 1).then(|| sink[0])
    }

    /// Stores a READ's or atomic's response to the oldest request, and returns the count that follows it.
    fn accept_data(
        &mut self,
        qp: &Context,
        queue: &SendQueue,
        header: &Header,
        payload: Span<'_>,
    ) -> Result<u64, Failure> {
        let original = header.extension.operand.to_ne_bytes();
        let (data, placed) = match header.opcode.traits().contains(Traits::ATOMIC) {
            true => (Span::from(&original[..]), 0),
            false => (payload, header.len - payload.len() as u32),
        };
        let keys = qp.keys();
        let mut sink = Spans::new();
        let end = locate_response(qp, queue, &keys, header, placed, &mut sink)?;
        let store = |stores| data.scatter(&sink, stores);
        let stored = self.landing.run(data.len(), queue.requests[0].len, store);
        stored
            .map(|()| end)
            .map_err(|_| (WcStatus::LOC_PROT_ERR, UNMAPPED.into()))
    }

    /// Completes the requests at the front that are done.
    #[inline]
    pub fn retire(&mut self, qp: &Context, queue: &mut SendQueue) {
        while let Some(request) = queue.requests.front() {
            let sequence = &mut queue.sequence;
            if request.status != WcStatus::SUCCESS {
                return self.complete_in_error(qp, request.status, queue);
            } else if sequence.started == 0 || request.end > sequence.acknowledged {
                break;
            }
            sequence.started -= 1;
            sequence.current = sequence.current.saturating_sub(1);
            sequence.reads -= u8::from(request.awaits_data());
            self.complete_oldest(qp, WcStatus::SUCCESS, queue);
        }
        if self.is_draining && queue.sequence.started == 0 {
            self.is_draining = false;
            if qp.attr.en_sqd_async_notify != 0 {
                qp.raise(EventType::SQ_DRAINED);
            }
        }
    }

    /// Reports the end of `request`, which is the `count`th to leave the queue.
    #[inline(always)]
    pub fn complete(&self, qp: &Context, request: &SendRequest, status: WcStatus, count: u32) {
        if let (Some(meter), WcStatus::SUCCESS) = (&qp.shared.meter, status) {
            meter.count_request(request.kind, request.len);
        }
        if status != WcStatus::SUCCESS || request.flags.contains(SendFlags::SIGNALED) {
            let mut wc = Wc {
                wr_id: request.wr_id,
                status,
                qp_num: qp.number.get(),
                ..Wc::default()
            };
            if status == WcStatus::SUCCESS {
                (wc.opcode, wc.byte_len) = (request.kind, request.len);
            }
            self.cq.push(wc, Frees::SendSlots(count), false);
        }
    }

    #[inline(always)]
    fn complete_oldest(&self, qp: &Context, status: WcStatus, queue: &mut SendQueue) {
        if let Some(request) = queue.requests.front() {
            self.complete(qp, request, status, queue.completed().wrapping_add(1));
            queue.requests.pop_front();
        }
    }

    /// Completes every request as flushed.
    #[cold]
    pub fn flush(&mut self, qp: &Context, queue: &mut SendQueue) {
        let flushed = queue.requests.len();
        (0..flushed).for_each(|_| self.complete_oldest(qp, WcStatus::WR_FLUSH_ERR, queue));
        queue.forget_progress();
        self.timer = Timer::default();
        qp.explain_flush(flushed, "send requests");
    }

    /// Fails the oldest request, and with it the queue.
    #[cold]
    fn fail_oldest(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        status: WcStatus,
        cause: impl fmt::Display,
    ) {
        let Some(request) = queue.requests.front() else {
            return;
        };
        let target = fmt::from_fn(|f| match request.detail {
            Detail::Connected(target) if request.kind != WcOpcode::SEND => {
                write!(f, " at {:#x} with rkey {}", target.address, Key(target.key))
            }
            _ => Ok(()),
        });
        let (opcode, wr_id, len) = (request.opcode, request.wr_id, request.len);
        qp.explain(
            format_args!("{opcode} {wr_id:#x} of {len} bytes{target} fails with {status}"),
            cause,
        );
        self.complete_in_error(qp, status, queue);
    }

    #[cold]
    fn complete_in_error(&mut self, qp: &Context, status: WcStatus, queue: &mut SendQueue) {
        match qp.is_reliable() {
            true => qp.fail(),
            // An unreliable queue pair goes on receiving.
            false => qp.state.set(QpState::SQE),
        }
        // Before the program can see the failure, and use a target.
        queue.counts.note_change();
        self.complete_oldest(qp, status, queue);
        self.flush(qp, queue);
    }

    /// The peer had no receive, and asks for the wait of `code`.
    fn back_off(&mut self, qp: &Context, queue: &mut SendQueue, code: u8) {
        if self.timer.is_backing_off() {
            return;
        }
        match self
            .timer
            .back_off(qp.shared.network.now() + rnr_delay(code), &qp.attr)
        {
            Ok(()) => go_back(qp, queue),
            Err(Exhausted(tries)) => self.fail_oldest(
                qp,
                queue,
                WcStatus::RNR_RETRY_EXC_ERR,
                format_args!("the peer had no receive posted, in {tries} tries"),
            ),
        }
    }

    /// A response shows that a packet was lost.
    fn recover(&mut self, qp: &Context, queue: &mut SendQueue) {
        if !self.timer.is_recovering {
            self.retransmit(qp, queue);
        }
    }

    fn retransmit(&mut self, qp: &Context, queue: &mut SendQueue) {
        let Err(Exhausted(tries)) = self.timer.retry(&qp.attr) else {
            return go_back(qp, queue);
        };
        let peer = qp.peer_qp();
        let cause = format_args!(
            "{peer} did not answer, in {tries} tries: it must exist, be in RTR or RTS, be connected \
             to this queue pair, and have an rq_psn equal to this one's sq_psn"
        );
        self.fail_oldest(qp, queue, WcStatus::RETRY_EXC_ERR, cause);
    }

    /// Starts the timer, or acts on it if it has run out. Returns when to look again, if ever.
    pub fn check_timer(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        now: Instant,
    ) -> Option<Instant> {
        queue.requests.front()?;
        let peer = qp.peer?;
        let expiry = match qp.path() {
            None => self.timer.check_lost(now, &qp.attr),
            Some(_) if queue.sequence.acknowledged == queue.sequence.sent => return None,
            Some(path) => self.timer.check(now, &qp.attr, path),
        };
        match expiry {
            None => {}
            Some(Expiry::Resume) => qp.schedule(Work::SEND),
            Some(Expiry::Retransmit) => self.retransmit(qp, queue),
            Some(Expiry::GiveUp) => self.fail_oldest(
                qp,
                queue,
                WcStatus::RETRY_EXC_ERR,
                format_args!("the process at {peer} is gone or cannot be reached"),
            ),
        }
        queue.requests.front()?;
        self.timer.start(now, &qp.attr)
    }
}

/// The count that `psn` stands for, if it is from the oldest unacknowledged number to just past the
/// last one sent. Anything else is stale.
#[inline]
fn count_of(qp: &Context, queue: &SendQueue, psn: Psn) -> Option<u64> {
    let acknowledged = queue.sequence.acknowledged;
    let count = acknowledged + u64::from(psn.since(qp.psn(acknowledged)));
    (count <= queue.sequence.sent).then_some(count)
}

fn go_back(qp: &Context, queue: &mut SendQueue) {
    let sequence = &mut queue.sequence;
    (sequence.cursor, sequence.probed, sequence.current) =
        (sequence.acknowledged, sequence.acknowledged, 0);
    qp.schedule(Work::SEND | Work::TIMER);
}

/// Checks that a response fits the oldest request, and appends the memory for all but its first
/// `placed` bytes to `sink`. Returns the count that follows it.
fn locate_response<'a>(
    qp: &Context,
    queue: &'a SendQueue,
    keys: &'a Keys,
    header: &Header,
    placed: u32,
    sink: &mut Spans<'a>,
) -> Result<u64, Failure> {
    let misfit = || {
        (
            WcStatus::BAD_RESP_ERR,
            "the peer's response does not fit the request".into(),
        )
    };
    let is_atomic = header.opcode.traits().contains(Traits::ATOMIC);
    let len = if is_atomic { 8 } else { header.len };
    let request = queue.requests.front().filter(|request| request.reads());
    let request = request.ok_or_else(misfit)?;
    let offset = ((queue.sequence.acknowledged - request.first) as u32) << qp.mtu_shift;
    let left = request.len - offset;
    let end = queue.sequence.acknowledged + u64::from(packets(len, qp.mtu_shift));
    let fits = len == left || (0 < len && len < left && len.is_multiple_of(1 << qp.mtu_shift));
    if !fits || is_atomic == (request.kind == WcOpcode::RDMA_READ) || end > queue.sequence.sent {
        return Err(misfit());
    }
    let list = queue.storage.list(request);
    let locate = |sge: &_| keys.check_local(sge, qp.domain, Access::LOCAL_WRITE);
    let found = Span::cut(list, offset + placed, len - placed, sink, locate);
    found.map(|()| end).map_err(|error| {
        (
            WcStatus::LOC_PROT_ERR,
            error.explain("lkey", "response").to_string(),
        )
    })
}
