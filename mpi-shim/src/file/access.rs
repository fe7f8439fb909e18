//! One rank's read or write, and carrying it out alone.
#![forbid(unsafe_code)]

use std::io;

use super::buffering::Buffering;
use super::data::Data;
use super::descriptor::Descriptor;
use super::hints::Hints;
use super::mode::Direction;
use super::pieces::Pieces;

/// Pieces of a file and as many bytes of data, with the file's settings at the time of the call.
pub(super) struct Access {
    pub direction: Direction,
    pub pieces: Pieces,
    pub data: Data,
    /// The mean length of a stretch of neighbouring bytes in the view.
    pub mean_stretch: usize,
    pub is_atomic: bool,
    pub hints: Hints,
}

impl Access {
    /// Returns how many bytes have moved, which is fewer than all only at the end of the file.
    pub fn run_alone(&mut self, descriptor: &Descriptor) -> io::Result<usize> {
        let (mut done, len) = (0, self.pieces.len());
        if len == 0 {
            return Ok(0);
        }
        let _lock = descriptor.lock(|| self.pieces.bounds(), self.direction, self.is_atomic)?;
        let mut buffering = Buffering::new(descriptor, self.hints.buffer_size());
        while done < len {
            let part = done..self.end_of_step(done);
            let pieces = self.pieces.part(part.clone());
            if self.direction == Direction::Write {
                buffering.write(&[(pieces, self.data.bytes(part.clone()))])?;
            } else {
                let found = buffering.read(&[(pieces, self.data.room(part.clone()))])?[0];
                self.data.keep(done..done + found);
                if found < part.len() {
                    return Ok(done + found);
                }
            }
            done = part.end;
        }
        Ok(done)
    }

    /// How far one step goes from the byte `start`, so that it needs no more than one buffer.
    fn end_of_step(&self, start: usize) -> usize {
        let (size, len) = (self.hints.buffer_size(), self.pieces.len());
        let may_sieve = self.direction == Direction::Read
            && self.pieces.is_ascending()
            && self.mean_stretch < size;
        if may_sieve {
            (self.pieces).count_before(self.pieces.offset_of(start) + size as u64)
        } else if self.data.is_contiguous() {
            len
        } else {
            len.min(start + size)
        }
    }
}
