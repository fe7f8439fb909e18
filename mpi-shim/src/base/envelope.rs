//! Who a message is for, what a receive accepts, and how each ended.

use bytemuck::{Pod, Zeroable};

/// A process's number in the whole job, hidden servers included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct WorldRank(pub u32);

impl WorldRank {
    /// In a receive or probe, matches every source.
    pub const ANY: Self = Self(u32::MAX);

    /// The rank as an index.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl std::fmt::Display for WorldRank {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

/// A space of messages. Every value may be used, and none matches another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct ContextId(pub u32);

/// A message's label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct MatchTag(pub u32);

impl MatchTag {
    /// In a receive or probe, matches every tag.
    pub const ANY: Self = Self(u32::MAX);
}

/// What a message is matched by. In a receive or probe, the peer and the tag may be `ANY`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Envelope {
    /// The space that the message is in.
    pub context: ContextId,
    /// Its label.
    pub tag: MatchTag,
    /// The destination of a send, or the source of a receive. It is last, as the other two are stored
    /// and copied as one word.
    pub peer: WorldRank,
}

impl Envelope {
    /// Whether a receive with this envelope takes `message`.
    #[inline]
    pub fn accepts(self, message: Self) -> bool {
        self.context == message.context
            && (self.tag == message.tag || self.tag == MatchTag::ANY)
            && (self.peer == message.peer || self.peer == WorldRank::ANY)
    }
}

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    /// As soon as its buffer may be used again.
    Standard,
    /// Only once a receive has matched it.
    Synchronous,
}

/// How an operation ended, or what a probe found. Of a send, only `cancelled` means anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    /// Who sent the message.
    pub source: WorldRank,
    /// Its tag.
    pub tag: MatchTag,
    /// The bytes received; for a probe, the message's length.
    pub len: usize,
    /// Whether the message was longer than the buffer, which holds its beginning.
    pub truncated: bool,
    /// Whether the operation was cancelled before it matched.
    pub cancelled: bool,
}

/// An operation in progress. It names that operation until its outcome is taken or it is detached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct RequestId(pub(crate) u32);

impl From<RequestId> for u32 {
    #[inline]
    fn from(request: RequestId) -> Self {
        request.0
    }
}

impl RequestId {
    /// A send that was complete when it was started. It holds nothing, so it need not be tested.
    pub const COMPLETE: Self = Self(u32::MAX);
}

impl Outcome {
    pub(crate) fn cancelled() -> Self {
        Self {
            cancelled: true,
            ..Self::default()
        }
    }
}
