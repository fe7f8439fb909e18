//! Making communicators out of others.

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};

use crate::collective::Exchange;
use crate::comm::{Channel, Comm, Lease, Route, RouteCell};
use crate::engine;
use crate::error::{Class, Error, Result};
use crate::group::{Group, no_such_rank};
use crate::request::Request;
use crate::types::{Rank, Tag};

/// What a new communicator is for. Its members check that they agree on that, so a communicator
/// that the library makes for itself is out of the application's reach on every rank.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Duplicate,
    Split,
    Subgroup,
    Inter,
    Merge,
    CreatedWindow,
    AllocatedWindow,
    DynamicWindow,
    SharedWindow,
    ActiveMessages,
    File,
}

/// What each member of a new communicator tells the others.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Ballot {
    route: Route,
    purpose: u32,
    /// Negative if the member joins nothing.
    color: i32,
    key: i32,
}

fn routes_in(ballots: &[Ballot]) -> Vec<Route> {
    ballots.iter().map(|it| it.route).collect()
}

impl Comm {
    /// A number for a new communicator, and every member's ballot.
    fn vote(&self, purpose: Purpose, color: i32, key: i32) -> Result<(Lease, Vec<Ballot>)> {
        let gather = |own| self.all_gather_values(Exchange::Members, own);
        self.vote_by(gather, purpose, color, key)
    }

    fn vote_by(
        &self,
        gather: impl FnOnce(Ballot) -> Result<Vec<Ballot>>,
        purpose: Purpose,
        color: i32,
        key: i32,
    ) -> Result<(Lease, Vec<Ballot>)> {
        let ((lease, route), purpose) = (self.new_route(), purpose as u32);
        let ballots = gather(Ballot {
            route,
            purpose,
            color,
            key,
        })?;
        let members = self.routes().iter().map(|it| it.get().process);
        let dissents =
            |(member, it): &(_, &Ballot)| (it.route.process, it.purpose) != (*member, purpose);
        let Some((member, _)) = members.zip(&ballots).find(dissents) else {
            return Ok((lease, ballots));
        };
        let message = format!(
            "the ranks disagree on a collective: world rank {member} has made a different call in its place"
        );
        Err(Error::new(Class::Other, message))
    }

    /// `MPI_Comm_dup`.
    pub fn duplicate(&self) -> Result<Self> {
        self.duplicate_for(Purpose::Duplicate)
    }

    /// A duplicate, if every rank gives the same `purpose`.
    pub(crate) fn duplicate_for(&self, purpose: Purpose) -> Result<Self> {
        let (lease, ballots) = self.vote(purpose, 0, 0)?;
        Ok(self.copy_with(lease, &routes_in(&ballots)))
    }

    /// `MPI_Comm_idup`. Nothing may be sent on the copy until the request is complete.
    pub fn start_duplicate(&self) -> Result<(Self, Request)> {
        let (lease, route) = self.new_route();
        let unknown = |member: &RouteCell| Route {
            context: route.context,
            ..member.get()
        };
        let routes: Vec<_> = self.routes().iter().map(unknown).collect();
        let copy = self.copy_with(lease, &routes);
        let request = self.start_sharing_routes(&copy)?;
        Ok((copy, request))
    }

    /// `MPI_Comm_split`; a rank with no `color` joins nothing.
    pub fn split(&self, color: Option<i32>, key: i32) -> Result<Option<Self>> {
        if let Some(color @ ..0) = color {
            return Err(Error::new(
                Class::Arg,
                format!("the color {color} is negative"),
            ));
        }
        let color = color.unwrap_or(-1);
        let (lease, ballots) = self.vote(Purpose::Split, color, key)?;
        let (local, remote) = ballots.split_at(self.size());
        let [local, remote] = [local, remote].map(|ballots| {
            let mut chosen: Vec<_> = ballots.iter().filter(|it| it.color == color).collect();
            chosen.sort_by_key(|it| it.key);
            chosen.iter().map(|it| it.route).collect::<Vec<_>>()
        });
        let is_member = color >= 0 && remote.is_empty() != self.is_inter();
        Ok(is_member.then(|| self.derive(lease, &local, &remote)))
    }

    /// `MPI_Comm_split_type`: a communicator for each host.
    pub fn split_shared(&self, key: i32) -> Result<Option<Self>> {
        let host = self.engine().host_of(self.process().world_rank());
        self.split(Some(host as i32), key)
    }

    /// `MPI_Comm_create`. Ranks of an intracommunicator may give different, disjoint groups.
    pub fn create(&self, group: &Group) -> Result<Option<Self>> {
        self.require_subgroup(group)?;
        let Some(rank) = group.rank_of(self.process().world_rank()) else {
            return self.split(None, 0);
        };
        let color = if self.is_inter() {
            0
        } else {
            group.members()[0].0 as i32
        };
        self.split(Some(color), rank.0)
    }

    /// `MPI_Comm_create_group`, which only the members of `group` need call.
    pub fn create_group(&self, group: &Group, tag: Tag) -> Result<Option<Self>> {
        self.require_intra()?;
        self.require_subgroup(group)?;
        let tag = tag.for_send()?;
        if group.rank_of(self.process().world_rank()).is_none() {
            return Ok(None);
        }
        let ranks = group
            .members()
            .iter()
            .filter_map(|&member| self.group().rank_of(member));
        let routes: Vec<_> = ranks.filter_map(|rank| self.route(rank)).collect();
        let members = self.subgroup(&routes);
        let gather = |own| members.all_gather_in_subgroup(tag, own);
        let (lease, ballots) = members.vote_by(gather, Purpose::Subgroup, 0, 0)?;
        Ok(Some(self.derive(lease, &routes_in(&ballots), &[])))
    }

    fn require_subgroup(&self, group: &Group) -> Result<()> {
        let Some(stranger) = group.outside(self.group()).next() else {
            return Ok(());
        };
        let message = format!("world rank {stranger} is in the group but not in the communicator");
        Err(Error::new(Class::Group, message))
    }

    /// `MPI_Intercomm_create`. Only the leader's `bridge` and `remote_leader` are used.
    pub fn create_inter(
        &self,
        leader: Rank,
        bridge: Option<&Self>,
        remote_leader: Rank,
        tag: Tag,
    ) -> Result<Self> {
        let missing = || Error::new(Class::Comm, "the leader has no peer communicator");
        let peer = bridge.map(|bridge| (bridge, remote_leader));
        self.connect(leader, peer.ok_or_else(missing), tag)
    }

    /// Joins this group to another, whose leader is `peer` for this group's.
    pub(super) fn connect(
        &self,
        leader: Rank,
        peer: Result<(&Self, Rank)>,
        tag: Tag,
    ) -> Result<Self> {
        self.require_intra()?;
        if leader.index() >= self.size() {
            return Err(no_such_rank(Class::Rank, leader, self.size()));
        }
        let (lease, ballots) = self.vote(Purpose::Inter, 0, leader.0)?;
        if ballots.iter().any(|it| it.key != leader.0) {
            return Err(Error::new(
                Class::Rank,
                "the ranks disagree on their leader",
            ));
        }
        let local = routes_in(&ballots);
        let mut heard = Ok(Vec::new());
        if self.rank() == leader {
            heard = peer.and_then(|(bridge, rank)| bridge.swap_routes(rank, tag, &local));
        }
        // A leader that failed announces an empty group, so that nobody waits for ever.
        let mut count = [heard.as_ref().map_or(0, Vec::len)];
        self.broadcast_values(Exchange::RemoteGroup, &mut count, leader)?;
        let mut remote = heard.clone().unwrap_or_default();
        remote.resize(count[0], Route::zeroed());
        self.broadcast_values(Exchange::RemoteGroup, &mut remote, leader)?;
        heard?;
        if remote.is_empty() {
            return Err(Error::new(
                Class::Other,
                "the leader did not reach the remote leader",
            ));
        }
        if remote
            .iter()
            .any(|it| self.group().rank_of(it.process).is_some())
        {
            return Err(Error::new(
                Class::Comm,
                "the local and remote groups overlap",
            ));
        }
        Ok(self.derive(lease, &local, &remote))
    }

    /// Sends `routes` to `peer`, and returns those that it sends.
    fn swap_routes(&self, peer: Rank, tag: Tag, routes: &[Route]) -> Result<Vec<Route>> {
        let route = self
            .route(peer)
            .ok_or_else(|| self.no_such_peer(Class::Rank, peer))?;
        let (engine, tag) = (self.engine(), tag.for_send()?);
        let to = route.envelope(Channel::Leaders, tag);
        let from = self.arrivals(route.process).envelope(Channel::Leaders, tag);
        let mut heard = vec![route; self.process().world.size()];
        let (said, room): (&[u8], &mut [u8]) = (cast_slice(routes), cast_slice_mut(&mut heard));
        // SAFETY: the slice outlives the waits, and a wait that fails has let go of it.
        let said = unsafe { engine::Lent::from(said).extend() };
        let sent = engine.lock().isend(to, said, engine::SendMode::Standard);
        let status = engine.recv(from, room.into())?;
        engine.wait(sent)?;
        heard.truncate(status.len / size_of::<Route>());
        Ok(heard)
    }

    /// `MPI_Intercomm_merge`. If both groups say the same, the one with the lower leader is first.
    pub fn merge(&self, high: bool) -> Result<Self> {
        if !self.is_inter() {
            return Err(Error::new(
                Class::Comm,
                "only an intercommunicator can be merged",
            ));
        }
        let (lease, mut ballots) = self.vote(Purpose::Merge, 0, high.into())?;
        let place = |leader: Ballot| (leader.key, leader.route.process);
        if place(ballots[self.size()]) < place(ballots[0]) {
            ballots.rotate_left(self.size());
        }
        Ok(self.derive(lease, &routes_in(&ballots), &[]))
    }
}
