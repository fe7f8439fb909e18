//! Keeps the datagrams for a peer that takes none, so that it holds up no queue pair's sends to others.
//!
//! A card would put them in the receives of a stopped process, so they are delivered when it goes on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::limits::MAX_QUEUE_DEPTH;
use crate::memory::Span;
use crate::transport::Refusal;
use crate::wire::Header;

/// How long a full link makes its senders wait. A peer that is only slow takes something sooner,
/// and so paces them.
const STALLED_AFTER: Duration = Duration::from_millis(100);
/// As many as a queue can have receives for. Later ones are dropped.
const CAPACITY: usize = MAX_QUEUE_DEPTH as usize;

#[derive(Default)]
pub struct Backlog {
    datagrams: VecDeque<(Header, Vec<u8>)>,
    /// When the link first refused a datagram, if it has taken none since.
    full_since: Option<Instant>,
}

impl Backlog {
    /// Whether the link has taken every datagram that it was offered.
    pub fn is_clear(&self) -> bool {
        self.full_since.is_none() && self.datagrams.is_empty()
    }

    pub fn is_empty(&self) -> bool {
        self.datagrams.is_empty()
    }

    /// Gives a datagram to `send` if its turn has come, and keeps it if the link has been full for long.
    pub fn send_or_keep(
        &mut self,
        header: &Header,
        payload: &[Span<'_>],
        send: impl FnOnce() -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        match self.datagrams.is_empty().then(send) {
            None | Some(Err(Refusal::Full)) => {}
            Some(outcome) => {
                self.full_since = None;
                return outcome;
            }
        }
        if self.full_since.get_or_insert_with(Instant::now).elapsed() < STALLED_AFTER {
            return Err(Refusal::Full);
        } else if self.datagrams.len() == CAPACITY {
            let qp = header.dest;
            log::info!("a datagram to {qp} is dropped: {CAPACITY} wait for its process");
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(header.len as usize);
        let copied = payload
            .iter()
            .try_for_each(|piece| piece.append_to(&mut bytes));
        copied.map_err(|_| Refusal::Fault)?;
        self.datagrams.push_back((*header, bytes));
        Ok(())
    }

    /// Hands over the kept datagrams for as long as `send` takes them.
    pub fn release(&mut self, mut send: impl FnMut(&Header, &[u8]) -> bool) {
        while (self
            .datagrams
            .pop_front_if(|(header, bytes)| send(header, bytes)))
        .is_some()
        {
            self.full_since = None;
        }
    }
}
