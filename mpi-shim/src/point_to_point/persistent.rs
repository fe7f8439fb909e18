//! Sends and receives that are described once and started many times. Such a request keeps its
//! communicator and datatype alive.
#![forbid(unsafe_code)]

use super::mode::Mode;
use crate::comm::Comm;
use crate::datatype::Buffer;
use crate::error::Result;
use crate::request::Request;
use crate::types::{Rank, Tag};

impl Comm {
    /// `MPI_Send_init` and its other modes.
    pub fn send_init(&self, buffer: Buffer<'_>, to: Rank, tag: Tag, mode: Mode) -> Result<Request> {
        self.destination(to, tag)?;
        let (comm, buffer) = (self.clone(), buffer.hold());
        let start = move || comm.start_send(buffer.get(), to, tag, mode);
        Ok(Request::persistent(start))
    }

    /// `MPI_Recv_init`.
    pub fn receive_init(&self, buffer: Buffer<'_>, from: Rank, tag: Tag) -> Result<Request> {
        self.source(from, tag)?;
        let (comm, buffer) = (self.clone(), buffer.hold());
        let start = move || comm.start_receive(buffer.get(), from, tag);
        Ok(Request::persistent(start))
    }
}
