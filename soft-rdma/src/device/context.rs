//! The verbs, each as one call on the engine or its registry.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::os::fd::RawFd;
use std::ptr::NonNull;
use std::sync::Arc;

use provider::abi::{
    Access, Ah, AhAttr, BindMw, DeviceAttr, Gid, GidEntry, Mr, Mw, MwBindInfo, MwType, PortAttr,
    QpAttr, QpAttrMask, RecvWr, SendFlags, SendWr, SrqAttr, SrqAttrMask, Transport, Wc, WrOpcode,
    next_rkey,
};
use provider::cm::ConnectionManager;
use provider::{
    AhHandle, AsyncEvent, ChannelHandle, Context, CqHandle, CqInit, Error, EventSource, Features,
    MrHandle, MwHandle, PdHandle, QpHandle, QpInit, Result, SrqHandle,
};

use settings::Link;

use super::{Device, Shared, attributes};
use crate::engine::{AsyncEvents, Extent, Owner};
use crate::memory::Domain;
use crate::transport::{CompletionQueue, Posted, SharedQueue, refuse};
use crate::wire::{Key, Qpn};

pub struct View {
    pub(super) shared: Arc<Shared>,
    pub events: ManuallyDrop<Arc<AsyncEvents>>,
    pub async_fd: RawFd,
    pub _device: Device,
}

impl View {
    fn owner(&self, source: EventSource) -> Owner {
        let events = Arc::downgrade(&self.events);
        Owner { events, source }
    }

    /// # Safety
    /// As for [`Context::post_send`].
    #[inline(never)]
    unsafe fn post(&self, qp: QpHandle, first: *const SendWr, mw_type: MwType) -> Posted<SendWr> {
        let engine = (self.shared.engine()).map_err(|error| refuse(first, error))?;
        // SAFETY: the caller's promise.
        unsafe { engine.post_send(number(qp), first, mw_type) }
    }

    /// # Safety
    /// The queue must be this device's, and must not have been destroyed.
    #[inline]
    unsafe fn shared_queue(&self, srq: SrqHandle) -> Result<&SharedQueue> {
        // SAFETY: the handle is the address of a queue that the registry holds.
        self.shared.engine().map(|_| unsafe { &*srq.0.cast() })
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // A forked child has closed the descriptor already.
        if !self.shared.is_inherited() {
            // SAFETY: it is not used again.
            unsafe { ManuallyDrop::drop(&mut self.events) };
        }
    }
}

/// # Safety
/// The queue must not be destroyed while the result is in use.
#[inline(always)]
pub unsafe fn completion_queue<'a>(cq: CqHandle) -> &'a CompletionQueue {
    // SAFETY: the handle is the address of a queue that the registry holds.
    unsafe { &*cq.0.cast() }
}

#[inline]
pub fn number(qp: QpHandle) -> Qpn {
    Qpn::new(qp.index() as u32)
}

fn domain(pd: PdHandle) -> Domain {
    Domain(pd.index() as u32)
}

fn boxed<T>(object: T) -> *mut T {
    Box::into_raw(Box::new(object))
}

// SAFETY: the transport checks every access against the key table, under a lock that revoking a
// key takes too; peers that reach memory directly are waited out before a revocation returns. A
// request leaves its queue when it completes, so it completes once.
unsafe impl Context for View {
    fn name(&self) -> &str {
        crate::NAME
    }

    fn transport(&self) -> Transport {
        Transport::IB
    }

    fn features(&self) -> Features {
        self.shared.features
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        Ok(attributes::device(self.shared.address))
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        let (mtu, is_down) = self.shared.engine()?.links.fabric().port();
        attributes::port(port, mtu, is_down)
    }

    fn query_gid(&self, port: u8, index: u32) -> Result<Option<GidEntry>> {
        attributes::gid(self.shared.address, port, index)
    }

    fn connection_manager(&self) -> Result<&dyn ConnectionManager> {
        match self.shared.link {
            Link::Roce => Err(Error::unsupported(
                "the roce link has no connection manager; exchange queue pair numbers, or use another FARSIDE_LINK",
            )),
            _ => Ok(self),
        }
    }

    fn async_fd(&self) -> RawFd {
        self.async_fd
    }

    fn next_async_event(&self) -> Result<Option<AsyncEvent>> {
        self.shared.engine().map(|_| self.events.lock().pop())
    }

    fn allocate(&self, len: usize) -> Result<NonNull<u8>> {
        self.shared.engine()?.links.fabric().node.heap.allocate(len)
    }

    unsafe fn free(&self, memory: NonNull<u8>, len: usize) {
        if let Ok(engine) = self.shared.engine() {
            engine.links.fabric().node.heap.free(memory, len);
        }
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        let Domain(index) = self.shared.registry()?.create_domain()?;
        Ok(PdHandle::from_index(index as usize))
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.shared
            .destroy(|registry| registry.destroy_domain(domain(pd)))
    }

    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        memory: *mut u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<MrHandle> {
        let extent = Extent::new(memory, len, iova, access)?;
        // SAFETY: the caller's promise.
        let Key(key) = unsafe { self.shared.registry()?.register(domain(pd), &extent) }?;
        Ok(MrHandle(boxed(Mr {
            addr: memory.cast(),
            length: len,
            handle: key,
            lkey: key,
            rkey: key,
            ..Mr::default()
        })))
    }

    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        // SAFETY: the handle is the box that `reg_mr` made, and is not used again after success.
        unsafe {
            self.shared
                .destroy(|registry| registry.deregister(Key((*mr.0).handle)))?;
            drop(Box::from_raw(mr.0));
        }
        Ok(())
    }

    unsafe fn alloc_mw(&self, pd: PdHandle, mw_type: MwType) -> Result<MwHandle> {
        let Key(key) = self.shared.registry()?.create_window(domain(pd), mw_type)?;
        Ok(MwHandle(boxed(Mw {
            rkey: key,
            handle: key,
            mw_type,
            ..Mw::default()
        })))
    }

    unsafe fn dealloc_mw(&self, mw: MwHandle) -> Result<()> {
        // SAFETY: the handle is the box that `alloc_mw` made, and is not used again after success.
        unsafe {
            self.shared
                .destroy(|registry| registry.destroy_window(Key((*mw.0).handle)))?;
            drop(Box::from_raw(mw.0));
        }
        Ok(())
    }

    unsafe fn bind_mw(
        &self,
        qp: QpHandle,
        mw: MwHandle,
        wr_id: u64,
        flags: SendFlags,
        info: &MwBindInfo,
    ) -> Result<u32> {
        // SAFETY: the handles are live, and as in libibverbs one window is bound by one thread at a time.
        unsafe {
            let rkey = next_rkey((*mw.0).rkey);
            let bind_mw = BindMw {
                mw: mw.0,
                rkey,
                bind_info: *info,
            };
            let request = SendWr {
                wr_id,
                opcode: WrOpcode::BIND_MW,
                send_flags: flags,
                bind_mw,
                ..SendWr::default()
            };
            self.post(qp, &request, MwType::TYPE_1)
                .map_err(|refusal| refusal.error)?;
            (*mw.0).rkey = rkey;
            Ok(rkey)
        }
    }

    fn create_channel(&self) -> Result<(ChannelHandle, RawFd)> {
        let (index, fd) = self.shared.registry()?.create_channel()?;
        Ok((ChannelHandle::from_index(index), fd))
    }

    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.shared
            .destroy(|registry| registry.destroy_channel(channel.index()))
    }

    unsafe fn next_cq_event(&self, channel: ChannelHandle) -> Result<Option<u64>> {
        self.shared.registry()?.next_cq_event(channel.index())
    }

    unsafe fn create_cq(&self, init: &CqInit) -> Result<(CqHandle, u32)> {
        let events = init.channel.map(|channel| (channel.index(), init.token));
        let owner = self.owner(EventSource::Cq(init.token));
        let cq = self
            .shared
            .registry()?
            .create_cq(init.entries, events, owner)?;
        Ok((cq, init.entries))
    }

    unsafe fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<u32> {
        self.shared.engine()?;
        // SAFETY: the caller's promise.
        unsafe { completion_queue(cq) }
            .resize(entries)
            .map(|()| entries)
    }

    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        self.shared.destroy(|registry| registry.destroy_cq(cq))
    }

    unsafe fn poll_cq(&self, cq: CqHandle, completions: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        // SAFETY: the caller's promise.
        Ok(self
            .shared
            .engine()?
            .poll(unsafe { completion_queue(cq) }, completions, true))
    }

    unsafe fn req_notify_cq(&self, cq: CqHandle, solicited_only: bool) -> Result<()> {
        // SAFETY: the caller's promise.
        self.shared
            .engine()?
            .arm(unsafe { completion_queue(cq) }, solicited_only);
        Ok(())
    }

    unsafe fn create_srq(&self, pd: PdHandle, attr: &mut SrqAttr, token: u64) -> Result<SrqHandle> {
        self.shared
            .registry()?
            .create_srq(domain(pd), attr, self.owner(EventSource::Srq(token)))
    }

    unsafe fn modify_srq(&self, srq: SrqHandle, attr: &SrqAttr, mask: SrqAttrMask) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.shared_queue(srq) }?.modify(attr, mask)
    }

    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.shared_queue(srq) }?.attr())
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        self.shared.destroy(|registry| registry.destroy_srq(srq))
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, first: *const RecvWr) -> Posted<RecvWr> {
        // SAFETY: the caller's promise.
        unsafe {
            self.shared_queue(srq)
                .map_err(|error| refuse(first, error))?
                .post(first)
        }
    }

    unsafe fn create_qp(&self, pd: PdHandle, init: &mut QpInit) -> Result<(QpHandle, u32)> {
        if init.srq.is_some() {
            (init.cap.max_recv_wr, init.cap.max_recv_sge) = (0, 0);
        }
        let owner = self.owner(EventSource::Qp(init.token));
        let number = self
            .shared
            .registry()?
            .create_qp(domain(pd), init, owner)?
            .get();
        Ok((QpHandle::from_index(number as usize), number))
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        self.shared.registry()?.modify_qp(number(qp), attr, mask)
    }

    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        Ok(self.shared.engine()?.transport.named(number(qp))?.query())
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        self.shared
            .destroy(|registry| registry.destroy_qp(number(qp)))
    }

    unsafe fn post_send(&self, qp: QpHandle, first: *const SendWr) -> Posted<SendWr> {
        // SAFETY: the caller's promise.
        unsafe { self.post(qp, first, MwType::TYPE_2) }
    }

    unsafe fn post_recv(&self, qp: QpHandle, first: *const RecvWr) -> Posted<RecvWr> {
        let engine = (self.shared.engine()).map_err(|error| refuse(first, error))?;
        // SAFETY: the caller's promise.
        unsafe { engine.post_recv(number(qp), first) }
    }

    unsafe fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        let handle = self
            .shared
            .registry()?
            .create_address_handle(domain(pd), attr)? as u32;
        Ok(AhHandle(boxed(Ah {
            handle,
            ..Ah::default()
        })))
    }

    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        // SAFETY: the handle is the box that `create_ah` made, and is not used again after success.
        unsafe {
            self.shared
                .destroy(|registry| registry.destroy_address_handle((*ah.0).handle as usize))?;
            drop(Box::from_raw(ah.0));
        }
        Ok(())
    }

    unsafe fn attach_mcast(&self, qp: QpHandle, group: &Gid, _lid: u16) -> Result<()> {
        self.shared.registry()?.attach(number(qp), group.ip())
    }

    unsafe fn detach_mcast(&self, qp: QpHandle, group: &Gid, _lid: u16) -> Result<()> {
        self.shared.destroy(|registry| {
            registry
                .engine
                .control
                .lock()
                .detach(number(qp), group.ip())
        })
    }
}
