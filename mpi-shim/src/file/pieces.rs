//! The bytes of a file that an access touches. They stay a datatype's tree, and are never listed.

use std::io;
use std::ops::Range;

use crate::base::{Lent, LentMut};
use crate::datatype::{Layout, Runs};
use crate::error::{Class, Error, Result};

/// A part of the stream of a layout that is placed in a file.
#[derive(Clone)]
pub(super) struct Pieces {
    /// The offset in the file that the layout's offsets count from.
    origin: u64,
    layout: Layout,
    stream: Range<usize>,
    /// Whether each byte lies after the one before it.
    is_ascending: bool,
}

impl Pieces {
    /// # Safety
    /// `is_ascending` is true only if the bytes of `stream` ascend.
    pub unsafe fn new(
        origin: u64,
        layout: Layout,
        stream: Range<usize>,
        is_ascending: bool,
    ) -> Self {
        Self {
            origin,
            layout,
            stream,
            is_ascending,
        }
    }

    /// How many bytes there are.
    pub fn len(&self) -> usize {
        self.stream.len()
    }

    pub fn is_ascending(&self) -> bool {
        self.is_ascending
    }

    /// The bytes with the indices `part`.
    pub fn part(&self, part: Range<usize>) -> Self {
        assert!(part.start <= part.end && part.end <= self.len());
        let stream = self.stream.start + part.start..self.stream.start + part.end;
        Self {
            stream,
            ..self.clone()
        }
    }

    /// Where the byte `index` lies in the file.
    pub fn offset_of(&self, index: usize) -> u64 {
        let (position, mut offset) = (self.stream.start + index, 0);
        self.layout
            .series(position..position + 1, |runs| offset = runs.offset);
        self.origin.wrapping_add_signed(offset as i64)
    }

    /// A range of the file that holds them all. It is the smallest if they ascend.
    pub fn bounds(&self) -> Range<u64> {
        match self.len().checked_sub(1) {
            None => 0..0,
            Some(last) if self.is_ascending => self.offset_of(0)..self.offset_of(last) + 1,
            Some(_) => 0..i64::MAX as u64,
        }
    }

    /// How many of the bytes, which ascend, lie before `offset`.
    pub fn count_before(&self, offset: u64) -> usize {
        let (mut low, mut high) = (0, self.len());
        if high == 0 || self.offset_of(high - 1) < offset {
            return high;
        }
        while low < high {
            let middle = low.midpoint(high);
            match self.offset_of(middle) < offset {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        low
    }

    /// Shows `visit` the offset in the file of each series of runs, and the series.
    #[inline]
    pub fn series(&self, mut visit: impl FnMut(u64, Runs)) {
        self.layout.series(self.stream.clone(), |runs| {
            visit(self.origin.wrapping_add_signed(runs.offset as i64), runs);
        });
    }

    /// How many stretches of neighbouring bytes there are.
    pub fn stretch_count(&self) -> usize {
        let (mut count, mut end) = (0, None);
        self.series(|offset, runs| {
            count += runs.count - usize::from(end == Some(offset));
            end = Some(nth(offset, runs, runs.count - 1) + runs.len as u64);
        });
        count
    }

    /// Shows `visit` the offset in the file and the indices of each stretch of neighbouring bytes,
    /// until it fails or says no.
    pub fn stretches(
        &self,
        mut visit: impl FnMut(u64, Range<usize>) -> io::Result<bool>,
    ) -> io::Result<()> {
        let (mut start, mut stretch, mut goes_on) = (0, 0..0, Ok(true));
        self.series(|first, runs| {
            for offset in (0..runs.count).map(|index| nth(first, runs, index)) {
                if !matches!(goes_on, Ok(true)) {
                    return;
                } else if stretch.is_empty() {
                    start = offset;
                } else if offset != start + stretch.len() as u64 {
                    goes_on = visit(start, stretch.clone());
                    (start, stretch.start) = (offset, stretch.end);
                }
                stretch.end += runs.len;
            }
        });
        if goes_on? && !stretch.is_empty() {
            visit(start, stretch)?;
        }
        Ok(())
    }

    /// Copies them from `image`, which is the file from `start` on, to `packed`.
    pub fn gather(&self, (start, image): (u64, Lent), packed: LentMut) {
        let base = self.base_in(start, image, packed.len());
        // SAFETY: `base_in` has checked that both sides have all the bytes.
        unsafe { (self.layout).pack(base, self.stream.start, packed.as_ptr(), self.len()) };
    }

    /// Undoes [`Pieces::gather`].
    pub fn scatter(&self, packed: Lent, (start, image): (u64, LentMut)) {
        let base = self.base_in(start, image.into(), packed.len()).cast_mut();
        // SAFETY: as for `gather`.
        unsafe { (self.layout).unpack(base, self.stream.start, packed.as_ptr(), self.len()) };
    }

    /// The address that the layout counts from, in an image that must hold all the pieces.
    fn base_in(&self, start: u64, image: Lent, packed_len: usize) -> *const u8 {
        let (bounds, end) = (self.bounds(), start + image.len() as u64);
        assert!(self.len() <= packed_len);
        assert!(self.len() == 0 || (start <= bounds.start && bounds.end <= end));
        let distance = self.origin.wrapping_sub(start);
        image.as_ptr().wrapping_add(distance as usize)
    }

    /// A description for another rank, which leaves out the rest of the layout. They are not empty.
    pub fn encode(&self) -> Result<Vec<u8>> {
        let mut bytes = self.origin.to_le_bytes().to_vec();
        self.layout.slice(self.stream.clone())?.encode(&mut bytes);
        Ok(bytes)
    }

    /// Reads what [`Pieces::encode`] wrote of pieces that ascend.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let malformed = || Error::new(Class::Other, "a peer sent a malformed part of its view");
        let (origin, rest) = bytes.split_first_chunk().ok_or_else(malformed)?;
        let (layout, _) = Layout::decode(rest)?;
        if !layout.ascends(1) {
            return Err(malformed());
        }
        Ok(Self {
            origin: u64::from_le_bytes(*origin),
            stream: 0..layout.size(),
            is_ascending: true,
            layout,
        })
    }
}

/// The offset of the run `index` of a series that starts at `first`.
fn nth(first: u64, runs: Runs, index: usize) -> u64 {
    first.wrapping_add_signed((runs.stride as i64).wrapping_mul(index as i64))
}
