//! Active messages for applications: a message names a handler, which runs when it arrives.

use std::borrow::Cow;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use bytemuck::bytes_of;

use super::dispatcher::{Delivery, Handler, Header, check_not_handling};
use super::protocol::header::{APPLICATION, PartId};
use super::protocol::origin::{Completion, Session};
use super::service::RmaComm;
use super::span::Span;
use crate::collective::Exchange;
use crate::construct::Purpose;
use crate::datatype::Buffer;
use crate::engine::Engine;
use crate::error::Result;
use crate::types::Rank;

/// A set of handlers that the ranks of a communicator send messages to. Call
/// [`Endpoint::fence`] before dropping it: a message to one that is gone ends the job.
pub struct Endpoint {
    comm: RmaComm,
    serial: u32,
    sessions: Vec<Session>,
    registered: AtomicU32,
}

impl Endpoint {
    /// An endpoint with no handlers yet. Collective.
    pub fn new(comm: &RmaComm) -> Result<Self> {
        check_not_handling()?;
        comm.require_intra()?;
        let comm = comm.sibling(comm.duplicate_for(Purpose::ActiveMessages)?);
        let service = comm.service();
        let serial = service.new_id(comm.engine()).serial;
        let serials = comm.all_gather_values(Exchange::Endpoints, serial)?;
        let session =
            |(&owner, serial)| Session::new(&service.outstanding, owner, PartId { owner, serial });
        let sessions = comm
            .group()
            .members()
            .iter()
            .zip(serials)
            .map(session)
            .collect();
        let registered = AtomicU32::new(0);
        Ok(Self {
            comm,
            serial,
            sessions,
            registered,
        })
    }

    /// Adds a handler. Collective, so that no message can arrive before its handler.
    pub fn register(&self, function: impl FnMut(Delivery<'_>) + Send + 'static) -> Result<Handler> {
        check_not_handling()?;
        let handler = self
            .comm
            .service()
            .endpoints
            .add(self.serial, Box::new(function));
        self.comm.synchronize(Exchange::Register)?;
        self.registered.fetch_max(handler.index() + 1, Release);
        Ok(handler)
    }

    /// Sends `data` to `handler` on `rank`. The buffer is free again when the call returns.
    pub fn send(&self, rank: Rank, handler: Handler, data: Buffer) -> Result<()> {
        check_not_handling()?;
        handler.check(self.registered.load(Acquire))?;
        if rank == Rank::NULL {
            return Ok(());
        }
        self.comm.world_rank(rank)?;
        let session = &self.sessions[rank.index()];
        let header = Header {
            to: session.part.serial,
            from: self.serial,
            destination: rank.0,
            source: self.comm.rank().0,
            handler: handler.index(),
            is_reply: 0,
        };
        // SAFETY: nothing writes the buffer during this call.
        let payload = unsafe { Self::packed(data) };
        session.when_clear(self.engine(), |core| {
            session.next_sequence(core);
            core.send_active(session.peer, APPLICATION, bytes_of(&header), &payload[..]);
        })
    }

    /// The bytes that a message with `data` carries.
    ///
    /// # Safety
    /// The buffer does not change while the result is used.
    pub unsafe fn packed(data: Buffer<'_>) -> Cow<'_, [u8]> {
        // SAFETY: the contract is the same.
        let (span, mut packed) = (unsafe { Span::new(data.into()) }, Vec::new());
        if let Some(run) = span.as_run().filter(|run| !run.is_empty()) {
            // SAFETY: the contract is the same.
            return unsafe { std::slice::from_raw_parts(run.as_ptr(), run.len()) }.into();
        }
        span.append_to(0..data.bytes(), &mut packed);
        packed.into()
    }

    /// Waits until every message that this rank has sent has been handled, and its reply too.
    pub fn flush(&self) -> Result<()> {
        check_not_handling()?;
        let mut core = self.engine().lock();
        let ask = |session| {
            Some((
                session,
                Session::flush(session, &mut core, Completion::Remote)?,
            ))
        };
        let asked: Vec<_> = self.sessions.iter().filter_map(ask).collect();
        drop(core);
        asked.into_iter().try_for_each(|(session, sequence)| {
            self.engine()
                .wait_until(|core| session.outcome(core, sequence))?
        })
    }

    /// Waits until that holds for every rank. Collective.
    pub fn fence(&self) -> Result<()> {
        self.flush()?;
        self.comm.synchronize(Exchange::Fence)
    }

    /// Runs handlers until `is_ready`, which must not call MPI, says yes.
    pub fn wait_until(&self, mut is_ready: impl FnMut() -> bool) -> Result<()> {
        check_not_handling()?;
        self.engine().watch_until(|_| is_ready().then_some(()))?;
        self.engine().recorder().needs(record::Key::LastActive);
        Ok(())
    }

    /// Runs the handlers of messages that have arrived.
    pub fn poll(&self) -> Result<()> {
        check_not_handling()?;
        self.engine().poll(|_| None::<()>)?;
        Ok(())
    }

    pub(crate) fn engine(&self) -> &Engine {
        self.comm.engine()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        self.comm.service().endpoints.remove(self.serial);
    }
}
