//! Runs the application's active-message handlers as their messages arrive.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable, bytes_of};
use rustc_hash::FxHashMap;

use super::protocol::header::{APPLICATION, header_of, protocol_error};
use crate::base::locked;
use crate::engine::{self, ActiveMessage, Core, WorldRank};
use crate::error::{Class, Error, Result};
use crate::types::Rank;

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

    pub(super) fn check(self, registered: u32) -> Result<()> {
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
pub(super) struct Header {
    /// The serial numbers of the receiver's endpoint and of the sender's.
    pub to: u32,
    pub from: u32,
    /// The ranks that they have in their communicator.
    pub destination: i32,
    pub source: i32,
    pub handler: u32,
    pub is_reply: u32,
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
    pub fn reply<T: Pod>(self, handler: Handler, data: &[T]) -> Result<()> {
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

/// The handlers of each of this process's endpoints, by serial number. A clone is the same table.
#[derive(Clone, Default)]
pub(super) struct Endpoints(Arc<Mutex<FxHashMap<u32, Vec<Function>>>>);

impl Endpoints {
    pub fn add(&self, endpoint: u32, function: Function) -> Handler {
        let mut endpoints = locked(&self.0);
        let functions = endpoints.entry(endpoint).or_default();
        functions.push(function);
        Handler(functions.len() as u32 - 1)
    }

    pub fn remove(&self, endpoint: u32) {
        // The handlers are dropped once the table is unlocked, since their captures may call MPI.
        let functions = locked(&self.0).remove(&endpoint);
        drop(functions);
    }
}

/// The engine's handler for all of the application's messages.
pub(super) struct Dispatcher {
    endpoints: Endpoints,
    /// Where a payload is copied if it did not arrive aligned.
    aligned: Vec<Aligned>,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(16))]
struct Aligned([u8; 16]);

impl Dispatcher {
    /// The most memory that is kept for aligning, in units of [`Aligned`].
    const KEPT: usize = 4096;

    pub fn new(endpoints: Endpoints) -> Self {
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
            return protocol_error(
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
            core.fail(engine::Failure::Handler(message));
        }
    }
}

pub(super) fn check_not_handling() -> Result<()> {
    match IS_HANDLING.get() {
        true => Err(Error::new(Class::Other, "a handler may only reply")),
        false => Ok(()),
    }
}
