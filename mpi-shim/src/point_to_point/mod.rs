//! Sends and receives. Contiguous data goes straight to the engine; the rest is `staged`.

mod buffered;
mod persistent;
mod probe;
mod staged;

pub(crate) use buffered::Attached;
pub(crate) use persistent::Persistent;
pub use probe::Message;

use crate::comm::Channel;
use crate::engine::{self, Envelope, SendMode, WorldRank};
use crate::raw::{Buffer, Comm, Request};

use crate::{Class, Error, Rank, Result, Status, Tag};

/// When a send may complete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As soon as its buffer may be used again.
    Standard,
    /// Once a receive has matched it.
    Synchronous,
    /// At once, if the attached buffer has room for it.
    Buffered,
    /// As `Standard`; the caller promises that the receive is posted.
    Ready,
}

impl Mode {
    /// `None` if the engine cannot be given the caller's buffer.
    #[inline]
    fn direct(self) -> Option<SendMode> {
        match self {
            Self::Standard | Self::Ready => Some(SendMode::Standard),
            Self::Synchronous => Some(SendMode::Synchronous),
            Self::Buffered => None,
        }
    }
}

impl Comm {
    /// Checks a send's rank and tag. `None` stands for [`Rank::NULL`].
    #[inline(always)]
    fn destination(&self, to: Rank, tag: Tag) -> Result<Option<Envelope>> {
        let tag = tag.for_send()?;
        match self.route(to) {
            Some(route) => Ok(Some(route.envelope(Channel::PointToPoint, tag))),
            None if to == Rank::NULL => Ok(None),
            None => Err(self.no_such_peer(Class::Rank, to)),
        }
    }

    /// Checks a receive's rank and tag. `None` stands for [`Rank::NULL`].
    #[inline(always)]
    fn source(&self, from: Rank, tag: Tag) -> Result<Option<Envelope>> {
        let tag = tag.for_receive()?;
        let process = match self.route(from) {
            Some(route) => route.process,
            None if from == Rank::ANY => WorldRank::ANY,
            None if from == Rank::NULL => return Ok(None),
            None => return Err(self.no_such_peer(Class::Rank, from)),
        };
        Ok(Some(
            self.arrivals(process).envelope(Channel::PointToPoint, tag),
        ))
    }

    /// The status of a receive or probe that asked for `from`.
    #[inline(always)]
    fn status_of(&self, end: engine::Outcome, from: Rank) -> Status {
        let source = match from {
            Rank::ANY => self.peers().rank_of(end.source).unwrap_or(from),
            _ => from,
        };
        Status::of_receive(end, source)
    }

    /// `MPI_Send` and its other modes.
    #[inline(always)]
    pub fn send(&self, buffer: Buffer<'_>, to: Rank, tag: Tag, mode: Mode) -> Result<()> {
        let Some(envelope) = self.destination(to, tag)? else {
            return Ok(());
        };
        match (buffer.contiguous(), mode.direct()) {
            (Some(data), Some(mode)) => Ok(self.engine().send(envelope, data.into(), mode)?),
            _ => self.send_staged(buffer, envelope, mode),
        }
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
