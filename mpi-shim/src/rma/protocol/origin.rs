//! The origin's side of the protocol: numbers requests, and takes in their replies.
//!
//! All of it is used under the engine's lock, which orders the relaxed atomics here.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex};

use bytemuck::bytes_of;
use rustc_hash::FxHashMap;

use super::header::{
    Opcode, Outcome, PartId, REPLY, REQUEST, ReplyHeader, RequestHeader, Sequence,
};
use super::header::{decode, header_of, protocol_error};
use crate::base::{Lent, LentMut, locked};
use crate::engine::{self, ActiveMessage, Core, Engine, Handler, WorldRank};
use crate::error::{Class, Error, Result};
use crate::rma::span::ResultBuffer;

/// The most bytes of results that one target may have to hold for this process.
const MOST_OWED: usize = 256 << 10;
/// What a result costs the target beside any copy of its bytes.
const REPLY_COST: usize = 256;

/// How far operations must have come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Completion {
    /// Their buffers are free again, and their results have come.
    Local,
    /// They have taken effect at the target too.
    Remote,
}

/// This process's requests, by the process that runs them. A clone is the same table.
#[derive(Clone, Default)]
pub struct Outstanding(Arc<Mutex<FxHashMap<WorldRank, Stream>>>);

/// The requests to one process.
#[derive(Default)]
struct Stream {
    sent: Sequence,
    /// The last request whose reply is sure to come.
    asked: Sequence,
    acknowledged: Sequence,
    /// Where results go, oldest first, each with its share of `owed`.
    results: VecDeque<(Sequence, ResultBuffer, usize)>,
    owed: usize,
    /// Lock requests that have been granted, until their threads notice.
    granted: Vec<Sequence>,
    /// The first refusal on each part that has not been reported.
    refusals: FxHashMap<PartId, String>,
}

impl Outstanding {
    fn with<T>(&self, peer: WorldRank, work: impl FnOnce(&mut Stream) -> T) -> T {
        work(locked(&self.0).entry(peer).or_default())
    }
}

impl Handler for Outstanding {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        let Some(reply) = header_of::<ReplyHeader>(core, message) else {
            return;
        };
        let payload = message.payload;
        let buffer = self.with(message.source, |stream| {
            stream.acknowledged = stream.acknowledged.max(reply.sequence);
            match reply.outcome {
                Outcome::Done => {}
                Outcome::Granted => stream.granted.push(reply.sequence),
                Outcome::Refused => {
                    let reason = String::from_utf8_lossy(payload).into();
                    stream.refusals.entry(reply.part).or_insert(reason);
                }
            }
            let (_, buffer, cost) = stream.results.pop_front_if(|it| it.0 == reply.sequence)?;
            stream.owed -= cost;
            Some(buffer)
        });
        match buffer.filter(|_| reply.outcome == Outcome::Done && !message.placed) {
            Some(buffer) if buffer.len() == payload.len() => {
                core.counters_mut().count_copy(payload.len());
                buffer.store(payload);
            }
            Some(_) => protocol_error(core, message.source, "a result of the wrong length"),
            None => {}
        }
    }

    fn place(&mut self, source: WorldRank, header: &[u8], len: usize) -> Option<LentMut<'static>> {
        let reply = decode(header).filter(|it: &ReplyHeader| it.outcome == Outcome::Done)?;
        self.with(source, |stream| {
            let (sequence, buffer, _) = stream.results.front()?;
            buffer
                .as_run()
                .filter(|run| *sequence == reply.sequence && run.len() == len)
        })
    }
}

/// What follows a request's header.
pub enum Payload<'a> {
    Copied(&'a [u8]),
    /// In use until the request is locally complete.
    Lent(Lent<'static>),
}

/// Whether the program flushes after each put or accumulate. Then each asks for its own reply, which
/// saves the flush's message.
#[derive(Default)]
struct FlushHabit {
    /// The puts and accumulates since the last flush.
    writes: AtomicU64,
    had_one: AtomicBool,
}

impl FlushHabit {
    /// Counts a put or an accumulate, and says whether a flush is likely to follow it.
    fn note_write(&self) -> bool {
        let earlier = self.writes.load(Relaxed);
        self.writes.store(earlier + 1, Relaxed);
        earlier == 0 && self.had_one.load(Relaxed)
    }

    fn note_flush(&self) {
        let writes = self.writes.load(Relaxed);
        if writes > 0 {
            self.had_one.store(writes == 1, Relaxed);
            self.writes.store(0, Relaxed);
        }
    }
}

/// The requests from this process about one rank's part of a window.
pub struct Session {
    outstanding: Outstanding,
    /// Who runs them: the part's owner, or its server.
    pub peer: WorldRank,
    pub part: PartId,
    /// The last request that each kind of [`Completion`] must wait for, or 0.
    incomplete: [AtomicU64; 2],
    habit: FlushHabit,
}

impl Session {
    pub fn new(outstanding: &Outstanding, peer: WorldRank, part: PartId) -> Self {
        Self {
            outstanding: outstanding.clone(),
            peer,
            part,
            incomplete: Default::default(),
            habit: FlushHabit::default(),
        }
    }

    /// Waits until the peer is not far behind, and calls `send`.
    pub fn when_clear<T>(&self, engine: &Engine, send: impl FnOnce(&mut Core) -> T) -> Result<T> {
        let mut send = Some(send);
        Ok(engine.wait_until(|core| {
            let is_clear = !core.is_congested(self.peer)
                && self.outstanding.with(self.peer, |it| it.owed < MOST_OWED);
            send.take_if(|_| is_clear).map(|send| send(core))
        })?)
    }

    /// Numbers a message that the caller is about to send to the peer.
    pub fn next_sequence(&self, _: &mut Core) -> Sequence {
        let sequence = self.outstanding.with(self.peer, |stream| {
            stream.sent.0 += 1;
            stream.sent
        });
        self.incomplete[Completion::Remote as usize].store(sequence.0, Relaxed);
        sequence
    }

    /// Sends a request, whose reply fills `result`.
    pub fn send(
        &self,
        core: &mut Core,
        request: RequestHeader,
        payload: Payload,
        result: Option<ResultBuffer>,
    ) -> Sequence {
        let (sequence, part) = (self.next_sequence(core), self.part);
        let mut borrows = result.is_some();
        let is_flushed =
            matches!(request.opcode, Opcode::Put | Opcode::Accumulate) && self.habit.note_write();
        if request.opcode.has_reply() || is_flushed {
            core.counters_mut().round_trips += 1;
            // A run is sent from where it lies.
            let is_copied = request.opcode != Opcode::Get || request.count != 0;
            self.outstanding.with(self.peer, |stream| {
                stream.asked = sequence;
                if let Some(buffer) = result {
                    let cost = REPLY_COST + if is_copied { buffer.len() } else { 0 };
                    stream.owed += cost;
                    stream.results.push_back((sequence, buffer, cost));
                }
            });
        }
        let request = RequestHeader {
            sequence,
            part,
            is_flushed,
            ..request
        };
        let (peer, header) = (self.peer, bytes_of(&request));
        match payload {
            Payload::Copied(bytes) => core.send_active(peer, REQUEST, header, bytes),
            Payload::Lent(run) => {
                let sent = core.isend_active(peer, REQUEST, header, run);
                borrows |= sent != engine::RequestId::COMPLETE;
                core.detach(sent);
            }
        }
        if borrows {
            self.incomplete[Completion::Local as usize].store(sequence.0, Relaxed);
        }
        sequence
    }

    /// Sends a request that borrows nothing.
    pub fn send_control(&self, core: &mut Core, opcode: Opcode, payload: &[u8]) -> Sequence {
        self.send(
            core,
            RequestHeader::of(opcode),
            Payload::Copied(payload),
            None,
        )
    }

    /// The request whose reply will show that all so far are complete, unless they are known to be.
    #[inline]
    pub fn flush(&self, core: &mut Core, completion: Completion) -> Option<Sequence> {
        let last = Sequence(self.incomplete[completion as usize].load(Relaxed));
        (last.0 != 0).then(|| self.ask_about(core, last))
    }

    fn ask_about(&self, core: &mut Core, last: Sequence) -> Sequence {
        self.habit.note_flush();
        let is_covered = |stream: &mut Stream| stream.asked.max(stream.acknowledged) >= last;
        match self.outstanding.with(self.peer, is_covered) {
            true => last,
            false => self.send_control(core, Opcode::Flush, &[]),
        }
    }

    /// Once `sequence` has been acknowledged: whether the peer has accepted every request.
    pub fn outcome(&self, core: &mut Core, sequence: Sequence) -> Option<Result<()>> {
        let refusal = self.outstanding.with(self.peer, |stream| {
            (stream.acknowledged >= sequence).then(|| stream.refusals.remove(&self.part))
        })?;
        core.recorder().needs(record::Key::Active {
            from: self.peer.0,
            handler: REPLY.0,
        });
        for last in &self.incomplete {
            if last.load(Relaxed) <= sequence.0 {
                last.store(0, Relaxed);
            }
        }
        // Origins check everything else, and only a dynamic window's range is left to its target.
        Some(refusal.map_or(Ok(()), |reason| Err(Error::new(Class::RmaRange, reason))))
    }

    /// Waits until all requests so far are complete.
    pub fn complete(&self, engine: &Engine, completion: Completion) -> Result<()> {
        let Some(sequence) = self.flush(&mut engine.lock(), completion) else {
            return Ok(());
        };
        engine.wait_until(|core| self.outcome(core, sequence))?
    }

    /// Asks for the part's lock, and waits for it.
    pub fn lock(&self, engine: &Engine, opcode: Opcode) -> Result<()> {
        let sequence = self.when_clear(engine, |core| {
            core.counters_mut().round_trips += 1;
            self.send_control(core, opcode, &[])
        })?;
        engine.wait_until(|core| {
            let is_decided = self.outstanding.with(self.peer, |stream| {
                let granted = stream.granted.extract_if(.., |it| *it == sequence).count() > 0;
                granted || stream.refusals.contains_key(&self.part)
            });
            is_decided.then(|| self.outcome(core, sequence))?
        })?
    }
}
