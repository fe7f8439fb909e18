//! When the job starts and ends. Its users are the world of `MPI_Init`, and each session.
//!
//! The first user starts it, together with every other rank. `MPI_Finalize` stops it if no rank has
//! a session open, and a later session starts it again. Otherwise it runs until the process exits,
//! so that opening and closing a session waits for nobody. Hydra and Slurm let no rank come back,
//! so a process that has used a session tells them of its end only at the exit.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use settings::Settings;

use crate::environment::{self, Starting, complain};
use crate::prelude::*;
use crate::thread_level::ThreadLevel;
use crate::{comm, datatype, entry, lock, op, stdout};

/// Who uses the job.
#[derive(Clone, Copy, PartialEq)]
pub enum User {
    World,
    Session,
}

#[derive(Clone, Copy)]
enum Stage {
    Unstarted,
    Running(&'static raw::Job),
    /// `MPI_Finalize` has stopped it.
    Stopped(&'static raw::Job),
    Ended,
}

struct Lifecycle {
    stage: Stage,
    users: usize,
    has_had_session: bool,
    /// The process that started the job, as against a forked child.
    process: u32,
    /// Whether exit handlers are running, of which a later one may end the last user.
    is_exiting: bool,
}

static LIFECYCLE: Mutex<Lifecycle> = Mutex::new(Lifecycle {
    stage: Stage::Unstarted,
    users: 0,
    has_had_session: false,
    process: 0,
    is_exiting: false,
});

/// Adds a user, and returns the process that it uses.
pub fn acquire(user: User, threads: ThreadLevel) -> Result<&'static Arc<raw::Process>> {
    let mut lifecycle = lock(&LIFECYCLE);
    let is_first = matches!(lifecycle.stage, Stage::Unstarted);
    let job = lifecycle.run()?;
    lifecycle.users += 1;
    lifecycle.has_had_session |= user == User::Session;
    let has_threads = threads == ThreadLevel::MULTIPLE;
    // Threads that each keep to a session of their own still share the table.
    let is_serial = is_first && user == User::World && !has_threads;
    // SAFETY: below that level the only user makes one call at a time, up to and including that
    // which adds another, and only calls touch the table.
    unsafe { Pending::table().set_serial(is_serial) };
    job.process().set_serial(is_serial);
    entry::start_observing(job.process(), has_threads);
    environment::open(job);
    Ok(job.process())
}

/// Removes a user.
pub fn release(user: User) -> Result<()> {
    lock(&LIFECYCLE).release(user)
}

impl Lifecycle {
    fn run(&mut self) -> Result<&'static raw::Job> {
        let settings = || Settings::from_env().map_err(mpi_shim::Error::from);
        let job = match self.stage {
            Stage::Running(job) => return Ok(job),
            Stage::Unstarted => {
                stdout::flush_by_line();
                let job = raw::Job::start(&settings()?)?;
                predefine(&job)?;
                self.process = std::process::id();
                // SAFETY: the function may run at any time.
                unsafe { libc::atexit(on_exit) };
                job
            }
            Stage::Stopped(job) => job.restart(&settings()?)?,
            Stage::Ended => return Err(Error::new(MPI_ERR_OTHER, "the process has left its job")),
        };
        // SAFETY: a C program trusts its ranks, whose library uses a key only for the message it came with.
        unsafe { job.process().engine().keep_remote_keys() };
        let job = Box::leak(Box::new(job));
        self.stage = Stage::Running(job);
        Ok(job)
    }

    fn release(&mut self, user: User) -> Result<()> {
        let Stage::Running(job) = self.stage else {
            unreachable!("the job runs while it has a user");
        };
        self.users -= 1;
        let (process, goes_on) = (job.process(), self.users > 0);
        let has_stopped = match user {
            User::World => process.try_finish(goes_on),
            User::Session if goes_on => Ok(false),
            User::Session => process.finish_sends().map(|()| false),
        };
        if !goes_on {
            environment::close();
            comm::forget(raw::Comm::table().handles());
            self.stage = match has_stopped {
                Ok(false) => Stage::Running(job),
                Ok(true) => Stage::Stopped(job),
                Err(_) => Stage::Ended,
            };
        }
        if has_stopped? && !self.has_had_session {
            // It may go on to `_exit` or `exec`, which the launcher would take for a failure.
            process.leave_launcher()?;
        }
        self.end_if_due()
    }

    /// Leaves the job if the process is exiting and has finalized everything.
    fn end_if_due(&mut self) -> Result<()> {
        if !self.is_exiting || self.users > 0 || self.process != std::process::id() {
            return Ok(());
        }
        match std::mem::replace(&mut self.stage, Stage::Ended) {
            Stage::Running(job) => Ok(job.process().finish()?),
            Stage::Stopped(job) => Ok(job.process().leave_launcher()?),
            Stage::Unstarted | Stage::Ended => Ok(()),
        }
    }
}

/// Makes the predefined objects that need no world.
fn predefine(job: &raw::Job) -> Result<()> {
    static CLAIMED: AtomicBool = AtomicBool::new(false);
    let starting = &Starting::claim(&CLAIMED)?;
    datatype::predefine(starting);
    op::predefine(starting);
    Handle::predefine(MPI_GROUP_EMPTY, raw::Group::empty(), starting);
    attribute::describe_world(job.process().application());
    Ok(())
}

extern "C" fn on_exit() {
    // Whoever holds the lock is in the middle of a call, so the process has not finalized.
    let Ok(mut lifecycle) = LIFECYCLE.try_lock() else {
        return;
    };
    lifecycle.is_exiting = true;
    let _ignored = runtime::sanitizer::ignore();
    if let Err(error) = entry::guard(|| lifecycle.end_if_due()) {
        complain(&format!("cannot leave the job: {}", error.message()));
    }
}
