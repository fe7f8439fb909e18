//! The room that a program gives buffered sends. It only sets how many bytes may be in flight:
//! copies are kept on the heap, so a message needs no overhead and the space never fragments.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use crate::base::locked;
use crate::error::{Class, Error, Result};

/// The place for the buffer of a process, a session or a communicator. A clone is the same place. Its lock is
/// taken after the engine's.
#[derive(Clone, Default)]
pub struct Attached(Arc<Mutex<Space>>);

/// Names a message by its place among all that have used the buffer.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u64);

#[derive(Default)]
struct Space {
    /// The address and size of the buffer.
    buffer: Option<(usize, usize)>,
    /// The length of each message that has yet to leave, and their sum.
    messages: BTreeMap<Ticket, usize>,
    in_flight: usize,
    latest: Ticket,
}

impl Attached {
    /// `MPI_Buffer_attach`. A `size` of `usize::MAX` sets no limit.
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

    pub(crate) fn has_buffer(&self) -> bool {
        locked(&self.0).buffer.is_some()
    }

    /// The buffer's address and size, unless it is in use.
    pub(crate) fn try_detach(&self) -> Option<(usize, usize)> {
        let mut space = locked(&self.0);
        (space.in_flight == 0).then(|| space.buffer.take().unwrap_or_default())
    }

    pub(crate) fn reserve(&self, len: usize) -> Result<Ticket> {
        let mut space = locked(&self.0);
        let (size, in_flight) = (space.buffer.map_or(0, |(_, size)| size), space.in_flight);
        if len > size.saturating_sub(in_flight) {
            let message = format!(
                "a buffered send of {len} bytes does not fit: {size} bytes are attached, \
                 and {in_flight} are in use"
            );
            return Err(Error::new(Class::Buffer, message));
        }
        let ticket = Ticket(space.latest.0 + 1);
        space.messages.insert(ticket, len);
        (space.latest, space.in_flight) = (ticket, in_flight + len);
        Ok(ticket)
    }

    pub(crate) fn release(&self, ticket: Ticket) {
        let mut space = locked(&self.0);
        space.in_flight -= space.messages.remove(&ticket).unwrap_or(0);
    }

    pub(crate) fn latest(&self) -> Ticket {
        locked(&self.0).latest
    }

    /// Whether the message of `ticket` has left, and every earlier one.
    pub(crate) fn is_flushed_to(&self, ticket: Ticket) -> bool {
        locked(&self.0).messages.range(..=ticket).next().is_none()
    }
}
