//! Buffered sends.

use crate::comm::Process;
use crate::datatype::Buffer;
use crate::engine::{Envelope, SendMode};
use crate::error::Result;
use crate::staging::Staging;

impl Process {
    /// `MPI_Buffer_attach`.
    pub fn attach_buffer(&self, start: *mut u8, size: usize) -> Result<()> {
        self.attached.attach(start, size)
    }

    /// `MPI_Buffer_detach`: waits until every buffered message has left. With no buffer attached,
    /// it gives an empty one.
    pub fn detach_buffer(&self) -> Result<(*mut u8, usize)> {
        let (address, size) = self.engine().wait_until(|_| self.attached.detach())?;
        Ok((std::ptr::with_exposed_provenance_mut(address), size))
    }

    pub(super) fn send_buffered(&self, buffer: Buffer<'_>, to: Envelope) -> Result<()> {
        let (copy, len) = (Staging::packed(buffer)?, buffer.bytes());
        if self.attached.reserve(len).is_err() {
            // Earlier messages may have been received without this rank noticing.
            self.engine().progress()?;
            self.attached.reserve(len)?;
        }
        let (space, mut core) = (self.attached.clone(), self.engine().lock());
        // SAFETY: the copy is kept until the send is complete.
        let data = unsafe { copy.bytes().extend() };
        let id = core.isend(to, data.into(), SendMode::Standard);
        core.detach_then(id, move |_, _| {
            drop(copy);
            space.release(len);
        });
        Ok(())
    }
}
