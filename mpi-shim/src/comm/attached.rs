//! The buffer of `MPI_Buffer_attach`. It only sets how many bytes may be in flight: copies are kept
//! on the heap, so a message needs no overhead and the space never fragments.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};

use crate::base::locked;
use crate::error::{Class, Error, Result};

/// A clone is the same buffer. Its lock is taken after the engine's.
#[derive(Clone, Default)]
pub(crate) struct Attached(Arc<Mutex<Space>>);

#[derive(Default)]
struct Space {
    /// The address and size of the buffer.
    buffer: Option<(usize, usize)>,
    in_flight: usize,
}

impl Attached {
    pub fn reserve(&self, len: usize) -> Result<()> {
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

    pub fn release(&self, len: usize) {
        locked(&self.0).in_flight -= len;
    }

    pub fn attach(&self, start: *mut u8, size: usize) -> Result<()> {
        let mut space = locked(&self.0);
        if space.buffer.is_some_and(|(_, size)| size > 0) {
            return Err(Error::new(Class::Buffer, "a buffer is already attached"));
        }
        if start.is_null() && size > 0 {
            return Err(Error::new(Class::Buffer, "the buffer is null"));
        }
        space.buffer = Some((start.expose_provenance(), size));
        Ok(())
    }

    /// The buffer's address and size, unless it is in use.
    pub fn detach(&self) -> Option<(usize, usize)> {
        let mut space = locked(&self.0);
        (space.in_flight == 0).then(|| space.buffer.take().unwrap_or_default())
    }
}
