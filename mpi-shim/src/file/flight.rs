//! Messages of one step of two-phase I/O, on a communicator that only its file uses.

use std::marker::PhantomData;

use crate::base::{Lent, LentMut};
use crate::comm::{Channel, Comm};
use crate::engine::{MatchTag, RequestId, SendMode};
use crate::error::Result;

/// Sends or receives that are under way. Each pair of ranks starts theirs in the same order.
struct Flight<'a> {
    comm: &'a Comm,
    requests: Vec<RequestId>,
    bytes: PhantomData<Lent<'a>>,
}

/// Sends each of `messages` to its rank, and does other work `meanwhile`.
pub(super) fn send<'a>(
    comm: &'a Comm,
    messages: impl IntoIterator<Item = (usize, Lent<'a>)>,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let mut flight = Flight::new(comm);
    for (rank, data) in messages {
        let route = comm.routes()[rank].get();
        let to = route.envelope(Channel::PointToPoint, MatchTag(0));
        // SAFETY: before the flight is gone, the send has completed or the rank has stopped.
        let data = unsafe { data.extend() };
        let request = comm.engine().lock().isend(to, data, SendMode::Standard);
        flight.requests.push(request);
    }
    meanwhile()?;
    flight.wait().map(drop)
}

/// As [`send`], and returns the length of each message.
pub(super) fn receive<'a>(
    comm: &'a Comm,
    rooms: impl IntoIterator<Item = (usize, LentMut<'a>)>,
    meanwhile: impl FnOnce() -> Result<()>,
) -> Result<Vec<usize>> {
    let mut flight = Flight::new(comm);
    for (rank, room) in rooms {
        let route = comm.arrivals(comm.routes()[rank].get().process);
        let from = route.envelope(Channel::PointToPoint, MatchTag(0));
        // SAFETY: as for a send.
        let room = unsafe { room.extend() };
        flight.requests.push(comm.engine().lock().irecv(from, room));
    }
    meanwhile()?;
    flight.wait()
}

impl<'a> Flight<'a> {
    fn new(comm: &'a Comm) -> Self {
        Self {
            comm,
            requests: Vec::new(),
            bytes: PhantomData,
        }
    }

    fn wait(mut self) -> Result<Vec<usize>> {
        let wait = |&request: &RequestId| Ok(self.comm.engine().wait(request)?.len);
        let lengths = self.requests.iter().map(wait).collect::<Result<_>>()?;
        self.requests.clear();
        Ok(lengths)
    }
}

impl Drop for Flight<'_> {
    fn drop(&mut self) {
        if !self.requests.is_empty() {
            (self.comm.process()).stop("a collective access to a file was cut short");
        }
    }
}
