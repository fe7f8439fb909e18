//! The `message` mapping: each operation is an active message, which the target's CPU runs.

use bytemuck::bytes_of_mut;

use super::{Completion, Mark, Route};
use crate::Result;
use crate::engine::{Core, Engine, RemoteAddress};
use crate::rma::protocol::{Kind, Line, Payload, Request};
use crate::rma::span::Span;
use crate::rma::update::Update;
use crate::rma::{Hints, Lock};

pub struct Message(pub Line);

impl Message {
    /// Asks how WRITE and READ reach the run `target` of a dynamic window, if they can.
    pub fn locate(&self, engine: &Engine, target: Span) -> Result<Option<RemoteAddress>> {
        let mut address = RemoteAddress::default();
        let result = bytes_of_mut(&mut address);
        let result = Some(Span::run(result.as_mut_ptr(), result.len()));
        // SAFETY: `address` outlives the wait for the answer.
        self.0.when_clear(engine, |core| unsafe {
            self.0.send(
                core,
                request(Kind::Locate, target),
                Payload::Copied(&[]),
                result,
            )
        })?;
        self.0.settle(engine, Completion::Local)?;
        Ok((address != RemoteAddress::default()).then_some(address))
    }

    /// # Safety
    /// As for the transfers of a [`Route`].
    unsafe fn send(
        &self,
        engine: &Engine,
        request: Request,
        target: Span,
        data: Option<Span>,
        result: Option<Span>,
    ) -> Result<()> {
        let mut packed_bytes = 0;
        let payload = match (target.pattern, data) {
            (None, None) => Payload::Copied(&[]),
            (None, Some(data)) if data.pattern.is_none() => Payload::Lent(data),
            _ => {
                let mut payload = Vec::new();
                if let Some(pattern) = target.pattern {
                    pattern.layout.encode(&mut payload);
                }
                if let Some(data) = data {
                    // SAFETY: the caller vouches for the data.
                    unsafe { data.append_to(&mut payload) };
                    packed_bytes = data.len;
                }
                Payload::Owned(payload)
            }
        };
        self.0.when_clear(engine, |core| {
            let counters = core.counters_mut();
            counters.count_copy(packed_bytes);
            match self.0.agent() == self.0.window().owner {
                true => counters.rma_message += 1,
                false => counters.rma_server += 1,
            }
            // SAFETY: the caller vouches for the data and the result.
            unsafe { self.0.send(core, request, payload, result) };
        })
    }
}

fn request(kind: Kind, target: Span) -> Request {
    Request {
        start: target.start as u64,
        len: target.len as u64,
        // A count came as an `int`, and a pattern of no items is never sent.
        count: target.pattern.map_or(0, |pattern| pattern.count as u32),
        ..Request::of(kind)
    }
}

impl Route for Message {
    unsafe fn put(&self, engine: &Engine, origin: Span, target: Span) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            self.send(
                engine,
                request(Kind::Put, target),
                target,
                Some(origin),
                None,
            )
        }
    }

    unsafe fn get(&self, engine: &Engine, origin: Span, target: Span) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe {
            self.send(
                engine,
                request(Kind::Get, target),
                target,
                None,
                Some(origin),
            )
        }
    }

    unsafe fn update(
        &self,
        engine: &Engine,
        update: &Update,
        target: Span,
        _: Hints,
    ) -> Result<()> {
        let change = update.change;
        let kind = match (change.expected, update.result) {
            (Some(_), _) => Kind::CompareAndSwap,
            (None, Some(_)) => Kind::GetAccumulate,
            (None, None) => Kind::Accumulate,
        };
        let request = Request {
            op: change.op as u8,
            element: change.element as u16,
            expected: change.expected.unwrap_or_default(),
            ..request(kind, target)
        };
        // SAFETY: the contract is the same.
        unsafe { self.send(engine, request, target, update.operand, update.result) }
    }

    fn lock(&self, engine: &Engine, lock: Lock) -> Result<()> {
        let kind = match lock {
            Lock::Shared => Kind::LockShared,
            Lock::Exclusive => Kind::LockExclusive,
        };
        self.0.acquire(engine, kind)
    }

    fn unlock(&self, engine: &Engine, _: Lock) {
        self.0.tell(&mut engine.lock(), Kind::Unlock, &[]);
    }

    #[inline]
    fn flush(&self, core: &mut Core, completion: Completion) -> Mark {
        Mark {
            device: None,
            message: self.0.flush(core, completion),
        }
    }

    #[inline]
    fn outcome(&self, core: &mut Core, mark: Mark) -> Option<Result<()>> {
        match mark.message {
            Some(sequence) => self.0.outcome(core, sequence),
            None => Some(Ok(())),
        }
    }
}
