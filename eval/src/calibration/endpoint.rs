//! One rank's end of the connection: it posts and polls as MPI does, and notes the time that takes.
//!
//! Nobody reads the timed messages, so they all leave from one buffer and land in another.

use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cards::Verb;
use nix::poll::{PollFd, PollFlags};
use verbs::cm::Connection;
use verbs::raw::{Receive, Request, Segment};
use verbs::{
    AddressHandle, Buffer, CompletionQueue, Exposed, ProtectionDomain, QueuePair, RemoteBuffer,
    Service, Ud,
};

use super::samples::Series;

/// The entries of each send and receive queue.
pub const DEPTH: u32 = 128;
/// As in MPI, only one in this many SENDs and WRITEs asks for a completion.
const SIGNAL_EVERY: u32 = 16;

/// What the ranks tell each other between trials. No timed message has its length.
pub type Note = [u32; 3];

/// The ids of receives. That of a request is the number of requests that its completion stands for,
/// plus `DATAGRAM` on the datagram queue pair.
const RECEIVE: u64 = 1 << 32;
const DATAGRAM: u64 = 1 << 33;

/// The queue pairs come first, so that they are dropped before the memory that their requests name.
pub struct Parts {
    pub qp: QueuePair,
    pub _connection: Option<Connection>,
    pub datagrams: Option<Datagrams>,
    pub cq: CompletionQueue,
    pub outbox: Buffer<Exposed>,
    pub inbox: Buffer<Exposed>,
    pub peer_outbox: RemoteBuffer,
    pub peer_inbox: RemoteBuffer,
    pub has_atomics: bool,
}

pub struct Datagrams {
    pub qp: QueuePair<Ud>,
    pub peer: AddressHandle,
    pub inbox: Buffer,
    pub mtu: usize,
}

/// The requests of a send queue that hold a slot.
#[derive(Clone, Copy, Default)]
struct Slots {
    taken: u32,
    unsignalled: u32,
}

pub struct Endpoint {
    parts: Parts,
    /// Of the connected queue pair, and of the datagram one.
    slots: [Slots; 2],
    deadline: Instant,
    /// What reading the clock adds to a time.
    clock: Duration,
    /// A poll that returns nothing and takes longer than this has done a software device's work.
    longest_idle_poll: Duration,
    /// The timed SENDs and datagrams that have come, until the owner clears the count.
    pub arrivals: u32,
    pub note: Option<Note>,
    /// The time in polls that did something, until the owner clears it.
    pub working: Duration,
}

impl Endpoint {
    pub fn new(parts: Parts, deadline: Instant) -> Result<Self> {
        let clock = Series::of(100, || Ok(Instant::now().elapsed()))?;
        let endpoint = Self {
            parts,
            slots: Default::default(),
            deadline,
            clock: Duration::from_secs_f64(clock.median()),
            longest_idle_poll: Duration::ZERO,
            arrivals: 0,
            note: None,
            working: Duration::ZERO,
        };
        for _ in 0..DEPTH {
            endpoint.post_receive(false)?;
            endpoint.post_receive(true)?;
        }
        Ok(endpoint)
    }

    pub fn pd(&self) -> &ProtectionDomain {
        self.parts.qp.pd()
    }

    /// The longest message of `verb`, which is 0 if the fabric lacks it.
    pub fn longest(&self, verb: Verb) -> usize {
        let longest = self.parts.outbox.len();
        match (verb, &self.parts.datagrams) {
            (Verb::Atomic, _) => size_of::<u64>() * usize::from(self.parts.has_atomics),
            (Verb::Datagram, None) => 0,
            (Verb::Datagram, Some(datagrams)) => datagrams.mtu.min(longest),
            _ => longest,
        }
    }

    /// Times polls that find nothing, and learns from them which later ones have done work.
    pub fn time_idle_polls(&mut self) -> Result<Duration> {
        const POLLS: u32 = 16;
        let times = Series::of(25, || {
            let start = Instant::now();
            (0..POLLS).try_for_each(|_| self.poll().map(drop))?;
            Ok(start.elapsed() / POLLS)
        })?;
        let usual = Duration::from_secs_f64(times.median());
        self.longest_idle_poll = 4 * usual + Duration::from_nanos(500);
        Ok(usual)
    }

    fn post_receive(&self, is_datagram: bool) -> Result<()> {
        fn post<T: Service>(qp: &QueuePair<T>, id: u64, sink: Segment) -> Result<()> {
            // SAFETY: both inboxes outlive the queue pairs, and no reference to either is made.
            Ok(unsafe { qp.recv_raw(&mut [Receive::new(id, &[sink])]) }?)
        }
        let Parts { qp, inbox, .. } = &self.parts;
        match &self.parts.datagrams {
            _ if !is_datagram => post(qp, RECEIVE, segment(inbox, inbox.len())),
            Some(Datagrams { qp, inbox, .. }) => {
                post(qp, RECEIVE | DATAGRAM, segment(inbox, inbox.len()))
            }
            None => Ok(()),
        }
    }

    /// Posts a request, and returns the time that the post took. READs and atomics are always signalled.
    pub fn post(&mut self, verb: Verb, bytes: usize) -> Result<Duration> {
        let queue = usize::from(verb == Verb::Datagram);
        self.wait(|it| it.slots[queue].taken < DEPTH)?;
        let slots = &mut self.slots[queue];
        (slots.taken, slots.unsignalled) = (slots.taken + 1, slots.unsignalled + 1);
        let is_signalled = is_answered(verb) || slots.unsignalled == SIGNAL_EVERY;
        let covered = is_signalled.then(|| u64::from(std::mem::take(&mut slots.unsignalled)));

        let parts = &self.parts;
        let (source, sink) = (
            [segment(&parts.outbox, bytes)],
            [segment(&parts.inbox, bytes)],
        );
        // A WRITE ends where the inbox does, so that its stamp is never taken for a note.
        let (from, to) = (
            parts.peer_outbox,
            parts.peer_inbox.slice(parts.inbox.len() - bytes..),
        );
        let may_inline = |qp_inline: u32| !is_answered(verb) && bytes <= qp_inline as usize;
        let request = match verb {
            Verb::Send => Request::send(&source),
            Verb::Write => Request::write(&source, to.address, to.key),
            Verb::Read => Request::read(&sink, from.address, from.key),
            Verb::Atomic => Request::fetch_add(&sink[0], to.address, to.key, 1),
            Verb::Datagram => {
                let Datagrams { qp, peer, .. } = parts.datagrams.as_ref().context("no UD")?;
                let (request, id) = (
                    Request::send_to(&source, peer),
                    covered.map(|it| it | DATAGRAM),
                );
                return self.time_post(qp, request, id, may_inline(qp.capacity().max_inline_data));
            }
        };
        let is_inline = may_inline(parts.qp.capacity().max_inline_data);
        self.time_post(&parts.qp, request, covered, is_inline)
    }

    /// A request without an `id` is unsignalled.
    fn time_post<T: Service>(
        &self,
        qp: &QueuePair<T>,
        request: Request<'_, T>,
        id: Option<u64>,
        is_inline: bool,
    ) -> Result<Duration> {
        let request = match id {
            Some(id) => request.id(id),
            None => request.unsignalled(),
        };
        let mut list = [if is_inline { request.inline() } else { request }];
        let start = Instant::now();
        // SAFETY: it names only exposed buffers and an address handle that outlive the queue pair.
        unsafe { qp.post_raw(&mut list) }?;
        Ok(start.elapsed().saturating_sub(self.clock))
    }

    /// The last note must have been answered, and nothing else may be sent until this one has been.
    pub fn send_note(&mut self, note: Note) -> Result<()> {
        self.parts.outbox.write_at(0, bytemuck::bytes_of(&note));
        self.post(Verb::Send, size_of::<Note>()).map(drop)
    }

    /// Puts `number` at the end of the next WRITE of `bytes`.
    pub fn stamp(&self, bytes: usize, number: u64) {
        let word = self.parts.outbox.atomic_u64(bytes - size_of::<u64>());
        word.store(number, Relaxed);
    }

    /// Takes the stamp of a WRITE, if one has landed since the last call.
    pub fn take_stamp(&self) -> Option<u64> {
        let inbox = &self.parts.inbox;
        let word = inbox.atomic_u64(inbox.len() - size_of::<u64>());
        (word.load(Relaxed) != 0).then(|| word.swap(0, Relaxed))
    }

    /// Whether the signalled requests on the queue pair of `verb` have completed.
    pub fn has_completed(&self, verb: Verb) -> bool {
        let slots = self.slots[usize::from(verb == Verb::Datagram)];
        slots.taken == slots.unsignalled
    }

    /// Polls once, and says whether anything completed.
    fn poll(&mut self) -> Result<bool> {
        let mut space = [MaybeUninit::uninit(); 16];
        // SAFETY: every request of this queue is raw.
        let completions = unsafe { self.parts.cq.poll_raw(&mut space) }?;
        for completion in completions {
            let (id, status) = (completion.id(), completion.status());
            ensure!(completion.is_ok(), "a request failed with {status}");
            let is_datagram = id & DATAGRAM != 0;
            if id & RECEIVE == 0 {
                self.slots[usize::from(is_datagram)].taken -= id as u32;
                continue;
            } else if !is_datagram && completion.len() == size_of::<Note>() {
                let note = self.note.insert(Note::default());
                self.parts.inbox.read_at(0, bytemuck::bytes_of_mut(note));
            } else {
                self.arrivals += 1;
            }
            self.post_receive(is_datagram)?;
        }
        Ok(!completions.is_empty())
    }

    /// Polls until something `is_over`. It never yields the core, as it may be serving a trial unawares.
    pub fn wait(&mut self, mut is_over: impl FnMut(&mut Self) -> bool) -> Result<()> {
        if is_over(self) {
            return Ok(());
        }
        let mut before = Instant::now();
        loop {
            let (has_completed, has_ended) = (self.poll()?, is_over(self));
            let now = Instant::now();
            let taken = (now - before).saturating_sub(self.clock);
            if has_completed || has_ended || taken > self.longest_idle_poll {
                self.working += taken;
            }
            if has_ended {
                return Ok(());
            }
            self.check_deadline(now)?;
            before = now;
        }
    }

    /// As [`Self::wait`], asleep between completions.
    pub fn sleep(&mut self, mut is_over: impl FnMut(&mut Self) -> bool) -> Result<()> {
        while !is_over(self) {
            self.check_deadline(Instant::now())?;
            self.parts.cq.arm()?;
            if !self.poll()? {
                let mut events = [PollFd::new(self.parts.cq.as_fd(), PollFlags::POLLIN)];
                // Whatever ends the sleep, the queue is looked at again.
                let _ = nix::poll::poll(&mut events, 1000_u16);
                self.parts.cq.clear_events()?;
                self.poll()?;
            }
        }
        Ok(())
    }

    fn check_deadline(&self, now: Instant) -> Result<()> {
        ensure!(
            now < self.deadline,
            "the other rank has not answered in time: the fabric is down, or too slow to measure within a minute"
        );
        Ok(())
    }
}

/// Whether the verb's completion brings an answer from the peer.
pub fn is_answered(verb: Verb) -> bool {
    matches!(verb, Verb::Read | Verb::Atomic)
}

fn segment<Kind>(buffer: &Buffer<Kind>, bytes: usize) -> Segment {
    Segment::new(buffer.as_ptr(), bytes as u32, buffer.local_key())
}
