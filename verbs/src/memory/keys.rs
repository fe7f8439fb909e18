//! The names by which requests reach memory.

use std::ops::RangeBounds;

use super::buffer::within;

/// The key by which this side's requests name a region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LocalKey(pub u32);

/// The key by which a peer's requests name a region or a window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemoteKey(pub u32);

/// Memory as a peer names it. It is plain data: a wrong one gives an error completion.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RemoteBuffer {
    /// The address of the first byte.
    pub address: u64,
    /// How many bytes there are. Posting refuses a request for more.
    pub len: u64,
    /// The key of its region or window.
    pub key: RemoteKey,
}

impl RemoteBuffer {
    /// The length of [`Self::to_bytes`].
    pub const BYTES: usize = 20;

    /// A part of it.
    ///
    /// # Panics
    ///
    /// If `range` is not within it.
    #[must_use]
    #[inline]
    #[track_caller]
    pub fn slice(self, range: impl RangeBounds<usize>) -> Self {
        let range = within(range, self.len.try_into().unwrap_or(usize::MAX));
        Self {
            address: self.address.wrapping_add(range.start as u64),
            len: range.len() as u64,
            key: self.key,
        }
    }

    /// Its form for sending to a peer: the three fields in network byte order.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..8].copy_from_slice(&self.address.to_be_bytes());
        bytes[8..16].copy_from_slice(&self.len.to_be_bytes());
        bytes[16..].copy_from_slice(&self.key.0.to_be_bytes());
        bytes
    }

    /// Reads the result of [`Self::to_bytes`] from the front of `bytes`, if they are enough.
    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (address, rest) = bytes.split_first_chunk()?;
        let (len, rest) = rest.split_first_chunk()?;
        Some(Self {
            address: u64::from_be_bytes(*address),
            len: u64::from_be_bytes(*len),
            key: RemoteKey(u32::from_be_bytes(*rest.first_chunk()?)),
        })
    }
}
