//! What info objects say about communicators: assertions, and the resource to split one by.

use crate::comm::NewComm;
use crate::notes;
use crate::prelude::*;

/// They are kept and reported, and change nothing that a communicator does.
const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

/// The key and value that say which kinds of memory calls take.
pub const MEMORY_KINDS: (&str, &str) = ("mpi_memory_alloc_kinds", "mpi,system");

const RESOURCE: &str = "mpi_hw_resource_type";
/// The standard's name for a host's memory.
const SHARED_MEMORY: &str = "mpi_shared_memory";
/// The one hardware resource that Farside knows, as the URI that the standard asks for.
const HOST: &str = "farside://Host";

/// Notes the assertions that `hints` makes or takes back for the communicator `handle`.
pub fn amend(handle: c_int, hints: &Hints) {
    for key in ASSERTIONS {
        if let Some(value) = hints.get(key) {
            notes::edit(handle, |notes| {
                notes.assertions.retain(|&known| known != key);
                notes.assertions.extend((value == "true").then_some(key));
            });
        }
    }
}

fn describe(handle: c_int) -> Info {
    let made = notes::read(handle, |notes| Some(notes.assertions.clone())).unwrap_or_default();
    let assertions = ASSERTIONS.map(|key| (key, made.contains(&key).to_string()));
    let memory = (MEMORY_KINDS.0, MEMORY_KINDS.1.into());
    Info::from_pairs(assertions.into_iter().chain([memory]))
}

/// The part of `comm` that shares the resource in `hints`. An unknown resource has no part.
fn split_guided(comm: Comm, key: c_int, hints: &Hints) -> mpi_shim::Result<Option<raw::Comm>> {
    match (
        hints.get(RESOURCE).as_deref(),
        hints.get("mpi_pset_name").as_deref(),
    ) {
        (Some(SHARED_MEMORY | HOST), _) => comm.split_shared(key),
        (None, Some("mpi://WORLD")) => comm.split(Some(0), key),
        (None, Some("mpi://SELF")) => comm.split(Some(comm.rank().0), key),
        _ => comm.split(None, key),
    }
}

/// The part of `comm` on this host, unless that is all of it.
fn split_unguided(comm: Comm, key: c_int, hints: &Hints) -> mpi_shim::Result<Option<raw::Comm>> {
    let part = comm.split_shared(key)?;
    let smaller = part.filter(|part| part.size() < comm.size());
    Ok(smaller.inspect(|_| hints.set(RESOURCE, HOST)))
}

entry! {
    fn MPI_Comm_set_info(comm: Comm, info: Hints) { amend(comm.handle(), &info) }

    fn MPI_Comm_get_info(comm: Comm, info: New<Info>) { info.create(describe(comm.handle()))?; }

    fn MPI_Get_hw_resource_info(info: New<Info>) {
        info.create(Info::from_pairs([(HOST, "true")]))?;
    }

    fn MPI_Comm_split_type(comm: Comm, kind: c_int, key: c_int, info: Hints, new: NewComm) {
        let part = match kind {
            MPI_UNDEFINED => comm.split(None, key),
            MPI_COMM_TYPE_SHARED => comm.split_shared(key),
            MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => split_guided(comm, key, &info),
            MPI_COMM_TYPE_HW_UNGUIDED => split_unguided(comm, key, &info),
            _ => return Err(Error::new(MPI_ERR_ARG, format!("{kind} is not a split type"))),
        };
        new.derive(comm, part?)?
    }
}
