//! Looking at a message before receiving it.
#![forbid(unsafe_code)]

use super::staged::{self, Source};
use crate::comm::{Comm, Process};
use crate::datatype::Buffer;
use crate::engine::Matched;
use crate::error::Result;
use crate::request::Request;
use crate::types::{Rank, Status, Tag};

/// `MPI_Message`: a message that no other receive can match any more.
#[derive(Debug)]
pub struct Message {
    /// `None` for the message from [`Rank::NULL`].
    matched: Option<Matched>,
    status: Status,
}

impl Message {
    /// `MPI_MESSAGE_NO_PROC`.
    pub fn null() -> Self {
        Self {
            matched: None,
            status: Status::NOBODY,
        }
    }

    /// Whether it is from [`Rank::NULL`].
    pub fn is_null(&self) -> bool {
        self.matched.is_none()
    }

    /// Its source, tag and length.
    pub fn status(&self) -> Status {
        self.status
    }

    /// `MPI_Mrecv`.
    pub fn receive(self, process: &Process, buffer: Buffer<'_>, status: &mut Status) -> Result<()> {
        self.start_receive(process, buffer)?.wait(process, status)
    }

    /// `MPI_Imrecv`.
    pub fn start_receive(self, process: &Process, buffer: Buffer<'_>) -> Result<Request> {
        let Some(matched) = self.matched else {
            return Ok(Request::complete(self.status));
        };
        let post = |room| process.engine().lock().irecv_matched(matched, room);
        match buffer.contiguous() {
            Some(room) => Ok(Request::receiving(post(room), self.status.source)),
            None => staged::receive(buffer, Source::Known(self.status.source), post),
        }
    }
}

impl Comm {
    /// `MPI_Probe`.
    pub fn probe(&self, from: Rank, tag: Tag) -> Result<Status> {
        let Some(envelope) = self.source(from, tag)? else {
            return Ok(Status::NOBODY);
        };
        let found = self.engine().wait_until(|core| core.probe(envelope))?;
        Ok(self.status_of(found, from))
    }

    /// `MPI_Iprobe`.
    pub fn try_probe(&self, from: Rank, tag: Tag) -> Result<Option<Status>> {
        let Some(envelope) = self.source(from, tag)? else {
            return Ok(Some(Status::NOBODY));
        };
        let found = self.engine().poll(|core| core.probe(envelope))?;
        Ok(found.map(|found| self.status_of(found, from)))
    }

    /// `MPI_Mprobe`.
    pub fn claim(&self, from: Rank, tag: Tag) -> Result<Message> {
        let Some(envelope) = self.source(from, tag)? else {
            return Ok(Message::null());
        };
        let (matched, found) = self
            .engine()
            .wait_until(|core| core.probe_matched(envelope))?;
        Ok(Message {
            matched: Some(matched),
            status: self.status_of(found, from),
        })
    }

    /// `MPI_Improbe`.
    pub fn try_claim(&self, from: Rank, tag: Tag) -> Result<Option<Message>> {
        let Some(envelope) = self.source(from, tag)? else {
            return Ok(Some(Message::null()));
        };
        let found = self.engine().poll(|core| core.probe_matched(envelope))?;
        Ok(found.map(|(matched, found)| Message {
            matched: Some(matched),
            status: self.status_of(found, from),
        }))
    }
}
