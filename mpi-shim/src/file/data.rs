//! The memory side of an access: a caller's buffer, as the stream of bytes that the file holds.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::mode::Direction;
use super::representation::Representation;
use crate::base::{Lent, LentMut};
use crate::datatype::{Buffer, HeldBuffer};
use crate::error::{Class, Error, Result};

pub(super) struct Data {
    buffer: HeldBuffer,
    direction: Direction,
    /// The whole stream, if the file's representation is not the one in memory.
    converted: Option<(Arc<Representation>, Vec<u8>)>,
    /// The part of the stream that is in use, if the buffer has gaps.
    packed: Vec<u8>,
}

impl Data {
    pub fn native(buffer: Buffer<'_>, direction: Direction) -> Self {
        Self {
            buffer: buffer.hold(),
            direction,
            converted: None,
            packed: Vec::new(),
        }
    }

    /// Data that is to be written is converted here.
    pub fn new(
        buffer: Buffer<'_>,
        direction: Direction,
        representation: &Arc<Representation>,
    ) -> Result<Self> {
        let mut data = Self::native(buffer, direction);
        let Some(conversion) = representation.conversion().filter(|_| buffer.bytes() > 0) else {
            return Ok(data);
        };
        let whole = buffer.stored_within(usize::MAX, &conversion.size_of)?;
        let mut stream = Vec::new();
        stream.try_reserve_exact(whole.stored).map_err(|_| {
            let message = format!("no memory to convert {} bytes", buffer.bytes());
            Error::new(Class::NoMem, message)
        })?;
        stream.resize(whole.stored, 0);
        match (direction, &conversion.encode) {
            (Direction::Read, _) => {}
            (Direction::Write, Some(encode)) => encode(buffer, whole.elements, &mut stream)?,
            (Direction::Write, None) => buffer.pack((&mut stream[..]).into(), &mut 0)?,
        }
        data.converted = Some((Arc::clone(representation), stream));
        Ok(data)
    }

    /// The length of the stream.
    pub fn len(&self) -> usize {
        let converted = self.converted.as_ref().map(|(_, stream)| stream.len());
        converted.unwrap_or(self.buffer.get().bytes())
    }

    /// Whether any part of the stream can be had without a copy.
    pub fn is_contiguous(&self) -> bool {
        self.converted.is_some() || self.buffer.get().contiguous().is_some()
    }

    /// Where the bytes `part` of the stream are to be read to. [`Data::keep`] must follow.
    pub fn room(&mut self, part: Range<usize>) -> LentMut<'_> {
        let whole = match &mut self.converted {
            Some((_, stream)) => Some((&mut stream[..]).into()),
            None => self.buffer.get().contiguous(),
        };
        match whole {
            Some(whole) => whole.skip(part.start).first(part.len()),
            None => at_least(&mut self.packed, part.len()),
        }
    }

    /// Takes the bytes `part` of the stream, which are at the start of the latest room.
    pub fn keep(&mut self, part: Range<usize>) {
        if !self.is_contiguous() {
            let packed = &self.packed[..part.len()];
            self.buffer.get().scatter_from(part.start, packed.into());
        }
    }

    /// The bytes `part` of the stream.
    pub fn bytes(&mut self, part: Range<usize>) -> Lent<'_> {
        if !self.is_contiguous() {
            let packed = at_least(&mut self.packed, part.len());
            self.buffer.get().gather_from(part.start, packed);
        }
        self.room(part).into()
    }

    /// Converts what was read, once `len` bytes of the stream have moved. Returns how many bytes
    /// of the caller's buffer those are.
    pub fn finish(self, len: usize) -> Result<usize> {
        let buffer = self.buffer.get();
        let Some((representation, mut stream)) = self.converted else {
            return Ok(len);
        };
        let conversion = representation.conversion().expect("it made the stream");
        let moved = buffer.stored_within(len, &conversion.size_of)?;
        if self.direction == Direction::Read && moved.elements > 0 {
            match &conversion.decode {
                Some(decode) => decode(buffer, moved.elements, &mut stream)?,
                None => buffer.scatter(stream[..moved.stored].into()),
            }
        }
        Ok(moved.native)
    }
}

/// The first `len` bytes of `scratch`, which grows if it must.
pub(super) fn at_least(scratch: &mut Vec<u8>, len: usize) -> LentMut<'_> {
    if scratch.len() < len {
        *scratch = vec![0; len.next_multiple_of(4096)];
    }
    (&mut scratch[..len]).into()
}
