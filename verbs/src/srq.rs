//! Shared receive queues.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::{fmt, mem};

use provider::SrqHandle;
use provider::abi::{RecvWr, SrqAttrMask};

use crate::cq::CqCore;
use crate::error::Call;
use crate::ledger::{Fault, Gate, WorkQueue};
use crate::raw::{self, WorkRequest};
use crate::sync::{lock, unique_id};
use crate::{
    Buffer, BufferPool, Capability, Completion, ErrorKind, Memory, ProtectionDomain, Refused,
    Result, SrqAttr,
};

/// Names a shared receive queue in an [`AsyncEvent`](crate::AsyncEvent). It is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SrqId(pub(crate) u64);

/// Receives for several queue pairs, which are all connected or all [`Ud`](crate::Ud). Each
/// completes into the queue of the queue pair that took it. Clones share it.
#[derive(Clone)]
pub struct SharedReceiveQueue {
    pub(crate) core: Arc<SrqCore>,
}

pub(crate) struct SrqCore {
    pd: ProtectionDomain,
    id: u64,
    /// Alive until the gate is shut, which takes `&mut self`.
    pub handle: SrqHandle,
    queue: Arc<WorkQueue>,
    /// What it was last told, for drivers that cannot be asked.
    known: Mutex<SrqAttr>,
    /// The bytes in front of each message, which its first queue pair settles.
    header: OnceLock<u32>,
    /// Where its receives may complete, even after their queue pair has gone.
    cqs: Mutex<Vec<Weak<CqCore>>>,
}

impl ProtectionDomain {
    /// Makes a shared queue for at least `depth` receives of up to `segments` buffers each.
    pub fn create_srq(&self, depth: u32, segments: u32) -> Result<SharedReceiveQueue> {
        let (device, id) = (self.device(), unique_id());
        let call = device.call_needing("create a shared receive queue", Capability::Srq)?;
        call.at_most("receives", depth, device.attributes().max_srq_wr)?;
        call.at_most("segments", segments, device.attributes().max_srq_sge)?;
        let mut sizes = SrqAttr {
            max_wr: depth,
            max_sge: segments,
            srq_limit: 0,
        };
        // SAFETY: the domain is alive.
        let handle =
            call.check(unsafe { self.context().create_srq(self.0.handle, &mut sizes, id) })?;
        let core = Arc::new(SrqCore {
            pd: self.clone(),
            id,
            handle,
            queue: WorkQueue::new(self, Weak::new(), sizes.max_wr, sizes.max_sge),
            known: Mutex::new(sizes),
            header: OnceLock::new(),
            cqs: Mutex::default(),
        });
        Ok(SharedReceiveQueue { core })
    }
}

impl SharedReceiveQueue {
    /// Its name in asynchronous events.
    pub fn id(&self) -> SrqId {
        SrqId(self.core.id)
    }

    /// As [`QueuePair::recv`](crate::QueuePair::recv), for any memory but lent.
    #[inline(always)]
    pub fn recv(&self, id: u64, memory: impl Into<Memory>) -> Result<(), Refused> {
        let (core, memory) = (&*self.core, mem::ManuallyDrop::new(memory.into()));
        let call = || core.pd.call(RecvWr::CALL);
        if matches!(*memory, Memory::Lent(_) | Memory::LentList(_)) {
            return Err(Fault::LentToShared.refuse(call(), memory));
        }
        core.queue.ledger.lock().receive(call, id, memory, |wr| {
            // SAFETY: the handle is alive, and the ledger owns the memory.
            unsafe { core.pd.context().post_srq_recv(core.handle, wr) }.map_err(|cut| cut.error)
        })
    }

    /// As [`QueuePair::recv_batch`](crate::QueuePair::recv_batch).
    pub fn recv_batch(&self, id: u64, buffers: &mut Vec<Buffer>) -> Result<()> {
        let (core, call) = (&*self.core, self.core.pd.call(RecvWr::CALL));
        // SAFETY: the handle is alive, and the ledger owns the memory.
        let post = |first| unsafe { core.pd.context().post_srq_recv(core.handle, first) };
        core.queue
            .ledger
            .lock()
            .receive_all(call, id, buffers, post)
    }

    /// As [`QueuePair::refill`](crate::QueuePair::refill).
    pub fn refill(&self, id: u64, pool: &BufferPool) -> Result<usize> {
        let (core, call) = (&*self.core, self.core.pd.call(RecvWr::CALL));
        // SAFETY: as in `recv_batch`.
        let post = |first| unsafe { core.pd.context().post_srq_recv(core.handle, first) };
        core.queue.ledger.lock().refill(call, id, pool, post)
    }

    /// Posts a list of [`raw`] receives.
    ///
    /// # Safety
    ///
    /// As for [`QueuePair::recv_raw`](crate::QueuePair::recv_raw).
    #[inline]
    pub unsafe fn recv_raw(&self, list: &mut [raw::Receive<'_>]) -> Result<(), raw::Refused> {
        let (core, list) = (&*self.core, raw::Receive::unwrap_all(list));
        // SAFETY: the handle is alive, and the caller vouches for the rest.
        let post = |first| unsafe { core.pd.context().post_srq_recv(core.handle, first) };
        raw::post_list(core.pd.device(), list, post)
    }

    /// Its sizes, and its limit if that is armed. Soft-iWARP tells the limit even once it has fired.
    pub fn query(&self) -> Result<SrqAttr> {
        let SrqCore { pd, handle, .. } = &*self.core;
        // SAFETY: the handle is alive.
        let attributes = unsafe { pd.context().query_srq(*handle) };
        match attributes {
            Err(error) if error.errno == libc::EOPNOTSUPP => Ok(*lock(&self.core.known)),
            _ => pd.call("query a shared receive queue").check(attributes),
        }
    }

    /// Asks for one `SRQ_LIMIT_REACHED` event when fewer than `limit` receives are left.
    pub fn arm_limit(&self, limit: u32) -> Result<()> {
        let call = self.core.pd.call("arm a shared receive queue");
        let attributes = SrqAttr {
            srq_limit: limit,
            ..SrqAttr::default()
        };
        call.check(self.core.modify(attributes, SrqAttrMask::LIMIT))
    }

    /// Makes it hold at least `depth` receives.
    pub fn resize(&self, depth: u32) -> Result<()> {
        let device = self.core.pd.device();
        let call = device.call_needing("resize a shared receive queue", Capability::SrqResize)?;
        let attributes = SrqAttr {
            max_wr: depth,
            ..SrqAttr::default()
        };
        let mut ledger = self.core.queue.ledger.lock();
        call.check(self.core.modify(attributes, SrqAttrMask::MAX_WR))?;
        ledger.set_depth(depth);
        Ok(())
    }

    /// Destroys it, and returns the receives whose completions have not been polled, as flushed.
    /// While a clone or a queue pair still uses it, this fails and it goes with the last of them.
    pub fn destroy(self) -> Result<Vec<Completion>> {
        let call = self.core.pd.call(DESTROY);
        let busy = || {
            call.error(
                ErrorKind::Busy,
                "a queue pair, its options or a clone still use it",
            )
        };
        Arc::into_inner(self.core).ok_or_else(busy)?.close()
    }
}

const DESTROY: &str = "destroy a shared receive queue";

impl SrqCore {
    /// Prepares for a queue pair of `pd` whose receives have a `header` and complete into `cq`.
    pub fn admit(
        &self,
        call: Call,
        pd: &ProtectionDomain,
        cq: &Arc<CqCore>,
        header: u32,
    ) -> Result<()> {
        pd.device()
            .check_owns(call, self.pd.device(), "shared receive queue")?;
        if *self.header.get_or_init(|| header) != header {
            return Err(call.invalid("datagram and connected queue pairs cannot share receives"));
        }
        self.queue.ledger.lock().header = header;
        if cq.attach(&self.queue) {
            let mut cqs = lock(&self.cqs);
            cqs.retain(|cq| cq.strong_count() > 0);
            cqs.push(Arc::downgrade(cq));
        }
        Ok(())
    }

    fn modify(&self, attributes: SrqAttr, mask: SrqAttrMask) -> provider::Result<()> {
        // SAFETY: the handle is alive.
        unsafe { self.pd.context().modify_srq(self.handle, &attributes, mask) }?;
        let mut known = lock(&self.known);
        match mask == SrqAttrMask::LIMIT {
            true => known.srq_limit = attributes.srq_limit,
            false => known.max_wr = attributes.max_wr,
        }
        Ok(())
    }

    fn close(&mut self) -> Result<Vec<Completion>> {
        if mem::replace(&mut self.queue.ledger.lock().gate, Gate::Closed) != Gate::Open {
            return Ok(Vec::new());
        }
        let leak = mem::ManuallyDrop::new((self.pd.clone(), self.queue.clone()));
        // SAFETY: the gate was open, and every queue pair held a share of `self`.
        let destroyed = unsafe { self.pd.context().destroy_srq(self.handle) };
        self.pd.call(DESTROY).check(destroyed)?;
        drop(mem::ManuallyDrop::into_inner(leak));
        self.queue.ledger.lock().gate = Gate::Destroyed;
        for cq in lock(&self.cqs).iter().filter_map(Weak::upgrade) {
            cq.detach(&self.queue);
        }
        Ok(Completion::flush(self.pd.device(), &self.queue))
    }
}

impl Drop for SrqCore {
    fn drop(&mut self) {
        if let Err(error) = self.close() {
            log::warn!("{error}; leaking it and its memory");
        }
    }
}

impl fmt::Debug for SharedReceiveQueue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedReceiveQueue")
            .field(&self.core.id)
            .finish()
    }
}
