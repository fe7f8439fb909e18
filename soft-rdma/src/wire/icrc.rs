//! RoCEv2's invariant CRC, which covers the IP and UDP headers too.
//!
//! A UDP socket shows neither header, so they are rebuilt. What Linux sends from an unconnected
//! socket that forbids fragments has an IPv4 identifier of zero. A peer's identifier is unknown.

use std::net::{IpAddr, SocketAddr};

use arrayvec::ArrayVec;
use provider::abi::Gid;

use super::Marking;

pub const ROCE_PORT: u16 = 4791;

const POLYNOMIAL: u32 = 0xedb8_8320;
const DONT_FRAGMENT: u8 = 0x40;
const UDP_LEN: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub from: SocketAddr,
    pub to: IpAddr,
}

/// The IP header of a UDP datagram with `udp_len` bytes, its own header included.
pub fn ip_header(from: IpAddr, to: IpAddr, marking: Marking, udp_len: u16) -> ArrayVec<u8, 48> {
    const UDP: u8 = 17;
    let (class, hops) = (marking.traffic_class(), marking.hop_limit);
    let mut header = ArrayVec::new();
    if let (IpAddr::V4(from), IpAddr::V4(to)) = (from, to) {
        let [high, low] = udp_len.wrapping_add(20).to_be_bytes();
        header.extend([
            0x45,
            class,
            high,
            low,
            0,
            0,
            DONT_FRAGMENT,
            0,
            hops,
            UDP,
            0,
            0,
        ]);
        header.extend(from.octets().into_iter().chain(to.octets()));
        let sum: u32 = header
            .chunks(2)
            .map(|pair| u32::from(u16::from_be_bytes([pair[0], pair[1]])))
            .sum();
        let folded = (sum & 0xffff) + (sum >> 16);
        header[10..12].copy_from_slice(&(!((folded + (folded >> 16)) as u16)).to_be_bytes());
    } else {
        let [high, low] = udp_len.to_be_bytes();
        header.extend((6 << 28 | marking.flow_info()).to_be_bytes());
        header.extend([high, low, UDP, hops]);
        header.extend(Gid::from(from).0.into_iter().chain(Gid::from(to).0));
    }
    header
}

impl Flow {
    /// The IP and UDP headers in front of `len` bytes. The UDP checksum is left out.
    pub fn headers(self, marking: Marking, len: usize) -> ArrayVec<u8, 48> {
        let udp_len = (UDP_LEN + len) as u16;
        let mut headers = ip_header(self.from.ip(), self.to, marking, udp_len);
        headers.extend(
            [self.from.port(), ROCE_PORT, udp_len, 0]
                .into_iter()
                .flat_map(u16::to_be_bytes),
        );
        headers
    }

    fn is_ipv4(self) -> bool {
        self.from.is_ipv4() && self.to.is_ipv4()
    }
}

/// The CRC of a packet, which must have at least its base header.
pub fn compute(flow: Flow, packet: &[u8]) -> u32 {
    // The fields that routers may change count as all ones.
    let mut headers = flow.headers(Marking::default(), packet.len() + 4);
    let variant: &[usize] = if flow.is_ipv4() {
        &[1, 8, 10, 11, 26, 27]
    } else {
        &[1, 2, 3, 7, 46, 47]
    };
    variant.iter().for_each(|&index| headers[index] = 0xff);
    if !flow.is_ipv4() {
        headers[0] |= 0xf;
    }
    let mut crc = crc32fast::Hasher::new();
    for piece in [
        &[0xff; 8][..],
        &headers,
        &packet[..4],
        &[0xff],
        &packet[5..],
    ] {
        crc.update(piece);
    }
    crc.finalize()
}

/// Whether `crc` is right for some IPv4 identifier, with or without the flag against fragments.
///
/// A CRC is linear: running the difference of two backwards, to where the identifier and the flags
/// start, gives the difference in those four bytes, if there is none elsewhere.
pub fn fits(flow: Flow, packet: &[u8], crc: u32) -> bool {
    let difference = compute(flow, packet) ^ crc;
    if difference == 0 || !flow.is_ipv4() {
        return difference == 0;
    }
    let distance = 16 + UDP_LEN + packet.len();
    let [_, _, flags, offset] = rewind(difference, distance).to_le_bytes();
    flags & !DONT_FRAGMENT == 0 && offset == 0
}

/// Undoes `bytes` bytes of zeros, by multiplying with a power of the inverse of x.
fn rewind(mut register: u32, bytes: usize) -> u32 {
    const X_INVERSE: u32 = POLYNOMIAL << 1 | 1;
    let (mut power, mut bits) = (X_INVERSE, bytes * 8);
    while bits > 0 {
        if bits & 1 == 1 {
            register = multiply(register, power);
        }
        (power, bits) = (multiply(power, power), bits >> 1);
    }
    register
}

/// Polynomials modulo the CRC's, with the constant term in the top bit.
fn multiply(left: u32, mut right: u32) -> u32 {
    let mut product = 0;
    for term in (0..32).rev() {
        product ^= right * (left >> term & 1);
        right = (right >> 1) ^ (POLYNOMIAL * (right & 1));
    }
    product
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_identifier_fits_and_another_address_does_not() {
        let flow = Flow {
            from: ([10, 0, 0, 1], 50000).into(),
            to: [10, 0, 0, 2].into(),
        };
        for (identifier, len) in [(1u16, 12), (0xbeef, 100), (0xffff, 4124)] {
            let packet = vec![0xff; len];
            let mut whole = [
                &[0xff; 8][..],
                &flow.headers(Marking::default(), len + 4),
                &packet,
            ]
            .concat();
            [9, 16, 18, 19, 34, 35]
                .into_iter()
                .for_each(|index| whole[index] = 0xff);
            whole[12..14].copy_from_slice(&identifier.to_be_bytes());
            let crc = crc32fast::hash(&whole);
            assert!(fits(flow, &packet, crc));
            assert!(!fits(
                Flow {
                    to: [10, 0, 0, 3].into(),
                    ..flow
                },
                &packet,
                crc
            ));
        }
    }
}
