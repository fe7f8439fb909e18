//! A datatype's data together with its bounds, and the standard's rules for combining them.
#![forbid(unsafe_code)]

use super::basic::{Basic, Form};
use super::limits::too_large;
use super::piece::Piece;
use crate::error::Result;

/// A lower or an upper bound.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    at: isize,
    /// Whether a marker set it. Such a bound prevails over any that comes from data.
    is_marked: bool,
}

#[derive(Clone, Debug)]
pub(super) struct Shape {
    pub piece: Piece,
    /// `None` if there is neither data nor a marker.
    bounds: Option<[Bound; 2]>,
    alignment: usize,
}

impl Shape {
    pub const EMPTY: Self = Self {
        piece: Piece::EMPTY,
        bounds: None,
        alignment: 1,
    };

    pub fn of(basic: Basic) -> Result<Self> {
        if let Form::Pair(value, location) = basic.form() {
            let offset = value.size().next_multiple_of(location.size()) as isize;
            return Self::joined([Self::of(value), Self::of(location)?.moved(offset)])?.padded();
        }
        let lower = Bound {
            at: 0,
            is_marked: basic == Basic::LowerBound,
        };
        let upper = Bound {
            at: basic.size() as isize,
            is_marked: basic == Basic::UpperBound,
        };
        Ok(Self {
            piece: Piece::run(0, basic.size()),
            bounds: Some([lower, upper]),
            alignment: basic.form().numbers().0.size(),
        })
    }

    pub fn lower_bound(&self) -> isize {
        self.bounds.map_or(0, |[lower, _]| lower.at)
    }

    pub fn extent(&self) -> isize {
        self.bounds.map_or(0, |[lower, upper]| upper.at - lower.at)
    }

    /// The bytes in `count` extents.
    pub fn extents(&self, count: isize) -> Result<isize> {
        self.extent().checked_mul(count).ok_or_else(too_large)
    }

    /// Moves each bound by its own distance, and sees that the extent still fits.
    fn stretched(mut self, distances: [isize; 2]) -> Result<Self> {
        if let Some([lower, upper]) = &mut self.bounds {
            lower.at = lower.at.checked_add(distances[0]).ok_or_else(too_large)?;
            upper.at = upper.at.checked_add(distances[1]).ok_or_else(too_large)?;
            upper.at.checked_sub(lower.at).ok_or_else(too_large)?;
        }
        Ok(self)
    }

    /// The same, `offset` bytes further on.
    pub fn moved(self, offset: isize) -> Result<Self> {
        Self {
            piece: self.piece.moved(offset)?,
            ..self
        }
        .stretched([offset; 2])
    }

    /// `count` copies, `stride` bytes apart.
    pub fn repeated(&self, count: usize, stride: isize) -> Result<Self> {
        let Some(steps) = count.checked_sub(1) else {
            return Ok(Self::EMPTY);
        };
        let last = stride.checked_mul(steps as isize).ok_or_else(too_large)?;
        let piece = self.piece.repeated(count, stride)?;
        Self { piece, ..*self }.stretched([last.min(0), last.max(0)])
    }

    /// An array of `count`.
    pub fn array(&self, count: usize) -> Result<Self> {
        self.repeated(count, self.extent())
    }

    /// `parts`, one after another.
    pub fn joined(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let (mut whole, mut pieces) = (Self::EMPTY, Vec::new());
        for part in parts {
            let Self {
                piece,
                bounds,
                alignment,
            } = part?;
            let Some([lower, upper]) = bounds else {
                continue;
            };
            let [low, high] = whole.bounds.get_or_insert([lower, upper]);
            *low = std::cmp::min_by_key(*low, lower, |bound| (!bound.is_marked, bound.at));
            *high = std::cmp::max_by_key(*high, upper, |bound| (bound.is_marked, bound.at));
            whole.alignment = whole.alignment.max(alignment);
            pieces.push(piece);
        }
        whole.piece = Piece::joined(pieces)?;
        whole.stretched([0; 2])
    }

    /// Rounds the extent up as a C compiler does that of a struct, unless a marker set a bound.
    pub fn padded(self) -> Result<Self> {
        if self.bounds.iter().flatten().any(|bound| bound.is_marked) {
            return Ok(self);
        }
        let padding = self
            .extent()
            .wrapping_neg()
            .rem_euclid(self.alignment as isize);
        self.stretched([0, padding])
    }

    /// The same data between new markers.
    pub fn resized(self, lower_bound: isize, extent: isize) -> Result<Self> {
        let bounds = Some(
            [Bound {
                at: lower_bound,
                is_marked: true,
            }; 2],
        );
        Self { bounds, ..self }.stretched([0, extent])
    }
}
