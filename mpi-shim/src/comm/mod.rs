//! Communicators, and the process that they share: who the members are, and how each is reached.

mod attached;
mod context;
mod history;
mod process;
mod session;

use std::sync::Arc;

pub use attached::Attached;
pub(crate) use attached::Ticket;
pub(crate) use context::{Channel, Contexts, Lease, Route, RouteCell};

pub(crate) use history::{Call, History};
pub use process::Process;
pub use session::Session;

use crate::engine::{Engine, WorldRank};
use crate::error::{Class, Error, Result};
use crate::group::{Group, Likeness, SessionId, no_such_rank};
use crate::topology::Topology;
use crate::types::Rank;

/// An intra- or intercommunicator. A clone is the same communicator.
#[derive(Clone)]
pub struct Comm {
    process: Arc<Process>,
    /// The local group's routes, and then the remote group's.
    routes: Arc<[RouteCell]>,
    /// Where the routes of the peers, whom ranks in calls name, begin.
    first_peer: usize,
    size: usize,
    rank: Rank,
    /// This rank's number for the communicator.
    context: u32,
    lease: Arc<Lease>,
    shared: Arc<Shared>,
    topology: Option<Arc<Topology>>,
}

struct Shared {
    group: Group,
    /// The remote group of an intercommunicator, else `group` again.
    peers: Group,
    attached: Attached,
}

/// The routes of `members` who all have one number for their communicator.
fn routes_at(members: &[WorldRank], context: u32) -> Vec<Route> {
    let route = |&process| Route { process, context };
    members.iter().map(route).collect()
}

impl Comm {
    /// `MPI_COMM_WORLD`. Make it once, and clone it.
    pub fn world(process: &Arc<Process>) -> Self {
        Self::predefined(process, process.world.members(), context::WORLD)
    }

    /// `MPI_COMM_SELF`. Make it once, and clone it.
    pub fn alone(process: &Arc<Process>) -> Self {
        Self::predefined(process, &[process.world_rank()], context::ALONE)
    }

    fn predefined(process: &Arc<Process>, members: &[WorldRank], context: u32) -> Self {
        let lease = process.contexts.predefined(context);
        Self::assemble(process, None, lease, &routes_at(members, context), &[])
    }

    /// The members of `group`, among which this process is, for the exchange that gives them a
    /// communicator of their own.
    pub(crate) fn provisional(process: &Arc<Process>, group: &Group) -> Self {
        let routes = routes_at(group.members(), context::GROUPS);
        let lease = Lease::borrowing(context::GROUPS);
        Self::assemble(process, group.session(), lease, &routes, &[])
    }

    /// A communicator that is made from this one: that of `local`, among which this process is, and
    /// `remote`, which is empty unless it is an intercommunicator.
    pub(crate) fn derive(&self, lease: Lease, local: &[Route], remote: &[Route]) -> Self {
        Self::assemble(&self.process, self.group().session(), lease, local, remote)
    }

    fn assemble(
        process: &Arc<Process>,
        session: Option<SessionId>,
        lease: Lease,
        local: &[Route],
        remote: &[Route],
    ) -> Self {
        let group_of = |routes: &[Route]| {
            Group::in_session(session, routes.iter().map(|it| it.process).collect())
        };
        let group = group_of(local);
        let (first_peer, peers) = match remote {
            [] => (0, group.clone()),
            _ => (local.len(), group_of(remote)),
        };
        let routes = local.iter().chain(remote).copied();
        let routes = routes.map(RouteCell::new).collect();
        lease.assign(&routes);
        Self {
            process: Arc::clone(process),
            routes,
            first_peer,
            size: local.len(),
            rank: group
                .rank_of(process.world_rank())
                .expect("this process is a member"),
            context: lease.context,
            lease: Arc::new(lease),
            shared: Arc::new(Shared {
                group,
                peers,
                attached: Attached::default(),
            }),
            topology: None,
        }
    }

    /// A number for a new communicator, and this rank's route in it.
    pub(crate) fn new_route(&self) -> (Lease, Route) {
        let lease = self.process.contexts.lease();
        let route = Route {
            process: self.process.world_rank(),
            context: lease.context,
        };
        (lease, route)
    }

    /// A duplicate, whose members have `routes`.
    pub(crate) fn copy_with(&self, lease: Lease, routes: &[Route]) -> Self {
        let (local, remote) = routes.split_at(self.size);
        let copy = self.derive(lease, local, remote);
        Self {
            topology: self.topology.clone(),
            ..copy
        }
    }

    /// Some of its members, under this communicator's number, for the exchange that gives them their own.
    pub(crate) fn subgroup(&self, routes: &[Route]) -> Self {
        self.derive(Lease::borrowing(self.context), routes, &[])
    }

    /// The process that this handle belongs to.
    #[inline]
    pub fn process(&self) -> &Arc<Process> {
        &self.process
    }

    #[inline]
    pub(crate) fn engine(&self) -> &Engine {
        self.process.engine()
    }

    /// This process's rank in the local group.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The local group.
    pub fn group(&self) -> &Group {
        &self.shared.group
    }

    /// The remote group of an intercommunicator.
    pub fn remote_group(&self) -> Option<&Group> {
        self.is_inter().then(|| self.peers())
    }

    /// The group that ranks in calls belong to.
    #[inline]
    pub(crate) fn peers(&self) -> &Group {
        &self.shared.peers
    }

    /// Whether it joins two groups.
    #[inline]
    pub fn is_inter(&self) -> bool {
        self.first_peer != 0
    }

    /// Fails on an intercommunicator.
    pub(crate) fn require_intra(&self) -> Result<()> {
        match self.is_inter() {
            true => Err(Error::new(
                Class::Comm,
                "this call does not take an intercommunicator",
            )),
            false => Ok(()),
        }
    }

    /// The size of the remote group of an intercommunicator, else of the local one.
    #[inline]
    pub fn peer_count(&self) -> usize {
        self.routes.len() - self.first_peer
    }

    /// The process that calls name by `rank`.
    #[inline]
    pub fn world_rank(&self, rank: Rank) -> Result<WorldRank> {
        let route = self
            .route(rank)
            .ok_or_else(|| self.no_such_peer(Class::Rank, rank))?;
        Ok(route.process)
    }

    #[inline]
    pub(crate) fn route(&self, peer: Rank) -> Option<Route> {
        // A negative rank becomes an index beyond any group.
        let index = self.first_peer + peer.0 as u32 as usize;
        self.routes.get(index).map(RouteCell::get)
    }

    /// Checks a peer. `None` stands for [`Rank::NULL`].
    pub(crate) fn route_or_null(&self, peer: Rank) -> Result<Option<Route>> {
        match self.route(peer) {
            None if peer != Rank::NULL => Err(self.no_such_peer(Class::Rank, peer)),
            route => Ok(route),
        }
    }

    #[cold]
    pub(crate) fn no_such_peer(&self, class: Class, rank: Rank) -> Error {
        no_such_rank(class, rank, self.peer_count())
    }

    /// The local group's routes, and then the remote group's.
    #[inline]
    pub(crate) fn routes(&self) -> &[RouteCell] {
        &self.routes
    }

    /// A share of [`Comm::routes`].
    pub(crate) fn shared_routes(&self) -> Arc<[RouteCell]> {
        Arc::clone(&self.routes)
    }

    /// What a message from `process` is matched by here.
    #[inline]
    pub(crate) fn arrivals(&self, process: WorldRank) -> Route {
        Route {
            process,
            context: self.context,
        }
    }

    /// How far this rank has come in the communicator's collectives.
    #[inline]
    pub(crate) fn history(&self) -> &History {
        self.lease.history()
    }

    /// A share of this rank's number for the communicator.
    pub(crate) fn lease(&self) -> Arc<Lease> {
        Arc::clone(&self.lease)
    }

    /// `MPI_Comm_compare`.
    pub fn compare(&self, other: &Self) -> Likeness {
        if self.context == other.context {
            return Likeness::Identical;
        }
        let (local, peers) = (
            self.group().compare(other.group()),
            self.peers().compare(other.peers()),
        );
        local.max(peers).max(Likeness::Congruent)
    }

    /// The place for its own buffer for buffered sends.
    pub fn attached(&self) -> &Attached {
        &self.shared.attached
    }

    /// Its topology, if it has one.
    pub fn topology(&self) -> Option<&Topology> {
        self.topology.as_deref()
    }

    pub(crate) fn with_topology(self, topology: Topology) -> Self {
        Self {
            topology: Some(Arc::new(topology)),
            ..self
        }
    }
}
