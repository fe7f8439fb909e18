//! What a queue pair's roles have in common: its attributes, its state and its path.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::sync::Arc;

use provider::abi::{Access, EventType, Mtu, QpAttr, QpCap, QpState, QpType, WcStatus};
use slab::Slab;

use super::cq::EventSink;
use super::network::{Network, Path, Refusal, Route, Source};
use super::work::Work;
use crate::address::{Address, Host};
use crate::memory::{Directory, Domain, Keys, Span};
use crate::os::{ReadGuard, ReadMostly};
use crate::traffic::Meter;
use crate::wire::{Header, Marking, Psn, Qpn};

/// Packets that one role sends before other queue pairs, and receiving, get a turn.
pub const BURST: usize = 64;

pub const UNMAPPED: &str = "the memory was unmapped or protected after it was registered";

#[derive(Clone, Copy)]
pub struct AddressHandle {
    pub host: Host,
    pub marking: Marking,
    pub domain: Domain,
}

/// What all queue pairs share.
pub struct Resources {
    pub own: Address,
    /// Memory is touched only under a guard of this, so a key that is revoked is no longer in use.
    pub keys: ReadMostly<Keys>,
    pub address_handles: ReadMostly<Slab<AddressHandle>>,
    pub directory: Arc<Directory>,
    pub network: Arc<dyn Network>,
    /// What a card model asks; nothing without one.
    pub rules: cards::TransportRules,
    /// While traffic is counted, none takes the direct path, which the responder would not see.
    pub meter: Option<Meter>,
    /// Under the checker, what is told of each one-sided request that is served.
    pub checker: std::sync::OnceLock<Arc<checker::Regions>>,
}

/// The roles see it through a shared borrow, so they change only what its methods let them.
pub struct Context {
    pub number: Qpn,
    pub service: QpType,
    pub domain: Domain,
    /// As the program set them. The state and the sequence numbers in them are not kept up.
    pub attr: QpAttr,
    pub mtu_shift: u8,
    pub state: Cell<QpState>,
    pub peer: Option<Address>,
    /// Empty until something is sent, and `None` if the peer is gone.
    pub path: OnceCell<Option<Path>>,
    /// What has been scheduled since the queue pair's lock was taken.
    pub pending: Cell<Work>,
    pub blocked_on: Cell<Route>,
    pub packets_sent: Cell<u32>,
    pub events: EventSink,
    pub shared: Arc<Resources>,
}

impl Context {
    pub fn new(
        number: Qpn,
        service: QpType,
        domain: Domain,
        cap: QpCap,
        events: EventSink,
        shared: Arc<Resources>,
    ) -> Self {
        Self {
            number,
            service,
            domain,
            attr: QpAttr {
                cap,
                ..QpAttr::default()
            },
            mtu_shift: mtu_shift(Mtu::MTU_4096),
            state: Cell::new(QpState::RESET),
            peer: None,
            path: OnceCell::new(),
            pending: Cell::default(),
            blocked_on: Cell::new(Route::NONE),
            packets_sent: Cell::new(0),
            events,
            shared,
        }
    }

    #[inline]
    pub fn state(&self) -> QpState {
        self.state.get()
    }

    #[inline]
    pub fn is_reliable(&self) -> bool {
        self.service == QpType::RC
    }

    #[inline]
    pub fn peer_qp(&self) -> Qpn {
        Qpn::new(self.attr.dest_qp_num)
    }

    /// The sequence number that comes `count` after the send queue's first.
    #[inline]
    pub fn psn(&self, count: u64) -> Psn {
        Psn::new(self.attr.sq_psn).plus(count as u32)
    }

    /// Whether it takes incoming requests.
    #[inline]
    pub fn is_receiving(&self) -> bool {
        (QpState::RTR..=QpState::SQE).contains(&self.state())
    }

    /// The remote rights that its attributes leave it able to serve.
    pub fn served_rights(&self) -> Access {
        match self.attr.max_dest_rd_atomic {
            0 => self.attr.qp_access_flags & Access::REMOTE_WRITE,
            _ => self.attr.qp_access_flags,
        }
    }

    #[inline(always)]
    pub fn keys(&self) -> ReadGuard<'_, Keys> {
        self.shared.keys.read(self.number.lane())
    }

    /// The path to the connected peer, or `None` if the peer is gone.
    #[inline]
    pub fn path(&self) -> Option<&Path> {
        let find = || self.shared.network.path(self.peer?);
        self.path.get_or_init(find).as_ref()
    }

    #[inline]
    pub fn uses(&self, route: Route) -> bool {
        matches!(self.path.get(), Some(Some(path)) if path.route == route)
    }

    /// Whether a packet from `source` may be from its connected peer.
    #[inline]
    pub fn hears(&self, source: &Source) -> bool {
        self.uses(source.route) || self.peer.is_some_and(|peer| source.address.covers(peer))
    }

    /// The most payload in one of its packets on `path`.
    #[inline]
    pub fn max_payload(&self, path: &Path) -> u32 {
        path.max_payload.max(1 << self.mtu_shift)
    }

    /// Sends a packet. If there is no room, the queue pair is run again when there may be.
    #[inline(always)]
    pub fn send(&self, path: &Path, header: &Header, payload: &[Span<'_>]) -> Result<(), Refusal> {
        let outcome = match self.service {
            QpType::UD => path.link.send_datagram(self.number.lane(), header, payload),
            _ => path.link.send(self.number.lane(), header, payload),
        };
        match outcome {
            Ok(()) => self.packets_sent.update(|count| count.wrapping_add(1)),
            Err(Refusal::Full) => self.wait_for_room(path.route),
            Err(Refusal::Fault) => {}
        }
        outcome
    }

    pub fn wait_for_room(&self, route: Route) {
        self.blocked_on.set(route);
        self.schedule(Work::ROOM);
    }

    #[inline(always)]
    pub fn schedule(&self, work: Work) {
        self.pending.update(|pending| pending | work);
    }

    /// Moves to ERR.
    #[cold]
    pub fn fail(&self) {
        if self.state.replace(QpState::ERR) != QpState::ERR {
            self.shared.directory.close_qp(self.number);
            self.schedule(Work::FLUSH);
            if self.shared.rules.is_iwarp {
                self.shared.network.report_failure();
            }
        }
    }

    pub fn raise(&self, event_type: EventType) {
        (self.events)(event_type);
    }

    /// Says in the log why something failed.
    #[cold]
    pub fn explain(&self, outcome: impl fmt::Display, cause: impl fmt::Display) {
        log::info!("{}: {outcome}: {cause}", self.number);
    }

    pub fn explain_flush(&self, count: usize, what: &str) {
        if count > 0 {
            let state = self.state();
            self.explain(
                WcStatus::WR_FLUSH_ERR,
                format_args!("{count} {what} are flushed, as the queue pair is in {state}"),
            );
        }
    }
}

pub fn mtu_shift(mtu: Mtu) -> u8 {
    mtu.0 as u8 + 7
}
