//! What a card's operations cost, in the terms of the LogGP model. A model does not slow `soft0`
//! down to these figures; they are for predicting.

use serde::{Deserialize, Serialize};

/// The `[costs]` of a card file.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Costs {
    /// Registering and deregistering a region, apart from its length.
    pub registration_us: f64,
    /// What each of its bytes adds.
    pub registration_ns_per_byte: f64,
    /// What MPI's first message between two ranks takes beyond a later one: connecting, and making
    /// the connection's buffers.
    #[serde(default)]
    pub connection_us: f64,
    /// A poll of an empty completion queue.
    #[serde(default)]
    pub poll_us: f64,
    /// What a message's latency grows by if its receiver sleeps on a completion event, and does not poll.
    #[serde(default)]
    pub wakeup_us: f64,
    /// Only where the peer's processor serves one-sided requests: what a READ's latency grows by if
    /// its target has been computing for long, and does not poll.
    #[serde(default)]
    pub service_us: f64,
    /// There too: how long after the last of many polls the target's device begins to serve them by itself.
    #[serde(default)]
    pub takeover_us: f64,
    /// Which of the figures above are neither measured nor published.
    #[serde(default)]
    pub assumed: Vec<String>,
    /// The costs of requests. A verb's ranges start at 0 bytes, in rising order.
    #[serde(default)]
    pub range: Vec<Range>,
}

/// The costs of some verbs, from one size of message up to that of their next range. Each cost is
/// a fixed part, plus a part for every byte of the whole message.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// The verbs.
    pub verbs: Vec<Verb>,
    /// The smallest message.
    #[serde(default)]
    pub from_bytes: u64,
    /// From the start of the post until a program that polls has the data, both overheads included:
    /// half of a ping-pong for a SEND or WRITE, and there and back for a READ or atomic.
    pub latency_us: f64,
    /// What each byte adds to that; by default `gap_ns_per_byte`.
    pub latency_ns_per_byte: Option<f64>,
    /// The time that the poster's processor spends on the post and its completion.
    pub overhead_us: f64,
    /// What each byte adds to that.
    #[serde(default)]
    pub overhead_ns_per_byte: f64,
    /// The time that the peer's processor spends in the polls that take the message in, or that serve
    /// the READ or atomic.
    #[serde(default)]
    pub peer_overhead_us: f64,
    /// What each byte adds to that.
    #[serde(default)]
    pub peer_overhead_ns_per_byte: f64,
    /// The time between two requests of a long stream on one queue pair.
    pub gap_us: f64,
    /// What each byte adds to that: the inverse of the bandwidth.
    pub gap_ns_per_byte: f64,
    /// Which of the figures above are neither measured nor published.
    #[serde(default)]
    pub assumed: Vec<String>,
}

/// A kind of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verb {
    /// A SEND on a reliable connection.
    Send,
    /// An RDMA WRITE.
    Write,
    /// An RDMA READ.
    Read,
    /// A fetch-and-add or compare-and-swap.
    Atomic,
    /// A SEND on a UD queue pair.
    Datagram,
}

impl Costs {
    /// The name and value of each figure outside the ranges.
    pub fn figures(&self) -> Vec<(&'static str, f64)> {
        vec![
            ("registration_us", self.registration_us),
            ("registration_ns_per_byte", self.registration_ns_per_byte),
            ("connection_us", self.connection_us),
            ("poll_us", self.poll_us),
            ("wakeup_us", self.wakeup_us),
            ("service_us", self.service_us),
            ("takeover_us", self.takeover_us),
        ]
    }
}

impl Range {
    /// What each byte adds to the latency, in nanoseconds.
    pub fn latency_per_byte(&self) -> f64 {
        self.latency_ns_per_byte.unwrap_or(self.gap_ns_per_byte)
    }

    /// The name and value of each figure.
    pub fn figures(&self) -> Vec<(&'static str, f64)> {
        vec![
            ("latency_us", self.latency_us),
            ("latency_ns_per_byte", self.latency_per_byte()),
            ("overhead_us", self.overhead_us),
            ("overhead_ns_per_byte", self.overhead_ns_per_byte),
            ("peer_overhead_us", self.peer_overhead_us),
            ("peer_overhead_ns_per_byte", self.peer_overhead_ns_per_byte),
            ("gap_us", self.gap_us),
            ("gap_ns_per_byte", self.gap_ns_per_byte),
        ]
    }
}
