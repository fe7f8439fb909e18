//! The calls of a rank that never wait, and what the layers above leave with it to be run.

use std::cell::Cell;

use record::{Key, Recorder};
use slab::Slab;

use super::active::{ActiveMessage, HandlerId};
use super::handlers::Handlers;
use super::messages::Messages;
use super::requests::{After, Unmatched};
use super::tagged::Matched;
use super::tasks::Tasks;
use crate::base::{
    Activity, Counters, Envelope, Failure, Lent, LentMut, Outcome, RequestId, Result, SendMode,
    WorldRank,
};
use crate::mapping::{Payload, Transport};
use crate::path::{LinkId, Locality, OneSided, RemoteAddress, Ticket, Verb};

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

thread_local! {
    /// The core for which this thread is running code of the layers above.
    static CALLER: Cell<*const Core> = const { Cell::new(std::ptr::null()) };
}

/// A rank's state. Memory that it is lent is its own until the operation completes, or until it has
/// [stopped](Self::fail). It stops if a panic unwinds through any of its calls.
pub struct Core {
    pub(super) messages: Messages,
    pub(super) handlers: Handlers<Box<dyn Handler>>,
    /// By the number that each one's request holds.
    pub(super) callbacks: Slab<Callback>,
    pub(super) tasks: Tasks<Box<dyn Task>>,
    pub(super) rounds: u32,
}

impl Core {
    pub(crate) fn new(transport: Transport) -> Self {
        Self {
            messages: Messages::new(transport),
            handlers: Handlers::new(),
            callbacks: Slab::new(),
            tasks: Tasks::new(),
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
        self.tasks.push(task, request);
        self.activity().may_need_waking = true;
        request
    }

    /// Installs a handler. A message that came before its handler waits for it, and holds up that
    /// peer's later active messages.
    pub fn set_handler(&mut self, id: HandlerId, handler: Box<dyn Handler>) {
        self.handlers.install(id, handler);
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
        self.counters_mut().count_one_sided(verb.len());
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
        self.messages.is_congested(link.into())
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
            || self.tasks.iter().any(|task| task.runs_in_background())
            || (!self.callbacks.is_empty() && transport.outbox.channel.paths.is_awaiting())
    }

    /// Runs code of the layers above.
    pub(super) fn call_up<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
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
