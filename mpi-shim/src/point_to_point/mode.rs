//! The four modes of a send.
#![forbid(unsafe_code)]

use crate::engine::SendMode;

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As soon as its buffer may be used again.
    Standard,
    /// Once a receive has matched it.
    Synchronous,
    /// At once, if the attached buffer has room for it.
    Buffered,
    /// As `Standard`; the caller promises that the receive is posted.
    Ready,
}

impl Mode {
    /// `None` if the engine cannot be given the caller's buffer.
    #[inline]
    pub(super) fn direct(self) -> Option<SendMode> {
        match self {
            Self::Standard | Self::Ready => Some(SendMode::Standard),
            Self::Synchronous => Some(SendMode::Synchronous),
            Self::Buffered => None,
        }
    }
}
