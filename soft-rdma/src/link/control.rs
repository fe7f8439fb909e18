//! What two devices tell each other beside transport packets: probes, their answers, and the
//! connection manager's messages.

use std::collections::VecDeque;

use super::{Carrier, Fabric};
use crate::address::Address;
use crate::memory::Span;
use crate::transport::{Network, Route, Source, Transport};
use crate::wire::{Flags, Header, Opcode};

/// The kinds of control frame, in `Header::detail`.
const PROBE: u8 = 1;
const ANSWER: u8 = 2;
const MAIL: u8 = 3;

#[derive(Default)]
pub struct Control {
    /// This side's probes: the newest, the newest sent, and the newest answered.
    asked: u64,
    sent: u64,
    answered: u64,
    /// The peer's newest probe, until it is answered.
    owed: Option<u64>,
    outbox: VecDeque<Vec<u8>>,
}

impl Control {
    /// The number of a probe that has yet to leave.
    pub fn ask(&mut self) -> u64 {
        self.asked = self.sent + 1;
        self.asked
    }

    pub fn answered(&self) -> u64 {
        self.answered
    }

    /// Takes a control frame, and says whether it leaves something to do.
    #[cold]
    pub fn receive(
        &mut self,
        source: &Source,
        header: &Header,
        payload: Span<'_>,
        mail: &mut Vec<(Address, Vec<u8>)>,
    ) -> bool {
        let bytes = payload.to_vec();
        match (header.detail, bytemuck::try_pod_read_unaligned(&bytes)) {
            (PROBE, Ok(number)) => self.owed = Some(number),
            (ANSWER, Ok(number)) => self.answered = number,
            (MAIL, _) => mail.push((source.address, bytes)),
            _ => {}
        }
        header.detail != ANSWER
    }

    fn is_idle(&self) -> bool {
        self.asked == self.sent && self.owed.is_none() && self.outbox.is_empty()
    }
}

impl Fabric {
    /// Queues a message for a peer's connection manager, and says whether anything may be there.
    pub fn post(&mut self, to: Address, message: &[u8]) -> bool {
        let Some(route) = self.route(to) else {
            return false;
        };
        self.peers[route.0 as usize]
            .control
            .outbox
            .push_back(message.to_vec());
        self.has_errands = true;
        true
    }

    /// Sends the control frames that wait, each after the acknowledgements that were owed before it.
    pub fn send_control(&mut self, transport: &mut Transport) {
        let busy = self
            .peers
            .iter()
            .filter(|(_, peer)| !peer.control.is_idle());
        let routes: Vec<_> = busy.map(|(index, _)| Route(index as u32)).collect();
        if !routes.is_empty() {
            transport.release_all_acks();
            transport.run(self);
        }
        for route in routes {
            let mut control = std::mem::take(&mut self.peers[route.0 as usize].control);
            if control.sent < control.asked
                && self.send_frame(route, PROBE, &control.asked.to_ne_bytes())
            {
                control.sent = control.asked;
            }
            control.owed.take_if(|number| {
                !transport.is_blocked_on(route)
                    && self.send_frame(route, ANSWER, &number.to_ne_bytes())
            });
            while control
                .outbox
                .pop_front_if(|message| self.send_frame(route, MAIL, message))
                .is_some()
            {
                // Its program may have stopped polling to wait for the event.
                if let Carrier::Shm(link) = &self.peers[route.0 as usize].carrier {
                    link.wake_peer();
                }
            }
            self.has_errands |= !control.is_idle();
            self.peers[route.0 as usize].control = control;
        }
    }

    fn send_frame(&mut self, route: Route, kind: u8, bytes: &[u8]) -> bool {
        let flags = if kind == PROBE {
            Flags::ACK_REQUEST
        } else {
            Flags::empty()
        };
        let header = Header {
            opcode: Opcode::CONTROL,
            flags,
            detail: kind,
            len: bytes.len() as u32,
            ..Header::default()
        };
        self.send(route, &header, &[bytes.into()]).is_ok()
    }
}
