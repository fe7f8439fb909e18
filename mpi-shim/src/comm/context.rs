//! The spaces in which a communicator's messages are matched.
//!
//! Each rank numbers its communicators by itself, and a message carries its *receiver's* number.
//! Making a communicator therefore takes one exchange of numbers and no agreement, so it needs no
//! retries when threads make several at once.
#![forbid(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::history::{Call, History};
use crate::base::locked;
use crate::engine::{self, ContextId, Envelope, WorldRank};

/// The kinds of traffic that a communicator keeps apart.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Channel {
    PointToPoint,
    Collective,
    /// The library's own collectives.
    Library,
    /// `MPI_Comm_create_group`.
    Subgroup,
    /// The leaders' messages in `MPI_Intercomm_create`.
    Leaders,
    PersistentCollective,
    /// What matches a partitioned send with its receive.
    PartitionGreetings,
    Partitions,
}

impl Channel {
    /// Whether `envelope` is in this channel, of any communicator.
    pub(crate) fn carries(self, envelope: Envelope) -> bool {
        envelope.context.0 % CHANNELS == self as u32
    }
}

const CHANNELS: u32 = 8;
pub(super) const WORLD: u32 = 0;
pub(super) const ALONE: u32 = CHANNELS;
/// Where processes meet to make a communicator out of a group.
pub(super) const GROUPS: u32 = 2 * CHANNELS;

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
    pub(crate) fn envelope(self, channel: Channel, tag: engine::MatchTag) -> Envelope {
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

/// The numbers that a process is using. A clone is the same table.
#[derive(Clone)]
pub(crate) struct Contexts(Arc<Mutex<InUse>>);

struct InUse {
    latest: u32,
    live: FxHashMap<u32, Arc<Entry>>,
    /// Whether the process will call no more collectives.
    is_closed: bool,
}

#[derive(Default)]
struct Entry {
    history: History,
    routes: OnceLock<Arc<[RouteCell]>>,
}

impl Default for Contexts {
    fn default() -> Self {
        let live = [WORLD, ALONE, GROUPS].map(|context| (context, Arc::default()));
        Self(Arc::new(Mutex::new(InUse {
            latest: GROUPS,
            live: live.into_iter().collect(),
            is_closed: false,
        })))
    }
}

impl Contexts {
    /// An unused number. Numbers go round, so that a message left over from a freed communicator
    /// cannot meet a new one until 2²⁹ more have been made.
    pub(super) fn lease(&self) -> Lease {
        let mut in_use = locked(&self.0);
        let context = loop {
            in_use.latest = in_use.latest.wrapping_add(CHANNELS);
            if !in_use.live.contains_key(&in_use.latest) {
                break in_use.latest;
            }
        };
        Lease {
            context,
            entry: Arc::clone(in_use.live.entry(context).or_default()),
            contexts: Some(self.clone()),
        }
    }

    /// [`WORLD`] or [`ALONE`], which are never given back.
    pub(super) fn predefined(&self, context: u32) -> Lease {
        Lease {
            context,
            entry: Arc::clone(&locked(&self.0).live[&context]),
            contexts: None,
        }
    }

    /// Notes whether this process will call no more collectives.
    pub(crate) fn set_closed(&self, is_closed: bool) {
        locked(&self.0).is_closed = is_closed;
    }

    /// The number, routes and calls of each communicator that is in a collective.
    pub(crate) fn running(&self) -> Vec<(u32, Arc<[RouteCell]>, Vec<Call>)> {
        let describe = |(&context, entry): (&u32, &Arc<Entry>)| {
            let calls = Some(entry.history.running()).filter(|calls| !calls.is_empty())?;
            Some((context, Arc::clone(entry.routes.get()?), calls))
        };
        locked(&self.0).live.iter().filter_map(describe).collect()
    }

    /// As [`History::has_passed`], for the communicator that has or had the number `context`.
    pub(crate) fn has_passed(&self, context: u32, waiter: Call) -> bool {
        let in_use = locked(&self.0);
        in_use.live.get(&context).is_none_or(|entry| {
            let history = &entry.history;
            history.has_passed(waiter) || (in_use.is_closed && history.running().is_empty())
        })
    }
}

/// A number, held until this is dropped.
pub(crate) struct Lease {
    pub(super) context: u32,
    entry: Arc<Entry>,
    contexts: Option<Contexts>,
}

impl Lease {
    /// The number of another lease, with a history that no peer can ask about.
    pub(super) fn borrowing(context: u32) -> Self {
        Self {
            context,
            entry: Arc::default(),
            contexts: None,
        }
    }

    /// Tells the table whose number it is.
    pub(super) fn assign(&self, routes: &Arc<[RouteCell]>) {
        self.entry.routes.get_or_init(|| Arc::clone(routes));
    }

    #[inline]
    pub(crate) fn history(&self) -> &History {
        &self.entry.history
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(contexts) = &self.contexts {
            locked(&contexts.0).live.remove(&self.context);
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
            (GROUPS + CHANNELS, freed)
        );
    }
}
