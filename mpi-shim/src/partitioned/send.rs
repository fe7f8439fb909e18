//! The sender's side.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use smallvec::SmallVec;

use super::partitions::{Partitions, index_of};
use super::wire::{Greeting, Note, Run};
use crate::base::locked;
use crate::comm::{Channel, Comm, Process};
use crate::datatype::Buffer;
use crate::engine::{Core, Envelope, SendMode};
use crate::error::{Class, Error, Result};
use crate::request::{Operation, Request};
use crate::staging::Staging;
use crate::types::{Rank, Status, Tag};

/// The right to mark a send's partitions ready. Any number of threads may do so at once, while
/// another waits for the request.
pub struct PartitionedSend {
    partitions: Partitions,
    /// `None` for [`Rank::NULL`].
    to: Option<Envelope>,
    /// Which partitions the current start still awaits.
    awaited: Mutex<Vec<bool>>,
    /// How many have not left the buffer. The engine's lock orders its changes.
    unsent: Arc<AtomicUsize>,
}

impl Comm {
    /// `MPI_Psend_init`. `buffer` holds all the `partitions`.
    pub fn partitioned_send_init(
        &self,
        buffer: Buffer<'_>,
        partitions: usize,
        to: Rank,
        tag: Tag,
    ) -> Result<(Request, Arc<PartitionedSend>)> {
        let (partitions, tag) = (Partitions::new(buffer, partitions)?, tag.for_send()?);
        let route = self.route_or_null(to)?;
        let greeting = Greeting {
            partitions: partitions.count,
            each: partitions.each(),
            tag: self.process().new_tag(),
        };
        if let Some(route) = route {
            let to = route.envelope(Channel::PartitionGreetings, tag);
            Note::new(greeting)?.send(&mut self.engine().lock(), to);
        }
        let send = Arc::new(PartitionedSend {
            to: route.map(|route| route.envelope(Channel::Partitions, greeting.tag)),
            awaited: Mutex::new(vec![false; partitions.count]),
            unsent: Arc::default(),
            partitions,
        });
        let started = Arc::clone(&send);
        Ok((Request::persistent(move || Ok(started.start())), send))
    }
}

impl PartitionedSend {
    fn start(&self) -> Request {
        self.unsent.store(self.partitions.count, Relaxed);
        locked(&self.awaited).fill(true);
        Request::custom(Sending(Arc::clone(&self.unsent)))
    }

    /// `MPI_Pready` and its other forms. If one of `partitions` is refused, none is sent.
    pub fn mark_ready(
        &self,
        process: &Process,
        partitions: impl IntoIterator<Item = i32>,
    ) -> Result<()> {
        let runs = self.claim(partitions)?;
        for (sent, &run) in runs.iter().enumerate() {
            self.send(process, run)
                .inspect_err(|_| release(&mut locked(&self.awaited), &runs[sent..]))?;
        }
        Ok(())
    }

    /// Takes `partitions` from those that are awaited, and joins the consecutive ones.
    fn claim(&self, partitions: impl IntoIterator<Item = i32>) -> Result<SmallVec<[Run; 1]>> {
        let (mut awaited, mut runs) = (locked(&self.awaited), SmallVec::<[Run; 1]>::new());
        let claimed = partitions.into_iter().try_for_each(|partition| {
            let first = index_of(partition, awaited.len())?;
            if !std::mem::take(&mut awaited[first]) {
                let message =
                    format!("partition {first} is ready already, or the request is not started");
                return Err(Error::new(Class::Request, message));
            }
            match runs.last_mut() {
                Some(run) if run.first + run.count == first => run.count += 1,
                _ => runs.push(Run { first, count: 1 }),
            }
            Ok(())
        });
        claimed.inspect_err(|_| release(&mut awaited, &runs))?;
        Ok(runs)
    }

    fn send(&self, process: &Process, run: Run) -> Result<()> {
        let Some(to) = self.to else {
            self.unsent.fetch_sub(run.count, Relaxed);
            process.engine().wake();
            return Ok(());
        };
        let part = self.partitions.part(run.first, run.count);
        let (data, copy) = match part.contiguous() {
            Some(data) => (data, None),
            None => {
                let copy = Staging::packed(part)?;
                // SAFETY: the copy is kept until the send is complete.
                (unsafe { copy.bytes().extend() }, Some(copy))
            }
        };
        let (note, unsent) = (Note::new(run)?, Arc::clone(&self.unsent));
        // One hold of the lock keeps another thread's run from coming between the two messages.
        let mut core = process.engine().lock();
        note.send(&mut core, to);
        let id = core.isend(to, data.into(), SendMode::Standard);
        core.detach_then(id, move |core, _| {
            drop(copy);
            unsent.fetch_sub(run.count, Relaxed);
            // Another thread may be waiting for the request.
            core.activity().events += 1;
        });
        Ok(())
    }
}

/// Lets `runs` be marked ready again.
fn release(awaited: &mut [bool], runs: &[Run]) {
    runs.iter().for_each(|run| awaited[run.span(1)].fill(true));
}

/// One start, which ends when no partition is unsent.
struct Sending(Arc<AtomicUsize>);

impl Operation for Sending {
    fn is_complete(&mut self, _: &mut Core) -> bool {
        self.0.load(Relaxed) == 0
    }

    fn status(&mut self, _: &mut Status) -> Result<()> {
        Ok(())
    }
}
