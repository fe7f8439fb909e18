//! Temporary memory, for data that must be packed or must outlive its caller's buffer.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use crate::raw::Buffer;
use crate::{Class, Error, Result};

/// Uninitialized bytes at a fixed address, aligned for any C type.
pub(crate) struct Staging {
    units: NonNull<[MaybeUninit<u128>]>,
    /// Where the bytes begin. Starting on a cache line makes copies and reductions faster.
    start: *mut u8,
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
        Ok(Self { units, start })
    }

    /// A packed copy of `buffer`.
    ///
    /// # Safety
    /// The buffer is readable.
    pub(crate) unsafe fn packed(buffer: Buffer<'_>) -> Result<Self> {
        let (len, layout) = (buffer.bytes(), buffer.datatype.layout());
        let copy = Self::new(len)?;
        // SAFETY: the copy has room for the whole buffer.
        unsafe { layout.pack(buffer.address, 0, copy.start, len) };
        Ok(copy)
    }

    pub(crate) fn as_ptr(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // SAFETY: `new` leaked this box.
        drop(unsafe { Box::from_raw(self.units.as_ptr()) });
    }
}
