//! Copying between the memory that a datatype describes and a packed stream of bytes.

use std::ops::Range;
use std::ptr::copy;

use super::limits::MAX_DEPTH;
use super::piece::{Item, Piece};
use crate::error::{Class, Error, Result};

/// Where the bytes of an endless array of one datatype lie. It is cheap to clone.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout(
    /// One item, with the datatype's extent as its stride.
    pub(super) Piece,
);

/// `count` runs of `len` bytes, `stride` bytes apart.
#[derive(Clone, Copy)]
pub(crate) struct Runs {
    pub offset: isize,
    pub stride: isize,
    pub len: usize,
    pub count: usize,
}

impl Layout {
    pub(super) fn new(piece: &Piece, extent: isize) -> Result<Self> {
        Ok(Self(Piece {
            stride: extent,
            ..piece.as_single()?
        }))
    }

    /// The bytes of data in one item.
    #[inline]
    pub fn size(&self) -> usize {
        self.0.item.size()
    }

    /// From the lowest byte of `count` items to past the highest. It saturates.
    pub fn span(&self, count: usize) -> Range<isize> {
        if count == 0 || self.size() == 0 {
            return 0..0;
        }
        let clamp = |bound: i128| bound.clamp(isize::MIN as i128, isize::MAX as i128) as isize;
        let reach = self.0.reach(count);
        clamp(reach.start)..clamp(reach.end)
    }

    /// The offset and length of each run of `count` items, in the order of the stream.
    pub fn blocks(&self, count: usize) -> impl Iterator<Item = (isize, usize)> + '_ {
        let (mut position, end) = (0, self.size().saturating_mul(count));
        let mut runs = Runs {
            offset: 0,
            stride: 0,
            len: 0,
            count: 0,
        };
        std::iter::from_fn(move || {
            if position == end {
                return None;
            }
            if runs.count == 0 {
                runs = runs_from(&self.0, count, position);
            }
            let block = (runs.offset, runs.len);
            position += runs.len;
            runs.offset = runs.offset.wrapping_add(runs.stride);
            runs.count -= 1;
            Some(block)
        })
    }

    /// Shows `visit` the runs of the bytes `part` of the stream. A series with no gaps is one run.
    #[inline]
    pub(crate) fn series(&self, part: Range<usize>, mut visit: impl FnMut(Runs)) {
        walk(&self.0, 0, part.start, part.len(), &mut |mut runs| {
            if runs.stride == runs.len as isize {
                (runs.len, runs.count) = (runs.len * runs.count, 1);
            }
            visit(runs);
        });
    }

    /// Copies `len` bytes of the stream of the array at `base`, from `skip` on, to `out`.
    ///
    /// # Safety
    /// The array is readable that far, and `out` has room for `len` bytes.
    pub unsafe fn pack(&self, base: *const u8, skip: usize, out: *mut u8, len: usize) {
        let mut out = out;
        walk(&self.0, 0, skip, len, &mut |runs| {
            let from = base.wrapping_offset(runs.offset);
            // SAFETY: the runs are the next bytes of the stream, for which the caller vouches.
            unsafe { copy_runs(from, runs.stride, out, runs.len as isize, runs) };
            out = out.wrapping_add(runs.len * runs.count);
        });
    }

    /// Overwrites `len` bytes of the stream of the array at `base`, from `skip` on.
    ///
    /// # Safety
    /// The array is writable that far, and `input` has `len` bytes.
    pub unsafe fn unpack(&self, base: *mut u8, skip: usize, input: *const u8, len: usize) {
        let mut input = input;
        walk(&self.0, 0, skip, len, &mut |runs| {
            let to = base.wrapping_offset(runs.offset);
            // SAFETY: the runs are the next bytes of the stream, for which the caller vouches.
            unsafe { copy_runs(input, runs.len as isize, to, runs.stride, runs) };
            input = input.wrapping_add(runs.len * runs.count);
        });
    }

    /// A layout whose one item is the bytes `part` of the stream, which must not be empty.
    pub fn slice(&self, part: Range<usize>) -> Result<Self> {
        let mut pieces = Vec::new();
        walk(&self.0, 0, part.start, part.len(), &mut |runs| {
            pieces.push(Piece {
                offset: runs.offset,
                count: runs.count,
                stride: runs.stride,
                item: Item::Run(runs.len),
            });
        });
        Ok(Self(Piece::single(0, Item::list(pieces)?)))
    }

    /// Appends it to `out`, in a form that another rank can decode.
    pub fn encode(&self, out: &mut Vec<u8>) {
        encode(&self.0, out);
    }

    /// Reads what [`Layout::encode`] wrote, and returns the bytes after it. Any input is safe.
    pub fn decode(mut bytes: &[u8]) -> Result<(Self, &[u8])> {
        let piece = decode(&mut bytes, 0).filter(|piece| piece.count == 1);
        let malformed = || Error::new(Class::Other, "a peer sent a malformed datatype");
        Ok((Self(piece.ok_or_else(malformed)?), bytes))
    }
}

fn nth(piece: &Piece, origin: isize, index: usize) -> isize {
    let distance = piece.stride.wrapping_mul(index as isize);
    origin.wrapping_add(piece.offset).wrapping_add(distance)
}

/// The longest series of runs that starts at `position`, a boundary between runs.
fn runs_from(mut piece: &Piece, mut count: usize, mut position: usize) -> Runs {
    let mut offset = 0;
    loop {
        let (size, stride) = (piece.item.size(), piece.stride);
        let index = position / size;
        offset = nth(piece, offset, index);
        match &piece.item {
            Item::Run(_) => {
                return Runs {
                    offset,
                    stride,
                    len: size,
                    count: count - index,
                };
            }
            Item::List(list) => {
                let entry = &list.from(position % size)[0];
                position = position % size - entry.stream.start;
                (piece, count) = (&entry.piece, entry.piece.count);
            }
        }
    }
}

/// Shows `visit` the `len` bytes of the items of `piece` from `skip` on.
fn walk(piece: &Piece, origin: isize, skip: usize, mut len: usize, visit: &mut impl FnMut(Runs)) {
    let (size, stride) = (piece.item.size(), piece.stride);
    if len == 0 || size == 0 {
        return;
    }
    let (mut offset, mut skip) = (nth(piece, origin, skip / size), skip % size);
    while len > 0 {
        let (mut done, mut count) = (len.min(size - skip), 1);
        match &piece.item {
            Item::Run(_) => {
                if done == size {
                    count = len / size;
                }
                let offset = offset.wrapping_add_unsigned(skip);
                visit(Runs {
                    offset,
                    stride,
                    len: done,
                    count,
                });
                done *= count;
            }
            Item::List(list) => {
                let end = skip + done;
                for entry in list
                    .from(skip)
                    .iter()
                    .take_while(|entry| entry.stream.start < end)
                {
                    let (inner, part) = (&entry.piece, &entry.stream);
                    let (first, last) = (part.start.max(skip), part.end.min(end));
                    match inner.item {
                        Item::Run(len) if (first..last) == *part => {
                            let (offset, stride) = (nth(inner, offset, 0), inner.stride);
                            visit(Runs {
                                offset,
                                stride,
                                len,
                                count: inner.count,
                            });
                        }
                        _ => walk(inner, offset, first - part.start, last - first, visit),
                    }
                }
            }
        }
        offset = offset.wrapping_add(stride.wrapping_mul(count as isize));
        (len, skip) = (len - done, 0);
    }
}

/// Copies runs between two strided series. The common lengths become plain loads and stores.
///
/// # Safety
/// Both series are valid memory.
#[inline(always)]
unsafe fn copy_runs(
    from: *const u8,
    from_stride: isize,
    to: *mut u8,
    to_stride: isize,
    runs: Runs,
) {
    macro_rules! each {
        ($len:expr) => {{
            let (mut from, mut to) = (from, to);
            for _ in 0..runs.count {
                // SAFETY: the caller vouches for every run.
                unsafe { copy(from, to, $len) };
                (from, to) = (
                    from.wrapping_offset(from_stride),
                    to.wrapping_offset(to_stride),
                );
            }
        }};
    }
    match runs.len {
        len if from_stride == to_stride && to_stride == len as isize => {
            // SAFETY: neither series has gaps.
            unsafe { copy(from, to, len * runs.count) }
        }
        1 => each!(1),
        2 => each!(2),
        4 => each!(4),
        8 => each!(8),
        12 => each!(12),
        16 => each!(16),
        24 => each!(24),
        32 => each!(32),
        len => each!(len),
    }
}

/// A piece is four words: its offset, count and stride, and then the length of its run, or minus
/// the number of pieces that follow as its list.
fn encode(piece: &Piece, out: &mut Vec<u8>) {
    let item = match &piece.item {
        Item::Run(len) => *len as isize,
        Item::List(list) => -(list.entries.len() as isize),
    };
    for word in [piece.offset, piece.count as isize, piece.stride, item] {
        out.extend((word as i64).to_le_bytes());
    }
    if let Item::List(list) = &piece.item {
        list.entries
            .iter()
            .for_each(|entry| encode(&entry.piece, out));
    }
}

fn decode(bytes: &mut &[u8], depth: usize) -> Option<Piece> {
    let mut word = || {
        let (word, rest) = bytes.split_first_chunk()?;
        *bytes = rest;
        isize::try_from(i64::from_le_bytes(*word)).ok()
    };
    let (offset, count, stride) = (word()?, word()?.try_into().ok()?, word()?);
    let item = match word()? {
        len @ 0.. => Item::Run(len as usize),
        _ if depth > MAX_DEPTH => return None,
        pieces => {
            let inner = (pieces..0).map(|_| decode(bytes, depth + 1).filter(|it| it.size() > 0));
            Item::list(inner.collect::<Option<_>>()?).ok()?
        }
    };
    Piece {
        offset,
        count,
        stride,
        item,
    }
    .checked()
    .ok()
}
