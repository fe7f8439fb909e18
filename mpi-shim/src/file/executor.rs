//! Carrying out the accesses to one file, now or in the background.
#![forbid(unsafe_code)]

use std::io;
use std::sync::Arc;

use super::access::Access;
use super::descriptor::Descriptor;
use super::members::Members;
use super::name::Name;
use super::two_phase;
use super::worker::{self, Moved, Worker};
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
            independent: Worker::default(),
            collective: Worker::default(),
        }
    }

    pub fn run(&self, access: Access, is_collective: bool) -> Moved {
        (self.storage).run(is_collective.then_some(&self.members), access)
    }

    /// Starts `access`, and waits for no other rank.
    pub fn start(&self, access: Access, is_collective: bool) -> Result<Request> {
        let (process, storage) = (self.members.0.process(), Arc::clone(&self.storage));
        if is_collective {
            let members = self.background_members.clone();
            (self.collective).start(process, move || storage.run(Some(&members), access))
        } else if access.pieces.len() > WORTH_A_THREAD {
            (self.independent).start(process, move || storage.run(None, access))
        } else {
            Ok(worker::completed(process, storage.run(None, access)))
        }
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

    /// Closes the descriptor, and gives back the name.
    pub fn close(self) -> (Name, io::Result<()>) {
        self.settled();
        let storage = Arc::into_inner(self.storage).expect("only the workers had shares");
        (storage.name, storage.descriptor.close())
    }
}
