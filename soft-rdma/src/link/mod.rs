//! The links that carry packets between device instances.
//!
//! Packets come in through a lane's [`Rings`] or through the [`SocketInput`], each under a lock of
//! its own. They leave through [`Links`]: on shared memory under the lock of one ring, and otherwise
//! under that of the [`Fabric`], which also makes and ends links.

mod backlog;
mod burst;
mod capture;
mod control;
mod dial;
mod dispatch;
mod fabric;
pub mod faults;
mod handshake;
mod hello;
mod hosts;
mod links;
mod multicast;
mod node;
mod peer;
mod rings;
mod roce;
mod shm;
mod shortage;
mod socket_input;
mod socket_output;
mod tap;
mod tcp;

use rustix::io::Errno;

pub use self::fabric::Fabric;
pub use self::hello::{Hello, Verdict};
pub use self::links::Links;
pub use self::multicast::Membership;
pub use self::node::LocalNode;
pub use self::rings::Rings;
pub use self::socket_input::SocketInput;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::tcp::handshake::Handshake as TcpHandshake;

/// How far a handshake has got.
pub enum Step {
    Waiting,
    /// The peer is who it must be.
    Met(Hello),
}

/// Why there is no link.
pub enum Failure {
    TryLater,
    /// Nothing is there, which programs meet in the ordinary course of things.
    Absent(String),
    /// Something is wrong that the user must mend.
    Refused(String),
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::MFILE => Self::Refused(format!("this process {}", hello::OUT_OF_DESCRIPTORS)),
            Errno::NFILE | Errno::NOMEM | Errno::NOBUFS => Self::Refused(errno.to_string()),
            _ => Self::Absent(errno.to_string()),
        }
    }
}

impl From<provider::Error> for Failure {
    fn from(error: provider::Error) -> Self {
        Self::Refused(error.to_string())
    }
}
