//! The calls that read and write: blocking, non-blocking and split.
#![forbid(unsafe_code)]

use std::mem::discriminant;

use super::access::Access;
use super::data::Data;
use super::mode::Direction;
use super::open_file::{File, Settings};
use super::pointers::Place;
use crate::base::locked;
use crate::datatype::Buffer;
use crate::error::{Class, Error, Result};
use crate::request::Request;
use crate::types::Status;

/// A call that reads or writes.
#[derive(Clone, Copy)]
pub struct Transfer<'a> {
    /// Which way the data moves.
    pub direction: Direction,
    /// Where it is in the file.
    pub place: Place,
    /// Where it is in memory.
    pub buffer: Buffer<'a>,
    /// Whether all the file's ranks make the call.
    pub is_collective: bool,
}

impl Settings {
    fn access(&self, direction: Direction, position: u64, data: Data) -> Result<Access> {
        let len = match direction {
            Direction::Read if self.view.is_empty() => 0,
            _ => data.len(),
        };
        Ok(Access {
            direction,
            pieces: self.view.pieces(position, len)?,
            data,
            mean_stretch: self.view.mean_stretch,
            is_atomic: self.is_atomic,
            hints: self.hints,
        })
    }

    /// What a rank whose own call is refused brings to a collective one, so that no other hangs.
    fn no_access(&self, direction: Direction) -> Result<Access> {
        self.access(direction, 0, Data::native(Buffer::empty(), direction))
    }
}

impl File {
    /// Checks a call, and moves the pointer that it uses.
    fn prepare(&self, transfer: Transfer<'_>, settings: &Settings) -> Result<Access> {
        let (direction, view) = (transfer.direction, &settings.view);
        let measured = self.mode().allow(direction).and_then(|()| {
            let data = Data::new(transfer.buffer, direction, &view.representation)?;
            Ok((view.etypes_in(data.len())?, data))
        });
        let etypes = measured.as_ref().map_or(0, |it| it.0);
        if transfer.place != Place::Shared {
            self.mode().allow_random_access()?;
        }
        let position = (self.pointers).claim(transfer.place, etypes, transfer.is_collective)?;
        settings.access(direction, position, measured?.1)
    }

    /// A blocking call.
    pub fn run(&self, transfer: Transfer<'_>) -> Result<Status> {
        let settings = self.settings();
        let access = self.prepare(transfer, &settings);
        if access.is_err() && transfer.is_collective {
            (self.executor).run(settings.no_access(transfer.direction)?, true)?;
        }
        let (data, len) = self.executor.run(access?, transfer.is_collective)?;
        if transfer.place == Place::Individual {
            // As with ROMIO, a read leaves the pointer at the end of the file, and not beyond.
            let unread = (data.len() - len) / settings.view.unit;
            self.pointers.take_back_individual(unread as u64);
        }
        let mut status = Status::EMPTY;
        status.bytes = data.finish(len)?;
        Ok(status)
    }

    /// A non-blocking call, which is not both collective and at the shared pointer.
    pub fn start(&self, transfer: Transfer<'_>) -> Result<Request> {
        let settings = self.settings();
        let access = self.prepare(transfer, &settings);
        if access.is_err() && transfer.is_collective {
            let request = (self.executor).start(settings.no_access(transfer.direction)?, true)?;
            request.free(self.comm().process())?;
        }
        self.executor.start(access?, transfer.is_collective)
    }

    /// The first half of a split collective call, which does all the work.
    pub fn begin(&self, transfer: Transfer<'_>) -> Result<()> {
        if locked(&self.split).is_some() {
            let message = "a split collective call on the file has begun and not ended";
            return Err(Error::new(Class::Io, message));
        }
        let status = self.run(transfer)?;
        *locked(&self.split) = Some((transfer.direction, transfer.place, status));
        Ok(())
    }

    /// The second half. Only the kind of `place` matters. One of the wrong kind fails, and still ends
    /// the call, since otherwise every later one would be refused.
    pub fn end(&self, direction: Direction, place: Place) -> Result<Status> {
        let matches = |begun: &(Direction, Place, Status)| {
            begun.0 == direction && discriminant(&begun.1) == discriminant(&place)
        };
        let none = || Error::new(Class::Io, "no split collective call of this kind has begun");
        let begun = locked(&self.split).take();
        Ok(begun.filter(matches).ok_or_else(none)?.2)
    }
}
