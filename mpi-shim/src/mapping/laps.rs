//! How far round a ring its packets go. Both ranks apply this to each packet, and so agree on where the
//! next one is.
//!
//! Short messages end a lap early, and keep to a few pages that stay in the cache. Long ones go on to
//! the bottom, which gives them a wider window. Between cores it is also a quarter faster, as their
//! lines have left the reader's own cache by the time they are written again.

/// Distances are in bytes. A packet's `count` is the distance that all before it have covered.
#[derive(Clone, Copy, Debug)]
pub struct Laps {
    /// At least twice the longest packet.
    pub short: u32,
    /// A power of two, and at least that.
    pub full: u32,
    /// The shortest message that is long.
    pub long_message: u32,
}

impl Laps {
    /// How far below the top a packet ends.
    #[inline(always)]
    pub fn depth(self, count: u32) -> u32 {
        count & (self.full - 1)
    }

    /// What is left out after a packet of `size`, which is part of a `message` that long.
    #[inline(always)]
    pub fn skip(self, count: u32, size: u32, message: u32) -> u32 {
        let depth = self.depth(count);
        if depth < self.short {
            return 0;
        }
        std::hint::cold_path();
        if message >= self.long_message {
            return 0;
        }
        (self.full - depth).saturating_sub(size)
    }

    /// The most that a reader may leave unreported, skips aside, if such a message is part of it. Any
    /// more, and the writer might wait for room that is there.
    #[inline(always)]
    pub fn allowance(self, message: u32) -> u32 {
        let lap = if message < self.long_message {
            self.short
        } else {
            self.full
        };
        lap / 2
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    #[test]
    fn a_writer_never_overwrites_an_unread_packet_nor_waits_for_an_idle_reader() {
        let laps = Laps {
            short: 40,
            full: 128,
            long_message: 8,
        };
        let mut random = fastrand::Rng::with_seed(1);
        let (mut sent, mut acknowledged) = (0u32, 0u32);
        let (mut consumed, mut unreported, mut allowance) = (0u32, 0, u32::MAX);
        let mut unread = VecDeque::<(u32, u32)>::new();
        for turn in 0..200_000 {
            let size = random.u32([1..8, 1..21, 8..21][turn / 100 % 3].clone());
            let has_room = sent - acknowledged + size <= laps.full;
            assert!(has_room || !unread.is_empty());
            if has_room && random.u8(..) < 160 {
                let depth = laps.depth(sent);
                let overlaps = |&(at, len): &(u32, u32)| at < depth + size && depth < at + len;
                assert!(!unread.iter().any(overlaps));
                unread.push_back((depth, size));
                sent += size + laps.skip(sent, size, size);
            } else if let Some((depth, size)) = unread.pop_front() {
                assert_eq!(depth, laps.depth(consumed));
                consumed += size + laps.skip(consumed, size, size);
                (unreported, allowance) = (unreported + size, allowance.min(laps.allowance(size)));
                if unreported >= allowance {
                    (acknowledged, unreported, allowance) = (consumed, 0, u32::MAX);
                }
            }
        }
    }
}
