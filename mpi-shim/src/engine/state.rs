//! The engine's state, and one round of progress.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use settings::{Eager, Progress};
use slab::Slab;

use super::active::Waiting;
use super::inbox::Inflow;
use super::one_sided::Marks;
use super::outbox::Outgoing;
use super::requests::Requests;
use super::spare::Spare;
use super::tagged::Message;
use super::wait::Waiters;
use super::wire::{Token, Wire};
use super::{Envelope, Error, Handler, Request, WorldRank};
use crate::Counters;
use crate::mapping::{Carrier, Channel, Header, Kind, LINE_PAYLOAD, Transfer, TransferId};
use crate::matching::{Posted, Unexpected};

/// Where WRITEs land without the device's help, a waiter polls it only once in this many rounds.
const ROUNDS_PER_POLL: u32 = 64;
/// A rank that is never idle looks at the clock once in this many rounds.
const ROUNDS_PER_TENDING: u32 = 4096;
/// How often the connection manager is asked for callers.
const ANSWER_EVERY: Duration = Duration::from_micros(100);
/// A sender that never pauses is left after this many packets, so that a round ends.
const PACKETS_PER_ROUND: usize = 1 << 14;

/// Who makes a round of progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Round {
    /// A thread that will make the next one at once.
    Spinning,
    /// A thread of the application that needs everything looked at.
    Full,
    /// The progress thread.
    Background,
}

#[derive(Default)]
pub(crate) struct Peer {
    pub(super) backlog: VecDeque<Outgoing>,
    /// The payload that the engine has copied for the peer, and not yet sent.
    pub(super) backlog_bytes: usize,
    /// The transfers whose segments are being sent.
    pub streams: VecDeque<TransferId>,
    pub(super) inflow: Option<Inflow>,
    pub(super) active: VecDeque<Waiting>,
    pub(super) marks: Marks,
    /// Whether the peer wants no payload that it has not asked for.
    pub(super) throttled: bool,
    /// Urgent messages sent to the peer, those of them that it has handled, and those of its own
    /// that have been handled here.
    pub(super) asked: u16,
    pub(super) answered: u16,
    pub(super) heeded: u16,
    /// Whether it is in [`Core::watched`], and when it was first seen to keep this rank waiting.
    watched: bool,
    pub(super) late_since: Option<Instant>,
}

impl Peer {
    fn is_blocked(&self) -> bool {
        !self.backlog.is_empty() || !self.streams.is_empty()
    }

    fn is_awaited(&self) -> bool {
        self.asked != self.answered || self.is_blocked()
    }
}

/// The engine's state, behind its lock.
pub struct Core {
    /// First, so that the device stops before the memory that it uses is freed.
    pub(crate) wire: Wire,
    pub(super) channel: Channel,
    pub(crate) peers: Vec<Peer>,
    pub(crate) requests: Requests,
    pub(crate) transfers: Slab<Transfer>,
    pub(crate) spare: Spare,
    pub(super) posted: Posted<Request>,
    pub(super) unexpected: Unexpected<Message>,
    pub(super) matched: Slab<(Envelope, Message)>,
    pub(super) handlers: Vec<Option<Box<dyn Handler>>>,
    pub(super) waiters: Waiters,
    /// The longest message that is sent as one line of a ring.
    pub(super) line_limit: usize,
    /// How many receives are posted, and how many peers have an inflow.
    pub(super) receives: usize,
    pub(super) inflows: usize,
    /// The unexpected messages whose payload is kept, and its bytes.
    pub(super) buffered: usize,
    pub(super) unexpected_bytes: usize,
    /// The peers that have been told to send no more of them.
    pub(super) throttling: Vec<WorldRank>,
    /// The peers that have been sent something since they were last nudged.
    watched: Vec<WorldRank>,
    /// Rounds of progress so far.
    pub(super) rounds: u32,
    /// Whether packets arrive in memory with no help from the device.
    polls_memory: bool,
    answered_at: Instant,
}

// SAFETY: its pointers are to its own memory, or to memory that callers lend to whichever thread
// holds the lock.
unsafe impl Send for Core {}

impl Core {
    pub(super) fn new(wire: Wire, channel: Channel) -> Self {
        let plan = wire.plan;
        let polls_memory = plan.mapping.eager == Eager::Write && (plan.direct || !plan.software);
        Self {
            wire,
            channel,
            peers: (0..plan.ranks).map(|_| Peer::default()).collect(),
            requests: Requests::default(),
            transfers: Slab::new(),
            spare: Spare::default(),
            posted: Posted::default(),
            unexpected: Unexpected::default(),
            matched: Slab::new(),
            handlers: (0..=u8::MAX).map(|_| None).collect(),
            waiters: Waiters::default(),
            line_limit: LINE_PAYLOAD.min(plan.mapping.eager_limit),
            receives: 0,
            inflows: 0,
            buffered: 0,
            unexpected_bytes: 0,
            throttling: Vec::new(),
            watched: Vec::new(),
            rounds: 0,
            polls_memory,
            answered_at: Instant::now(),
        }
    }

    /// This rank.
    #[inline]
    pub fn rank(&self) -> WorldRank {
        self.wire.rank
    }

    /// The counters, for the layers above to add to.
    #[inline]
    pub fn counters_mut(&mut self) -> &mut Counters {
        &mut self.wire.counters
    }

    /// Stops the engine and lets go of every buffer. Every wait from now on gives the first error.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.wire.fail(error);
        self.wire.shut_down();
        self.transfers.clear();
        self.matched.clear();
        (self.posted, self.unexpected) = Default::default();
        self.peers.iter_mut().for_each(|peer| {
            (peer.backlog, peer.streams, peer.inflow, peer.active) = Default::default();
        });
    }

    /// Fails if the engine has.
    #[inline]
    pub(super) fn check(&mut self) -> super::Result<()> {
        let Some(error) = self.wire.failure.clone() else {
            return Ok(());
        };
        self.fail(error.clone());
        Err(error)
    }

    /// Whether the next round would do nothing but look at the rings, and no receive or message waits.
    #[inline(always)]
    pub(super) fn may_skip_round(&self) -> bool {
        let wire = &self.wire;
        let waiting = self.receives
            | self.inflows
            | self.transfers.len()
            | wire.awaited
            | wire.busy.len()
            | wire.finished.len()
            | wire.arrivals.len();
        waiting == 0
            && self.polls_memory
            && self.unexpected.is_empty()
            && !self.requests.has_followers()
            && wire.failure.is_none()
            && !self.rounds.wrapping_add(1).is_multiple_of(ROUNDS_PER_POLL)
    }

    /// Does what can be done without waiting.
    #[inline(never)]
    pub(super) fn progress(&mut self, round: Round) {
        if self.wire.failure.is_some() {
            return;
        }
        self.rounds = self.rounds.wrapping_add(1);
        let is_quiet = self.polls_memory
            && round == Round::Spinning
            && self.wire.awaited == 0
            && self.transfers.is_empty();
        if !is_quiet || self.rounds.is_multiple_of(ROUNDS_PER_POLL) {
            self.wire.reap();
            if self.rounds.is_multiple_of(ROUNDS_PER_TENDING) {
                self.tend(Instant::now());
            }
        }
        // A look beyond the last packet that anyone waits for costs a cache miss. But a completion
        // may be a nudge, which stands for every packet before it.
        let may_stop_early = round == Round::Spinning && self.wire.arrivals.is_empty();
        if let Channel::Write(_) = self.channel {
            self.take_packets(may_stop_early, Channel::rings);
        } else {
            self.take_other_packets(may_stop_early);
        }
        if !self.wire.busy.is_empty()
            || !self.wire.finished.is_empty()
            || self.requests.has_followers()
        {
            self.follow_up(round);
        }
    }

    /// Handles the packets that have come. Rings have a copy of this loop to themselves, in which a packet
    /// stays in registers.
    #[inline(always)]
    fn take_packets<C: Carrier>(
        &mut self,
        may_stop_early: bool,
        carrier: impl Fn(&mut Channel) -> &mut C,
    ) {
        for _ in 0..PACKETS_PER_ROUND {
            let Some(packet) = carrier(&mut self.channel).next(&mut self.wire) else {
                break;
            };
            // SAFETY: it is released only afterwards.
            unsafe { self.handle(&packet) };
            carrier(&mut self.channel).release(&mut self.wire, &packet);
            if (may_stop_early && self.receives + self.inflows == 0) || self.wire.failure.is_some()
            {
                break;
            }
        }
    }

    #[inline(never)]
    fn take_other_packets(&mut self, may_stop_early: bool) {
        self.take_packets(may_stop_early, |channel| channel);
    }

    /// The part of a round that needs nothing from the device.
    #[inline(never)]
    pub(super) fn follow_up(&mut self, round: Round) {
        while let Some(token) = self.wire.finished.pop_front() {
            match token {
                Token::Send(request) => self.complete(request),
                Token::Transfer(id) => self.on_moved(id),
                Token::Ticket => {}
            }
        }
        let mut index = 0;
        while index < self.wire.busy.len() && self.wire.failure.is_none() {
            if self.serve(WorldRank(self.wire.busy[index] as u32)) {
                index += 1;
            } else {
                self.wire.unlist(index);
            }
        }
        if self.wire.failure.is_none() {
            self.run_followers(round == Round::Background);
        }
    }

    /// Moves on whatever is queued for a peer, and says whether anything is left.
    fn serve(&mut self, peer: WorldRank) -> bool {
        let link = peer.index();
        let can_run_more = self.run_active(peer);
        self.send_backlog(peer);
        self.send_segments(peer);
        if self.wire.deferred(link) > 0 {
            self.wire.connect(link, &mut self.channel);
            self.wire.resume(link);
        }
        let has_reported = self.channel.report(&mut self.wire, link);
        can_run_more
            || !has_reported
            || self.peers[link].is_blocked()
            || self.wire.deferred(link) > 0
    }

    /// Does what falls due with time.
    #[inline(never)]
    pub(super) fn tend(&mut self, now: Instant) {
        if self.wire.connections.under_way > 0
            || now.duration_since(self.answered_at) >= ANSWER_EVERY
        {
            self.answered_at = now;
            self.wire.answer(&mut self.channel);
        }
        self.channel.tend(&mut self.wire, now);
        self.nudge(Some(now));
    }

    /// Notes that `peer` may have to be nudged.
    #[inline]
    pub(super) fn watch(&mut self, peer: WorldRank) {
        let state = &mut self.peers[peer.index()];
        state.late_since = None;
        if self.wire.plan.mapping.progress == Progress::Hybrid
            && !std::mem::replace(&mut state.watched, true)
        {
            self.watched.push(peer);
            self.wire.chores = true;
        }
    }

    /// Wakes the progress thread of each peer that has kept this rank waiting for a while; with no
    /// `now`, of each that keeps it waiting at all.
    pub(super) fn nudge(&mut self, now: Option<Instant>) {
        let patience = self.waiters.patience;
        self.watched.retain(|peer| {
            let state = &mut self.peers[peer.index()];
            state.watched = state.is_awaited() && {
                let is_early = now.is_some_and(|now| {
                    now.duration_since(*state.late_since.get_or_insert(now)) < patience
                });
                is_early || !self.channel.nudge(&mut self.wire, peer.index())
            };
            state.watched
        });
    }

    /// Spares `peer` a nudge, when the answer to its last message will be long in coming.
    pub(crate) fn reassure(&mut self, peer: WorldRank) {
        if self.wire.plan.mapping.progress == Progress::Hybrid {
            self.send_copy(peer, Header::new(Kind::NOTE, 0), &[], &[]);
        }
    }

    /// Whether something that this rank has sent has yet to leave it safely.
    pub(super) fn is_sending(&self) -> bool {
        self.wire.awaited > 0
            || self.peers.iter().any(Peer::is_blocked)
            || self.channel.has_timers()
    }

    /// Whether anything would stall if the application called no more. What has been posted is the
    /// device's to finish.
    pub(super) fn has_background_work(&self) -> bool {
        let wire = &self.wire;
        wire.busy.len() + wire.finished.len() + wire.arrivals.len() + wire.connections.under_way > 0
            || self.inflows + self.transfers.len() > 0
            || self
                .watched
                .iter()
                .any(|peer| self.peers[peer.index()].is_awaited())
            || self.channel.has_timers()
            || self.requests.has_background_work()
            || (wire.awaited > 0 && self.requests.has_callbacks())
    }
}
