//! A driver that completes only what a test tells it to, and misbehaves on request. It panics if
//! memory is deregistered, or an address handle destroyed, while it holds a request that names it.
#![allow(
    unsafe_op_in_unsafe_fn,
    reason = "each method only follows the pointers that it is given"
)]

use std::collections::BTreeMap;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard};

use provider::abi::*;
use provider::cm::ConnectionManager;
use provider::*;

use crate::sync::lock;

/// What the driver holds, and how it is to behave.
#[derive(Default)]
pub struct Script {
    /// The requests that it has queued, oldest first.
    pub held: Vec<Held>,
    /// The next post fails with this `errno` at the request of this index.
    pub refuse: Option<(usize, i32)>,
    /// A refused list is queued all the same.
    pub queue_refused: bool,
    pub fail_destroy_qp: bool,
    pub fail_dereg: bool,
    /// Moving to ERR flushes nothing.
    pub never_flush: bool,
    pub state: QpState,
    pub destroyed_qps: usize,
    pub allocations: usize,
    pub address_handles: usize,
    /// How many requests each post brought.
    pub lists: Vec<usize>,
    completions: Vec<Wc>,
    regions: BTreeMap<u32, Box<Mr>>,
    last_key: u32,
}

// SAFETY: the pointers in a region are never followed.
unsafe impl Send for Script {}

#[derive(Debug)]
pub struct Held {
    wr_id: u64,
    pub segments: Vec<Sge>,
    pub signalled: bool,
    address_handle: Option<usize>,
}

impl Script {
    /// Reports the request at `index`, with an opcode that is nonsense if it failed.
    pub fn complete(&mut self, index: usize, status: WcStatus) {
        let wr_id = self.held.remove(index).wr_id;
        let opcode = if status == WcStatus::SUCCESS {
            WcOpcode::SEND
        } else {
            WcOpcode(0xdead)
        };
        let (byte_len, wc_flags) = (u32::MAX, WcFlags::all());
        self.completions.push(Wc {
            wr_id,
            status,
            opcode,
            byte_len,
            wc_flags,
            ..Wc::default()
        });
    }

    /// Runs every request, and reports those that are signalled.
    pub fn run(&mut self) {
        while let Some(oldest) = self.held.first() {
            match oldest.signalled {
                true => self.complete(0, WcStatus::SUCCESS),
                false => drop(self.held.remove(0)),
            }
        }
    }

    unsafe fn post<W>(
        &mut self,
        first: *const W,
        read: impl Fn(&W) -> (Held, *const W),
    ) -> Posted<W> {
        let (refuse, mut outcome) = (self.refuse.take(), Ok(()));
        let (mut at, mut index) = (first, 0);
        while let Some(wr) = at.as_ref() {
            if let Some((_, errno)) = refuse.filter(|&(refused, _)| refused == index) {
                outcome = Err(PostError {
                    first_refused: at,
                    error: Error::new(errno, ""),
                });
            }
            let (held, next) = read(wr);
            if outcome.is_ok() || self.queue_refused {
                self.held.push(held);
            }
            (at, index) = (next, index + 1);
        }
        self.lists.push(index);
        outcome
    }
}

type Posted<W> = std::result::Result<(), PostError<W>>;

unsafe fn held(wr_id: u64, list: *const Sge, count: i32) -> Held {
    let segments = std::slice::from_raw_parts(list, count as usize).to_vec();
    Held {
        wr_id,
        segments,
        signalled: true,
        address_handle: None,
    }
}

#[derive(Clone)]
pub struct Mock {
    script: Arc<Mutex<Script>>,
    transport: Transport,
    /// A descriptor that is never readable.
    silence: Arc<(UnixStream, UnixStream)>,
}

impl Mock {
    pub fn open(transport: Transport) -> (Self, crate::Device) {
        let silence = Arc::new(UnixStream::pair().unwrap());
        let mock = Self {
            script: Arc::default(),
            transport,
            silence,
        };
        (
            mock.clone(),
            crate::Device::new(Box::new(mock), None, &crate::Settings::default()).unwrap(),
        )
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        lock(&self.script)
    }
}

/// Writes methods that ignore their arguments.
macro_rules! answers {
    ($($($word:ident)+ ($($argument:ty),*) -> $result:ty = $answer:expr;)*) => {$(
        $($word)+ (&self, $(_: $argument),*) -> $result {
            $answer
        }
    )*};
}

fn unused<T>() -> Result<T> {
    Err(Error::unsupported("the mock lacks this"))
}

// SAFETY: it touches no registered memory at all.
unsafe impl Context for Mock {
    answers! {
        fn name() -> &str = "mock0";
        fn query_gid(u8, u32) -> Result<Option<GidEntry>> = Ok(Some(GidEntry::default()));
        fn connection_manager() -> Result<&dyn ConnectionManager> = unused();
        fn next_async_event() -> Result<Option<AsyncEvent>> = Ok(None);
        fn alloc_pd() -> Result<PdHandle> = Ok(PdHandle::from_index(0));
        unsafe fn dealloc_pd(PdHandle) -> Result<()> = Ok(());
        unsafe fn alloc_mw(PdHandle, MwType) -> Result<MwHandle> = unused();
        unsafe fn dealloc_mw(MwHandle) -> Result<()> = unused();
        unsafe fn bind_mw(QpHandle, MwHandle, u64, SendFlags, &MwBindInfo) -> Result<u32> = unused();
        unsafe fn destroy_channel(ChannelHandle) -> Result<()> = Ok(());
        unsafe fn next_cq_event(ChannelHandle) -> Result<Option<u64>> = Ok(None);
        unsafe fn create_cq(&CqInit) -> Result<(CqHandle, u32)> = Ok((CqHandle::from_index(0), 256));
        unsafe fn resize_cq(CqHandle, u32) -> Result<u32> = unused();
        unsafe fn destroy_cq(CqHandle) -> Result<()> = Ok(());
        unsafe fn req_notify_cq(CqHandle, bool) -> Result<()> = Ok(());
        unsafe fn create_srq(PdHandle, &mut SrqAttr, u64) -> Result<SrqHandle> = unused();
        unsafe fn modify_srq(SrqHandle, &SrqAttr, SrqAttrMask) -> Result<()> = unused();
        unsafe fn query_srq(SrqHandle) -> Result<SrqAttr> = unused();
        unsafe fn destroy_srq(SrqHandle) -> Result<()> = unused();
        unsafe fn post_srq_recv(SrqHandle, *const RecvWr) -> Posted<RecvWr> = unreachable!();
        unsafe fn create_qp(PdHandle, &mut QpInit) -> Result<(QpHandle, u32)> = Ok((QpHandle::from_index(0), 1));
        unsafe fn attach_mcast(QpHandle, &Gid, u16) -> Result<()> = unused();
        unsafe fn detach_mcast(QpHandle, &Gid, u16) -> Result<()> = unused();
    }

    fn transport(&self) -> Transport {
        self.transport
    }

    fn features(&self) -> Features {
        match self.transport {
            Transport::IWARP => Features::empty(),
            _ => Features::UD | Features::IMMEDIATE | Features::WINDOWS,
        }
    }

    fn query_device(&self) -> Result<DeviceAttr> {
        let (max_qp_wr, max_cqe, max_sge) = (256, 4096, 32);
        Ok(DeviceAttr {
            max_qp_wr,
            max_cqe,
            max_sge,
            phys_port_cnt: 1,
            ..DeviceAttr::default()
        })
    }

    fn query_port(&self, _: u8) -> Result<PortAttr> {
        Ok(PortAttr {
            active_mtu: Mtu::MTU_256,
            gid_tbl_len: 1,
            ..PortAttr::default()
        })
    }

    fn allocate(&self, len: usize) -> Result<NonNull<u8>> {
        self.script().allocations += 1;
        Ok(NonNull::from(vec![0_u64; len / 8].leak()).cast())
    }

    unsafe fn free(&self, memory: NonNull<u8>, len: usize) {
        self.script().allocations -= 1;
        drop(Vec::from_raw_parts(
            memory.cast::<u64>().as_ptr(),
            0,
            len / 8,
        ));
    }

    unsafe fn reg_mr(
        &self,
        _: PdHandle,
        _: *mut u8,
        _: usize,
        _: u64,
        _: Access,
    ) -> Result<MrHandle> {
        let mut script = self.script();
        script.last_key += 1;
        let lkey = script.last_key;
        let region = Box::new(Mr {
            lkey,
            ..Mr::default()
        });
        Ok(MrHandle(
            &raw mut **script.regions.entry(lkey).or_insert(region),
        ))
    }

    unsafe fn dereg_mr(&self, region: MrHandle) -> Result<()> {
        let (mut script, key) = (self.script(), (*region.0).lkey);
        let mut in_use = script.held.iter().flat_map(|held| &held.segments);
        assert!(
            !in_use.any(|segment| segment.lkey == key),
            "a request still names the region"
        );
        if script.fail_dereg {
            return Err(Error::new(libc::EBUSY, ""));
        }
        script.regions.remove(&key).expect("deregistered twice");
        Ok(())
    }

    fn async_fd(&self) -> RawFd {
        self.silence.1.as_raw_fd()
    }

    fn create_channel(&self) -> Result<(ChannelHandle, RawFd)> {
        Ok((ChannelHandle::from_index(0), self.silence.0.as_raw_fd()))
    }

    unsafe fn poll_cq(&self, _: CqHandle, space: &mut [MaybeUninit<Wc>]) -> Result<usize> {
        let ready = &mut self.script().completions;
        let count = ready.len().min(space.len());
        for (place, wc) in space.iter_mut().zip(ready.drain(..count)) {
            place.write(wc);
        }
        Ok(count)
    }

    unsafe fn modify_qp(&self, _: QpHandle, attributes: &QpAttr, _: QpAttrMask) -> Result<()> {
        let mut script = self.script();
        script.state = attributes.qp_state;
        while script.state == QpState::ERR && !script.never_flush && !script.held.is_empty() {
            script.complete(0, WcStatus::WR_FLUSH_ERR);
        }
        Ok(())
    }

    unsafe fn query_qp(&self, _: QpHandle) -> Result<QpAttr> {
        Ok(QpAttr {
            qp_state: self.script().state,
            ..QpAttr::default()
        })
    }

    /// Its completions stay in the queue, as SoftRoCE's do.
    unsafe fn destroy_qp(&self, _: QpHandle) -> Result<()> {
        let mut script = self.script();
        if script.fail_destroy_qp {
            return Err(Error::new(libc::EBUSY, ""));
        }
        script.destroyed_qps += 1;
        drop(mem::take(&mut script.held));
        Ok(())
    }

    unsafe fn post_send(&self, _: QpHandle, first: *const SendWr) -> Posted<SendWr> {
        self.script().post(first, |wr| {
            let request = Held {
                signalled: wr.send_flags.contains(SendFlags::SIGNALED),
                address_handle: (wr.opcode == WrOpcode::SEND).then(|| wr.wr.ud.ah.addr()),
                ..held(wr.wr_id, wr.sg_list, wr.num_sge)
            };
            (request, wr.next)
        })
    }

    unsafe fn post_recv(&self, _: QpHandle, first: *const RecvWr) -> Posted<RecvWr> {
        self.script().post(first, |wr| {
            (held(wr.wr_id, wr.sg_list, wr.num_sge), wr.next)
        })
    }

    unsafe fn create_ah(&self, _: PdHandle, _: &AhAttr) -> Result<AhHandle> {
        self.script().address_handles += 1;
        Ok(AhHandle(Box::into_raw(Box::default())))
    }

    unsafe fn destroy_ah(&self, handle: AhHandle) -> Result<()> {
        let (mut script, address) = (self.script(), Some(handle.0.addr()));
        let in_use = script
            .held
            .iter()
            .any(|held| held.address_handle == address);
        assert!(!in_use, "a request still names the address handle");
        script.address_handles -= 1;
        drop(Box::from_raw(handle.0));
        Ok(())
    }
}
