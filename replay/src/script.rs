//! One rank's record as it is read: the application's next events, and the steps that wait for their causes.

use std::collections::{BTreeSet, VecDeque};

use record::{Cause, Completion, Event, Reader, Step, Summary};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ledger::Blame;
use crate::results::Error;

/// A step stands in the record soon after the last of its causes. So that it is known by the time
/// that comes about, reading keeps this many entries ahead of whatever has been replayed.
const LOOKAHEAD: u64 = 64;

struct Unfinished {
    step: Step,
    /// Its place among the record's entries.
    place: u64,
    /// How many of its causes have yet to come about.
    missing: usize,
}

/// How much of the application's events a replay needs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Detail {
    /// All, for the accounts of each call.
    Calls,
    /// Only what bears on the job's time. Calls are left out, and the work around them is one piece.
    Time,
}

pub struct Script {
    reader: Reader,
    detail: Detail,
    /// How many entries have been read, and how many steps among them.
    read: u64,
    steps: u64,
    /// The application's, with their places.
    events: VecDeque<(u64, Event)>,
    unfinished: FxHashMap<u64, Unfinished>,
    waiters: FxHashMap<Cause, SmallVec<[u64; 2]>>,
    /// The steps that lack nothing, each with what held up its last cause.
    ready: VecDeque<(u64, Blame)>,
    marks: u64,
    /// The links and numbers of the one-sided operations in flight.
    tickets: BTreeSet<(u32, u64)>,
    /// `None` until the record has been read to its end.
    summary: Option<Summary>,
}

impl Script {
    pub fn new(reader: Reader, detail: Detail) -> Self {
        Self {
            reader,
            detail,
            read: 0,
            steps: 0,
            events: VecDeque::new(),
            unfinished: FxHashMap::default(),
            waiters: FxHashMap::default(),
            ready: VecDeque::new(),
            marks: 0,
            tickets: BTreeSet::new(),
            summary: None,
        }
    }

    /// The error for an entry that makes no sense.
    pub fn damaged(&self) -> Error {
        self.reader.damaged().into()
    }

    /// The application's next event. Its last is [`Event::Finalize`].
    pub fn next_event(&mut self) -> Result<Event, Error> {
        self.read_while(|it| it.events.is_empty())?;
        let (place, event) = self.events.pop_front().ok_or_else(|| self.damaged())?;
        self.read_beyond(place)?;
        Ok(event)
    }

    pub fn has_ready_step(&self) -> bool {
        !self.ready.is_empty()
    }

    /// The next step that can run. The caller [reports](Self::note) it once it has.
    pub fn next_step(&mut self) -> Result<Option<(Cause, Step, Blame)>, Error> {
        let Some((number, blame)) = self.ready.pop_front() else {
            return Ok(None);
        };
        self.read_beyond(self.unfinished[&number].place)?;
        let step = self.unfinished.remove(&number).map(|it| it.step);
        Ok(step.map(|step| (Cause::Step(number), step, blame)))
    }

    /// The application has passed a mark.
    pub fn pass_mark(&mut self, blame: Blame) -> Result<(), Error> {
        self.marks += 1;
        self.note(Cause::Mark(self.marks), blame)
    }

    /// An operation has started.
    pub fn expect(&mut self, completion: Completion) {
        if let Completion::Ticket { link, number } = completion {
            self.tickets.insert((link, number));
        }
    }

    /// `cause` has come about.
    pub fn note(&mut self, cause: Cause, blame: Blame) -> Result<(), Error> {
        match cause {
            Cause::Completion(Completion::Ticket { link, number }) => {
                self.tickets.remove(&(link, number));
            }
            Cause::Packet { .. } | Cause::Completion(_) => {
                self.read_while(|it| !it.waiters.contains_key(&cause))?;
            }
            Cause::Mark(_) | Cause::Step(_) => {}
        }
        for number in self.waiters.remove(&cause).unwrap_or_default() {
            if let Some(waiter) = self.unfinished.get_mut(&number) {
                waiter.missing -= 1;
                self.ready
                    .extend((waiter.missing == 0).then_some((number, blame)));
            }
        }
        Ok(())
    }

    /// Whether `cause` has come about. A packet or a transfer has not when its step is read.
    pub fn has_happened(&self, cause: Cause) -> bool {
        match cause {
            Cause::Mark(count) => count <= self.marks,
            Cause::Step(number) => number < self.steps && !self.unfinished.contains_key(&number),
            Cause::Completion(Completion::Ticket { link, number }) => self
                .tickets
                .range((link, 0)..=(link, number))
                .next()
                .is_none(),
            Cause::Packet { .. } | Cause::Completion(Completion::Transfer(_)) => false,
        }
    }

    /// Reads what is left.
    pub fn summary(&mut self) -> Result<Summary, Error> {
        self.read_while(|_| true)?;
        Ok(self.summary.unwrap_or_default())
    }

    fn read_beyond(&mut self, place: u64) -> Result<(), Error> {
        self.read_while(|it| it.read < place + LOOKAHEAD)
    }

    fn read_while(&mut self, wants_more: impl Fn(&Self) -> bool) -> Result<(), Error> {
        while self.summary.is_none() && wants_more(self) {
            self.read += 1;
            match self.reader.read()?.ok_or_else(|| self.damaged())? {
                Event::End(summary) => self.summary = Some(summary),
                Event::Step(step) => self.add_step(step),
                event => self.add_event(event),
            }
        }
        Ok(())
    }

    fn add_event(&mut self, event: Event) {
        match (self.detail, &event, self.events.back_mut()) {
            (Detail::Time, Event::Enter(_) | Event::Leave, _) => {}
            (Detail::Time, Event::Run(more), Some((_, Event::Run(time)))) => {
                time.wall += more.wall;
                time.excluded += more.excluded;
            }
            _ => self.events.push_back((self.read, event)),
        }
    }

    fn add_step(&mut self, step: Step) {
        let (number, mut missing) = (self.steps, 0);
        for &cause in &step.after {
            if !self.has_happened(cause) {
                self.waiters.entry(cause).or_default().push(number);
                missing += 1;
            }
        }
        self.ready
            .extend((missing == 0).then_some((number, Blame::default())));
        let place = self.read;
        self.unfinished.insert(
            number,
            Unfinished {
                step,
                place,
                missing,
            },
        );
        self.steps += 1;
    }
}
