//! A stream of packets to every peer, which connects on first use.

use std::os::fd::RawFd;
use std::sync::atomic::{Ordering, fence};
use std::time::{Duration, Instant};

use super::lanes::Lanes;
use crate::base::{Lent, Result, WorldRank};
use crate::mapping::packet::{Header, Packet};
use crate::mapping::plan::{Plan, Scheme};
use crate::path::{Connector, Health, LinkId, OneSided, Paths};

/// How often a rank that polls asks for callers. On a card each asking is a system call.
const ANSWER_EVERY: Duration = Duration::from_micros(100);

pub struct Channel {
    /// First, so that the devices stop before anything else goes.
    pub paths: Paths,
    connector: Connector,
    health: Health,
    lanes: Lanes,
    answered_at: Instant,
}

impl Channel {
    /// Opens this rank to its peers, and publishes where it is.
    pub fn new(mut paths: Paths, plan: &Plan) -> Result<Self> {
        let connector = match plan.connects() {
            true => Connector::listen(&mut paths, plan.mapping.progress)?,
            false => Connector::default(),
        };
        let lanes = Lanes::new(&mut paths, plan.schemes)?;
        paths.activity.failure.clone().map_or(Ok(()), Err)?;
        paths.directory.publish(paths.hosts.rank)?;
        Ok(Self {
            health: Health::new(&paths),
            paths,
            connector,
            lanes,
            answered_at: Instant::now(),
        })
    }

    /// How messages travel to `peer`.
    #[inline]
    pub fn scheme(&self, peer: WorldRank) -> &Scheme {
        &self.lanes.schemes[self.paths.locality(peer)]
    }

    /// Posts a copy of a prefix and a body that fit in a packet, or says that there is no room now.
    #[inline(always)]
    pub fn post(&mut self, peer: WorldRank, header: Header, payload: [Lent<'_>; 2]) -> bool {
        self.lanes.post(&mut self.paths, peer, header, payload)
    }

    /// The next packet from any peer, which must be released before another is asked for. A caller
    /// with nothing else to do may ask for several `looks` at memory.
    #[inline(always)]
    pub fn next(&mut self, looks: usize) -> Option<Packet> {
        self.lanes.next(&mut self.paths, looks)
    }

    /// Gives back the last packet's space.
    #[inline(always)]
    pub fn release(&mut self, packet: &Packet) {
        self.lanes.release(&mut self.paths, packet);
    }

    /// Sends the word of freed space that is due, and says whether none is left to send.
    pub fn report(&mut self, peer: WorldRank) -> bool {
        self.lanes.report(&mut self.paths, peer)
    }

    /// Wakes the peer's progress thread, and says whether that is taken care of.
    pub fn nudge(&mut self, peer: WorldRank) -> bool {
        self.lanes.nudge(&mut self.paths, peer)
    }

    /// Starts the connection that packets for `peer` need, if they need one and there is none.
    pub fn connect(&mut self, peer: WorldRank) {
        if self.lanes.is_connected_kind(peer) {
            self.connector
                .connect(&mut self.paths, peer.into(), &mut self.lanes);
        }
    }

    /// Moves on the RDMA operations that wait on `link`, and says whether none is left.
    pub fn resume(&mut self, link: LinkId) -> bool {
        if self.paths.waiting(link) > 0 {
            self.connector
                .connect(&mut self.paths, link, &mut self.lanes);
            OneSided::on(&mut self.paths, link).resume();
        }
        self.paths.waiting(link) == 0
    }

    /// Takes the connections as far as they go, and the devices' asynchronous events.
    pub fn answer(&mut self) {
        let now = Instant::now();
        self.health.poll(&mut self.paths, now);
        self.connector.poll(&mut self.paths, now, &mut self.lanes);
    }

    /// Does what falls due with time.
    pub fn run_timers(&mut self, now: Instant) {
        if self.connector.under_way > 0 || now.duration_since(self.answered_at) >= ANSWER_EVERY {
            self.answered_at = now;
            self.connector.poll(&mut self.paths, now, &mut self.lanes);
        }
        self.health.run_timers(&mut self.paths, now);
        self.lanes.run_timers(&mut self.paths, now);
    }

    /// Whether a packet waits to be acknowledged, or for its acknowledgement.
    pub fn has_timers(&self) -> bool {
        self.lanes.has_timers()
    }

    /// Whether a connection is being made, or a port or the job's end is awaited.
    pub fn is_connecting(&self) -> bool {
        self.connector.under_way > 0 || self.health.has_outage(&self.paths)
    }

    /// Sees to it that the next packet raises a completion event. A WRITE that crosses this raises
    /// none, so where there [are rings](Self::has_rings) a sleeper must look again now and then.
    pub fn before_sleep(&mut self) {
        self.lanes.before_sleep(&mut self.paths);
        // The requests for a wake are out before the rings are looked at again.
        fence(Ordering::SeqCst);
    }

    pub fn has_rings(&self) -> bool {
        self.lanes.has_rings()
    }

    /// These are readable when there is something to [answer](Self::answer).
    pub fn connection_descriptors(&self) -> impl Iterator<Item = RawFd> {
        self.connector
            .descriptors()
            .chain(self.health.descriptors())
    }

    pub fn stop(&mut self) {
        self.connector.hang_up();
        self.paths.stop();
    }
}
