//! Posting to a queue pair.

use std::mem::{self, ManuallyDrop};
use std::sync::Arc;

use provider::MwHandle;
use provider::abi::{BindMw, MwBindInfo, RecvWr, SendFlags, SendWr, WrOpcode};

use super::{Connected, QpCore, QueuePair, Rc, Service, Ud};
use crate::error::Call;
use crate::ledger::{Fault, Gate, Keep, Ledger, Summary};
use crate::memory::{Bounce, Span};
use crate::raw::{self, Segment, WorkRequest};
use crate::sync::SpinGuard;
use crate::{
    AddressHandle, Buffer, BufferPool, Capability, Error, Memory, ReadSink, Refused, RemoteBuffer,
    Request, Result, Source, WcOpcode,
};

/// How many requests, and segments, of a batch go to the device in one call.
const BATCH: usize = 32;
const BATCH_SEGMENTS: usize = 256;

impl<T: Service> QueuePair<T> {
    /// Posts a receive, which may fill the whole capacity of `memory`. On a [`Ud`] queue pair the
    /// first [`GRH_LEN`](crate::GRH_LEN) bytes are taken by a header.
    #[inline(always)]
    pub fn recv(&self, id: u64, memory: impl Into<Memory>) -> Result<(), Refused> {
        let (core, memory) = (&*self.core, ManuallyDrop::new(memory.into()));
        let call = move || core.pd.call(RecvWr::CALL);

        core.recv.ledger.lock().receive(call, id, memory, |wr| {
            // SAFETY: the gate is open, so the handle is alive, and the ledger owns the memory.
            unsafe { core.pd.context().post_recv(core.handle, wr) }.map_err(|cut| cut.error)
        })
    }

    /// Posts a receive for each of `buffers`, up to 32 in one call of the device, and removes those that were
    /// posted. After an error, the first that is left is the one that was refused.
    pub fn recv_batch(&self, id: u64, buffers: &mut Vec<Buffer>) -> Result<()> {
        let (core, call) = (&*self.core, self.pd().call(RecvWr::CALL));
        // SAFETY: a list is posted only while the gate is open, and the ledger owns its memory.
        let post = |first| unsafe { core.pd.context().post_recv(core.handle, first) };
        core.recv.ledger.lock().receive_all(call, id, buffers, post)
    }

    /// Posts receives from `pool`, in batches, until the queue is full or the pool is empty. Returns how many.
    pub fn refill(&self, id: u64, pool: &BufferPool) -> Result<usize> {
        let (core, call) = (&*self.core, self.pd().call(RecvWr::CALL));
        // SAFETY: as in `recv_batch`.
        let post = |first| unsafe { core.pd.context().post_recv(core.handle, first) };
        core.recv.ledger.lock().refill(call, id, pool, post)
    }

    /// Posts a request to the send queue. One that is refused never runs later.
    #[inline(always)]
    pub fn post(&self, request: Request<'_, T>) -> Result<(), Refused> {
        let (core, mut request) = (&*self.core, ManuallyDrop::new(request));
        let (mut ledger, mut wr) = (core.send.ledger.lock(), request.raw.wr);
        if let Err(fault) = self.stage(&mut ledger, &mut request, &mut wr) {
            let memory = ManuallyDrop::new(mem::take(&mut request.memory));
            return Err(fault.refuse(core.pd.call(SendWr::CALL), memory));
        }
        // SAFETY: the gate is open, so the handle is alive, and the ledger owns what `wr` names.
        match unsafe { core.pd.context().post_send(core.handle, &wr) } {
            Ok(()) => Ok(()),
            Err(cut) => Err(core.refuse(ledger, wr.wr_id, cut.error)),
        }
    }

    /// Posts `requests` in order, with one doorbell for up to 32, and removes those that were
    /// posted. After an error, the first that is left is the one that was refused.
    pub fn post_batch(&self, requests: &mut Vec<Request<'_, T>>) -> Result<()> {
        let (mut posted, mut outcome) = (0, Ok(()));
        while posted < requests.len() && outcome.is_ok() {
            let accepted;
            (accepted, outcome) = self.post_some(&mut requests[posted..]);
            posted += accepted;
        }
        requests.drain(..posted);
        outcome
    }

    /// Posts the front of `requests` as one list, and returns how many that was.
    fn post_some(&self, requests: &mut [Request<'_, T>]) -> (usize, Result<()>) {
        let core = &*self.core;
        let mut list = arrayvec::ArrayVec::<SendWr, BATCH>::new();
        let mut segments = arrayvec::ArrayVec::<Segment, BATCH_SEGMENTS>::new();
        let (mut ledger, mut outcome) = (core.send.ledger.lock(), Ok(()));
        for request in requests.iter_mut().take(BATCH) {
            let mut wr = request.raw.wr;
            match self.stage(&mut ledger, request, &mut wr) {
                Ok(()) => list.push(wr),
                Err(fault) => outcome = Err(fault.error(core.pd.call(SendWr::CALL))),
            }
            // The last request may leave its segments in the ledger.
            let count = list.last().map_or(0, |wr| wr.num_sge as usize);
            if outcome.is_err()
                || segments
                    .try_extend_from_slice(&ledger.segments[..count])
                    .is_err()
            {
                break;
            }
        }
        let mut rest = &segments[..];
        for wr in &mut list {
            if let Some(own) = rest.split_off(..wr.num_sge as usize) {
                wr.set_segments(own);
            }
        }
        // SAFETY: as in `post`; the list is not empty, so the gate is open.
        let post = |first| unsafe { core.pd.context().post_send(core.handle, first) };
        let Err((accepted, error)) = raw::link_and_post(&mut list, post) else {
            return (list.len(), outcome);
        };
        let refused = list.iter().zip(requests).skip(accepted).rev();
        let refused = refused.map(|(wr, request)| (wr.wr_id, &mut request.memory));
        (accepted, Err(core.take_back(ledger, refused, error)))
    }

    /// Checks `request`, moves its memory into `ledger`, and completes `wr`, a copy of its raw
    /// form. That then points at the ledger's segments.
    #[inline(always)]
    fn stage(
        &self,
        ledger: &mut Ledger,
        request: &mut Request<'_, T>,
        wr: &mut SendWr,
    ) -> Result<(), Fault> {
        let fills = ledger.admit()?;
        let (opcode, len) = self.check(ledger, request, wr)?;
        let keep = match request.destination {
            Some(_) if len > self.rules.mtu => return Err(Fault::OverMtu),
            Some(destination) => self.turn_to(ledger, destination)?,
            None if opcode == WcOpcode::RDMA_READ && self.rules.exposes_sinks => {
                self.bounce(ledger, &request.memory, len, wr)?
            }
            None => None,
        };
        let wanted = wr.send_flags.contains(SendFlags::SIGNALED);
        let has_memory = opcode == WcOpcode::RDMA_READ || len > request.inline.len();
        let signalled = wanted || fills || (self.rules.signal_memory && has_memory);
        wr.send_flags.set(SendFlags::SIGNALED, signalled);
        let summary = Summary {
            id: wr.wr_id,
            opcode,
            len: len as u32,
            wanted,
            signalled,
        };
        wr.wr_id = ledger.enter(summary, &mut request.memory, keep);
        wr.sg_list = ledger.segments.as_ptr().cast();
        Ok(())
    }

    /// Makes the checks that every request must pass, and puts its list in the ledger's segments.
    /// Returns the opcode of its completion, and its length.
    #[inline(always)]
    pub(super) fn check(
        &self,
        ledger: &mut Ledger,
        request: &mut Request<'_, T>,
        wr: &mut SendWr,
    ) -> Result<(WcOpcode, usize), Fault> {
        let (mut count, mut len) = ledger.gather(&mut request.memory, Span::selection)?;
        if !request.inline.is_empty() {
            (count, len) = (1, request.inline.len());
            if len > self.core.capacity.max_inline_data as usize {
                return Err(Fault::OverInline);
            }
            ledger.segments[0] = Segment::unregistered(request.inline);
            wr.send_flags |= SendFlags::INLINE;
        }
        wr.num_sge = count as i32;
        let opcode = self.rules.check(wr, len)?;
        if len as u64 > request.limit {
            return Err(Fault::OverRemote);
        }
        if request.memory.is_read_only() && !matches!(opcode, WcOpcode::SEND | WcOpcode::RDMA_WRITE)
        {
            return Err(Fault::ReadOnly);
        }
        Ok((opcode, len))
    }

    /// Gives a READ of `len` bytes other memory to fill, if its own is local.
    #[cold]
    fn bounce(
        &self,
        ledger: &mut Ledger,
        memory: &Memory,
        len: usize,
        wr: &mut SendWr,
    ) -> Result<Option<Keep>, Fault> {
        if len == 0 || !matches!(memory, Memory::Local(_) | Memory::LocalList(_)) {
            return Ok(None);
        }
        let bounce = Bounce::new(self.pd(), len).map_err(|_| Fault::NoBounce)?;
        (ledger.segments[0], wr.num_sge) = (bounce.segment(), 1);
        Ok(Some(Arc::new(bounce)))
    }

    /// Makes `destination` the ledger's path, and returns the one before if it was another.
    #[inline]
    fn turn_to(
        &self,
        ledger: &mut Ledger,
        destination: &AddressHandle,
    ) -> Result<Option<Keep>, Fault> {
        let path = &destination.path;
        let same = |last: &Keep| std::ptr::addr_eq(Arc::as_ptr(last), Arc::as_ptr(path));
        if ledger.path.as_ref().is_some_and(same) {
            Ok(None)
        } else if path.pd.0.id == self.core.pd.0.id {
            Ok(ledger.path.replace(path.clone()))
        } else {
            Err(Fault::ForeignPath)
        }
    }

    /// Posts a list of [`raw`] requests.
    ///
    /// # Safety
    ///
    /// No safe request may ever be posted to this queue pair, or to any queue that completes where
    /// it does. Each request's memory belongs to the device, and its region and address handle
    /// must stay alive, until it or a later request has completed or the queue pair is destroyed;
    /// on iWARP a later request says nothing of a READ. That holds for refused requests too, unless
    /// the device has [`Capability::ExactPosting`]. Inline bytes must be readable during the call.
    #[inline(always)]
    pub unsafe fn post_raw(&self, list: &mut [raw::Request<'_, T>]) -> Result<(), raw::Refused> {
        let (core, list) = (&*self.core, raw::Request::unwrap_all(list));
        let must_join = list.iter().any(|wr| self.must_join(wr));
        // SAFETY: the caller's promises.
        let post = |first| unsafe { self.post_send(first, must_join) };
        raw::post_list(core.pd.device(), list, post)
    }

    /// Posts a list of [`raw`] receives.
    ///
    /// # Safety
    ///
    /// As for [`Self::post_raw`], but only its own completion frees a receive's memory.
    #[inline]
    pub unsafe fn recv_raw(&self, list: &mut [raw::Receive<'_>]) -> Result<(), raw::Refused> {
        let (core, list) = (&*self.core, raw::Receive::unwrap_all(list));
        // SAFETY: as in `post_raw`.
        let post = |first| unsafe { core.pd.context().post_recv(core.handle, first) };
        raw::post_list(core.pd.device(), list, post)
    }
}

impl<T: Connected> QueuePair<T> {
    /// Posts a signalled [`Request::send`].
    #[inline(always)]
    pub fn send<'a>(&self, id: u64, source: impl Into<Source<'a>>) -> Result<(), Refused> {
        self.post(Request::send(source).id(id))
    }

    /// Posts a signalled [`Request::write`].
    #[inline(always)]
    pub fn write<'a>(
        &self,
        id: u64,
        source: impl Into<Source<'a>>,
        target: RemoteBuffer,
    ) -> Result<(), Refused> {
        self.post(Request::write(source, target).id(id))
    }
}

impl QueuePair<Rc> {
    /// Posts a signalled [`Request::read`].
    #[inline(always)]
    pub fn read(&self, id: u64, sink: impl ReadSink, source: RemoteBuffer) -> Result<(), Refused> {
        self.post(Request::read(sink, source).id(id))
    }
}

impl QueuePair<Ud> {
    /// Posts a signalled [`Request::send_to`].
    #[inline(always)]
    pub fn send_to<'a>(
        &self,
        id: u64,
        source: impl Into<Source<'a>>,
        destination: &'a AddressHandle,
    ) -> Result<(), Refused> {
        self.post(Request::send_to(source, destination).id(id))
    }
}

impl QpCore {
    /// Posts the bind of a window, of type 2 if it has a `new_key`, and returns its key.
    ///
    /// # Safety
    ///
    /// `keep` holds the window and the region, which are of this queue pair's domain.
    pub(crate) unsafe fn post_bind(
        &self,
        call: Call,
        id: u64,
        window: MwHandle,
        new_key: Option<u32>,
        bind_info: MwBindInfo,
        keep: Keep,
    ) -> Result<u32> {
        let (context, mut ledger) = (self.pd.context(), self.send.ledger.lock());
        ledger.admit().map_err(|fault| fault.error(call))?;
        let summary = Summary {
            id,
            opcode: WcOpcode::BIND_MW,
            len: 0,
            wanted: true,
            signalled: true,
        };
        let wr_id = ledger.enter(summary, &mut Memory::None, Some(keep));
        let send_flags = SendFlags::SIGNALED;
        let posted = match new_key {
            Some(rkey) => {
                let wr = SendWr {
                    wr_id,
                    opcode: WrOpcode::BIND_MW,
                    send_flags,
                    bind_mw: BindMw {
                        mw: window.0,
                        rkey,
                        bind_info,
                    },
                    ..SendWr::default()
                };
                // SAFETY: the gate is open, and the ledger owns what the request names.
                let posted = unsafe { context.post_send(self.handle, &wr) };
                posted.map(|()| rkey).map_err(|cut| cut.error)
            }
            // SAFETY: as above.
            None => unsafe { context.bind_mw(self.handle, window, wr_id, send_flags, &bind_info) },
        };
        posted.map_err(|error| self.refuse(ledger, wr_id, error).error)
    }

    #[cold]
    fn refuse(&self, ledger: SpinGuard<'_, Ledger>, wr_id: u64, error: provider::Error) -> Refused {
        let mut memory = Memory::None;
        let error = self.take_back(ledger, [(wr_id, &mut memory)], error);
        Refused { error, memory }
    }

    /// Recovers the memory of the requests that the device `refused`, which come newest first. A
    /// driver may have queued them all the same, and then only destroying the queue pair is sure.
    #[cold]
    fn take_back<'a, 'm>(
        &'a self,
        mut ledger: SpinGuard<'a, Ledger>,
        refused: impl IntoIterator<Item = (u64, &'m mut Memory)>,
        error: provider::Error,
    ) -> Error {
        let mut call = self.pd.call(SendWr::CALL);
        if error.errno != libc::ENOMEM && !self.pd.device().supports(Capability::ExactPosting) {
            // No key is used again from here on.
            ledger.gate = Gate::Closed;
            drop(ledger);
            if let Err(error) = self.stop() {
                return error;
            }
            ledger = self.send.ledger.lock();
            call.what = "post a request, and so stopped its queue pair,";
        }
        for (wr_id, memory) in refused {
            *memory = ledger.withdraw(wr_id);
        }
        raw::post_error(call, error)
    }
}
