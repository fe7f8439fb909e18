//! The direct path: a requester does a WRITE, READ or atomic on a same-host peer's memory itself.

use provider::abi::{
    Access, QpState, QpType, SendFlags, SendWr, Sge, Wc, WcOpcode, WcStatus, WrOpcode,
};

use super::cq::Frees;
use super::qp::{QueuePair, Way};
use super::requester::Pause;
use super::{DirectTarget, Network, Path, Resources, Route};
use crate::memory::{Fault, Grant, Keys, Span, Spans, Stores};
use crate::wire::{Extension, Key};

/// A WRITE with immediate data this small fits in the packet that must notify the peer anyway.
const FITS_IN_NOTIFICATION: u32 = 64;

impl QueuePair {
    /// The peer's region of `key`, if every earlier request has executed.
    #[inline(always)]
    pub fn grant<'a>(&self, route: Route, key: u32, net: &'a impl Network) -> Option<Grant<'a>> {
        let memory = net.peer_memory(route)?;
        let grant = memory.grant(self.number, self.peer_qp(), Key(key))?;
        (memory.directory.expected(self.peer_qp()) == self.psn(self.requester.assigned))
            .then_some(grant)
    }

    /// As [`super::Transport::prepare`].
    pub fn prepare(
        &mut self,
        key: Key,
        target: &mut DirectTarget,
        shared: &mut Resources,
        net: &mut impl Network,
    ) {
        let Way::Open(Path { route, .. }) = self.way else {
            return;
        };
        if self.requester.reads == 0 && self.grant(route, key.0, net).is_some() {
            if self.requester.acknowledged < self.requester.assigned {
                self.accept_progress(self.requester.assigned, shared);
            }
            if let (Some(_), Some(memory)) = (self.clear_route(), net.peer_memory(route)) {
                target.prepare(
                    memory,
                    [self.number, self.peer_qp()],
                    key,
                    &self.send_queue.changes,
                );
            }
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
        // SAFETY: the caller's promise.
        let Some((route, list, right, len)) = (unsafe { self.consider(wr) }) else {
            return false;
        };
        // SAFETY: the opcode selects this member of the union.
        let target = unsafe { wr.wr.rdma };
        let grant = self.grant(route, target.rkey, net);
        let Some(admission) =
            grant.and_then(|it| it.admit(right, target.remote_addr, len as usize))
        else {
            return false;
        };
        let mut local = Spans::new();
        for sge in list {
            // SAFETY: the caller's promise.
            match unsafe { self.own_piece(wr, sge, &shared.keys) } {
                Some(piece) => local.push(piece),
                None => return false,
            }
        }
        let outcome = match right {
            Access::REMOTE_READ => admission.read(&local),
            _ => admission.write(&local, &mut self.stores),
        };
        drop(local);
        outcome.is_ok() && self.complete_at_once(wr, len, shared)
    }

    /// The route and list of a WRITE or READ that could start now, and what it asks of the peer.
    ///
    /// # Safety
    /// The request must be well formed.
    #[inline(always)]
    unsafe fn consider<'a>(&self, wr: &'a SendWr) -> Option<(Route, &'a [Sge], Access, u32)> {
        let right = match wr.opcode {
            WrOpcode::RDMA_WRITE => Access::REMOTE_WRITE,
            WrOpcode::RDMA_READ if !wr.send_flags.contains(SendFlags::INLINE) => {
                Access::REMOTE_READ
            }
            _ => return None,
        };
        let route = self.clear_route()?;
        // SAFETY: the caller's promise.
        let (list, len) = unsafe { self.send_queue.would_accept(wr) }?;
        Some((route, list, right, len))
    }

    /// The memory behind one entry of a request's list, if the request may use it.
    ///
    /// # Safety
    /// Inline data must be readable.
    #[inline(always)]
    pub unsafe fn own_piece<'a>(
        &self,
        wr: &SendWr,
        sge: &'a Sge,
        keys: &'a Keys,
    ) -> Option<Span<'a>> {
        if wr.send_flags.contains(SendFlags::INLINE) {
            let start = std::ptr::with_exposed_provenance_mut(sge.addr as usize);
            // SAFETY: the caller's promise.
            return Some(unsafe { Span::new(start, sge.length as usize) });
        }
        let mut needs = Access::empty();
        needs.set(Access::LOCAL_WRITE, wr.opcode == WrOpcode::RDMA_READ);
        keys.check_local(sge, self.domain, needs).ok()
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

    /// Counts a request that has executed, and returns `true`.
    #[inline(always)]
    fn complete_at_once(&mut self, wr: &SendWr, byte_len: u32, shared: &mut Resources) -> bool {
        if !self.send_queue.count_executed(wr) {
            return true;
        }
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
        true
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
        let grant = self.grant(path.route, target.key, net);
        let Some(admission) =
            grant.and_then(|it| it.admit(right, target.address, request.len as usize))
        else {
            return Ok(false);
        };
        let mut local = Spans::new();
        if self
            .local_memory(request, &shared.keys, 0, request.len, &mut local)
            .is_err()
        {
            return Ok(false);
        }
        let outcome = match request.opcode {
            WrOpcode::RDMA_READ => admission.read(&local),
            WrOpcode::ATOMIC_CMP_AND_SWP => deliver(
                admission.atomic(Some(target.compare), target.operand),
                &local,
            ),
            WrOpcode::ATOMIC_FETCH_AND_ADD => {
                deliver(admission.atomic(None, target.operand), &local)
            }
            _ => admission.write(&local, &mut Default::default()),
        };
        drop(local);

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
    Span::from(&original?.to_ne_bytes()[..]).scatter(sink, Stores::Cached)
}
