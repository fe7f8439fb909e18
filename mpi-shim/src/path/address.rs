//! How a peer names a place in exposed memory.

use bytemuck::{Pod, Zeroable};
use verbs::RemoteKey;

/// A place in a peer's exposed memory, as plain bytes that can be sent to other ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct RemoteAddress {
    address: u64,
    /// By device.
    pub(super) keys: [u32; 2],
}

impl RemoteAddress {
    /// An address that only one device's peers are told.
    pub(super) fn new(start: *const u8, RemoteKey(key): RemoteKey) -> Self {
        Self {
            address: start.expose_provenance() as u64,
            keys: [key; 2],
        }
    }

    #[inline(always)]
    pub(super) fn key(self, device: usize) -> RemoteKey {
        RemoteKey(self.keys[device & 1])
    }

    /// The place `bytes` further on.
    #[inline]
    #[must_use]
    pub fn offset(self, bytes: u64) -> Self {
        let address = self.address.wrapping_add(bytes);
        Self { address, ..self }
    }

    /// The virtual address in the process that exposed it.
    #[inline]
    pub fn address(self) -> u64 {
        self.address
    }
}
