//! Making and changing queues: the card's limits, its rounding, and the memory that their rings lock.

use provider::abi::{QpAttr, QpAttrMask as Mask, QpCap, QpState, QpType, SrqAttr};
use provider::{CqHandle, CqInit, Error, PdHandle, QpHandle, QpInit, Result, SrqHandle};

use super::memlock::Locked;
use super::{Qp, Wrapper, at_most, exhausted, iwarp, require};
use crate::Rounding;

/// The sizes in a ring, which are mlx5's and assumed of every card: a completion, the headers of a
/// send request, and an entry of a list.
const COMPLETION_BYTES: u64 = 64;
const HEADER_BYTES: u64 = 64;
const ENTRY_BYTES: u64 = 16;

fn receive_ring(depth: u32, entries: u32) -> u64 {
    u64::from(depth) * (u64::from(entries) * ENTRY_BYTES).next_power_of_two()
}

fn send_ring(cap: &QpCap) -> u64 {
    let data = (u64::from(cap.max_send_sge) * ENTRY_BYTES).max(cap.max_inline_data.into());
    u64::from(cap.max_send_wr) * (HEADER_BYTES + data).next_multiple_of(HEADER_BYTES)
}

/// The size that the card gives, or `EINVAL`. Rounding stops at the device's own limit too.
fn granted(asked: u32, rule: Rounding, (name, limit): (&str, u32), own: i32) -> Result<u32> {
    at_most(asked, name, limit)?;
    Ok(rule.apply(asked, limit.min(own as u32)))
}

// Each method has the contract of the trait's that it serves.
impl Wrapper {
    fn lock_ring(&self, bytes: u64) -> Result<Locked> {
        match self.model.card.behaviour.locks_queues {
            true => Locked::new(self.model.card.memlock, 0, bytes as usize),
            false => Ok(Locked::default()),
        }
    }

    /// The size of a completion queue for `asked`, and its ring.
    pub fn size_cq(&self, asked: u32) -> Result<(u32, Locked)> {
        let (card, own) = (&self.model.card, self.device.query_device()?.max_cqe);
        let limit = ("max_cqe", card.limits.max_cqe);
        let entries = granted(asked, card.rounding.cq, limit, own)?;
        let ring = self.lock_ring(u64::from(entries) * COMPLETION_BYTES)?;
        Ok((entries, ring))
    }

    pub unsafe fn make_cq(&self, init: &CqInit) -> Result<(CqHandle, u32)> {
        let (mut objects, most) = (self.model.objects()?, self.model.card.limits.max_cq);
        if objects.cqs.len() >= most as usize {
            return Err(exhausted("completion queues", "max_cq", most));
        }
        let (entries, ring) = self.size_cq(init.entries)?;
        // SAFETY: the caller's promise.
        let made = unsafe { self.device.create_cq(&CqInit { entries, ..*init }) }?;
        objects.cqs.insert(made.0, ring);
        Ok(made)
    }

    /// Rounds the depth of a shared receive queue, and returns its ring.
    pub fn size_srq(&self, attr: &mut SrqAttr) -> Result<Locked> {
        let (card, own) = (&self.model.card, self.device.query_device()?.max_srq_wr);
        at_most(attr.max_sge, "max_srq_sge", card.limits.max_sge)?;
        let limit = ("max_srq_wr", self.model.max_srq_wr());
        attr.max_wr = granted(attr.max_wr, card.rounding.srq, limit, own)?;
        self.lock_ring(receive_ring(attr.max_wr, attr.max_sge))
    }

    pub unsafe fn make_srq(
        &self,
        pd: PdHandle,
        attr: &mut SrqAttr,
        token: u64,
    ) -> Result<SrqHandle> {
        require(self.model.card.features.srq, "shared receive queues")?;
        let (mut objects, mut sized) = (self.model.objects()?, *attr);
        let ring = self.size_srq(&mut sized)?;
        // SAFETY: the caller's promise.
        let srq = unsafe { self.device.create_srq(pd, &mut sized, token) }?;
        objects.srqs.insert(srq, ring);
        *attr = sized;
        Ok(srq)
    }

    fn size_qp(&self, init: &QpInit) -> Result<QpCap> {
        let (card, own) = (&self.model.card, self.device.query_device()?.max_qp_wr);
        let (limits, mut cap) = (&card.limits, init.cap);
        if init.srq.is_some() {
            (cap.max_recv_wr, cap.max_recv_sge) = (0, 0);
        }
        let send_sge = limits.max_send_sge.unwrap_or(limits.max_sge);
        at_most(cap.max_send_sge, "max_sge", send_sge)?;
        at_most(cap.max_recv_sge, "max_sge", limits.max_sge)?;
        at_most(
            cap.max_inline_data,
            "max_inline_data",
            limits.max_inline_data,
        )?;
        let receives = ("max_qp_wr", limits.max_qp_wr);
        let sends = match limits.max_send_wr {
            Some(most) if most < limits.max_qp_wr => ("max_send_wr", most),
            _ => receives,
        };
        cap.max_send_wr = granted(cap.max_send_wr, card.rounding.send, sends, own)?;
        cap.max_recv_wr = granted(cap.max_recv_wr, card.rounding.recv, receives, own)?;
        Ok(cap)
    }

    pub unsafe fn make_qp(&self, pd: PdHandle, init: &mut QpInit) -> Result<(QpHandle, u32)> {
        let (has, qp_type) = (&self.model.card.features, init.qp_type);
        require(has.ud || qp_type != QpType::UD, "UD queue pairs")?;
        require(has.uc || qp_type != QpType::UC, "UC queue pairs")?;
        let cap = self.size_qp(init)?;
        let rings = send_ring(&cap) + receive_ring(cap.max_recv_wr, cap.max_recv_sge);
        let (_rings, mut sized) = (self.lock_ring(rings)?, QpInit { cap, ..*init });
        let mut objects = self.model.objects()?;
        let place = objects.quota.take()?;
        // SAFETY: the caller's promise.
        let made = unsafe { self.device.create_qp(pd, &mut sized) };
        let (handle, number) = made.inspect_err(|_| objects.quota.release(place))?;
        let qp = Qp {
            number,
            qp_type,
            place,
            _rings,
            path: None,
            too_long: None,
            is_known_to_have_failed: false,
            has_just_accepted: false,
        };
        objects.qps.insert(handle, qp);
        objects.qps_by_number.insert(number, handle);
        if self.model.is_iwarp() {
            // SAFETY: the queue pair has just been made.
            unsafe { iwarp::make_idle(&*self.device, handle) }?;
        }
        *init = sized;
        Ok((handle, number))
    }

    pub unsafe fn change_qp(&self, qp: QpHandle, given: &QpAttr, mask: Mask) -> Result<()> {
        let mut objects = self.model.objects()?;
        // SAFETY: the caller's promise.
        unsafe {
            match self.model.is_iwarp() {
                true => iwarp::modify(&*self.device, qp, given, mask),
                false => self
                    .device
                    .modify_qp(qp, &self.check_attributes(given, mask)?, mask),
            }
        }?;
        let qp = objects.qp(qp)?;
        match mask.contains(Mask::STATE).then_some(given.qp_state) {
            Some(QpState::ERR) => qp.is_known_to_have_failed = true,
            Some(QpState::RESET) => {
                (qp.path, qp.too_long, qp.is_known_to_have_failed) = (None, None, false);
            }
            _ if mask.contains(Mask::AV) => {
                let peer = qp.path.filter(|_| !mask.contains(Mask::DEST_QPN));
                qp.path = Some((given.ah_attr, peer.map_or(given.dest_qp_num, |path| path.1)));
            }
            _ => {}
        }
        Ok(())
    }

    /// Checks attributes against the card's limits, and puts them in the device's terms.
    fn check_attributes(&self, given: &QpAttr, mask: Mask) -> Result<QpAttr> {
        let (limits, mut attr) = (&self.model.card.limits, *given);
        if mask.contains(Mask::MAX_DEST_RD_ATOMIC) {
            at_most(
                attr.max_dest_rd_atomic,
                "max_qp_rd_atom",
                limits.max_qp_rd_atom,
            )?;
        }
        if mask.contains(Mask::MAX_QP_RD_ATOMIC) {
            at_most(
                attr.max_rd_atomic,
                "max_qp_init_rd_atom",
                limits.max_qp_init_rd_atom,
            )?;
        }
        if mask.contains(Mask::PATH_MTU) && attr.path_mtu > self.model.mtu() {
            return Err(Error::invalid(format!(
                "path_mtu is {}, and the card's port carries only {}",
                attr.path_mtu,
                self.model.mtu()
            )));
        }
        if mask.contains(Mask::AV) {
            let route = self.model.addressing.route(&given.ah_attr)?;
            attr.ah_attr = route.vector;
            if !route.leads_anywhere {
                attr.dest_qp_num = super::posting::NO_QP;
            }
        }
        Ok(attr)
    }
}
