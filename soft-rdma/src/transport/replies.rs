//! What the responder sends back: READ data, atomics' results and acknowledgements.

use provider::abi::Access;

use super::agenda::List;
use super::qp::{BURST, Blocked, QueuePair};
use super::responder::{Rejection, Responder};
use super::{Network, Refusal, Resources, Route};
use crate::wire::{Extension, Flags, Header, Opcode, Psn, Syndrome, Traits, packets};

/// The acknowledgement that the responder owes.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Debt {
    #[default]
    None,
    /// It is on the agenda, and a request may carry it first.
    Ack,
    AckNow,
    Refusal(Syndrome, Psn),
}

/// The answer to a READ or an atomic.
pub struct Response {
    /// Of its next packet.
    pub psn: Psn,
    /// A READ's target, or in `operand` what an atomic found.
    detail: Extension,
    is_atomic: bool,
    /// The bytes of a READ that have been sent.
    sent: u32,
    /// It answers a request that had executed before.
    pub is_repeat: bool,
}

impl Response {
    pub fn read(request: &Header) -> Self {
        Self {
            psn: request.psn,
            detail: request.extension,
            is_atomic: false,
            sent: 0,
            is_repeat: false,
        }
    }

    pub fn atomic(psn: Psn, original: u64) -> Self {
        let detail = Extension {
            operand: original,
            ..Extension::default()
        };
        Self {
            psn,
            detail,
            is_atomic: true,
            sent: 0,
            is_repeat: false,
        }
    }

    pub fn repeated(self) -> Self {
        Self {
            is_repeat: true,
            ..self
        }
    }
}

impl Responder {
    #[inline]
    pub fn ack_can_ride(&self) -> bool {
        matches!(self.debt, Debt::Ack | Debt::AckNow) && self.responses.is_empty()
    }

    #[inline]
    pub fn ack_was_sent(&mut self) {
        self.debt = Debt::None;
    }

    #[inline]
    pub fn holds_unsecured_ack(&self) -> bool {
        self.debt == Debt::Ack
            && self.responses.is_empty()
            && self.secured.is_none_or(|(psn, _)| psn != self.expected)
    }

    /// Stops waiting for a request to carry the acknowledgement. Returns whether one is owed.
    #[inline]
    pub fn call_in_debt(&mut self) -> bool {
        let is_owed = self.debt == Debt::Ack;
        if is_owed {
            self.debt = Debt::AckNow;
        }
        is_owed
    }
}

impl QueuePair {
    /// Notes what a packet that has just executed is owed.
    #[inline]
    pub fn owe_for(&mut self, header: &Header, traits: Traits, shared: &mut Resources) {
        let (debt, list) = if traits.intersects(Traits::READ | Traits::ATOMIC) {
            // The response acknowledges everything before it.
            (Debt::None, List::Ready)
        } else if self.responder.debt == Debt::AckNow {
            return;
        } else if !header.flags.contains(Flags::ACK_REQUEST) {
            (Debt::Ack, List::AckLater)
        } else if traits.contains(Traits::FIRST) {
            // A message of one packet may well be answered at once, and the answer can carry this.
            (Debt::Ack, List::AckSoon)
        } else {
            (Debt::AckNow, List::Ready)
        };
        self.responder.debt = debt;
        self.schedule(list, shared);
    }

    /// Leaves a copy of the acknowledgement that is held on `list` with the kernel, or else stops
    /// holding it. One that was asked for waits only if the last message was answered: otherwise
    /// nothing is gained, and a socket that closes with unread input discards its corked output.
    pub fn secure_ack(
        &mut self,
        route: Route,
        list: List,
        shared: &mut Resources,
        net: &mut impl Network,
    ) {
        let (expected, sent) = (self.responder.expected, self.requester.sent);
        let earlier = self.responder.secured.replace((expected, sent));
        let was_answered = earlier.is_some_and(|(_, then)| then != sent);
        let header = self.reply_header(Opcode::ACKNOWLEDGE, expected.previous(), Syndrome::Ack);
        if !((was_answered || matches!(list, List::AckLater)) && net.send_corked(route, &header)) {
            self.responder.call_in_debt();
            self.schedule(List::Ready, shared);
        }
    }

    fn reply_header(&self, opcode: Opcode, psn: Psn, syndrome: Syndrome) -> Header {
        Header {
            opcode,
            dest: self.peer_qp(),
            psn,
            ack: self.responder.messages,
            detail: syndrome.encode(),
            ..Header::default()
        }
    }

    /// Sends the answers to READs and atomics.
    #[inline]
    pub fn respond(
        &mut self,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<(), Blocked> {
        if self.responder.responses.is_empty() {
            Ok(())
        } else {
            self.send_responses(shared, net)
        }
    }

    fn send_responses(
        &mut self,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<(), Blocked> {
        let Some(path) = self.path(net) else {
            self.responder.stop();
            return Ok(());
        };
        for _ in 0..BURST {
            let Some(response) = self.responder.responses.front() else {
                return Ok(());
            };
            let Response {
                psn, detail, sent, ..
            } = *response;
            let len = (detail.length - sent).min(self.max_payload(path));
            let last = sent + len == detail.length;
            let outcome = if response.is_atomic {
                let header = Header {
                    extension: detail,
                    ..self.reply_header(Opcode::ATOMIC_ACKNOWLEDGE, psn, Syndrome::Ack)
                };
                Ok(net.send(path.route, &header, &[]))
            } else {
                let header = Header {
                    len,
                    ..self.reply_header(
                        Opcode::of_read_response(sent == 0, last),
                        psn,
                        Syndrome::Ack,
                    )
                };
                // Checked again for each packet, as the key may have been revoked since the last.
                self.target(&detail, sent, len, Access::REMOTE_READ, "READ", shared)
                    .map(|data| net.send(path.route, &header, &[data]))
            };
            let rejection = match outcome {
                Ok(Ok(())) => {
                    if let Some(response) = self.responder.responses.front_mut() {
                        (response.psn, response.sent) =
                            (psn.plus(packets(len, self.mtu_shift)), sent + len);
                    }
                    self.responder.responses.pop_front_if(|_| last);
                    continue;
                }
                Ok(Err(Refusal::Full)) => break,
                Ok(Err(Refusal::Fault)) => Rejection::Access(super::UNMAPPED.into()),
                Err(rejection) => rejection,
            };
            // A stray copy of an old READ must not end the connection: its key may be long revoked.
            if self
                .responder
                .responses
                .pop_front()
                .is_some_and(|response| !response.is_repeat)
            {
                self.responder.responses.clear();
                self.reject_at(psn, rejection, shared);
            }
        }
        Err(Blocked(path.route))
    }

    /// Sends the acknowledgement or refusal that is due now.
    #[inline]
    pub fn acknowledge(
        &mut self,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<(), Blocked> {
        match self.responder.debt {
            Debt::None | Debt::Ack => Ok(()),
            _ if !self.responder.responses.is_empty() => Ok(()),
            Debt::AckNow => self.send_acknowledgement(
                Syndrome::Ack,
                self.responder.expected.previous(),
                shared,
                net,
            ),
            Debt::Refusal(syndrome, psn) => self.send_acknowledgement(syndrome, psn, shared, net),
        }
    }

    fn send_acknowledgement(
        &mut self,
        syndrome: Syndrome,
        psn: Psn,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<(), Blocked> {
        if let Some(path) = self.path(net) {
            let header = self.reply_header(Opcode::ACKNOWLEDGE, psn, syndrome);
            net.send(path.route, &header, &[])
                .map_err(|_| Blocked(path.route))?;
        }
        self.responder.debt = Debt::None;
        if self.responder.doomed {
            self.enter_error(shared);
        }
        Ok(())
    }
}
