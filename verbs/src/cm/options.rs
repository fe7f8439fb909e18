//! What one side offers the other.

use std::time::Duration;

use provider::cm::ConnParam;

use crate::Result;
use crate::error::Call;
use crate::qp::QpCore;

/// How to connect or accept.
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    private_data: Vec<u8>,
    reads: Option<u8>,
    retry_count: u8,
    rnr_retry: u8,
    pub(super) ack_timeout: Option<u8>,
    pub(super) type_of_service: Option<u8>,
    pub(super) timeout: Duration,
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self {
            private_data: Vec::new(),
            reads: None,
            retry_count: 7,
            rnr_retry: 7,
            ack_timeout: None,
            type_of_service: None,
            timeout: Duration::from_secs(60),
        }
    }

    /// Bytes for the peer's program, which a device may pad with zeros: at most
    /// [`MAX_CONNECT_DATA`](super::MAX_CONNECT_DATA) or [`MAX_ACCEPT_DATA`](super::MAX_ACCEPT_DATA).
    pub fn private_data(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.private_data = bytes.as_ref().into();
        self
    }

    setters! {
        /// How many READs and atomics may be under way in each direction; by default up to 16.
        reads: u8,
        /// How often a packet is resent, up to the default of 7. The connecting side decides.
        retry_count: u8,
        /// How often the peer retries a SEND that finds no receive: by default 7, which is for ever,
        /// and else that many times, 655 ms apart.
        rnr_retry: u8,
        /// As [`PathOptions::timeout`](crate::PathOptions::timeout); by default the route decides.
        ack_timeout: u8,
        /// The IP type of service; by default `FARSIDE_TRAFFIC_CLASS`. The connecting side decides.
        type_of_service: u8,
        /// How long a lookup, or a blocking connect or accept, may take; 60 s by default.
        timeout: Duration,
    }

    /// The offer for `qp`, in a message with room for `room` bytes of private data.
    pub(super) fn offer(&self, call: Call, qp: &QpCore, room: usize) -> Result<ConnParam> {
        check_private_data(call, &self.private_data, room)?;
        qp.check_unused(call)?;
        let reads = self.reads.unwrap_or(qp.pd.device().default_reads());
        Ok(ConnParam {
            private_data: self.private_data.clone(),
            responder_resources: reads,
            initiator_depth: reads,
            retry_count: self.retry_count,
            rnr_retry_count: self.rnr_retry,
            srq: qp.srq.is_some(),
            qp_num: qp.number.0,
        })
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::new()
    }
}

pub(super) fn check_private_data(call: Call, bytes: &[u8], room: usize) -> Result<()> {
    let len = bytes.len().try_into().unwrap_or(u32::MAX);
    call.at_most("bytes of private data", len, room as i32)
}
