//! Retransmission: when the requester goes back, and when it gives up.
//!
//! Posting reads no clock. A sweep starts the timer of whatever it finds unacknowledged, and
//! progress stops it.

use std::time::{Duration, Instant};

use provider::abi::WcStatus;

use super::agenda::List;
use super::qp::{QueuePair, Way};
use super::{Network, Resources};
use crate::wire::rnr_delay;

/// The `rnr_retry` that means for ever.
const FOR_EVER: u8 = 7;
/// Shorter timeouts are taken as this, as a card applies its own least.
const LEAST_TIMEOUT: Duration = Duration::from_millis(1);

/// The longest that a request to a peer that is known to be gone takes to fail.
const MOURNING: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
enum Waiting {
    #[default]
    Nothing,
    ForAck(Instant),
    /// The peer may only be slow, so a timeout counts only once the peer has
    /// answered this probe, which followed them.
    ForProbe(u64, Instant),
    /// The peer had no receive, and the wait that it asked for has yet to start.
    ToBackOff(Duration),
    BackingOff(Instant),
    /// The peer is gone, and the oldest request fails then.
    ToGiveUp(Instant),
}

#[derive(Default)]
pub struct Timer {
    waiting: Waiting,
    retries: u8,
    rnr_retries: u8,
    /// It has gone back already, so more signs of the same loss are no news.
    recovering: bool,
}

impl Timer {
    #[inline]
    pub fn restart(&mut self) {
        *self = Self::default();
    }
}

impl QueuePair {
    /// Whether the requester must stay silent because the peer had no receive.
    #[inline]
    pub fn is_backing_off(&mut self, net: &impl Network) -> bool {
        let waiting = &mut self.requester.timer.waiting;
        if let Waiting::ToBackOff(delay) = *waiting {
            *waiting = Waiting::BackingOff(net.now() + delay);
        }
        matches!(waiting, Waiting::BackingOff(_))
    }

    pub fn back_off(&mut self, code: u8, shared: &mut Resources) {
        let timer = &mut self.requester.timer;
        if matches!(
            timer.waiting,
            Waiting::ToBackOff(_) | Waiting::BackingOff(_)
        ) {
            return;
        } else if self.attr.rnr_retry != FOR_EVER {
            if timer.rnr_retries >= self.attr.rnr_retry {
                let tries = timer.rnr_retries + 1;
                return self.fail_oldest(
                    WcStatus::RNR_RETRY_EXC_ERR,
                    format_args!("the peer had no receive posted, in {tries} tries"),
                    shared,
                );
            }
            timer.rnr_retries += 1;
        }
        (timer.waiting, timer.retries) = (Waiting::ToBackOff(rnr_delay(code)), 0);
        self.go_back(shared);
    }

    /// A response shows that a packet was lost.
    pub fn recover(&mut self, shared: &mut Resources) {
        if !self.requester.timer.recovering {
            self.retry(shared);
        }
    }

    fn retry(&mut self, shared: &mut Resources) {
        let timer = &mut self.requester.timer;
        if timer.retries >= self.attr.retry_cnt {
            let (tries, peer) = (timer.retries + 1, self.peer_qp());
            let cause = format_args!(
                "{peer} did not answer, in {tries} tries: it must exist, be in RTR or RTS, be connected \
                 to this queue pair, and have an rq_psn equal to this one's sq_psn"
            );
            return self.fail_oldest(WcStatus::RETRY_EXC_ERR, cause, shared);
        }
        timer.retries += 1;
        timer.waiting = Waiting::Nothing;
        self.go_back(shared);
    }

    fn go_back(&mut self, shared: &mut Resources) {
        let requester = &mut self.requester;
        (requester.cursor, requester.current, requester.hurried) =
            (requester.acknowledged, 0, requester.acknowledged);
        requester.timer.recovering = true;
        self.schedule(List::Ready, shared);
        self.schedule(List::Timed, shared);
    }

    /// 4.096 µs doubled `timeout` times; zero means never.
    fn timeout(&self) -> Option<Duration> {
        (self.attr.timeout > 0)
            .then(|| Duration::from_nanos(4096 << self.attr.timeout).max(LEAST_TIMEOUT))
    }

    /// Fails what waits for a peer that is gone, but not at once. A card would retry first, and
    /// programs that end with requests in flight count on finishing before it gives up.
    fn check_loss(&mut self, now: Instant, shared: &mut Resources) -> Option<Instant> {
        self.send_queue.requests.front()?;
        let retries = self.timeout().map_or(MOURNING, |timeout| {
            timeout * (u32::from(self.attr.retry_cnt) + 1)
        });
        let until = match self.requester.timer.waiting {
            Waiting::ToGiveUp(until) => until,
            _ => now + retries.min(MOURNING),
        };
        if now >= until {
            self.fail_for_lost_peer(shared);
            return None;
        }
        self.requester.timer.waiting = Waiting::ToGiveUp(until);
        Some(until)
    }

    /// Acts on an expired timer. Returns when to look again, if ever.
    pub fn check_timer(
        &mut self,
        now: Instant,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Option<Instant> {
        if let Way::Lost = self.way {
            return self.check_loss(now, shared);
        } else if self.requester.acknowledged == self.requester.sent {
            return None;
        }
        let path = self.path(net)?;

        let next = self.timeout().map(|timeout| now + timeout);
        let waiting = match self.requester.timer.waiting {
            Waiting::ForAck(until) | Waiting::ForProbe(_, until) | Waiting::BackingOff(until)
                if now < until =>
            {
                return Some(until);
            }
            Waiting::ToBackOff(delay) => Waiting::BackingOff(now + delay),
            Waiting::Nothing | Waiting::ToGiveUp(_) => {
                next.map_or(Waiting::Nothing, Waiting::ForAck)
            }
            Waiting::BackingOff(_) => {
                self.schedule(List::Ready, shared);
                next.map_or(Waiting::Nothing, Waiting::ForAck)
            }
            Waiting::ForAck(_) if path.has_probes => {
                Waiting::ForProbe(net.probe(path.route), next?)
            }
            Waiting::ForProbe(probe, _) if net.answered(path.route) < probe => {
                Waiting::ForProbe(probe, next?)
            }
            Waiting::ForAck(_) | Waiting::ForProbe(..) => {
                self.retry(shared);
                next.map_or(Waiting::Nothing, Waiting::ForAck)
            }
        };
        self.requester.timer.waiting = waiting;
        match waiting {
            Waiting::ForAck(until) | Waiting::ForProbe(_, until) | Waiting::BackingOff(until) => {
                Some(until)
            }
            Waiting::Nothing | Waiting::ToBackOff(_) | Waiting::ToGiveUp(_) => None,
        }
    }
}
