//! The direct path: a requester does a WRITE, READ or atomic on a same-host peer's memory itself.

use provider::abi::{Access, QpType, WcStatus, WrOpcode};

use super::qp::QueuePair;
use super::requester::Pause;
use super::{Network, Path, Resources};
use crate::memory::{DirectRequest, Fault, Span, Spans};
use crate::wire::{Extension, Key};

/// A WRITE with immediate data this small fits in the packet that must notify the peer anyway.
const FITS_IN_NOTIFICATION: u32 = 64;

impl QueuePair {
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
        let direct = DirectRequest {
            requester: self.number,
            responder: self.peer_qp(),
            psn: self.psn(self.requester.assigned),
            right,
            key: Key(target.key),
            address: target.address,
            len: request.len,
        };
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
