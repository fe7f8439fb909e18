//! What tells one collective's messages from those of any other: its context and its tag.
//!
//! A tag holds the call's number, its kind and its root. So ranks that disagree on those never take
//! each other's data, and a message that is left over from a bad call spoils no later one.
#![forbid(unsafe_code)]

use crate::comm::{Call, Channel};
use crate::engine::MatchTag;

/// The bits of a tag below the call's number: 4 for its kind, and 8 for its root or its length.
const DETAIL_BITS: u32 = 12;

/// An exchange that the library makes for itself. It travels in a context that no call of the
/// application's can reach, and no message of one kind matches a receive of another.
#[derive(Clone, Copy)]
pub(crate) enum Exchange {
    /// Who belongs to a new communicator, and what it is for.
    Members,
    /// The same, for `MPI_Comm_idup`.
    MembersLater,
    /// The remote group of a new intercommunicator.
    RemoteGroup,
    /// The edges of a distributed graph.
    Edges,
    /// The size of each part of a new window.
    WindowSizes,
    /// Whether a step in making a window has succeeded.
    WindowStatus,
    /// How each part of a new window is reached.
    WindowParts,
    /// Which rank has which set of active-message handlers.
    Endpoints,
    /// The barrier after a new active-message handler.
    Register,
    /// The barrier of a fence.
    Fence,
    /// The barrier before a window goes.
    Free,
    /// The arguments or the outcome of a call on a file.
    File,
    /// The steps of a collective read of a file.
    FileRead,
    /// The steps of a collective write.
    FileWrite,
}

/// What every rank of a collective must agree on.
#[derive(Clone, Copy)]
pub(super) struct Label {
    pub channel: Channel,
    /// Below 16.
    pub kind: u32,
    pub root: u32,
    /// The bytes that the choice of algorithm depends on, or 0.
    pub len: usize,
}

impl Label {
    pub fn of(exchange: Exchange) -> Self {
        Self {
            channel: Channel::Library,
            kind: exchange as u32,
            root: 0,
            len: 0,
        }
    }

    #[inline(always)]
    pub fn signature(self) -> u16 {
        let form = u64::from(self.root) << 7 | u64::from(self.kind) << 3 | self.channel as u64;
        let mixed = (self.len as u64 ^ form << 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (mixed >> 48) as u16
    }

    #[inline(always)]
    pub fn tag(self, call: Call) -> MatchTag {
        match self.channel {
            Channel::PersistentCollective => persistent_tag(call),
            _ => MatchTag(numbered(call) | self.kind << 8 | self.root & 0x7f),
        }
    }
}

/// `tag`, for an algorithm that was chosen by the data's length. Another algorithm's messages might
/// happen to be as long as its own.
pub(super) fn with_length(tag: MatchTag, call: Call) -> MatchTag {
    MatchTag(tag.0 & !0xff | 0x80 | u32::from(call.signature) & 0x7f)
}

/// A persistent collective may outlive any number of later calls, so its tag keeps all of its number.
fn persistent_tag(call: Call) -> MatchTag {
    MatchTag((call.sequence ^ u32::from(call.signature) << 15) & i32::MAX as u32)
}

/// Whether `tag`, on `channel`, is one of `call`'s.
pub(super) fn belongs_to(channel: Channel, tag: MatchTag, call: Call) -> bool {
    match channel {
        Channel::PersistentCollective => tag == persistent_tag(call),
        _ => tag.0 >> DETAIL_BITS << DETAIL_BITS == numbered(call),
    }
}

#[inline(always)]
fn numbered(call: Call) -> u32 {
    call.sequence << DETAIL_BITS & i32::MAX as u32
}
