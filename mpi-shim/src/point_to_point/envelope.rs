//! From a call's rank and tag to the engine's envelope, and back to a status.
#![forbid(unsafe_code)]

use crate::comm::{Channel, Comm};
use crate::engine::{self, Envelope, WorldRank};
use crate::error::{Class, Result};
use crate::types::{Rank, Status, Tag};

impl Comm {
    /// Checks a send's rank and tag. `None` stands for [`Rank::NULL`].
    #[inline(always)]
    pub(super) fn destination(&self, to: Rank, tag: Tag) -> Result<Option<Envelope>> {
        let tag = tag.for_send()?;
        match self.route(to) {
            Some(route) => Ok(Some(route.envelope(Channel::PointToPoint, tag))),
            None if to == Rank::NULL => Ok(None),
            None => Err(self.no_such_peer(Class::Rank, to)),
        }
    }

    /// Checks a receive's rank and tag. `None` stands for [`Rank::NULL`].
    #[inline(always)]
    pub(super) fn source(&self, from: Rank, tag: Tag) -> Result<Option<Envelope>> {
        let tag = tag.for_receive()?;
        let process = match self.route(from) {
            Some(route) => route.process,
            None if from == Rank::ANY => WorldRank::ANY,
            None if from == Rank::NULL => return Ok(None),
            None => return Err(self.no_such_peer(Class::Rank, from)),
        };
        Ok(Some(
            self.arrivals(process).envelope(Channel::PointToPoint, tag),
        ))
    }

    /// The status of a receive or probe that asked for `from`.
    #[inline(always)]
    pub(super) fn status_of(&self, end: engine::Outcome, from: Rank) -> Status {
        let source = match from {
            Rank::ANY => self.peers().rank_of(end.source).unwrap_or(from),
            _ => from,
        };
        Status::of_receive(end, source)
    }
}
