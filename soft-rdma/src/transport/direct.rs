//! The direct path: a requester does a WRITE, READ or atomic on a same-host peer's memory itself.

use provider::abi::{
    Access, QpState, QpType, SendFlags, SendWr, Sge, Wc, WcOpcode, WcStatus, WrOpcode,
};

use super::cq::Frees;
use super::qp::{QueuePair, Way};
use super::requester::Pause;
use super::{Network, Path, Resources, Route};
use crate::memory::{DirectRequest, Fault, Span, Spans};
use crate::wire::{Extension, Key};

/// A WRITE with immediate data this small fits in the packet that must notify the peer anyway.
const FITS_IN_NOTIFICATION: u32 = 64;

impl QueuePair {
    #[inline(always)]
    pub fn direct_request(&self, right: Access, key: u32, address: u64, len: u32) -> DirectRequest {
        DirectRequest {
            requester: self.number,
            responder: self.peer_qp(),
            psn: self.psn(self.requester.assigned),
            right,
            key: Key(key),
            address,
            len,
        }
    }

    /// Executes a WRITE or READ without queueing it, if nothing is ahead of it and nothing is wrong
    /// with it. Otherwise the request takes the long way, which reports whatever is wrong.
    ///
    /// # Safety
    /// The request must be well formed, and its inline data readable.
    #[inline]
    pub unsafe fn execute_at_once(
        &mut self,
        wr: &SendWr,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> bool {
        let is_inline = wr.send_flags.contains(SendFlags::INLINE);
        let (right, needs) = match wr.opcode {
            WrOpcode::RDMA_WRITE => (Access::REMOTE_WRITE, Access::empty()),
            WrOpcode::RDMA_READ if !is_inline => (Access::REMOTE_READ, Access::LOCAL_WRITE),
            _ => return false,
        };
        // SAFETY: the caller's promise.
        let (Some(route), Some((list, len))) = (self.clear_route(), unsafe {
            self.send_queue.would_accept(wr)
        }) else {
            return false;
        };
        let mut local = Spans::new();
        if is_inline {
            // SAFETY: the caller promises that inline data is readable.
            local.extend(list.iter().map(|sge| unsafe { inline_data(sge) }));
        } else if shared
            .keys
            .resolve(list, self.domain, needs, 0, len, &mut local)
            .is_err()
        {
            return false;
        }
        // SAFETY: the opcode selects this member of the union.
        let target = unsafe { wr.wr.rdma };
        let request = self.direct_request(right, target.rkey, target.remote_addr, len);
        let stride = &mut self.stride;
        let mut copy = |remote: Span<'_>| {
            if right == Access::REMOTE_READ {
                remote.scatter(&local)
            } else {
                remote.place(&local).inspect(|()| stride.follow(remote))
            }
        };
        let is_done = net
            .admit(route, &request)
            .is_some_and(|admission| copy(admission.target()).is_ok());
        drop(local);
        if is_done && self.send_queue.count_executed(wr) {
            self.complete_at_once(wr, len, shared);
        }
        is_done
    }

    /// As [`Self::execute_at_once`] for the commonest request, in as few steps as can be.
    ///
    /// # Safety
    /// The request must be a well-formed inline WRITE of one readable piece.
    #[inline(always)]
    pub unsafe fn write_inline_at_once(
        &mut self,
        wr: &SendWr,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> bool {
        // SAFETY: the caller's promise.
        let (Some(route), Some(([sge], len)), target) = (unsafe {
            (
                self.clear_route(),
                self.send_queue.would_accept(wr),
                wr.wr.rdma,
            )
        }) else {
            return false;
        };
        let request =
            self.direct_request(Access::REMOTE_WRITE, target.rkey, target.remote_addr, len);
        let Some(admission) = net.admit(route, &request) else {
            return false;
        };
        // SAFETY: the caller's promise.
        let data = unsafe { inline_data(sge) };
        if admission.target().place_one(data).is_err() {
            return false;
        }
        self.stride.follow(admission.target());
        drop(admission);
        if self.send_queue.count_executed(wr) {
            self.complete_at_once(wr, len, shared);
        }
        true
    }

    /// The route of a reliable connection that has nothing outstanding.
    #[inline(always)]
    fn clear_route(&self) -> Option<Route> {
        let is_clear = self.service == QpType::RC
            && self.state() == QpState::RTS
            && self.send_queue.requests.is_empty();
        match &self.way {
            Way::Open(path) if is_clear => Some(path.route),
            _ => None,
        }
    }

    #[inline(never)]
    fn complete_at_once(&self, wr: &SendWr, byte_len: u32, shared: &mut Resources) {
        let opcode = if wr.opcode == WrOpcode::RDMA_READ {
            WcOpcode::RDMA_READ
        } else {
            WcOpcode::RDMA_WRITE
        };
        let wc = Wc {
            wr_id: wr.wr_id,
            opcode,
            byte_len,
            qp_num: self.number.get(),
            ..Wc::default()
        };
        shared.cqs.push(
            self.send_cq,
            wc,
            Frees::SendSlots(self.send_queue.completed()),
            false,
        );
    }

    /// Executes the current request if the peer admits it, and says whether it did.
    #[inline]
    pub fn execute_directly(
        &mut self,
        path: Path,
        target: &Extension,
        shared: &mut Resources,
        net: &mut impl Network,
    ) -> Result<bool, Pause> {
        let request = &self.send_queue.requests[self.requester.current];
        let right = match request.opcode {
            WrOpcode::RDMA_WRITE_WITH_IMM if request.len <= FITS_IN_NOTIFICATION => {
                return Ok(false);
            }
            WrOpcode::RDMA_WRITE | WrOpcode::RDMA_WRITE_WITH_IMM => Access::REMOTE_WRITE,
            WrOpcode::RDMA_READ => Access::REMOTE_READ,
            _ => Access::REMOTE_ATOMIC,
        };
        if self.service != QpType::RC || self.requester.reads > 0 {
            return Ok(false);
        }
        let direct = self.direct_request(right, target.key, target.address, request.len);
        let Some(admission) = net.admit(path.route, &direct) else {
            return Ok(false);
        };
        let remote = admission.target();
        let mut local = Spans::new();
        let misaligned = right == Access::REMOTE_ATOMIC
            && !(remote.is_word() && target.address.is_multiple_of(8));
        if misaligned
            || self
                .local_memory(request, &shared.keys, 0, request.len, &mut local)
                .is_err()
        {
            return Ok(false);
        }
        let outcome = match request.opcode {
            WrOpcode::RDMA_READ => remote.scatter(&local),
            WrOpcode::ATOMIC_CMP_AND_SWP => {
                deliver(remote.compare_swap(target.compare, target.operand), &local)
            }
            WrOpcode::ATOMIC_FETCH_AND_ADD => deliver(remote.fetch_add(target.operand), &local),
            _ => remote.place(&local),
        };
        drop((local, admission));

        // Admission showed that the peer has executed everything earlier.
        if self.requester.acknowledged < self.requester.assigned {
            self.accept_progress(self.requester.assigned, shared);
        }
        match outcome {
            Ok(()) => Ok(true),
            Err(Fault) => self.fail_current(WcStatus::LOC_PROT_ERR, super::UNMAPPED, shared),
        }
    }
}

fn deliver(original: Result<u64, Fault>, sink: &[Span<'_>]) -> Result<(), Fault> {
    Span::from(&original?.to_ne_bytes()[..]).scatter(sink)
}

/// # Safety
/// The bytes that `sge` names must be readable for as long as it is borrowed.
#[inline(always)]
pub unsafe fn inline_data(sge: &Sge) -> Span<'_> {
    // SAFETY: the caller's promise.
    unsafe {
        Span::new(
            std::ptr::with_exposed_provenance_mut(sge.addr as usize),
            sge.length as usize,
        )
    }
}
