//! The classes of receives, by the wildcards that they have.

use crate::base::{Envelope, MatchTag, WorldRank};

/// A receive names its source or not, and its tag or not.
pub const CLASSES: usize = 4;

/// Bit 0 stands for any source, and bit 1 for any tag.
#[inline]
pub fn class(pattern: Envelope) -> usize {
    usize::from(pattern.peer == WorldRank::ANY) | usize::from(pattern.tag == MatchTag::ANY) << 1
}

/// `envelope` with the wildcards of `class` added.
#[inline]
pub fn widened(envelope: Envelope, class: usize) -> Envelope {
    Envelope {
        peer: [envelope.peer, WorldRank::ANY][class & 1],
        tag: [envelope.tag, MatchTag::ANY][class >> 1 & 1],
        ..envelope
    }
}
