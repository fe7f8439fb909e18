//! The short way for a small SEND or WRITE: its packet leaves first, and it is queued afterwards.

use provider::abi::{QpState, QpType, SendFlags, SendWr, WrOpcode};

use super::agenda::List;
use super::qp::{QueuePair, Way};
use super::requester::LOSSLESS_WINDOW;
use super::{Network, Path, Resources};
use crate::wire::{Extension, Flags, Header, Opcode};

impl QueuePair {
    /// Sends a request of one piece and one sequence number, if every earlier one has been sent and
    /// nothing is wrong with it. Otherwise the request takes the long way.
    ///
    /// # Safety
    /// The request must be well formed, and its inline data readable.
    #[inline(always)]
    pub unsafe fn send_at_once(
        &mut self,
        wr: &SendWr,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> bool {
        // SAFETY: the caller's promise.
        let accepted = unsafe { self.send_queue.would_accept(wr) };
        let (
            Way::Open(Path {
                route,
                window: None,
                ..
            }),
            Some((&[sge], len)),
        ) = (self.way, accepted)
        else {
            return false;
        };
        let first = self.requester.assigned;
        let is_in_turn = self.service == QpType::RC
            && self.state() == QpState::RTS
            && self.requester.current == self.send_queue.requests.len()
            && first - self.requester.acknowledged < LOSSLESS_WINDOW.into()
            && !wr.send_flags.contains(SendFlags::FENCE);
        if !is_in_turn || shared.rules.is_iwarp || len == 0 || len > 1 << self.mtu_shift {
            return false;
        }
        let mut extension = Extension::default();
        if wr.opcode == WrOpcode::RDMA_WRITE {
            // SAFETY: the opcode selects this member of the union.
            let target = unsafe { wr.wr.rdma };
            (extension.address, extension.key, extension.length) =
                (target.remote_addr, target.rkey, len);
            // Behind unacknowledged requests, it is the queue that takes a WRITE to the direct path.
            if self.grant(route, target.rkey, net).is_some() {
                return false;
            }
        } else if wr.opcode != WrOpcode::SEND {
            return false;
        }

        // SAFETY: the caller's promise.
        let Some(data) = (unsafe { self.own_piece(wr, &sge, &shared.keys) }) else {
            return false;
        };
        let asked = self.send_queue.flags_of(wr);
        let mut flags = Flags::empty();
        flags.set(Flags::SOLICITED, asked.contains(SendFlags::SOLICITED));
        flags.set(Flags::ACK_REQUEST, asked.contains(SendFlags::SIGNALED));
        flags.set(Flags::CARRIES_ACK, self.responder.ack_can_ride());
        let header = Header {
            opcode: Opcode::of_message(QpType::RC, wr.opcode, true, true),
            flags,
            dest: self.peer_qp(),
            psn: self.psn(first),
            ack: self.responder.expected,
            detail: self.mtu_shift,
            len,
            extension,
        };
        if net.send(route, &header, &[data]).is_err() {
            return false;
        }

        if flags.contains(Flags::CARRIES_ACK) {
            self.responder.ack_was_sent();
        }
        // SAFETY: the caller's promise, and the queue would accept the request.
        unsafe { self.send_queue.push_sent(wr, sge, extension, first) };
        let requester = &mut self.requester;
        (requester.assigned, requester.cursor, requester.sent) = (first + 1, first + 1, first + 1);
        requester.started += 1;
        requester.current += 1;
        self.schedule(List::Timed, shared);
        true
    }
}
