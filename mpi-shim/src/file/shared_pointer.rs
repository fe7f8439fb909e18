//! A file's shared pointer, which is a counter on its rank 0 that active messages advance.
//!
//! The pointer is always the value that the last collective call gave it, plus what each rank has
//! added since. So a collective call finds it by adding up, and sets it by starting a new
//! generation, of which the counter learns with the next request. A file whose ranks never use
//! the pointer by themselves has no counter.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};

use bytemuck::{Pod, Zeroable, bytes_of, try_pod_read_unaligned};
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::base::locked;
use crate::comm::{Comm, Route};
use crate::engine::{ActiveMessage, Core, Engine, Handler, HandlerId, Lent};
use crate::error::Result;

const SHARED_POINTER: HandlerId = HandlerId(4);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Generation {
    number: u64,
    /// The position of the pointer.
    value: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Message {
    /// The number that rank 0 has for the file's communicator.
    context: u32,
    is_answer: u32,
    /// Where the asking rank expects the answer.
    slot: u64,
    /// The generation as it began.
    generation: Generation,
    /// How far to advance; in an answer, the position before that.
    etypes: u64,
}

/// The counters that this rank keeps, and the answers that it awaits. A clone is the same.
#[derive(Clone, Default)]
pub(super) struct Counters(Arc<Mutex<Tables>>);

#[derive(Default)]
struct Tables {
    by_context: FxHashMap<u32, Generation>,
    answers: Slab<Option<u64>>,
}

impl Counters {
    /// Starts to serve other ranks' requests.
    pub fn start(engine: &Engine) -> Self {
        let counters = Self::default();
        let handler = Box::new(counters.clone());
        engine.lock().set_handler(SHARED_POINTER, handler);
        counters
    }
}

impl Handler for Counters {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        let Ok(mut content) = try_pod_read_unaligned::<Message>(message.header) else {
            return;
        };
        let mut tables = locked(&self.0);
        if content.is_answer != 0 {
            if let Some(answer) = tables.answers.get_mut(content.slot as usize) {
                *answer = Some(content.etypes);
            }
            return;
        }
        let began = content.generation;
        let counter = tables.by_context.entry(content.context).or_insert(began);
        if counter.number < began.number {
            *counter = began;
        }
        let advanced = counter.value.saturating_add(content.etypes);
        content.etypes = std::mem::replace(&mut counter.value, advanced);
        content.is_answer = 1;
        drop(tables);
        core.send_active(
            message.source,
            SHARED_POINTER,
            bytes_of(&content),
            Lent::EMPTY,
        );
    }
}

/// One rank's handle on the pointer.
pub(super) struct SharedPointer {
    counters: Counters,
    comm: Comm,
    /// The generation as it began, and what this rank has added since.
    known: Mutex<(Generation, u64)>,
}

impl SharedPointer {
    pub fn new(counters: Counters, comm: Comm) -> Self {
        Self {
            counters,
            comm,
            known: Mutex::default(),
        }
    }

    fn keeper(&self) -> Route {
        self.comm.routes()[0].get()
    }

    /// Moves it forwards by `etypes`, and returns where it was.
    pub fn advance(&self, etypes: u64) -> Result<u64> {
        let slot = locked(&self.counters.0).answers.insert(None);
        let mut known = locked(&self.known);
        known.1 = known.1.saturating_add(etypes);
        let request = Message {
            context: self.keeper().context,
            is_answer: 0,
            slot: slot as u64,
            generation: known.0,
            etypes,
        };
        drop(known);
        let (engine, keeper) = (self.comm.engine(), self.keeper().process);
        (engine.lock()).send_active(keeper, SHARED_POINTER, bytes_of(&request), Lent::EMPTY);
        let answer = engine.wait_until(|_| locked(&self.counters.0).answers[slot]);
        locked(&self.counters.0).answers.remove(slot);
        Ok(answer?)
    }

    /// What this rank has added in this generation.
    pub fn added(&self) -> u64 {
        locked(&self.known).1
    }

    /// Its position, from what every rank has [`SharedPointer::added`].
    pub fn position(&self, added: impl IntoIterator<Item = u64>) -> u64 {
        let began = locked(&self.known).0.value;
        added.into_iter().fold(began, u64::saturating_add)
    }

    /// Moves it to `value`. Every rank does so, once it knows that all have come to the same call.
    pub fn set(&self, value: u64) {
        let mut known = locked(&self.known);
        let number = known.0.number + 1;
        *known = (Generation { number, value }, 0);
    }
}

impl Drop for SharedPointer {
    fn drop(&mut self) {
        if self.comm.rank().index() == 0 {
            let mut tables = locked(&self.counters.0);
            tables.by_context.remove(&self.keeper().context);
        }
    }
}
