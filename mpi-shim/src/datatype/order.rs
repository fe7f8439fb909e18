//! How a layout's runs follow each other, which a file's view depends on.
#![forbid(unsafe_code)]

use super::layout::Layout;
use super::piece::{Item, Piece};

impl Layout {
    /// Whether each byte of `count` items lies after the one before it in the stream.
    pub(crate) fn ascends(&self, count: usize) -> bool {
        self.size() == 0 || ascends(&self.0, count)
    }

    /// How many runs an item has.
    pub(crate) fn run_count(&self) -> usize {
        run_count(&self.0)
    }
}

fn ascends(piece: &Piece, count: usize) -> bool {
    let item = piece.reach(1);
    if count > 1 && (piece.stride as i128) < item.end - item.start {
        return false;
    }
    let Item::List(list) = &piece.item else {
        return true;
    };
    let mut pieces = list.entries.iter().map(|entry| &entry.piece);
    let mut pairs = pieces.clone().zip(pieces.clone().skip(1));
    pairs.all(|(before, after)| before.bounds().end <= after.bounds().start)
        && pieces.all(|inner| ascends(inner, inner.count))
}

fn run_count(piece: &Piece) -> usize {
    let each = match &piece.item {
        Item::Run(_) => 1,
        Item::List(list) => list.entries.iter().map(|it| run_count(&it.piece)).sum(),
    };
    piece.count * each
}
