//! A send and a receive that are started together.
#![forbid(unsafe_code)]

use super::mode::Mode;
use crate::comm::Comm;
use crate::datatype::Buffer;
use crate::error::Result;
use crate::request::Request;
use crate::types::{Rank, Tag};

impl Comm {
    /// `MPI_Isendrecv`.
    pub fn start_send_receive(
        &self,
        send: Buffer<'_>,
        (to, send_tag): (Rank, Tag),
        receive: Buffer<'_>,
        from: (Rank, Tag),
    ) -> Result<Request> {
        let send = || self.start_send(send, to, send_tag, Mode::Standard);
        self.start_exchange(send, receive, from)
    }

    /// `MPI_Isendrecv_replace`.
    pub fn start_send_receive_replace(
        &self,
        buffer: Buffer<'_>,
        (to, send_tag): (Rank, Tag),
        from: (Rank, Tag),
    ) -> Result<Request> {
        let send_copy = || match self.destination(to, send_tag)? {
            Some(envelope) => self.start_staged_send(buffer, envelope, Mode::Standard),
            None => Ok(Request::finished_send()),
        };
        self.start_exchange(send_copy, buffer, from)
    }

    fn start_exchange(
        &self,
        send: impl FnOnce() -> Result<Request>,
        receive: Buffer<'_>,
        (from, tag): (Rank, Tag),
    ) -> Result<Request> {
        // A call that is refused must send nothing.
        self.source(from, tag)?;
        let send = send()?;
        match self.start_receive(receive, from, tag) {
            Ok(receive) => Ok(Request::exchange(send, receive)),
            Err(error) => send.free(self.process()).and(Err(error)),
        }
    }
}
