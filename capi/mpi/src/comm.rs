//! Communicators and intercommunicators.

use std::sync::Arc;

use raw::Collective;

use crate::environment::Starting;
use crate::prelude::*;
use crate::{comm_hints, errhandler, notes};

pub type Comm = Ref<raw::Comm>;
pub type NewComm = New<raw::Comm>;

object!(raw::Comm, MPI_COMM_NULL, MPI_ERR_COMM, "communicator");
c_types!(raw::Comm = "MPI_Comm");

pub fn predefine(process: &Arc<raw::Process>, starting: &Starting) {
    Handle::predefine(MPI_COMM_WORLD, raw::Comm::world(process), starting);
    Handle::predefine(MPI_COMM_SELF, raw::Comm::alone(process), starting);
    notes::set_name(MPI_COMM_WORLD, b"MPI_COMM_WORLD");
    notes::set_name(MPI_COMM_SELF, b"MPI_COMM_SELF");
}

/// Ends `handles`, whose world or session is being finalized, so that a later call is refused.
pub fn forget(handles: impl IntoIterator<Item = c_int>) {
    for handle in handles {
        // SAFETY: the standard lets no other call use them during or after that.
        drop(unsafe { Handle::<raw::Comm>::new(handle).remove() });
    }
}

impl NewComm {
    /// Stores a communicator made from `parent`, or `MPI_COMM_NULL`.
    pub fn derive(&self, parent: Comm, child: impl Into<Option<raw::Comm>>) -> Result<()> {
        match child.into() {
            Some(child) => errhandler::inherit(parent.handle(), self.create(child)?.handle()),
            None => self.set(Handle::NULL),
        }
        Ok(())
    }

    fn duplicate(self, original: Comm, copy: raw::Comm, hints: &Hints) -> Result<()> {
        self.derive(original, copy)?;
        comm_hints::amend(self.get().0, hints);
        attribute::copy_all(original, self)
    }

    fn start_duplicate(self, original: Comm, hints: &Hints, request: &New<Pending>) -> Result<()> {
        let (copy, started) = original.start_duplicate()?;
        request.start(started, original.handle())?;
        self.duplicate(original, copy, hints)
    }
}

fn remote_group(comm: &raw::Comm) -> Result<&raw::Group> {
    comm.remote_group()
        .ok_or_else(|| Error::new(MPI_ERR_COMM, "this is not an intercommunicator"))
}

entry! {
    fn MPI_Comm_rank(comm: Comm, rank: Out<c_int>) { rank.set(comm.rank().0) }

    fn MPI_Comm_size(comm: Comm, size: Out<c_int>) { size.set_size(comm.size()) }

    fn MPI_Comm_group(comm: Comm, group: New<raw::Group>) {
        group.create_group(comm.group().clone())?
    }

    fn MPI_Comm_compare(first: Comm, second: Comm, result: Out<c_int>) {
        result.set(first.compare(&second) as c_int)
    }

    fn MPI_Comm_dup(comm: Comm, new: NewComm) {
        new.duplicate(comm, comm.duplicate()?, &Hints::NONE)?
    }

    fn MPI_Comm_dup_with_info(comm: Comm, info: Hints, new: NewComm) {
        new.duplicate(comm, comm.duplicate()?, &info)?
    }

    fn MPI_Comm_idup(comm: Comm, new: NewComm, request: New<Pending>) {
        new.start_duplicate(comm, &Hints::NONE, &request)?
    }

    fn MPI_Comm_idup_with_info(comm: Comm, info: Hints, new: NewComm, request: New<Pending>) {
        new.start_duplicate(comm, &info, &request)?
    }

    fn MPI_Comm_create(comm: Comm, group: Group, new: NewComm) {
        new.derive(comm, comm.create(&group)?)?
    }

    fn MPI_Comm_create_group(comm: Comm, group: Group, tag: Tag, new: NewComm) {
        new.derive(comm, comm.create_group(&group, tag)?)?
    }

    fn MPI_Comm_split(comm: Comm, color: c_int, key: c_int, new: NewComm) {
        new.derive(comm, comm.split((color != MPI_UNDEFINED).then_some(color), key)?)?
    }

    fn MPI_Comm_free(comm: Freed<raw::Comm>) { comm.free()?; }

    unsafe fn MPI_Comm_disconnect(comm: Freed<raw::Comm>) {
        comm.object().run(Collective::Barrier)?;
        comm.free()?;
    }

    fn MPI_Comm_get_parent(parent: NewComm) { parent.set(Handle::NULL) }

    fn MPI_Comm_test_inter(comm: Comm, flag: Out<c_int>) { flag.set(comm.is_inter()) }

    fn MPI_Comm_remote_size(comm: Comm, size: Out<c_int>) {
        size.set_size(remote_group(&comm)?.size())
    }

    fn MPI_Comm_remote_group(comm: Comm, group: New<raw::Group>) {
        group.create_group(remote_group(&comm)?.clone())?
    }

    fn MPI_Intercomm_create(
        local: Comm, leader: Rank, peer: Handle<raw::Comm>, remote_leader: Rank, tag: Tag,
        new: NewComm,
    ) {
        let peer = if local.rank() == leader { Some(peer.get()?.object()) } else { None };
        new.derive(local, local.create_inter(leader, peer, remote_leader, tag)?)?
    }

    fn MPI_Intercomm_merge(comm: Comm, high: bool, new: NewComm) {
        new.derive(comm, comm.merge(high)?)?
    }
}
