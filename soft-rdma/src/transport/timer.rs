//! The retransmission timer: when the requester goes back, and when it gives up.
//!
//! Posting reads no clock. A sweep starts the timer of whatever it finds unacknowledged, and
//! progress stops it.

use std::time::{Duration, Instant};

use provider::abi::QpAttr;

use super::network::Path;

/// The `rnr_retry` that means for ever.
const FOR_EVER: u8 = 7;
/// Shorter timeouts are taken as this, as a card applies its own least.
const LEAST_TIMEOUT: Duration = Duration::from_millis(1);
/// The longest that a request to a peer that is known to be gone takes to fail.
const LOST_PEER_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Default)]
enum Waiting {
    #[default]
    Nothing,
    ForAck(Instant),
    /// The peer may only be slow, so a timeout counts only once the peer has answered this probe.
    ForProbe(u64, Instant),
    /// The peer had no receive, and asked for this wait.
    BackingOff(Instant),
    /// The peer is gone, and the oldest request fails then.
    ToGiveUp(Instant),
}

/// What a timer that has run out asks for.
pub enum Expiry {
    Resume,
    Retransmit,
    GiveUp,
}

/// The retries have run out, after this many tries.
pub struct Exhausted(pub u8);

#[derive(Default)]
pub struct Timer {
    waiting: Waiting,
    retries: u8,
    rnr_retries: u8,
    /// The requester has gone back already, so more signs of the same loss are no news.
    pub is_recovering: bool,
}

impl Timer {
    /// Whether the requester must stay silent because the peer had no receive.
    #[inline]
    pub fn is_backing_off(&self) -> bool {
        matches!(self.waiting, Waiting::BackingOff(_))
    }

    /// Whether nothing so far suggests that a packet has gone unanswered.
    pub fn is_on_time(&self) -> bool {
        matches!(self.waiting, Waiting::Nothing | Waiting::ForAck(_))
            && (self.retries, self.rnr_retries) == (0, 0)
    }

    /// Counts a try that found no receive, and waits `until` the next.
    pub fn back_off(&mut self, until: Instant, attr: &QpAttr) -> Result<(), Exhausted> {
        if attr.rnr_retry != FOR_EVER {
            count_try(&mut self.rnr_retries, attr.rnr_retry)?;
        }
        (self.waiting, self.retries, self.is_recovering) = (Waiting::BackingOff(until), 0, true);
        Ok(())
    }

    /// Counts a try that was lost.
    pub fn retry(&mut self, attr: &QpAttr) -> Result<(), Exhausted> {
        count_try(&mut self.retries, attr.retry_cnt)?;
        (self.waiting, self.is_recovering) = (Waiting::Nothing, true);
        Ok(())
    }

    /// Starts to wait for an acknowledgement, unless it waits already. Returns when it runs out, if ever.
    pub fn start(&mut self, now: Instant, attr: &QpAttr) -> Option<Instant> {
        match self.waiting {
            Waiting::Nothing => {
                let until = now + timeout(attr)?;
                self.waiting = Waiting::ForAck(until);
                Some(until)
            }
            Waiting::ForAck(until)
            | Waiting::ForProbe(_, until)
            | Waiting::BackingOff(until)
            | Waiting::ToGiveUp(until) => Some(until),
        }
    }

    /// Looks at a timer whose packets are outstanding on `path`. [`Self::start`] must follow.
    pub fn check(&mut self, now: Instant, attr: &QpAttr, path: &Path) -> Option<Expiry> {
        if self.start(now, attr)? > now {
            return None;
        }
        let probe = match std::mem::take(&mut self.waiting) {
            Waiting::BackingOff(_) => return Some(Expiry::Resume),
            Waiting::ForAck(_) if path.has_probes => path.link.probe(),
            Waiting::ForProbe(probe, _) if path.link.answered() < probe => probe,
            _ => return Some(Expiry::Retransmit),
        };
        self.waiting = Waiting::ForProbe(probe, now + timeout(attr)?);
        None
    }

    /// As [`Self::check`] for a peer that is gone. It does not give up at once: a card would retry
    /// first, and programs that end with requests in flight count on finishing before it does.
    pub fn check_lost(&mut self, now: Instant, attr: &QpAttr) -> Option<Expiry> {
        if let Waiting::ToGiveUp(until) = self.waiting {
            return (until <= now).then_some(Expiry::GiveUp);
        }
        let retries = timeout(attr).map(|timeout| timeout * (u32::from(attr.retry_cnt) + 1));
        let wait = retries.map_or(LOST_PEER_TIMEOUT, |all| all.min(LOST_PEER_TIMEOUT));
        self.waiting = Waiting::ToGiveUp(now + wait);
        None
    }
}

fn count_try(retries: &mut u8, most: u8) -> Result<(), Exhausted> {
    if *retries >= most {
        return Err(Exhausted(*retries + 1));
    }
    *retries += 1;
    Ok(())
}

/// 4.096 µs doubled `timeout` times; zero means never.
fn timeout(attr: &QpAttr) -> Option<Duration> {
    (attr.timeout > 0).then(|| Duration::from_nanos(4096 << attr.timeout).max(LEAST_TIMEOUT))
}
