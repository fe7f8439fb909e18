//! The `message` scheme: each operation is an active message, which the target's CPU runs.
//!
//! A contiguous put or get of any length lands in place. Whatever the target would have to buffer
//! goes in pieces, so its memory does not grow with the size of the operation.

use bytemuck::bytes_of_mut;

use crate::base::LentMut;
use crate::engine::{Engine, RemoteAddress};
use crate::error::Result;
use crate::rma::accumulate::Accumulate;
use crate::rma::lock::Lock;
use crate::rma::protocol::header::{Opcode, RequestHeader};
use crate::rma::protocol::origin::{Completion, Payload, Session};
use crate::rma::shape::Shape;
use crate::rma::span::{ResultBuffer, Span, SpanMut, Transfer};

const LARGEST_PIECE: usize = 64 << 10;

/// The bytes of data in a piece. It is sent eagerly, with room for a simple layout, unless the eager
/// limit is so low that rendezvous pay.
fn piece_len(engine: &Engine) -> usize {
    match engine.mapping().eager_limit {
        ..4096 => LARGEST_PIECE,
        limit => LARGEST_PIECE.min(limit - 512),
    }
}

pub struct Message(pub Session);

impl Message {
    pub fn transfer(&self, engine: &Engine, transfer: Transfer, target: Shape) -> Result<()> {
        let limit = match transfer.origin().pattern.or(target.pattern) {
            Some(_) => piece_len(engine),
            None => usize::MAX,
        };
        let (opcode, data, result) = match transfer {
            Transfer::Put(origin) => (Opcode::Put, Some(origin), None),
            Transfer::Get(origin) => (Opcode::Get, None, Some(origin)),
        };
        self.send(
            engine,
            RequestHeader::of(opcode),
            target,
            limit,
            data,
            result,
        )
    }

    pub fn accumulate(
        &self,
        engine: &Engine,
        Accumulate {
            each,
            operand,
            result,
        }: Accumulate<'static, '_>,
        target: Shape,
    ) -> Result<()> {
        let opcode = match (each.expected, result) {
            (Some(_), _) => Opcode::CompareAndSwap,
            (None, Some(_)) => Opcode::GetAccumulate,
            (None, None) => Opcode::Accumulate,
        };
        let request = RequestHeader {
            op: each.op as u8,
            element: each.element as u8,
            expected: each.expected.unwrap_or_default(),
            ..RequestHeader::of(opcode)
        };
        let limit = piece_len(engine) / each.element.size() * each.element.size();
        self.send(engine, request, target, limit, operand, result)
    }

    /// Sends `request` for each piece of `target`, of at most `limit` bytes.
    fn send(
        &self,
        engine: &Engine,
        request: RequestHeader,
        target: Shape,
        limit: usize,
        data: Option<Span<'static, '_>>,
        result: Option<SpanMut<'static, '_>>,
    ) -> Result<()> {
        let mut packed = Vec::new();
        target.try_for_pieces(limit, |first, piece| {
            let (part, mut copied) = (first..first + piece.len, 0);
            let payload = match data.and_then(Span::as_run) {
                Some(run) if piece.pattern.is_none() => {
                    Payload::Lent(run.first(part.end).skip(first))
                }
                _ => {
                    packed.clear();
                    piece.pattern.inspect(|it| it.layout.encode(&mut packed));
                    if let Some(data) = data {
                        data.append_to(part.clone(), &mut packed);
                        copied = piece.len;
                    }
                    Payload::Copied(&packed)
                }
            };
            let result = result.map(|result| ResultBuffer::new(result, part));
            self.0.when_clear(engine, |core| {
                let counters = core.counters_mut();
                counters.count_copy(copied);
                *match self.0.peer == self.0.part.owner {
                    true => &mut counters.rma_message,
                    false => &mut counters.rma_server,
                } += u64::from(first == 0);
                self.0.send(core, aimed(request, piece), payload, result);
            })
        })
    }

    /// Asks how WRITE and READ reach the run `target` of a dynamic window, if they can.
    pub fn locate(&self, engine: &Engine, target: Shape) -> Result<Option<RemoteAddress>> {
        let mut address = RemoteAddress::default();
        // SAFETY: `address` outlives the wait for the reply.
        let room = unsafe { LentMut::from(bytes_of_mut(&mut address)).extend() };
        let result = Some(ResultBuffer::new(room.into(), 0..room.len()));
        let request = aimed(RequestHeader::of(Opcode::Locate), target);
        self.0.when_clear(engine, |core| {
            self.0.send(core, request, Payload::Copied(&[]), result)
        })?;
        self.0.complete(engine, Completion::Local)?;
        Ok((address != RemoteAddress::default()).then_some(address))
    }

    pub fn lock(&self, engine: &Engine, lock: Lock) -> Result<()> {
        let opcode = match lock {
            Lock::Shared => Opcode::LockShared,
            Lock::Exclusive => Opcode::LockExclusive,
        };
        self.0.lock(engine, opcode)
    }

    pub fn unlock(&self, engine: &Engine) {
        self.0.send_control(&mut engine.lock(), Opcode::Unlock, &[]);
    }
}

fn aimed(request: RequestHeader, target: Shape) -> RequestHeader {
    RequestHeader {
        start: target.start as u64,
        len: target.len as u64,
        // A piece has few items, and a pattern of none is never sent.
        count: target.pattern.map_or(0, |pattern| pattern.count as u32),
        ..request
    }
}
