//! InfiniBand transport packets as the device's parts pass them to each other, and their framing
//! on the `shm` and `tcp` links.

mod frame;
mod icrc;
mod marking;
mod numbers;
mod opcode;
mod roce;
mod syndrome;

pub use frame::{BASE_LEN, EXTENDED_LEN, Malformed};
pub use icrc::{Flow, ROCE_PORT, ip_header};
pub use marking::Marking;
pub use numbers::{Key, Psn, Qpn};
pub use opcode::{Opcode, Traits};
pub use roce::ROCE_OVERHEAD;
pub use syndrome::{Nak, Syndrome, rnr_delay};

bitflags::bitflags! {
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Flags: u8 {
        const SOLICITED = 1;
        const ACK_REQUEST = 1 << 1;
        /// `Header::ack` acknowledges the opposite direction, which saves a packet.
        const CARRIES_ACK = 1 << 2;
        /// The requester has placed this WRITE's data itself, and only notifies.
        const PLACED = 1 << 3;
    }
}

/// A packet without its payload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub opcode: Opcode,
    pub flags: Flags,
    pub dest: Qpn,
    pub psn: Psn,
    /// In a request with `CARRIES_ACK`, the sequence number that the sender expects next. In a
    /// response, the count of messages that the responder has completed.
    pub ack: Psn,
    /// In a response, its [`Syndrome`]. In a request, the log2 of the sender's path MTU, by which
    /// a large packet counts its sequence numbers; zero if the packet is within one MTU.
    pub detail: u8,
    /// The payload's length.
    pub len: u32,
    /// Zero unless the opcode has [`Traits::EXTENDED`].
    pub extension: Extension,
}

/// The fields of InfiniBand's extended transport headers, laid over each other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Extension {
    /// The remote address of a WRITE, READ or atomic, or a datagram's [`Marking`].
    pub address: u64,
    /// The remote key, or a datagram's Q_Key.
    pub key: u32,
    /// The whole length of a WRITE or READ, or a datagram's source queue pair.
    pub length: u32,
    /// Immediate data, a key to invalidate, an atomic's swap or add value, or its result.
    pub operand: u64,
    /// What a compare-and-swap expects.
    pub compare: u64,
}

/// How many sequence numbers `len` bytes use at a path MTU of `1 << mtu_shift`.
#[inline]
pub fn packets(len: u32, mtu_shift: u8) -> u32 {
    (len.saturating_sub(1) >> mtu_shift) + 1
}
