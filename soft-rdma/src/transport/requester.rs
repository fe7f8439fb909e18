//! The requester: starts the send queue's requests in order, and turns them into packets.
//!
//! A one-sided request that a same-host peer's gates admit needs none: the requester does it itself.

use std::fmt;

use provider::abi::{Access, MULTICAST_QPN, QpState, SendFlags, WcOpcode, WcStatus, WrOpcode};

use super::completer::Completer;
use super::context::{BURST, Context, UNMAPPED};
use super::network::{Path, Refusal, Route};
use super::send_queue::{Destination, Detail, SendQueue, SendRequest};
use super::work::Work;
use super::{card, datagram};
use crate::address::Address;
use crate::limits::PORT_MTU;
use crate::memory::{Chooser, Fault, Grant, KeyError, Span, Stores};
use crate::wire::{Extension, Flags, Header, Key, Opcode, Psn, packets};

/// Sequence numbers in flight on a lossless route: far fewer than could be mistaken for old ones.
const LOSSLESS_WINDOW: u32 = 1 << 22;
/// A WRITE with immediate data this small fits in the packet that must notify the peer anyway.
const FITS_IN_NOTIFICATION: u32 = 64;

pub struct Requester {
    /// For the WRITEs that it does on its peer's memory.
    stores: Chooser,
    /// Where the last datagram went, with no path if nothing is there.
    datagram_path: Option<(Address, Option<Path>)>,
    /// A type 2 window may be bound to the queue pair.
    pub has_windows: bool,
}

/// Why the requester goes no further for now.
enum Stop {
    /// Until a response, a timer, room on the link or the program changes something.
    Waiting,
    /// The current request fails in its turn.
    Failed(WcStatus, String),
}

#[cold]
fn failure(status: WcStatus, cause: impl fmt::Display) -> Stop {
    Stop::Failed(status, cause.to_string())
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Full => Self::Waiting,
            Refusal::Fault => failure(WcStatus::LOC_PROT_ERR, UNMAPPED),
        }
    }
}

impl From<KeyError> for Stop {
    fn from(error: KeyError) -> Self {
        failure(WcStatus::LOC_PROT_ERR, error.explain("lkey", "request"))
    }
}

impl Requester {
    pub fn new() -> Self {
        Self {
            stores: Chooser::awaited(),
            datagram_path: None,
            has_windows: false,
        }
    }

    /// Sends as much as may be sent. A packet that carries `ack`, for the other direction, takes it.
    #[inline]
    pub fn run(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        completer: &mut Completer,
        ack: &mut Option<Psn>,
    ) {
        let mut budget = BURST;
        while queue.current().is_some() && !completer.timer.is_backing_off() {
            match self.step(qp, queue, completer, ack, &mut budget) {
                Ok(()) => {}
                Err(Stop::Waiting) => break,
                Err(Stop::Failed(status, cause)) => {
                    fail_current(qp, queue, completer, status, &cause)
                }
            }
        }
        if queue.sequence.acknowledged < queue.sequence.sent && is_waited_on(qp, queue) {
            ask_for_acks(qp, queue);
        }
    }

    /// Starts the current request, or sends one packet of it.
    #[inline(always)]
    fn step(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        completer: &mut Completer,
        ack: &mut Option<Psn>,
        budget: &mut usize,
    ) -> Result<(), Stop> {
        let (request, sequence) = (&queue.requests[queue.sequence.current], &queue.sequence);
        let is_new = sequence.current == sequence.started;
        if request.status != WcStatus::SUCCESS || (is_new && !may_start(qp, queue, request)) {
            return Err(Stop::Waiting);
        } else if !is_new && request.end <= sequence.cursor {
            queue.sequence.current += 1;
            return Ok(());
        }
        let has_packets = match (&request.detail, request.kind) {
            (Detail::Connected(_), kind) => match qp.path() {
                None => abandon(qp, queue)?,
                Some(path) => {
                    let is_one_sided = is_new && kind != WcOpcode::SEND;
                    let is_placed =
                        is_one_sided && self.execute_directly(qp, queue, completer, path)?;
                    let has_packets = !is_new || queue.start(is_placed, qp.mtu_shift);
                    if has_packets {
                        if *budget == 0 {
                            qp.wait_for_room(path.route);
                            return Err(Stop::Waiting);
                        }
                        *budget -= 1;
                        send_packet(qp, queue, path, ack)?;
                    }
                    has_packets
                }
            },
            (&Detail::Datagram(destination), _) => self
                .send_datagram(qp, queue, &destination)
                .map(|()| false)?,
            (local, _) => self.execute_locally(qp, local).map(|()| false)?,
        };
        if !has_packets {
            queue.start_without_packets();
        } else if qp.is_reliable() && !card::completes_when_sent(qp, queue) {
            qp.schedule(Work::TIMER);
            return Ok(());
        } else {
            queue.sequence.acknowledged = queue.sequence.cursor;
        }
        completer.retire(qp, queue);
        Ok(())
    }

    /// Executes the current request if the peer admits it, and says whether it did.
    #[inline]
    fn execute_directly(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        completer: &mut Completer,
        path: &Path,
    ) -> Result<bool, Stop> {
        let request = &queue.requests[queue.sequence.current];
        let (target, len) = (request.extension(), request.len);
        let right = match request.kind {
            WcOpcode::RDMA_WRITE => Access::REMOTE_WRITE,
            WcOpcode::RDMA_READ => Access::REMOTE_READ,
            _ if len == 8 => Access::REMOTE_ATOMIC,
            _ => {
                let cause = format_args!("an atomic's result is 8 bytes, and its list holds {len}");
                return Err(failure(WcStatus::LOC_LEN_ERR, cause));
            }
        };
        if request.opcode == WrOpcode::RDMA_WRITE_WITH_IMM && len <= FITS_IN_NOTIFICATION {
            return Ok(false);
        }
        let Some(grant) = grant(qp, queue, path, Key(target.key)) else {
            return Ok(false);
        };
        let outcome = queue.with_memory(
            qp,
            request,
            0,
            len,
            #[inline(always)]
            |local| {
                let admission = grant.admit(right, target.address, len as usize)?;
                Some(match request.kind {
                    WcOpcode::RDMA_WRITE => admission.write(local, &mut self.stores),
                    WcOpcode::RDMA_READ => admission.read(local),
                    kind => {
                        let expected = (kind == WcOpcode::COMP_SWAP).then_some(target.compare);
                        let original = admission.atomic(expected, target.operand);
                        original.and_then(|it| {
                            Span::from(&it.to_ne_bytes()[..]).scatter(local, Stores::Cached)
                        })
                    }
                })
            },
        );
        // A request with a bad local key goes as a packet too, to fail in the usual way.
        let Ok(Some(outcome)) = outcome else {
            return Ok(false);
        };
        catch_up(qp, queue, completer);
        outcome
            .map(|()| true)
            .map_err(|Fault| Refusal::Fault.into())
    }

    fn send_datagram(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        to: &Destination,
    ) -> Result<(), Stop> {
        let request = &queue.requests[queue.sequence.current];
        let len = request.len;
        if len > PORT_MTU {
            let cause =
                format_args!("a datagram of {len} bytes is larger than the MTU of {PORT_MTU}");
            return Err(failure(WcStatus::LOC_LEN_ERR, cause));
        }
        let header = datagram::header(qp, request, to, qp.psn(queue.sequence.cursor));
        let (network, is_multicast) = (&qp.shared.network, to.qp.get() == MULTICAST_QPN);
        let address = Address {
            host: to.host,
            slot: to.qp.slot(),
        };
        if !is_multicast && !matches!(self.datagram_path, Some((last, _)) if last == address) {
            self.datagram_path = Some((address, network.path(address)));
        }
        queue.with_memory(qp, request, 0, len, |payload| match &self.datagram_path {
            _ if is_multicast => network.multicast(to.host.ip, &header, payload),
            Some((_, Some(path))) => qp.send(path, &header, payload),
            _ => Ok(()),
        })??;
        // Without a path this datagram is lost, and the next one tries again.
        self.datagram_path.take_if(|(_, path)| path.is_none());
        queue.sequence.skip_to(queue.sequence.assigned + 1);
        Ok(())
    }

    /// Forgets a route that is gone, and says whether its last datagram went that way. One that
    /// waits for it is lost.
    pub fn forget(&mut self, route: Route, queue: &SendQueue) -> bool {
        let uses = |path: &Path| path.route == route;
        let Some((address, _)) = self
            .datagram_path
            .take_if(|(_, path)| path.as_ref().is_some_and(uses))
        else {
            return false;
        };
        self.datagram_path = queue.current().map(|_| (address, None));
        true
    }

    fn execute_locally(&mut self, qp: &Context, detail: &Detail) -> Result<(), Stop> {
        let mut keys = qp.shared.keys.write();
        let outcome = match *detail {
            Detail::Bind(binding) => keys.bind(&binding, qp.domain, qp.number),
            Detail::Invalidate(key) => keys.invalidate(key, qp.domain, None),
            _ => unreachable!("only binds and invalidations are local"),
        };
        self.has_windows |= outcome.is_ok();
        outcome.map_err(|cause| Stop::Failed(WcStatus::MW_BIND_ERR, cause))
    }
}

/// The peer's region of `key`, if it can be reached directly and every request that has started has executed.
#[inline(always)]
pub fn grant<'a>(qp: &Context, queue: &SendQueue, path: &'a Path, key: Key) -> Option<Grant<'a>> {
    let memory = path.link.memory().filter(|_| qp.shared.meter.is_none())?;
    let grant = memory.grant(qp.number, qp.peer_qp(), key)?;
    let has_caught_up = memory.directory.expected(qp.peer_qp()) == qp.psn(queue.sequence.assigned);
    (qp.is_reliable() && queue.sequence.reads == 0 && has_caught_up).then_some(grant)
}

/// Completes the requests that a [`grant`] has shown to have executed.
#[inline(always)]
pub fn catch_up(qp: &Context, queue: &mut SendQueue, completer: &mut Completer) {
    if queue.sequence.acknowledged < queue.sequence.assigned {
        completer.accept_progress(qp, queue, queue.sequence.assigned);
    }
}

#[inline(always)]
fn may_start(qp: &Context, queue: &SendQueue, request: &SendRequest) -> bool {
    let sequence = &queue.sequence;
    // A fenced invalidation waits for every earlier request, and others for READs and atomics.
    let is_fenced = request.flags.contains(SendFlags::FENCE)
        && (sequence.reads > 0 || (request.opcode == WrOpcode::LOCAL_INV && sequence.started > 0));
    // A card takes a `max_rd_atomic` of zero as one.
    let is_over_reads = request.reads() && sequence.reads >= qp.attr.max_rd_atomic.max(1);
    qp.state() == QpState::RTS && !is_fenced && !is_over_reads
}

/// Sends the current request's packet at the cursor.
#[inline(always)]
fn send_packet(
    qp: &Context,
    queue: &mut SendQueue,
    path: &Path,
    ack: &mut Option<Psn>,
) -> Result<(), Stop> {
    let (request, cursor) = (
        &queue.requests[queue.sequence.current],
        queue.sequence.cursor,
    );
    let window = path.window.unwrap_or(LOSSLESS_WINDOW);
    let in_flight = (cursor - queue.sequence.acknowledged) as u32;
    let done = (cursor - request.first) as u32;
    let offset = done << qp.mtu_shift;
    // A long READ is asked for a window at a time, each when the one before has arrived.
    if in_flight >= window || (request.kind == WcOpcode::RDMA_READ && done > 0 && in_flight > 0) {
        return Err(Stop::Waiting);
    }

    let mut header = Header {
        dest: qp.peer_qp(),
        psn: qp.psn(cursor),
        detail: qp.mtu_shift,
        extension: Extension {
            length: request.len,
            ..*request.extension()
        },
        ..Header::default()
    };
    let mut count = 1;
    match request.kind {
        WcOpcode::RDMA_READ => {
            count = (window - done % window).min((request.end - cursor) as u32);
            header.opcode = Opcode::READ_REQUEST;
            header.extension.address = header.extension.address.wrapping_add(offset.into());
            header.extension.length =
                (request.len - offset).min(count.saturating_mul(1 << qp.mtu_shift));
        }
        WcOpcode::COMP_SWAP => header.opcode = Opcode::COMPARE_SWAP,
        WcOpcode::FETCH_ADD => header.opcode = Opcode::FETCH_ADD,
        _ => {
            if request.is_placed {
                header.flags |= Flags::PLACED;
            } else {
                header.len = (request.len - offset).min(qp.max_payload(path));
                count = packets(header.len, qp.mtu_shift);
            }
            let is_last = cursor + u64::from(count) == request.end;
            let wants_ack = match path.window {
                None => is_last && request.flags.contains(SendFlags::SIGNALED),
                Some(window) => is_last || (in_flight + count) % window.div_ceil(4) < count,
            };
            header.opcode = Opcode::of_message(qp.service, request.opcode, done == 0, is_last);
            header.flags.set(
                Flags::SOLICITED,
                is_last && request.flags.contains(SendFlags::SOLICITED),
            );
            header
                .flags
                .set(Flags::ACK_REQUEST, wants_ack && qp.is_reliable());
        }
    }
    let carried = ack.filter(|_| path.max_payload > 0);
    if let Some(expected) = carried {
        (header.flags, header.ack) = (header.flags | Flags::CARRIES_ACK, expected);
    }
    queue.with_memory(
        qp,
        request,
        offset,
        header.len,
        #[inline(always)]
        |payload| qp.send(path, &header, payload),
    )??;

    ack.take_if(|_| carried.is_some());
    let sequence = &mut queue.sequence;
    sequence.cursor += u64::from(count);
    sequence.sent = sequence.sent.max(sequence.cursor);
    sequence.current += usize::from(sequence.cursor == request.end);
    Ok(())
}

/// The peer is gone. A reliable request soon fails, and an unreliable one is lost unnoticed: it has no packets.
#[cold]
fn abandon(qp: &Context, queue: &mut SendQueue) -> Result<bool, Stop> {
    if qp.is_reliable() {
        qp.schedule(Work::TIMER);
        return Err(Stop::Waiting);
    }
    let sequence = &mut queue.sequence;
    sequence.skip_to(sequence.assigned);
    sequence.started = sequence.current;
    Ok(false)
}

#[cold]
fn fail_current(
    qp: &Context,
    queue: &mut SendQueue,
    completer: &mut Completer,
    status: WcStatus,
    cause: &str,
) {
    let request = &mut queue.requests[queue.sequence.current];
    request.status = status;
    let (opcode, wr_id) = (request.opcode, request.wr_id);
    qp.explain(
        format_args!("{opcode} {wr_id:#x} fails with {status}"),
        cause,
    );
    completer.retire(qp, queue);
}

/// Whether something other than a signalled packet waits for the acknowledgements that are due.
#[inline(always)]
fn is_waited_on(qp: &Context, queue: &SendQueue) -> bool {
    let sends_nothing = |request: &SendRequest| request.first == request.end && !request.reads();
    queue.requests.back().is_some_and(sends_nothing)
        || queue
            .current()
            .is_some_and(|request| request.status != WcStatus::SUCCESS)
        || qp.state() == QpState::SQD
}

/// Asks for the acknowledgements of unsignalled requests, which otherwise come at leisure.
#[cold]
fn ask_for_acks(qp: &Context, queue: &mut SendQueue) {
    let sequence = &mut queue.sequence;
    if std::mem::replace(&mut sequence.probed, sequence.sent) < sequence.sent
        && let Some(path) = qp.path().filter(|path| path.window.is_none())
    {
        path.link.probe();
    }
}
