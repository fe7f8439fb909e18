//! The target's side of the protocol: runs requests on the windows that this process serves.

use std::sync::{Arc, Mutex};

use bytemuck::bytes_of;
use rustc_hash::FxHashMap;

use super::queue::LockQueue;
use super::{ANSWER, Answer, Kind, Request, Sequence, Verdict, WindowId};
use super::{decode, header_of, send_owned};
use crate::engine::{ActiveMessage, Core, Handler, Placement, WorldRank};
use crate::raw::{Basic, Builtin, Layout};
use crate::rma::route::server;
use crate::rma::segment::Segment;
use crate::rma::span::{Pattern, Span};
use crate::rma::update::{Change, Update};
use crate::rma::{Lock, locked};
use crate::{Class, Error, Result};

/// Old values up to this size are fetched without an allocation.
const SMALL_RESULT: usize = 64;

/// The windows that this process serves.
#[derive(Default)]
pub struct Windows(Mutex<FxHashMap<WindowId, Served>>);

struct Served {
    segment: Arc<Segment>,
    queue: LockQueue<Caller>,
}

impl Windows {
    pub fn serve(&self, id: WindowId, segment: Arc<Segment>) {
        let queue = LockQueue::new();
        locked(&self.0).insert(id, Served { segment, queue });
    }

    pub fn withdraw(&self, id: WindowId) {
        locked(&self.0).remove(&id);
    }
}

/// Whom to answer.
#[derive(Clone, Copy)]
struct Caller {
    origin: WorldRank,
    sequence: Sequence,
    window: WindowId,
}

impl Caller {
    fn header(self, verdict: Verdict) -> Answer {
        Answer {
            sequence: self.sequence,
            window: self.window,
            verdict,
        }
    }

    fn answer(self, core: &mut Core, verdict: Verdict, payload: &[u8]) {
        core.send_active(
            self.origin,
            ANSWER,
            bytes_of(&self.header(verdict)),
            payload,
        );
    }

    fn answer_owned(self, core: &mut Core, payload: Vec<u8>) {
        let header = self.header(Verdict::Done);
        send_owned(core, self.origin, ANSWER, bytes_of(&header), payload);
    }
}

/// The handler of requests.
pub struct Agent {
    windows: Arc<Windows>,
    /// Keeps alive the segment that each origin's large put is landing in.
    landing: FxHashMap<WorldRank, Arc<Segment>>,
}

impl Agent {
    pub fn new(windows: Arc<Windows>) -> Self {
        let landing = FxHashMap::default();
        Self { windows, landing }
    }

    fn run(
        &self,
        core: &mut Core,
        caller: Caller,
        request: &Request,
        payload: &[u8],
    ) -> Result<()> {
        match request.kind {
            Kind::Ping => caller.answer(core, Verdict::Done, &[]),
            Kind::Adopt => {
                self.windows.serve(request.window, server::adopt(payload)?);
                caller.answer(core, Verdict::Done, &[]);
            }
            Kind::Release => self.windows.withdraw(request.window),
            _ => match locked(&self.windows.0).get_mut(&request.window) {
                Some(served) => served.run(core, caller, request, payload)?,
                None => return Err(Error::new(Class::Win, "the target has freed the window")),
            },
        }
        Ok(())
    }
}

impl Handler for Agent {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        if message.placed {
            self.landing.remove(&message.source);
            return;
        }
        let Some(request) = header_of::<Request>(core, message) else {
            return;
        };
        let caller = Caller {
            origin: message.source,
            sequence: request.sequence,
            window: request.window,
        };
        if let Err(error) = self.run(core, caller, &request, message.payload) {
            caller.answer(core, Verdict::Refused, error.to_string().as_bytes());
        }
    }

    fn place(&mut self, source: WorldRank, header: &[u8], len: usize) -> Option<Placement> {
        let is_plain_put = |it: &Request| it.kind == Kind::Put && it.count == 0;
        let request = decode(header).filter(is_plain_put)?;
        let segment = Arc::clone(&locked(&self.windows.0).get(&request.window)?.segment);
        let target = segment.resolve(span_of(&request, None).prefix(len)).ok()?;
        self.landing.insert(source, segment);
        // SAFETY: the segment has those bytes, and `landing` keeps it until they have come.
        Some(unsafe { Placement::new(target.pointer()) })
    }
}

impl Served {
    fn run(
        &mut self,
        core: &mut Core,
        caller: Caller,
        request: &Request,
        payload: &[u8],
    ) -> Result<()> {
        match request.kind {
            Kind::LockShared => self.queue.request(Lock::Shared, caller),
            Kind::LockExclusive => self.queue.request(Lock::Exclusive, caller),
            Kind::Unlock => self.queue.release(),
            Kind::Locate => {
                let address = self.segment.locate(span_of(request, None));
                caller.answer(core, Verdict::Done, bytes_of(&address.unwrap_or_default()));
            }
            _ => return transfer(core, caller, &self.segment, request, payload),
        }
        while let Some(waiter) = self.queue.grant() {
            waiter.answer(core, Verdict::Granted, &[]);
        }
        Ok(())
    }
}

fn span_of<'a>(request: &Request, layout: Option<&'a Layout>) -> Span<'a> {
    let count = request.count as usize;
    Span {
        start: request.start as usize,
        len: request.len as usize,
        pattern: layout.map(|layout| Pattern { layout, count }),
    }
}

fn malformed() -> Error {
    Error::new(Class::Intern, "the request is malformed")
}

/// Runs a put, a get or an update.
fn transfer(
    core: &mut Core,
    caller: Caller,
    segment: &Arc<Segment>,
    request: &Request,
    payload: &[u8],
) -> Result<()> {
    let decoded = (request.count != 0)
        .then(|| Layout::decode(payload))
        .transpose()?;
    let data = decoded.as_ref().map_or(payload, |(_, rest)| rest);
    let target = span_of(request, decoded.as_ref().map(|(layout, _)| layout));
    let fits = |it: Pattern| it.layout.size().checked_mul(it.count) >= Some(target.len);
    let has_data = request.kind != Kind::Get && request.op != Builtin::NoOp as u8;
    if !target.pattern.is_none_or(fits) || data.len() != if has_data { target.len } else { 0 } {
        return Err(malformed());
    }
    let target = segment.resolve(target)?;
    // SAFETY: the segment has all of `target`, and `data` is empty or as long.
    unsafe {
        match request.kind {
            Kind::Put => {
                core.counters_mut().count_copy(target.len);
                target.scatter(0, data.as_ptr(), data.len());
            }
            Kind::Get => get(core, caller, segment, target),
            _ => update(core, caller, segment, request, data, target)?,
        }
    }
    Ok(())
}

/// # Safety
/// `target` is memory of `segment`.
unsafe fn get(core: &mut Core, caller: Caller, segment: &Arc<Segment>, target: Span) {
    if target.pattern.is_some() {
        let mut packed = Vec::new();
        // SAFETY: the caller vouches for `target`.
        unsafe { target.append_to(&mut packed) };
        core.counters_mut().count_copy(target.len);
        return caller.answer_owned(core, packed);
    }
    let (header, segment) = (caller.header(Verdict::Done), Arc::clone(segment));
    let (to, header) = (caller.origin, bytes_of(&header));
    let (start, len) = (target.pointer(), target.len);
    // SAFETY: the segment is kept until the bytes have left.
    let request = unsafe {
        match segment.may_conflict {
            true => core.isend_changing(to, ANSWER, header, start, len),
            false => core.isend_active(to, ANSWER, header, start, len),
        }
    };
    core.detach_then(request, move |_, _| drop(segment));
}

/// # Safety
/// `target` is memory of `segment`, and `operand` is empty or as long.
unsafe fn update(
    core: &mut Core,
    caller: Caller,
    segment: &Segment,
    request: &Request,
    operand: &[u8],
    target: Span,
) -> Result<()> {
    let op = Builtin::from_code(request.op).ok_or_else(malformed)?;
    let element = u8::try_from(request.element)
        .ok()
        .and_then(Basic::from_code);
    let is_whole = |element: &Basic| target.len.checked_rem(element.size()) == Some(0);
    let element = element.filter(is_whole).ok_or_else(malformed)?;
    let expected = (request.kind == Kind::CompareAndSwap).then_some(request.expected);
    let change = Change::new(op, element, expected)?;
    let run = |old: Option<&mut [u8]>| {
        let update = Update {
            change,
            operand: (!operand.is_empty()).then(|| Span::of(operand)),
            result: old.map(|old| Span::run(old.as_mut_ptr(), old.len())),
        };
        // SAFETY: the spans are valid and equally long, and the lock is held.
        segment
            .control()
            .while_accumulating(|| unsafe { segment.apply(&update, target) });
    };
    if request.kind == Kind::Accumulate {
        run(None);
        return Ok(());
    }
    core.counters_mut().count_copy(target.len);
    if let Some(old) = [0; SMALL_RESULT].get_mut(..target.len) {
        run(Some(old));
        caller.answer(core, Verdict::Done, old);
    } else {
        let mut old = vec![0; target.len];
        run(Some(&mut old));
        caller.answer_owned(core, old);
    }
    Ok(())
}
