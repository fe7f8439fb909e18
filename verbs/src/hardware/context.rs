//! An open libibverbs device as a [`Context`]. A handle is the address of libibverbs' object.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each unsafe method makes the C call of the same name, under the same contract"
)]

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::OnceLock;

use provider::abi::objects::{self, MwBind, Post, QpInitAttr, SrqInitAttr};
use provider::abi::{
    Access, AhAttr, DeviceAttr, EventType, Gid, GidEntry, LINK_LAYER_INFINIBAND, MwBindInfo,
    MwType, PortAttr, QpAttr, QpAttrMask, RecvWr, SendFlags, SendWr, SrqAttr, SrqAttrMask,
    Transport, Wc, WrOpcode,
};
use provider::cm::ConnectionManager;
use provider::{
    AhHandle, AsyncEvent, ChannelHandle, Context, CqHandle, CqInit, Error, EventSource, Features,
    MrHandle, MwHandle, PdHandle, PostError, QpHandle, QpInit, Result, SrqHandle,
};

use super::cm::Manager;
use super::fork::{self, Owner};
use super::library::Verbs;
use super::quirks::Quirks;
use super::status::{self, blame_memlock, check, made, make_nonblocking, took_event};
use super::{Listed, features};

type Posted<Request> = std::result::Result<(), PostError<Request>>;

pub(super) struct Hardware {
    verbs: &'static Verbs,
    /// Open until this is dropped.
    raw: *mut objects::Context,
    /// A copy of the driver's table, which never changes.
    ops: objects::ContextOps,
    posts: status::Posts,
    owner: Owner,
    listed: Listed,
    pub quirks: Quirks,
    features: OnceLock<Features>,
    manager: OnceLock<Manager>,
}

// SAFETY: libibverbs allows any call on a context from any thread.
unsafe impl Send for Hardware {}
// SAFETY: as for `Send`.
unsafe impl Sync for Hardware {}

impl Hardware {
    /// # Safety
    ///
    /// `device` is in a live device list.
    pub unsafe fn open(
        verbs: &'static Verbs,
        device: *mut objects::Device,
        listed: Listed,
    ) -> Result<Self> {
        let raw = made((verbs.ibv_open_device)(device)).map_err(|error| {
            let advice = "this user needs to read and write /dev/infiniband/uverbs*";
            Error::new(error.errno, format!("{error}; {advice}"))
        })?;
        let mut context = Self {
            verbs,
            raw,
            ops: (*raw).ops,
            posts: status::Posts::of(&(*raw).ops),
            owner: Owner::this_process(),
            listed,
            quirks: Quirks::default(),
            features: OnceLock::new(),
            manager: OnceLock::new(),
        };
        make_nonblocking(context.async_fd())?;
        context.quirks = Quirks::of(&context.query_device()?);
        Ok(context)
    }

    /// Whether the driver promises to place each WRITE's bytes in order.
    ///
    /// # Safety
    ///
    /// `qp` is a live queue pair of this device.
    pub unsafe fn writes_in_order(&self, qp: QpHandle) -> bool {
        let query = self.verbs.ibv_query_qp_data_in_order;
        query.is_some_and(|query| query(qp.0.cast(), WrOpcode::RDMA_WRITE, 0) == 1)
    }

    /// The library, unless this is a forked child.
    fn verbs(&self) -> Result<&'static Verbs> {
        self.owner.check().map(|()| self.verbs)
    }

    /// An entry of the driver's table, unless it is empty or this is a forked child.
    #[inline]
    fn op<Function>(&self, entry: Option<Function>) -> Result<Function> {
        self.owner.check()?;
        entry.ok_or_else(|| Error::unsupported("the driver lacks this verb"))
    }

    #[inline]
    unsafe fn post<Queue, Request>(
        &self,
        call: Post<Queue, Request>,
        queue: *mut (),
        first: *const Request,
    ) -> Posted<Request> {
        if self.owner.is_this_process() {
            status::post(call, queue.cast(), first)
        } else {
            self.refuse(first)
        }
    }

    /// Out of line, so that a post saves no registers for it.
    #[cold]
    #[inline(never)]
    fn refuse<Request>(&self, first_refused: *const Request) -> Posted<Request> {
        self.owner.check().map_err(|error| PostError {
            first_refused,
            error,
        })
    }
}

impl Drop for Hardware {
    fn drop(&mut self) {
        // SAFETY: the context is open, and is not used again.
        let close = || unsafe { (self.verbs.ibv_close_device)(self.raw) };
        if let Err(error) = self.owner.destroy(close) {
            log::warn!("cannot close {}: {error}", self.name());
        }
    }
}

/// A caller's token, in the pointer that libibverbs keeps with an object.
fn as_pointer(token: u64) -> *mut c_void {
    ptr::without_provenance_mut(token as usize)
}

fn as_token(pointer: *mut c_void) -> u64 {
    pointer.addr() as u64
}

/// A count as C takes it; one that is too large stays too large.
pub(super) fn as_count(count: impl TryInto<c_int>) -> c_int {
    count.try_into().unwrap_or(c_int::MAX)
}

/// # Safety
///
/// The event has not been acknowledged, which keeps its object alive.
unsafe fn source_of(event: &objects::AsyncEvent) -> EventSource {
    use EventType as E;
    let element = event.element;
    match event.event_type {
        E::CQ_ERR => EventSource::Cq(as_token((*element.cq).cq_context)),
        E::SRQ_ERR | E::SRQ_LIMIT_REACHED => EventSource::Srq(as_token((*element.srq).srq_context)),
        E::QP_FATAL
        | E::QP_REQ_ERR
        | E::QP_ACCESS_ERR
        | E::COMM_EST
        | E::SQ_DRAINED
        | E::PATH_MIG
        | E::PATH_MIG_ERR
        | E::QP_LAST_WQE_REACHED => EventSource::Qp(as_token((*element.qp).qp_context)),
        E::PORT_ACTIVE
        | E::PORT_ERR
        | E::LID_CHANGE
        | E::PKEY_CHANGE
        | E::SM_CHANGE
        | E::CLIENT_REREGISTER
        | E::GID_CHANGE => EventSource::Port(element.port_num as u8),
        _ => EventSource::Device,
    }
}

// SAFETY: this is libibverbs' own contract, which the device and the kernel keep.
unsafe impl Context for Hardware {
    fn name(&self) -> &str {
        &self.listed.name
    }

    fn transport(&self) -> Transport {
        self.listed.transport
    }

    fn features(&self) -> Features {
        *self.features.get_or_init(|| features::of(self))
    }

    fn lockable_bytes(&self) -> Option<u64> {
        // Under `farside run`, libibverbs lists the software device, which pins nothing.
        status::binding_memlock().filter(|_| self.name() != soft_rdma::NAME)
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        let mut attr = DeviceAttr::default();
        // SAFETY: the context is open, and the call only fills the struct.
        check(unsafe { (self.verbs()?.ibv_query_device)(self.raw, &mut attr) })?;
        Ok(attr)
    }

    fn query_port(&self, port: u8) -> Result<PortAttr> {
        let mut attr = PortAttr::default();
        // SAFETY: the context is open, and the call only fills the struct.
        check(unsafe { (self.verbs()?.ibv_query_port)(self.raw, port, &mut attr) })?;
        // Drivers that predate the field leave it 0.
        attr.link_layer = attr.link_layer.max(LINK_LAYER_INFINIBAND);
        Ok(attr)
    }

    fn query_gid(&self, port: u8, index: u32) -> Result<Option<GidEntry>> {
        let (query, mut entry) = (self.verbs()?._ibv_query_gid_ex, GidEntry::default());
        let size = size_of::<GidEntry>();
        // SAFETY: the context is open, and the call only fills `size` bytes of the struct.
        match check(unsafe { query(self.raw, port.into(), index, &mut entry, 0, size) }) {
            Ok(()) => Ok((entry.gid != Gid::default()).then_some(entry)),
            Err(error) if error.errno == libc::ENODATA => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// In one system call: a table may have a thousand entries, nearly all empty.
    fn query_gids(&self, port: u8) -> Result<Vec<GidEntry>> {
        let room = |port| Ok(self.query_port(port)?.gid_tbl_len as usize);
        room(port)?;
        let ports = 1..=self.query_device()?.phys_port_cnt;
        let mut entries = vec![GidEntry::default(); ports.map(room).sum::<Result<_>>()?];
        let (query, size) = (self.verbs()?._ibv_query_gid_table, size_of::<GidEntry>());
        // SAFETY: the context is open, and the call fills no more entries than there are.
        let count = unsafe { query(self.raw, entries.as_mut_ptr(), entries.len(), 0, size) };
        entries.truncate(usize::try_from(count).map_err(|_| status::failure(count as c_int))?);
        entries.retain(|entry| entry.port_num == port.into() && entry.gid != Gid::default());
        Ok(entries)
    }

    fn query_pkey(&self, port: u8, index: u16) -> Result<u16> {
        let mut pkey = 0;
        // SAFETY: the context is open, and the call only writes the key.
        check(unsafe { (self.verbs()?.ibv_query_pkey)(self.raw, port, index.into(), &mut pkey) })?;
        Ok(u16::from_be(pkey))
    }

    fn connection_manager(&self) -> Result<&dyn ConnectionManager> {
        let manager = Manager::new(self.listed.clone(), self.quirks, self.owner)?;
        Ok(self.manager.get_or_init(|| manager))
    }

    fn async_fd(&self) -> RawFd {
        // SAFETY: the context is open, and the field never changes.
        unsafe { (*self.raw).async_fd }
    }

    fn next_async_event(&self) -> Result<Option<AsyncEvent>> {
        let (verbs, mut event) = (self.verbs()?, objects::AsyncEvent::default());
        // SAFETY: the context is open, and the event is read before it is acknowledged.
        unsafe {
            if !took_event((verbs.ibv_get_async_event)(self.raw, &mut event))? {
                return Ok(None);
            }
            let (event_type, source) = (event.event_type, source_of(&event));
            (verbs.ibv_ack_async_event)(&mut event);
            Ok(Some(AsyncEvent { event_type, source }))
        }
    }

    fn allocate(&self, len: usize) -> Result<NonNull<u8>> {
        fork::allocate(len)
    }

    unsafe fn free(&self, memory: NonNull<u8>, len: usize) {
        fork::free(memory, len);
    }

    fn alloc_pd(&self) -> Result<PdHandle> {
        // SAFETY: the context is open.
        let pd = made(unsafe { (self.verbs()?.ibv_alloc_pd)(self.raw) })?;
        Ok(PdHandle(pd.cast()))
    }

    unsafe fn dealloc_pd(&self, pd: PdHandle) -> Result<()> {
        self.owner
            .destroy(|| (self.verbs.ibv_dealloc_pd)(pd.0.cast()))
    }

    unsafe fn reg_mr(
        &self,
        pd: PdHandle,
        memory: *mut u8,
        len: usize,
        iova: u64,
        access: Access,
    ) -> Result<MrHandle> {
        let mr = (self.verbs()?.ibv_reg_mr_iova2)(pd.0.cast(), memory, len, iova, access);
        made(mr).map(MrHandle).map_err(blame_memlock)
    }

    unsafe fn dereg_mr(&self, mr: MrHandle) -> Result<()> {
        self.owner.destroy(|| (self.verbs.ibv_dereg_mr)(mr.0))
    }

    unsafe fn alloc_mw(&self, pd: PdHandle, mw_type: MwType) -> Result<MwHandle> {
        made(self.op(self.ops.alloc_mw)?(pd.0.cast(), mw_type)).map(MwHandle)
    }

    unsafe fn dealloc_mw(&self, mw: MwHandle) -> Result<()> {
        let dealloc = self.ops.dealloc_mw;
        self.owner
            .destroy(|| dealloc.map_or(libc::EOPNOTSUPP, |dealloc| dealloc(mw.0)))
    }

    unsafe fn bind_mw(
        &self,
        qp: QpHandle,
        mw: MwHandle,
        wr_id: u64,
        send_flags: SendFlags,
        info: &MwBindInfo,
    ) -> Result<u32> {
        // Drivers count on the checks that `ibv_bind_mw` makes inline.
        let window = *mw.0;
        let fits = match info.mr.as_ref() {
            Some(region) => region.pd == window.pd,
            None => info.addr == 0 && info.length == 0,
        };
        if window.mw_type != MwType::TYPE_1 || !fits {
            let reason = "this binds a type 1 window, to nothing or to a region of its own domain";
            return Err(Error::invalid(reason));
        }
        let mut bind = MwBind {
            wr_id,
            send_flags,
            bind_info: *info,
        };
        check(self.op(self.ops.bind_mw)?(qp.0.cast(), mw.0, &mut bind))?;
        Ok((*mw.0).rkey)
    }

    fn create_channel(&self) -> Result<(ChannelHandle, RawFd)> {
        // SAFETY: the context is open, and the channel is used only once it is known to exist.
        unsafe {
            let create = self.verbs()?.ibv_create_comp_channel;
            let channel = runtime::streams::avoiding(|| made(create(self.raw)))?;
            let (handle, fd) = (ChannelHandle(channel.cast()), (*channel).fd);
            make_nonblocking(fd).inspect_err(|_| drop(self.destroy_channel(handle)))?;
            Ok((handle, fd))
        }
    }

    unsafe fn destroy_channel(&self, channel: ChannelHandle) -> Result<()> {
        self.owner
            .destroy(|| (self.verbs.ibv_destroy_comp_channel)(channel.0.cast()))
    }

    unsafe fn next_cq_event(&self, channel: ChannelHandle) -> Result<Option<u64>> {
        let (verbs, mut cq, mut token) = (self.verbs()?, ptr::null_mut(), ptr::null_mut());
        if !took_event((verbs.ibv_get_cq_event)(
            channel.0.cast(),
            &mut cq,
            &mut token,
        ))? {
            return Ok(None);
        }
        (verbs.ibv_ack_cq_events)(cq, 1);
        Ok(Some(as_token(token)))
    }

    unsafe fn create_cq(&self, init: &CqInit) -> Result<(CqHandle, u32)> {
        let (entries, token) = (as_count(init.entries), as_pointer(init.token));
        let channel = init
            .channel
            .map_or(ptr::null_mut(), |channel| channel.0.cast());
        let cq = (self.verbs()?.ibv_create_cq)(self.raw, entries, token, channel, 0);
        let cq = made(cq).map_err(blame_memlock)?;
        Ok((CqHandle(cq.cast()), (*cq).cqe as u32))
    }

    unsafe fn resize_cq(&self, cq: CqHandle, entries: u32) -> Result<u32> {
        let cq = cq.0.cast();
        check((self.verbs()?.ibv_resize_cq)(cq, as_count(entries)))?;
        Ok((*cq).cqe as u32)
    }

    unsafe fn destroy_cq(&self, cq: CqHandle) -> Result<()> {
        self.owner
            .destroy(|| (self.verbs.ibv_destroy_cq)(cq.0.cast()))
    }

    unsafe fn poll_cq(&self, cq: CqHandle, completions: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        let (room, first) = (as_count(completions.len()), completions.as_mut_ptr());
        let count = self.op(self.ops.poll_cq)?(cq.0.cast(), room, first.cast());
        let count = usize::try_from(count).map_err(|_| status::failure(count))?;
        self.quirks
            .mend(slice::from_raw_parts_mut(first.cast(), count));
        Ok(count)
    }

    unsafe fn req_notify_cq(&self, cq: CqHandle, solicited_only: bool) -> Result<()> {
        let (notify, heeded) = (
            self.op(self.ops.req_notify_cq)?,
            self.quirks.heeds_solicited(),
        );
        check(notify(cq.0.cast(), (solicited_only && heeded).into()))
    }

    unsafe fn create_srq(&self, pd: PdHandle, attr: &mut SrqAttr, token: u64) -> Result<SrqHandle> {
        let mut init = SrqInitAttr {
            srq_context: as_pointer(token),
            attr: *attr,
        };
        let srq = (self.verbs()?.ibv_create_srq)(pd.0.cast(), &mut init);
        let srq = made(srq).map_err(blame_memlock)?;
        *attr = init.attr;
        Ok(SrqHandle(srq.cast()))
    }

    unsafe fn modify_srq(&self, srq: SrqHandle, attr: &SrqAttr, mask: SrqAttrMask) -> Result<()> {
        let mut attr = *attr;
        check((self.verbs()?.ibv_modify_srq)(
            srq.0.cast(),
            &mut attr,
            mask,
        ))
    }

    unsafe fn query_srq(&self, srq: SrqHandle) -> Result<SrqAttr> {
        let mut attr = SrqAttr::default();
        check((self.verbs()?.ibv_query_srq)(srq.0.cast(), &mut attr))?;
        Ok(attr)
    }

    unsafe fn destroy_srq(&self, srq: SrqHandle) -> Result<()> {
        self.owner
            .destroy(|| (self.verbs.ibv_destroy_srq)(srq.0.cast()))
    }

    unsafe fn post_srq_recv(&self, srq: SrqHandle, first: *const RecvWr) -> Posted<RecvWr> {
        self.post(self.posts.srq_recv, srq.0, first)
    }

    unsafe fn create_qp(&self, pd: PdHandle, init: &mut QpInit) -> Result<(QpHandle, u32)> {
        let mut attr = QpInitAttr {
            qp_context: as_pointer(init.token),
            send_cq: init.send_cq.0.cast(),
            recv_cq: init.recv_cq.0.cast(),
            srq: init.srq.map_or(ptr::null_mut(), |srq| srq.0.cast()),
            cap: init.cap,
            qp_type: init.qp_type,
            sq_sig_all: init.signal_all.into(),
        };
        let qp = (self.verbs()?.ibv_create_qp)(pd.0.cast(), &mut attr);
        let qp = made(qp).map_err(blame_memlock)?;
        init.cap = attr.cap;
        Ok((QpHandle(qp.cast()), (*qp).qp_num))
    }

    unsafe fn modify_qp(&self, qp: QpHandle, attr: &QpAttr, mask: QpAttrMask) -> Result<()> {
        let mut attr = *attr;
        check((self.verbs()?.ibv_modify_qp)(qp.0.cast(), &mut attr, mask))
    }

    unsafe fn query_qp(&self, qp: QpHandle) -> Result<QpAttr> {
        let (mut attr, mut init) = (QpAttr::default(), QpInitAttr::default());
        // Drivers that predate the rate limit refuse to be asked for it.
        let mask = QpAttrMask::all() - QpAttrMask::RATE_LIMIT;
        check((self.verbs()?.ibv_query_qp)(
            qp.0.cast(),
            &mut attr,
            mask,
            &mut init,
        ))?;
        Ok(attr)
    }

    unsafe fn destroy_qp(&self, qp: QpHandle) -> Result<()> {
        self.owner
            .destroy(|| (self.verbs.ibv_destroy_qp)(qp.0.cast()))
    }

    unsafe fn post_send(&self, qp: QpHandle, first: *const SendWr) -> Posted<SendWr> {
        self.post(self.posts.send, qp.0, first)
    }

    unsafe fn post_recv(&self, qp: QpHandle, first: *const RecvWr) -> Posted<RecvWr> {
        self.post(self.posts.recv, qp.0, first)
    }

    unsafe fn create_ah(&self, pd: PdHandle, attr: &AhAttr) -> Result<AhHandle> {
        let mut attr = *attr;
        made((self.verbs()?.ibv_create_ah)(pd.0.cast(), &mut attr)).map(AhHandle)
    }

    unsafe fn destroy_ah(&self, ah: AhHandle) -> Result<()> {
        self.owner.destroy(|| (self.verbs.ibv_destroy_ah)(ah.0))
    }

    unsafe fn attach_mcast(&self, qp: QpHandle, group: &Gid, lid: u16) -> Result<()> {
        check((self.verbs()?.ibv_attach_mcast)(qp.0.cast(), group, lid))
    }

    unsafe fn detach_mcast(&self, qp: QpHandle, group: &Gid, lid: u16) -> Result<()> {
        self.owner
            .destroy(|| (self.verbs.ibv_detach_mcast)(qp.0.cast(), group, lid))
    }
}
