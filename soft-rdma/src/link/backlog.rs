//! Keeps the datagrams for a peer that takes none, so that it holds up no queue pair's sends to others.
//!
//! A card would put them in the receives of a stopped process, so they are delivered when it goes on.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Fabric;
use crate::limits::MAX_QUEUE_DEPTH;
use crate::memory::Span;
use crate::transport::{Network, Refusal, Route};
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

impl Fabric {
    /// As [`Network::send_datagram`].
    pub(super) fn send_or_keep(
        &mut self,
        route: Route,
        header: &Header,
        payload: &[Span<'_>],
    ) -> Result<(), Refusal> {
        let is_next = self.backlog(route)?.datagrams.is_empty();
        match is_next.then(|| self.send(route, header, payload)) {
            None | Some(Err(Refusal::Full)) => {}
            Some(outcome) => {
                self.backlog(route)?.full_since = None;
                return outcome;
            }
        }
        let backlog = self.backlog(route)?;
        if backlog
            .full_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            < STALLED_AFTER
        {
            return Err(Refusal::Full);
        } else if backlog.datagrams.len() == CAPACITY {
            log::info!(
                "a datagram to {} is dropped: {CAPACITY} wait for its process",
                header.dest
            );
            return Ok(());
        }
        let mut bytes = Vec::with_capacity(header.len as usize);
        payload
            .iter()
            .try_for_each(|piece| piece.append_to(&mut bytes))
            .map_err(|_| Refusal::Fault)?;
        backlog.datagrams.push_back((*header, bytes));
        if backlog.datagrams.len() == 1 {
            self.backlogged.push(route);
        }
        Ok(())
    }

    fn backlog(&mut self, route: Route) -> Result<&mut Backlog, Refusal> {
        let peer = self.peers.get_mut(route.0 as usize).ok_or(Refusal::Full)?;
        Ok(&mut peer.backlog)
    }

    #[inline]
    pub fn has_backlog(&self) -> bool {
        !self.backlogged.is_empty()
    }

    /// Sends the kept datagrams that their links have room for.
    #[cold]
    pub fn send_backlog(&mut self) {
        let mut routes = std::mem::take(&mut self.backlogged);
        routes.retain(|&route| {
            let mut backlog = std::mem::take(&mut self.peers[route.0 as usize].backlog);
            while let Some((header, bytes)) = backlog.datagrams.front()
                && self.send(route, header, &[bytes[..].into()]).is_ok()
            {
                backlog.datagrams.pop_front();
                backlog.full_since = None;
            }
            let has_more = !backlog.datagrams.is_empty();
            if has_more {
                self.peers[route.0 as usize].backlog = backlog;
            }
            has_more
        });
        self.backlogged = routes;
    }
}
