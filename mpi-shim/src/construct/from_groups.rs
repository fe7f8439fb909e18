//! Making communicators out of groups alone, as sessions do.
#![forbid(unsafe_code)]

use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use crate::comm::{Comm, Process};
use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::types::{Rank, Tag};

/// The tag that keeps apart the calls with different names.
fn tag_of(name: &[u8]) -> Tag {
    let mut hasher = DefaultHasher::new();
    hasher.write(name);
    Tag(hasher.finish() as i32 & i32::MAX)
}

impl Comm {
    /// `MPI_Comm_create_from_group`. An empty group gives no communicator.
    pub fn from_group(process: &Arc<Process>, group: &Group, name: &[u8]) -> Result<Option<Self>> {
        if group.size() == 0 {
            return Ok(None);
        }
        if group.rank_of(process.world_rank()).is_none() {
            return Err(Error::new(Class::Group, "this process is not in the group"));
        }
        Self::provisional(process, group).create_group(group, tag_of(name))
    }

    /// `MPI_Intercomm_create_from_groups`. Only the leader's `remote` is used. An empty `local`
    /// gives no communicator.
    pub fn from_groups(
        process: &Arc<Process>,
        (local, leader): (&Group, Rank),
        (remote, remote_leader): (&Group, Rank),
        name: &[u8],
    ) -> Result<Option<Self>> {
        let Some(members) = Self::from_group(process, local, name)? else {
            return Ok(None);
        };
        // With the remote group first, its ranks are the bridge's.
        let bridge = Self::provisional(process, &remote.union(local));
        let remote_leader = remote.member(remote_leader).map(|_| remote_leader);
        let peer = remote_leader.map(|rank| (&bridge, rank));
        members.connect(leader, peer, tag_of(name)).map(Some)
    }
}
