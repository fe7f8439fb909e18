//! What requests and replies say.

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

use crate::engine::{self, ActiveMessage, Core, HandlerId, WorldRank};
use crate::rma::allocator::LARGEST_PAGE;
use crate::rma::shared_memory::Recipient;

pub const REQUEST: HandlerId = HandlerId(0);
pub const REPLY: HandlerId = HandlerId(1);
/// The application's own active messages.
pub const APPLICATION: HandlerId = HandlerId(2);

/// Names one rank's part of a window in the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct PartId {
    pub owner: WorldRank,
    pub serial: u32,
}

/// A request's place among those from one process to another, from 1 on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Sequence(pub u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub enum Opcode {
    /// Asks only for a reply.
    #[default]
    Flush,
    Put,
    Get,
    Accumulate,
    GetAccumulate,
    CompareAndSwap,
    LockShared,
    LockExclusive,
    Unlock,
    /// Asks how to reach a run of a dynamic window with WRITE and READ.
    Locate,
    /// Asks a server for a part; the payload is an [`Allocation`].
    Allocate,
    /// Tells a server that the part is gone.
    Free,
}

impl Opcode {
    /// Whether the target replies as soon as it has run the request.
    pub fn has_reply(self) -> bool {
        use Opcode::*;
        matches!(
            self,
            Flush | Get | GetAccumulate | CompareAndSwap | Locate | Allocate
        )
    }
}

/// The payload that follows is the target's layout, if it has a pattern, and then any data.
#[derive(Clone, Copy, Debug, Default, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct RequestHeader {
    pub sequence: Sequence,
    pub part: PartId,
    /// The target's shape.
    pub start: u64,
    pub len: u64,
    /// What a compare-and-swap compares with.
    pub expected: [u8; 8],
    /// The items in the target's pattern; 0 if it has none.
    pub count: u32,
    /// An accumulate's predefined datatype and operation.
    pub element: u8,
    pub op: u8,
    /// Whether a put or an accumulate is to be answered as a flush would be.
    pub is_flushed: bool,
    pub opcode: Opcode,
}

impl RequestHeader {
    pub fn of(opcode: Opcode) -> Self {
        Self {
            opcode,
            ..Self::default()
        }
    }
}

/// The memory that a server is to make, serve and share with the part's owner.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Allocation {
    pub owner: Recipient,
    /// All its bytes. The part's data begins at [`Allocation::DATA`], after its control words.
    pub len: usize,
    pub may_conflict: usize,
}

impl Allocation {
    pub const DATA: usize = LARGEST_PAGE;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u64)]
pub enum Outcome {
    /// The payload is what was asked for, if anything.
    Done,
    /// The lock is held. Later requests may have had their replies already.
    Granted,
    /// The payload says why not.
    Refused,
}

#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub struct ReplyHeader {
    pub sequence: Sequence,
    pub part: PartId,
    pub outcome: Outcome,
}

pub fn decode<T: CheckedBitPattern>(header: &[u8]) -> Option<T> {
    bytemuck::checked::try_pod_read_unaligned(header).ok()
}

/// A message's header; if it is malformed, the engine is stopped.
pub fn header_of<T: CheckedBitPattern>(core: &mut Core, message: ActiveMessage) -> Option<T> {
    let header = decode(message.header);
    if header.is_none() {
        protocol_error(core, message.source, "a malformed one-sided message");
    }
    header
}

/// Stops the engine, because `rank` has broken the protocol by sending `what`.
#[cold]
pub fn protocol_error(core: &mut Core, rank: WorldRank, what: &str) {
    let reason = format!("it sent {what}");
    core.fail(engine::Failure::PeerLost { rank, reason });
}
