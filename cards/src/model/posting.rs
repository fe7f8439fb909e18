//! The requests that the card refuses, or accepts and then fails.

use std::slice;

use provider::abi::{Access, QpState, QpType, SendFlags, SendWr, Sge, Wc, WcStatus, WrOpcode};
use provider::{Error, PostError, QpHandle, Result};

use super::{Objects, Wrapper, at_most};

/// A number that no queue pair of the device has.
pub const NO_QP: u32 = 0;
/// A list whose key the device never gives out. A request with it fails in its turn, with
/// `LOC_PROT_ERR`, and touches nothing.
const UNREGISTERED: &Sge = &Sge {
    addr: 0,
    length: 1,
    lkey: 0,
};

// Each method has the contract of the trait's that it serves.
impl Wrapper {
    pub unsafe fn post_requests(
        &self,
        qp: QpHandle,
        first: *const SendWr,
    ) -> std::result::Result<(), PostError<SendWr>> {
        let refuse = |first_refused, error| PostError {
            first_refused,
            error,
        };
        self.check_state(qp).map_err(|error| refuse(first, error))?;
        let mut objects = self.model.objects().map_err(|error| refuse(first, error))?;
        // SAFETY: the caller's promise covers the queue pair and the list. A copy of a request
        // names the same memory, or less.
        unsafe {
            let mut next = first;
            while let Some(given) = next.as_ref() {
                let posted = self.post_request(&mut objects, qp, given);
                posted.map_err(|error| refuse(next, error))?;
                next = given.next;
            }
        }
        Ok(())
    }

    /// Fails in ERR, on a card whose driver does not flush what is posted then. Until the program
    /// can know of the failure, a post counts as made just before it: here a peer's last message and
    /// its disconnection arrive together, which leaves none of the time that a card would.
    pub fn check_state(&self, qp: QpHandle) -> Result<()> {
        if !self.model.card.behaviour.flushes_posts_in_error
            && self.model.objects()?.qp(qp)?.is_known_to_have_failed
        {
            return Err(Error::invalid("the card takes no request in ERR"));
        }
        Ok(())
    }

    fn check_opcode(&self, opcode: WrOpcode) -> Result<()> {
        let has = &self.model.card.features;
        let can = match opcode {
            WrOpcode::SEND_WITH_IMM => has.send_with_imm,
            WrOpcode::RDMA_WRITE_WITH_IMM => has.write_with_imm,
            WrOpcode::ATOMIC_CMP_AND_SWP | WrOpcode::ATOMIC_FETCH_AND_ADD => {
                has.atomic_cap != crate::Atomics::None
            }
            WrOpcode::BIND_MW => has.windows,
            _ => true,
        };
        can.then_some(())
            .ok_or_else(|| Error::invalid(format!("the card cannot do {opcode}")))
    }

    unsafe fn post_request(
        &self,
        objects: &mut Objects,
        handle: QpHandle,
        given: &SendWr,
    ) -> Result<()> {
        let (card, mut wr) = (&self.model.card, *given);
        wr.next = std::ptr::null();
        self.check_opcode(wr.opcode)?;
        let has_data = !matches!(wr.opcode, WrOpcode::BIND_MW | WrOpcode::LOCAL_INV);
        let mut list = match wr.num_sge {
            // SAFETY: the request is well formed.
            1.. if has_data && !wr.sg_list.is_null() => unsafe {
                slice::from_raw_parts(wr.sg_list, wr.num_sge as usize)
            },
            _ => &[],
        };
        let is_inline = wr.send_flags.contains(SendFlags::INLINE);
        if is_inline && !card.behaviour.gathers_inline && list.len() > 1 {
            log::warn!("the card sends only the first entry of an inline request's list");
            (list, wr.num_sge) = (&list[..1], 1);
        }
        let mut sink_is_denied = false;
        if wr.opcode == WrOpcode::RDMA_READ {
            at_most(list.len() as u64, "max_sge_rd", card.limits.max_sge_rd)?;
            let is_denied = |sge: &Sge| {
                let region = objects.regions.get(&sge.lkey).filter(|_| sge.length > 0);
                region.is_some_and(|region| !region.access.contains(Access::REMOTE_WRITE))
            };
            sink_is_denied = self.model.is_iwarp()
                && card.behaviour.read_sink_needs_remote_write
                && list.iter().any(is_denied);
        }
        let mut longest = ("max_msg_sz", card.limits.max_msg_sz);
        if objects.qp(handle)?.qp_type == QpType::UD {
            longest = ("MTU", card.port.mtu);
            // SAFETY: a datagram has this member, whose address handle is null or live.
            let ah = unsafe { wr.wr.ud.ah.as_ref() };
            if ah.is_some_and(|ah| objects.unroutable.contains(&ah.handle)) {
                wr.wr.ud.remote_qpn = NO_QP;
            }
        }
        let len: u64 = list.iter().map(|sge| u64::from(sge.length)).sum();
        let too_long = at_most(len, longest.0, longest.1).err();
        if too_long.is_some() || sink_is_denied {
            (wr.sg_list, wr.num_sge) = (UNREGISTERED, 1);
            wr.send_flags -= SendFlags::INLINE;
        }

        // SAFETY: the caller's promise.
        unsafe { self.device.post_send(handle, &wr) }.map_err(|cut| cut.error)?;
        let (qp, opcode, id) = (objects.qp(handle)?, wr.opcode, wr.wr_id);
        if let Some(error) = too_long {
            log::warn!("{opcode} {id:#x} will fail with LOC_LEN_ERR: {error}");
            qp.too_long.get_or_insert(id);
        } else if sink_is_denied {
            log::warn!("{opcode} {id:#x} will fail: on iWARP its memory needs REMOTE_WRITE");
        }
        if std::mem::take(&mut qp.has_just_accepted)
            // SAFETY: the caller's promise.
            && unsafe { self.device.query_qp(handle) }.is_ok_and(|qp| qp.qp_state == QpState::SQD)
        {
            log::info!("{opcode} {id:#x} waits: on iWARP the side that connected sends first");
        }
        Ok(())
    }

    /// Notes a failed completion, and gives a request that was too long the card's status.
    pub fn on_completion(&self, wc: &mut Wc) {
        if wc.status != WcStatus::SUCCESS
            && let Ok(mut objects) = self.model.objects()
            && let Some(&handle) = objects.qps_by_number.get(&wc.qp_num)
            && let Ok(qp) = objects.qp(handle)
        {
            qp.is_known_to_have_failed |= qp.qp_type == QpType::RC;
            if wc.status == WcStatus::LOC_PROT_ERR && qp.too_long.take() == Some(wc.wr_id) {
                wc.status = WcStatus::LOC_LEN_ERR;
            }
        }
    }
}
