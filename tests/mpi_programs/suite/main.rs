//! Runs C, Fortran and Python programs on the `libmpi` of `cargo xtask dist`.
//!
//! The outside suites run in a quick form, unless `MPI_PROGRAMS_ALL` is set.

mod abi;
mod applications;
mod building;
mod calls;
mod cards;
mod clusters;
mod conda;
mod files;
mod fortran;
mod launchers;
mod mpi4py;
mod preload;
mod process_states;
mod recording;
mod sessions;
mod two_hosts;
mod waiting;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use testkit::{Finished, Run, dist, farside, repository, scratch};

const SECONDS: u64 = 300;
const LINKS: [&str; 2] = ["shm", "tcp"];

fn runs_all() -> bool {
    std::env::var_os("MPI_PROGRAMS_ALL").is_some()
}

/// The deadline of a job of an outside suite.
fn suite_seconds() -> u64 {
    if runs_all() { 10 * SECONDS } else { SECONDS }
}

/// A file of `programs`.
fn source(name: &str) -> PathBuf {
    repository().join("tests/mpi_programs/programs").join(name)
}

/// `farside mpirun`, to which the program's arguments can be added.
fn mpirun(ranks: usize, link: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = farside();
    command
        .args(["mpirun", "-n", &ranks.to_string()])
        .arg(program);
    let device = testkit::mpi_settings().device;
    command
        .env("FARSIDE_DEVICE", device.unwrap_or_default())
        .env("FARSIDE_LINK", link);
    command
}

/// An executable in a temporary folder.
struct Program {
    path: PathBuf,
    folder: Box<dyn AsRef<Path>>,
}

impl Program {
    fn build(compiler: &mut Command) -> Self {
        let folder = scratch();
        let path = folder.path().join("program");
        compiler
            .current_dir(&folder)
            .arg("-o")
            .arg(&path)
            .succeeds_within(SECONDS);
        Self {
            path,
            folder: Box::new(folder),
        }
    }

    /// Builds a C file of `programs` with Farside's `mpicc`.
    fn of(name: &str) -> Self {
        let mut mpicc = Command::new(dist().join("bin/mpicc"));
        Self::build(
            mpicc
                .args(["-O1", "-Wall", "-Werror", "-pthread"])
                .arg(source(name)),
        )
    }

    fn folder(&self) -> &Path {
        (*self.folder).as_ref()
    }

    #[track_caller]
    fn passes(&self, ranks: usize, link: &str) {
        let mut job = mpirun(ranks, link, &self.path);
        job.current_dir(self.folder());
        all_passed(&job.succeeds_within(SECONDS), ranks);
    }
}

/// Checks that each rank of one of `programs` reached its end.
#[track_caller]
fn all_passed(finished: &Finished, ranks: usize) {
    for rank in 0..ranks {
        finished.says(&format!("rank {rank} of {ranks} passed"));
    }
}
