//! The spaces in which a communicator's messages are matched.
//!
//! Each rank numbers its communicators by itself, and a message carries its *receiver's* number.
//! Making a communicator therefore takes one exchange of numbers and no agreement, so it needs no
//! retries when threads make several at once.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashSet;

use crate::engine::{self, ContextId, Envelope, WorldRank};
use crate::process::locked;

/// The kinds of traffic that a communicator keeps apart.
#[derive(Clone, Copy)]
pub(crate) enum Channel {
    PointToPoint,
    Collective,
    /// `MPI_Comm_create_group`.
    Subgroup,
    /// The leaders' messages in `MPI_Intercomm_create`.
    Leaders,
}

const CHANNELS: u32 = 4;
pub(super) const WORLD: u32 = 0;
pub(super) const ALONE: u32 = CHANNELS;

/// How to reach one member of one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Route {
    pub process: WorldRank,
    /// The member's number for the communicator's first channel.
    pub context: u32,
}

impl Route {
    #[inline]
    pub(crate) fn envelope(self, channel: Channel, tag: engine::Tag) -> Envelope {
        let context = ContextId(self.context | channel as u32);
        Envelope {
            peer: self.process,
            context,
            tag,
        }
    }
}

/// A [`Route`] that `MPI_Comm_idup` can fill in after its communicator has been handed out.
#[repr(transparent)]
pub(crate) struct RouteCell(AtomicU64);

impl RouteCell {
    pub(super) fn new(route: Route) -> Self {
        Self(AtomicU64::new(bytemuck::cast(route)))
    }

    #[inline]
    pub(crate) fn get(&self) -> Route {
        // Whatever completed the request that filled the cell also ordered this load.
        bytemuck::cast(self.0.load(Relaxed))
    }
}

/// The numbers that a process is using.
#[derive(Default)]
pub(crate) struct Contexts(Arc<Mutex<InUse>>);

#[derive(Default)]
struct InUse {
    latest: u32,
    live: FxHashSet<u32>,
}

impl Contexts {
    /// An unused number. Numbers go round, so that a message left over from a freed communicator
    /// cannot meet a new one until 2³⁰ more have been made.
    pub(super) fn lease(&self) -> Lease {
        let mut in_use = locked(&self.0);
        loop {
            let context = in_use.latest.wrapping_add(CHANNELS);
            in_use.latest = context;
            if context > ALONE && in_use.live.insert(context) {
                let contexts = Some(Arc::clone(&self.0));
                return Lease { context, contexts };
            }
        }
    }
}

/// A number, held until this is dropped.
pub(super) struct Lease {
    pub context: u32,
    contexts: Option<Arc<Mutex<InUse>>>,
}

impl Lease {
    pub(super) fn predefined(context: u32) -> Self {
        Self {
            context,
            contexts: None,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(contexts) = &self.contexts {
            locked(contexts).live.remove(&self.context);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_that_go_round_pass_over_those_in_use() {
        let contexts = Contexts::default();
        let (kept, freed) = (contexts.lease(), contexts.lease().context);
        assert_eq!(contexts.lease().context, freed + CHANNELS);
        locked(&contexts.0).latest = u32::MAX - (CHANNELS - 1);
        assert_eq!(
            (kept.context, contexts.lease().context),
            (ALONE + CHANNELS, freed)
        );
    }
}
