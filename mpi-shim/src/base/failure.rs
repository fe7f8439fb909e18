//! Why the engine could not start or go on.

use super::envelope::WorldRank;

/// The result of an engine call.
pub type Result<T> = std::result::Result<T, Failure>;

/// A failure of the engine. All but [`Failure::Memory`] are final: the engine has let go of every
/// buffer, and each later wait gives the same error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Failure {
    /// The settings, the device or another rank did not allow the job to start.
    #[error("MPI cannot start: {0}")]
    Startup(String),
    /// The launcher has gone, or broke its protocol.
    #[error("the launcher failed: {0}")]
    Launcher(String),
    /// A peer has died, cannot be reached or broke the protocol.
    #[error("lost contact with rank {rank}: {reason}")]
    PeerLost {
        /// The peer.
        rank: WorldRank,
        /// What showed it.
        reason: String,
    },
    /// The device refused a call.
    #[error("the device failed: {0}")]
    Device(String),
    /// Memory could not be allocated or exposed.
    #[error("{0}")]
    Memory(String),
    /// An active-message handler or a task could not go on.
    #[error("{0}")]
    Handler(String),
    /// The engine has been finalized.
    #[error("MPI has been finalized")]
    Finalized,
}

impl From<verbs::Error> for Failure {
    #[cold]
    fn from(error: verbs::Error) -> Self {
        Self::Device(error.to_string())
    }
}
