//! Sends and receives that are described once and started many times.

use super::Mode;
use crate::datatype::HeldBuffer;
use crate::raw::{Buffer, Comm, Request};
use crate::{Rank, Result, Tag};

/// The arguments of a persistent request. It keeps its communicator and datatype alive.
pub(crate) struct Persistent {
    /// The latest operation, which is never persistent itself.
    pub current: Request,
    comm: Comm,
    buffer: HeldBuffer,
    peer: Rank,
    tag: Tag,
    /// `None` for a receive.
    mode: Option<Mode>,
}

impl Persistent {
    pub(crate) fn start(&mut self) -> Result<()> {
        let buffer = self.buffer.get();
        self.current = match self.mode {
            Some(mode) => self.comm.start_send(buffer, self.peer, self.tag, mode),
            None => self.comm.start_receive(buffer, self.peer, self.tag),
        }?;
        Ok(())
    }
}

impl Comm {
    /// `MPI_Send_init` and its other modes.
    pub fn send_init(&self, buffer: Buffer<'_>, to: Rank, tag: Tag, mode: Mode) -> Result<Request> {
        self.destination(to, tag)?;
        Ok(self.persistent(buffer, to, tag, Some(mode)))
    }

    /// `MPI_Recv_init`.
    pub fn receive_init(&self, buffer: Buffer<'_>, from: Rank, tag: Tag) -> Result<Request> {
        self.source(from, tag)?;
        Ok(self.persistent(buffer, from, tag, None))
    }

    fn persistent(&self, buffer: Buffer<'_>, peer: Rank, tag: Tag, mode: Option<Mode>) -> Request {
        Request::persistent(Persistent {
            current: Request::INACTIVE,
            comm: self.clone(),
            buffer: buffer.hold(),
            peer,
            tag,
            mode,
        })
    }
}
