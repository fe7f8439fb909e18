//! Posting many receives in one call of the device.

use arrayvec::ArrayVec;
use provider::PostError;
use provider::abi::RecvWr;

use super::{Fault, Ledger, RECEIVE, Summary};
use crate::error::Call;
use crate::memory::Span;
use crate::raw::{self, Segment, WorkRequest};
use crate::{Buffer, BufferPool, ErrorKind, Memory, Result};

/// How many receives go to the device in one call.
const BATCH: usize = 32;

/// Gives the device the list that starts at its argument.
pub(crate) trait PostList: Fn(*const RecvWr) -> Result<(), PostError<RecvWr>> {}
impl<F: Fn(*const RecvWr) -> Result<(), PostError<RecvWr>>> PostList for F {}

impl Ledger {
    /// Posts `buffers` in order, and removes those that were posted.
    pub fn receive_all(
        &mut self,
        call: Call,
        id: u64,
        buffers: &mut Vec<Buffer>,
        post: impl PostList,
    ) -> Result<()> {
        // The next is then the last, which is cheap to take and to put back.
        buffers.reverse();
        let mut outcome = Ok(());
        while !buffers.is_empty() && outcome.is_ok() {
            let mut batch = ArrayVec::from_iter(std::iter::from_fn(|| buffers.pop()).take(BATCH));
            outcome = self.receive_batch(call, id, &mut batch, &post);
            buffers.extend(batch.into_iter().rev());
        }
        buffers.reverse();
        outcome
    }

    /// Posts buffers from `pool` until the queue is full or the pool is empty, and counts them.
    pub fn refill(
        &mut self,
        call: Call,
        id: u64,
        pool: &BufferPool,
        post: impl PostList,
    ) -> Result<usize> {
        let mut posted = 0;
        loop {
            let room = match self.admit() {
                Ok(_) => self.vacancies().take(BATCH).count(),
                Err(Fault::Full) => return Ok(posted),
                Err(fault) => return Err(fault.error(call)),
            };
            let mut batch = ArrayVec::from_iter(std::iter::from_fn(|| pool.take()).take(room));
            let taken = batch.len();
            match self.receive_batch(call, id, &mut batch, &post) {
                Err(error) if error.kind() != ErrorKind::QueueFull => return Err(error),
                _ => posted += taken - batch.len(),
            }
            if taken < BATCH || !batch.is_empty() {
                return Ok(posted);
            }
        }
    }

    fn vacancies(&self) -> impl Iterator {
        let next = |entry: &&super::Entry| self.entries.get(entry.next);
        std::iter::successors(self.entries.get(self.vacant), next)
    }

    /// Posts `batch` as one list, and leaves in it what was not posted.
    fn receive_batch(
        &mut self,
        call: Call,
        id: u64,
        batch: &mut ArrayVec<Buffer, BATCH>,
        post: impl PostList,
    ) -> Result<()> {
        let (mut list, mut outcome) = (ArrayVec::<RecvWr, BATCH>::new(), Ok(()));
        let mut segments = ArrayVec::<Option<Segment>, BATCH>::new();
        let mut rest = batch.take().into_iter();
        for buffer in rest.by_ref() {
            let mut memory = Memory::from(buffer);
            let gathered = (self.admit()).and_then(|_| self.gather(&mut memory, Span::whole));
            match gathered {
                Ok((0, _)) => segments.push(self.needs_segment.then_some(Segment::EMPTY)),
                Ok(_) => segments.push(Some(self.segments[0])),
                Err(fault) => {
                    outcome = Err(fault.error(call));
                    batch.extend(memory.into_buffer());
                    break;
                }
            }
            let wr_id = self.enter(Summary { id, ..RECEIVE }, &mut memory, None);
            list.push(RecvWr {
                wr_id,
                ..RecvWr::default()
            });
        }
        batch.extend(rest);
        for (wr, segment) in list.iter_mut().zip(&segments) {
            wr.set_segments(segment.as_slice());
        }
        let Err((accepted, error)) = raw::link_and_post(&mut list, post) else {
            return outcome;
        };
        for wr in list[accepted..].iter().rev() {
            if let Some(buffer) = self.withdraw(wr.wr_id).into_buffer() {
                batch.insert(0, buffer);
            }
        }
        Err(raw::post_error(call, error))
    }
}
