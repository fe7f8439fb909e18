//! Temporary memory, for data that must be packed or must outlive its caller's buffer.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::base::LentMut;
use crate::datatype::Buffer;
use crate::error::{Class, Error, Result};

/// Uninitialized bytes at a fixed address, aligned for any C type.
pub(crate) struct Staging {
    units: NonNull<[MaybeUninit<u128>]>,
    /// Where the bytes begin. Starting on a cache line makes copies and reductions faster.
    start: *mut u8,
    len: usize,
}

// SAFETY: it owns its bytes.
unsafe impl Send for Staging {}

impl Staging {
    /// The alignment of the first byte.
    pub(crate) const ALIGN: usize = 64;

    pub(crate) fn new(len: usize) -> Result<Self> {
        let count = len.saturating_add(Self::ALIGN).div_ceil(size_of::<u128>());
        let mut units = Vec::<MaybeUninit<u128>>::new();
        units.try_reserve_exact(count).map_err(|_| {
            Error::new(
                Class::NoMem,
                format!("no memory for a temporary buffer of {len} bytes"),
            )
        })?;
        // SAFETY: the room is reserved, and the units need no initialization.
        unsafe { units.set_len(count) };
        let units = NonNull::from(Box::leak(units.into_boxed_slice()));
        let start = units.as_ptr().cast::<u8>();
        let start = start.map_addr(|address| address.next_multiple_of(Self::ALIGN));
        Ok(Self { units, start, len })
    }

    /// A packed copy of `buffer`.
    pub(crate) fn packed(buffer: Buffer<'_>) -> Result<Self> {
        let copy = Self::new(buffer.bytes())?;
        buffer.gather(copy.bytes());
        Ok(copy)
    }

    /// Its bytes, which stay where they are when it is moved.
    pub(crate) fn bytes(&self) -> LentMut<'_> {
        // SAFETY: it owns them, and never makes a reference to them.
        unsafe { LentMut::new(self.start, self.len) }
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box.
        drop(unsafe { Box::from_raw(self.units.as_ptr()) });
    }
}
