//! Memory described by an address, a count and a datatype, and packing it.

use std::slice;
use std::sync::atomic::Ordering::Relaxed;

use super::{Basic, Datatype, external};
use crate::{Class, Error, Result};

/// `count` items of a datatype. It says nothing of whether the memory exists.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    /// What the datatype's displacements count from.
    pub address: *mut u8,
    /// How many items there are.
    pub count: usize,
    /// What each is.
    pub datatype: &'a Datatype,
}

impl<'a> Buffer<'a> {
    /// Checks a buffer that a C program gave.
    #[inline(always)]
    pub fn new(address: *mut u8, count: i32, datatype: &'a Datatype) -> Result<Self> {
        // A negative count is above every limit.
        if count as u32 >= datatype.0.count_limit.load(Relaxed) || address.is_null() {
            check(address, count, datatype)?;
        }
        let count = count as u32 as usize;
        Ok(Self {
            address,
            count,
            datatype,
        })
    }

    /// `len` bytes.
    #[inline]
    pub fn of_bytes(start: *const u8, len: usize) -> Buffer<'static> {
        Buffer {
            address: start.cast_mut(),
            count: len,
            datatype: Basic::Byte.datatype(),
        }
    }

    /// A buffer for each of `counts`, at a displacement from `base` that counts in items.
    pub fn list(
        base: *mut u8,
        counts: &[i32],
        displacements: &[i32],
        datatype: &'a Datatype,
    ) -> Result<Vec<Self>> {
        let block = |(&count, &displacement): (&i32, &i32)| {
            let offset = datatype.extent().wrapping_mul(displacement as isize);
            Self::new(base.wrapping_offset(offset), count, datatype)
        };
        counts.iter().zip(displacements).map(block).collect()
    }

    /// The bytes of data.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.count * self.datatype.size()
    }

    /// Its first byte, if its data has no gaps and is in order.
    #[inline(always)]
    pub fn contiguous(&self) -> Option<*mut u8> {
        let first = self
            .address
            .wrapping_offset(self.datatype.true_lower_bound());
        (self.count <= self.datatype.0.contiguous_count).then_some(first)
    }

    /// Copies its data to `position` in the `size` bytes at `packed`, and advances the position.
    ///
    /// # Safety
    /// The buffer is readable, and the bytes are writable.
    pub unsafe fn pack(self, packed: *mut u8, size: usize, position: &mut usize) -> Result<()> {
        let out = packed.wrapping_add(advance(position, self.bytes(), size)?);
        // SAFETY: the caller vouches for both sides, and the data fits.
        unsafe {
            self.datatype
                .layout()
                .pack(self.address, 0, out, self.bytes())
        };
        Ok(())
    }

    /// Undoes [`Buffer::pack`].
    ///
    /// # Safety
    /// The buffer is writable, and the bytes are readable.
    pub unsafe fn unpack(self, packed: *const u8, size: usize, position: &mut usize) -> Result<()> {
        let input = packed.wrapping_add(advance(position, self.bytes(), size)?);
        // SAFETY: the caller vouches for both sides, and the data is there.
        unsafe {
            self.datatype
                .layout()
                .unpack(self.address, 0, input, self.bytes())
        };
        Ok(())
    }

    /// As [`Buffer::pack`], in the `external32` representation.
    ///
    /// # Safety
    /// As for [`Buffer::pack`].
    pub unsafe fn pack_external(
        self,
        packed: *mut u8,
        size: usize,
        position: &mut usize,
    ) -> Result<()> {
        let len = self.count * self.datatype.external_size();
        let start = advance(position, len, size)?;
        if len > 0 {
            let mut native = vec![0; self.bytes()];
            // SAFETY: the caller vouches for both sides, and the data fits.
            let out = unsafe {
                self.pack(native.as_mut_ptr(), native.len(), &mut 0)?;
                slice::from_raw_parts_mut(packed.add(start), len)
            };
            external::from_native(&self.datatype.0.signature, &native, out);
        }
        Ok(())
    }

    /// Undoes [`Buffer::pack_external`].
    ///
    /// # Safety
    /// As for [`Buffer::unpack`].
    pub unsafe fn unpack_external(
        self,
        packed: *const u8,
        size: usize,
        position: &mut usize,
    ) -> Result<()> {
        let len = self.count * self.datatype.external_size();
        let start = advance(position, len, size)?;
        if len == 0 {
            return Ok(());
        }
        let mut native = vec![0; self.bytes()];
        // SAFETY: the caller vouches for both sides, and the data is there.
        unsafe {
            let input = slice::from_raw_parts(packed.add(start), len);
            external::to_native(&self.datatype.0.signature, input, &mut native);
            self.unpack(native.as_ptr(), native.len(), &mut 0)
        }
    }
}

/// Looks closely at a buffer that is unusual.
#[inline(never)]
fn check(address: *mut u8, count: i32, datatype: &Datatype) -> Result<()> {
    let limit = datatype.0.count_limit.load(Relaxed);
    // A datatype of absolute addresses counts from the null pointer, `MPI_BOTTOM`.
    let touches_null = address.is_null() && datatype.true_lower_bound() == 0;
    let (class, message) = match count {
        ..0 => (Class::Count, format!("the count is negative ({count})")),
        _ if limit == 0 => (Class::Type, "the datatype has not been committed".into()),
        _ if count as u32 >= limit => (
            Class::Count,
            format!("{count} items of this datatype exceed the address space"),
        ),
        _ if touches_null && count > 0 && datatype.size() > 0 => {
            (Class::Buffer, "the buffer is a null pointer".into())
        }
        _ => return Ok(()),
    };
    Err(Error::new(class, message))
}

/// Moves `position` past `len` of `size` bytes, and returns where it was.
fn advance(position: &mut usize, len: usize, size: usize) -> Result<usize> {
    match position.checked_add(len) {
        Some(end) if end <= size => Ok(std::mem::replace(position, end)),
        _ => {
            let message =
                format!("{len} bytes at position {position} overrun the packed buffer of {size}");
            Err(Error::new(Class::Truncate, message))
        }
    }
}
