//! The calls of a rank that never wait, and the round of progress that runs handlers and tasks.

use std::cell::Cell;

use record::{Key, Recorder};
use slab::Slab;

use super::active::{ActiveMessage, HandlerId, Stage};
use super::messages::{Messages, Next};
use super::requests::{After, Unmatched};
use super::tagged::Matched;
use crate::base::{
    Activity, Counters, Envelope, Failure, Lent, LentMut, Outcome, RequestId, Result, SendMode,
    WorldRank,
};
use crate::mapping::{Packet, Payload, Transport};
use crate::path::{LinkId, Locality, OneSided, RemoteAddress, Ticket, Verb};

/// Where packets land without the device's help, a waiter polls it only once in this many rounds,
const ROUNDS_PER_POLL: u32 = 64;
/// and looks at memory this often in each of the others.
const LOOKS: usize = 8;
/// A rank that is never idle runs its timers once in this many rounds.
const ROUNDS_PER_CLOCK: u32 = 4096;
/// A sender that never pauses is left after this many packets, so that a round ends.
const PACKETS_PER_ROUND: usize = 1 << 14;
/// This many messages or operations waiting for one peer make it congested, and so do copies of this
/// many bytes.
const CONGESTED: (usize, usize) = (256, 4 << 20);

/// Runs active messages, one at a time and in the order in which each peer sent them.
pub trait Handler: Send {
    /// Runs a message. It may send, and must not wait.
    fn handle(&mut self, core: &mut Core, message: ActiveMessage<'_>);

    /// Where the `len` bytes of a large payload should land, to save a copy. It is asked only for
    /// payloads that travel by rendezvous, once the peer's earlier messages have been handled. The
    /// memory is lent until the message has been handled too.
    fn place(
        &mut self,
        _source: WorldRank,
        _header: &[u8],
        _len: usize,
    ) -> Option<LentMut<'static>> {
        None
    }

    /// Called now and then while a thread waits or tests, once nothing has happened for about a second.
    fn on_stall(&mut self, _core: &mut Core) {}
}

/// Work that advances during anyone's progress, such as a collective's schedule.
pub trait Task: Send {
    /// Does what can be done without waiting, and says whether the task has finished. It is called
    /// when spawned, and then after each round of progress in which anything happened.
    fn advance(&mut self, core: &mut Core) -> bool;

    /// Whether the progress thread may advance it. Say no if it calls the application's code.
    fn runs_in_background(&self) -> bool {
        true
    }
}

type Callback = Box<dyn FnOnce(&mut Core, Outcome) + Send>;

/// Who makes a round of progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// A thread that will make the next one at once.
    Spinning,
    /// A thread of the application that needs everything looked at.
    Full,
    /// The progress thread.
    Background,
}

thread_local! {
    /// The core for which this thread is running code of the layers above.
    static CALLER: Cell<*const Core> = const { Cell::new(std::ptr::null()) };
}

/// A rank's state. Memory that it is lent is its own until the operation completes, or until it has
/// [stopped](Self::fail). It stops if a panic unwinds through any of its calls.
pub struct Core {
    messages: Messages,
    handlers: Vec<Option<Box<dyn Handler>>>,
    callbacks: Slab<Callback>,
    tasks: Vec<(Box<dyn Task>, RequestId)>,
    /// The events that tasks last saw: all of them, and those that run in the background.
    seen_by_tasks: [u64; 2],
    rounds: u32,
}

impl Core {
    pub(crate) fn new(transport: Transport) -> Self {
        Self {
            messages: Messages::new(transport),
            handlers: (0..=u8::MAX).map(|_| None).collect(),
            callbacks: Slab::new(),
            tasks: Vec::new(),
            seen_by_tasks: [0; 2],
            rounds: 0,
        }
    }

    /// This rank.
    #[inline]
    pub fn rank(&self) -> WorldRank {
        self.messages.transport.rank()
    }

    /// The counters, for the layers above to add to.
    #[inline]
    pub fn counters_mut(&mut self) -> &mut Counters {
        &mut self.activity().counters
    }

    /// What records this rank, if anything does.
    #[inline(always)]
    pub fn recorder(&self) -> Recorder {
        self.messages.transport.outbox.recorder()
    }

    /// Starts a send.
    #[inline(always)]
    pub fn isend(&mut self, to: Envelope, data: Lent<'static>, mode: SendMode) -> RequestId {
        self.with_messages(
            #[inline(always)]
            |it| it.tagged.send(&mut it.transport, to, data, mode),
        )
    }

    /// Starts a receive.
    #[inline(always)]
    pub fn irecv(&mut self, from: Envelope, buffer: LentMut<'static>) -> RequestId {
        self.with_messages(
            #[inline(always)]
            |it| it.tagged.receive(&mut it.transport, from, buffer),
        )
    }

    /// The first message that a receive would match now.
    pub fn probe(&mut self, from: Envelope) -> Option<Outcome> {
        self.messages.tagged.probe(from)
    }

    /// As `probe`, and takes the message out of the queue.
    pub fn probe_matched(&mut self, from: Envelope) -> Option<(Matched, Outcome)> {
        self.messages.tagged.probe_matched(from)
    }

    /// Starts to receive a message that `probe_matched` took.
    pub fn irecv_matched(&mut self, message: Matched, buffer: LentMut<'static>) -> RequestId {
        self.with_messages(|it| {
            it.tagged
                .receive_matched(&mut it.transport, message, buffer)
        })
    }

    /// Cancels a request if it has not matched. Either way it must still complete.
    pub fn cancel(&mut self, request: RequestId) {
        self.with_messages(|it| it.tagged.cancel(&mut it.transport, request));
    }

    /// The requests that could still be cancelled.
    pub fn unmatched(&self) -> Vec<Unmatched> {
        self.messages.tagged.unmatched(&self.messages.transport)
    }

    /// A complete request's outcome; the request stays.
    #[inline]
    pub fn peek(&self, request: RequestId) -> Option<Outcome> {
        self.messages.tagged.requests.peek(request)
    }

    /// A complete request's outcome; the request is then gone.
    #[inline(always)]
    pub fn take(&mut self, request: RequestId) -> Option<Outcome> {
        let outcome = self.messages.tagged.requests.take(request)?;
        self.recorder().takes(request.0);
        Some(outcome)
    }

    /// Lets a request finish by itself.
    pub fn detach(&mut self, request: RequestId) {
        if self.messages.tagged.requests.take(request).is_none() {
            self.messages.tagged.requests.slot(request).after = After::Forget;
        }
    }

    /// As `detach`, and calls `then` once it is complete: at once if it is already, else during
    /// anyone's progress.
    pub fn detach_then(
        &mut self,
        request: RequestId,
        then: impl FnOnce(&mut Core, Outcome) + Send + 'static,
    ) {
        match self.messages.tagged.requests.take(request) {
            Some(outcome) => then(self, outcome),
            None => {
                let number = self.callbacks.insert(Box::new(then)) as u32;
                self.messages.tagged.requests.slot(request).after = After::Call(number);
            }
        }
    }

    /// Starts a task. The request completes once the task has finished and been dropped.
    pub fn spawn(&mut self, mut task: Box<dyn Task>) -> RequestId {
        let recorder = self.recorder();
        let step = recorder.resuming(recorder.mark());
        if self.call_up(|core| task.advance(core)) {
            let end = recorder.mark();
            drop(step);
            recorder.needs_mark(end);
            return RequestId::COMPLETE;
        }
        let request = self.messages.tagged.requests.start();
        recorder.makes(Key::Request(request.0));
        self.tasks.push((task, request));
        self.activity().may_need_waking = true;
        request
    }

    /// Installs a handler. A message that came before its handler waits for it, and holds up that
    /// peer's later active messages.
    pub fn set_handler(&mut self, id: HandlerId, handler: Box<dyn Handler>) {
        self.handlers[usize::from(id.0)] = Some(handler);
        self.messages.active.retry(&mut self.messages.transport);
    }

    /// Sends an active message, to this rank too, copying whatever cannot leave at once.
    ///
    /// # Panics
    /// If the header is longer than [`MAX_HEADER`](super::MAX_HEADER).
    pub fn send_active<'a>(
        &mut self,
        to: WorldRank,
        id: HandlerId,
        header: &[u8],
        payload: impl Into<Lent<'a>>,
    ) {
        let payload = payload.into();
        let copy = |transport: &mut Transport| transport.outbox.hold(to, &[], payload);
        self.with_messages(|it| {
            it.active
                .send(&mut it.transport, (to, id, header), payload, copy)
        });
    }

    /// As `send_active`, but a large payload is not copied.
    pub fn isend_active(
        &mut self,
        to: WorldRank,
        id: HandlerId,
        header: &[u8],
        payload: Lent<'static>,
    ) -> RequestId {
        let mut request = RequestId::COMPLETE;
        self.with_messages(|it| {
            it.active
                .send(&mut it.transport, (to, id, header), payload, |_| {
                    request = it.tagged.requests.start();
                    Payload::lent(payload, request)
                });
        });
        request
    }

    /// The link to `peer` on the device of a path, for operations that must all meet in one device.
    pub fn link_through(&mut self, peer: WorldRank, path: Locality) -> LinkId {
        self.transport().paths().link_through(peer, path)
    }

    /// Starts an RDMA operation of any length on a peer's memory, or on this rank's, whose device
    /// checks the key. The ticket is done when the operation's memory here is free again.
    #[inline(always)]
    pub fn start(&mut self, link: impl Into<LinkId>, verb: Verb, remote: RemoteAddress) -> Ticket {
        self.counters_mut().count_payload(verb.len());
        self.with_messages(
            #[inline(always)]
            |it| OneSided::on(it.transport.paths(), link).start(verb, remote),
        )
    }

    /// Maps `len` bytes of a peer's allocated memory, if the path is direct and the link is connected
    /// and idle. The device checks the key now, and never again.
    pub fn map(
        &mut self,
        link: LinkId,
        remote: RemoteAddress,
        len: usize,
    ) -> Option<verbs::raw::Mapped> {
        self.with_messages(|it| OneSided::on(it.transport.paths(), link).map(remote, len))
    }

    /// A ticket that is done when all RDMA operations so far on `link` are complete here.
    #[inline]
    pub fn flush_local(&mut self, link: impl Into<LinkId>) -> Ticket {
        self.with_messages(|it| OneSided::on(it.transport.paths(), link).flush_local())
    }

    /// A ticket that is done when they are complete in the peer's memory too.
    #[inline]
    pub fn flush(&mut self, link: impl Into<LinkId>) -> Ticket {
        self.with_messages(|it| OneSided::on(it.transport.paths(), link).flush())
    }

    /// Whether a ticket is done.
    #[inline]
    pub fn is_done(&self, ticket: Ticket) -> bool {
        self.messages
            .transport
            .outbox
            .channel
            .paths
            .vouches_for(ticket)
    }

    /// Whether so much is queued on `link` that a caller who can wait should, before sending more.
    #[inline]
    pub fn is_congested(&self, link: impl Into<LinkId>) -> bool {
        let (link, outbox) = (link.into(), &self.messages.transport.outbox);
        let (messages, bytes) = match outbox.channel.paths.carried_by(link) {
            Some(peer) if peer == self.rank() => (self.messages.active.waiting(peer), 0),
            Some(peer) => outbox.backlog(peer),
            None => (0, 0),
        };
        messages + outbox.channel.paths.waiting(link) >= CONGESTED.0 || bytes >= CONGESTED.1
    }

    /// Stops the rank and lets go of every buffer. Every wait from now on gives the first failure.
    /// If a device will not stop, the process aborts.
    #[cold]
    pub fn fail(&mut self, failure: Failure) {
        self.activity().fail(failure);
        self.messages.stop();
    }

    /// Fails if the rank has, and then it has stopped too.
    #[inline]
    pub(crate) fn check(&mut self) -> Result<()> {
        let Some(failure) = self.activity().failure.clone() else {
            return Ok(());
        };
        self.messages.stop();
        Err(failure)
    }

    #[inline(always)]
    pub(crate) fn transport(&mut self) -> &mut Transport {
        &mut self.messages.transport
    }

    #[inline(always)]
    pub(crate) fn activity(&mut self) -> &mut Activity {
        self.messages.transport.activity()
    }

    /// Rounds of progress so far. The count wraps.
    pub(crate) fn rounds(&self) -> u32 {
        self.rounds
    }

    /// Whether this thread is inside a handler, task or callback of the core at this address.
    pub(crate) fn is_calling(core: *const Self) -> bool {
        CALLER.get() == core
    }

    /// Whether anything would stall if the application called no more.
    pub(crate) fn has_background_work(&self) -> bool {
        let transport = &self.messages.transport;
        transport.needs_polling()
            || self.messages.is_reassembling()
            || !self.messages.tagged.requests.due.is_empty()
            || self.tasks.iter().any(|(task, _)| task.runs_in_background())
            || (!self.callbacks.is_empty() && transport.outbox.channel.paths.is_awaiting())
    }

    /// Does what can be done without waiting. The caller stops the rank if this unwinds.
    #[inline(never)]
    pub(crate) fn progress(&mut self, round: Round) {
        if self.activity().has_failed() {
            return;
        }
        self.rounds = self.rounds.wrapping_add(1);
        let transport = &mut self.messages.transport;
        let is_thorough = round != Round::Spinning
            || self.rounds.is_multiple_of(ROUNDS_PER_POLL)
            || !transport.transfers.is_empty();
        let (mut looks, mut may_stop_early) = (LOOKS, true);
        if transport.paths().poll(is_thorough) || transport.has_follow_up() {
            if self.rounds.is_multiple_of(ROUNDS_PER_CLOCK) {
                transport.run_timers(std::time::Instant::now());
            }
            // A look beyond the last packet that anyone waits for costs a cache miss. But a
            // completion may be a nudge, which stands for every packet before it.
            (looks, may_stop_early) = (
                0,
                round == Round::Spinning && !transport.paths().completions.has_arrivals(),
            );
        }
        for _ in 0..PACKETS_PER_ROUND {
            let Some(packet) = self.transport().channel().next(std::mem::take(&mut looks)) else {
                break;
            };
            let _step = self.recorder().handling(packet.source.0);
            match self.messages.handle(&packet) {
                Next::Nothing => {}
                Next::RunInPlace => self.run_in_place(&{ packet }),
                Next::RunWaiting => _ = self.run_waiting(packet.source),
            }
            self.transport().channel().release(&packet);
            let is_awaited = self.messages.tagged.receives > 0 || self.messages.is_reassembling();
            if (may_stop_early && !is_awaited) || self.activity().has_failed() {
                break;
            }
        }
        let followers = self.tasks.len() | self.messages.tagged.requests.due.len();
        if followers != 0 || self.messages.transport.has_follow_up() {
            self.follow_up(round);
        }
    }

    /// The part of a round that needs nothing from the devices.
    #[inline(never)]
    pub(crate) fn follow_up(&mut self, round: Round) {
        self.transport().finish_transfers();
        let mut index = 0;
        while let Some(link) = self.transport().paths().pending.get(index)
            && !self.activity().has_failed()
        {
            let peer = self.transport().paths().carried_by(link);
            let has_run_all = peer.is_none_or(|peer| self.run_waiting(peer));
            match self.transport().resume(link) && has_run_all {
                true => self.transport().paths().pending.remove(index),
                false => index += 1,
            }
        }
        self.messages.tagged.collect(&mut self.messages.transport);
        while !self.activity().has_failed()
            && let Some((after, outcome)) = self.messages.tagged.requests.due.pop_front()
        {
            match after {
                After::Call(number) => {
                    let callback = self.callbacks.remove(number as usize);
                    self.call_up(|core| callback(core, outcome));
                }
                After::RunActive(peer) => self
                    .messages
                    .active
                    .on_fetched(&mut self.messages.transport, peer),
                After::Keep | After::Forget => {}
            }
            self.activity().events += 1;
        }
        if !self.tasks.is_empty() && !self.activity().has_failed() {
            self.run_tasks(round == Round::Background || crate::base::os::is_helper());
        }
    }

    /// Tells the handlers that nothing has happened for a long time.
    pub(crate) fn report_stall(&mut self) {
        for id in (0..=u8::MAX).map(HandlerId) {
            self.with_handler(id, |handler, core| handler.on_stall(core));
        }
    }

    /// Runs an active message that came in one packet, or keeps it if it must wait.
    #[inline(never)]
    fn run_in_place(&mut self, packet: &Packet) {
        let (source, id) = (packet.source, HandlerId(packet.header.handler));
        self.recorder().handles_active(source.0, id.0);
        // SAFETY: a packet stays as it is until it is released, which comes after this.
        let bytes =
            unsafe { std::slice::from_raw_parts(packet.payload.as_ptr(), packet.payload.len()) };
        let parts = bytes.split_at_checked(packet.header.tag.0 as usize);
        let message = parts.map(|(header, payload)| ActiveMessage {
            source,
            header,
            payload,
            placed: false,
        });
        let next = message.filter(|_| self.messages.active.waiting(source) == 0);
        if !next.is_some_and(|message| self.with_handler(id, |it, core| it.handle(core, message))) {
            self.messages.queue_active(packet);
        }
    }

    /// Runs the active messages from `source` that waited, and says whether no more can run now. Those
    /// that a handler adds are left for the next round, so that none can hold the rank for ever.
    #[inline(never)]
    fn run_waiting(&mut self, source: WorldRank) -> bool {
        for _ in 0..self.messages.active.waiting(source) {
            let has_handler = |id: HandlerId| self.handlers[usize::from(id.0)].is_some();
            let Some(waiting) = self.messages.active.pop(source, has_handler) else {
                return true;
            };
            self.activity().events += 1;
            let (id, message) = (waiting.handler, waiting.message(source));
            let key = Key::Active {
                from: source.0,
                handler: id.0,
            };
            let _step = self.recorder().following(key);
            self.recorder().handles_active(source.0, id.0);
            let Stage::Offered(offer) = waiting.stage else {
                self.with_handler(id, |handler, core| handler.handle(core, message));
                self.transport().outbox.spare.give(waiting.bytes);
                continue;
            };
            let handler = self.handlers[usize::from(id.0)].as_mut();
            let place = handler.and_then(|it| it.place(source, message.header, offer.len as usize));
            let Messages {
                transport,
                tagged,
                active,
                ..
            } = &mut self.messages;
            let request = tagged.requests.start();
            tagged.requests.slot(request).after = After::RunActive(source);
            transport.outbox.recorder().fetches(request.0, key);
            active.fetch(transport, (source, offer), waiting, place, request);
        }
        self.messages.active.waiting(source) == 0
    }

    /// Runs the tasks, oldest first, if anything has happened since they last ran.
    fn run_tasks(&mut self, in_background: bool) {
        let events = self.activity().events;
        let seen = &mut self.seen_by_tasks[usize::from(in_background)..];
        if seen[0] == events {
            return;
        }
        seen.fill(events);
        // If one unwinds, the rank stops before any is dropped with the memory that it owns.
        let mut tasks = std::mem::take(&mut self.tasks);
        tasks.retain_mut(|(task, request)| {
            let may_run = !in_background || task.runs_in_background();
            let _step = self.recorder().following(Key::Request(request.0));
            let is_finished = may_run && self.call_up(|core| task.advance(core));
            self.recorder().completes(request.0);
            if is_finished {
                // No one can see this before the task has been dropped, as the lock is held.
                self.messages.tagged.requests.complete(*request);
                self.activity().note_work();
            }
            !is_finished
        });
        tasks.append(&mut self.tasks);
        self.tasks = tasks;
    }

    /// Says whether there was such a handler.
    fn with_handler(
        &mut self,
        id: HandlerId,
        call: impl FnOnce(&mut dyn Handler, &mut Self),
    ) -> bool {
        let Some(mut handler) = self.handlers[usize::from(id.0)].take() else {
            return false;
        };
        self.call_up(|core| call(&mut *handler, core));
        // It may have installed its successor.
        self.handlers[usize::from(id.0)].get_or_insert(handler);
        true
    }

    /// Runs code of the layers above.
    fn call_up<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        struct Restore(*const Core);

        impl Drop for Restore {
            fn drop(&mut self) {
                CALLER.set(self.0);
            }
        }

        let _restore = Restore(CALLER.replace(self));
        stopping_on_panic(self, |core| core, call)
    }

    #[inline(always)]
    fn with_messages<T>(&mut self, call: impl FnOnce(&mut Messages) -> T) -> T {
        stopping_on_panic(
            self,
            |core| core,
            #[inline(always)]
            |core| call(&mut core.messages),
        )
    }
}

/// Runs `call`, and stops the core in `holder` if it unwinds. A logger can panic anywhere, and the
/// caller's buffers must not outlive the unwinding in the hands of a device.
#[inline(always)]
pub fn stopping_on_panic<H, T>(
    holder: &mut H,
    core: fn(&mut H) -> &mut Core,
    call: impl FnOnce(&mut H) -> T,
) -> T {
    struct Stop<'a, H>(&'a mut H, fn(&mut H) -> &mut Core);

    impl<H> Drop for Stop<'_, H> {
        #[inline(always)]
        fn drop(&mut self) {
            stop_after_panic(self.1(self.0));
        }
    }

    let stop = Stop(holder, core);
    let value = call(stop.0);
    std::mem::forget(stop);
    value
}

#[cold]
#[inline(never)]
fn stop_after_panic(core: &mut Core) {
    core.fail(Failure::Handler(
        "a panic unwound through an MPI call".into(),
    ));
}
