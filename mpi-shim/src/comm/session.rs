//! Sessions, and the sets of processes that they name.
#![forbid(unsafe_code)]

use std::sync::Arc;

use super::attached::Attached;
use super::process::Process;
use crate::base::locked;
use crate::error::{Class, Error, Result};
use crate::group::{Group, SessionId};

/// `MPI_Session`. All of a process's sessions share its engine.
pub struct Session {
    process: Arc<Process>,
    id: SessionId,
    attached: Attached,
}

impl Session {
    /// The names of the process sets.
    pub const PROCESS_SETS: [&str; 2] = ["mpi://WORLD", "mpi://SELF"];

    /// A new session of `process`.
    pub fn new(process: &Arc<Process>) -> Self {
        let (id, attached) = (process.new_session(), Attached::default());
        locked(&process.session_buffers).insert(id, attached.clone());
        Self {
            process: Arc::clone(process),
            id,
            attached,
        }
    }

    /// The place for the buffer of `MPI_Session_attach_buffer`.
    pub fn attached(&self) -> &Attached {
        &self.attached
    }

    /// `MPI_Group_from_session_pset`.
    pub fn group(&self, set: &str) -> Result<Group> {
        let [world, alone] = Self::PROCESS_SETS;
        let members = if set == world {
            self.process.world.members().to_vec()
        } else if set == alone {
            vec![self.process.world_rank()]
        } else {
            let message = format!("there is no process set {set:?}, only {world} and {alone}");
            return Err(Error::new(Class::Arg, message));
        };
        Ok(Group::in_session(Some(self.id), members))
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        locked(&self.process.session_buffers).remove(&self.id);
    }
}
