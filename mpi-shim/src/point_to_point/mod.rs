//! Sends and receives. Contiguous data goes straight to the engine; the rest is `staged`.

mod buffered;
mod envelope;
mod exchange;
mod mode;
mod persistent;
mod probe;
mod staged;

pub use mode::Mode;
pub use probe::Message;

use crate::comm::Comm;
use crate::datatype::Buffer;
use crate::error::{Error, Result};
use crate::request::Request;
use crate::types::{Rank, Status, Tag};

impl Comm {
    /// `MPI_Send` and its other modes.
    #[inline(always)]
    pub fn send(&self, buffer: Buffer<'_>, to: Rank, tag: Tag, mode: Mode) -> Result<()> {
        let (Some(data), Some(mode)) = (buffer.contiguous(), mode.direct()) else {
            std::hint::cold_path();
            return self.send_by_request(buffer, to, tag, mode);
        };
        let Some(envelope) = self.destination(to, tag)? else {
            return Ok(());
        };
        let sent = self.engine().send(envelope, data.into(), mode);
        sent.map_err(|failure| (*failure).into())
    }

    #[inline(never)]
    fn send_by_request(&self, buffer: Buffer<'_>, to: Rank, tag: Tag, mode: Mode) -> Result<()> {
        self.start_send(buffer, to, tag, mode)?
            .wait(self.process(), &mut { Status::EMPTY })
    }

    /// `MPI_Isend` and its other modes.
    #[inline(always)]
    pub fn start_send(
        &self,
        buffer: Buffer<'_>,
        to: Rank,
        tag: Tag,
        mode: Mode,
    ) -> Result<Request> {
        self.start_send_then(buffer, to, tag, mode, Ok)
    }

    /// As `start_send`, in the manner of [`Comm::start_receive_then`].
    #[inline(always)]
    pub fn start_send_then<R, E: From<Error>>(
        &self,
        buffer: Buffer<'_>,
        to: Rank,
        tag: Tag,
        mode: Mode,
        keep: impl FnOnce(Request) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        let Some(envelope) = self.destination(to, tag)? else {
            return keep(Request::finished_send());
        };
        let (Some(data), Some(mode)) = (buffer.contiguous(), mode.direct()) else {
            return keep(self.start_staged_send(buffer, envelope, mode)?);
        };
        let id = self.engine().lock().isend(envelope, data.into(), mode);
        keep(Request::sending(id))
    }

    /// `MPI_Recv`. The status is set even if the message was truncated.
    #[inline(always)]
    pub fn receive(
        &self,
        buffer: Buffer<'_>,
        from: Rank,
        tag: Tag,
        status: &mut Status,
    ) -> Result<()> {
        let (Some(envelope), Some(room)) = (self.source(from, tag)?, buffer.contiguous()) else {
            return self.receive_by_request(buffer, from, tag, status);
        };
        let end = self.engine().recv(envelope, room)?;
        self.status_of(end, from).deliver(end.truncated, status)
    }

    #[inline(never)]
    fn receive_by_request(
        &self,
        buffer: Buffer<'_>,
        from: Rank,
        tag: Tag,
        status: &mut Status,
    ) -> Result<()> {
        self.start_receive(buffer, from, tag)?
            .wait(self.process(), status)
    }

    /// `MPI_Irecv`.
    #[inline(always)]
    pub fn start_receive(&self, buffer: Buffer<'_>, from: Rank, tag: Tag) -> Result<Request> {
        self.start_receive_then(buffer, from, tag, Ok)
    }

    /// As `start_receive`, and gives the request to `keep`. The usual request is then made where it is
    /// kept, and not moved there.
    #[inline(always)]
    pub fn start_receive_then<R, E: From<Error>>(
        &self,
        buffer: Buffer<'_>,
        from: Rank,
        tag: Tag,
        keep: impl FnOnce(Request) -> std::result::Result<R, E>,
    ) -> std::result::Result<R, E> {
        let Some(envelope) = self.source(from, tag)? else {
            return keep(Request::complete(Status::NOBODY));
        };
        let post = |room| self.engine().lock().irecv(envelope, room);
        match buffer.contiguous() {
            Some(room) if from != Rank::ANY || self.peers().is_identity() => {
                let id = self.engine().lock().irecv(envelope, room);
                keep(Request::receiving(id, from))
            }
            _ => keep(staged::receive(
                buffer,
                staged::Source::Among(self.peers().clone()),
                post,
            )?),
        }
    }

    /// `MPI_Sendrecv`.
    #[inline]
    #[expect(clippy::too_many_arguments, reason = "they are the standard's")]
    pub fn send_receive(
        &self,
        send: Buffer<'_>,
        to: Rank,
        send_tag: Tag,
        receive: Buffer<'_>,
        from: Rank,
        receive_tag: Tag,
        status: &mut Status,
    ) -> Result<()> {
        // A call that is refused must send nothing.
        self.source(from, receive_tag)?;
        // The send is waited for whatever the receive gives.
        let mut sent = self.start_send(send, to, send_tag, Mode::Standard)?;
        let received = self.receive(receive, from, receive_tag, status);
        received.and(sent.wait(self.process(), &mut { Status::EMPTY }))
    }
}
