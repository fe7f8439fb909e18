//! What Farside's tests share. Every helper panics, with the cause, where it cannot do its job.
//! Deadlines are in seconds.
//!
//! | To | Use |
//! |---|---|
//! | run a command, now or in the background | [`Run`] |
//! | bound a closure or a polling loop | [`within`], [`until`] |
//! | run part of a test in another process | [`rerun_as`], [`role`] |
//! | find files and ports | [`dist`], [`farside`], [`repository`], [`scratch`], [`free_port`] |
//! | run as in a locked-down container | [`Confined`] |
//! | run on other "hosts" | [`Host`] |
//! | run beside SoftRoCE and Soft-iWARP | [`guest`] |
//! | run MPI's tests on a card or a model | [`mpi_settings`], [`passes_under_model`], [`under_every_card`] |
//! | install from PyPI or conda-forge | [`conda_environment`], [`pip_environment`], [`pip_source`], [`cached`] |

mod cache;
mod deadline;
mod mpi;
mod paths;
mod ports;
mod process;
mod sandbox;

pub use cache::{cached, conda_environment, pip_environment, pip_source};
pub use deadline::{until, within};
pub use mpi::{
    is_iwarp, is_possible, made_possible, mpi_settings, passes_under_model, possible_flags,
};
pub use paths::{dist, farside, repository, scratch};
pub use ports::free_port;
pub use process::{Background, Finished, Run, rerun_as, role, shell};
pub use sandbox::{Confined, Host, RXE_ADDRESS, SIW_ADDRESS, guest};
