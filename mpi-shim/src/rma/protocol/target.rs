//! The target's side of the protocol: runs requests on the parts that this process serves.

use std::sync::{Arc, Mutex};

use bytemuck::bytes_of;
use rustc_hash::FxHashMap;

use super::header::{Allocation, Opcode, Outcome, PartId, REPLY, ReplyHeader, RequestHeader};
use super::header::{Sequence, decode, header_of};
use super::lock_queue::LockQueue;
use crate::base::{Lent, LentMut, locked};
use crate::datatype::{Basic, Layout};
use crate::engine::{ActiveMessage, Core, Engine, Handler, WorldRank};
use crate::error::{Class, Error, Result};
use crate::op::Builtin;
use crate::rma::accumulate::{Accumulate, ElementOp};
use crate::rma::lock::{Lock, withdrawn};
use crate::rma::segment::Segment;
use crate::rma::shape::{Pattern, Shape};
use crate::rma::shared_memory::SharedMemory;
use crate::rma::span::SpanMut;

/// The parts that this process serves. A clone is the same table.
#[derive(Clone, Default)]
pub struct ServedParts(Arc<Mutex<FxHashMap<PartId, Served>>>);

struct Served {
    segment: Arc<Segment>,
    queue: LockQueue<Caller>,
}

impl ServedParts {
    pub fn serve(&self, id: PartId, segment: Arc<Segment>) {
        let queue = LockQueue::new();
        locked(&self.0).insert(id, Served { segment, queue });
    }

    /// Stops serving a part, and refuses those who wait for its lock.
    pub fn withdraw(&self, engine: &Engine, id: PartId) {
        for waiter in self.remove(id) {
            waiter.refuse(&mut engine.lock(), withdrawn());
        }
    }

    fn remove(&self, id: PartId) -> impl Iterator<Item = Caller> + use<> {
        let served = locked(&self.0).remove(&id);
        served.into_iter().flat_map(|it| it.queue.into_waiters())
    }
}

/// Whom to reply to.
#[derive(Clone, Copy)]
struct Caller {
    origin: WorldRank,
    sequence: Sequence,
    part: PartId,
}

impl Caller {
    fn header(self, outcome: Outcome) -> ReplyHeader {
        let Self { sequence, part, .. } = self;
        ReplyHeader {
            sequence,
            part,
            outcome,
        }
    }

    fn reply(self, core: &mut Core, outcome: Outcome, payload: &[u8]) {
        core.send_active(self.origin, REPLY, bytes_of(&self.header(outcome)), payload);
    }

    fn refuse(self, core: &mut Core, error: Error) {
        self.reply(core, Outcome::Refused, error.to_string().as_bytes());
    }
}

pub struct RequestHandler {
    parts: ServedParts,
    /// Keeps alive the segment that each origin's large put is landing in.
    landing: FxHashMap<WorldRank, Arc<Segment>>,
    /// Where results are packed. Origins ask for them in pieces, so it stays small.
    packed: Vec<u8>,
}

impl RequestHandler {
    pub fn new(parts: ServedParts) -> Self {
        let (landing, packed) = Default::default();
        Self {
            parts,
            landing,
            packed,
        }
    }

    fn run(
        &mut self,
        core: &mut Core,
        caller: Caller,
        request: &RequestHeader,
        payload: &[u8],
    ) -> Result<()> {
        match request.opcode {
            Opcode::Flush => caller.reply(core, Outcome::Done, &[]),
            Opcode::Allocate => {
                self.parts.serve(request.part, allocate(payload)?);
                caller.reply(core, Outcome::Done, &[]);
            }
            Opcode::Free => {
                let waiters = self.parts.remove(request.part);
                waiters.for_each(|waiter| waiter.refuse(core, withdrawn()));
            }
            _ => {
                let mut parts = locked(&self.parts.0);
                let served = parts.get_mut(&request.part).ok_or_else(withdrawn)?;
                served.run(core, caller, request, payload, &mut self.packed)?;
            }
        }
        Ok(())
    }
}

impl Handler for RequestHandler {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        let Some(request) = header_of::<RequestHeader>(core, message) else {
            return;
        };
        let caller = Caller {
            origin: message.source,
            sequence: request.sequence,
            part: request.part,
        };
        let outcome = if message.placed {
            self.landing.remove(&message.source);
            Ok(())
        } else {
            self.run(core, caller, &request, message.payload)
        };
        match outcome {
            Ok(()) if request.is_flushed => caller.reply(core, Outcome::Done, &[]),
            Ok(()) => {}
            Err(error) => caller.refuse(core, error),
        }
    }

    fn place(&mut self, source: WorldRank, header: &[u8], len: usize) -> Option<LentMut<'static>> {
        let is_plain_put = |it: &RequestHeader| it.opcode == Opcode::Put && it.count == 0;
        let request = decode(header).filter(is_plain_put)?;
        let segment = Arc::clone(&locked(&self.parts.0).get(&request.part)?.segment);
        let target = segment.resolve(Shape::run(request.start as usize, len));
        // SAFETY: `landing` keeps the segment until the bytes have come.
        let placement = unsafe { target.ok()?.as_run()?.extend() };
        self.landing.insert(source, segment);
        Some(placement)
    }
}

impl Served {
    fn run(
        &mut self,
        core: &mut Core,
        caller: Caller,
        request: &RequestHeader,
        payload: &[u8],
        packed: &mut Vec<u8>,
    ) -> Result<()> {
        match request.opcode {
            Opcode::LockShared => self.queue.request(Lock::Shared, caller),
            Opcode::LockExclusive => self.queue.request(Lock::Exclusive, caller),
            Opcode::Unlock => self.queue.release(),
            Opcode::Locate => {
                let address = self.segment.attachments()?.locate(shape_of(request, None));
                caller.reply(core, Outcome::Done, bytes_of(&address.unwrap_or_default()));
            }
            _ => return self.access(core, caller, request, payload, packed),
        }
        while let Some(waiter) = self.queue.grant() {
            waiter.reply(core, Outcome::Granted, &[]);
        }
        Ok(())
    }

    /// Runs a put, a get or an accumulate.
    fn access(
        &self,
        core: &mut Core,
        caller: Caller,
        request: &RequestHeader,
        payload: &[u8],
        packed: &mut Vec<u8>,
    ) -> Result<()> {
        let decoded = (request.count != 0)
            .then(|| Layout::decode(payload))
            .transpose()?;
        let data = decoded.as_ref().map_or(payload, |(_, rest)| rest);
        let shape = shape_of(request, decoded.as_ref().map(|(layout, _)| layout));
        let fits = |it: Pattern| it.layout.size().checked_mul(it.count) >= Some(shape.len);
        let has_data = request.opcode != Opcode::Get && request.op != Builtin::NoOp as u8;
        if !shape.pattern.is_none_or(fits) || data.len() != if has_data { shape.len } else { 0 } {
            return Err(malformed());
        }
        let target = self.segment.resolve(shape)?;
        packed.clear();
        match (request.opcode, target.read_only().as_run()) {
            (Opcode::Put, _) => {
                core.counters_mut().count_copy(data.len());
                target.scatter(0, data.into());
            }
            (Opcode::Get, Some(run)) => {
                self.reply_in_place(core, caller, run);
                return Ok(());
            }
            (Opcode::Get, None) => target.read_only().append_to(0..shape.len, packed),
            _ => self.accumulate(request, data, target, packed)?,
        }
        if request.opcode.has_reply() {
            core.counters_mut().count_copy(packed.len());
            caller.reply(core, Outcome::Done, packed);
        }
        Ok(())
    }

    /// Replies with `run`, which is the segment's.
    fn reply_in_place(&self, core: &mut Core, caller: Caller, run: Lent) {
        let (header, segment) = (caller.header(Outcome::Done), Arc::clone(&self.segment));
        let (to, header) = (caller.origin, bytes_of(&header));
        // SAFETY: the segment is kept until the bytes have left.
        let request = core.isend_active(to, REPLY, header, unsafe { run.extend() });
        core.detach_then(request, move |_, _| drop(segment));
    }

    fn accumulate(
        &self,
        request: &RequestHeader,
        operand: &[u8],
        target: SpanMut,
        old: &mut Vec<u8>,
    ) -> Result<()> {
        let (op, len) = (Builtin::from_code(request.op), target.shape().len);
        let element = Basic::from_code(request.element);
        let element = element.filter(|it| len.checked_rem(it.size()) == Some(0));
        let (op, element) = op.zip(element).ok_or_else(malformed)?;
        let expected = (request.opcode == Opcode::CompareAndSwap).then_some(request.expected);
        let accumulate = Accumulate {
            each: ElementOp::new(op, element, expected)?,
            operand: (!operand.is_empty()).then(|| Lent::from(operand).into()),
            result: request.opcode.has_reply().then(|| {
                old.resize(len, 0);
                LentMut::from(&mut old[..]).into()
            }),
        };
        // A handler must not call the engine. But where accumulates come as messages, only CPUs
        // that need no progress ever hold this lock.
        let control = self.segment.control();
        while !control.try_lock_accumulates() {
            std::thread::yield_now();
        }
        accumulate.apply(target, self.segment.may_conflict);
        control.unlock_accumulates();
        Ok(())
    }
}

/// In a server, makes the part that an [`Allocation`] asks for.
fn allocate(payload: &[u8]) -> Result<Arc<Segment>> {
    let wanted = decode(payload).filter(|it: &Allocation| it.len >= Allocation::DATA);
    let Allocation {
        owner,
        len,
        may_conflict,
    } = wanted.ok_or_else(malformed)?;
    let memory = Arc::new(SharedMemory::create(len, [owner].into_iter())?);
    Ok(Segment::in_shared_memory(
        &memory,
        0,
        Allocation::DATA..len,
        may_conflict != 0,
    ))
}

fn shape_of<'a>(request: &RequestHeader, layout: Option<&'a Layout>) -> Shape<'a> {
    let count = request.count as usize;
    Shape {
        start: request.start as usize,
        len: request.len as usize,
        pattern: layout.map(|layout| Pattern { layout, count }),
    }
}

fn malformed() -> Error {
    Error::new(Class::Intern, "the request is malformed")
}
