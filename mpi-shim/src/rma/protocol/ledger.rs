//! The origin's side of the protocol: numbers requests, and files their answers.
//!
//! All of it is used under the engine's lock, which orders the relaxed atomics here.

use std::collections::VecDeque;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytemuck::bytes_of;
use rustc_hash::FxHashMap;

use super::{Answer, Kind, REQUEST, Request, Sequence, Verdict, WindowId};
use super::{break_off, decode, header_of, send_owned};
use crate::engine::{self, ActiveMessage, Core, Engine, Handler, Placement, WorldRank};
use crate::raw::Layout;
use crate::rma::locked;
use crate::rma::route::Completion;
use crate::rma::span::{Pattern, Span};
use crate::{Class, Error, Result};

/// The most results that one agent may owe this process, which bounds what queues there.
const MOST_AWAITED: usize = 1024;

/// This process's dealings with each agent.
#[derive(Default)]
pub struct Ledger(Mutex<FxHashMap<WorldRank, Account>>);

#[derive(Default)]
struct Account {
    sent: Sequence,
    /// The last request whose answer is sure to come.
    asked: Sequence,
    answered: Sequence,
    /// Where results go, oldest first.
    awaited: VecDeque<Awaited>,
    /// Lock requests that have been granted, until their threads notice.
    granted: Vec<Sequence>,
    /// The first refusal on each window that has not been reported.
    refusals: FxHashMap<WindowId, String>,
}

/// A [`Span`] that outlives the call which named it.
struct Awaited {
    sequence: Sequence,
    start: usize,
    len: usize,
    pattern: Option<(Layout, usize)>,
}

impl Awaited {
    fn span(&self) -> Span<'_> {
        let pattern = self.pattern.as_ref();
        Span {
            start: self.start,
            len: self.len,
            pattern: pattern.map(|&(ref layout, count)| Pattern { layout, count }),
        }
    }
}

impl Ledger {
    fn with<T>(&self, agent: WorldRank, work: impl FnOnce(&mut Account) -> T) -> T {
        work(locked(&self.0).entry(agent).or_default())
    }
}

/// The handler of answers.
pub struct Answers(pub Arc<Ledger>);

impl Handler for Answers {
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>) {
        let Some(answer) = header_of::<Answer>(core, message) else {
            return;
        };
        let payload = message.payload;
        let awaited = self.0.with(message.source, |account| {
            account.answered = account.answered.max(answer.sequence);
            match answer.verdict {
                Verdict::Done => {}
                Verdict::Granted => account.granted.push(answer.sequence),
                Verdict::Refused => {
                    let reason = String::from_utf8_lossy(payload).into();
                    account.refusals.entry(answer.window).or_insert(reason);
                }
            }
            account
                .awaited
                .pop_front_if(|it| it.sequence == answer.sequence)
        });
        let is_result = answer.verdict == Verdict::Done && !message.placed;
        match awaited.filter(|_| is_result) {
            Some(awaited) if awaited.len == payload.len() => {
                core.counters_mut().count_copy(awaited.len);
                // SAFETY: the sender of the request keeps the span valid until it is answered.
                unsafe { awaited.span().scatter(0, payload.as_ptr(), awaited.len) };
            }
            Some(_) => break_off(core, message.source, "a result of the wrong length"),
            None => {}
        }
    }

    fn place(&mut self, source: WorldRank, header: &[u8], len: usize) -> Option<Placement> {
        let answer = decode(header).filter(|it: &Answer| it.verdict == Verdict::Done)?;
        self.0.with(source, |account| {
            let awaited = account.awaited.front()?;
            let fits = awaited.sequence == answer.sequence && awaited.len == len;
            // SAFETY: the sender of the request keeps the span valid until it is answered.
            let placement = || unsafe { Placement::new(awaited.span().pointer()) };
            (fits && awaited.pattern.is_none()).then(placement)
        })
    }
}

/// What follows a request's header.
pub enum Payload<'a> {
    Copied(&'a [u8]),
    /// A run that stays valid until the request is locally complete.
    Lent(Span<'a>),
    Owned(Vec<u8>),
}

/// The requests from this process about one rank's part of a window.
pub struct Line {
    ledger: Arc<Ledger>,
    agent: WorldRank,
    window: WindowId,
    /// The last request that each kind of [`Completion`] must wait for, or 0.
    outstanding: [AtomicU64; 2],
}

impl Line {
    pub fn new(ledger: &Arc<Ledger>, agent: WorldRank, window: WindowId) -> Self {
        Self {
            ledger: Arc::clone(ledger),
            agent,
            window,
            outstanding: Default::default(),
        }
    }

    pub fn agent(&self) -> WorldRank {
        self.agent
    }

    pub fn window(&self) -> WindowId {
        self.window
    }

    /// Waits until the agent is not far behind, and calls `send`.
    pub fn when_clear<T>(&self, engine: &Engine, send: impl FnOnce(&mut Core) -> T) -> Result<T> {
        let mut send = Some(send);
        Ok(engine.wait_until(|core| {
            let is_clear = !core.is_congested(self.agent)
                && self
                    .ledger
                    .with(self.agent, |it| it.awaited.len() < MOST_AWAITED);
            send.take_if(|_| is_clear).map(|send| send(core))
        })?)
    }

    /// Numbers a message that the caller is about to send to the agent.
    pub fn enter(&self, _: &mut Core, is_answered: bool, result: Option<Span>) -> Sequence {
        let sequence = self.ledger.with(self.agent, |account| {
            account.sent.0 += 1;
            if is_answered {
                account.asked = account.sent;
            }
            account.awaited.extend(result.map(|span| Awaited {
                sequence: account.sent,
                start: span.start,
                len: span.len,
                pattern: span.pattern.map(|it| (it.layout.clone(), it.count)),
            }));
            account.sent
        });
        self.outstanding[Completion::Remote as usize].store(sequence.0, Relaxed);
        sequence
    }

    /// Sends a request, whose answer fills `result`.
    ///
    /// # Safety
    /// `result` and a lent payload stay valid until the request is locally complete.
    pub unsafe fn send(
        &self,
        core: &mut Core,
        request: Request,
        payload: Payload,
        result: Option<Span>,
    ) -> Sequence {
        let is_answered = request.kind.is_answered();
        core.counters_mut().round_trips += u64::from(is_answered);
        let (sequence, window) = (self.enter(core, is_answered, result), self.window);
        let request = Request {
            sequence,
            window,
            ..request
        };
        let (agent, header) = (self.agent, bytes_of(&request));
        let mut borrows = result.is_some();
        match payload {
            Payload::Copied(bytes) => core.send_active(agent, REQUEST, header, bytes),
            Payload::Owned(bytes) => send_owned(core, agent, REQUEST, header, bytes),
            Payload::Lent(run) => {
                // SAFETY: the caller keeps the bytes until an answer shows that they have arrived.
                let sent =
                    unsafe { core.isend_active(agent, REQUEST, header, run.pointer(), run.len) };
                borrows |= sent != engine::Request::COMPLETE;
                core.detach(sent);
            }
        }
        if borrows {
            self.outstanding[Completion::Local as usize].store(sequence.0, Relaxed);
        }
        sequence
    }

    /// Sends a request that borrows nothing.
    pub fn tell(&self, core: &mut Core, kind: Kind, payload: &[u8]) -> Sequence {
        // SAFETY: nothing is lent.
        unsafe { self.send(core, Request::of(kind), Payload::Copied(payload), None) }
    }

    /// The request whose answer will show that all so far are complete, unless they are known to be.
    #[inline]
    pub fn flush(&self, core: &mut Core, completion: Completion) -> Option<Sequence> {
        let last = Sequence(self.outstanding[completion as usize].load(Relaxed));
        (last.0 != 0).then(|| self.ask_about(core, last))
    }

    fn ask_about(&self, core: &mut Core, last: Sequence) -> Sequence {
        let is_covered = |account: &mut Account| account.asked.max(account.answered) >= last;
        match self.ledger.with(self.agent, is_covered) {
            true => last,
            false => self.tell(core, Kind::Ping, &[]),
        }
    }

    /// Once `sequence` has been answered: whether the agent has accepted every request.
    pub fn outcome(&self, _: &mut Core, sequence: Sequence) -> Option<Result<()>> {
        let refusal = self.ledger.with(self.agent, |account| {
            (account.answered >= sequence).then(|| account.refusals.remove(&self.window))
        })?;
        for last in self
            .outstanding
            .iter()
            .filter(|last| last.load(Relaxed) <= sequence.0)
        {
            last.store(0, Relaxed);
        }
        // Origins check everything else, and only a dynamic window's range is left to its target.
        Some(refusal.map_or(Ok(()), |reason| Err(Error::new(Class::RmaRange, reason))))
    }

    /// Waits until all requests so far are complete.
    pub fn settle(&self, engine: &Engine, completion: Completion) -> Result<()> {
        let Some(sequence) = self.flush(&mut engine.lock(), completion) else {
            return Ok(());
        };
        engine.wait_until(|core| self.outcome(core, sequence))?
    }

    /// Asks for the window's lock, and waits for it.
    pub fn acquire(&self, engine: &Engine, kind: Kind) -> Result<()> {
        let sequence = self.when_clear(engine, |core| {
            core.counters_mut().round_trips += 1;
            self.tell(core, kind, &[])
        })?;
        engine.wait_until(|core| {
            let is_decided = self.ledger.with(self.agent, |account| {
                let granted = account.granted.extract_if(.., |it| *it == sequence).count() > 0;
                granted || account.refusals.contains_key(&self.window)
            });
            is_decided.then(|| self.outcome(core, sequence))?
        })?
    }
}
