//! Buffered sends. The attached buffer only sets how many bytes may be in flight: copies are kept
//! on the heap, so a message needs no overhead and the space never fragments.

use std::sync::{Arc, Mutex};

use crate::engine::{Envelope, SendMode};
use crate::process::locked;
use crate::raw::{Buffer, Process};
use crate::staging::Staging;
use crate::{Class, Error, Result};

/// The buffer of `MPI_Buffer_attach`. Its lock is taken after the engine's.
#[derive(Default)]
pub(crate) struct Attached(Arc<Mutex<Space>>);

#[derive(Default)]
struct Space {
    /// The address and size of the buffer.
    buffer: Option<(usize, usize)>,
    in_flight: usize,
}

impl Attached {
    fn reserve(&self, len: usize) -> Result<()> {
        let mut space = locked(&self.0);
        let (size, in_flight) = (space.buffer.map_or(0, |(_, size)| size), space.in_flight);
        if len > size.saturating_sub(in_flight) {
            let message = format!(
                "a buffered send of {len} bytes does not fit: {size} bytes are attached, \
                 and {in_flight} are in use"
            );
            return Err(Error::new(Class::Buffer, message));
        }
        space.in_flight += len;
        Ok(())
    }
}

impl Process {
    /// `MPI_Buffer_attach`.
    pub fn attach_buffer(&self, start: *mut u8, size: usize) -> Result<()> {
        let mut space = locked(&self.attached.0);
        if space.buffer.is_some_and(|(_, size)| size > 0) {
            return Err(Error::new(Class::Buffer, "a buffer is already attached"));
        }
        if start.is_null() && size > 0 {
            return Err(Error::new(Class::Buffer, "the buffer is null"));
        }
        space.buffer = Some((start.expose_provenance(), size));
        Ok(())
    }

    /// `MPI_Buffer_detach`: waits until every buffered message has left. With no buffer attached,
    /// it gives an empty one.
    pub fn detach_buffer(&self) -> Result<(*mut u8, usize)> {
        let (address, size) = self.engine().wait_until(|_| {
            let mut space = locked(&self.attached.0);
            (space.in_flight == 0).then(|| space.buffer.take().unwrap_or_default())
        })?;
        Ok((std::ptr::with_exposed_provenance_mut(address), size))
    }

    pub(super) fn send_buffered(&self, buffer: Buffer<'_>, to: Envelope) -> Result<()> {
        let (copy, len) = (Staging::packed(buffer)?, buffer.bytes());
        if self.attached.reserve(len).is_err() {
            // Earlier messages may have been received without this rank noticing.
            self.engine().progress()?;
            self.attached.reserve(len)?;
        }
        let (space, mut core) = (Arc::clone(&self.attached.0), self.engine().lock());
        // SAFETY: the copy is kept until the send is complete.
        let data = unsafe { copy.bytes().extend() };
        let id = core.isend(to, data.into(), SendMode::Standard);
        core.detach_then(id, move |_, _| {
            drop(copy);
            locked(&space).in_flight -= len;
        });
        Ok(())
    }
}
