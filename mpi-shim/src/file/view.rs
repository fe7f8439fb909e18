//! A view: which bytes of a file a rank sees, and how its data is represented there.

use std::sync::Arc;

use super::mode::{Direction, Mode};
use super::pieces::Pieces;
use super::representation::Representation;
use crate::datatype::{Basic, Datatype, Items, Layout};
use crate::error::{Class, Error, Result};

/// Where a new view begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Displacement {
    /// At this offset in the file.
    Bytes(i64),
    /// At the shared pointer: `MPI_DISPLACEMENT_CURRENT`.
    Current,
}

/// Copies of a filetype that tile the file from a displacement on. Positions in it count etypes.
pub struct View {
    /// Where it begins in the file.
    pub displacement: u64,
    /// The etype, as the program gave it.
    pub etype: Datatype,
    /// The filetype, as the program gave it.
    pub filetype: Datatype,
    pub(super) representation: Arc<Representation>,
    /// The bytes of an etype in the file, and at least 1.
    pub(super) unit: usize,
    /// The filetype in the file.
    tile: Layout,
    /// How many of the view's bytes ascend in the file: none, one filetype's, or all.
    ascending_len: usize,
    /// The mean length of a stretch of neighbouring bytes.
    pub(super) mean_stretch: usize,
}

impl View {
    /// Every byte, as it is. A file has this view when it is opened.
    pub(super) fn of_bytes() -> Result<Self> {
        let byte = Basic::Byte.datatype();
        Self::new(0, byte, byte, Representation::native(), Mode::READ_WRITE)
    }

    /// A view of a file that is open in `mode`.
    pub(super) fn new(
        displacement: i64,
        etype: &Datatype,
        filetype: &Datatype,
        representation: Arc<Representation>,
        mode: Mode,
    ) -> Result<Self> {
        for datatype in [etype, filetype] {
            // Fails unless it has been committed.
            Items::new(0, datatype)?;
        }
        let unit = representation.stored(etype)?.size().max(1);
        let stored = representation.stored(filetype)?;
        let (tile, size) = (stored.layout().clone(), stored.size());
        let ascending_len = match (tile.ascends(1), tile.ascends(2)) {
            (true, true) => usize::MAX,
            (true, false) => size,
            (false, _) => 0,
        };
        let refuse =
            |problem: &str| Err(Error::new(Class::Type, format!("the filetype {problem}")));
        if size % unit != 0 {
            return refuse(&format!(
                "has {size} bytes, which are not whole etypes of {unit}"
            ));
        } else if size > 0 && stored.true_lower_bound() < 0 {
            return refuse("has a negative displacement");
        } else if ascending_len < size && mode.allow(Direction::Write).is_ok() {
            return refuse("overlaps itself or goes backwards, and the file is open for writing");
        }
        Ok(Self {
            displacement: natural(displacement, "displacement")?,
            etype: etype.clone(),
            filetype: filetype.clone(),
            mean_stretch: match tile.run_count() {
                1 if stored.extent() == size as isize => usize::MAX,
                runs => size / runs.max(1),
            },
            representation,
            unit,
            tile,
            ascending_len,
        })
    }

    /// The name of its data representation.
    pub fn representation(&self) -> &[u8] {
        self.representation.name()
    }

    /// `MPI_File_get_type_extent`.
    pub fn extent_of(&self, datatype: &Datatype) -> Result<isize> {
        Ok(self.representation.stored(datatype)?.extent())
    }

    /// `MPI_File_get_byte_offset`.
    pub fn byte_offset(&self, position: i64) -> Result<u64> {
        let position = natural(position, "offset")?;
        Ok(match self.is_empty() {
            true => self.displacement,
            false => self.pieces(position, 1)?.offset_of(0),
        })
    }

    /// Whether its filetype has no data. A rank that takes no share of a file may have such a view.
    pub(super) fn is_empty(&self) -> bool {
        self.tile.size() == 0
    }

    /// How many etypes `len` bytes are.
    pub(super) fn etypes_in(&self, len: usize) -> Result<u64> {
        let unit = self.unit;
        if !len.is_multiple_of(unit) {
            let message = format!("{len} bytes of data are not whole etypes of {unit}");
            return Err(Error::new(Class::Type, message));
        }
        Ok((len / unit) as u64)
    }

    /// The `len` bytes from `position` on.
    pub(super) fn pieces(&self, position: u64, len: usize) -> Result<Pieces> {
        if len == 0 {
            return Ok(self.no_pieces());
        } else if self.is_empty() {
            return Err(Error::new(Class::Type, "the view's filetype has no data"));
        }
        let start = (position as usize).saturating_mul(self.unit);
        let end = start.saturating_add(len);
        let span = self.tile.span(end.div_ceil(self.tile.size()));
        let [low, high] = [span.start, span.end].map(|it| self.displacement as i128 + it as i128);
        if low < 0 || high.max(end as i128) >= i64::MAX.into() {
            let message = format!("{len} bytes at offset {position} lie outside any file");
            return Err(Error::new(Class::Arg, message));
        }
        let (tile, is_ascending) = (self.tile.clone(), end <= self.ascending_len);
        // SAFETY: that many bytes ascend, and none of their offsets overflows.
        Ok(unsafe { Pieces::new(self.displacement, tile, start..end, is_ascending) })
    }

    pub(super) fn no_pieces(&self) -> Pieces {
        // SAFETY: there are no bytes.
        unsafe { Pieces::new(0, self.tile.clone(), 0..0, true) }
    }

    /// The position of the first etype that begins at or after `offset` in the file.
    pub(super) fn position_at(&self, offset: u64) -> Result<u64> {
        let step = self.tile.span(2).end - self.tile.span(1).end;
        let distance = offset.saturating_sub(self.displacement) as usize;
        let tiles = distance.checked_div(step as usize).unwrap_or(0) + 1;
        let pieces = self.pieces(0, tiles.saturating_mul(self.tile.size()))?;
        Ok(pieces.count_before(offset).div_ceil(self.unit) as u64)
    }
}

/// The argument called `what`, unless it is negative.
pub(super) fn natural(value: i64, what: &str) -> Result<u64> {
    let negative = |_| Error::new(Class::Arg, format!("the {what} is negative ({value})"));
    value.try_into().map_err(negative)
}
