//! What a card's operations cost, in the terms of the LogGP model. A model does not slow `soft0`
//! down to these figures; they are for predicting.

use serde::{Deserialize, Serialize};

/// The `[costs]` of a card file.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Costs {
    /// Registering and deregistering a region, apart from its length.
    pub registration_us: f64,
    /// What each of its bytes adds.
    pub registration_ns_per_byte: f64,
    /// Which of the two figures above are neither measured nor published.
    #[serde(default)]
    pub assumed: Vec<String>,
    /// The costs of requests. A verb's ranges start at 0 bytes, in rising order.
    #[serde(default)]
    pub range: Vec<Range>,
}

/// The costs of some verbs, from one size of message up to that of their next range.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Range {
    /// The verbs.
    pub verbs: Vec<Verb>,
    /// The smallest message.
    #[serde(default)]
    pub from_bytes: u64,
    /// From the post until the data is placed, apart from its length: one way for a SEND or WRITE,
    /// and there and back for a READ or atomic.
    pub latency_us: f64,
    /// The processor's time for the post and its completion.
    pub overhead_us: f64,
    /// The least time between two requests on one queue pair.
    pub gap_us: f64,
    /// What each byte adds to the latency and the gap.
    pub gap_ns_per_byte: f64,
    /// Which of the four figures above are neither measured nor published.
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
