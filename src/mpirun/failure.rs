//! The ways in which a rank can fail, and how each is told to the user.

use std::fmt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use nix::sys::signal::Signal;

use super::foreign;
use super::pmi::Stage;

/// Why a rank ends its job.
#[derive(Debug)]
pub enum Failure {
    ForeignLibrary(String),
    BadRequest(String),
    Killed(i32),
    NeverFinalized,
    NeverInitialized,
    Exited(i32),
    Aborted(i32),
}

impl Failure {
    /// What is wrong, if anything, with a rank's ending at `stage` in a job of `size` processes.
    pub fn of_exit(status: ExitStatus, stage: Stage, size: usize) -> Option<Self> {
        let inside_mpi = matches!(stage, Stage::Initialized | Stage::InBarrier);
        match status.code() {
            Some(0) => (inside_mpi && size > 1).then_some(Self::NeverFinalized),
            Some(code) => Some(Self::Exited(code)),
            None => status.signal().map(Self::Killed),
        }
    }

    /// Orders the failures of one job, likeliest cause first. A rank that loses its peer aborts,
    /// and the launcher may hear of that before it hears of the peer.
    pub fn precedence(&self) -> u8 {
        match self {
            Self::ForeignLibrary(_) | Self::BadRequest(_) => 0,
            Self::Killed(_) => 1,
            Self::NeverFinalized | Self::NeverInitialized | Self::Exited(_) => 2,
            Self::Aborted(_) => 3,
        }
    }

    /// The launcher's exit status, which is never 0.
    pub fn status(&self) -> u8 {
        match *self {
            Self::Killed(signal) => 128 + signal as u8,
            Self::Exited(code) | Self::Aborted(code) => (code as u8).max(1),
            _ => 1,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ForeignLibrary(library) => write!(f, "loaded {}", foreign::explain(library)),
            Self::BadRequest(line) => {
                let start: String = line.chars().take(80).collect();
                write!(
                    f,
                    "sent a request that this launcher does not serve: {start:?}"
                )
            }
            Self::Killed(number) => match Signal::try_from(*number) {
                Ok(signal) => write!(f, "was killed by {signal}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
            Self::NeverFinalized => write!(f, "exited without calling MPI_Finalize"),
            Self::NeverInitialized => write!(f, "exited while other ranks wait for it in MPI_Init"),
            Self::Exited(code) => write!(f, "exited with status {code}"),
            Self::Aborted(code) => write!(f, "aborted the job with code {code}"),
        }
    }
}
