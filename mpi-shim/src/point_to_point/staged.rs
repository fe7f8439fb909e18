//! Sends and receives that need more than the engine does: packing, or translating a source.

use std::mem::ManuallyDrop;

use super::Mode;
use crate::engine::{self, Core, Envelope};
use crate::raw::{Buffer, Comm, Group, Layout, Operation, Process, Request};
use crate::staging::Staging;
use crate::{Rank, Result, Status};

/// How a staged operation's status is made.
pub(super) enum Source {
    /// It is a send.
    Here,
    Known(Rank),
    Among(Group),
}

/// Where a packed message belongs.
struct Destination {
    address: *mut u8,
    layout: Layout,
}

// SAFETY: the memory is the operation's until it completes, on whichever thread that is.
unsafe impl Send for Destination {}

/// The packed form of a message, which the engine may be using.
struct Packed {
    bytes: Staging,
    destination: Option<Destination>,
}

impl Packed {
    /// Ends the copy, once the engine has finished with it.
    fn finish(self, end: engine::Outcome) {
        if let (Some(to), false) = (self.destination, end.cancelled) {
            // SAFETY: the engine stored `len` bytes, and no more than the destination holds.
            unsafe {
                to.layout
                    .unpack(to.address, 0, self.bytes.as_ptr(), end.len)
            };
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
    post: impl FnOnce(*mut u8, usize) -> engine::RequestId,
) -> Result<Request> {
    if let Some(start) = buffer.contiguous() {
        return Ok(Staged::request(post(start, buffer.bytes()), source, None));
    }
    let bytes = Staging::new(buffer.bytes())?;
    let id = post(bytes.as_ptr(), buffer.bytes());
    let layout = buffer.datatype.layout().clone();
    let destination = Some(Destination {
        address: buffer.address,
        layout,
    });
    Ok(Staged::request(
        id,
        source,
        Some(Packed { bytes, destination }),
    ))
}

impl Comm {
    #[inline(never)]
    pub(super) unsafe fn send_staged(
        &self,
        buffer: Buffer<'_>,
        to: Envelope,
        mode: Mode,
    ) -> Result<()> {
        // SAFETY: the contract is the same.
        unsafe { self.start_staged_send(buffer, to, mode) }?
            .wait(self.process(), &mut { Status::EMPTY })
    }

    #[inline(never)]
    pub(super) unsafe fn start_staged_send(
        &self,
        buffer: Buffer<'_>,
        to: Envelope,
        mode: Mode,
    ) -> Result<Request> {
        // SAFETY: the contract is the same, and the request keeps the copy until it is sent.
        unsafe {
            let Some(mode) = mode.direct() else {
                return self
                    .process()
                    .send_buffered(buffer, to)
                    .map(|()| Request::finished_send());
            };
            let bytes = Staging::packed(buffer)?;
            Ok(
                match self.engine().lock().isend(
                    to,
                    engine::Lent::new(bytes.as_ptr(), buffer.bytes()),
                    mode,
                ) {
                    engine::RequestId::COMPLETE => Request::finished_send(),
                    id => Staged::request(
                        id,
                        Source::Here,
                        Some(Packed {
                            bytes,
                            destination: None,
                        }),
                    ),
                },
            )
        }
    }
}
