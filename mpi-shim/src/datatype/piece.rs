//! Where data lies in memory, as a tree of strided runs that is simplified as it is built.
#![forbid(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;

use super::limits::{MAX_DEPTH, too_deep, too_large};
use crate::error::Result;

/// `count` copies of an item, `stride` bytes apart, the first at `offset`.
///
/// The constructors see to it that its size and its bounds fit in an `isize`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Piece {
    pub offset: isize,
    pub count: usize,
    pub stride: isize,
    pub item: Item,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Item {
    /// So many neighbouring bytes.
    Run(usize),
    List(Arc<List>),
}

/// Pieces, in the order of their data. There is at least one, and none is empty.
#[derive(Debug, PartialEq)]
pub(super) struct List {
    pub entries: Vec<Entry>,
    size: usize,
    bounds: Range<isize>,
    depth: usize,
}

#[derive(Debug, PartialEq)]
pub(super) struct Entry {
    pub piece: Piece,
    /// Its bytes among those of the list.
    pub stream: Range<usize>,
}

impl Item {
    #[inline]
    pub fn size(&self) -> usize {
        match self {
            Self::Run(len) => *len,
            Self::List(list) => list.size,
        }
    }

    /// Makes a list of `pieces` as they are.
    pub fn list(pieces: Vec<Piece>) -> Result<Self> {
        let (mut size, mut low, mut high, mut depth) = (0_usize, isize::MAX, isize::MIN, 0);
        let mut entries = Vec::with_capacity(pieces.len());
        for piece in pieces {
            let (start, bounds) = (size, piece.bounds());
            size += piece.size();
            (low, high) = (low.min(bounds.start), high.max(bounds.end));
            if size > isize::MAX as usize {
                return Err(too_large());
            }
            if let Self::List(inner) = &piece.item {
                depth = depth.max(inner.depth + 1);
            }
            let stream = start..size;
            entries.push(Entry { piece, stream });
        }
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let bounds = low..high;
        let list = List {
            entries,
            size,
            bounds,
            depth,
        };
        Ok(Self::List(Arc::new(list)))
    }
}

impl List {
    /// The entries from the one that holds the byte `position` of the list's data.
    #[inline]
    pub fn from(&self, position: usize) -> &[Entry] {
        let before = |entry: &Entry| entry.stream.end <= position;
        match position {
            0 => &self.entries,
            _ => &self.entries[self.entries.partition_point(before)..],
        }
    }
}

impl Piece {
    pub const EMPTY: Self = Self::run(0, 0);

    pub const fn run(offset: isize, len: usize) -> Self {
        Self::single(offset, Item::Run(len))
    }

    pub const fn single(offset: isize, item: Item) -> Self {
        Self {
            offset,
            count: 1,
            stride: 0,
            item,
        }
    }

    /// Its length, if it is one run.
    fn as_run(&self) -> Option<usize> {
        match self.item {
            Item::Run(len) if self.count == 1 => Some(len),
            _ => None,
        }
    }

    pub fn size(&self) -> usize {
        self.count * self.item.size()
    }

    /// From the lowest byte of `count` items to past the highest, free of overflow.
    pub fn reach(&self, count: usize) -> Range<i128> {
        let (low, high) = match &self.item {
            Item::Run(len) => (0, *len as i128),
            Item::List(list) => (list.bounds.start as i128, list.bounds.end as i128),
        };
        let last = count.saturating_sub(1).min(isize::MAX as usize) as i128 * self.stride as i128;
        let offset = self.offset as i128;
        offset + low + last.min(0)..offset + high + last.max(0)
    }

    pub fn bounds(&self) -> Range<isize> {
        let reach = self.reach(self.count);
        reach.start as isize..reach.end as isize
    }

    /// Fails unless its size and its bounds fit in an `isize`.
    pub fn checked(self) -> Result<Self> {
        let (reach, size) = (
            self.reach(self.count),
            self.count.checked_mul(self.item.size()),
        );
        let fits = |value: i128| isize::try_from(value).is_ok();
        let all_fit = size.is_some_and(|size| fits(size as i128))
            && [reach.start, reach.end, reach.end - reach.start]
                .into_iter()
                .all(fits);
        if all_fit { Ok(self) } else { Err(too_large()) }
    }

    /// The same data, `offset` bytes further on.
    pub fn moved(self, offset: isize) -> Result<Self> {
        if self.size() == 0 {
            return Ok(Self::EMPTY);
        }
        let offset = self.offset.checked_add(offset).ok_or_else(too_large)?;
        Self { offset, ..self }.checked()
    }

    /// The same data, as one item.
    pub fn as_single(&self) -> Result<Self> {
        match self.count {
            1 => Ok(self.clone()),
            _ => Ok(Self::single(0, Item::list(vec![self.clone()])?)),
        }
    }

    /// `count` copies of it, `stride` bytes apart.
    pub fn repeated(&self, count: usize, stride: isize) -> Result<Self> {
        let times = |len: usize| len.checked_mul(count).ok_or_else(too_large);
        let piece = match self.as_run() {
            _ if count == 0 || self.size() == 0 => Self::EMPTY,
            _ if count == 1 => self.clone(),
            Some(len) if len as isize == stride => Self::run(self.offset, times(len)?),
            _ if self.count > 1 && self.stride.checked_mul(self.count as isize) == Some(stride) => {
                Self {
                    count: times(self.count)?,
                    ..self.clone()
                }
            }
            _ => Self {
                count,
                stride,
                ..self.as_single()?
            },
        };
        piece.checked()
    }

    /// The data of `pieces`, one after another.
    pub fn joined(pieces: impl IntoIterator<Item = Self>) -> Result<Self> {
        let mut merged: Vec<Self> = Vec::new();
        for piece in pieces.into_iter().filter(|piece| piece.size() > 0) {
            if let Some(last) = merged.last_mut()
                && let (Some(before), Some(len)) = (last.as_run(), piece.as_run())
                && last.bounds().end == piece.offset
            {
                *last = Self::run(last.offset, before + len).checked()?;
            } else {
                merged.push(piece);
            }
        }
        match merged.len() {
            0 | 1 => Ok(merged.pop().unwrap_or(Self::EMPTY)),
            _ => Self::single(0, Item::list(merged)?).checked(),
        }
    }
}
