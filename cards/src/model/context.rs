//! The card's verbs: each is the device's, behind the card's checks.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each method passes its caller's promise on to the device"
)]

use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::NonNull;

use provider::abi::{
    Access, AhAttr, DeviceAttr, Gid, GidEntry, MwBindInfo, MwType, PortAttr, QpAttr, QpAttrMask,
    QpState, RecvWr, SendFlags, SendWr, SrqAttr, SrqAttrMask, Transport, Wc,
};
use provider::cm::ConnectionManager;
use provider::{
    AhHandle, AsyncEvent, ChannelHandle, Context, CqHandle, CqInit, Error, Features, MrHandle,
    MwHandle, PdHandle, PostError, QpHandle, QpInit, Result, SrqHandle,
};

use super::{Wrapper, exhausted, iwarp, require};
use crate::Fabric;

type Posted<Request> = std::result::Result<(), PostError<Request>>;

// SAFETY: the device does all the work, on requests that name the memory they were given or less.
unsafe impl Context for Wrapper {
    fn name(&self) -> &str {
        self.device.name()
    }

    fn transport(&self) -> Transport {
        match self.model.is_iwarp() {
            true => Transport::IWARP,
            false => Transport::IB,
        }
    }

    fn features(&self) -> Features {
        self.model.features()
    }

    fn lockable_bytes(&self) -> Option<u64> {
        self.model.card.memlock.0
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        Ok(self.model.device_attributes(self.device.query_device()?))
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        Ok(self.model.port_attributes(self.device.query_port(port)?))
    }

    fn query_gid(&self, port: u8, index: u32) -> Result<Option<GidEntry>> {
        self.device.query_port(port)?;
        let len = self.model.card.port.gid_tbl_len;
        if index >= len {
            let reason = format!("the card's GID table has {len} entries, and none at {index}");
            return Err(Error::invalid(reason));
        }
        let mut entry = self.model.addressing.gid(index);
        if let Some(entry) = &mut entry
            && self.model.card.fabric != Fabric::InfiniBand
        {
            let own = self.device.query_gid(port, 0)?;
            entry.ndev_ifindex = own.map_or(0, |own| own.ndev_ifindex);
        }
        Ok(entry)
    }

    fn connection_manager(&self) -> Result<&dyn ConnectionManager> {
        self.device.connection_manager().map(|_| self as _)
    }

    fn async_fd(&self) -> RawFd {
        self.device.async_fd()
    }

    fn next_async_event(&self) -> Result<Option<AsyncEvent>> {
        self.device.next_async_event()
    }

    fn allocate(&self, len: usize) -> Result<NonNull<u8>> {
        self.device.allocate(len)
    }

    unsafe fn free(&self, memory: NonNull<u8>, len: usize) {
        self.device.free(memory, len);
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        self.device.alloc_pd()
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.device.dealloc_pd(pd)
    }

    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        memory: *mut u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<MrHandle> {
        let (mut objects, most) = (self.model.objects()?, self.model.card.limits.max_mr);
        if objects.regions.len() >= most as usize {
            return Err(exhausted("memory regions", "max_mr", most));
        }
        let region = self.model.region(memory, len, access)?;
        let mr = self.device.reg_mr(pd, memory, len, iova, access)?;
        objects.regions.insert((*mr.0).lkey, region);
        Ok(mr)
    }

    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        let (key, destroy) = ((*mr.0).lkey, || self.device.dereg_mr(mr));
        self.destroy(destroy, |objects| _ = objects.regions.remove(&key))
    }

    unsafe fn alloc_mw(&self, pd: PdHandle, mw_type: MwType) -> Result<MwHandle> {
        require(self.model.card.features.windows, "memory windows")?;
        self.device.alloc_mw(pd, mw_type)
    }

    unsafe fn dealloc_mw(&self, mw: MwHandle) -> Result<()> {
        self.device.dealloc_mw(mw)
    }

    unsafe fn bind_mw(
        &self,
        qp: QpHandle,
        mw: MwHandle,
        wr_id: u64,
        flags: SendFlags,
        info: &MwBindInfo,
    ) -> Result<u32> {
        self.check_state(qp)?;
        self.device.bind_mw(qp, mw, wr_id, flags, info)
    }

    fn create_channel(&self) -> Result<(ChannelHandle, RawFd)> {
        self.device.create_channel()
    }

    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.device.destroy_channel(channel)
    }

    unsafe fn next_cq_event(&self, channel: ChannelHandle) -> Result<Option<u64>> {
        self.device.next_cq_event(channel)
    }

    unsafe fn create_cq(&self, init: &CqInit) -> Result<(CqHandle, u32)> {
        self.make_cq(init)
    }

    unsafe fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<u32> {
        let can = self.model.card.features.cq_resize;
        require(can, "resizing of completion queues")?;
        let (mut objects, (entries, ring)) = (self.model.objects()?, self.size_cq(entries)?);
        let entries = self.device.resize_cq(cq, entries)?;
        objects.cqs.insert(cq, ring);
        Ok(entries)
    }

    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        let destroy = || self.device.destroy_cq(cq);
        self.destroy(destroy, |objects| _ = objects.cqs.remove(&cq))
    }

    unsafe fn poll_cq(&self, cq: CqHandle, completions: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        let filled = self.device.poll_cq(cq, completions)?;
        for completion in &mut completions[..filled] {
            self.on_completion(completion.assume_init_mut());
        }
        Ok(filled)
    }

    unsafe fn req_notify_cq(&self, cq: CqHandle, solicited_only: bool) -> Result<()> {
        self.device.req_notify_cq(cq, solicited_only)
    }

    unsafe fn create_srq(&self, pd: PdHandle, attr: &mut SrqAttr, token: u64) -> Result<SrqHandle> {
        self.make_srq(pd, attr, token)
    }

    unsafe fn modify_srq(&self, srq: SrqHandle, attr: &SrqAttr, mask: SrqAttrMask) -> Result<()> {
        if !mask.contains(SrqAttrMask::MAX_WR) {
            return self.device.modify_srq(srq, attr, mask);
        } else if !self.model.card.features.srq_resize {
            return Err(Error::invalid("the card cannot resize a shared queue"));
        }
        let (mut objects, mut attr) = (self.model.objects()?, *attr);
        attr.max_sge = self.device.query_srq(srq)?.max_sge;
        let ring = self.size_srq(&mut attr)?;
        self.device.modify_srq(srq, &attr, mask)?;
        objects.srqs.insert(srq, ring);
        Ok(())
    }

    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        self.device.query_srq(srq)
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        let destroy = || self.device.destroy_srq(srq);
        self.destroy(destroy, |objects| _ = objects.srqs.remove(&srq))
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, first: *const RecvWr) -> Posted<RecvWr> {
        self.device.post_srq_recv(srq, first)
    }

    unsafe fn create_qp(&self, pd: PdHandle, init: &mut QpInit) -> Result<(QpHandle, u32)> {
        self.make_qp(pd, init)
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        self.change_qp(qp, attr, mask)
    }

    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        let mut objects = self.model.objects()?;
        let (mut attr, qp) = (self.device.query_qp(qp)?, objects.qp(qp)?);
        qp.is_known_to_have_failed |= attr.qp_state == QpState::ERR;
        if let Some(path) = qp.path {
            (attr.ah_attr, attr.dest_qp_num) = path;
        }
        if self.model.is_iwarp() && attr.qp_state == QpState::SQD {
            (attr.qp_state, attr.cur_qp_state) = (QpState::RTS, QpState::RTS);
        }
        Ok(attr)
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        let destroy = || {
            if self.model.is_iwarp() {
                iwarp::end_connection(&*self.device, qp);
            }
            self.device.destroy_qp(qp)
        };
        self.destroy(destroy, |objects| {
            if let Some(qp) = objects.qps.remove(&qp) {
                objects.qps_by_number.remove(&qp.number);
                objects.quota.release(qp.place);
            }
        })
    }

    unsafe fn post_send(&self, qp: QpHandle, first: *const SendWr) -> Posted<SendWr> {
        self.post_requests(qp, first)
    }

    unsafe fn post_recv(&self, qp: QpHandle, first: *const RecvWr) -> Posted<RecvWr> {
        self.check_state(qp).map_err(|error| PostError {
            first_refused: first,
            error,
        })?;
        self.device.post_recv(qp, first)
    }

    unsafe fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        require(self.model.card.features.ud, "address handles")?;
        let (mut objects, route) = (self.model.objects()?, self.model.addressing.route(attr)?);
        let ah = self.device.create_ah(pd, &route.vector)?;
        if !route.leads_anywhere {
            objects.unroutable.insert((*ah.0).handle);
        }
        Ok(ah)
    }

    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        let (handle, destroy) = ((*ah.0).handle, || self.device.destroy_ah(ah));
        self.destroy(destroy, |objects| _ = objects.unroutable.remove(&handle))
    }

    unsafe fn attach_mcast(&self, qp: QpHandle, group: &Gid, lid: u16) -> Result<()> {
        self.device.attach_mcast(qp, group, lid)
    }

    unsafe fn detach_mcast(&self, qp: QpHandle, group: &Gid, lid: u16) -> Result<()> {
        self.device.detach_mcast(qp, group, lid)
    }
}
