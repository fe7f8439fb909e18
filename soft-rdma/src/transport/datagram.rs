//! The unreliable datagram service: one packet a message, to and from anyone.

use std::net::IpAddr;

use provider::abi::{GRH_LEN, MULTICAST_QPN, QpType, SendFlags, Wc, WcFlags, WcOpcode, WcStatus};

use super::qp::{Blocked, QueuePair, Way};
use super::requester::Pause;
use super::responder::Rejection;
use super::send_queue::Detail;
use super::{Network, Resources, Route};
use crate::address::Address;
use crate::limits::PORT_MTU;
use crate::memory::{Span, Spans};
use crate::wire::{Extension, Flags, Header, Opcode, Traits, ip_header};

/// A request's Q_Key with this bit set stands for the queue pair's own.
const USE_OWN_QKEY: u32 = 1 << 31;

impl QueuePair {
    pub fn send_datagram(
        &mut self,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<(), Pause> {
        let request = &self.send_queue.requests[self.requester.current];
        let Detail::Datagram {
            host,
            marking,
            qp,
            qkey,
            immediate,
        } = request.detail
        else {
            unreachable!("the caller looked")
        };
        let len = request.len;
        if len > PORT_MTU {
            return self.fail_current(
                WcStatus::LOC_LEN_ERR,
                format_args!("a datagram of {len} bytes is larger than the MTU of {PORT_MTU}"),
                shared,
            );
        }
        let mut header = Header {
            opcode: Opcode::of_message(QpType::UD, request.opcode, true, true),
            flags: if request.flags.contains(SendFlags::SOLICITED) {
                Flags::SOLICITED
            } else {
                Flags::empty()
            },
            dest: qp,
            psn: self.psn(self.requester.cursor),
            len,
            extension: Extension {
                key: if qkey & USE_OWN_QKEY != 0 {
                    self.attr.qkey
                } else {
                    qkey
                },
                length: self.number.get(),
                operand: immediate.into(),
                ..Extension::default()
            },
            ..Header::default()
        };
        header.set_marking(marking);
        let is_multicast = qp.get() == MULTICAST_QPN;
        let destination = Some(Address {
            host,
            slot: qp.slot(),
        });
        if self.peer != destination {
            (self.peer, self.way) = (destination, Way::Unknown);
        }
        let route = if is_multicast {
            None
        } else {
            self.path(net).map(|path| path.route)
        };

        let mut payload = Spans::new();
        let request = &self.send_queue.requests[self.requester.current];
        let sent = self
            .local_memory(request, &shared.keys, 0, len, &mut payload)
            .map(|()| match route {
                Some(route) => net.send_datagram(route, &header, &payload),
                None if is_multicast => net.multicast(host.ip, &header, &payload),
                None => Ok(()),
            });
        drop(payload);
        self.check_sent(sent, Blocked(route.unwrap_or(Route::NONE)), shared)?;
        if route.is_none() {
            // This datagram is lost, and the next one tries again.
            self.way = Way::Unknown;
        }
        let requester = &mut self.requester;
        requester.assigned += 1;
        (requester.acknowledged, requester.cursor, requester.sent) =
            (requester.assigned, requester.assigned, requester.assigned);
        self.finish_without_packets(shared);
        Ok(())
    }

    pub fn on_datagram(
        &mut self,
        from: IpAddr,
        to: IpAddr,
        header: &Header,
        payload: Span<'_>,
        shared: &mut Resources,
    ) {
        let (qkey, own) = (header.extension.key, self.attr.qkey);
        if qkey != own {
            return self.drop_message(format_args!(
                "its Q_Key is {qkey:#x}, and the queue pair's is {own:#x}"
            ));
        } else if header.len > PORT_MTU {
            return self.drop_message("it is larger than the MTU");
        }
        let mut wc = Wc {
            opcode: WcOpcode::RECV,
            byte_len: GRH_LEN as u32 + header.len,
            src_qp: header.extension.length,
            wc_flags: WcFlags::GRH,
            ..Wc::default()
        };
        let (from, to) = match shared.rules.has_lids {
            true => super::card::address_by_lid(&mut wc, from, to),
            false => (from, to),
        };
        let stored = self
            .take_receive(shared)
            .and_then(|()| -> Result<(), Rejection> {
                self.fill_receive(GRH_LEN as u32, payload, shared)?;
                self.fill_receive(0, Span::from(&route_header(from, to, header)[..]), shared)
            });
        match stored {
            Ok(()) => self.complete_receive(header, wc, shared),
            Err(rejection) => self.reject(rejection, shared),
        }
    }
}

/// The IP header that RoCEv2 puts at the front of a datagram's receive; an IPv4 one starts at byte 20.
fn route_header(from: IpAddr, to: IpAddr, header: &Header) -> [u8; GRH_LEN] {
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
