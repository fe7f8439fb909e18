//! The responder: checks and executes incoming requests, in the specification's order.

use std::fmt;
use std::net::IpAddr;

use provider::abi::{Access, EventType, GRH_LEN, QpState, QpType, Wc, WcFlags, WcOpcode, WcStatus};

use super::card;
use super::context::{Context, UNMAPPED};
use super::datagram::{packet_type, route_header};
use super::delivery::Delivery;
use super::rejection::{Rejection, check_target, denied, invalid};
use super::replies::Replies;
use super::work::Work;
use crate::limits::{MAX_MESSAGE, PORT_MTU};
use crate::memory::{Keys, Span};
use crate::wire::{Extension, Flags, Header, Key, Nak, Opcode, Psn, Syndrome, Traits, packets};

/// The message whose packets are arriving.
#[derive(Clone, Copy, Default)]
struct Message {
    /// What the next packet must be: `SEND` or `WRITE`, or empty between messages.
    kind: Traits,
    received: u32,
    /// A WRITE's.
    target: Extension,
}

pub struct Responder {
    pub delivery: Delivery,
    pub replies: Replies,
    message: Message,
    /// The expected packet has been refused or missed, so those after it are dropped in silence.
    awaits_resend: bool,
    /// It has met a fatal error, and moves to ERR once the peer has been told.
    is_failing: bool,
    has_received: bool,
}

impl Responder {
    pub fn new(delivery: Delivery) -> Self {
        Self {
            delivery,
            replies: Replies::default(),
            message: Message::default(),
            awaits_resend: false,
            is_failing: false,
            has_received: false,
        }
    }

    pub fn reset(&mut self, qp: &Context) {
        self.delivery.reset(qp);
        (
            self.replies,
            self.message,
            self.awaits_resend,
            self.is_failing,
            self.has_received,
        ) = Default::default();
    }

    pub fn flush(&mut self, qp: &Context) {
        self.delivery.flush(qp);
        self.replies.stop();
        self.message = Message::default();
    }

    /// Sends the answers to READs and atomics.
    #[inline(always)]
    pub fn respond(&mut self, qp: &Context) {
        if self.replies.has_responses()
            && let Err((psn, rejection)) = self.replies.send_responses(qp)
        {
            self.reject(qp, psn, rejection);
        }
    }

    /// Sends the acknowledgement or refusal that is due now.
    #[inline(always)]
    pub fn acknowledge(&mut self, qp: &Context) {
        if self.replies.send_ack(qp) && self.is_failing {
            qp.fail();
        }
    }

    #[inline(always)]
    pub fn on_request(&mut self, qp: &Context, header: &Header, payload: Span<'_>) {
        if self.is_failing {
            return;
        } else if qp.service == QpType::UC && header.opcode.traits().contains(Traits::FIRST) {
            (self.replies.expected, self.message.kind) = (header.psn, Traits::empty());
        } else if header.psn != self.replies.expected {
            return self.on_unexpected(qp, header);
        }
        if !std::mem::replace(&mut self.has_received, true) {
            on_first_request(qp);
        }
        if let Err(rejection) = self.execute(qp, header, payload) {
            self.reject(qp, header.psn, rejection);
        }
    }

    #[inline(always)]
    fn execute(
        &mut self,
        qp: &Context,
        header: &Header,
        payload: Span<'_>,
    ) -> Result<(), Rejection> {
        let traits = header.opcode.traits();
        let carried = self.check_packet(qp, header)?;
        let offset = if traits.contains(Traits::FIRST) {
            0
        } else {
            self.message.received
        };
        if traits.contains(Traits::SEND) {
            self.execute_send(qp, header, offset, payload)?;
        } else if traits.contains(Traits::WRITE) {
            self.execute_write(qp, header, payload)?;
        } else {
            self.execute_read_or_atomic(qp, header)?;
        }
        self.message.received = offset + header.len;
        self.message.kind = match traits.contains(Traits::LAST) {
            true => Traits::empty(),
            false => traits & (Traits::SEND | Traits::WRITE),
        };
        self.awaits_resend = false;
        if let Some(meter) = &qp.shared.meter {
            meter.count_packet(traits, carried);
        }
        // Before the completion, at which the program may exit: a same-host peer then reads how far it got.
        self.replies
            .on_executed(qp, header, packets(carried, qp.mtu_shift));
        if traits.contains(Traits::LAST) && traits.intersects(Traits::SEND | Traits::IMMEDIATE) {
            let (opcode, byte_len) = match traits.contains(Traits::SEND) {
                true => (WcOpcode::RECV, self.message.received),
                false => (WcOpcode::RECV_RDMA_WITH_IMM, self.message.target.length),
            };
            let src_qp = qp.attr.dest_qp_num;
            self.delivery.complete(
                qp,
                header,
                Wc {
                    opcode,
                    byte_len,
                    src_qp,
                    ..Wc::default()
                },
            );
        }
        Ok(())
    }

    /// Checks that a packet begins a message or continues the one that is arriving, and applies the
    /// length rules of the packets that a large one stands for. Returns the bytes that it counts as.
    #[inline(always)]
    fn check_packet(&self, qp: &Context, header: &Header) -> Result<u32, Rejection> {
        let traits = header.opcode.traits();
        let is_in_place = match traits.contains(Traits::FIRST) {
            true => self.message.kind.is_empty(),
            false => traits.intersects(self.message.kind),
        };
        if !is_in_place {
            let opcode = header.opcode.0;
            return Err(invalid(format_args!(
                "opcode {opcode:#x} is out of place in its message"
            )));
        }
        let len = if traits.contains(Traits::READ) {
            header.extension.length
        } else {
            header.len
        };
        let mtu = 1u32 << qp.mtu_shift;
        let fits = match header.detail {
            same if same == qp.mtu_shift => len <= MAX_MESSAGE,
            0 if traits.contains(Traits::READ) => len <= MAX_MESSAGE,
            0 => len <= mtu,
            other => len <= 1 << other.min(qp.mtu_shift),
        };
        if fits && (traits.contains(Traits::LAST) || (len > 0 && len & (mtu - 1) == 0)) {
            return Ok(len);
        }
        Err(invalid(format_args!(
            "a packet of {len} bytes does not fit its path MTU of {mtu}; both ends must set the same one"
        )))
    }

    #[inline(always)]
    fn execute_send(
        &mut self,
        qp: &Context,
        header: &Header,
        offset: u32,
        payload: Span<'_>,
    ) -> Result<(), Rejection> {
        self.delivery.take()?;
        self.delivery.fill(qp, offset, payload)?;
        if header.opcode.traits().contains(Traits::INVALIDATE) {
            let key = Key(header.extension.operand as u32);
            let invalidated = qp
                .shared
                .keys
                .write()
                .invalidate(key, qp.domain, Some(qp.number));
            invalidated.map_err(Rejection::Access)?;
        }
        Ok(())
    }

    /// The memory that a WRITE's packet fills, and the WRITE that it belongs to.
    #[inline(always)]
    fn locate_write<'a>(
        &self,
        qp: &Context,
        keys: &'a Keys,
        header: &Header,
    ) -> Result<(Span<'a>, Extension), Rejection> {
        let traits = header.opcode.traits();
        let (target, offset) = match traits.contains(Traits::FIRST) {
            true => (header.extension, 0),
            false => (self.message.target, self.message.received),
        };
        let left = target.length.saturating_sub(offset);
        let adds_up = if traits.contains(Traits::LAST) {
            header.len == left
        } else {
            header.len < left
        };
        if header.flags.contains(Flags::PLACED) && header.len == 0 {
            return Ok((Span::from(&[][..]), target));
        } else if !adds_up {
            let len = target.length;
            return Err(invalid(format_args!(
                "a WRITE's packets do not add up to its {len} bytes"
            )));
        }
        let mut rest = check_target(qp, keys, &target, offset, left, Access::REMOTE_WRITE)?;
        Ok((rest.take(header.len as usize), target))
    }

    /// The memory that a WRITE's packet would fill, if it is the next and passes every check.
    pub fn sink<'a>(&self, qp: &Context, keys: &'a Keys, header: &Header) -> Option<Span<'a>> {
        let is_next = !self.is_failing && header.psn == self.replies.expected;
        is_next.then(|| self.check_packet(qp, header).ok())??;
        let (sink, target) = self.locate_write(qp, keys, header).ok()?;
        (!card::reorders(qp, keys, target.key)).then_some(sink)
    }

    #[inline(always)]
    fn execute_write(
        &mut self,
        qp: &Context,
        header: &Header,
        payload: Span<'_>,
    ) -> Result<(), Rejection> {
        let has_immediate = header.opcode.traits().contains(Traits::IMMEDIATE);
        if has_immediate {
            self.delivery.take()?;
        }
        // Immediate data has a receive on which to report an access error.
        let blame = |rejection| match rejection {
            Rejection::Access(cause) if has_immediate => {
                Rejection::Receive(WcStatus::LOC_ACCESS_ERR, cause)
            }
            other => other,
        };
        let keys = qp.keys();
        let (sink, target) = self.locate_write(qp, &keys, header).map_err(blame)?;
        self.message.target = target;
        let (sink, reorders) = (
            sink.end(payload.len()),
            card::reorders(qp, &keys, target.key),
        );
        let place = |stores| match reorders {
            false => sink.place_one(payload, stores),
            true => card::place_out_of_order(sink, payload),
        };
        let placed = self
            .delivery
            .landing
            .run(payload.len(), target.length, place);
        placed.map_err(|_| blame(denied(UNMAPPED)))
    }

    fn execute_read_or_atomic(&mut self, qp: &Context, header: &Header) -> Result<(), Rejection> {
        let (target, most) = (&header.extension, qp.attr.max_dest_rd_atomic);
        if self.replies.unanswered() >= most.into() {
            return Err(invalid(format_args!(
                "more READs and atomics are in flight than its max_dest_rd_atomic of {most}"
            )));
        }
        let original = match header.opcode.traits().contains(Traits::READ) {
            true => check_target(
                qp,
                &qp.keys(),
                target,
                0,
                target.length,
                Access::REMOTE_READ,
            )
            .map(|_| None),
            false => execute_atomic(qp, header).map(Some),
        };
        self.replies.respond_to(header, original?);
        Ok(())
    }

    pub fn on_datagram(
        &mut self,
        qp: &Context,
        from: IpAddr,
        to: IpAddr,
        header: &Header,
        payload: Span<'_>,
    ) {
        let (qkey, own) = (header.extension.key, qp.attr.qkey);
        if qkey != own {
            return self.drop_message(
                qp,
                format_args!("its Q_Key is {qkey:#x}, and the queue pair's is {own:#x}"),
            );
        } else if header.len > PORT_MTU {
            return self.drop_message(qp, "it is larger than the MTU");
        }
        let mut wc = Wc {
            opcode: WcOpcode::RECV,
            byte_len: GRH_LEN as u32 + header.len,
            src_qp: header.extension.length,
            wc_flags: WcFlags::GRH,
            ..Wc::default()
        };
        let (from, to) = match qp.shared.rules.has_lids {
            true => card::address_by_lid(&mut wc, from, to),
            false => {
                wc.sl = packet_type(from);
                (from, to)
            }
        };
        let stored = self.delivery.take().and_then(|()| {
            self.delivery.fill(qp, GRH_LEN as u32, payload)?;
            self.delivery
                .fill(qp, 0, Span::from(&route_header(from, to, header)[..]))
        });
        match stored {
            Ok(()) => {
                if let Some(meter) = &qp.shared.meter {
                    meter.count_packet(header.opcode.traits(), header.len);
                }
                self.delivery.complete(qp, header, wc)
            }
            Err(rejection) => self.reject(qp, header.psn, rejection),
        }
    }

    #[cold]
    fn on_unexpected(&mut self, qp: &Context, header: &Header) {
        let expected = self.replies.expected;
        if !qp.is_reliable() {
            self.message.kind = Traits::empty();
        } else if header.psn.is_behind(expected) {
            self.replies.on_repeat(qp, header);
        } else if !std::mem::replace(&mut self.awaits_resend, true) {
            self.replies
                .refuse(qp, Syndrome::Nak(Nak::Sequence), expected);
        }
    }

    /// Refuses the packet at `psn`.
    #[cold]
    fn reject(&mut self, qp: &Context, psn: Psn, rejection: Rejection) {
        let is_reliable = qp.is_reliable();
        let fail_receive = |delivery: &mut Delivery, status, cause| {
            format!(
                "receive {:#x} fails with {status}: {cause}",
                delivery.fail(qp, status)
            )
        };
        let (nak, event, cause) = match rejection {
            Rejection::NotReady if qp.shared.rules.is_iwarp => {
                let cause = "no receive is posted, and iWARP does not retry";
                (Nak::RemoteOperation, None, cause.into())
            }
            Rejection::NotReady if is_reliable => {
                self.awaits_resend = true;
                return self
                    .replies
                    .refuse(qp, Syndrome::NotReady(qp.attr.min_rnr_timer), psn);
            }
            Rejection::NotReady => return self.drop_message(qp, "no receive is posted"),
            Rejection::Invalid(cause) | Rejection::Access(cause) if !is_reliable => {
                return self.drop_message(qp, cause);
            }
            Rejection::Invalid(cause) => (Nak::InvalidRequest, Some(EventType::QP_REQ_ERR), cause),
            Rejection::Access(cause) => (Nak::RemoteAccess, Some(EventType::QP_ACCESS_ERR), cause),
            // The sender's mistake never fails an unreliable queue pair. Its own receive waits for the
            // next message (the specification's class D), and a shared one is given back (class E).
            Rejection::Receive(status, cause)
                if !is_reliable && status != WcStatus::LOC_PROT_ERR =>
            {
                let cause = match self.delivery.srq {
                    Some(_) => fail_receive(&mut self.delivery, status, cause),
                    None => cause,
                };
                return self.drop_message(qp, cause);
            }
            Rejection::Receive(status, cause) => {
                let nak = match status {
                    WcStatus::LOC_LEN_ERR => Nak::InvalidRequest,
                    WcStatus::LOC_ACCESS_ERR => Nak::RemoteAccess,
                    _ => Nak::RemoteOperation,
                };
                (nak, None, fail_receive(&mut self.delivery, status, cause))
            }
        };
        qp.explain("refuses a request and moves to ERR", cause);
        let event = event.or(qp.shared.rules.is_iwarp.then_some(EventType::QP_FATAL));
        event.inspect(|&event| qp.raise(event));
        if !is_reliable {
            return qp.fail();
        }
        qp.shared.directory.close_qp(qp.number);
        self.is_failing = true;
        self.replies.refuse(qp, Syndrome::Nak(nak), psn);
    }

    fn drop_message(&mut self, qp: &Context, cause: impl fmt::Display) {
        self.message.kind = Traits::empty();
        qp.explain("drops a message", cause);
    }
}

#[cold]
fn on_first_request(qp: &Context) {
    match qp.state() {
        QpState::RTR => qp.raise(EventType::COMM_EST),
        // On iWARP, it lets the side that accepted send.
        QpState::SQD if qp.shared.rules.is_iwarp => {
            qp.state.set(QpState::RTS);
            qp.schedule(Work::SEND);
        }
        _ => {}
    }
}

/// Returns what the word held.
fn execute_atomic(qp: &Context, header: &Header) -> Result<u64, Rejection> {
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
    let keys = qp.keys();
    let word = check_target(qp, &keys, &header.extension, 0, 8, Access::REMOTE_ATOMIC)?;
    let original = match header.opcode {
        _ if !word.is_word() => return Err(misaligned()),
        opcode if qp.shared.rules.splits_atomics => card::split_atomic(word, |old| match opcode {
            Opcode::COMPARE_SWAP => (old == compare).then_some(operand),
            _ => Some(old.wrapping_add(operand)),
        }),
        Opcode::COMPARE_SWAP => word.compare_swap(compare, operand),
        _ => word.fetch_add(operand),
    };
    original.map_err(|_| denied(UNMAPPED))
}
