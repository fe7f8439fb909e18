//! The responder: checks and executes a connection's incoming requests, in the specification's order.

use std::collections::VecDeque;
use std::fmt;

use provider::abi::{Access, EventType, QpState, QpType, Wc, WcOpcode, WcStatus};

use super::Resources;
use super::agenda::List;
use super::qp::QueuePair;
use super::receive_queue::Receive;
use super::replies::{Debt, Response};
use crate::limits::{MAX_MESSAGE, MAX_READS};
use crate::memory::Span;
use crate::wire::{Extension, Flags, Header, Key, Nak, Opcode, Psn, Syndrome, Traits, packets};

/// The message whose packets are arriving.
#[derive(Clone, Copy, Default)]
enum Message {
    #[default]
    None,
    Send {
        received: u32,
    },
    Write {
        target: Extension,
        received: u32,
    },
}

#[derive(Default)]
pub struct Responder {
    pub expected: Psn,
    /// Messages completed, which acknowledgements report.
    pub messages: Psn,
    message: Message,
    pub receive: Receive,
    /// Answers to READs and atomics that have yet to be sent. Acknowledgements wait behind them.
    pub responses: VecDeque<Response>,
    /// What the latest atomics found, for when they are repeated.
    originals: VecDeque<(Psn, u64)>,
    pub debt: Debt,
    /// `expected`, and how much the requester had sent, when an acknowledgement was last secured.
    pub secured: Option<(Psn, u64)>,
    /// `expected` has been refused or missed, so the packets after it are dropped in silence.
    awaits_resend: bool,
    /// It has met a fatal error, and moves to ERR once the peer has been told.
    pub doomed: bool,
    has_received: bool,
}

impl Responder {
    /// Forgets what it was doing. An acknowledgement that it owes is still due.
    pub fn stop(&mut self) {
        if !self.responses.is_empty() {
            self.debt = Debt::None;
        }
        self.responses.clear();
        self.message = Message::None;
    }
}

/// Why a request was not executed.
pub enum Rejection {
    NotReady,
    Invalid(String),
    Access(String),
    /// The receive cannot take the message, and completes with this status.
    Receive(WcStatus, String),
}

#[cold]
fn invalid(cause: fmt::Arguments<'_>) -> Rejection {
    Rejection::Invalid(cause.to_string())
}

#[cold]
fn denied(cause: impl fmt::Display) -> Rejection {
    Rejection::Access(cause.to_string())
}

impl QueuePair {
    /// The remote rights that its attributes leave it able to serve.
    pub fn served_rights(&self) -> Access {
        match self.attr.max_dest_rd_atomic {
            0 => self.attr.qp_access_flags & Access::REMOTE_WRITE,
            _ => self.attr.qp_access_flags,
        }
    }

    #[inline]
    pub fn on_request(&mut self, header: &Header, payload: Span<'_>, shared: &mut Resources) {
        let traits = header.opcode.traits();
        let responder = &mut self.responder;
        if responder.doomed {
            return;
        } else if self.service == QpType::UC && traits.contains(Traits::FIRST) {
            (responder.expected, responder.message) = (header.psn, Message::None);
        } else if header.psn != responder.expected {
            return self.on_unexpected(header, shared);
        }
        if !std::mem::replace(&mut responder.has_received, true) {
            match self.state() {
                QpState::RTR => self.raise(EventType::COMM_EST, shared),
                _ => self.on_first_request(shared),
            }
        }
        match self.execute(header, traits, payload, shared) {
            Ok(count) => {
                let responder = &mut self.responder;
                responder.expected = header.psn.plus(count);
                responder.messages = responder
                    .messages
                    .plus(traits.contains(Traits::LAST).into());
                responder.awaits_resend = false;
                if self.service == QpType::RC {
                    shared
                        .directory
                        .set_expected(self.number, responder.expected);
                    self.owe_for(header, traits, shared);
                }
            }
            Err(rejection) => self.reject(rejection, shared),
        }
    }

    /// Returns how many sequence numbers the packet used.
    #[inline]
    fn execute(
        &mut self,
        header: &Header,
        traits: Traits,
        payload: Span<'_>,
        shared: &mut Resources,
    ) -> Result<u32, Rejection> {
        self.check_order(header, traits)?;
        let carried = if traits.contains(Traits::READ) {
            header.extension.length
        } else {
            header.len
        };
        self.check_mtu(header, traits, carried)?;
        if traits.contains(Traits::SEND) {
            self.execute_send(header, traits, payload, shared)?;
        } else if traits.contains(Traits::WRITE) {
            self.execute_write(header, traits, payload, shared)?;
        } else if self
            .responder
            .responses
            .iter()
            .filter(|response| !response.is_repeat)
            .count()
            >= self.attr.max_dest_rd_atomic.into()
        {
            return Err(invalid(format_args!(
                "more READs and atomics are in flight than its max_dest_rd_atomic of {}",
                self.attr.max_dest_rd_atomic
            )));
        } else if traits.contains(Traits::READ) {
            self.target(
                &header.extension,
                0,
                carried,
                Access::REMOTE_READ,
                "READ",
                shared,
            )?;
            self.responder.responses.push_back(Response::read(header));
        } else {
            self.execute_atomic(header, shared)?;
        }
        Ok(packets(carried, self.mtu_shift))
    }

    /// Checks that a packet begins a message, or continues the one that is arriving.
    #[inline(always)]
    fn check_order(&self, header: &Header, traits: Traits) -> Result<(), Rejection> {
        let continues = match self.responder.message {
            Message::None => Traits::FIRST,
            _ if traits.contains(Traits::FIRST) => Traits::empty(),
            Message::Send { .. } => Traits::SEND,
            Message::Write { .. } => Traits::WRITE,
        };
        if !traits.intersects(continues) {
            return Err(invalid(format_args!(
                "opcode {:#x} is out of place in its message",
                header.opcode.0
            )));
        }
        Ok(())
    }

    /// Applies the length rules of the packets that a large packet stands for.
    #[inline]
    fn check_mtu(&self, header: &Header, traits: Traits, len: u32) -> Result<(), Rejection> {
        let mtu = 1u32 << self.mtu_shift;
        let fits = match header.detail {
            same if same == self.mtu_shift => len <= MAX_MESSAGE,
            0 if traits.contains(Traits::READ) => len <= MAX_MESSAGE,
            0 => len <= mtu,
            other => len <= 1 << other.min(self.mtu_shift),
        };
        if fits && (traits.contains(Traits::LAST) || (len > 0 && len & (mtu - 1) == 0)) {
            return Ok(());
        }
        Err(invalid(format_args!(
            "a packet of {len} bytes does not fit its path MTU of {mtu}; both ends must set the same one"
        )))
    }

    #[inline]
    fn execute_send(
        &mut self,
        header: &Header,
        traits: Traits,
        payload: Span<'_>,
        shared: &mut Resources,
    ) -> Result<(), Rejection> {
        self.take_receive(shared)?;
        let offset = if let Message::Send { received } = self.responder.message {
            received
        } else {
            0
        };
        self.fill_receive(offset, payload, shared)?;
        let received = offset + header.len;
        if !traits.contains(Traits::LAST) {
            self.responder.message = Message::Send { received };
            return Ok(());
        }
        if traits.contains(Traits::INVALIDATE) {
            let key = Key(header.extension.operand as u32);
            shared
                .keys
                .invalidate(key, self.domain, Some(self.number))
                .map_err(Rejection::Access)?;
        }
        self.responder.message = Message::None;
        let wc = Wc {
            opcode: WcOpcode::RECV,
            byte_len: received,
            src_qp: self.attr.dest_qp_num,
            ..Wc::default()
        };
        self.complete_receive(header, wc, shared);
        Ok(())
    }

    /// The WRITE that a packet belongs to, and how many of its bytes have come before.
    #[inline(always)]
    fn check_write(&self, header: &Header, traits: Traits) -> Result<(Extension, u32), Rejection> {
        let (target, offset) = match self.responder.message {
            Message::Write { target, received } => (target, received),
            _ => (header.extension, 0),
        };
        let left = target.length - offset;
        let placed = header.flags.contains(Flags::PLACED);
        let adds_up = if traits.contains(Traits::LAST) {
            header.len == left
        } else {
            header.len < left
        };
        if !adds_up && !placed {
            return Err(invalid(format_args!(
                "a WRITE's packets do not add up to its {} bytes",
                target.length
            )));
        }
        Ok((target, offset))
    }

    /// The memory that a WRITE's packet would fill, if it passes every check.
    pub fn write_sink<'a>(&self, header: &Header, shared: &'a Resources) -> Option<Span<'a>> {
        if self.responder.doomed || header.psn != self.responder.expected {
            return None;
        }
        let traits = header.opcode.traits();
        self.check_order(header, traits).ok()?;
        self.check_mtu(header, traits, header.len).ok()?;
        let (target, offset) = self.check_write(header, traits).ok()?;
        if shared.reorders(target.key) {
            return None;
        }
        let left = target.length - offset;
        let memory = self.target(&target, offset, left, Access::REMOTE_WRITE, "WRITE", shared);
        Some(memory.ok()?.take(header.len as usize))
    }

    #[inline]
    fn execute_write(
        &mut self,
        header: &Header,
        traits: Traits,
        payload: Span<'_>,
        shared: &mut Resources,
    ) -> Result<(), Rejection> {
        let (target, offset) = self.check_write(header, traits)?;
        if traits.contains(Traits::IMMEDIATE) {
            self.take_receive(shared)?;
        }
        if !header.flags.contains(Flags::PLACED) {
            let left = target.length - offset;
            // Immediate data has a receive on which to report an access error.
            let blame = |rejection| match rejection {
                Rejection::Access(cause) if traits.contains(Traits::IMMEDIATE) => {
                    Rejection::Receive(WcStatus::LOC_ACCESS_ERR, cause)
                }
                other => other,
            };
            let mut memory = self
                .target(&target, offset, left, Access::REMOTE_WRITE, "WRITE", shared)
                .map_err(blame)?;
            let sink = memory.take(header.len as usize).end(payload.len());
            let reorders = shared.reorders(target.key);
            let place = |stores| match reorders {
                false => sink.place_one(payload, stores),
                true => super::card::place_out_of_order(sink, payload),
            };
            shared
                .landing
                .run(payload.len(), target.length, place)
                .map_err(|_| blame(denied(super::UNMAPPED)))?;
        }
        self.responder.message = match traits.contains(Traits::LAST) {
            true => Message::None,
            false => Message::Write {
                target,
                received: offset + header.len,
            },
        };
        if traits.contains(Traits::IMMEDIATE) {
            let wc = Wc {
                opcode: WcOpcode::RECV_RDMA_WITH_IMM,
                byte_len: target.length,
                src_qp: self.attr.dest_qp_num,
                ..Wc::default()
            };
            self.complete_receive(header, wc, shared);
        }
        Ok(())
    }

    fn execute_atomic(&mut self, header: &Header, shared: &Resources) -> Result<(), Rejection> {
        let Extension {
            address,
            operand,
            compare,
            ..
        } = header.extension;
        let misaligned = || {
            invalid(format_args!(
                "an atomic's address {address:#x} is not a multiple of 8"
            ))
        };
        if !address.is_multiple_of(8) {
            return Err(misaligned());
        }
        let word = self.target(
            &header.extension,
            0,
            8,
            Access::REMOTE_ATOMIC,
            "atomic",
            shared,
        )?;
        let original = match header.opcode {
            _ if !word.is_word() => return Err(misaligned()),
            opcode if shared.rules.splits_atomics => {
                super::card::split_atomic(word, |old| match opcode {
                    Opcode::COMPARE_SWAP => (old == compare).then_some(operand),
                    _ => Some(old.wrapping_add(operand)),
                })
            }
            Opcode::COMPARE_SWAP => word.compare_swap(compare, operand),
            _ => word.fetch_add(operand),
        };
        let original = original.map_err(|_| denied(super::UNMAPPED))?;
        let responder = &mut self.responder;
        if responder.originals.len() == MAX_READS.into() {
            responder.originals.pop_front();
        }
        responder.originals.push_back((header.psn, original));
        responder
            .responses
            .push_back(Response::atomic(header.psn, original));
        Ok(())
    }

    /// The memory behind `len` bytes, `offset` into a request's target. No key is needed for none.
    #[inline(always)]
    pub fn target<'a>(
        &self,
        target: &Extension,
        offset: u32,
        len: u32,
        right: Access,
        operation: &'static str,
        shared: &'a Resources,
    ) -> Result<Span<'a>, Rejection> {
        if !self.attr.qp_access_flags.contains(right) {
            return Err(invalid(format_args!(
                "its qp_access_flags do not allow a remote {operation}"
            )));
        } else if len == 0 {
            return Ok(Span::from(&[][..]));
        }
        let address = target.address.wrapping_add(offset.into());
        let checked = shared.keys.check(
            Key(target.key),
            self.domain,
            self.number,
            right,
            address,
            len.into(),
        );
        checked.map_err(|error| denied(error.explain("rkey", operation)))
    }

    #[cold]
    fn on_unexpected(&mut self, header: &Header, shared: &mut Resources) {
        let responder = &mut self.responder;
        let traits = header.opcode.traits();
        if self.service != QpType::RC {
            responder.message = Message::None;
        } else if !header.psn.is_behind(responder.expected) {
            if !std::mem::replace(&mut responder.awaits_resend, true) {
                responder.debt = Debt::Refusal(Syndrome::Nak(Nak::Sequence), responder.expected);
            }
        } else if traits.intersects(Traits::READ | Traits::ATOMIC) {
            // The requester has gone back, and will ask again for the later responses too.
            let original = responder
                .originals
                .iter()
                .rfind(|(psn, _)| *psn == header.psn);
            let response = match original {
                _ if traits.contains(Traits::READ) => Response::read(header),
                Some(&(psn, original)) => Response::atomic(psn, original),
                None => return,
            };
            responder
                .responses
                .retain(|earlier| earlier.psn.is_behind(header.psn));
            if responder.responses.len() <= MAX_READS.into() {
                responder.responses.push_back(response.repeated());
            }
        } else if !matches!(responder.debt, Debt::Refusal(..)) {
            responder.debt = Debt::AckNow;
        }
        self.schedule(List::Ready, shared);
    }

    /// Refuses the expected packet.
    #[cold]
    pub fn reject(&mut self, rejection: Rejection, shared: &mut Resources) {
        self.reject_at(self.responder.expected, rejection, shared);
    }

    #[cold]
    pub fn reject_at(&mut self, psn: Psn, rejection: Rejection, shared: &mut Resources) {
        let reliable = self.service == QpType::RC;
        let (nak, event, cause) = match rejection {
            Rejection::NotReady if shared.rules.is_iwarp => {
                let cause = "no receive is posted, and iWARP does not retry";
                (Nak::RemoteOperation, None, cause.into())
            }
            Rejection::NotReady if reliable => {
                self.responder.debt =
                    Debt::Refusal(Syndrome::NotReady(self.attr.min_rnr_timer), psn);
                self.responder.awaits_resend = true;
                return self.schedule(List::Ready, shared);
            }
            Rejection::NotReady => return self.drop_message("no receive is posted"),
            Rejection::Invalid(cause) | Rejection::Access(cause) if !reliable => {
                return self.drop_message(cause);
            }
            Rejection::Invalid(cause) => (Nak::InvalidRequest, Some(EventType::QP_REQ_ERR), cause),
            Rejection::Access(cause) => (Nak::RemoteAccess, Some(EventType::QP_ACCESS_ERR), cause),
            // The sender's mistake never fails an unreliable queue pair. Its own receive waits for the
            // next message (the specification's class D), and a shared one is given back (class E).
            Rejection::Receive(status, cause) if !reliable && status != WcStatus::LOC_PROT_ERR => {
                let cause = match self.srq {
                    Some(_) => self.fail_receive(status, &cause, shared),
                    None => cause,
                };
                return self.drop_message(cause);
            }
            Rejection::Receive(status, cause) => {
                let nak = match status {
                    WcStatus::LOC_LEN_ERR => Nak::InvalidRequest,
                    WcStatus::LOC_ACCESS_ERR => Nak::RemoteAccess,
                    _ => Nak::RemoteOperation,
                };
                (nak, None, self.fail_receive(status, &cause, shared))
            }
        };
        self.explain("refuses a request and moves to ERR", cause);
        let event = event.or(shared.rules.is_iwarp.then_some(EventType::QP_FATAL));
        event.inspect(|&event| self.raise(event, shared));
        if !reliable {
            return self.enter_error(shared);
        }
        shared.directory.close_qp(self.number);
        (self.responder.debt, self.responder.doomed) =
            (Debt::Refusal(Syndrome::Nak(nak), psn), true);
        self.schedule(List::Ready, shared);
    }

    /// Completes the taken receive with `status`, and returns what the log should say.
    fn fail_receive(&mut self, status: WcStatus, cause: &str, shared: &mut Resources) -> String {
        let wr_id = self.responder.receive.wr_id.unwrap_or_default();
        self.complete_receive(
            &Header::default(),
            Wc {
                status,
                ..Wc::default()
            },
            shared,
        );
        format!("receive {wr_id:#x} fails with {status}: {cause}")
    }

    pub fn drop_message(&mut self, cause: impl fmt::Display) {
        self.responder.message = Message::None;
        self.explain("drops a message", cause);
    }
}
