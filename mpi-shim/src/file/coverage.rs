//! Which bytes of an aggregator's buffer the ranks have filled.
#![forbid(unsafe_code)]

use std::ops::Range;

use crate::datatype::Runs;

const BITS: usize = u64::BITS as usize;

/// A bit for each byte. Adding up lengths would not do, as an overlap could hide a hole.
#[derive(Default)]
pub(super) struct Coverage(Vec<u64>);

impl Coverage {
    /// Starts again, with `len` bytes that are all holes.
    pub fn reset(&mut self, len: usize) {
        self.0.clear();
        // The last bit stays a hole, so every stretch has an end.
        self.0.resize(len / BITS + 1, 0);
    }

    /// Notes a series of runs that ascends from `first`.
    pub fn mark(&mut self, first: usize, runs: Runs) {
        let Runs { len, stride, .. } = runs;
        let starts = (0..runs.count).map(|index| first + index * stride as usize);
        if len > BITS {
            return starts.for_each(|start| self.fill(start..start + len));
        }
        let run = u64::MAX >> (BITS - len);
        for start in starts {
            let (word, bit) = (start / BITS, start % BITS);
            self.0[word] |= run << bit;
            if bit + len > BITS {
                self.0[word + 1] |= run >> (BITS - bit);
            }
        }
    }

    /// Notes bytes that lie in more than one word.
    fn fill(&mut self, bytes: Range<usize>) {
        let (first, last) = (bytes.start / BITS, bytes.end / BITS);
        self.0[first] |= u64::MAX << (bytes.start % BITS);
        self.0[first + 1..last].fill(u64::MAX);
        self.0[last] |= !(u64::MAX << (bytes.end % BITS));
    }

    /// The first byte from `start` on that is filled, or that is not.
    fn find(&self, start: usize, is_filled: bool) -> Option<usize> {
        let (first, flip) = (start / BITS, if is_filled { 0 } else { u64::MAX });
        let (word, bits) = match (self.0[first] ^ flip) & u64::MAX << (start % BITS) {
            0 => {
                let word = first + 1 + self.0[first + 1..].iter().position(|&it| it != flip)?;
                (word, self.0[word] ^ flip)
            }
            bits => (first, bits),
        };
        Some(word * BITS + bits.trailing_zeros() as usize)
    }

    /// Each stretch of filled bytes.
    pub fn stretches(&self) -> impl Iterator<Item = Range<usize>> {
        let mut end = 0;
        std::iter::from_fn(move || {
            let start = self.find(end, true)?;
            end = self.find(start, false)?;
            Some(start..end)
        })
    }
}
