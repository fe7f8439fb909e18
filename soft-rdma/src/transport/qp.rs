//! A queue pair: its state, and what its roles have in common. The roles are in the files beside
//! this one.

use std::fmt;

use provider::abi::{EventType, Mtu, QpAttr, QpState, QpType, Wc, WcStatus};
use provider::{EventSource, Result};

use super::agenda::{List, Listing};
use super::cq::Frees;
use super::receive_queue::ReceiveQueue;
use super::requester::Requester;
use super::responder::Responder;
use super::send_queue::SendQueue;
use super::{Network, Notice, Owner, Path, QpSetup, Resources, Route, Source};
use crate::address::Address;
use crate::memory::{Chooser, Domain};
use crate::wire::Qpn;

/// What is known of the way to the peer.
#[derive(Clone, Copy, Default)]
pub enum Way {
    /// Nothing has been sent yet.
    #[default]
    Unknown,
    Open(Path),
    Lost,
}

/// A role has more to send, once there is room on this route or its turn comes again.
pub struct Blocked(pub Route);

/// Packets that one queue pair sends before the others, and receiving, get a turn.
pub const BURST: usize = 64;

pub struct QueuePair {
    pub number: Qpn,
    pub service: QpType,
    pub domain: Domain,
    pub owner: Owner,
    /// As the program set them, but for `qp_state`, which errors change too.
    pub attr: QpAttr,
    pub mtu_shift: u8,
    /// Where the connected peer is; for UD, where the last datagram went.
    pub peer: Option<Address>,
    pub way: Way,
    pub send_queue: SendQueue,
    pub send_cq: usize,
    /// Empty for ever if `srq` is set.
    pub receive_queue: ReceiveQueue,
    pub srq: Option<usize>,
    pub recv_cq: usize,
    pub requester: Requester,
    pub responder: Responder,
    pub listing: Listing,
    /// For the WRITEs that it does on its peer's memory.
    pub stores: Chooser,
    /// A type 2 window may be bound to it.
    pub has_windows: bool,
}

impl QueuePair {
    pub fn new(number: Qpn, setup: &QpSetup) -> Result<Self> {
        let QpSetup {
            service,
            domain,
            cap,
            ..
        } = *setup;
        Ok(Self {
            number,
            service,
            domain,
            owner: setup.owner,
            attr: QpAttr {
                cap,
                ..QpAttr::default()
            },
            mtu_shift: mtu_shift(Mtu::MTU_4096),
            peer: None,
            way: Way::Unknown,
            send_queue: SendQueue::new(service, cap, setup.signal_all)?,
            send_cq: setup.send_cq,
            receive_queue: ReceiveQueue::new(domain, cap.max_recv_wr, cap.max_recv_sge)?,
            srq: setup.srq,
            recv_cq: setup.recv_cq,
            requester: Requester::default(),
            responder: Responder::default(),
            listing: Listing::default(),
            stores: Chooser::awaited(),
            has_windows: false,
        })
    }

    #[inline]
    pub fn state(&self) -> QpState {
        self.attr.qp_state
    }

    #[inline]
    pub fn peer_qp(&self) -> Qpn {
        Qpn::new(self.attr.dest_qp_num)
    }

    /// Whether it takes incoming requests.
    #[inline]
    pub fn is_receiving(&self) -> bool {
        (QpState::RTR..=QpState::SQE).contains(&self.state())
    }

    /// The path to the peer, or `None` if the peer is gone.
    #[inline]
    pub fn path(&mut self, net: &mut impl Network) -> Option<Path> {
        if let Way::Unknown = self.way {
            self.way = self
                .peer
                .and_then(|peer| net.path(peer))
                .map_or(Way::Lost, Way::Open);
        }
        match self.way {
            Way::Open(path) => Some(path),
            _ => None,
        }
    }

    #[inline]
    pub fn uses(&self, route: Route) -> bool {
        matches!(self.way, Way::Open(path) if path.route == route)
    }

    /// Whether a packet from `source` may be from its connected peer.
    #[inline]
    pub fn hears(&self, source: &Source) -> bool {
        self.uses(source.route) || self.peer.is_some_and(|peer| source.address.covers(peer))
    }

    /// The most payload in one of its packets on `path`.
    #[inline]
    pub fn max_payload(&self, path: Path) -> u32 {
        path.max_payload.max(1 << self.mtu_shift)
    }

    #[inline]
    pub fn schedule(&mut self, list: List, shared: &mut Resources) {
        shared.agenda.add(list, self.number, &mut self.listing);
    }

    /// Sends what it can. Responses go first, and an acknowledgement last, so that a request can
    /// carry it. Returns whether it must run again later.
    #[inline]
    pub fn run(&mut self, shared: &mut Resources, net: &mut impl Network) -> bool {
        let responded = self.respond(shared, net);
        let requested = self.request(shared, net);
        let acknowledged = self.acknowledge(shared, net);
        let Err(Blocked(route)) = responded.and(requested).and(acknowledged) else {
            return false;
        };
        shared.agenda.block(route, self.number, &mut self.listing);
        true
    }

    pub fn raise(&self, event_type: EventType, shared: &mut Resources) {
        shared
            .cqs
            .notices
            .push(Notice::about(self.owner, EventSource::Qp, event_type));
    }

    /// Says in the log why something failed.
    #[cold]
    pub fn explain(&self, outcome: impl fmt::Display, cause: impl fmt::Display) {
        log::info!("{}: {outcome}: {cause}", self.number);
    }

    /// Moves to ERR, and flushes both queues.
    #[cold]
    pub fn enter_error(&mut self, shared: &mut Resources) {
        let was_in_error = std::mem::replace(&mut self.attr.qp_state, QpState::ERR) == QpState::ERR;
        shared.directory.close_qp(self.number);
        self.send_queue.changes.count();
        self.flush_sends(shared);
        self.flush_receives(shared);
        self.responder.stop();
        if shared.rules.is_iwarp {
            shared.cqs.notices.push(Notice::IwarpFailed);
        }
        if self.srq.is_some() && !was_in_error {
            self.raise(EventType::QP_LAST_WQE_REACHED, shared);
        }
    }

    pub fn flush_sends(&mut self, shared: &mut Resources) {
        let flushed = self.send_queue.requests.len();
        for _ in 0..flushed {
            self.complete_oldest(WcStatus::WR_FLUSH_ERR, shared);
        }
        self.requester.stop();
        self.explain_flush(flushed, "send requests");
    }

    pub fn flush_receives(&mut self, shared: &mut Resources) {
        let (frees, mut flushed) = (self.receive_kind(), 0);
        for wr_id in self
            .responder
            .receive
            .wr_id
            .take()
            .into_iter()
            .chain(self.receive_queue.drain())
        {
            let wc = Wc {
                wr_id,
                status: WcStatus::WR_FLUSH_ERR,
                qp_num: self.number.get(),
                ..Wc::default()
            };
            shared.cqs.push(self.recv_cq, wc, frees, false);
            flushed += 1;
        }
        self.explain_flush(flushed, "receives");
    }

    fn explain_flush(&self, count: usize, what: &str) {
        if count > 0 {
            self.explain(
                WcStatus::WR_FLUSH_ERR,
                format_args!(
                    "{count} {what} are flushed, as the queue pair is in {}",
                    self.state()
                ),
            );
        }
    }

    #[inline]
    pub fn receive_kind(&self) -> Frees {
        if self.srq.is_some() {
            Frees::SharedReceive
        } else {
            Frees::OwnReceive
        }
    }

    /// Moves to RESET: requests and completions vanish, and attributes are forgotten.
    pub fn reset(&mut self, shared: &mut Resources) {
        shared.directory.close_qp(self.number);
        self.send_queue.clear();
        self.receive_queue.drain().for_each(drop);
        if self.srq.is_some() {
            // The receive being filled belongs to a queue that lives on, and must come back.
            self.flush_receives(shared);
        }
        shared.cqs.purge(self.send_cq, self.number);
        shared.cqs.purge(self.recv_cq, self.number);
        self.attr = QpAttr {
            cap: self.attr.cap,
            ..QpAttr::default()
        };
        (self.peer, self.way) = (None, Way::Unknown);
        (self.requester, self.responder) = Default::default();
    }
}

pub fn mtu_shift(mtu: Mtu) -> u8 {
    mtu.0 as u8 + 7
}
