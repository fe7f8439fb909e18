//! The numbers in a packet, as distinct types.

use std::fmt;

use crate::limits::{LANES, MAX_KEYS, MAX_QPS, QP_INDEX_BITS};

const MASK_24: u32 = 0xff_ffff;

/// A queue pair number: its process's slot, then its index in that process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Qpn(u32);

impl Qpn {
    #[inline]
    pub fn new(number: u32) -> Self {
        Self(number & MASK_24)
    }

    pub fn from_parts(slot: u16, index: usize) -> Self {
        Self::new(u32::from(slot) << QP_INDEX_BITS | index as u32)
    }

    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }

    #[inline]
    pub fn slot(self) -> u16 {
        (self.0 >> QP_INDEX_BITS) as u16
    }

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize % MAX_QPS
    }

    /// The lane that serves it, which a sender can thus tell from the number alone.
    #[inline]
    pub fn lane(self) -> usize {
        self.0 as usize % LANES
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QP {:#08x}", self.0)
    }
}

/// A packet sequence number: 24 bits that wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Psn(u32);

impl Psn {
    /// Numbers less than this far after another are ahead of it; the rest are behind.
    const HALF: u32 = 1 << 23;

    #[inline]
    pub fn new(number: u32) -> Self {
        Self(number & MASK_24)
    }

    #[inline]
    pub fn get(self) -> u32 {
        self.0
    }

    #[inline]
    pub fn plus(self, count: u32) -> Self {
        Self::new(self.0.wrapping_add(count))
    }

    #[inline]
    pub fn previous(self) -> Self {
        self.plus(MASK_24)
    }

    /// The steps forward from `earlier` to this one.
    #[inline]
    pub fn since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0) & MASK_24
    }

    #[inline]
    pub fn is_behind(self, other: Self) -> bool {
        self.since(other) >= Self::HALF
    }
}

/// A local or remote key: 6 random bits, a table index, and 8 bits that a window's binds change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Key(pub u32);

impl Key {
    const INDEX_MASK: u32 = (MAX_KEYS as u32 - 1) << 8;

    pub fn new(index: usize, random: u32) -> Self {
        Self(random & !Self::INDEX_MASK | (index as u32) << 8)
    }

    #[inline]
    pub fn index(self) -> usize {
        (self.0 & Self::INDEX_MASK) as usize >> 8
    }

    /// Whether the two differ at most in the bits that a bind changes.
    pub fn same_window(self, other: Self) -> bool {
        self.0 >> 8 == other.0 >> 8
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_numbers_compare_across_the_wrap() {
        let last = Psn::new(MASK_24);
        assert_eq!(last.plus(3), Psn::new(2));
        assert_eq!(Psn::new(2).since(last), 3);
        assert_eq!(Psn::new(0).previous(), last);
        assert!(last.is_behind(Psn::new(2)));
        assert!(!Psn::new(2).is_behind(last));
    }

    #[test]
    fn numbers_keep_their_parts() {
        let qpn = Qpn::from_parts(1022, MAX_QPS - 1);
        assert_eq!((qpn.slot(), qpn.index()), (1022, MAX_QPS - 1));
        assert_eq!(Key::new(MAX_KEYS - 2, u32::MAX).index(), MAX_KEYS - 2);
    }
}
