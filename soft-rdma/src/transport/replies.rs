//! What a responder has yet to send back: READ data, atomics' results and acknowledgements.

use std::collections::VecDeque;

use provider::abi::Access;

use super::context::{BURST, Context, UNMAPPED};
use super::network::Refusal;
use super::rejection::{Rejection, check_target, denied};
use super::work::Work;
use crate::limits::MAX_READS;
use crate::wire::{Extension, Flags, Header, Opcode, Psn, Syndrome, Traits, packets};

/// The acknowledgement that is owed.
#[derive(Clone, Copy, Default)]
enum Ack {
    #[default]
    None,
    /// A request may carry it first. The list that it waits on says for how long.
    Held(Work),
    Due,
    Refusal(Syndrome, Psn),
}

/// The answer to a READ or an atomic.
#[derive(Clone, Copy)]
struct Response {
    /// Of its next packet.
    psn: Psn,
    /// A READ's target, or in `operand` what an atomic found.
    detail: Extension,
    is_atomic: bool,
    /// The bytes of a READ that have been sent.
    sent: u32,
    /// It answers a request that had executed before.
    is_repeat: bool,
}

#[derive(Default)]
pub struct Replies {
    /// The sequence number that the next request must have. Acknowledgements cover all before it.
    pub expected: Psn,
    /// Messages completed, which acknowledgements report.
    messages: Psn,
    /// Acknowledgements wait behind these.
    responses: VecDeque<Response>,
    /// What the latest atomics found, for when they are repeated.
    originals: VecDeque<(Psn, u64)>,
    ack: Ack,
    /// How much the requester had sent when the kernel was last left an acknowledgement.
    corked: Option<u64>,
    /// Something has executed since then that completes on one side or the other.
    is_noticed: bool,
}

impl Replies {
    /// Drops the responses. An acknowledgement is still owed if it does not wait behind one.
    pub fn stop(&mut self) {
        if !self.responses.is_empty() {
            self.ack = Ack::None;
        }
        self.responses.clear();
    }

    /// How many READs and atomics have yet to be answered for the first time.
    pub fn unanswered(&self) -> usize {
        self.responses
            .iter()
            .filter(|response| !response.is_repeat)
            .count()
    }

    /// Queues the response to a READ, or to an atomic that found `original`.
    pub fn respond_to(&mut self, request: &Header, original: Option<u64>) {
        if let Some(original) = original {
            if self.originals.len() == MAX_READS.into() {
                self.originals.pop_front();
            }
            self.originals.push_back((request.psn, original));
        }
        self.push_response(request, original, false);
    }

    fn push_response(&mut self, request: &Header, original: Option<u64>, is_repeat: bool) {
        let atomic = original.map(|operand| Extension {
            operand,
            ..Extension::default()
        });
        self.responses.push_back(Response {
            psn: request.psn,
            detail: atomic.unwrap_or(request.extension),
            is_atomic: atomic.is_some(),
            sent: 0,
            is_repeat,
        });
    }

    /// Notes that a packet of `count` sequence numbers has executed, and what it is owed.
    #[inline(always)]
    pub fn on_executed(&mut self, qp: &Context, header: &Header, count: u32) {
        let traits = header.opcode.traits();
        self.expected = header.psn.plus(count);
        self.messages = self.messages.plus(traits.contains(Traits::LAST).into());
        if !qp.is_reliable() {
            return;
        }
        qp.shared.directory.set_expected(qp.number, self.expected);
        self.is_noticed |= traits.intersects(Traits::SEND | Traits::IMMEDIATE)
            | header.flags.contains(Flags::ACK_REQUEST);
        let (ack, work) = if traits.intersects(Traits::READ | Traits::ATOMIC) {
            // The response acknowledges everything before it.
            (Ack::None, Work::SEND)
        } else if matches!(self.ack, Ack::Due)
            || (matches!(self.ack, Ack::Held(Work::ACK_SOON)) && traits.contains(Traits::FIRST))
        {
            return;
        } else if !header.flags.contains(Flags::ACK_REQUEST) {
            (Ack::Held(Work::ACK_LATER), Work::ACK_LATER)
        } else if traits.contains(Traits::FIRST) {
            // A message of one packet may well be answered at once, and the answer can carry this.
            (Ack::Held(Work::ACK_SOON), Work::ACK_SOON)
        } else {
            (Ack::Due, Work::SEND)
        };
        self.ack = ack;
        qp.schedule(work);
    }

    /// Answers again a packet that has executed before.
    pub fn on_repeat(&mut self, qp: &Context, header: &Header) {
        let traits = header.opcode.traits();
        if traits.intersects(Traits::READ | Traits::ATOMIC) {
            let original = match self.originals.iter().rfind(|(psn, _)| *psn == header.psn) {
                _ if traits.contains(Traits::READ) => None,
                Some(&(_, original)) => Some(original),
                None => return,
            };
            // The requester has gone back, and will ask again for the later responses too.
            self.responses
                .retain(|earlier| earlier.psn.is_behind(header.psn));
            if self.responses.len() <= MAX_READS.into() {
                self.push_response(header, original, true);
            }
        } else if !matches!(self.ack, Ack::Refusal(..)) {
            self.ack = Ack::Due;
        }
        qp.schedule(Work::SEND);
    }

    pub fn refuse(&mut self, qp: &Context, syndrome: Syndrome, psn: Psn) {
        self.ack = Ack::Refusal(syndrome, psn);
        qp.schedule(Work::SEND);
    }

    /// The acknowledgement that a request could carry.
    #[inline(always)]
    pub fn ack_to_carry(&self) -> Option<Psn> {
        (matches!(self.ack, Ack::Held(_) | Ack::Due) && self.responses.is_empty())
            .then_some(self.expected)
    }

    #[inline(always)]
    pub fn ack_was_carried(&mut self) {
        self.ack = Ack::None;
    }

    /// Stops waiting for a request to carry the acknowledgement.
    #[inline]
    pub fn release_ack(&mut self, qp: &Context) {
        if let Ack::Held(_) = self.ack {
            self.ack = Ack::Due;
            qp.schedule(Work::SEND);
        }
    }

    /// Sees to it that a held acknowledgement would outlive this process, which may leave by `_exit`
    /// at its next completion: leaves a copy with the kernel, or else stops holding it. One that was
    /// asked for waits only if the requester, which has now `sent` this much, answered the last
    /// message. Otherwise nothing is gained, and a socket that closes with unread input discards
    /// its corked output. WRITEs that complete on neither side need none of this: see
    /// `Completer::on_peer_closed`.
    pub fn secure_ack(&mut self, qp: &Context, sent: u64) {
        let Ack::Held(list) = self.ack else {
            return;
        };
        if !self.responses.is_empty() || !std::mem::take(&mut self.is_noticed) {
            return;
        }
        let earlier = self.corked.replace(sent);
        let may_wait = list == Work::ACK_LATER || earlier.is_some_and(|then| then != sent);
        let header = self.header(
            qp,
            Opcode::ACKNOWLEDGE,
            self.expected.previous(),
            Syndrome::Ack,
        );
        if !(may_wait && qp.path().is_some_and(|path| path.link.send_corked(&header))) {
            self.release_ack(qp);
        }
    }

    fn header(&self, qp: &Context, opcode: Opcode, psn: Psn, syndrome: Syndrome) -> Header {
        Header {
            opcode,
            dest: qp.peer_qp(),
            psn,
            ack: self.messages,
            detail: syndrome.encode(),
            ..Header::default()
        }
    }

    #[inline(always)]
    pub fn has_responses(&self) -> bool {
        !self.responses.is_empty()
    }

    /// Sends the answers to READs and atomics. One that cannot be given ends them all.
    pub fn send_responses(&mut self, qp: &Context) -> Result<(), (Psn, Rejection)> {
        let Some(path) = qp.path() else {
            self.stop();
            return Ok(());
        };
        for _ in 0..BURST {
            let Some(
                &response @ Response {
                    psn, detail, sent, ..
                },
            ) = self.responses.front()
            else {
                return Ok(());
            };
            let len = (detail.length - sent).min(qp.max_payload(path));
            let is_last = sent + len == detail.length;
            let outcome = if response.is_atomic {
                let header = self.header(qp, Opcode::ATOMIC_ACKNOWLEDGE, psn, Syndrome::Ack);
                Ok(qp.send(
                    path,
                    &Header {
                        extension: detail,
                        ..header
                    },
                    &[],
                ))
            } else {
                let header = self.header(
                    qp,
                    Opcode::of_read_response(sent == 0, is_last),
                    psn,
                    Syndrome::Ack,
                );
                // Checked again for each packet, as the key may have been revoked since the last.
                check_target(qp, &qp.keys(), &detail, sent, len, Access::REMOTE_READ)
                    .map(|data| qp.send(path, &Header { len, ..header }, &[data]))
            };
            let rejection = match outcome {
                Ok(Ok(())) if !is_last => {
                    let (psn, sent) = (psn.plus(packets(len, qp.mtu_shift)), sent + len);
                    self.responses[0] = Response {
                        psn,
                        sent,
                        ..response
                    };
                    continue;
                }
                Ok(Ok(())) => None,
                Ok(Err(Refusal::Full)) => return Ok(()),
                Ok(Err(Refusal::Fault)) => Some(denied(UNMAPPED)),
                Err(rejection) => Some(rejection),
            };
            self.responses.pop_front();
            // A stray copy of an old READ must not end the connection: its key may be long revoked.
            if let Some(rejection) = rejection.filter(|_| !response.is_repeat) {
                self.responses.clear();
                return Err((psn, rejection));
            }
        }
        qp.wait_for_room(path.route);
        Ok(())
    }

    /// Sends the acknowledgement or refusal that is due now, and says whether it did.
    #[inline(always)]
    pub fn send_ack(&mut self, qp: &Context) -> bool {
        let (syndrome, psn) = match self.ack {
            Ack::Due if self.responses.is_empty() => (Syndrome::Ack, self.expected.previous()),
            Ack::Refusal(syndrome, psn) if self.responses.is_empty() => (syndrome, psn),
            _ => return false,
        };
        let header = self.header(qp, Opcode::ACKNOWLEDGE, psn, syndrome);
        let is_sent = qp
            .path()
            .is_none_or(|path| qp.send(path, &header, &[]).is_ok());
        if is_sent {
            self.ack = Ack::None;
        }
        is_sent
    }
}
