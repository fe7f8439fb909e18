//! A card's costs in seconds, for a request of a given size.

use cards::{Card, Costs, Verb};

use crate::results::Error;

/// Between two ranks of one host, as measured on `soft0`'s shared memory. The copies are in the record.
const WITHIN_HOST: Cost = Cost {
    latency: 0.15e-6,
    ..Cost::FREE
};

/// A change of a card, to see what it would do to a job.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Change {
    /// Seconds added each way.
    pub latency: f64,
    /// A factor.
    pub bandwidth: f64,
}

impl Change {
    pub const NONE: Self = Self {
        latency: 0.0,
        bandwidth: 1.0,
    };
}

/// What some work requests that follow one another cost. `cards::Range` explains the terms.
#[derive(Clone, Copy, Debug)]
pub struct Cost {
    /// The part of the latency that does not grow with the bytes, and the part that does.
    pub latency: f64,
    pub travel: f64,
    /// The same of the poster's overhead.
    pub overhead: f64,
    pub copying: f64,
    /// The same of the peer's.
    pub peer_overhead: f64,
    pub peer_copying: f64,
    /// The same of the gap. The second keeps the host's port busy, and not only the queue pair.
    pub gap: f64,
    pub wire: f64,
}

impl Cost {
    const FREE: Self = Self {
        latency: 0.0,
        travel: 0.0,
        overhead: 0.0,
        copying: 0.0,
        peer_overhead: 0.0,
        peer_copying: 0.0,
        gap: 0.0,
        wire: 0.0,
    };

    /// The cost within a burst. A stream goes at the pace of its gap, so where that is less than the
    /// overheads of a lone request, the device must share those among many.
    pub fn in_burst(self) -> Self {
        let share = |overhead: f64| ((self.gap + self.wire) / overhead).min(1.0);
        let own = share(self.overhead + self.copying);
        let peer = share(self.peer_overhead + self.peer_copying);
        Self {
            overhead: self.overhead * own,
            copying: self.copying * own,
            peer_overhead: self.peer_overhead * peer,
            peer_copying: self.peer_copying * peer,
            ..self
        }
    }
}

/// What a job is replayed on.
pub struct Fabric {
    /// `None` if every rank keeps to its recorded times. Nothing then costs anything.
    costs: Option<Costs>,
    change: Change,
    pub needs_peer_cpu: bool,
    /// Whether a WRITE completes once it has left.
    pub writes_complete_early: bool,
    pub connection: f64,
    pub poll: f64,
    pub wakeup: f64,
    pub service: f64,
    pub takeover: f64,
}

impl Fabric {
    pub fn as_recorded() -> Self {
        Self {
            costs: None,
            change: Change::NONE,
            needs_peer_cpu: false,
            writes_complete_early: false,
            connection: 0.0,
            poll: 0.0,
            wakeup: 0.0,
            service: 0.0,
            takeover: 0.0,
        }
    }

    pub fn of(card: &Card, change: Change) -> Result<Self, Error> {
        let costs = card.costs.clone().ok_or(Error::NoCosts)?;
        Ok(Self {
            change,
            needs_peer_cpu: card.features.needs_peer_cpu,
            writes_complete_early: card.fabric == cards::Fabric::Iwarp,
            connection: costs.connection_us / 1e6,
            poll: costs.poll_us / 1e6,
            wakeup: costs.wakeup_us / 1e6,
            service: costs.service_us / 1e6,
            takeover: costs.takeover_us / 1e6,
            costs: Some(costs),
        })
    }

    pub fn is_as_recorded(&self) -> bool {
        self.costs.is_none()
    }

    /// The time to register `len` bytes, and to deregister them later.
    pub fn registration(&self, len: u64) -> f64 {
        self.costs.as_ref().map_or(0.0, |costs| {
            costs.registration_us / 1e6 + costs.registration_ns_per_byte / 1e9 * len as f64
        })
    }

    /// The cost of `len` bytes in so many `requests`.
    pub fn cost(
        &self,
        verb: Verb,
        uses_card: bool,
        len: u64,
        requests: u64,
    ) -> Result<Cost, Error> {
        let costs = match &self.costs {
            None => return Ok(Cost::FREE),
            Some(_) if !uses_card => return Ok(WITHIN_HOST),
            Some(costs) => costs,
        };
        let trips = match verb {
            Verb::Send | Verb::Write | Verb::Datagram => 1.0,
            Verb::Read | Verb::Atomic => 2.0,
        };
        let each = len / requests.max(1);
        let fits = |it: &&cards::Range| it.from_bytes <= each && it.verbs.contains(&verb);
        let range = costs.range.iter().rfind(fits);
        let range = range.ok_or(Error::NoCostsOf(verb))?;
        let (per_request, per_byte) = (requests as f64 / 1e6, len as f64 / 1e9);
        let wire = range.gap_ns_per_byte * per_byte;
        let slowing = wire / self.change.bandwidth - wire;
        let later_requests = range.gap_us * (per_request - 1e-6).max(0.0);
        Ok(Cost {
            latency: range.latency_us / 1e6 + trips * self.change.latency,
            travel: (range.latency_per_byte() * per_byte + slowing).max(0.0) + later_requests,
            overhead: range.overhead_us * per_request,
            copying: range.overhead_ns_per_byte * per_byte,
            peer_overhead: range.peer_overhead_us * per_request,
            peer_copying: range.peer_overhead_ns_per_byte * per_byte,
            gap: range.gap_us * per_request,
            wire: wire + slowing,
        })
    }
}
