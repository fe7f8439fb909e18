//! All the mappings of a rank together: what the layer above sends through and polls.

use std::time::{Duration, Instant};

use super::eager::Channel;
use super::outbox::Outbox;
use super::rendezvous::Transfers;
use crate::base::{Activity, WorldRank};
use crate::path::{LinkId, Paths};

pub struct Transport {
    /// First, so that the devices stop before the memory that they use is freed.
    pub outbox: Outbox,
    pub transfers: Transfers,
}

impl Transport {
    pub fn new(channel: Channel, nudge_after: Option<Duration>, is_crowded: bool) -> Self {
        Self {
            outbox: Outbox::new(channel, nudge_after),
            transfers: Transfers::new(is_crowded),
        }
    }

    #[inline(always)]
    pub fn rank(&self) -> WorldRank {
        self.outbox.channel.paths.hosts.rank
    }

    #[inline(always)]
    pub fn channel(&mut self) -> &mut Channel {
        &mut self.outbox.channel
    }

    #[inline(always)]
    pub fn paths(&mut self) -> &mut Paths {
        &mut self.outbox.channel.paths
    }

    #[inline(always)]
    pub fn activity(&mut self) -> &mut Activity {
        self.outbox.activity()
    }

    /// Ends the transfers whose READs or WRITEs have completed.
    pub fn finish_transfers(&mut self) {
        while let Some(number) = self.paths().completions.next_transfer() {
            let _step = self.outbox.recorder().ending_transfer(number);
            self.transfers.on_moved(&mut self.outbox, number);
        }
    }

    /// Moves on whatever waits on `link`, and says whether nothing is left.
    pub fn resume(&mut self, link: LinkId) -> bool {
        let peer = self.paths().carried_by(link);
        peer.is_none_or(|peer| self.outbox.resume(peer)) & self.channel().resume(link)
    }

    /// Does what falls due with time.
    pub fn run_timers(&mut self, now: Instant) {
        self.channel().run_timers(now);
        self.outbox.nudge(Some(now));
    }

    /// Whether a round of progress has anything to do but take packets.
    #[inline(always)]
    pub fn has_follow_up(&self) -> bool {
        let paths = &self.outbox.channel.paths;
        paths.pending.len() | paths.completions.transfers() | self.outbox.completed.len() != 0
    }

    /// Whether something that this rank has sent has yet to leave it safely.
    pub fn is_sending(&self) -> bool {
        let channel = &self.outbox.channel;
        channel.paths.is_awaiting() || self.outbox.is_blocked() || channel.has_timers()
    }

    /// Whether anything would stall if nobody polled. What has been posted is the device's to finish.
    pub fn needs_polling(&self) -> bool {
        let channel = &self.outbox.channel;
        self.has_follow_up()
            || channel.paths.completions.has_arrivals()
            || !self.transfers.is_empty()
            || self.outbox.is_watching()
            || channel.is_connecting()
            || channel.has_timers()
    }

    /// Stops the devices and lets go of every buffer, or else aborts the process.
    pub fn stop(&mut self) {
        self.outbox.channel.stop();
        self.transfers.abandon();
        self.outbox.abandon();
    }
}
