//! The engine's vocabulary: who a message is for, what a receive accepts, and how each ended.

use bytemuck::{Pod, Zeroable};
use verbs::RemoteKey;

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
pub struct Tag(pub u32);

impl Tag {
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
    pub tag: Tag,
    /// The destination of a send, or the source of a receive. It is last, as the other two are stored
    /// and copied as one word.
    pub peer: WorldRank,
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
pub struct Status {
    /// Who sent the message.
    pub source: WorldRank,
    /// Its tag.
    pub tag: Tag,
    /// The bytes received; for a probe, the message's length.
    pub len: usize,
    /// Whether the message was longer than the buffer, which holds its beginning.
    pub truncated: bool,
    /// Whether the operation was cancelled before it matched.
    pub cancelled: bool,
}

/// An operation in progress. It names that operation until its status is taken or it is detached.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Request(pub(crate) u32);

impl Request {
    /// A send that was complete when it was started. It holds nothing, so it need not be tested.
    pub const COMPLETE: Self = Self(u32::MAX);
}

/// A receive, or a send that waits for its receive, which nothing has matched.
#[derive(Clone, Copy, Debug)]
pub struct Unmatched {
    /// What cancels it.
    pub request: Request,
    /// The envelope that it was started with.
    pub envelope: Envelope,
    /// Whether it is a receive.
    pub is_receive: bool,
}

/// A message that a matched probe took out of the queue.
#[derive(Debug, PartialEq, Eq)]
pub struct Matched(pub(crate) u32);

/// The number of an active-message handler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HandlerId(pub u8);

/// A place in a peer's exposed memory, as plain bytes that can be sent to other ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteAddress {
    pub(crate) address: u64,
    pub(crate) key: u64,
}

impl RemoteAddress {
    #[inline]
    pub(crate) fn new(start: *const u8, key: RemoteKey) -> Self {
        Self {
            address: start.expose_provenance() as u64,
            key: key.0.into(),
        }
    }

    #[inline]
    pub(crate) fn remote_key(self) -> RemoteKey {
        RemoteKey(self.key as u32)
    }

    /// The place `bytes` further on.
    #[inline]
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        let address = self.address.wrapping_add(bytes);
        Self { address, ..self }
    }

    /// The virtual address in the process that exposed it.
    #[inline]
    pub fn address(self) -> u64 {
        self.address
    }
}

/// A point in the sequence of one-sided operations to one peer. They complete in order, so a
/// ticket that is done vouches for every earlier one. It holds nothing, and may be forgotten.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) peer: WorldRank,
    pub(crate) sequence: u64,
}

/// Which 64-bit atomics the device has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atomics {
    /// None.
    None,
    /// They are atomic with each other, but not with the CPU's.
    Device,
    /// They are atomic with the CPU's too.
    Global,
}

/// What the path to a peer can do.
#[derive(Clone, Copy, Debug)]
pub struct PathAttributes {
    /// Whether the caller's own CPU does a one-sided operation on allocated memory, within the call.
    pub direct: bool,
    /// Whether any other transfer needs one of the peer's CPUs.
    pub needs_cpu: bool,
    /// Which atomics it has.
    pub atomics: Atomics,
}
