//! The requester: starts the send queue's requests in order, and turns them into packets.
//!
//! A one-sided request that a same-host peer's gates admit needs none: the requester does it itself.

use std::fmt;
use std::sync::Arc;

use provider::abi::{Access, MULTICAST_QPN, QpState, SendFlags, Sge, WcOpcode, WcStatus, WrOpcode};

use super::completer::Completer;
use super::context::{BURST, Context, UNMAPPED};
use super::network::{Path, Refusal, Route};
use super::send_queue::{Destination, Detail, SendQueue, SendRequest, Sequence};
use super::timer::Timer;
use super::work::Work;
use super::{card, datagram};
use crate::address::Address;
use crate::limits::PORT_MTU;
use crate::memory::{Chooser, Fault, KeptGrant, KeyError, PeerMemory, Span, Stores};
use crate::wire::{Extension, Flags, Header, Key, Opcode, Psn, packets};

/// Sequence numbers in flight on a lossless route: far fewer than could be mistaken for old ones.
const LOSSLESS_WINDOW: u32 = 1 << 22;
/// A WRITE with immediate data this small fits in the packet that must notify the peer anyway.
const FITS_IN_NOTIFICATION: u32 = 64;

pub struct Requester {
    /// For the WRITEs that it does on its peer's memory.
    stores: Chooser,
    /// The peer's region that the last direct request reached, until the connection changes.
    pub last_grant: Option<KeptGrant>,
    /// Where the last datagram went, with no path if nothing is there.
    datagram_path: Option<(Address, Option<Path>)>,
    /// A type 2 window may be bound to the queue pair.
    pub has_windows: bool,
}

/// What has become of the request that the requester is at.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Step {
    /// One of its packets has left.
    Sent,
    /// It is done, and needs no packet.
    Done,
    /// It waits until a response, a timer, room on the link or the program changes something.
    Waiting,
    /// It fails in its turn.
    Failed(WcStatus),
}

#[cold]
fn failure(
    qp: &Context,
    opcode: WrOpcode,
    wr_id: u64,
    status: WcStatus,
    cause: impl fmt::Display,
) -> Step {
    qp.explain(
        format_args!("{opcode} {wr_id:#x} fails with {status}"),
        cause,
    );
    Step::Failed(status)
}

/// The step that follows from reading a request's memory, and then from sending it.
#[inline(always)]
fn after_sending(
    qp: &Context,
    request: &SendRequest,
    sent: Result<Result<(), Refusal>, KeyError>,
) -> Step {
    let (opcode, wr_id, status) = (request.opcode, request.wr_id, WcStatus::LOC_PROT_ERR);
    match sent {
        Ok(Ok(())) => Step::Sent,
        Ok(Err(Refusal::Full)) => Step::Waiting,
        Ok(Err(Refusal::Fault)) => failure(qp, opcode, wr_id, status, UNMAPPED),
        Err(error) => failure(qp, opcode, wr_id, status, error.explain("lkey", "request")),
    }
}

impl Requester {
    pub fn new() -> Self {
        Self {
            stores: Chooser::awaited(),
            last_grant: None,
            datagram_path: None,
            has_windows: false,
        }
    }

    /// Takes a request that [`SendQueue::check`] has just given. If it is next, its first step is
    /// made before it is queued, and one that this completes never is. A packet that carries `ack`,
    /// for the other direction, takes it.
    ///
    /// # Safety
    /// Inline data in `list` must be readable.
    #[inline(always)]
    pub unsafe fn post(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        completer: &mut Completer,
        ack: &mut Option<Psn>,
        (mut request, list): (SendRequest, &[Sge]),
    ) {
        let acknowledged = queue.sequence.acknowledged;
        let step = match queue.current().is_none() && !completer.timer.is_backing_off() {
            // SAFETY: the caller's promise.
            true => unsafe { self.step(qp, &mut queue.sequence, &mut request, list, true, ack) },
            false => Step::Waiting,
        };
        if step == Step::Done && queue.requests.is_empty() {
            queue.pass();
            return completer.complete(qp, &request, WcStatus::SUCCESS, queue.completed());
        }
        // SAFETY: the caller's promises.
        unsafe { queue.push(request, list) };
        if step != Step::Sent || queue.sequence.acknowledged != acknowledged {
            follow(qp, queue, completer, step, acknowledged);
        }
        if step != Step::Sent || queue.current().is_some() {
            qp.schedule(Work::SEND);
        }
    }

    /// Sends as much of the queue as may be sent, with `ack` as for [`Self::post`].
    #[inline]
    pub fn run(
        &mut self,
        qp: &Context,
        queue: &mut SendQueue,
        completer: &mut Completer,
        ack: &mut Option<Psn>,
    ) {
        let mut sent = 0;
        while !completer.timer.is_backing_off()
            && let Some(request) = queue.requests.get_mut(queue.sequence.current)
        {
            let (sequence, list) = (&mut queue.sequence, queue.storage.list(request));
            let (is_new, acknowledged) =
                (sequence.current == sequence.started, sequence.acknowledged);
            if !is_new && request.end <= sequence.cursor {
                sequence.current += 1;
                continue;
            } else if sent == BURST
                && let Some(path) = qp.path()
            {
                qp.wait_for_room(path.route);
                break;
            }
            // SAFETY: inline data has been copied into the queue.
            let step = unsafe { self.step(qp, sequence, request, list, is_new, ack) };
            follow(qp, queue, completer, step, acknowledged);
            match step {
                Step::Waiting => break,
                step => sent += usize::from(step == Step::Sent),
            }
        }
        if queue.sequence.acknowledged < queue.sequence.sent && is_waited_on(qp, queue) {
            ask_for_acks(qp, queue);
        }
    }

    /// Starts the current request if it `is_new`, and sends one packet of it.
    ///
    /// # Safety
    /// `list` must be its list, and inline data there must be readable.
    #[inline(always)]
    unsafe fn step(
        &mut self,
        qp: &Context,
        sequence: &mut Sequence,
        request: &mut SendRequest,
        list: &[Sge],
        is_new: bool,
        ack: &mut Option<Psn>,
    ) -> Step {
        if request.status != WcStatus::SUCCESS || (is_new && !may_start(qp, sequence, request)) {
            return Step::Waiting;
        }
        let path = match request.detail {
            Detail::Connected(_) => qp.path(),
            Detail::Datagram(to) => {
                // SAFETY: the caller's promise.
                return unsafe { self.send_datagram(qp, sequence, request, list, &to) };
            }
            Detail::Bind(_) | Detail::Invalidate(_) => return self.execute_locally(qp, request),
        };
        let Some(path) = path else {
            return abandon(qp, sequence);
        };
        if is_new {
            // SAFETY: the caller's promise.
            match unsafe { self.execute_directly(qp, sequence, request, list, path) } {
                None => sequence.start(request, packets(request.len, qp.mtu_shift)),
                Some(Step::Done) if request.opcode == WrOpcode::RDMA_WRITE_WITH_IMM => {
                    request.is_placed = true;
                    sequence.start(request, 1);
                }
                Some(step) => return step,
            }
        }
        if is_new {
            // It is there already, and saying so spares a new request the sums of one that is resumed.
            sequence.cursor = request.first;
        }
        // SAFETY: the caller's promise.
        let step = unsafe { send_packet(qp, sequence, request, list, path, ack) };
        if qp.is_reliable() && !card::completes_when_sent(qp, sequence, path) {
            qp.schedule(Work::TIMER);
        } else {
            sequence.acknowledged = sequence.cursor;
        }
        step
    }

    /// Executes a one-sided request if the peer admits it. After `None` it goes as packets.
    ///
    /// # Safety
    /// As for [`Self::step`].
    #[inline(always)]
    unsafe fn execute_directly(
        &mut self,
        qp: &Context,
        sequence: &mut Sequence,
        request: &SendRequest,
        list: &[Sge],
        path: &Path,
    ) -> Option<Step> {
        let (&target, len, kind) = (request.extension(), request.len, request.kind);
        let right = match kind {
            WcOpcode::SEND => return None,
            _ if request.opcode == WrOpcode::RDMA_WRITE_WITH_IMM && len <= FITS_IN_NOTIFICATION => {
                return None;
            }
            WcOpcode::RDMA_WRITE => Access::REMOTE_WRITE,
            WcOpcode::RDMA_READ => Access::REMOTE_READ,
            _ if len == 8 => Access::REMOTE_ATOMIC,
            _ => {
                let cause = format!("an atomic's result is 8 bytes, and its list holds {len}");
                return Some(failure(
                    qp,
                    request.opcode,
                    request.wr_id,
                    WcStatus::LOC_LEN_ERR,
                    cause,
                ));
            }
        };
        let key = Key(target.key);
        let is_granted = self.last_grant.as_ref().is_some_and(|last| last.key == key);
        if !is_granted || sequence.acknowledged < sequence.assigned {
            let memory = path.link.memory()?;
            self.renew_grant(qp, sequence, memory, key);
        }
        let grant = self.last_grant.as_ref()?.get();
        // SAFETY: the caller's promise.
        let outcome = unsafe {
            request.with_memory(
                qp,
                list,
                0,
                len,
                #[inline(always)]
                |local| {
                    let admission = grant.admit(right, target.address, len as usize)?;
                    Some(match kind {
                        WcOpcode::RDMA_WRITE => admission.write(local, &mut self.stores),
                        WcOpcode::RDMA_READ => admission.read(local),
                        _ => {
                            let expected = (kind == WcOpcode::COMP_SWAP).then_some(target.compare);
                            let original = admission.atomic(expected, target.operand);
                            original.and_then(|it| {
                                Span::from(&it.to_ne_bytes()[..]).scatter(local, Stores::Cached)
                            })
                        }
                    })
                },
            )
        };
        // A request with a bad local key goes as a packet too, to fail in the usual way.
        let Some(outcome) = outcome.ok()? else {
            // A gate may have been closed.
            self.last_grant = None;
            return None;
        };
        // The grant has shown that everything earlier has executed.
        (sequence.acknowledged, sequence.cursor) = (sequence.assigned, sequence.assigned);
        Some(outcome.map_or_else(
            |Fault| after_sending(qp, request, Ok(Err(Refusal::Fault))),
            |()| Step::Done,
        ))
    }

    /// Leaves in `last_grant` the peer's region of `key`, if it can be reached directly and every
    /// request that has started has executed.
    #[inline(never)]
    pub fn renew_grant(
        &mut self,
        qp: &Context,
        sequence: &Sequence,
        memory: &Arc<PeerMemory>,
        key: Key,
    ) {
        let earlier = self.last_grant.take();
        let grant = KeptGrant::new(earlier, memory, [qp.number, qp.peer_qp()], key);
        self.last_grant = grant.filter(|_| may_go_directly(qp, sequence, memory));
    }

    /// # Safety
    /// As for [`Self::step`].
    unsafe fn send_datagram(
        &mut self,
        qp: &Context,
        sequence: &mut Sequence,
        request: &SendRequest,
        list: &[Sge],
        to: &Destination,
    ) -> Step {
        let len = request.len;
        if len > PORT_MTU {
            let cause =
                format_args!("a datagram of {len} bytes is larger than the MTU of {PORT_MTU}");
            return failure(
                qp,
                request.opcode,
                request.wr_id,
                WcStatus::LOC_LEN_ERR,
                cause,
            );
        }
        let header = datagram::header(qp, request, to, qp.psn(sequence.cursor));
        let (network, is_multicast) = (&qp.shared.network, to.qp.get() == MULTICAST_QPN);
        let address = Address {
            host: to.host,
            slot: to.qp.slot(),
        };
        if !is_multicast && !matches!(self.datagram_path, Some((last, _)) if last == address) {
            self.datagram_path = Some((address, network.path(address)));
        }
        let send = |payload: &[Span<'_>]| match &self.datagram_path {
            _ if is_multicast => network.multicast(to.host.ip, &header, payload),
            Some((_, Some(path))) => qp.send(path, &header, payload),
            _ => Ok(()),
        };
        // SAFETY: the caller's promise.
        let step = after_sending(qp, request, unsafe {
            request.with_memory(qp, list, 0, len, send)
        });
        if step != Step::Sent {
            return step;
        }
        // Without a path this datagram is lost, and the next one tries again.
        self.datagram_path.take_if(|(_, path)| path.is_none());
        sequence.skip_to(sequence.assigned + 1);
        Step::Done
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

    fn execute_locally(&mut self, qp: &Context, request: &SendRequest) -> Step {
        let mut keys = qp.shared.keys.write();
        let outcome = match request.detail {
            Detail::Bind(binding) => keys.bind(&binding, qp.domain, qp.number),
            Detail::Invalidate(key) => keys.invalidate(key, qp.domain, None),
            _ => unreachable!("only binds and invalidations are local"),
        };
        self.has_windows |= outcome.is_ok();
        let fail = |cause| {
            failure(
                qp,
                request.opcode,
                request.wr_id,
                WcStatus::MW_BIND_ERR,
                cause,
            )
        };
        outcome.map_or_else(fail, |()| Step::Done)
    }
}

/// Whether a request may pass the responder by: every one that has started has executed.
pub fn may_go_directly(qp: &Context, sequence: &Sequence, memory: &PeerMemory) -> bool {
    qp.is_reliable()
        && sequence.reads == 0
        && qp.shared.meter.is_none()
        && memory.directory.expected(qp.peer_qp()) == qp.psn(sequence.assigned)
}

/// Has the queue and the completer follow a step, before which this much was `acknowledged`.
fn follow(
    qp: &Context,
    queue: &mut SendQueue,
    completer: &mut Completer,
    step: Step,
    acknowledged: u64,
) {
    let (has_progressed, sequence) = (
        acknowledged != queue.sequence.acknowledged,
        &mut queue.sequence,
    );
    match step {
        Step::Done => {
            sequence.start(&mut queue.requests[sequence.current], 0);
            sequence.current += 1;
        }
        Step::Failed(status) => queue.requests[sequence.current].status = status,
        Step::Sent if !has_progressed => return,
        Step::Sent | Step::Waiting => {}
    }
    if has_progressed {
        completer.timer = Timer::default();
    }
    completer.retire(qp, queue);
}

#[inline(always)]
fn may_start(qp: &Context, sequence: &Sequence, request: &SendRequest) -> bool {
    // A fenced invalidation waits for every earlier request, and others for READs and atomics.
    let is_fenced = request.flags.contains(SendFlags::FENCE)
        && (sequence.reads > 0 || (request.opcode == WrOpcode::LOCAL_INV && sequence.started > 0));
    // A card takes a `max_rd_atomic` of zero as one.
    let is_over_reads = request.reads() && sequence.reads >= qp.attr.max_rd_atomic.max(1);
    qp.state() == QpState::RTS && !is_fenced && !is_over_reads
}

/// Sends the current request's packet at the cursor.
///
/// # Safety
/// As for [`Requester::step`].
#[inline(always)]
unsafe fn send_packet(
    qp: &Context,
    sequence: &mut Sequence,
    request: &SendRequest,
    list: &[Sge],
    path: &Path,
    ack: &mut Option<Psn>,
) -> Step {
    let cursor = sequence.cursor;
    let window = path.window.unwrap_or(LOSSLESS_WINDOW);
    let in_flight = (cursor - sequence.acknowledged) as u32;
    let done = (cursor - request.first) as u32;
    let offset = done << qp.mtu_shift;
    // A long READ is asked for a window at a time, each when the one before has arrived.
    if in_flight >= window || (request.kind == WcOpcode::RDMA_READ && done > 0 && in_flight > 0) {
        return Step::Waiting;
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
    // SAFETY: the caller's promise.
    let sent = unsafe {
        request.with_memory(
            qp,
            list,
            offset,
            header.len,
            #[inline(always)]
            |payload| qp.send(path, &header, payload),
        )
    };
    let step = after_sending(qp, request, sent);
    if step != Step::Sent {
        return step;
    }
    ack.take_if(|_| carried.is_some());
    sequence.cursor += u64::from(count);
    sequence.sent = sequence.sent.max(sequence.cursor);
    sequence.current += usize::from(sequence.cursor == request.end);
    step
}

/// The peer is gone. A reliable request soon fails, and an unreliable one is lost unnoticed.
#[cold]
fn abandon(qp: &Context, sequence: &mut Sequence) -> Step {
    if qp.is_reliable() {
        qp.schedule(Work::TIMER);
        return Step::Waiting;
    }
    sequence.skip_to(sequence.assigned);
    sequence.started = sequence.current;
    Step::Done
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
