//! Epochs in which the target takes part: fences, and post/start/complete/wait.

use std::sync::atomic::Ordering::Relaxed;

use super::epoch::{Access, Assertions, sync_error};
use super::protocol::origin::Completion;
use super::route::Route;
use super::window::Window;
use crate::base::locked;
use crate::collective::Exchange;
use crate::datatype::Buffer;
use crate::error::{Class, Error, Result};
use crate::group::Group;
use crate::point_to_point::Mode;
use crate::request::Request;
use crate::types::{Rank, Status, Tag};

/// From a target that has posted, to each origin.
const POSTED: Tag = Tag(0);
/// From an origin that has completed, to each target.
const COMPLETED: Tag = Tag(1);

impl Window {
    /// `MPI_Win_fence`. Collective.
    pub fn fence(&self, assertions: Assertions) -> Result<()> {
        self.check_closed()?;
        let completed = match self.fence.is_used.swap(false, Relaxed) {
            true => self.complete_all(Completion::Remote),
            false => Ok(()),
        };
        if !assertions.contains(Assertions::NO_PRECEDE | Assertions::NO_SUCCEED) {
            self.comm().synchronize(Exchange::Fence)?;
        }
        self.fence
            .is_open
            .store(!assertions.contains(Assertions::NO_SUCCEED), Relaxed);
        completed
    }

    /// `MPI_Win_post`.
    pub fn post(&self, origins: &[Rank], assertions: Assertions) -> Result<()> {
        self.check_ranks(origins)?;
        let mut epochs = locked(&self.epochs);
        epochs.check_no_exposure()?;
        let listen = |&origin| {
            self.comm()
                .start_receive(Buffer::empty(), origin, COMPLETED)
        };
        epochs.posted = Some(origins.iter().map(listen).collect::<Result<_>>()?);
        drop(epochs);
        match assertions.contains(Assertions::NO_CHECK) {
            true => Ok(()),
            false => self.signal(origins, POSTED),
        }
    }

    /// `MPI_Win_start`. It waits until the targets have posted.
    pub fn start(&self, targets: &[Rank], assertions: Assertions) -> Result<()> {
        self.check_ranks(targets)?;
        let mut epochs = locked(&self.epochs);
        epochs.check_no_access()?;
        self.fence.leave()?;
        epochs.started = Some(targets.into());
        drop(epochs);
        for &target in targets {
            if !assertions.contains(Assertions::NO_CHECK) {
                self.comm()
                    .receive(Buffer::empty(), target, POSTED, &mut { Status::EMPTY })?;
            }
            self.peers[target.index()].access.set(Access::Started);
        }
        Ok(())
    }

    /// `MPI_Win_complete`.
    pub fn complete(&self) -> Result<()> {
        let targets = locked(&self.epochs).started.take();
        let targets = targets.ok_or_else(|| sync_error("MPI_Win_start has not been called"))?;
        let peers = targets.iter().map(|target| &self.peers[target.index()]);
        let routes = peers.clone().map(|peer| &peer.route);
        let completed = Route::complete_all(self.engine(), routes, Completion::Remote);
        peers.for_each(|peer| peer.access.set(Access::Closed));
        self.signal(&targets, COMPLETED)?;
        completed
    }

    /// `MPI_Win_wait`.
    pub fn wait(&self) -> Result<()> {
        let receives = locked(&self.epochs).posted.take();
        let wait =
            |mut receive: Request| receive.wait(self.comm().process(), &mut { Status::EMPTY });
        receives
            .ok_or_else(not_posted)?
            .into_iter()
            .try_for_each(wait)
    }

    /// `MPI_Win_test`.
    pub fn test(&self) -> Result<bool> {
        let mut epochs = locked(&self.epochs);
        let receives = epochs.posted.as_mut().ok_or_else(not_posted)?;
        while let Some(receive) = receives.last_mut() {
            match receive.test(self.comm().process(), &mut { Status::EMPTY }) {
                Some(outcome) => outcome?,
                None => return Ok(false),
            }
            receives.pop();
        }
        epochs.posted = None;
        Ok(true)
    }

    /// The ranks that the members of `group` have in the window.
    pub fn ranks_of(&self, group: &Group) -> Result<Vec<Rank>> {
        let stranger = || {
            Error::new(
                Class::Group,
                "the group has a process that the window has not",
            )
        };
        let translate = |index| {
            group
                .translate(Rank::from(index), self.comm().group())?
                .ok_or_else(stranger)
        };
        (0..group.size()).map(translate).collect()
    }

    fn check_ranks(&self, ranks: &[Rank]) -> Result<()> {
        let mut sorted: Vec<_> = ranks.iter().map(|rank| rank.0 as usize).collect();
        sorted.sort_unstable();
        match sorted.is_sorted_by(|a, b| a < b) && sorted.last() < Some(&self.peers.len()) {
            true => Ok(()),
            false => Err(Error::new(
                Class::Rank,
                "the ranks must be the window's, each named once",
            )),
        }
    }

    fn signal(&self, ranks: &[Rank], tag: Tag) -> Result<()> {
        let send = |&rank| self.comm().send(Buffer::empty(), rank, tag, Mode::Standard);
        ranks.iter().try_for_each(send)
    }
}

fn not_posted() -> Error {
    sync_error("MPI_Win_post has not been called")
}
