//! Reading and writing pieces in few system calls, through an image of a part of the file.
#![forbid(unsafe_code)]

use std::io;
use std::ops::Range;

use super::coverage::Coverage;
use super::data::at_least;
use super::descriptor::Descriptor;
use super::pieces::Pieces;
use crate::base::{Lent, LentMut};

/// A system call costs about as much as reading this many bytes that nobody wants.
const BYTES_PER_CALL: usize = 4096;

/// Serves shares, which are the pieces of one rank each, with their packed bytes.
pub(super) struct Buffering<'a> {
    descriptor: &'a Descriptor,
    /// The longest image.
    size: usize,
    image: Vec<u8>,
    coverage: Coverage,
}

/// The smallest range that holds all the shares.
pub(super) fn bounds_of<T>(shares: &[(Pieces, T)]) -> Range<u64> {
    let bounds = shares.iter().map(|(pieces, _)| pieces.bounds());
    let union = bounds.reduce(|all, it| all.start.min(it.start)..all.end.max(it.end));
    union.unwrap_or_default()
}

impl<'a> Buffering<'a> {
    pub fn new(descriptor: &'a Descriptor, size: usize) -> Self {
        Self {
            descriptor,
            size,
            image: Vec::new(),
            coverage: Coverage::default(),
        }
    }

    /// Writes each stretch that the shares fill. Holes are never written, not even with what they
    /// held a moment ago, since another rank may be writing there. Several shares fit in an image.
    pub fn write(&mut self, shares: &[(Pieces, Lent)]) -> io::Result<()> {
        let write = |offset, bytes: Lent, stretch: Range<usize>| {
            (self.descriptor).write_at(offset, bytes.first(stretch.end).skip(stretch.start))
        };
        if let [(pieces, packed)] = shares {
            return pieces.stretches(|offset, part| write(offset, *packed, part).map(|()| true));
        }
        let Range { start, end } = bounds_of(shares);
        let image = at_least(&mut self.image, (end - start) as usize);
        self.coverage.reset(image.len());
        for (pieces, packed) in shares {
            pieces.scatter(*packed, (start, image));
            pieces.series(|offset, runs| self.coverage.mark((offset - start) as usize, runs));
        }
        let mut stretches = self.coverage.stretches();
        stretches.try_for_each(|it| write(start + it.start as u64, image.into(), it))
    }

    /// Returns how many bytes of each share came before the end of the file.
    pub fn read(&mut self, shares: &[(Pieces, LentMut)]) -> io::Result<Vec<usize>> {
        let Range { start, end } = bounds_of(shares);
        let len = (end - start) as usize;
        if len > self.size || !is_dense(shares, len) {
            let read = |(pieces, room): &(Pieces, LentMut)| self.read_stretches(pieces, *room);
            return shares.iter().map(read).collect();
        }
        let image = at_least(&mut self.image, len);
        let image = image.first(self.descriptor.read_at(start, image)?);
        let sieve = |(pieces, room): &(Pieces, LentMut)| {
            let found = pieces.count_before(start + image.len() as u64);
            pieces.part(0..found).gather((start, image.into()), *room);
            found
        };
        Ok(shares.iter().map(sieve).collect())
    }

    fn read_stretches(&self, pieces: &Pieces, room: LentMut) -> io::Result<usize> {
        let mut found = 0;
        pieces.stretches(|offset, part| {
            found += (self.descriptor).read_at(offset, room.first(part.end).skip(part.start))?;
            Ok(found == part.end)
        })?;
        Ok(found)
    }
}

/// Whether reading all `len` bytes that the shares lie in beats reading each stretch.
fn is_dense(shares: &[(Pieces, LentMut)], len: usize) -> bool {
    let wanted: usize = shares.iter().map(|(pieces, _)| pieces.len()).sum();
    let calls: usize = shares.iter().map(|it| it.0.stretch_count()).sum();
    calls > 1 && len <= wanted + calls * BYTES_PER_CALL
}
