//! One-sided operations as active messages: the origin's [`Line`] sends a [`Request`], and the
//! agent at the target, or at its server, runs it and perhaps sends an [`Answer`].
//!
//! An agent runs each origin's requests in order, so one answer vouches for all earlier requests.

mod agent;
mod ledger;
mod queue;

use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

pub(super) use agent::{Agent, Windows};
pub(super) use ledger::{Answers, Ledger, Line, Payload};

use crate::engine::{self, ActiveMessage, Core, HandlerId, WorldRank};

pub(super) const REQUEST: HandlerId = HandlerId(0);
pub(super) const ANSWER: HandlerId = HandlerId(1);
/// The application's own active messages.
pub(super) const APPLICATION: HandlerId = HandlerId(2);

/// Names one rank's part of a window in the whole job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct WindowId {
    pub owner: WorldRank,
    pub serial: u32,
}

/// A request's place among those from one process to another, from 1 on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Sequence(u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u8)]
pub(super) enum Kind {
    /// Asks only for an answer.
    #[default]
    Ping,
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
    /// Asks a server to map a window's memory.
    Adopt,
    /// Tells a server that a window is gone.
    Release,
}

impl Kind {
    /// Whether the agent answers as soon as it has run the request.
    fn is_answered(self) -> bool {
        use Kind::*;
        matches!(
            self,
            Ping | Get | GetAccumulate | CompareAndSwap | Locate | Adopt
        )
    }
}

/// A request's header. The payload is the target's layout, if it has a pattern, and then any data.
#[derive(Clone, Copy, Debug, Default, NoUninit, CheckedBitPattern)]
#[repr(C)]
pub(super) struct Request {
    pub sequence: Sequence,
    pub window: WindowId,
    /// The target's span.
    pub start: u64,
    pub len: u64,
    /// What a compare-and-swap compares with.
    pub expected: [u8; 8],
    /// The items in the target's pattern; 0 if it has none.
    pub count: u32,
    /// An accumulate's predefined datatype and operation.
    pub element: u16,
    pub op: u8,
    pub kind: Kind,
}

impl Request {
    pub fn of(kind: Kind) -> Self {
        Self {
            kind,
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
#[repr(u64)]
enum Verdict {
    /// The payload is what was asked for, if anything.
    Done,
    /// The lock is held. Later requests may have been answered already.
    Granted,
    /// The payload says why not.
    Refused,
}

/// An answer's header.
#[derive(Clone, Copy, Debug, NoUninit, CheckedBitPattern)]
#[repr(C)]
struct Answer {
    sequence: Sequence,
    window: WindowId,
    verdict: Verdict,
}

fn decode<T: CheckedBitPattern>(header: &[u8]) -> Option<T> {
    bytemuck::checked::try_pod_read_unaligned(header).ok()
}

/// A message's header; if it is malformed, the engine is stopped.
pub(super) fn header_of<T: CheckedBitPattern>(
    core: &mut Core,
    message: ActiveMessage,
) -> Option<T> {
    let header = decode(message.header);
    if header.is_none() {
        break_off(core, message.source, "a malformed one-sided message");
    }
    header
}

/// Stops the engine, because `rank` has broken the protocol by sending `what`.
#[cold]
pub(super) fn break_off(core: &mut Core, rank: WorldRank, what: &str) {
    let reason = format!("it sent {what}");
    core.fail(engine::Error::PeerLost { rank, reason });
}

/// Sends `payload`, and frees it once it has left.
fn send_owned(core: &mut Core, to: WorldRank, id: HandlerId, header: &[u8], payload: Vec<u8>) {
    // SAFETY: the bytes live until the request completes, and do not move with their `Vec`.
    let request = unsafe { core.isend_active(to, id, header, payload.as_ptr(), payload.len()) };
    core.detach_then(request, move |_, _| drop(payload));
}
