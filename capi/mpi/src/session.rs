//! Sessions, their process sets, and the communicators that are made from groups alone.

use crate::argument::length;
use crate::comm::NewComm;
use crate::errhandler::{self, Initial};
use crate::lifecycle::{self, User};
use crate::prelude::*;
use crate::thread_level::ThreadLevel;
use crate::{buffer, comm_hints};

const THREAD_LEVEL: &str = "thread_level";

pub struct Session {
    raw: raw::Session,
    threads: ThreadLevel,
}

object!(Session, MPI_SESSION_NULL, MPI_ERR_SESSION, "session");
c_types!(Session = "MPI_Session");

impl Session {
    fn group(&self, set: &Text) -> Result<raw::Group> {
        Ok(self.raw.group(&set.to_string_lossy())?)
    }
}

fn open(hints: &Hints) -> Result<Handle<Session>> {
    let asked = hints.get(THREAD_LEVEL);
    let threads = asked.map_or(Ok(ThreadLevel::MULTIPLE), |it| ThreadLevel::from_name(&it))?;
    let raw = raw::Session::new(lifecycle::acquire(User::Session, threads)?);
    Handle::create(Session { raw, threads })
        .or_else(|error| lifecycle::release(User::Session).and(Err(error)))
}

/// What tells one call that makes a communicator from groups from another.
fn name_in(tag: &Text) -> Result<&[u8]> {
    if tag.count_bytes() > MPI_MAX_STRINGTAG_LEN as usize {
        let message = format!("a string tag can have at most {MPI_MAX_STRINGTAG_LEN} characters");
        return Err(Error::new(MPI_ERR_ARG, message));
    }
    Ok(tag.to_bytes())
}

/// Stores a communicator that has no parent to inherit from, or `MPI_COMM_NULL`.
fn publish(
    comm: Option<raw::Comm>,
    hints: &Hints,
    handler: Initial<raw::Comm>,
    new: &NewComm,
) -> Result<()> {
    new.set(Handle::NULL);
    if let Some(comm) = comm {
        let handle = new.create(comm)?.handle();
        errhandler::set(handle, handler.reference);
        comm_hints::amend(handle, hints);
    }
    Ok(())
}

entry! {
    fn MPI_Session_init(info: Hints, handler: Initial<Session>, session: New<Session>) {
        session.set(open(&info)?);
        errhandler::set(session.get().0, handler.reference)
    }

    fn MPI_Session_finalize(session: Freed<Session>) {
        session.object().raw.attached().detach(process()?)?;
        session.free()?;
        lifecycle::release(User::Session)?
    }

    fn MPI_Session_get_info(session: Ref<Session>, info: New<Info>) {
        info.create(Info::from_pairs([(THREAD_LEVEL, session.threads.name), comm_hints::MEMORY_KINDS]))?;
    }

    fn MPI_Session_get_num_psets(_session: Ref<Session>, _info: Hints, count: Out<c_int>) {
        count.set_size(raw::Session::PROCESS_SETS.len())
    }

    // With a `pset_len` of 0 the call only measures, and `pset_name` may be null.
    fn MPI_Session_get_nth_pset(
        _session: Ref<Session>, _info: Hints, n: c_int, pset_len: Out<c_int>,
        pset_name: Array<u8> as "char *pset_name",
    ) {
        let Some(name) = raw::Session::PROCESS_SETS.get(length(n, MPI_ERR_ARG, "n")?) else {
            return Err(Error::new(MPI_ERR_ARG, format!("there is no process set {n}")));
        };
        let room = length(pset_len.get(), MPI_ERR_ARG, "pset_len")?;
        let kept = &name.as_bytes()[..name.len().min(room.saturating_sub(1))];
        pset_name.fill(room, &[kept, &[0]].concat())?;
        pset_len.set_size(name.len() + 1)
    }

    fn MPI_Session_get_pset_info(session: Ref<Session>, pset_name: Text, info: New<Info>) {
        let size = session.group(&pset_name)?.size();
        info.create(Info::from_pairs([("mpi_size", size.to_string())]))?;
    }

    fn MPI_Group_from_session_pset(session: Ref<Session>, pset_name: Text, group: New<raw::Group>) {
        group.create_group(session.group(&pset_name)?)?
    }

    fn MPI_Comm_create_from_group(
        group: Group, stringtag: Text, info: Hints, handler: Initial<raw::Comm>, new: NewComm,
    ) {
        let comm = raw::Comm::from_group(process()?, &group, name_in(&stringtag)?)?;
        publish(comm, &info, handler, &new)?
    }

    fn MPI_Intercomm_create_from_groups(
        local: Group, leader: Rank, remote: Handle<raw::Group>, remote_leader: Rank,
        stringtag: Text, info: Hints, handler: Initial<raw::Comm>, new: NewComm,
    ) {
        // Only the leader's remote group is significant. A bad one has no leader, which fails all.
        let remote = remote.get().map_or_else(|_| raw::Group::empty(), |it| it.object().clone());
        let (local, remote) = ((local.object(), leader), (&remote, remote_leader));
        let comm = raw::Comm::from_groups(process()?, local, remote, name_in(&stringtag)?)?;
        publish(comm, &info, handler, &new)?
    }

    #[large_count]
    fn MPI_Session_attach_buffer(session: Ref<Session>, buffer: Pointer, size: Count) {
        buffer::attach(session.raw.attached(), buffer, size)?
    }

    #[large_count]
    fn MPI_Session_detach_buffer(session: Ref<Session>, buffer: Out<Pointer>, size: Out<Count>) {
        buffer::detach(session.raw.attached(), &buffer, &size)?
    }

    fn MPI_Session_flush_buffer(session: Ref<Session>) { buffer::flush(session.raw.attached())? }

    fn MPI_Session_iflush_buffer(session: Ref<Session>, request: New<Pending>) {
        request.start(session.raw.attached().start_flush(), session.handle())?
    }
}

create_errhandler_calls! {
    Session, MPI_Session_create_errhandler, MPIX_Session_create_errhandler_x,
    "MPI_Session_errhandler_function *function"
}

errhandler_calls! {
    Session, MPI_Session_set_errhandler, MPI_Session_get_errhandler, MPI_Session_call_errhandler
}
