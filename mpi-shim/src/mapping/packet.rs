//! The header of every packet, whichever mapping carries it. All ranks share one byte order.

use bytemuck::{Pod, Zeroable};

use crate::base::{ContextId, Envelope, Lent, MatchTag, WorldRank};

/// What a packet is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Kind(u8);

impl Kind {
    /// A tagged message, or the first piece of one.
    pub const EAGER: Self = Self(0);
    /// The next piece of the message before it.
    pub const MORE: Self = Self(1);
    /// An active message, or the first piece of one: `tag` bytes of header, and then the payload.
    pub const ACTIVE: Self = Self(2);
    /// A tagged message whose sender waits for the receive. A short payload follows the offer.
    pub const OFFER: Self = Self(3);
    /// The same for an active message, whose header follows the offer.
    pub const ACTIVE_OFFER: Self = Self(4);
    /// Clear to send.
    pub const CLEAR: Self = Self(5);
    /// The next segment of the transfer that `tag` names.
    pub const DATA: Self = Self(6);
    /// The transfer that `tag` names has been read or written.
    pub const DONE: Self = Self(7);
    /// Withdraws the offer of the transfer that `tag` names.
    pub const CANCEL: Self = Self(8);
    /// The offer of the transfer that `tag` names has been withdrawn.
    pub const CANCELLED: Self = Self(9);
    /// Send no more payload unasked if `tag` is 1, and go on if it is 0.
    pub const THROTTLE: Self = Self(10);
    /// Nothing but the header's `handled`.
    pub const NOTE: Self = Self(11);
    /// This kind and those after it are the eager mappings' own, and go no further.
    pub const CREDIT: Self = Self(12);
    pub const WAKE: Self = Self(13);
    pub const RESEND: Self = Self(14);

    /// What it is to a replay.
    pub fn purpose(self) -> record::Purpose {
        match self {
            Self::EAGER => record::Purpose::Eager,
            Self::ACTIVE => record::Purpose::Active,
            Self::MORE | Self::DATA => record::Purpose::More,
            Self::OFFER | Self::ACTIVE_OFFER => record::Purpose::Offer,
            _ if self.is_urgent() => record::Purpose::Urgent,
            _ => record::Purpose::Notice,
        }
    }

    /// Whether its sender needs it handled even while the application computes.
    pub fn is_urgent(self) -> bool {
        matches!(
            self,
            Self::ACTIVE | Self::OFFER | Self::ACTIVE_OFFER | Self::CLEAR | Self::CANCEL
        )
    }
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Header {
    pub kind: Kind,
    pub handler: u8,
    /// How many of the receiver's urgent messages the sender has handled.
    pub handled: u16,
    /// The bytes in all the message's pieces.
    pub len: u32,
    pub context: ContextId,
    pub tag: MatchTag,
}

impl Header {
    #[inline]
    pub fn new(kind: Kind, word: u32) -> Self {
        Self {
            kind,
            tag: MatchTag(word),
            ..Self::default()
        }
    }

    #[inline]
    pub fn tagged(kind: Kind, Envelope { context, tag, .. }: Envelope) -> Self {
        Self {
            kind,
            context,
            tag,
            ..Self::default()
        }
    }
}

/// A header as it travels, with what flow control adds to it.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Frame {
    pub header: Header,
    /// The bytes that come with it.
    pub len: u32,
    /// How much the sender has taken from the opposite direction, in the mapping's own unit.
    pub consumed: u32,
}

/// A packet that has arrived. Its payload stays as it is until it is released, and is not aligned.
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub source: WorldRank,
    pub header: Header,
    pub payload: Lent<'static>,
}

impl Packet {
    #[inline]
    pub fn envelope(&self) -> Envelope {
        Envelope {
            peer: self.source,
            context: self.header.context,
            tag: self.header.tag,
        }
    }
}
