//! The receiver's side: matching a send, and taking in the runs of each start.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, OnceLock};

use bytemuck::Zeroable;

use super::assembly::Assembly;
use super::partitions::Partitions;
use super::wire::{Greeting, Note, Run};
use crate::base::locked;
use crate::comm::{Channel, Comm, Process, Route};
use crate::datatype::Buffer;
use crate::engine::{Core, RequestId, Task};
use crate::error::{Class, Error, Result};
use crate::request::Request;
use crate::types::{Rank, Status, Tag};

/// The right to ask which of a receive's partitions have arrived, from any thread.
pub struct PartitionedReceive {
    /// Its lock is taken after the engine's, or alone.
    assembly: Mutex<Assembly>,
    /// Set once a send has matched.
    greeting: OnceLock<Greeting>,
}

impl Comm {
    /// `MPI_Precv_init`. `buffer` holds all the `partitions`.
    pub fn partitioned_receive_init(
        &self,
        buffer: Buffer<'_>,
        partitions: usize,
        from: Rank,
        tag: Tag,
    ) -> Result<(Request, Arc<PartitionedReceive>)> {
        if from == Rank::ANY || tag == Tag::ANY {
            let class = [Class::Rank, Class::Tag][usize::from(tag == Tag::ANY)];
            return Err(Error::new(class, "a partitioned receive takes no wildcard"));
        }
        let (source, match_tag) = (self.route_or_null(from)?, tag.for_receive()?);
        let receive = Arc::new(PartitionedReceive {
            assembly: Mutex::new(Assembly::new(Partitions::new(buffer, partitions)?)?),
            greeting: OnceLock::new(),
        });
        let Some(source) = source.map(|route| self.arrivals(route.process)) else {
            let start = || Ok(Request::complete(Status::NOBODY));
            return Ok((Request::persistent(start), receive));
        };
        let (note, greeted) = (Note::new(Greeting::zeroed())?, Arc::clone(&receive));
        let greetings = source.envelope(Channel::PartitionGreetings, match_tag);
        let mut core = self.engine().lock();
        // SAFETY: the callback keeps the note, and runs once the receive is complete.
        let id = unsafe { note.receive(&mut core, greetings) };
        core.detach_then(id, move |_, _| _ = greeted.greeting.set(note.read()));
        let (comm, started) = (self.clone(), Arc::clone(&receive));
        let start = move || started.start(comm.process(), source, (from, tag));
        Ok((Request::persistent(start), receive))
    }
}

impl PartitionedReceive {
    /// `MPI_Parrived`. All have arrived while the request is not active.
    pub fn has_arrived(&self, process: &Process, partition: i32) -> Result<bool> {
        let look = |_: &mut Core| {
            let has_arrived = locked(&self.assembly).has_arrived(partition);
            (has_arrived != Ok(false)).then_some(has_arrived)
        };
        process.engine().poll(look)?.unwrap_or(Ok(false))
    }

    fn start(
        self: &Arc<Self>,
        process: &Process,
        source: Route,
        (from, tag): (Rank, Tag),
    ) -> Result<Request> {
        let task = Receiving {
            receive: Arc::clone(self),
            source,
            note: Note::new(Run::zeroed())?,
            note_receive: None,
            unannounced: None,
            runs: VecDeque::new(),
        };
        let room = locked(&self.assembly).restart();
        let receive = Arc::clone(self);
        let report = move |into: &mut Status| {
            let sent = receive.greeting.get().map_or(0, |it| it.bytes());
            let status = Status {
                source: from,
                tag,
                bytes: sent.min(room),
                cancelled: false,
            };
            status.deliver(sent > room, into)
        };
        Ok(Request::of_task(process.engine(), task, report))
    }
}

/// One start. It takes no note beyond its own, so the sender may be several starts ahead.
struct Receiving {
    receive: Arc<PartitionedReceive>,
    source: Route,
    note: Note<Run>,
    note_receive: Option<RequestId>,
    /// How many of the sender's partitions no note has named, once the greeting has been read.
    unannounced: Option<usize>,
    /// The receives of data in progress, oldest first.
    runs: VecDeque<(RequestId, Run)>,
}

impl Task for Receiving {
    fn advance(&mut self, core: &mut Core) -> bool {
        let Some(&greeting) = self.receive.greeting.get() else {
            return false;
        };
        let mut assembly = locked(&self.receive.assembly);
        let from = self.source.envelope(Channel::Partitions, greeting.tag);
        let unannounced = self.unannounced.get_or_insert_with(|| {
            assembly.expect(greeting);
            greeting.partitions
        });
        while *unannounced > 0 {
            // SAFETY: the task keeps the note, and neither reads it nor ends before `take` succeeds.
            let post = || unsafe { self.note.receive(core, from) };
            let id = *self.note_receive.get_or_insert_with(post);
            if core.take(id).is_none() {
                break;
            }
            let run = self.note.read();
            (self.note_receive, *unannounced) = (None, *unannounced - run.count);
            // SAFETY: the task keeps the assembly, and does not end before this receive has.
            let room = unsafe { assembly.room(run, greeting).extend() };
            self.runs.push_back((core.irecv(from, room), run));
        }
        while let Some((_, run)) = self.runs.pop_front_if(|it| core.take(it.0).is_some()) {
            assembly.note_arrival(run, greeting);
        }
        *unannounced == 0 && self.runs.is_empty()
    }
}
