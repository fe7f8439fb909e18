//! A packet's form in RoCEv2: InfiniBand's transport headers, the payload, padding and a CRC.

use super::icrc::{self, Flow};
use super::{Flags, Header, Malformed, Opcode, Psn, Qpn, Syndrome, Traits};

/// The most that the IP, UDP and transport headers and the CRC add to a payload.
pub const ROCE_OVERHEAD: usize = 40 + 8 + 12 + 20 + CRC_LEN;
const CRC_LEN: usize = 4;
const DEFAULT_PARTITION: u16 = 0xffff;
const SOLICITED: u8 = 0x80;
const ACK_REQUEST: u8 = 0x80;

/// The extended transport headers, in the order in which they follow the base one.
#[derive(Clone, Copy)]
enum Part {
    Datagram,
    Rdma,
    Atomic,
    Acknowledgement,
    AtomicResult,
    Immediate,
    Invalidate,
}

fn parts(opcode: Opcode) -> impl Iterator<Item = Part> {
    let traits = opcode.traits();
    let is_response = traits.contains(Traits::RESPONSE);
    [
        (Part::Datagram, opcode.is_datagram()),
        (
            Part::Rdma,
            traits.intersects(Traits::WRITE | Traits::READ)
                && traits.contains(Traits::FIRST)
                && !is_response,
        ),
        (
            Part::Atomic,
            traits.contains(Traits::ATOMIC) && !is_response,
        ),
        (
            Part::Acknowledgement,
            is_response && opcode != Opcode::of_read_response(false, false),
        ),
        (Part::AtomicResult, opcode == Opcode::ATOMIC_ACKNOWLEDGE),
        (Part::Immediate, traits.contains(Traits::IMMEDIATE)),
        (Part::Invalidate, traits.contains(Traits::INVALIDATE)),
    ]
    .into_iter()
    .filter_map(|(part, is_there)| is_there.then_some(part))
}

/// Big-endian fields off the front of a packet.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(*field)
    }

    fn word(&mut self) -> Result<u32, Malformed> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn long(&mut self) -> Result<u64, Malformed> {
        self.bytes().map(u64::from_be_bytes)
    }
}

impl Header {
    /// Makes `packet` the UDP payload of this packet on `flow`.
    pub fn write_roce<E>(
        &self,
        append_payload: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
        flow: Flow,
        packet: &mut Vec<u8>,
    ) -> Result<(), E> {
        let padding = (self.len.wrapping_neg() % 4) as u8;
        let bit = |flag, bit: u8| if self.flags.contains(flag) { bit } else { 0 };
        let pair = |byte: u8, number: u32| (u32::from(byte) << 24 | number).to_be_bytes();
        packet.clear();
        packet.extend([
            self.opcode.0,
            bit(Flags::SOLICITED, SOLICITED) | padding << 4,
        ]);
        packet.extend(DEFAULT_PARTITION.to_be_bytes());
        packet.extend(pair(0, self.dest.get()));
        packet.extend(pair(bit(Flags::ACK_REQUEST, ACK_REQUEST), self.psn.get()));
        let fields = &self.extension;
        let target = || {
            fields
                .address
                .to_be_bytes()
                .into_iter()
                .chain(fields.key.to_be_bytes())
        };
        for part in parts(self.opcode) {
            match part {
                Part::Datagram => packet.extend(
                    fields
                        .key
                        .to_be_bytes()
                        .into_iter()
                        .chain(fields.length.to_be_bytes()),
                ),
                Part::Rdma => packet.extend(target().chain(fields.length.to_be_bytes())),
                Part::Atomic => packet.extend(
                    target()
                        .chain(fields.operand.to_be_bytes())
                        .chain(fields.compare.to_be_bytes()),
                ),
                Part::Acknowledgement => packet.extend(pair(self.detail, self.ack.get())),
                Part::AtomicResult => packet.extend(fields.operand.to_be_bytes()),
                // Programs give immediate data in network byte order already.
                Part::Immediate => packet.extend((fields.operand as u32).to_ne_bytes()),
                Part::Invalidate => packet.extend((fields.operand as u32).to_be_bytes()),
            }
        }
        append_payload(packet)?;
        packet.resize(packet.len() + usize::from(padding), 0);
        packet.extend(icrc::compute(flow, packet).to_le_bytes());
        Ok(())
    }

    /// Reads a UDP payload that came on `flow`.
    pub fn read_roce(packet: &[u8], flow: Flow) -> Result<(Self, &[u8]), Malformed> {
        let (covered, crc) = packet.split_last_chunk::<CRC_LEN>().ok_or(Malformed)?;
        let read = Self::read_roce_unchecked(covered)?;
        if icrc::fits(flow, covered, u32::from_le_bytes(*crc)) {
            Ok(read)
        } else {
            Err(Malformed)
        }
    }

    /// As [`Self::read_roce`], for a packet without its CRC.
    pub fn read_roce_unchecked(packet: &[u8]) -> Result<(Self, &[u8]), Malformed> {
        let mut fields = Fields(packet);
        let [opcode, bits, partition @ ..] = fields.bytes::<4>()?;
        let (dest, psn) = (fields.word()?, fields.word()?);
        let mut header = Self {
            opcode: Opcode(opcode),
            dest: Qpn::new(dest),
            psn: Psn::new(psn),
            ..Self::default()
        };
        let (version, is_in_partition) = (
            bits & 0xf,
            u16::from_be_bytes(partition) | 0x8000 == DEFAULT_PARTITION,
        );
        if header.opcode.traits().is_empty() || version != 0 || !is_in_partition {
            return Err(Malformed);
        }
        header.flags.set(Flags::SOLICITED, bits & SOLICITED != 0);
        header
            .flags
            .set(Flags::ACK_REQUEST, (psn >> 24) as u8 & ACK_REQUEST != 0);
        if header.opcode.traits().contains(Traits::RESPONSE) {
            header.detail = Syndrome::Ack.encode();
        }
        let to = &mut header.extension;
        for part in parts(header.opcode) {
            match part {
                Part::Datagram => {
                    (to.key, to.length) = (fields.word()?, Qpn::new(fields.word()?).get())
                }
                Part::Rdma => {
                    (to.address, to.key, to.length) =
                        (fields.long()?, fields.word()?, fields.word()?)
                }
                Part::Atomic => {
                    (to.address, to.key, to.operand, to.compare) = (
                        fields.long()?,
                        fields.word()?,
                        fields.long()?,
                        fields.long()?,
                    )
                }
                Part::Acknowledgement => {
                    let word = fields.word()?;
                    (header.detail, header.ack) = ((word >> 24) as u8, Psn::new(word));
                }
                Part::AtomicResult => to.operand = fields.long()?,
                Part::Immediate => to.operand = u32::from_ne_bytes(fields.bytes()?).into(),
                Part::Invalidate => to.operand = fields.word()?.into(),
            }
        }
        let len = fields
            .0
            .len()
            .checked_sub(usize::from(bits >> 4 & 3))
            .ok_or(Malformed)?;
        header.len = len as u32;
        Ok((header, &fields.0[..len]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_opcode_is_read_back_and_a_flipped_bit_is_refused() {
        let flow = Flow {
            from: ([10, 0, 0, 1], 49152).into(),
            to: [10, 0, 0, 2].into(),
        };
        let mut random = fastrand::Rng::with_seed(1);
        for opcode in (0..=255)
            .map(Opcode)
            .filter(|opcode| !opcode.traits().is_empty())
        {
            let mut bytes: Vec<u8> = [opcode.0, 0x90, 0xff, 0xff, 0, 1, 2, 3, 0x80, 4, 5, 6].into();
            bytes.extend(
                (0..39)
                    .map(|index| if index == 4 { 0 } else { random.u8(..) })
                    .chain([0]),
            );
            let (header, payload) = Header::read_roce_unchecked(&bytes).unwrap();
            let mut packet = Vec::new();
            header
                .write_roce(
                    |packet| std::io::Write::write_all(packet, payload),
                    flow,
                    &mut packet,
                )
                .unwrap();
            assert_eq!(packet[..bytes.len()], bytes, "{opcode:?}");
            assert_eq!(Header::read_roce(&packet, flow), Ok((header, payload)));
            packet[random.usize(5..bytes.len())] ^= 1 << random.u8(..8);
            assert_eq!(Header::read_roce(&packet, flow), Err(Malformed));
        }
    }
}
