//! Puts together the messages that come in several packets. Nothing from their sender but a
//! transfer's segments comes between the pieces.

use rustc_hash::FxHashMap;

use crate::base::{Lent, LentMut, RequestId, WorldRank};
use crate::mapping::Header;

/// Where the pieces of a message go.
pub enum Pieces {
    /// It has matched, and this much of its receive's buffer is left to fill.
    Placed(RequestId, LentMut<'static>),
    /// It is matched or run once it is whole.
    Gathered(Header, Vec<u8>),
}

/// For each peer whose message is incomplete, its pieces and how many bytes are yet to come.
#[derive(Default)]
pub struct Reassembly(FxHashMap<WorldRank, (Pieces, usize)>);

impl Reassembly {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Expects a message of `len` bytes. Gives `None` if the one before it is incomplete.
    pub fn begin(&mut self, source: WorldRank, pieces: Pieces, len: usize) -> Option<()> {
        self.0.insert(source, (pieces, len)).is_none().then_some(())
    }

    /// Adds a piece, and returns the message if that was its last. Gives `None` if none was expected.
    pub fn add(&mut self, source: WorldRank, piece: Lent<'_>) -> Option<Option<Pieces>> {
        let (pieces, left) = self.0.get_mut(&source)?;
        *left = left.checked_sub(piece.len())?;
        match pieces {
            Pieces::Placed(_, sink) => *sink = sink.store(piece),
            Pieces::Gathered(_, bytes) => piece.append_to(bytes),
        }
        let is_whole = *left == 0;
        Some(
            is_whole
                .then(|| self.0.remove(&source))
                .flatten()
                .map(|whole| whole.0),
        )
    }
}
