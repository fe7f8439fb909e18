//! A datagram's headers: the one that it travels with, and the one at the front of its receive.

use std::net::IpAddr;

use provider::abi::{GRH_LEN, QpType, SendFlags};

use super::context::Context;
use super::send_queue::{Destination, SendRequest};
use crate::wire::{Extension, Flags, Header, Opcode, Psn, Traits, ip_header};

/// A request's Q_Key with this bit set stands for the queue pair's own.
const USE_OWN_QKEY: u32 = 1 << 31;

pub fn header(qp: &Context, request: &SendRequest, to: &Destination, psn: Psn) -> Header {
    let mut header = Header {
        opcode: Opcode::of_message(QpType::UD, request.opcode, true, true),
        dest: to.qp,
        psn,
        len: request.len,
        extension: Extension {
            key: if to.qkey & USE_OWN_QKEY != 0 {
                qp.attr.qkey
            } else {
                to.qkey
            },
            length: qp.number.get(),
            operand: to.immediate.into(),
            ..Extension::default()
        },
        ..Header::default()
    };
    header.flags.set(
        Flags::SOLICITED,
        request.flags.contains(SendFlags::SOLICITED),
    );
    header.set_marking(to.marking);
    header
}

/// The IP header that RoCEv2 puts at the front of a datagram's receive; an IPv4 one starts at byte 20.
pub fn route_header(from: IpAddr, to: IpAddr, header: &Header) -> [u8; GRH_LEN] {
    /// UDP, base and datagram headers, and the CRC.
    const OVERHEAD: u32 = 8 + 12 + 8 + 4;
    let immediate = if header.opcode.traits().contains(Traits::IMMEDIATE) {
        4
    } else {
        0
    };
    let ip = ip_header(
        from,
        to,
        header.marking(),
        (OVERHEAD + immediate + header.len.next_multiple_of(4)) as u16,
    );
    let mut bytes = [0; GRH_LEN];
    bytes[GRH_LEN - ip.len()..].copy_from_slice(&ip);
    bytes
}

/// What a ConnectX card on RoCEv2 gives as a datagram's service level, which Ethernet has no use
/// for. UCX 1.13 reads it there to tell the two forms of [`route_header`] apart.
pub fn packet_type(from: IpAddr) -> u8 {
    match from {
        IpAddr::V6(_) => 1,
        IpAddr::V4(_) => 2,
    }
}
