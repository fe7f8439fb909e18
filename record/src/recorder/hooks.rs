//! What the library tells the recorder. With recording off, each call is one test of a pointer.

use std::io;
use std::marker::PhantomData;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::application::Application;
use super::brief::Tallies;
use super::log::{Key, Log, Source, THREAD, Thread};
use super::numbers::Numbers;
use crate::{Action, Awaited, Cause, Completion, Header, Nanos, Operation, Purpose, Writer};

struct State {
    log: Log,
    numbers: Numbers,
    /// The requests that bring the payloads of active messages.
    fetches: FxHashMap<u32, Key>,
}

struct Shared {
    /// `None` once the record is finished.
    state: Mutex<Option<Box<State>>>,
    tallies: Tallies,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Option<Box<State>>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A rank's recorder, or by default none. Any thread may use a copy.
#[derive(Clone, Copy, Default)]
pub struct Recorder(Option<&'static Shared>);

/// A point in a rank's work, which later work can be said to follow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Mark(Option<Cause>);

/// A part of a thread's work, which ends when this is dropped.
#[must_use]
pub struct Section {
    shared: &'static Shared,
    kind: Kind,
    on_this_thread: PhantomData<*const ()>,
}

#[derive(Clone, Copy)]
enum Kind {
    Call,
    Wait,
    Poll,
    Retry,
    Device,
    Registration { len: u64, start: Nanos },
    Step { outer: Option<Cause> },
}

/// Says that the calling thread is the library's, and that its time is not the application's.
pub fn become_progress_thread() {
    THREAD.with(|thread| thread.is_progress_thread.set(true));
}

impl Recorder {
    /// Starts a record in `folder`. Some 50 KiB of it are never freed.
    pub fn create(folder: &Path, header: &Header) -> io::Result<Self> {
        let state = Box::new(State {
            log: Log::new(Writer::create(folder, header)?, header.is_crowded),
            numbers: Numbers::default(),
            fetches: FxHashMap::default(),
        });
        let (state, tallies) = (Mutex::new(Some(state)), Tallies::new());
        Ok(Self(Some(Box::leak(Box::new(Shared { state, tallies })))))
    }

    /// Whether it records.
    #[inline(always)]
    pub fn is_on(self) -> bool {
        self.0.is_some()
    }

    /// `MPI_Init` returns.
    pub fn begin(self) {
        self.with(|it, thread| it.log.begin(thread));
    }

    /// The application calls `MPI_Finalize`.
    pub fn finalize(self) {
        if let Some(shared) = self.0 {
            self.with(|it, thread| it.log.finalize(thread, &shared.tallies));
        }
    }

    /// Makes the record whole. Nothing is recorded after this.
    pub fn finish(self) -> io::Result<()> {
        let state = self.0.and_then(|shared| shared.lock().take());
        state.map_or(Ok(()), |it| it.log.finish())
    }

    /// The application calls an MPI function. `None` within another call.
    #[inline(always)]
    pub fn call(self, name: &'static str) -> Option<Section> {
        #[inline(never)]
        fn start(shared: &'static Shared, name: &'static str) -> bool {
            THREAD.with(|thread| {
                if thread.in_call.get() || thread.is_progress_thread.get() {
                    return false;
                } else if !shared.tallies.skips(name) {
                    let enter = |it: &mut State, _: &Thread| it.log.enter(thread, name);
                    return Recorder(Some(shared)).with(enter).is_some();
                }
                thread.untimed.set(Some(name));
                thread.in_call.set(true);
                true
            })
        }
        let shared = self.0?;
        start(shared, name).then(|| Section::new(shared, Kind::Call))
    }

    /// It polls or sleeps until something happens.
    #[inline(always)]
    pub fn waiting(self) -> Option<Section> {
        self.pause(Kind::Wait, Application::start_waiting)
    }

    /// It makes one round of progress.
    #[inline(always)]
    pub fn polling(self) -> Option<Section> {
        self.pause(Kind::Poll, Application::start_poll)
    }

    /// It has found a lock taken, and tries until it has it.
    pub fn retrying(self) -> Option<Section> {
        let section = self.pause(Kind::Retry, Application::start_waiting)?;
        self.with(|it, thread| {
            it.log.summary.contended_locks += 1;
            thread.in_retry.set(true);
        });
        Some(section)
    }

    /// The thread is in a post or a poll, whose time on another device is another.
    #[inline(always)]
    pub fn in_device(self) -> Option<Section> {
        let is_timed = |thread: &Thread| {
            thread.in_step.get() || !(thread.in_wait.get() || thread.is_progress_thread.get())
        };
        self.section(is_timed, |it, thread| {
            it.log.stamp(thread);
            thread.in_device.set(true);
            Kind::Device
        })
    }

    /// It registers `len` bytes with the card.
    pub fn registering(self, len: usize) -> Option<Section> {
        self.section(always, |it, thread| {
            let (len, start) = (len as u64, it.log.stamp(thread));
            thread.in_device.set(true);
            Kind::Registration { len, start }
        })
    }

    /// A step that handles the next packet from `peer`.
    #[inline(always)]
    pub fn handling(self, peer: u32) -> Option<Section> {
        self.step(move |it| {
            let number = it.numbers.next_from(peer);
            Some(Cause::Packet { from: peer, number })
        })
    }

    /// A step that follows whatever last changed `key`.
    #[inline(always)]
    pub fn following(self, key: Key) -> Option<Section> {
        self.step(move |it| it.log.sources.get(&key).map(|source| source.cause))
    }

    /// A step that prepares the transfer in `slot`, if that has been started and has waited for room.
    /// A replay has no such waiting, so it takes this step between the transfer and its end.
    #[inline(always)]
    pub fn preparing_late(self, slot: u32) -> Option<Section> {
        let key = Key::Transfer(slot);
        let started = self.with(move |it, _| Some(it.log.sources.get(&key)?.cause))?;
        let step = self.resuming(Mark(started))?;
        self.makes(key);
        Some(step)
    }

    /// A step that follows the transfer in `slot`, which is then gone.
    #[inline(always)]
    pub fn ending_transfer(self, slot: u32) -> Option<Section> {
        self.step(move |it| Some(it.log.sources.remove(&Key::Transfer(slot))?.cause))
    }

    /// A step that goes on from `mark`, unless that is the default.
    #[inline(always)]
    pub fn resuming(self, mark: Mark) -> Option<Section> {
        mark.0.and_then(|cause| self.step(move |_| Some(cause)))
    }

    /// The point that the thread has reached.
    #[inline(always)]
    pub fn mark(self) -> Mark {
        Mark(self.with(|it, thread| it.log.here(thread)))
    }

    /// What the thread does next needs `mark`, which waits for other ranks' messages.
    #[inline(always)]
    pub fn needs_mark(self, mark: Mark) {
        if let Some(cause) = mark.0 {
            let awaited = Awaited::Sender;
            self.with(move |it, thread| it.log.need(thread, Source { cause, awaited }));
        }
    }

    /// The thread makes what `key` names, which waits for other ranks' messages.
    #[inline(always)]
    pub fn makes(self, key: Key) {
        self.with(move |it, thread| it.set(thread, key, Awaited::Sender));
    }

    /// What it does next needs what `key` names.
    #[inline(always)]
    pub fn needs(self, key: Key) {
        self.with(move |it, thread| it.need(thread, key));
    }

    /// It needs what `key` names, and changes it.
    #[inline(always)]
    pub fn changes(self, key: Key) {
        self.with(move |it, thread| it.change(thread, key));
    }

    /// It queues or runs an active message.
    #[inline(always)]
    pub fn handles_active(self, from: u32, handler: u8) {
        self.with(move |it, thread| {
            it.change(thread, Key::Active { from, handler });
            it.set(thread, Key::LastActive, Awaited::Sender);
        });
    }

    /// The active message that `key` names runs once `request` has brought its payload.
    #[inline(always)]
    pub fn fetches(self, request: u32, key: Key) {
        self.with(move |it, _| it.fetches.insert(request, key));
    }

    /// The bytes of `request` have left or landed.
    #[inline(always)]
    pub fn completes(self, request: u32) {
        self.with(move |it, thread| match it.fetches.remove(&request) {
            Some(message) => it.change(thread, message),
            None => it.set(
                thread,
                Key::Request(request),
                it.awaited(Key::Request(request)),
            ),
        });
    }

    /// The thread takes the outcome of `request`, which is then gone.
    #[inline(always)]
    pub fn takes(self, request: u32) {
        self.with(move |it, thread| {
            it.need(thread, Key::Request(request));
            it.log.sources.remove(&Key::Request(request));
        });
    }

    /// It finds the one-sided operations on `link` complete, up to `number`.
    #[inline(always)]
    pub fn needs_ticket(self, link: u32, number: u64) {
        self.with(move |it, thread| {
            if let Some(ticket) = it.numbers.newly_awaited(link, number) {
                let (cause, awaited) = (Cause::Completion(ticket), Awaited::Receiver);
                it.log.need(thread, Source { cause, awaited });
            }
        });
    }

    /// It starts a receive, or has probed a message, which may be from any source.
    #[inline(always)]
    pub fn matches(self, is_wildcard: bool) {
        if self.is_on() && is_wildcard {
            self.with(|it, _| it.log.summary.wildcards += 1);
        }
    }

    /// It has sent a packet with `len` bytes.
    #[inline(always)]
    pub fn sent(self, to: u32, purpose: Purpose, len: usize) {
        self.with(move |it, thread| {
            let packet = Action::Packet {
                to,
                number: it.numbers.next_to(to),
                purpose,
                len: len as u64,
            };
            it.log.act(thread, packet);
        });
    }

    /// It loads or stores `len` bytes of `peer`'s window, which takes no device.
    #[inline(always)]
    pub fn reaches(self, peer: u32, is_load: bool, len: usize) {
        self.with(move |it, _| {
            (it.log).with_application(|it, _| it.count_mapped(peer, is_load, len as u64));
        });
    }

    /// It has started the one-sided operation with this `number` on `link`.
    pub fn started(self, operation: Operation, link: u32, number: u64) {
        let action = Action::Operation(operation, Completion::Ticket { link, number });
        self.with(|it, thread| it.log.act(thread, action));
    }

    /// It has started the READ or WRITE of the rendezvous in `slot`.
    pub fn started_transfer(self, operation: Operation, slot: u32) {
        self.with(|it, thread| {
            let completion = it.numbers.next_transfer();
            it.log.act(thread, Action::Operation(operation, completion));
            let (cause, awaited) = (Cause::Completion(completion), Awaited::Receiver);
            (it.log.sources).insert(Key::Transfer(slot), Source { cause, awaited });
        });
    }

    #[inline(always)]
    fn pause(self, kind: Kind, start: fn(&mut Application, &mut Writer)) -> Option<Section> {
        self.section(
            |thread| !thread.in_wait.get(),
            move |it, thread| {
                it.log.stamp(thread);
                it.log.with_application(start);
                thread.in_wait.set(true);
                kind
            },
        )
    }

    #[inline(always)]
    fn step(self, cause: impl FnOnce(&mut State) -> Option<Cause>) -> Option<Section> {
        self.section(always, move |it, thread| {
            let outer = it.log.open_step(thread);
            if let Some(cause) = cause(it) {
                let awaited = Awaited::Sender;
                it.log.need(thread, Source { cause, awaited });
            }
            Kind::Step { outer }
        })
    }

    #[inline(always)]
    fn section(
        self,
        applies: impl FnOnce(&Thread) -> bool,
        start: impl FnOnce(&mut State, &Thread) -> Kind,
    ) -> Option<Section> {
        (self.is_on() && THREAD.with(applies)).then_some(())?;
        Some(Section::new(self.0?, self.with(start)?))
    }

    #[inline(always)]
    fn with<T>(self, change: impl FnOnce(&mut State, &Thread) -> T) -> Option<T> {
        #[cold]
        #[inline(never)]
        fn locked<T>(shared: &Shared, change: impl FnOnce(&mut State, &Thread) -> T) -> Option<T> {
            THREAD.with(|thread| {
                let hook = || Some(change(shared.lock().as_mut()?, thread));
                thread.clock.discounting(hook)
            })
        }
        locked(self.0?, change)
    }
}

fn always(_: &Thread) -> bool {
    true
}

impl State {
    fn awaited(&self, key: Key) -> Awaited {
        let source = self.log.sources.get(&key);
        source.map_or(Awaited::Receiver, |source| source.awaited)
    }

    fn set(&mut self, thread: &Thread, key: Key, awaited: Awaited) {
        let cause = self.log.here(thread);
        self.log.sources.insert(key, Source { cause, awaited });
    }

    fn need(&mut self, thread: &Thread, key: Key) {
        if let Some(&source) = self.log.sources.get(&key) {
            self.log.need(thread, source);
        }
    }

    fn change(&mut self, thread: &Thread, key: Key) {
        self.need(thread, key);
        self.set(thread, key, self.awaited(key));
    }
}

impl Section {
    fn new(shared: &'static Shared, kind: Kind) -> Self {
        Self {
            shared,
            kind,
            on_this_thread: PhantomData,
        }
    }
}

impl Drop for Section {
    #[inline(never)]
    fn drop(&mut self) {
        let (kind, tallies) = (self.kind, &self.shared.tallies);
        let end = || {
            let recorder = Recorder(Some(self.shared));
            recorder.with(|it, thread| end(&mut it.log, thread, tallies, kind));
        };
        let Kind::Call = kind else { return end() };
        THREAD.with(|thread| {
            (thread.untimed.take()).map_or_else(end, |name| tallies.count(name));
            // Even if the record has been finished within the call: the thread may go on to another job.
            thread.in_call.set(false);
        });
    }
}

fn end(log: &mut Log, thread: &Thread, tallies: &Tallies, kind: Kind) {
    match kind {
        Kind::Call => log.leave(thread, tallies),
        Kind::Wait | Kind::Retry | Kind::Poll => {
            log.stamp(thread);
            log.with_application(|it, out| match kind {
                Kind::Poll => it.stop_poll(out),
                _ => it.stop_waiting(),
            });
            thread.in_wait.set(false);
            thread.in_retry.set(false);
        }
        Kind::Device => {
            log.stamp(thread);
            thread.in_device.set(false);
        }
        Kind::Registration { len, start } => {
            let wall = log.stamp(thread) - start;
            thread.in_device.set(false);
            log.act(thread, Action::Register { len, wall });
        }
        Kind::Step { outer } => log.close_step(thread, outer),
    }
}
