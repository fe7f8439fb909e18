//! The world model: `MPI_Init`, `MPI_Finalize`, and the handles that live between them.

use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread::{self, ThreadId};

use crate::comm;
use crate::environment::{Starting, host_name};
use crate::lifecycle::{self, User};
use crate::prelude::*;
use crate::thread_level::ThreadLevel;

struct World {
    main_thread: ThreadId,
    threads: ThreadLevel,
}

static WORLD: OnceLock<World> = OnceLock::new();
static FINALIZED: AtomicBool = AtomicBool::new(false);

fn world() -> Result<&'static World> {
    match WORLD.get() {
        Some(world) if !FINALIZED.load(Acquire) => Ok(world),
        Some(_) => Err(Error::new(MPI_ERR_OTHER, "called after MPI_Finalize")),
        None => Err(Error::new(MPI_ERR_OTHER, "called before MPI_Init")),
    }
}

fn initialize(threads: ThreadLevel) -> Result<()> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    let starting = Starting::claim(&CLAIMED)?;
    comm::predefine(lifecycle::acquire(User::World, threads)?, &starting);
    let size = Handle::<raw::Comm>::new(MPI_COMM_WORLD).get()?.size();
    Handle::predefine(MPI_INFO_ENV, describe_launch(size, threads), &starting);
    let main_thread = thread::current().id();
    WORLD.get_or_init(|| World {
        main_thread,
        threads,
    });
    Ok(())
}

fn describe_launch(size: usize, threads: ThreadLevel) -> Info {
    let command = std::env::args_os().next().unwrap_or_default();
    Info::from_pairs([
        ("command", command.into_vec()),
        ("maxprocs", size.to_string().into()),
        ("host", host_name()),
        ("thread_level", threads.name.into()),
    ])
}

fn finalize() -> Result<()> {
    world()?;
    attribute::delete_all(MPI_COMM_SELF)?;
    attribute::delete_all(MPI_COMM_WORLD)?;
    comm::forget([MPI_COMM_SELF, MPI_COMM_WORLD]);
    let outcome = lifecycle::release(User::World);
    FINALIZED.store(true, Release);
    outcome
}

entry! {
    fn MPI_Init(_argc: Pointer as "int *argc", _argv: Pointer as "char ***argv") {
        initialize(ThreadLevel::SINGLE)?
    }

    fn MPI_Init_thread(
        _argc: Pointer as "int *argc", _argv: Pointer as "char ***argv",
        required: c_int, provided: Out<c_int>,
    ) {
        initialize(ThreadLevel::from_value(required)?)?;
        provided.set(required)
    }

    fn MPI_Finalize() { finalize()? }

    fn MPI_Initialized(flag: Out<c_int>) { flag.set(WORLD.get().is_some()) }

    fn MPI_Finalized(flag: Out<c_int>) { flag.set(FINALIZED.load(Acquire)) }

    fn MPI_Query_thread(provided: Out<c_int>) { provided.set(world()?.threads.value) }

    fn MPI_Is_thread_main(flag: Out<c_int>) {
        flag.set(world()?.main_thread == thread::current().id())
    }
}
