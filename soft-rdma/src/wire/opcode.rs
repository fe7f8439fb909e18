//! The opcodes of InfiniBand's base transport header.

use provider::abi::{QpType, WrOpcode};

bitflags::bitflags! {
    /// What an opcode says about its packet.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Traits: u16 {
        const SEND = 1;
        const WRITE = 1 << 1;
        const READ = 1 << 2;
        const ATOMIC = 1 << 3;
        /// It goes from responder to requester.
        const RESPONSE = 1 << 4;
        /// It starts a message.
        const FIRST = 1 << 5;
        /// It ends a message.
        const LAST = 1 << 6;
        const IMMEDIATE = 1 << 7;
        const INVALIDATE = 1 << 8;
        /// Its header has an extension.
        const EXTENDED = 1 << 9;
    }
}

/// A transport service in the top three bits, and an operation in the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Opcode(pub u8);

const UC: u8 = 0x20;
const UD: u8 = 0x60;
const SEND_FIRST: u8 = 0x00;
const WRITE_FIRST: u8 = 0x06;
const READ_RESPONSE_FIRST: u8 = 0x0d;
const SEND_LAST_INVALIDATE: u8 = 0x16;

impl Opcode {
    pub const READ_REQUEST: Self = Self(0x0c);
    pub const ACKNOWLEDGE: Self = Self(0x11);
    pub const ATOMIC_ACKNOWLEDGE: Self = Self(0x12);
    pub const COMPARE_SWAP: Self = Self(0x13);
    pub const FETCH_ADD: Self = Self(0x14);
    /// No transport packet, but a message between the two devices. From the manufacturers' range.
    pub const CONTROL: Self = Self(0xff);

    /// One packet of a SEND or WRITE.
    #[inline]
    pub fn of_message(service: QpType, request: WrOpcode, first: bool, last: bool) -> Self {
        let (base, immediate) = match request {
            WrOpcode::SEND_WITH_INV if last => return Self(SEND_LAST_INVALIDATE + u8::from(first)),
            WrOpcode::RDMA_WRITE => (WRITE_FIRST, 0),
            WrOpcode::RDMA_WRITE_WITH_IMM => (WRITE_FIRST, 1),
            WrOpcode::SEND_WITH_IMM => (SEND_FIRST, 1),
            _ => (SEND_FIRST, 0),
        };
        let position = match (first, last) {
            (true, false) => 0,
            (false, false) => 1,
            (false, true) => 2 + immediate,
            (true, true) => 4 + immediate,
        };
        Self(Self::service_bits(service) + base + position)
    }

    /// One packet of a READ's response.
    pub fn of_read_response(first: bool, last: bool) -> Self {
        let position = match (first, last) {
            (true, false) => 0,
            (false, false) => 1,
            (false, true) => 2,
            (true, true) => 3,
        };
        Self(READ_RESPONSE_FIRST + position)
    }

    /// The opcode of one of the packets that this one is cut into.
    pub fn part(self, is_first: bool, is_last: bool) -> Self {
        let mut wanted = self.traits() - Traits::EXTENDED;
        if !is_first {
            wanted -= Traits::FIRST;
        }
        if !is_last {
            wanted -= Traits::LAST | Traits::IMMEDIATE | Traits::INVALIDATE;
        }
        let of_service = (0..0x20).map(|operation| Self(self.0 & 0xe0 | operation));
        [self]
            .into_iter()
            .chain(of_service)
            .find(|opcode| opcode.traits() - Traits::EXTENDED == wanted)
            .unwrap_or(self)
    }

    pub fn is_datagram(self) -> bool {
        self.belongs_to(QpType::UD)
    }

    #[inline]
    pub fn belongs_to(self, service: QpType) -> bool {
        self.0 & 0xe0 == Self::service_bits(service)
    }

    /// Empty for an opcode that the device does not know.
    #[inline]
    pub fn traits(self) -> Traits {
        static TABLE: [Traits; 256] = table();
        TABLE[usize::from(self.0)]
    }

    #[inline]
    fn service_bits(service: QpType) -> u8 {
        match service {
            QpType::UC => UC,
            QpType::UD => UD,
            _ => 0,
        }
    }
}

const fn table() -> [Traits; 256] {
    const SEND: u16 = Traits::SEND.bits();
    const WRITE: u16 = Traits::WRITE.bits();
    const READ: u16 = Traits::READ.bits();
    const ATOMIC: u16 = Traits::ATOMIC.bits();
    const RESPONSE: u16 = Traits::RESPONSE.bits();
    const FIRST: u16 = Traits::FIRST.bits();
    const LAST: u16 = Traits::LAST.bits();
    const EXTENDED: u16 = Traits::EXTENDED.bits();
    const ONLY: u16 = FIRST | LAST;
    const IMMEDIATE: u16 = Traits::IMMEDIATE.bits() | EXTENDED;
    const INVALIDATE: u16 = Traits::INVALIDATE.bits() | EXTENDED;
    const RELIABLE: [u16; 24] = [
        SEND | FIRST,
        SEND,
        SEND | LAST,
        SEND | LAST | IMMEDIATE,
        SEND | ONLY,
        SEND | ONLY | IMMEDIATE,
        WRITE | FIRST | EXTENDED,
        WRITE,
        WRITE | LAST,
        WRITE | LAST | IMMEDIATE,
        WRITE | ONLY | EXTENDED,
        WRITE | ONLY | IMMEDIATE,
        READ | ONLY | EXTENDED,
        RESPONSE | READ | FIRST,
        RESPONSE | READ,
        RESPONSE | READ | LAST,
        RESPONSE | READ | ONLY,
        RESPONSE | ONLY,
        RESPONSE | ATOMIC | ONLY | EXTENDED,
        ATOMIC | ONLY | EXTENDED,
        ATOMIC | ONLY | EXTENDED,
        0,
        SEND | LAST | INVALIDATE,
        SEND | ONLY | INVALIDATE,
    ];
    let mut table = [Traits::empty(); 256];
    let mut operation = 0;
    while operation < RELIABLE.len() {
        let traits = Traits::from_bits_retain(RELIABLE[operation]);
        table[operation] = traits;
        if operation < Opcode::READ_REQUEST.0 as usize {
            table[UC as usize + operation] = traits;
        }
        if operation == 4 || operation == 5 {
            table[UD as usize + operation] = traits.union(Traits::EXTENDED);
        }
        operation += 1;
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_use_the_specifications_opcodes() {
        let of =
            |service, request, first, last| Opcode::of_message(service, request, first, last).0;
        assert_eq!(of(QpType::RC, WrOpcode::SEND, true, true), 0x04);
        assert_eq!(of(QpType::RC, WrOpcode::SEND_WITH_INV, true, false), 0x00);
        assert_eq!(of(QpType::RC, WrOpcode::SEND_WITH_INV, true, true), 0x17);
        assert_eq!(
            of(QpType::UC, WrOpcode::RDMA_WRITE_WITH_IMM, false, true),
            0x29
        );
        assert_eq!(of(QpType::UD, WrOpcode::SEND_WITH_IMM, true, true), 0x65);
        assert_eq!(Opcode::of_read_response(true, true).0, 0x10);
    }

    #[test]
    fn unreliable_services_have_no_reads() {
        assert!(Opcode(UC + Opcode::READ_REQUEST.0).traits().is_empty());
        assert!(Opcode(UD + WRITE_FIRST).traits().is_empty());
    }
}
