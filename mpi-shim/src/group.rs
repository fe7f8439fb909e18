//! Ordered sets of processes.
#![forbid(unsafe_code)]

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::WorldRank;
use crate::error::{Class, Error, Result};
use crate::types::Rank;

/// How alike two groups or communicators are. The numbers are those of the MPICH ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    /// The same communicator, or groups with the same members in the same order.
    Identical = 0,
    /// Different communicators with identical groups.
    Congruent = 1,
    /// The same members in another order.
    Similar = 2,
    /// Different members.
    Unequal = 3,
}

/// Tells one of a process's sessions from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SessionId(pub u64);

/// An ordered set of processes. Clones share it.
#[derive(Clone, Debug)]
pub struct Group(Arc<Members>);

#[derive(Debug)]
struct Members {
    list: Box<[WorldRank]>,
    /// The inverse of `list`; `None` if each member's rank is its world rank.
    ranks: Option<FxHashMap<WorldRank, Rank>>,
    /// The session that it is derived from.
    session: Option<SessionId>,
}

impl Group {
    /// The group of `members`, which are distinct.
    pub(crate) fn of(members: Vec<WorldRank>) -> Self {
        Self::in_session(None, members)
    }

    /// As [`Group::of`], derived from `session`.
    pub(crate) fn in_session(session: Option<SessionId>, members: Vec<WorldRank>) -> Self {
        let pairs = || (members.iter().copied()).zip((0..).map(Rank));
        let is_identity = pairs().all(|(member, rank)| member.index() == rank.index());
        let ranks = (!is_identity).then(|| pairs().collect());
        let list = members.into();
        Self(Arc::new(Members {
            list,
            ranks,
            session,
        }))
    }

    /// The session that it is derived from, if any.
    pub(crate) fn session(&self) -> Option<SessionId> {
        self.0.session
    }

    /// `MPI_GROUP_EMPTY`.
    pub fn empty() -> Self {
        Self::of(Vec::new())
    }

    /// How many members it has.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.list.len()
    }

    /// Its members, in the order of their ranks.
    pub fn members(&self) -> &[WorldRank] {
        &self.0.list
    }

    /// Whether each member's rank is its world rank.
    #[inline]
    pub(crate) fn is_identity(&self) -> bool {
        self.0.ranks.is_none()
    }

    /// The rank of `process`, if it is a member.
    #[inline]
    pub fn rank_of(&self, process: WorldRank) -> Option<Rank> {
        match &self.0.ranks {
            None => (process.index() < self.size()).then_some(Rank(process.0 as i32)),
            Some(ranks) => ranks.get(&process).copied(),
        }
    }

    /// The process that has `rank`.
    pub fn member(&self, rank: Rank) -> Result<WorldRank> {
        let member = self.0.list.get(rank.index()).copied();
        member.ok_or_else(|| no_such_rank(Class::Rank, rank, self.size()))
    }

    /// The rank in `other` of the member that has `rank` here.
    pub fn translate(&self, rank: Rank, other: &Self) -> Result<Option<Rank>> {
        if rank == Rank::NULL {
            return Ok(Some(rank));
        }
        Ok(other.rank_of(self.member(rank)?))
    }

    /// `MPI_Group_compare`.
    pub fn compare(&self, other: &Self) -> Likeness {
        if self.members() == other.members() {
            Likeness::Identical
        } else if self.size() == other.size() && self.outside(other).next().is_none() {
            Likeness::Similar
        } else {
            Likeness::Unequal
        }
    }

    /// The members that `other` lacks.
    pub(crate) fn outside(&self, other: &Self) -> impl Iterator<Item = WorldRank> {
        let members = self.members().iter().copied();
        members.filter(|&member| other.rank_of(member).is_none())
    }

    /// These members, and then the rest of `other`'s.
    pub fn union(&self, other: &Self) -> Self {
        let members = self.members().iter().copied();
        let session = self.session().or(other.session());
        Self::in_session(session, members.chain(other.outside(self)).collect())
    }

    /// The members that `other` has too.
    pub fn intersection(&self, other: &Self) -> Self {
        self.difference(&self.difference(other))
    }

    /// The members that `other` lacks.
    pub fn difference(&self, other: &Self) -> Self {
        Self::in_session(self.session(), self.outside(other).collect())
    }

    /// The members with `ranks`, in that order.
    pub fn include(&self, ranks: &[i32]) -> Result<Self> {
        self.select(ranks.iter().copied())
    }

    /// The members with other ranks than `ranks`.
    pub fn exclude(&self, ranks: &[i32]) -> Result<Self> {
        Ok(self.difference(&self.include(ranks)?))
    }

    /// The members in `ranges`, each of which is a first rank, a last rank and a stride.
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        let leads_nowhere = |&&[first, last, stride]: &&[i32; 3]| {
            stride == 0 || (first != last && (first < last) != (stride > 0))
        };
        if let Some([first, last, stride]) = ranges.iter().find(leads_nowhere) {
            let message = format!("a stride of {stride} does not lead from {first} to {last}");
            return Err(Error::new(Class::Arg, message));
        }
        self.select(ranges.iter().flat_map(|range| {
            let [first, last, stride] = range.map(i64::from);
            (0..=(last - first) / stride).map(move |step| (first + step * stride) as i32)
        }))
    }

    /// The members outside `ranges`.
    pub fn exclude_ranges(&self, ranges: &[[i32; 3]]) -> Result<Self> {
        Ok(self.difference(&self.include_ranges(ranges)?))
    }

    fn select(&self, ranks: impl Iterator<Item = i32>) -> Result<Self> {
        let mut is_taken = vec![false; self.size()];
        let take = |rank: Rank| {
            let member = self.member(rank)?;
            if std::mem::replace(&mut is_taken[rank.index()], true) {
                let message = format!("rank {rank} is named twice");
                return Err(Error::new(Class::Rank, message));
            }
            Ok(member)
        };
        ranks
            .map(Rank)
            .map(take)
            .collect::<Result<_>>()
            .map(|members| Self::in_session(self.session(), members))
    }
}

/// The error of naming `rank` in a group of `size`.
#[cold]
pub(crate) fn no_such_rank(class: Class, rank: Rank, size: usize) -> Error {
    Error::new(
        class,
        format!("there is no rank {rank} in a group of {size}"),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(members: &[u32]) -> Group {
        Group::of(members.iter().copied().map(WorldRank).collect())
    }

    #[test]
    fn set_operations_keep_the_order_of_the_first_group() {
        let (first, second) = (group(&[4, 1, 3]), group(&[3, 0, 4]));
        assert_eq!(
            first.union(&second).members(),
            group(&[4, 1, 3, 0]).members()
        );
        assert_eq!(
            first.intersection(&second).members(),
            group(&[4, 3]).members()
        );
        assert_eq!(first.difference(&second).members(), group(&[1]).members());
        assert_eq!(first.translate(Rank(0), &second), Ok(Some(Rank(2))));
        assert_eq!(first.translate(Rank(1), &second), Ok(None));
        assert_eq!(first.compare(&group(&[1, 3, 4])), Likeness::Similar);
        assert_eq!(first.compare(&second), Likeness::Unequal);
    }

    #[test]
    fn ranges_run_either_way_and_may_stop_short_of_their_end() {
        let all = group(&[0, 1, 2, 3, 4, 5]);
        let chosen = all.include_ranges(&[[5, 0, -2], [0, 3, 2]]).unwrap();
        assert_eq!(chosen.members(), group(&[5, 3, 1, 0, 2]).members());
        let rest = all.exclude_ranges(&[[1, 1, -7], [2, 6, 3]]).unwrap();
        assert_eq!(rest.members(), group(&[0, 3, 4]).members());
    }

    #[test]
    fn bad_ranks_and_ranges_are_refused() {
        let all = group(&[0, 1, 2]);
        let class = |outcome: Result<Group>| outcome.unwrap_err().class();
        assert_eq!(class(all.include(&[0, 0])), Class::Rank);
        assert_eq!(class(all.exclude(&[-1])), Class::Rank);
        assert_eq!(class(all.include_ranges(&[[0, i32::MAX, 1]])), Class::Rank);
        assert_eq!(class(all.include_ranges(&[[0, 2, 0]])), Class::Arg);
        assert_eq!(class(all.include_ranges(&[[0, 2, -1]])), Class::Arg);
    }
}
