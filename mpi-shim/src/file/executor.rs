//! Carrying out the accesses to one file, now or in the background, and seeing them to their end.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::access::Access;
use super::completion::{Completions, Moved};
use super::descriptor::Descriptor;
use super::members::Members;
use super::name::Name;
use super::two_phase;
use super::worker::Worker;
use crate::error::Result;
use crate::request::Request;

/// Up to this many bytes, handing an access to a thread takes about as long as doing it.
const WORTH_A_THREAD: usize = 64 << 10;

/// An open file as the system knows it.
pub(super) struct Storage {
    pub name: Name,
    pub descriptor: Descriptor,
}

impl Storage {
    /// Carries out `access`, alone unless there are `members`.
    fn run(&self, members: Option<&Members>, mut access: Access) -> Moved {
        let Self { name, descriptor } = self;
        let len = match members {
            Some(members) => two_phase::run(members, name, descriptor, &mut access)?,
            None => (access.run_alone(descriptor))
                .map_err(|cause| name.error(access.direction.verb(), &cause))?,
        };
        Ok((access.data, len))
    }
}

/// Carries out a file's accesses.
pub(super) struct Executor {
    storage: Arc<Storage>,
    members: Members,
    /// The same ranks, for non-blocking calls, which run beside the blocking ones.
    background_members: Members,
    completions: Completions,
    independent: Worker,
    /// Collective accesses wait for other ranks, so no independent one may queue behind them.
    collective: Worker,
}

impl Executor {
    pub fn new(storage: Storage, members: Members, background_members: Members) -> Self {
        Self {
            storage: Arc::new(storage),
            members,
            background_members,
            completions: Completions::default(),
            independent: Worker::default(),
            collective: Worker::default(),
        }
    }

    pub fn run(&self, access: Access, is_collective: bool) -> Moved {
        (self.storage).run(is_collective.then_some(&self.members), access)
    }

    /// Starts `access`, and waits for no other rank.
    pub fn start(&self, access: Access, is_collective: bool) -> Result<Request> {
        let (storage, len) = (Arc::clone(&self.storage), access.pieces.len());
        let members = is_collective.then(|| self.background_members.clone());
        let work = move || storage.run(members.as_ref(), access);
        let (request, job) = self.completions.of(self.members.0.process(), work);
        if is_collective {
            self.collective.submit(job)?;
        } else if len > WORTH_A_THREAD {
            self.independent.submit(job)?;
        } else {
            job();
        }
        Ok(request)
    }

    pub fn storage(&self) -> &Storage {
        &self.storage
    }

    /// The file, once every access that was started has been carried out.
    pub fn settled(&self) -> &Storage {
        self.independent.finish();
        self.collective.finish();
        &self.storage
    }

    /// `MPI_File_sync`. Any rank may have written another's data, so all learn of a failure.
    pub fn sync(&self) -> Result<()> {
        let Storage { name, descriptor } = self.settled();
        let synced = self.members.share_outcome(name, "sync", descriptor.sync());
        self.completions.report_freed().and(synced)
    }

    /// Returns once every rank has closed the file, and it is gone if this `deletes` it.
    pub fn close(self, deletes: bool) -> Result<()> {
        self.settled();
        let storage = Arc::into_inner(self.storage).expect("only the workers had shares");
        let (Storage { name, descriptor }, members) = (storage, self.members);
        let mut outcome = members.share_outcome(&name, "close", descriptor.close());
        if deletes {
            let deleted = members.on_first(|| std::fs::remove_file(name.path()));
            outcome = outcome.and(members.share_outcome(&name, "delete", deleted));
        }
        self.completions.report_freed().and(outcome)
    }
}
