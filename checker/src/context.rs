//! The checked verbs: each is the device's, and tells the checker what it must know.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each method passes its caller's promise on to the device"
)]

use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use provider::abi::{
    Access, AhAttr, DeviceAttr, Gid, GidEntry, MwBindInfo, MwType, PortAttr, QpAttr, QpAttrMask,
    RecvWr, SendFlags, SendWr, SrqAttr, SrqAttrMask, Transport, Wc, WrOpcode,
};
use provider::cm::ConnectionManager;
use provider::{
    AhHandle, AsyncEvent, ChannelHandle, Context, CqHandle, CqInit, Features, MrHandle, MwHandle,
    PdHandle, PostError, QpHandle, QpInit, Result, SrqHandle,
};

use crate::queues::Queues;
use crate::request::Domain;
use crate::send_queue::Shape;
use crate::shared::Shared;

type Posted<Request> = std::result::Result<(), PostError<Request>>;

pub struct Wrapper {
    pub shared: Arc<Shared>,
    pub device: Arc<dyn Context>,
}

impl Wrapper {
    /// Runs `destroy`, which does nothing to what a forked child has inherited.
    fn destroy(&self, destroy: impl FnOnce(&mut Queues) -> Result<()>) -> Result<()> {
        self.shared.with(destroy).unwrap_or(Ok(()))
    }

    /// Has `post` take each request of the list at `first`, which `next` links.
    unsafe fn post_each<Request>(
        &self,
        first: *const Request,
        next: fn(&Request) -> *const Request,
        post: impl Fn(&mut Queues, &Request) -> Result<()>,
    ) -> Posted<Request> {
        let mut first_refused = first;
        let posted = self.shared.with(|queues| {
            while let Some(request) = first_refused.as_ref() {
                post(queues, request)?;
                first_refused = next(request);
            }
            Ok(())
        });
        posted.flatten().map_err(|error| PostError {
            first_refused,
            error,
        })
    }

    /// The domain of a new queue in `pd`, which is given its implicit region if it has none.
    unsafe fn domain(&self, queues: &mut Queues, pd: PdHandle) -> Result<Domain> {
        let region = match queues.implicit_regions.get(&pd) {
            Some(&region) => region,
            None => {
                let access = Access::LOCAL_WRITE | Access::ON_DEMAND;
                (self.device).reg_mr(pd, ptr::null_mut(), usize::MAX, 0, access)?
            }
        };
        queues.implicit_regions.insert(pd, region);
        Ok(Domain {
            pd,
            implicit_key: (*region.0).lkey,
            receive_sges: 0,
        })
    }
}

/// Writes methods that are the device's own.
macro_rules! forward {
    ($($($word:ident)+($($argument:ident: $type:ty),*) -> $result:ty;)*) => {
        $(forward!(@one [] $($word)+($($argument: $type),*) -> $result);)*
    };
    (@one [] unsafe fn $($rest:tt)*) => { forward!(@one [unsafe] fn $($rest)*); };
    (@one [$($unsafe:ident)?] fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty) => {
        $($unsafe)? fn $name(&self, $($argument: $type),*) -> $result {
            self.device.$name($($argument),*)
        }
    };
}

// SAFETY: the device does the work, and each request is reported once, under its own id. The checker touches a
// request's memory only where its key and rights allow, while its region is registered, and before the program
// has its completion or its queue has gone.
unsafe impl Context for Wrapper {
    forward! {
        fn name() -> &str;
        fn transport() -> Transport;
        fn features() -> Features;
        fn query_device() -> Result<DeviceAttr>;
        fn query_port(port: u8) -> Result<PortAttr>;
        fn query_gid(port: u8, index: u32) -> Result<Option<GidEntry>>;
        fn connection_manager() -> Result<&dyn ConnectionManager>;
        fn async_fd() -> RawFd;
        fn next_async_event() -> Result<Option<AsyncEvent>>;
        fn alloc_pd() -> Result<PdHandle>;
        unsafe fn alloc_mw(pd: PdHandle, mw_type: MwType) -> Result<MwHandle>;
        unsafe fn dealloc_mw(mw: MwHandle) -> Result<()>;
        fn create_channel() -> Result<(ChannelHandle, RawFd)>;
        unsafe fn destroy_channel(channel: ChannelHandle) -> Result<()>;
        unsafe fn next_cq_event(channel: ChannelHandle) -> Result<Option<u64>>;
        unsafe fn create_cq(init: &CqInit) -> Result<(CqHandle, u32)>;
        unsafe fn req_notify_cq(cq: CqHandle, solicited_only: bool) -> Result<()>;
        unsafe fn resize_cq(cq: CqHandle, entries: u32) -> Result<u32>;
        unsafe fn modify_srq(srq: SrqHandle, attr: &SrqAttr, mask: SrqAttrMask) -> Result<()>;
        unsafe fn query_srq(srq: SrqHandle) -> Result<SrqAttr>;
        unsafe fn query_qp(qp: QpHandle) -> Result<QpAttr>;
        unsafe fn create_ah(pd: PdHandle, attr: &AhAttr) -> Result<AhHandle>;
        unsafe fn attach_mcast(qp: QpHandle, group: &Gid, lid: u16) -> Result<()>;
        unsafe fn detach_mcast(qp: QpHandle, group: &Gid, lid: u16) -> Result<()>;
    }

    fn allocate(&self, len: usize) -> Result<NonNull<u8>> {
        let memory = self.device.allocate(len)?;
        self.shared.regions.allocated(memory.addr().get(), len);
        Ok(memory)
    }

    unsafe fn free(&self, memory: NonNull<u8>, len: usize) {
        if !self.shared.is_inherited() {
            self.shared.regions.freed(memory.addr().get());
        }
        self.device.free(memory, len);
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.destroy(|queues| {
            if !queues.any_is_in(pd)
                && let Some(region) = queues.implicit_regions.remove(&pd)
            {
                self.device.dereg_mr(region)?;
            }
            self.device.dealloc_pd(pd)
        })
    }

    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        memory: *mut u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<MrHandle> {
        self.shared.with(|_| {
            let mr = self.device.reg_mr(pd, memory, len, iova, access)?;
            (self.shared.regions).add((*mr.0).lkey, pd, (memory, len), iova, access);
            Ok(mr)
        })?
    }

    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        let key = (*mr.0).lkey;
        self.destroy(|queues| {
            queues.check_deregistration(key);
            self.device.dereg_mr(mr)?;
            self.shared.regions.remove(key);
            Ok(())
        })
    }

    unsafe fn bind_mw(
        &self,
        qp: QpHandle,
        mw: MwHandle,
        wr_id: u64,
        send_flags: SendFlags,
        info: &MwBindInfo,
    ) -> Result<u32> {
        let like = SendWr {
            wr_id,
            opcode: WrOpcode::BIND_MW,
            send_flags,
            ..SendWr::default()
        };
        let bind = |device: &dyn Context, id| device.bind_mw(qp, mw, id, send_flags, info);
        self.shared.with(|queues| queues.pass(qp, &like, bind))?
    }

    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        self.destroy(|queues| self.device.destroy_cq(cq).map(|()| queues.remove_cq(cq)))
    }

    unsafe fn poll_cq(&self, cq: CqHandle, completions: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        (self.shared).with(|queues| queues.poll(&*self.device, cq, completions))?
    }

    unsafe fn create_srq(&self, pd: PdHandle, attr: &mut SrqAttr, token: u64) -> Result<SrqHandle> {
        self.shared.with(|queues| {
            let mut domain = self.domain(queues, pd)?;
            let srq = self.device.create_srq(pd, attr, token)?;
            domain.receive_sges = attr.max_sge;
            queues.add_srq(srq, domain);
            Ok(srq)
        })?
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        self.destroy(|queues| (self.device.destroy_srq(srq)).map(|()| queues.remove_srq(srq)))
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, first: *const RecvWr) -> Posted<RecvWr> {
        let post = |queues: &mut Queues, wr: &_| queues.post_srq_recv(&*self.device, srq, wr);
        self.post_each(first, |wr| wr.next, post)
    }

    unsafe fn create_qp(&self, pd: PdHandle, init: &mut QpInit) -> Result<(QpHandle, u32)> {
        self.shared.with(|queues| {
            let mut domain = self.domain(queues, pd)?;
            let (handle, number) = self.device.create_qp(pd, init)?;
            domain.receive_sges = init.cap.max_recv_sge;
            queues.add_qp(Shape {
                device: self.device.clone(),
                handle,
                number,
                service: init.qp_type,
                cap: init.cap,
                signal_all: init.signal_all,
                send_cq: init.send_cq,
                domain,
            });
            Ok((handle, number))
        })?
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        let state = mask.contains(QpAttrMask::STATE).then_some(attr.qp_state);
        let modify = || self.device.modify_qp(qp, attr, mask);
        self.shared
            .with(|queues| queues.modify(qp, state, modify))?
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        self.destroy(|queues| {
            queues.release(qp);
            self.device.destroy_qp(qp).map(|()| queues.remove_qp(qp))
        })
    }

    unsafe fn post_send(&self, qp: QpHandle, first: *const SendWr) -> Posted<SendWr> {
        self.post_each(first, |wr| wr.next, |queues, wr| queues.post_send(qp, wr))
    }

    unsafe fn post_recv(&self, qp: QpHandle, first: *const RecvWr) -> Posted<RecvWr> {
        self.post_each(first, |wr| wr.next, |queues, wr| queues.post_recv(qp, wr))
    }

    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        self.destroy(|queues| {
            // Most cards copy the address at the post.
            queues.release_all();
            self.device.destroy_ah(ah)
        })
    }
}
