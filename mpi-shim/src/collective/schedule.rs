//! What the algorithms are written against. A blocking collective's schedule does each step as it
//! is given, with no allocation for small data; a non-blocking one's records the steps for a task.
//!
//! Peers are numbered as in [`Comm::routes`]: the local group, and then any remote one.

use std::any::Any;
use std::mem::{MaybeUninit, replace, take};

use super::arguments::Blocks;
use super::chunk::{Chunk, Parts};
use super::label::{Label, with_length};
use super::reducer::Reducer;
use super::runner::{Recording, Runner, Step};
use crate::comm::{Call, Channel, Comm};
use crate::datatype::Buffer;
use crate::engine::{self, Envelope, LentMut};
use crate::error::{Class, Error, Result};
use crate::request::Request;
use crate::staging::Staging;

/// Up to this many ranks, sending straight to each beats relaying through others.
pub(super) const FEW_RANKS: usize = 8;

/// Room for this many steps is the most that `malloc` gives from a thread's own cache.
const USUAL_STEPS: usize = 1000 / size_of::<Step>();

/// What a collective does with a buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Access {
    Read,
    /// Overwrites all of it.
    Write,
    /// Reads it, or overwrites only some of it.
    Update,
}

/// Scratch memory on the stack of a blocking collective.
#[repr(align(64))]
struct Stack([u8; 8192]);

pub(super) struct Schedule<'a> {
    comm: &'a Comm,
    /// This rank.
    pub rank: usize,
    /// The size of the local group.
    pub size: usize,
    /// Whether empty messages are sent, as a barrier needs. Otherwise both sides leave them out.
    pub sends_empty: bool,
    pub runner: Runner,
    channel: Channel,
    tag: engine::MatchTag,
    call: Call,
    is_blocking: bool,
    /// Scratch memory that is still free.
    stack: Chunk,
    /// Most blocking collectives need none of this, and so have nothing to make or drop.
    heap: Option<Box<Heap>>,
}

#[derive(Default)]
struct Heap {
    /// The steps of a non-blocking collective.
    steps: Vec<Step>,
    /// What follows the algorithm: unpacking its results.
    finale: Vec<Step>,
    scratch: Vec<Staging>,
}

impl<'a> Schedule<'a> {
    #[inline(always)]
    fn new(comm: &'a Comm, label: Label, stack: Option<Chunk>) -> Self {
        let call = comm.history().begin(label.signature(), stack.is_some());
        Self {
            comm,
            rank: comm.rank().index(),
            size: comm.size(),
            sends_empty: false,
            runner: Runner::new(),
            channel: label.channel,
            tag: label.tag(call),
            call,
            is_blocking: stack.is_some(),
            stack: stack.unwrap_or(Chunk::EMPTY),
            heap: None,
        }
    }

    /// Runs `algorithm` to its end.
    #[inline(always)]
    pub fn run(
        comm: &'a Comm,
        label: Label,
        algorithm: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut stack = MaybeUninit::<Stack>::uninit();
        let start = stack.as_mut_ptr();
        // SAFETY: the array outlives the schedule.
        let stack =
            Chunk(unsafe { LentMut::new((&raw mut (*start).0).cast(), size_of::<Stack>()) });
        let mut schedule = Self::new(comm, label, Some(stack));
        algorithm(&mut schedule).inspect_err(|error| schedule.give_up(error))?;
        schedule.wait()?;
        schedule.reach(Call::FINISHED);
        if let Some(heap) = &schedule.heap {
            heap.finale
                .iter()
                .for_each(|step| schedule.runner.work(step));
        }
        schedule.runner.error.take().map_or(Ok(()), Err)
    }

    /// Starts `algorithm`, and keeps `owner` until it ends.
    pub fn start(
        comm: &'a Comm,
        label: Label,
        owner: Option<Box<dyn Any + Send>>,
        algorithm: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Request> {
        let (mut recording, _) = Self::recording(comm, label, algorithm)?;
        recording._owner = owner;
        let report = recording.reporter();
        Ok(Request::of_task(comm.engine(), recording, report))
    }

    /// Records the steps of `algorithm`, as the communicator's next call.
    pub fn recording(
        comm: &'a Comm,
        label: Label,
        algorithm: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<(Recording, Call)> {
        let mut schedule = Self::new(comm, label, None);
        algorithm(&mut schedule).inspect_err(|error| schedule.give_up(error))?;
        schedule.wait()?;
        schedule.reach(Call::FINISHED);
        let Heap {
            mut steps,
            finale,
            scratch,
        } = take(schedule.heap());
        steps.extend(finale);
        let recording = Recording {
            runner: replace(&mut schedule.runner, Runner::new()),
            steps,
            done: 0,
            context: comm.lease(),
            _scratch: scratch,
            _owner: None,
            failure: Default::default(),
        };
        Ok((recording, schedule.call))
    }

    /// Records that the call has come to a [`Call::stage`].
    #[inline(always)]
    fn reach(&mut self, stage: u16) {
        let call = Call { stage, ..self.call };
        match self.is_blocking {
            true => self.comm.history().note(call, true),
            false => self.record(Step::Reach(call)),
        }
    }

    /// A call with a bad argument has sent nothing, so it does not count and may be made again.
    #[cold]
    fn give_up(&mut self, error: &Error) {
        let (history, stage) = (self.comm.history(), Call::FINISHED);
        match error.class() {
            Class::NoMem => history.note(Call { stage, ..self.call }, self.is_blocking),
            _ => history.retract(self.call),
        }
    }

    /// Runs round `index` of a collective that has nothing but such rounds: `start` starts its
    /// transfers, and they are waited for. Two ranks must have their transfer in the same round.
    #[inline]
    pub fn round(&mut self, index: usize, start: impl FnOnce(&mut Self)) -> Result<()> {
        // Equal blocks are checked through the call's signature.
        if !self.runner.allows_short {
            start(self);
            return self.wait();
        }
        self.reach(0);
        start(self);
        self.reach(
            u16::try_from(index + 1)
                .ok()
                .filter(|&stage| stage != Call::FINISHED)
                .unwrap_or(0),
        );
        self.wait()
    }

    /// Runs a collective that is one round, and whose signature has no length.
    pub fn only_round(&mut self, start: impl FnOnce(&mut Self)) -> Result<()> {
        start(self);
        self.reach(1);
        self.wait()
    }

    /// Says whether an algorithm `applies`, where that depends on the data's length.
    #[inline]
    pub fn chooses(&mut self, applies: bool) -> bool {
        // The groups of an intercommunicator choose each for itself.
        if applies && !self.comm.is_inter() && self.channel == Channel::Collective {
            self.tag = with_length(self.tag, self.call);
        }
        applies
    }

    pub fn set_tag(&mut self, tag: engine::MatchTag) {
        self.tag = tag;
    }

    #[inline]
    pub fn comm(&self) -> &'a Comm {
        self.comm
    }

    /// Whether ranks take turns on cores. Each wait may then cost a context switch, so the fewest
    /// rounds win, whatever the number of messages.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        self.comm.process().is_crowded
    }

    #[inline]
    pub fn reducer(&self) -> &Reducer {
        &self.runner.reducer
    }

    /// The rank `distance` after this one in a ring; `distance` is at most the ring's size.
    #[inline]
    pub fn after(&self, distance: usize) -> usize {
        let rank = self.rank + distance;
        if rank < self.size {
            rank
        } else {
            rank - self.size
        }
    }

    /// The rank `distance` before this one.
    #[inline]
    pub fn before(&self, distance: usize) -> usize {
        self.after(self.size - distance)
    }

    #[inline]
    fn to(&self, peer: usize) -> Envelope {
        self.comm.routes()[peer]
            .get()
            .envelope(self.channel, self.tag)
    }

    #[inline]
    fn from(&self, peer: usize) -> Envelope {
        let process = self.comm.routes()[peer].get().process;
        self.comm.arrivals(process).envelope(self.channel, self.tag)
    }

    #[inline]
    fn leaves_out(&self, message: Chunk) -> bool {
        message.len() == 0 && !self.sends_empty
    }

    fn heap(&mut self) -> &mut Heap {
        self.heap.get_or_insert_default()
    }

    #[inline(never)]
    fn record(&mut self, step: Step) {
        let steps = &mut self.heap().steps;
        if steps.capacity() == 0 {
            steps.reserve_exact(USUAL_STEPS);
        }
        steps.push(step);
    }

    #[inline]
    pub fn start_send(&mut self, peer: usize, data: Chunk) {
        match self.to(peer) {
            _ if self.leaves_out(data) => {}
            to if self.is_blocking => {
                self.runner
                    .start_send(&mut self.comm.engine().lock(), to, data)
            }
            to => self.record(Step::Send(to, data)),
        }
    }

    #[inline]
    pub fn start_receive(&mut self, peer: usize, room: Chunk) {
        match self.from(peer) {
            _ if self.leaves_out(room) => {}
            from if self.is_blocking => {
                self.runner
                    .start_receive(&mut self.comm.engine().lock(), from, room)
            }
            from => self.record(Step::Receive(from, room)),
        }
    }

    /// Waits for every receive that has been started.
    pub fn wait_for_receives(&mut self) -> Result<()> {
        match self.is_blocking {
            true => self
                .comm
                .engine()
                .wait_until(|core| self.runner.has_received(core).then_some(()))?,
            false => self.record(Step::WaitForReceives),
        }
        Ok(())
    }

    /// Waits for every send and receive that has been started.
    #[inline]
    pub fn wait(&mut self) -> Result<()> {
        if self.is_blocking && self.runner.is_idle() {
            Ok(())
        } else {
            self.wait_in_earnest()
        }
    }

    fn wait_in_earnest(&mut self) -> Result<()> {
        match self.is_blocking {
            true => self
                .comm
                .engine()
                .wait_until(|core| self.runner.has_finished(core).then_some(()))?,
            false => self.record(Step::WaitForAll),
        }
        Ok(())
    }

    /// Sends and waits. Nothing else may be in flight.
    #[inline]
    pub fn send(&mut self, peer: usize, data: Chunk) -> Result<()> {
        self.start_send(peer, data);
        self.wait()
    }

    /// Receives and waits. No other receive may be in flight.
    #[inline]
    pub fn receive(&mut self, peer: usize, room: Chunk) -> Result<()> {
        if self.leaves_out(room) {
            return Ok(());
        }
        if !self.is_blocking || self.runner.error.is_some() {
            self.start_receive(peer, room);
            return self.wait_for_receives();
        }
        let end = self.comm.engine().recv(self.from(peer), room.0)?;
        self.runner.received(end, room);
        Ok(())
    }

    /// Sends and receives at the same time, and waits.
    #[inline]
    pub fn exchange(&mut self, to: usize, data: Chunk, from: usize, room: Chunk) -> Result<()> {
        self.start_send(to, data);
        self.receive(from, room)?;
        self.wait()
    }

    /// Copies as a message to this rank would.
    #[inline]
    pub fn copy(&mut self, from: Chunk, to: Chunk) {
        match self.is_blocking {
            _ if from == to => {}
            true => self.runner.copy(from, to),
            false => self.record(Step::Copy { from, to }),
        }
    }

    /// Computes `inout = input op inout`.
    #[inline]
    pub fn reduce(&mut self, input: Chunk, inout: Chunk) {
        match self.is_blocking {
            true => self.runner.reduce(input, inout),
            false => self.record(Step::Reduce { input, inout }),
        }
    }

    /// `len` bytes that are the collective's own. They must be written before they are read.
    #[inline]
    pub fn scratch(&mut self, len: usize) -> Result<Chunk> {
        if len > self.stack.len() {
            return self.allocate(len);
        }
        let chunk = self.stack.slice(0, len);
        self.stack = self.stack.skip(len.next_multiple_of(Staging::ALIGN));
        Ok(chunk)
    }

    fn allocate(&mut self, len: usize) -> Result<Chunk> {
        let bytes = Staging::new(len)?;
        // SAFETY: the bytes are kept until the collective ends.
        let chunk = Chunk(unsafe { bytes.bytes().extend() });
        self.heap().scratch.push(bytes);
        Ok(chunk)
    }

    /// The packed form of `buffer`, which is the buffer itself if it has no gaps.
    #[inline]
    pub fn open(&mut self, buffer: Buffer<'_>, access: Access) -> Result<Chunk> {
        match buffer.contiguous() {
            Some(bytes) => Ok(Chunk(bytes)),
            None => self.stage(buffer, access),
        }
    }

    fn stage(&mut self, buffer: Buffer<'_>, access: Access) -> Result<Chunk> {
        let packed = self.scratch(buffer.bytes())?;

        match (access, self.is_blocking) {
            (Access::Write, _) => {}
            (_, true) => self.runner.work(&Step::Pack(buffer.hold(), packed)),
            (_, false) => self.record(Step::Pack(buffer.hold(), packed)),
        }
        if access != Access::Read {
            self.heap().finale.push(Step::Unpack(buffer.hold(), packed));
        }
        Ok(packed)
    }

    /// The packed form of a block for each of `count` peers.
    #[inline]
    pub fn open_blocks(
        &mut self,
        blocks: Blocks<'_>,
        count: usize,
        access: Access,
    ) -> Result<Parts> {
        match blocks {
            Blocks::Uniform { all, each } => match each.saturating_mul(count) {
                total if total > all.count() => Err(too_few(all.count(), count)),
                total => Ok(Parts::Even {
                    all: self.open(all.part(0, total), access)?,
                    each: blocks.common_len(),
                }),
            },
            Blocks::Listed(list) if list.len() != count => Err(Error::new(
                Class::Arg,
                format!("{} blocks were given for {count} ranks", list.len()),
            )),
            Blocks::Listed(list) => {
                // A block may turn out shorter than its room.
                let access = if access == Access::Write {
                    Access::Update
                } else {
                    access
                };
                let chunks = list.iter().map(|&block| self.open(block, access));
                chunks.collect::<Result<_>>().map(Parts::Listed)
            }
        }
    }
}

#[cold]
fn too_few(items: usize, ranks: usize) -> Error {
    Error::new(
        Class::Count,
        format!("{items} items are too few for the blocks of {ranks} ranks"),
    )
}

impl Drop for Schedule<'_> {
    /// A collective that ends early, by a panic in a reduction or for want of memory, may leave
    /// the engine holding its chunks. Only stopping the engine takes them back.
    #[inline]
    fn drop(&mut self) {
        if !self.runner.is_idle() {
            self.comm
                .process()
                .stop("a collective ended with messages in flight");
        }
    }
}
