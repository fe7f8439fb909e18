//! The InfiniBand transport, as one state machine that owns no socket, thread or clock.
//!
//! [`Transport::receive`] takes a packet and only notes what must be sent; [`Transport::run`] sends
//! it through a [`Network`]. Events for the program collect as [`Notice`]s.

mod agenda;
mod card;
mod completer;
mod cq;
mod datagram;
mod delivery;
mod direct;
mod modify;
mod network;
mod objects;
mod prompt;
mod qp;
mod receive_queue;
mod replies;
mod requester;
mod responder;
mod send_queue;
mod target;
mod timer;

use std::mem::MaybeUninit;
use std::net::IpAddr;
use std::time::Instant;

use provider::abi::{MwType, QpState, QpType, RecvWr, SendWr, Sge, Wc, WcStatus};
use provider::{Error, PostError, Result};
use rustc_hash::FxHashMap;
use slab::Slab;

use self::agenda::{Agenda, List};
use self::cq::{CompletionQueues, Frees};
pub use self::cq::{Notice, Owner};
pub use self::network::{Network, Path, Refusal, Route, Source};
pub use self::objects::{AddressHandle, QpSetup};
use self::qp::{QueuePair, Way};
use self::receive_queue::SharedQueue;
pub use self::target::DirectTarget;
use crate::address::Address;
use crate::limits::MAX_QPS;
use crate::memory::{Directory, Keys, Landing, Span};
use crate::wire::{Flags, Header, Psn, Qpn, Traits};

const UNMAPPED: &str = "the memory was unmapped or protected after it was registered";

/// What the queue pairs share.
pub struct Resources {
    pub keys: Keys,
    pub directory: Directory,
    pub cqs: CompletionQueues,
    srqs: Slab<SharedQueue>,
    address_handles: Slab<AddressHandle>,
    agenda: Agenda,
    landing: Landing,
    /// What a card model asks; nothing without one.
    pub rules: cards::TransportRules,
}

pub struct Transport {
    own: Address,
    qps: QueuePairs,
    /// Where the search for a free index starts, so that a number is not soon used again.
    next_index: usize,
    /// How many objects each protection domain has.
    domains: Slab<u32>,
    /// The queue pairs in each multicast group.
    groups: FxHashMap<IpAddr, Vec<Qpn>>,
    pub shared: Resources,
}

/// The queue pairs, by the index in their numbers.
struct QueuePairs(Box<[Option<Box<QueuePair>>; MAX_QPS]>);

impl QueuePairs {
    #[inline(always)]
    fn get(&mut self, number: Qpn) -> Option<&mut QueuePair> {
        match self.0[number.index()].as_deref_mut() {
            Some(qp) if qp.number == number => Some(qp),
            _ => None,
        }
    }

    #[inline]
    fn named(&mut self, number: Qpn) -> Result<&mut QueuePair> {
        self.get(number)
            .ok_or_else(|| Error::invalid("the queue pair does not exist"))
    }
}

type Posted<Request> = std::result::Result<(), PostError<Request>>;

impl Transport {
    pub fn new(own: Address, directory: Directory, seed: u64) -> Self {
        let table: Box<[_]> = (0..MAX_QPS).map(|_| None).collect();
        Self {
            own,
            qps: QueuePairs(
                table
                    .try_into()
                    .unwrap_or_else(|_| unreachable!("it has that length")),
            ),
            next_index: (seed >> 32) as usize % MAX_QPS,
            domains: Slab::new(),
            groups: FxHashMap::default(),
            shared: Resources {
                keys: Keys::new(seed),
                directory,
                cqs: CompletionQueues::default(),
                srqs: Slab::new(),
                address_handles: Slab::new(),
                agenda: Agenda::default(),
                landing: Landing::default(),
                rules: Default::default(),
            },
        }
    }

    /// Prepares `target` for the region of `key`, if requests on `qp` can reach it directly now.
    pub fn prepare(
        &mut self,
        qp: Qpn,
        key: crate::wire::Key,
        target: &mut DirectTarget,
        net: &mut impl Network,
    ) {
        if let Some(qp) = self.qps.get(qp) {
            qp.prepare(key, target, &mut self.shared, net);
        }
    }

    /// Queues a list of requests, and starts on them. Binds in it are for windows of `mw_type`.
    /// Unless `fate` is success, they fail with it in their turn.
    ///
    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline]
    pub unsafe fn post_send(
        &mut self,
        qp: Qpn,
        first: *const SendWr,
        mw_type: MwType,
        fate: WcStatus,
        net: &mut impl Network,
    ) -> Posted<SendWr> {
        let refuse = |first_refused, error| PostError {
            first_refused,
            error,
        };
        let qp = self.qps.named(qp).map_err(|error| refuse(first, error))?;
        if qp.state() < QpState::RTS {
            return Err(refuse(first, not_yet(qp, "RTS")));
        }
        let (mut next, mut outcome, mut has_queued) = (first, Ok(()), false);
        // SAFETY: the caller's promise.
        while let Some(request) = unsafe { next.as_ref() } {
            let is_doomed = fate != WcStatus::SUCCESS;
            // SAFETY: the caller's promise.
            let is_taken = !is_doomed
                && unsafe {
                    qp.execute_at_once(request, &mut self.shared, net)
                        || qp.send_at_once(request, &mut self.shared, net)
                };
            if is_taken {
                next = request.next;
                continue;
            }
            has_queued = true;
            // SAFETY: the caller's promise.
            if let Err(error) = unsafe {
                qp.send_queue
                    .push(request, mw_type, fate, &self.shared.address_handles)
            } {
                outcome = Err(refuse(next, error));
                break;
            }
            next = request.next;
        }
        if qp.state() >= QpState::SQE {
            qp.flush_sends(&mut self.shared);
        } else if has_queued {
            if fate != WcStatus::SUCCESS {
                qp.explain(
                    format_args!("a request fails with {fate}"),
                    "FARSIDE_FAULTS asks for it",
                );
                qp.retire(&mut self.shared);
            }
            qp.run(&mut self.shared, net);
        }
        outcome
    }

    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline]
    pub unsafe fn post_recv(&mut self, qp: Qpn, first: *const RecvWr) -> Posted<RecvWr> {
        let refuse = |error| PostError {
            first_refused: first,
            error,
        };
        let qp = self.qps.named(qp).map_err(refuse)?;
        if qp.srq.is_some() {
            return Err(refuse(Error::invalid(
                "the queue pair takes its receives from a shared queue",
            )));
        } else if qp.state() == QpState::RESET {
            return Err(refuse(not_yet(qp, "INIT")));
        }
        // SAFETY: the caller's promise.
        let outcome = unsafe { qp.receive_queue.post(first) };
        if qp.state() == QpState::ERR {
            qp.flush_receives(&mut self.shared);
        }
        outcome
    }

    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline]
    pub unsafe fn post_shared_recv(&mut self, srq: usize, first: *const RecvWr) -> Posted<RecvWr> {
        let srq = self.srq(srq).map_err(|error| PostError {
            first_refused: first,
            error,
        })?;
        // SAFETY: the caller's promise.
        unsafe { srq.queue.post(first) }
    }

    /// Fills the front of `out` from a completion queue, and returns how much it filled.
    #[inline(always)]
    pub fn poll(&mut self, cq: usize, out: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        let entries = &mut self.shared.cqs.get(cq)?.entries;
        let mut filled = 0;
        while filled < out.len()
            && let Some(entry) = entries.pop_front()
        {
            if let Frees::SendSlots(count) = entry.frees
                && let Some(qp) = self.qps.get(Qpn::new(entry.wc.qp_num))
            {
                qp.send_queue.freed = count;
            }
            out[filled].write(entry.wc);
            filled += 1;
        }
        Ok(filled)
    }

    /// Where the payload of a WRITE or of a READ's response would go, if its packet came now and passed
    /// every check. A link may put all but the end of it there.
    pub fn target(&mut self, source: &Source, header: &Header) -> Option<Span<'_>> {
        let qp = self.qps.get(header.dest)?;
        let traits = header.opcode.traits();
        if !qp.is_receiving() || !header.opcode.belongs_to(qp.service) || !qp.hears(source) {
            None
        } else if traits.contains(Traits::READ | Traits::RESPONSE) {
            qp.read_sink(header, &self.shared)
        } else if traits.contains(Traits::WRITE) && !traits.contains(Traits::IMMEDIATE) {
            qp.write_sink(header, &self.shared)
        } else {
            None
        }
    }

    /// Takes one packet, whatever it holds. `payload` lacks any front that is at its [`Self::target`].
    #[inline]
    pub fn receive(&mut self, source: &Source, header: &Header, payload: Span<'_>) {
        let traits = header.opcode.traits();
        let Some(qp) = self.qps.get(header.dest) else {
            return;
        };
        if !qp.is_receiving() || !header.opcode.belongs_to(qp.service) || traits.is_empty() {
            return;
        } else if qp.service == QpType::UD {
            return qp.on_datagram(
                source.address.host.ip,
                self.own.host.ip,
                header,
                payload,
                &mut self.shared,
            );
        } else if !qp.hears(source) {
            return;
        } else if traits.contains(Traits::RESPONSE) {
            return qp.on_response(header, payload, &mut self.shared);
        }
        if header.flags.contains(Flags::CARRIES_ACK) {
            qp.on_ack(header.ack, &mut self.shared);
        }
        if qp.is_receiving() {
            qp.on_request(header, payload, &mut self.shared);
        }
    }

    /// Takes one datagram that was sent to a multicast group.
    pub fn receive_multicast(
        &mut self,
        from: IpAddr,
        group: IpAddr,
        header: &Header,
        payload: Span<'_>,
    ) {
        for &member in self.groups.get(&group).into_iter().flatten() {
            if let Some(qp) = self.qps.get(member).filter(|qp| qp.is_receiving()) {
                qp.on_datagram(from, group, header, payload, &mut self.shared);
            }
        }
    }

    /// Sends what has become ready to send.
    #[inline]
    pub fn run(&mut self, net: &mut impl Network) {
        while let Some(number) = self.shared.agenda.next(List::Ready) {
            if let Some(qp) = self.qps.get(number) {
                qp.listing.leave(List::Ready);
                qp.run(&mut self.shared, net);
            }
        }
    }

    /// Whether some queue pair has a timer to watch, or waits for room.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.shared.agenda.len(List::Timed) > 0 || self.is_blocked()
    }

    #[inline]
    pub fn is_blocked(&self) -> bool {
        !self.shared.agenda.blocked.is_empty()
    }

    pub fn is_blocked_on(&self, route: Route) -> bool {
        self.shared
            .agenda
            .blocked
            .iter()
            .any(|(blocked, _)| *blocked == route)
    }

    /// Gives the queue pairs that wait for room a turn, until each route is full again.
    pub fn resume(&mut self, net: &mut impl Network) {
        for index in 0..self.shared.agenda.blocked.len() {
            while let Some(number) = self.shared.agenda.blocked[index].1.pop_front() {
                let Some(qp) = self.qps.get(number) else {
                    continue;
                };
                qp.listing.unblock();
                if qp.run(&mut self.shared, net) {
                    break;
                }
            }
        }
        self.shared
            .agenda
            .blocked
            .retain(|(_, queue)| !queue.is_empty());
    }

    /// How many more requests a queue pair's send queue takes.
    pub fn send_room(&mut self, qp: Qpn) -> Result<u32> {
        Ok(self.qps.named(qp)?.send_queue.room())
    }

    /// The service of a queue pair that takes messages and has no receive for one.
    #[inline]
    pub fn starved_service(&mut self, qp: Qpn) -> Option<QpType> {
        self.qps
            .get(qp)
            .filter(|qp| qp.receive_queue.is_empty() && qp.is_receiving())
            .map(|qp| qp.service)
    }

    #[inline]
    pub fn holds_requested_acks(&self) -> bool {
        self.shared.agenda.len(List::AckSoon) > 0
    }

    /// Stops holding the acknowledgements that peers have asked for. [`Self::run`] must follow.
    #[inline]
    pub fn release_requested_acks(&mut self) {
        self.release_acks(List::AckSoon);
    }

    /// Stops holding any acknowledgement. [`Self::run`] must follow.
    pub fn release_all_acks(&mut self) {
        self.release_acks(List::AckSoon);
        self.release_acks(List::AckLater);
    }

    #[inline]
    fn release_acks(&mut self, list: List) {
        while let Some(number) = self.shared.agenda.next(list) {
            if let Some(qp) = self.qps.get(number) {
                qp.listing.leave(list);
                if qp.responder.call_in_debt() {
                    qp.schedule(List::Ready, &mut self.shared);
                }
            }
        }
    }

    /// Sees to it that the acknowledgements held for the routes that `is_socket` picks would outlive
    /// this process, which may leave by `_exit` at its next completion. A peer on shared memory
    /// reads them from the directory. [`Self::run`] must follow.
    pub fn secure_acks(&mut self, net: &mut impl Network, is_socket: impl Fn(Route) -> bool) {
        for list in [List::AckSoon, List::AckLater] {
            for index in 0..self.shared.agenda.len(list) {
                if let Some(qp) = self.qps.get(self.shared.agenda.at(list, index))
                    && qp.responder.holds_unsecured_ack()
                    && let Some(path) = qp.path(net).filter(|path| is_socket(path.route))
                {
                    qp.secure_ack(path.route, list, &mut self.shared, net);
                }
            }
        }
    }

    /// Starts and fires timers, and returns when the next is due. [`Self::run`] must follow.
    pub fn sweep_timers(&mut self, net: &mut impl Network) -> Option<Instant> {
        let now = net.now();
        let mut earliest = None;
        for _ in 0..self.shared.agenda.len(List::Timed) {
            let number = self.shared.agenda.next(List::Timed)?;
            let Some(qp) = self.qps.get(number) else {
                continue;
            };
            qp.listing.leave(List::Timed);
            if let Some(due) = qp.check_timer(now, &mut self.shared, net) {
                qp.schedule(List::Timed, &mut self.shared);
                earliest = Some(earliest.map_or(due, |earlier: Instant| earlier.min(due)));
            }
        }
        earliest
    }

    /// The peer at the end of a route is gone. `last_expected` tells, if it can, how far one of its
    /// queue pairs had got, in case it died owing an acknowledgement. [`Self::run`] must follow.
    pub fn lose(&mut self, source: &Source, last_expected: impl Fn(Qpn) -> Option<Psn>) {
        let shared = &mut self.shared;
        for qp in self
            .qps
            .0
            .iter_mut()
            .flatten()
            .filter(|qp| qp.uses(source.route))
        {
            qp.way = Way::Lost;
            qp.send_queue.changes.count();
            if qp.service == QpType::RC && qp.requester.started > 0 {
                if qp.requester.reads == 0
                    && let Some(expected) = last_expected(qp.peer_qp())
                {
                    qp.on_ack(expected, shared);
                }
                qp.schedule(List::Timed, shared);
            }
            qp.schedule(List::Ready, shared);
        }
    }
}

#[cold]
fn not_yet(qp: &QueuePair, needed: &str) -> Error {
    Error::invalid(format!(
        "{} is in {}, and takes this request only from {needed} on",
        qp.number,
        qp.state()
    ))
}

fn check_limit(what: &str, asked: u32, most: u32) -> Result<()> {
    if asked <= most {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{what}: {asked} is more than soft0's limit of {most}"
    )))
}

/// # Safety
/// `list` must point at `count` entries, if `count` is positive.
#[inline]
unsafe fn scatter_gather_list<'a>(list: *const Sge, count: i32, most: u32) -> Result<&'a [Sge]> {
    #[cold]
    fn refusal(count: i32, most: u32) -> Error {
        Error::invalid(format!(
            "the request lists {count} buffers, and the queue was made for {most}"
        ))
    }
    match count as u32 {
        0 => Ok(&[]),
        len if len <= most && !list.is_null() => {
            // SAFETY: the caller's promise.
            Ok(unsafe { std::slice::from_raw_parts(list, len as usize) })
        }
        _ => Err(refusal(count, most)),
    }
}
