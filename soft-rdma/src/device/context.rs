//! The verbs, each as one visit to the engine.

use std::mem::MaybeUninit;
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
    AhHandle, AsyncEvent, ChannelHandle, Context, CqHandle, CqInit, Error, Features, MrHandle,
    MwHandle, PdHandle, PostError, QpHandle, QpInit, Result, SrqHandle,
};

use settings::Link;

use super::{Device, Shared, attributes};
use crate::engine::Extent;
use crate::memory::Domain;
use crate::os::EventQueue;
use crate::transport::{Owner, QpSetup};
use crate::wire::{Key, Qpn};

type Posted<Request> = std::result::Result<(), PostError<Request>>;

pub struct View {
    pub(super) shared: Arc<Shared>,
    pub index: usize,
    pub async_fd: RawFd,
    pub _device: Device,
}

impl View {
    fn owner(&self, token: u64) -> Owner {
        Owner {
            context: self.index,
            token,
        }
    }

    /// # Safety
    /// As for [`Context::post_send`].
    #[inline(always)]
    unsafe fn post(&self, qp: QpHandle, first: *const SendWr, mw_type: MwType) -> Posted<SendWr> {
        let engine = &mut *self.shared.lock().map_err(|error| PostError {
            first_refused: first,
            error,
        })?;
        // SAFETY: the caller's promise.
        unsafe { engine.post_send(number(qp), first, mw_type) }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        if let Ok(mut engine) = self.shared.lock() {
            engine.contexts.remove(&self.index);
        }
    }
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

// SAFETY: the transport checks every access against the key table, under the lock that revoking a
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
        let fabric = &self.shared.lock()?.fabric;
        attributes::port(
            port,
            fabric.mtu(),
            fabric.tap.as_ref().is_some_and(|tap| tap.is_down),
        )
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
        Ok(self
            .shared
            .lock()?
            .contexts
            .get_mut(&self.index)
            .and_then(EventQueue::pop))
    }

    fn allocate(&self, len: usize) -> Result<NonNull<u8>> {
        self.shared.lock()?.fabric.station.heap.allocate(len)
    }

    unsafe fn free(&self, memory: NonNull<u8>, len: usize) {
        if let Ok(mut engine) = self.shared.lock() {
            engine.fabric.station.heap.free(memory, len);
        }
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        Ok(PdHandle::from_index(
            self.shared.lock()?.transport.create_domain()?.0 as usize,
        ))
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.shared
            .destroy(|engine| engine.transport.destroy_domain(domain(pd)))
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
        let Key(key) = unsafe { self.shared.lock()?.register(domain(pd), &extent) }?;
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
                .destroy(|engine| engine.deregister(Key((*mr.0).handle)))?;
            drop(Box::from_raw(mr.0));
        }
        Ok(())
    }

    unsafe fn alloc_mw(&self, pd: PdHandle, mw_type: MwType) -> Result<MwHandle> {
        let Key(key) = self
            .shared
            .lock()?
            .transport
            .create_window(domain(pd), mw_type)?;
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
                .destroy(|engine| engine.transport.destroy_window(Key((*mw.0).handle)))?;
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
        let events = EventQueue::new()?;
        let fd = events.fd();
        Ok((
            ChannelHandle::from_index(self.shared.lock()?.channels.insert(events)),
            fd,
        ))
    }

    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.shared
            .destroy(|engine| engine.destroy_channel(channel.index()))
    }

    unsafe fn next_cq_event(&self, channel: ChannelHandle) -> Result<Option<u64>> {
        Ok(self.shared.lock()?.channel(channel.index())?.pop())
    }

    unsafe fn create_cq(&self, init: &CqInit) -> Result<(CqHandle, u32)> {
        let mut engine = self.shared.lock()?;
        let channel = init.channel.map(ChannelHandle::index);
        channel.map(|channel| engine.channel(channel)).transpose()?;
        let cq = engine
            .transport
            .create_cq(init.entries, channel, self.owner(init.token))?;
        Ok((CqHandle::from_index(cq), init.entries))
    }

    unsafe fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<u32> {
        self.shared
            .lock()?
            .transport
            .shared
            .cqs
            .resize(cq.index(), entries)
            .map(|()| entries)
    }

    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        self.shared.destroy(|engine| engine.destroy_cq(cq.index()))
    }

    unsafe fn poll_cq(&self, cq: CqHandle, completions: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        self.shared.poll_cq(cq, completions)
    }

    unsafe fn req_notify_cq(&self, cq: CqHandle, solicited_only: bool) -> Result<()> {
        self.shared.lock()?.arm(cq.index(), solicited_only)
    }

    unsafe fn create_srq(&self, pd: PdHandle, attr: &mut SrqAttr, token: u64) -> Result<SrqHandle> {
        self.shared
            .lock()?
            .transport
            .create_srq(domain(pd), attr, self.owner(token))
            .map(SrqHandle::from_index)
    }

    unsafe fn modify_srq(&self, srq: SrqHandle, attr: &SrqAttr, mask: SrqAttrMask) -> Result<()> {
        self.shared
            .lock()?
            .transport
            .srq(srq.index())?
            .modify(attr, mask)
    }

    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        Ok(self.shared.lock()?.transport.srq(srq.index())?.attr())
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        self.shared
            .destroy(|engine| engine.destroy_srq(srq.index()))
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, first: *const RecvWr) -> Posted<RecvWr> {
        let mut engine = self.shared.lock().map_err(|error| PostError {
            first_refused: first,
            error,
        })?;
        // SAFETY: the caller's promise.
        unsafe { engine.transport.post_shared_recv(srq.index(), first) }
    }

    unsafe fn create_qp(&self, pd: PdHandle, init: &mut QpInit) -> Result<(QpHandle, u32)> {
        if init.srq.is_some() {
            (init.cap.max_recv_wr, init.cap.max_recv_sge) = (0, 0);
        }
        let setup = QpSetup {
            service: init.qp_type,
            domain: domain(pd),
            send_cq: init.send_cq.index(),
            recv_cq: init.recv_cq.index(),
            srq: init.srq.map(SrqHandle::index),
            cap: init.cap,
            signal_all: init.signal_all,
            owner: self.owner(init.token),
        };
        let number = self.shared.lock()?.transport.create_qp(&setup)?.get();
        Ok((QpHandle::from_index(number as usize), number))
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        self.shared.lock()?.modify_qp(number(qp), attr, mask)
    }

    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        self.shared.lock()?.transport.query_qp(number(qp))
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        self.shared.destroy(|engine| engine.destroy_qp(number(qp)))
    }

    unsafe fn post_send(&self, qp: QpHandle, first: *const SendWr) -> Posted<SendWr> {
        // SAFETY: the caller's promise.
        unsafe { self.post(qp, first, MwType::TYPE_2) }
    }

    unsafe fn post_recv(&self, qp: QpHandle, first: *const RecvWr) -> Posted<RecvWr> {
        let mut engine = self.shared.lock().map_err(|error| PostError {
            first_refused: first,
            error,
        })?;
        if let Some(service) = engine.transport.starved_service(number(qp)) {
            engine.refuse_early_messages(service);
        }
        // SAFETY: the caller's promise.
        let outcome = unsafe { engine.transport.post_recv(number(qp), first) };
        engine.deliver_notices();
        outcome
    }

    unsafe fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        let mut engine = self.shared.lock()?;
        let host = engine.locate(attr)?;
        let handle = engine
            .transport
            .create_address_handle(domain(pd), host, (&attr.grh).into())?
            as u32;
        Ok(AhHandle(boxed(Ah {
            handle,
            ..Ah::default()
        })))
    }

    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        // SAFETY: the handle is the box that `create_ah` made, and is not used again after success.
        unsafe {
            self.shared.destroy(|engine| {
                engine
                    .transport
                    .destroy_address_handle((*ah.0).handle as usize)
            })?;
            drop(Box::from_raw(ah.0));
        }
        Ok(())
    }

    unsafe fn attach_mcast(&self, qp: QpHandle, group: &Gid, _lid: u16) -> Result<()> {
        let engine = &mut *self.shared.lock()?;
        engine
            .transport
            .attach(number(qp), group.ip(), || engine.fabric.join(group.ip()))
    }

    unsafe fn detach_mcast(&self, qp: QpHandle, group: &Gid, _lid: u16) -> Result<()> {
        self.shared.destroy(|engine| {
            if engine.transport.detach(number(qp), group.ip())? {
                engine.fabric.leave(group.ip());
            }
            Ok(())
        })
    }
}
