//! A queue pair: hands each call and packet to the role that it is for.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use provider::abi::{
    EventType, MwType, QpAttr, QpAttrMask as Mask, QpCap, QpState, QpType, RecvWr, SendWr,
    WcStatus, WrOpcode,
};
use provider::{Error, Result};

use super::checks::{Posted, refuse};
use super::completer::Completer;
use super::context::{Context, Resources};
use super::cq::{CompletionQueue, EventSink};
use super::delivery::Delivery;
use super::modify;
use super::network::{Link, Remains, Route, Source};
use super::receive_queue::{ReceiveQueue, SharedQueue};
use super::requester::{Requester, may_go_directly};
use super::responder::Responder;
use super::send_queue::{SendCounts, SendQueue};
use super::target::DirectTarget;
use super::work::{Listing, Work};
use crate::address::{Address, Host};
use crate::memory::{Domain, Keys, Span, Terms};
use crate::wire::{Flags, Header, Key, Psn, Qpn, Traits};

pub struct QpSetup {
    pub service: QpType,
    pub domain: Domain,
    pub send_cq: Arc<CompletionQueue>,
    pub recv_cq: Arc<CompletionQueue>,
    pub srq: Option<Arc<SharedQueue>>,
    pub cap: QpCap,
    pub signal_all: bool,
    pub events: EventSink,
}

/// Every method that can change it leaves work for [`Self::settle`].
#[repr(align(128))]
pub struct QueuePair {
    pub context: Context,
    pub send_queue: SendQueue,
    pub requester: Requester,
    completer: Completer,
    responder: Responder,
    /// The lists that it is on, so that it is on each only once.
    pub listed: Work,
}

impl QueuePair {
    pub fn new(
        number: Qpn,
        setup: QpSetup,
        counts: Arc<SendCounts>,
        shared: Arc<Resources>,
    ) -> Result<Self> {
        let QpSetup {
            service,
            domain,
            cap,
            ..
        } = setup;
        let send_queue = SendQueue::new(cap, setup.signal_all, counts)?;
        let receives = ReceiveQueue::new(domain, cap.max_recv_wr, cap.max_recv_sge)?;
        Ok(Self {
            context: Context::new(number, service, domain, cap, setup.events, shared),
            send_queue,
            requester: Requester::new(),
            completer: Completer::new(setup.send_cq),
            responder: Responder::new(Delivery::new(receives, setup.srq, setup.recv_cq)),
            listed: Work::empty(),
        })
    }

    /// Does what must be done before its lock is released, and returns the lists that it must join.
    #[inline(always)]
    pub fn settle(&mut self) -> Option<Listing> {
        if self
            .context
            .pending
            .get()
            .intersects(Work::SEND | Work::FLUSH)
        {
            self.run();
        }
        let work = self.context.pending.take() - self.listed;
        self.listed |= work;
        (!work.is_empty()).then(|| Listing {
            qp: self.context.number,
            work,
            route: self.context.blocked_on.get(),
        })
    }

    /// Sends what it can. Responses go first, and an acknowledgement last, so that a request can carry it.
    #[inline(never)]
    fn run(&mut self) {
        let (qp, responder) = (&self.context, &mut self.responder);
        while qp.pending.get().intersects(Work::SEND | Work::FLUSH) {
            if qp
                .pending
                .replace(qp.pending.get() - Work::SEND - Work::FLUSH)
                .contains(Work::FLUSH)
            {
                self.completer.flush(qp, &mut self.send_queue);
                responder.flush(qp);
                if responder.delivery.srq.is_some() {
                    qp.raise(EventType::QP_LAST_WQE_REACHED);
                }
            }
            responder.respond(qp);
            let offered = responder.replies.ack_to_carry();
            let mut ack = offered;
            self.requester
                .run(qp, &mut self.send_queue, &mut self.completer, &mut ack);
            if ack != offered {
                responder.replies.ack_was_carried();
            }
            responder.acknowledge(qp);
        }
    }

    /// Queues a list of requests. Binds in it are for windows of `mw_type`. Unless `fate` is success,
    /// they fail with it in their turn.
    ///
    /// # Safety
    /// `next` must be null or start a well-formed list.
    #[inline(always)]
    pub unsafe fn post_send(
        &mut self,
        mut next: *const SendWr,
        mw_type: MwType,
        fate: WcStatus,
    ) -> Posted<SendWr> {
        if self.context.state() < QpState::RTS {
            return Err(refuse(next, not_yet(&self.context, "RTS")));
        }
        // SAFETY: the caller's promise.
        while let Some(wr) = unsafe { next.as_ref() } {
            let is_plain = self.context.is_reliable() && fate == WcStatus::SUCCESS;
            // The one body is compiled apart for the commonest requests, which leaves out most of it.
            // SAFETY: the caller's promise.
            let posted = unsafe {
                match wr.opcode {
                    WrOpcode::SEND if is_plain => self.post(wr, WrOpcode::SEND, mw_type, fate),
                    WrOpcode::RDMA_WRITE if is_plain => {
                        self.post(wr, WrOpcode::RDMA_WRITE, mw_type, fate)
                    }
                    _ => self.post_any(wr, mw_type, fate),
                }
            };
            posted.map_err(|error| refuse(next, error))?;
            next = wr.next;
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::post`].
    #[inline(never)]
    unsafe fn post_any(&mut self, wr: &SendWr, mw_type: MwType, fate: WcStatus) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.post(wr, wr.opcode, mw_type, fate) }
    }

    /// # Safety
    /// The request must be well formed, and have `opcode`.
    #[inline(always)]
    unsafe fn post(
        &mut self,
        wr: &SendWr,
        opcode: WrOpcode,
        mw_type: MwType,
        fate: WcStatus,
    ) -> Result<()> {
        let (qp, queue, replies) = (
            &self.context,
            &mut self.send_queue,
            &mut self.responder.replies,
        );
        // SAFETY: the caller's promise.
        let (mut request, list) = unsafe { queue.check(qp, wr, opcode, mw_type) }?;
        if qp.state() >= QpState::SQE {
            // SAFETY: the caller's promise.
            unsafe { queue.push(request, list) };
            self.completer.flush(qp, queue);
            return Ok(());
        } else if fate != WcStatus::SUCCESS {
            qp.explain(
                format_args!("a request fails with {}", { fate }),
                "FARSIDE_FAULTS asks for it",
            );
            request.status = fate;
        }
        let offered = replies.ack_to_carry();
        let mut ack = offered;
        // SAFETY: the caller's promise.
        unsafe {
            self.requester
                .post(qp, queue, &mut self.completer, &mut ack, (request, list))
        };
        if ack.is_some() != offered.is_some() {
            replies.ack_was_carried();
        }
        Ok(())
    }

    /// Whether it takes messages, and has no receive for one.
    #[inline(always)]
    pub fn lacks_receives(&self) -> bool {
        self.responder.delivery.queue.is_empty() && self.context.is_receiving()
    }

    /// # Safety
    /// `first` must be null or start a well-formed list.
    #[inline(always)]
    pub unsafe fn post_recv(&mut self, first: *const RecvWr) -> Posted<RecvWr> {
        let (qp, delivery) = (&self.context, &mut self.responder.delivery);
        if delivery.srq.is_some() {
            return Err(refuse(
                first,
                Error::invalid("the queue pair takes its receives from a shared queue"),
            ));
        } else if qp.state() == QpState::RESET {
            return Err(refuse(first, not_yet(qp, "INIT")));
        }
        // SAFETY: the caller's promise.
        let outcome = unsafe { delivery.queue.post(first) };
        if qp.state() == QpState::ERR {
            delivery.flush(qp);
        }
        outcome
    }

    /// Prepares `target` for the peer's region of `key`, if a request could reach it directly now.
    /// Says whether one ever might.
    pub fn prepare(&mut self, key: Key, target: &mut DirectTarget) -> bool {
        let (qp, queue) = (&self.context, &self.send_queue);
        let Some(Some(path)) = qp.path.get().filter(|_| qp.state() == QpState::RTS) else {
            return true;
        };
        // In this order, as a link that is found established has had its memory for a while.
        let (is_established, memory) = (path.link.is_established(), path.link.memory());
        let Some(memory) = memory else {
            return !is_established;
        };
        self.requester.renew_grant(qp, &queue.sequence, memory, key);
        if let Some(grant) = self.requester.last_grant.take()
            && self.retire_executed()
        {
            target.prepare(grant, &self.send_queue.counts);
        }
        true
    }

    /// Its link and the queue pairs at the two ends, if a request could go directly now.
    pub fn direct_link(&mut self) -> Option<(Arc<dyn Link>, [Qpn; 2])> {
        let qp = &self.context;
        let link = &qp
            .path
            .get()
            .filter(|_| qp.state() == QpState::RTS)?
            .as_ref()?
            .link;
        let found = may_go_directly(qp, &self.send_queue.sequence, link.memory()?)
            .then(|| (link.clone(), [qp.number, qp.peer_qp()]));
        found.filter(|_| self.retire_executed())
    }

    /// Completes what has started, all of which must have executed. Says whether a new request is next.
    fn retire_executed(&mut self) -> bool {
        let (qp, queue) = (&self.context, &mut self.send_queue);
        if queue.sequence.acknowledged < queue.sequence.assigned {
            self.completer
                .accept_progress(qp, queue, queue.sequence.assigned);
        }
        queue.requests.is_empty() && qp.state() == QpState::RTS
    }

    #[inline(always)]
    fn accepts(&self, source: &Source, header: &Header) -> bool {
        let qp = &self.context;
        qp.is_receiving()
            && header.opcode.belongs_to(qp.service)
            && !header.opcode.traits().is_empty()
            && (qp.service == QpType::UD || qp.hears(source))
    }

    /// Where the payload of a WRITE or of a READ's response would go, if its packet came now and passed
    /// every check.
    pub fn sink<'a>(
        &'a self,
        keys: &'a Keys,
        source: &Source,
        header: &Header,
    ) -> Option<Span<'a>> {
        let traits = header.opcode.traits();
        if !self.accepts(source, header) {
            None
        } else if traits.contains(Traits::READ | Traits::RESPONSE) {
            Completer::sink(&self.context, &self.send_queue, keys, header)
        } else if traits.contains(Traits::WRITE) && !traits.contains(Traits::IMMEDIATE) {
            self.responder.sink(&self.context, keys, header)
        } else {
            None
        }
    }

    /// Takes one packet, whatever it holds. `payload` lacks any front that is at its [`Self::sink`].
    #[inline(always)]
    pub fn receive(&mut self, source: &Source, header: &Header, payload: Span<'_>) {
        let qp = &self.context;
        if !self.accepts(source, header) {
            return;
        } else if qp.service == QpType::UD {
            return self.receive_datagram(
                source.address.host.ip,
                qp.shared.own.host.ip,
                header,
                payload,
            );
        } else if header.opcode.traits().contains(Traits::RESPONSE) {
            return self
                .completer
                .on_response(qp, &mut self.send_queue, header, payload);
        } else if header.flags.contains(Flags::CARRIES_ACK) {
            self.completer.on_ack(qp, &mut self.send_queue, header.ack);
        }
        if qp.is_receiving() {
            self.responder.on_request(qp, header, payload);
        }
    }

    pub fn receive_datagram(
        &mut self,
        from: IpAddr,
        to: IpAddr,
        header: &Header,
        payload: Span<'_>,
    ) {
        if self.context.is_receiving() {
            self.responder
                .on_datagram(&self.context, from, to, header, payload);
        }
    }

    #[inline]
    pub fn release_ack(&mut self) {
        self.responder.replies.release_ack(&self.context);
    }

    /// Makes a held acknowledgement outlive this process, where the peer cannot read it from the directory.
    pub fn secure_ack(&mut self) {
        self.responder
            .replies
            .secure_ack(&self.context, self.send_queue.sequence.sent);
    }

    /// Starts its timer, or acts on it. Returns when to look again, if ever.
    pub fn check_timer(&mut self, now: Instant) -> Option<Instant> {
        let due = self
            .completer
            .check_timer(&self.context, &mut self.send_queue, now);
        due.inspect(|_| self.context.schedule(Work::TIMER))
    }

    /// The peer at the end of `route` is gone.
    pub fn lose(&mut self, route: Route, remains: Remains<'_>) {
        let (qp, queue) = (&mut self.context, &mut self.send_queue);
        if self.requester.forget(route, queue) {
            qp.schedule(Work::SEND);
        } else if qp.uses(route) {
            (qp.path, self.requester.last_grant) = (None.into(), None);
            queue.counts.note_change();
            // It may have died owing an acknowledgement.
            match remains {
                _ if !qp.is_reliable() || queue.sequence.started == 0 => {}
                Remains::Directory(directory) if queue.sequence.reads == 0 => {
                    (self.completer).on_ack(qp, queue, directory.expected(qp.peer_qp()))
                }
                Remains::EndOfStream => self.completer.on_peer_closed(qp, queue),
                Remains::Directory(_) | Remains::Nothing => {}
            }
            qp.schedule(Work::SEND | Work::TIMER);
        }
    }

    /// Changes everything or nothing. `host` is where the attributes' address vector leads.
    pub fn modify(&mut self, attr: &QpAttr, mask: Mask, host: Option<Host>) -> Result<()> {
        let qp = &mut self.context;
        let (from, to) = (qp.state(), modify::apply(qp, attr, mask)?);
        self.send_queue.counts.note_change();
        self.requester.last_grant = None;
        if let Some(host) = host {
            let slot = qp.peer_qp().slot();
            (qp.peer, qp.path) = (Some(Address { host, slot }), Default::default());
        }
        match to {
            QpState::RESET => self.reset(),
            QpState::ERR => qp.fail(),
            _ => qp.state.set(to),
        }
        let qp = &self.context;
        if mask.contains(Mask::RQ_PSN) {
            self.responder.replies.expected = Psn::new(attr.rq_psn);
            qp.shared
                .directory
                .set_expected(qp.number, Psn::new(attr.rq_psn));
        }
        if qp.is_reliable() && qp.is_receiving() {
            let (domain, rights) = (qp.domain, qp.served_rights());
            qp.shared
                .directory
                .open_qp(qp.number, qp.peer_qp(), Terms { domain, rights });
        }
        self.completer.is_draining =
            to == QpState::SQD && (from == QpState::RTS || self.completer.is_draining);
        if self.completer.is_draining {
            self.completer.retire(qp, &mut self.send_queue);
        }
        qp.schedule(Work::SEND);
        Ok(())
    }

    /// Moves to RESET: requests and completions vanish, and attributes are forgotten.
    pub fn reset(&mut self) {
        let qp = &mut self.context;
        qp.shared.directory.close_qp(qp.number);
        self.completer.cq.purge(qp.number);
        self.completer.timer = Default::default();
        self.send_queue.reset();
        self.responder.reset(qp);
        qp.attr = QpAttr {
            cap: qp.attr.cap,
            ..QpAttr::default()
        };
        (qp.peer, qp.path, qp.state) = (None, Default::default(), QpState::RESET.into());
    }

    pub fn query(&self) -> QpAttr {
        let qp = &self.context;
        QpAttr {
            qp_state: qp.state(),
            cur_qp_state: qp.state(),
            sq_psn: qp.psn(self.send_queue.sequence.cursor).get(),
            rq_psn: self.responder.replies.expected.get(),
            sq_draining: self.completer.is_draining.into(),
            ..qp.attr
        }
    }
}

#[cold]
fn not_yet(qp: &Context, needed: &str) -> Error {
    Error::invalid(format!(
        "{} is in {}, and takes this request only from {needed} on",
        qp.number,
        qp.state()
    ))
}
