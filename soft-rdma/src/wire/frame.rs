//! A header's form on the `shm` and `tcp` links: 16 bytes, and 32 more if it has an extension.
//!
//! The handshake refuses a peer of another byte order, so words are in this host's.

use super::{Extension, Flags, Header, Opcode, Psn, Qpn, Traits};

pub const BASE_LEN: usize = 16;
pub const EXTENDED_LEN: usize = BASE_LEN + size_of::<Extension>();

/// Bytes that no correct peer would have sent.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

impl Header {
    /// The bytes that the header takes in a frame.
    #[inline]
    pub fn framed_len(&self) -> usize {
        if self.is_extended() {
            EXTENDED_LEN
        } else {
            BASE_LEN
        }
    }

    #[inline]
    pub fn is_extended(&self) -> bool {
        self.opcode.traits().contains(Traits::EXTENDED)
    }

    /// The first 16 bytes. The low byte of the first word is left zero for the link.
    #[inline]
    pub fn base(&self) -> [u64; 2] {
        let half = |byte: u8, number: u32| u64::from(u32::from(byte) | number << 8);
        [
            half(0, self.len) | half(self.opcode.0, self.dest.get()) << 32,
            half(self.flags.bits(), self.psn.get()) | half(self.detail, self.ack.get()) << 32,
        ]
    }

    /// The inverse of [`Self::base`].
    #[inline]
    pub fn from_base([first, second]: [u64; 2]) -> Self {
        Self {
            len: first as u32 >> 8,
            opcode: Opcode((first >> 32) as u8),
            dest: Qpn::new((first >> 40) as u32),
            flags: Flags::from_bits_retain(second as u8),
            psn: Psn::new(second as u32 >> 8),
            detail: (second >> 32) as u8,
            ack: Psn::new((second >> 40) as u32),
            extension: Extension::default(),
        }
    }

    /// Appends the header to a byte stream.
    #[inline]
    pub fn write_to(&self, stream: &mut Vec<u8>) {
        stream.extend_from_slice(bytemuck::bytes_of(&self.base()));
        if self.is_extended() {
            stream.extend_from_slice(bytemuck::bytes_of(&self.extension));
        }
    }

    /// The first header of a byte stream, or `None` until all of it has arrived.
    #[inline(always)]
    pub fn peek(stream: &[u8], max_payload: u32) -> Result<Option<Self>, Malformed> {
        let Some(base) = stream.get(..BASE_LEN) else {
            return Ok(None);
        };
        let mut header = Self::from_base(bytemuck::pod_read_unaligned(base));
        // A stream's sender cannot reach this process's memory, so it has placed nothing.
        if header.len > max_payload || header.flags.contains(Flags::PLACED) {
            return Err(Malformed);
        }
        if header.is_extended() {
            let Some(extension) = stream.get(BASE_LEN..EXTENDED_LEN) else {
                return Ok(None);
            };
            header.extension = bytemuck::pod_read_unaligned(extension);
        }
        Ok(Some(header))
    }

    /// The first frame of a byte stream, or `None` until all of it has arrived.
    #[inline(always)]
    pub fn read_from(stream: &[u8], max_payload: u32) -> Result<Option<(Self, &[u8])>, Malformed> {
        let Some(header) = Self::peek(stream, max_payload)? else {
            return Ok(None);
        };
        let payload = stream[header.framed_len()..].get(..header.len as usize);
        Ok(payload.map(|payload| (header, payload)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> Header {
        Header {
            opcode: Opcode::COMPARE_SWAP,
            flags: Flags::ACK_REQUEST | Flags::CARRIES_ACK,
            dest: Qpn::new(0xabcdef),
            psn: Psn::new(0xfedcba),
            ack: Psn::new(0x123456),
            detail: 12,
            len: 3,
            extension: Extension {
                address: 1,
                key: 2,
                length: 3,
                operand: 4,
                compare: 5,
            },
        }
    }

    #[test]
    fn a_frame_is_read_back_only_once_whole() {
        let mut stream = Vec::new();
        sample().write_to(&mut stream);
        stream.extend(b"abc");

        for end in 0..stream.len() {
            assert_eq!(Header::read_from(&stream[..end], 64), Ok(None));
        }
        assert_eq!(
            Header::read_from(&stream, 64),
            Ok(Some((sample(), &b"abc"[..])))
        );
    }

    #[test]
    fn an_oversized_frame_is_refused_from_its_header() {
        let mut stream = Vec::new();
        sample().write_to(&mut stream);
        assert_eq!(Header::read_from(&stream, 2), Err(Malformed));
    }
}
