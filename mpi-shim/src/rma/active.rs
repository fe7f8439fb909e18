//! Active messages for applications: a message names a handler, which runs when it arrives.

use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable, bytes_of};
use rustc_hash::FxHashMap;

use super::create::{agree, private_copy};
use super::locked;
use super::protocol::{APPLICATION, Line, WindowId, break_off, header_of};
use super::route::Completion;
use super::span::Span;
use crate::collective::Exchange;
use crate::comm::Purpose;
use crate::engine::{self, ActiveMessage, Core, Engine, WorldRank};
use crate::raw::{Buffer, Comm};
use crate::{Class, Element, Error, Rank, Result};

thread_local! {
    /// Whether this thread is running a handler, and so holds the engine's lock.
    static IS_HANDLING: Cell<bool> = const { Cell::new(false) };
}

/// Names a handler on every rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Handler(u32);

impl Handler {
    /// The handler that was, or will be, registered after `index` others.
    pub const fn from_index(index: u32) -> Self {
        Self(index)
    }

    /// How many handlers were registered before it.
    pub const fn index(self) -> u32 {
        self.0
    }

    fn check(self, registered: u32) -> Result<()> {
        let message = || {
            format!(
                "there is no handler {}: {registered} are registered",
                self.0
            )
        };
        match self.0 < registered {
            true => Ok(()),
            false => Err(Error::new(Class::Arg, message())),
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Header {
    /// The serial numbers of the receiver's endpoint and of the sender's.
    to: u32,
    from: u32,
    /// The ranks that they have in their communicator.
    destination: i32,
    source: i32,
    handler: u32,
    is_reply: u32,
}

/// A message, as its handler sees it.
pub struct Delivery<'a> {
    core: &'a mut Core,
    sender: WorldRank,
    header: Header,
    payload: &'a [u8],
    registered: u32,
}

impl<'a> Delivery<'a> {
    /// The rank that sent it.
    pub fn source(&self) -> Rank {
        Rank(self.header.source)
    }

    /// Its bytes, aligned to 16.
    pub fn payload(&self) -> &'a [u8] {
        self.payload
    }

    /// Sends `data` to `handler` on the rank that this message came from. A reply cannot be replied to.
    pub fn reply<T: Element>(self, handler: Handler, data: &[T]) -> Result<()> {
        let request = self.header;
        if request.is_reply != 0 {
            return Err(Error::new(Class::Arg, "a reply cannot be replied to"));
        }
        handler.check(self.registered)?;
        let reply = Header {
            to: request.from,
            from: request.to,
            destination: request.source,
            source: request.destination,
            handler: handler.0,
            is_reply: 1,
        };
        self.core.send_active(
            self.sender,
            APPLICATION,
            bytes_of(&reply),
            bytemuck::cast_slice(data),
        );
        Ok(())
    }
}

type Function = Box<dyn FnMut(Delivery<'_>) + Send>;

/// The handlers of each of this process's endpoints, by serial number.
#[derive(Default)]
pub(super) struct Endpoints(Mutex<FxHashMap<u32, Vec<Function>>>);

/// The engine's handler for all of the application's messages.
pub(super) struct Dispatcher {
    endpoints: Arc<Endpoints>,
    /// Where a payload is copied if it did not arrive aligned.
    aligned: Vec<Aligned>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Aligned([u8; 16]);

impl Dispatcher {
    /// The most memory that is kept for aligning, in units of [`Aligned`].
    const KEPT: usize = 4096;

    pub fn new(endpoints: Arc<Endpoints>) -> Self {
        let aligned = Vec::new();
        Self { endpoints, aligned }
    }
}

fn align<'a>(payload: &'a [u8], room: &'a mut Vec<Aligned>) -> &'a [u8] {
    if payload.as_ptr().cast::<Aligned>().is_aligned() {
        return payload;
    }
    room.resize(
        payload.len().div_ceil(size_of::<Aligned>()),
        Aligned::zeroed(),
    );
    let copy = &mut bytemuck::cast_slice_mut(room)[..payload.len()];
    copy.copy_from_slice(payload);
    copy
}

impl engine::Handler for Dispatcher {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        let Some(header) = header_of::<Header>(core, message) else {
            return;
        };
        let mut endpoints = locked(&self.endpoints.0);
        let functions = endpoints
            .get_mut(&header.to)
            .map_or(&mut [][..], Vec::as_mut_slice);
        let registered = functions.len() as u32;
        let Some(function) = functions.get_mut(header.handler as usize) else {
            return break_off(
                core,
                message.source,
                "an active message to a handler that is gone",
            );
        };
        let delivery = Delivery {
            core,
            sender: message.source,
            header,
            payload: align(message.payload, &mut self.aligned),
            registered,
        };
        IS_HANDLING.set(true);
        let outcome = catch_unwind(AssertUnwindSafe(|| function(delivery)));
        IS_HANDLING.set(false);
        if self.aligned.len() > Self::KEPT {
            self.aligned = Vec::new();
        }
        if outcome.is_err() {
            let message = format!("active-message handler {} panicked", header.handler);
            core.fail(engine::Error::Handler(message));
        }
    }
}

/// A set of handlers that the ranks of a communicator send messages to. Call
/// [`Endpoint::fence`] before dropping it: a message to one that is gone ends the job.
pub struct Endpoint {
    comm: Comm,
    id: WindowId,
    lines: Vec<Line>,
    registered: AtomicU32,
}

impl Endpoint {
    /// An endpoint with no handlers yet. Collective.
    pub fn new(comm: &Comm) -> Result<Self> {
        check_not_handling()?;
        let comm = private_copy(comm, Purpose::ActiveMessages)?;
        let service = comm.process().rma();
        let id = service.new_id(comm.process().engine());
        let line = |id: WindowId| Line::new(&service.ledger, id.owner, id);
        let lines = agree(&comm, Exchange::Endpoints, Ok(id))?
            .into_iter()
            .map(line)
            .collect();
        let registered = AtomicU32::new(0);
        Ok(Self {
            comm,
            id,
            lines,
            registered,
        })
    }

    /// Adds a handler. Collective, so that no message can arrive before its handler.
    pub fn register(&self, function: impl FnMut(Delivery<'_>) + Send + 'static) -> Result<Handler> {
        check_not_handling()?;
        let index = {
            let mut endpoints = locked(&self.comm.process().rma().endpoints.0);
            let functions = endpoints.entry(self.id.serial).or_default();
            functions.push(Box::new(function));
            functions.len() as u32 - 1
        };
        self.comm.synchronize(Exchange::Register)?;
        self.registered.fetch_max(index + 1, Release);
        Ok(Handler(index))
    }

    /// Sends `data` to `handler` on `rank`. The buffer is free again when the call returns.
    ///
    /// # Safety
    /// The buffer is readable memory.
    pub unsafe fn send(&self, rank: Rank, handler: Handler, data: Buffer) -> Result<()> {
        check_not_handling()?;
        handler.check(self.registered.load(Acquire))?;
        if rank == Rank::NULL {
            return Ok(());
        }
        self.comm.world_rank(rank)?;
        let line = &self.lines[rank.index()];
        let header = Header {
            to: line.window().serial,
            from: self.id.serial,
            destination: rank.0,
            source: self.comm.rank().0,
            handler: handler.0,
            is_reply: 0,
        };
        // SAFETY: the contract is the same.
        let payload = unsafe { Self::packed(data) };
        line.when_clear(self.engine(), |core| {
            line.enter(core, false, None);
            core.send_active(line.agent(), APPLICATION, bytes_of(&header), &payload);
        })
    }

    /// The bytes that a message with `data` carries.
    ///
    /// # Safety
    /// The buffer is readable memory, which does not change while the result is used.
    pub unsafe fn packed(data: Buffer<'_>) -> Cow<'_, [u8]> {
        let (span, mut packed) = (Span::from(data), Vec::new());
        // SAFETY: the contract is the same.
        unsafe {
            if span.pattern.is_none() && span.len > 0 {
                return std::slice::from_raw_parts(span.pointer(), span.len).into();
            }
            if span.len > 0 {
                span.append_to(&mut packed);
            }
        }
        packed.into()
    }

    /// Waits until every message that this rank has sent has been handled, and its reply too.
    pub fn flush(&self) -> Result<()> {
        check_not_handling()?;
        let mut core = self.engine().lock();
        let ask = |line| Some((line, Line::flush(line, &mut core, Completion::Remote)?));
        let asked: Vec<_> = self.lines.iter().filter_map(ask).collect();
        drop(core);
        asked.into_iter().try_for_each(|(line, sequence)| {
            self.engine()
                .wait_until(|core| line.outcome(core, sequence))?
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
        Ok(self.engine().wait_until(|_| is_ready().then_some(()))?)
    }

    /// Runs the handlers of messages that have arrived.
    pub fn poll(&self) -> Result<()> {
        check_not_handling()?;
        self.engine().poll(|_| None::<()>)?;
        Ok(())
    }

    fn engine(&self) -> &Engine {
        self.comm.process().engine()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // The handlers are dropped once the table is unlocked, since their captures may call MPI.
        let functions = locked(&self.comm.process().rma().endpoints.0).remove(&self.id.serial);
        drop(functions);
    }
}

fn check_not_handling() -> Result<()> {
    match IS_HANDLING.get() {
        true => Err(Error::new(Class::Other, "a handler may only reply")),
        false => Ok(()),
    }
}
