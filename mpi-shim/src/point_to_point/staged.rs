//! Sends and receives that need more than the engine does: packing, or translating a source.

use std::mem::ManuallyDrop;

use super::mode::Mode;
use crate::comm::{Comm, Process};
use crate::datatype::{Basic, Buffer, HeldBuffer};
use crate::engine::{self, Core, Envelope, LentMut};
use crate::error::Result;
use crate::group::Group;
use crate::request::{Operation, Request};
use crate::staging::Staging;
use crate::types::{Rank, Status, Tag};

/// How a staged operation's status is made.
pub(super) enum Source {
    /// It is a send.
    Here,
    Known(Rank),
    Among(Group),
}

/// The packed form of a message, which the engine may be using.
struct Packed {
    bytes: Staging,
    destination: Option<HeldBuffer>,
}

impl Packed {
    /// Ends the copy, once the engine has finished with it.
    fn finish(self, end: engine::Outcome) {
        if let (Some(to), false) = (self.destination, end.cancelled) {
            to.get().scatter(self.bytes.bytes().first(end.len).into());
        }
    }
}

struct Staged {
    id: engine::RequestId,
    end: Option<engine::Outcome>,
    source: Source,
    /// Leaked if the request is dropped while in progress.
    packed: ManuallyDrop<Option<Packed>>,
}

impl Staged {
    fn request(id: engine::RequestId, source: Source, packed: Option<Packed>) -> Request {
        Request::custom(Self {
            id,
            end: None,
            source,
            packed: ManuallyDrop::new(packed),
        })
    }

    fn finish(&mut self, end: engine::Outcome) {
        if let Some(packed) = self.packed.take() {
            packed.finish(end);
        }
    }
}

impl Operation for Staged {
    fn is_complete(&mut self, core: &mut Core) -> bool {
        self.end = core.take(self.id);
        self.end.is_some()
    }

    fn status(&mut self, status: &mut Status) -> Result<()> {
        let end = self.end.expect("only a complete request has a status");
        self.finish(end);
        let source = match &self.source {
            Source::Here => return Status::of_send(end).deliver(false, status),
            Source::Known(rank) => *rank,
            Source::Among(group) => group.rank_of(end.source).unwrap_or(Rank::ANY),
        };
        Status::of_receive(end, source).deliver(end.truncated, status)
    }

    fn cancel(&mut self, process: &Process) -> Result<()> {
        if self.end.is_none() {
            process.engine().lock().cancel(self.id);
        }
        Ok(())
    }

    fn free(mut self: Box<Self>, process: &Process) -> Result<()> {
        match self.end {
            Some(end) => self.finish(end),
            None => process
                .engine()
                .lock()
                .detach_then(self.id, move |_, end| self.finish(end)),
        }
        Ok(())
    }
}

/// Starts a receive into `buffer`; `post` gives the engine contiguous memory for it.
#[inline(never)]
pub(super) fn receive(
    buffer: Buffer<'_>,
    source: Source,
    post: impl FnOnce(LentMut<'static>) -> engine::RequestId,
) -> Result<Request> {
    if let Some(room) = buffer.contiguous() {
        return Ok(Staged::request(post(room), source, None));
    }
    let (bytes, destination) = (Staging::new(buffer.bytes())?, Some(buffer.hold()));
    // SAFETY: the request keeps the bytes until the receive is complete.
    let id = post(unsafe { bytes.bytes().extend() });
    Ok(Staged::request(
        id,
        source,
        Some(Packed { bytes, destination }),
    ))
}

impl Comm {
    #[inline(never)]
    pub(super) fn start_staged_send(
        &self,
        buffer: Buffer<'_>,
        to: Envelope,
        mode: Mode,
    ) -> Result<Request> {
        let Some(mode) = mode.direct() else {
            return self
                .send_buffered(buffer, to)
                .map(|()| Request::finished_send());
        };
        let (bytes, destination) = (Staging::packed(buffer)?, None);
        // SAFETY: the request keeps the bytes until the send is complete.
        let data = unsafe { bytes.bytes().extend() };
        Ok(match self.engine().lock().isend(to, data.into(), mode) {
            engine::RequestId::COMPLETE => Request::finished_send(),
            id => Staged::request(id, Source::Here, Some(Packed { bytes, destination })),
        })
    }

    /// `MPI_Sendrecv_replace`.
    pub fn send_receive_replace(
        &self,
        buffer: Buffer<'_>,
        to: Rank,
        send_tag: Tag,
        from: Rank,
        receive_tag: Tag,
        status: &mut Status,
    ) -> Result<()> {
        let (copy, byte) = (Staging::packed(buffer)?, Basic::Byte.datatype());
        // SAFETY: the copy is that long, and outlives the call.
        let send = unsafe { Buffer::unchecked(copy.bytes().as_ptr(), buffer.bytes(), byte) };
        self.send_receive(send, to, send_tag, buffer, from, receive_tag, status)
    }
}
