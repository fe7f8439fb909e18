//! Buffered sends, and waiting for them to leave their buffer.

use crate::comm::{Attached, Comm, Process, Ticket};
use crate::datatype::Buffer;
use crate::engine::{Core, Envelope, SendMode};
use crate::error::Result;
use crate::request::{Operation, Request};
use crate::staging::Staging;
use crate::types::Status;

impl Attached {
    /// `MPI_Buffer_detach`: waits until every buffered message has left. With no buffer attached,
    /// it gives an empty one.
    pub fn detach(&self, process: &Process) -> Result<(*mut u8, usize)> {
        let (address, size) = process.engine().wait_until(|_| self.try_detach())?;
        Ok((std::ptr::with_exposed_provenance_mut(address), size))
    }

    /// `MPI_Buffer_iflush`: a request that completes once the messages sent so far have left.
    pub fn start_flush(&self) -> Request {
        Request::custom(Flush {
            attached: self.clone(),
            last: self.latest(),
        })
    }
}

struct Flush {
    attached: Attached,
    last: Ticket,
}

impl Operation for Flush {
    fn is_complete(&mut self, _: &mut Core) -> bool {
        self.attached.is_flushed_to(self.last)
    }

    fn status(&mut self, _: &mut Status) -> Result<()> {
        Ok(())
    }
}

impl Comm {
    /// Where its buffered sends go: its own buffer, or else its session's, or else the process's.
    fn attached_in_use(&self) -> Attached {
        let process = self.process();
        let of_session = self
            .group()
            .session()
            .and_then(|it| process.attached_to(it));
        let mut nearer = [self.attached()].into_iter().chain(&of_session);
        nearer
            .find(|it| it.has_buffer())
            .unwrap_or(process.attached())
            .clone()
    }

    pub(super) fn send_buffered(&self, buffer: Buffer<'_>, to: Envelope) -> Result<()> {
        let (copy, len) = (Staging::packed(buffer)?, buffer.bytes());
        let space = self.attached_in_use();
        let ticket = space.reserve(len).or_else(|_| {
            // Earlier messages may have been received without this rank noticing.
            self.engine().progress()?;
            space.reserve(len)
        })?;
        let mut core = self.engine().lock();
        // SAFETY: the copy is kept until the send is complete.
        let data = unsafe { copy.bytes().extend() };
        let id = core.isend(to, data.into(), SendMode::Standard);
        core.detach_then(id, move |_, _| {
            drop(copy);
            space.release(ticket);
        });
        Ok(())
    }
}
