//! The safe, typed API: starting and ending a job.

mod active;
mod buffers;
mod collectives;
mod communicator;
mod epoch;
mod reduction;
mod scope;
mod window;

use std::fmt;
use std::sync::OnceLock;

use settings::Settings;

pub use active::ActiveMessages;
pub use communicator::Communicator;
pub use epoch::Epoch;
pub use reduction::{Custom, Element, Op, Reduction};
pub use scope::{Request, Scope};
pub use window::Window;

use crate::comm::{Comm, Process};
use crate::engine;
use crate::error::{Class, Error, Result};
use crate::job::Job;

/// This process's membership of a job.
///
/// End it with [`Mpi::finalize`]. A rank that ends without that looks to the others, and to the
/// launcher, like one that has failed.
pub struct Mpi {
    world: Communicator,
}

impl Mpi {
    /// Joins the job that the launcher started, with the settings in the environment. With no
    /// launcher, this process is a job of one rank.
    pub fn init() -> Result<Self> {
        Self::init_with(&Settings::from_env()?)
    }

    /// As [`Mpi::init`], with `settings` instead of the environment's.
    ///
    /// Under the `server` mapping the launcher starts extra processes. In those, this call serves
    /// windows until the job ends, and then exits.
    pub fn init_with(settings: &Settings) -> Result<Self> {
        Ok(Self::of(&Job::start(settings)?))
    }

    fn of(job: &Job) -> Self {
        Self {
            world: Communicator::new(job.rma_comm(&Comm::world(job.process()))),
        }
    }

    /// The communicator of all ranks.
    pub fn world(&self) -> Communicator {
        self.world.clone()
    }

    /// Finishes this rank's sends and waits for every rank to call this. Communicators that are
    /// left can then only fail.
    pub fn finalize(self) -> Result<()> {
        self.world.raw().process().finish()
    }
}

impl fmt::Debug for Mpi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mpi").field("world", &self.world).finish()
    }
}

/// Runs a job of `size` ranks as threads of this process, and returns what `rank` gives in each.
/// Every rank opens the device for itself, so messages take the same paths as between processes.
///
/// It is meant for tests: once a rank fails, or after three minutes, the other ranks' calls fail
/// instead of waiting. The error is that of the rank that failed first.
///
/// ```
/// use mpi_shim::{Op, Settings, run_threads};
///
/// let settings = Settings::default().with_device("soft0".into());
/// let sums = run_threads(3, &settings, |world| {
///     world.all_reduce_value(world.rank().0 + 1, Op::Sum)
/// })?;
/// assert_eq!(sums, [6, 6, 6]);
/// # Ok::<(), mpi_shim::Error>(())
/// ```
///
/// # Panics
///
/// If a rank panics, or the job cannot start.
pub fn run_threads<T: Send>(
    size: usize,
    settings: &Settings,
    rank: impl Fn(&Communicator) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    if size == 0 {
        return Err(Error::new(Class::Arg, "a job needs at least one rank"));
    }
    let is_served = settings.rma == settings::Rma::Server;
    let servers = if is_served {
        settings.servers.unwrap_or(1)
    } else {
        0
    };
    // Others may notice that a rank has stopped, and return, before it returns the reason.
    let (first_cause, first_loss) = (OnceLock::new(), OnceLock::new());
    let values = engine::run_threads(size + servers, settings, |engine| {
        let job = Job::of(Process::new(engine));
        let process = job.process();
        let value = (!process.is_server())
            .then(|| rank(&Mpi::of(&job).world))
            .transpose();
        let outcome = value.and_then(|value| process.finish().map(|()| value));
        let note = |error| match process.engine().lock().check() {
            Err(engine::Failure::PeerLost { .. }) => first_loss.set(error),
            _ => first_cause.set(error),
        };
        outcome.map_err(note).ok().flatten()
    });
    (first_cause.into_inner().or(first_loss.into_inner()))
        .map_or_else(|| Ok(values.into_iter().flatten().collect()), Err)
}
