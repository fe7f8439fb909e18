//! A caller's memory, described by an address, a count and a datatype, and packing it.

use std::sync::atomic::Ordering::Relaxed;

use super::{Basic, Datatype};
use crate::base::{Lent, LentMut};
use crate::error::{Class, Error, Result};

/// So many items of a committed datatype, at no address.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Items<'a> {
    pub count: usize,
    pub datatype: &'a Datatype,
}

impl<'a> Items<'a> {
    /// Checks a count and a datatype that a C program gave.
    #[inline(always)]
    pub fn new(count: i64, datatype: &'a Datatype) -> Result<Self> {
        // A negative count is above every limit.
        if count as u64 >= datatype.0.count_limit.load(Relaxed) {
            return Err(bad_count(count, datatype));
        }
        let count = count as usize;
        Ok(Self { count, datatype })
    }

    /// The bytes of data.
    #[inline(always)]
    pub fn bytes(self) -> usize {
        self.count * self.datatype.size()
    }

    /// The displacement of the first byte, if the data has no gaps and is in order.
    #[inline(always)]
    pub fn contiguous(self) -> Option<isize> {
        let first = self.datatype.true_lower_bound();
        (self.count <= self.datatype.0.contiguous_count).then_some(first)
    }
}

/// Items of a datatype, in memory that a caller has lent. It carries the promise that was made to
/// [`Buffer::new`], so whatever takes one is safe to call. Safe code can only make it smaller.
#[derive(Clone, Copy, Debug)]
pub struct Buffer<'a> {
    address: *mut u8,
    items: Items<'a>,
}

impl<'a> Buffer<'a> {
    /// Checks a buffer that a C program gave. The datatype's displacements count from `address`.
    ///
    /// # Safety
    /// Until each operation that is given the buffer has completed, or a wait has failed, the
    /// items are readable and nothing else writes them. If an operation is given it to store
    /// into, they are also writable, and nothing else reads them. For a persistent request, this
    /// holds from each start.
    #[inline(always)]
    pub unsafe fn new(address: *mut u8, count: i64, datatype: &'a Datatype) -> Result<Self> {
        let items = Items::new(count, datatype)?;
        if address.is_null() {
            std::hint::cold_path();
            check_bottom(items)?;
        }
        Ok(Self { address, items })
    }

    /// A buffer that needs no checks, such as a slice.
    ///
    /// # Safety
    /// As for [`Buffer::new`].
    #[inline(always)]
    pub(crate) unsafe fn unchecked(address: *mut u8, count: usize, datatype: &'a Datatype) -> Self {
        let items = Items { count, datatype };
        Self { address, items }
    }

    /// No bytes.
    pub fn empty() -> Buffer<'static> {
        // SAFETY: there is no memory to vouch for.
        unsafe { Buffer::unchecked(std::ptr::dangling_mut(), 0, Basic::Byte.datatype()) }
    }

    /// The buffer of `count` items that begins as this one does.
    ///
    /// # Safety
    /// As for [`Buffer::new`], for all of them.
    #[inline]
    pub unsafe fn widen(self, count: usize) -> Result<Self> {
        let items = Items::new(count.try_into().unwrap_or(i64::MAX), self.datatype())?;
        if self.address.is_null() {
            check_bottom(items)?;
        }
        Ok(Self { items, ..self })
    }

    /// As many of the `count` items from `first` on as there are.
    #[inline]
    #[must_use]
    pub fn part(self, first: usize, count: usize) -> Self {
        let first = first.min(self.count());
        let count = count.min(self.count() - first);
        let offset = self.datatype().extent().wrapping_mul(first as isize);
        Self {
            address: self.address.wrapping_offset(offset),
            items: Items {
                count,
                ..self.items
            },
        }
    }

    /// What the datatype's displacements count from.
    #[inline(always)]
    pub fn address(&self) -> *mut u8 {
        self.address
    }

    /// How many items there are.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.items.count
    }

    /// What each is.
    #[inline(always)]
    pub fn datatype(&self) -> &'a Datatype {
        self.items.datatype
    }

    #[inline(always)]
    pub(crate) fn items(&self) -> Items<'a> {
        self.items
    }

    /// The bytes of data.
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.items.bytes()
    }

    /// Its data, if that has no gaps and is in order. Only a buffer that was given to store into
    /// may be written through the result.
    #[inline(always)]
    pub fn contiguous(&self) -> Option<LentMut<'static>> {
        let first = self.address.wrapping_offset(self.items.contiguous()?);
        // SAFETY: these are the buffer's bytes.
        Some(unsafe { LentMut::new(first, self.bytes()) })
    }

    /// The same buffer, for an operation that may outlive the handle of its datatype.
    pub(crate) fn hold(self) -> HeldBuffer {
        HeldBuffer {
            address: self.address,
            count: self.count(),
            datatype: self.datatype().clone(),
        }
    }

    /// Copies as much of its data as fits to `packed`.
    pub(crate) fn gather(self, packed: LentMut) {
        self.gather_from(0, packed);
    }

    /// As [`Buffer::gather`], for its data from the byte `skip` on.
    pub(crate) fn gather_from(self, skip: usize, packed: LentMut) {
        let len = self.bytes().saturating_sub(skip).min(packed.len());
        // SAFETY: both sides are lent, and have that many bytes.
        unsafe { (self.datatype().layout()).pack(self.address, skip, packed.as_ptr(), len) };
    }

    /// Overwrites its first data with as much of `packed` as fits.
    pub(crate) fn scatter(self, packed: Lent) {
        self.scatter_from(0, packed);
    }

    /// As [`Buffer::scatter`], for its data from the byte `skip` on.
    pub(crate) fn scatter_from(self, skip: usize, packed: Lent) {
        let len = self.bytes().saturating_sub(skip).min(packed.len());
        // SAFETY: both sides are lent, and have that many bytes.
        unsafe { (self.datatype().layout()).unpack(self.address, skip, packed.as_ptr(), len) };
    }

    /// Copies its data to `position` in `packed`, and advances the position.
    pub fn pack(self, packed: LentMut, position: &mut usize) -> Result<()> {
        self.gather(packed.skip(advance(position, self.bytes(), packed.len())?));
        Ok(())
    }

    /// Undoes [`Buffer::pack`].
    pub fn unpack(self, packed: Lent, position: &mut usize) -> Result<()> {
        self.scatter(packed.skip(advance(position, self.bytes(), packed.len())?));
        Ok(())
    }
}

/// A [`Buffer`] that keeps its datatype alive.
pub(crate) struct HeldBuffer {
    address: *mut u8,
    count: usize,
    datatype: Datatype,
}

// SAFETY: the memory is lent to an operation, on whichever thread advances that.
unsafe impl Send for HeldBuffer {}
// SAFETY: as for `Send`; its own fields never change.
unsafe impl Sync for HeldBuffer {}

impl HeldBuffer {
    pub fn get(&self) -> Buffer<'_> {
        // SAFETY: it was made from a buffer with these fields.
        unsafe { Buffer::unchecked(self.address, self.count, &self.datatype) }
    }
}

#[cold]
fn bad_count(count: i64, datatype: &Datatype) -> Error {
    if count < 0 {
        Error::new(Class::Count, format!("the count is negative ({count})"))
    } else if datatype.0.count_limit.load(Relaxed) == 0 {
        Error::new(Class::Type, "the datatype has not been committed")
    } else {
        let message = format!("{count} items of this datatype exceed the address space");
        Error::new(Class::Count, message)
    }
}

/// Only a datatype of absolute addresses may count from the null pointer, `MPI_BOTTOM`.
#[inline(never)]
fn check_bottom(items: Items) -> Result<()> {
    match items.datatype.true_lower_bound() == 0 && items.bytes() > 0 {
        true => Err(Error::new(Class::Buffer, "the buffer is a null pointer")),
        false => Ok(()),
    }
}

/// Moves `position` past `len` of `size` bytes, and returns where it was.
pub(super) fn advance(position: &mut usize, len: usize, size: usize) -> Result<usize> {
    match position.checked_add(len) {
        Some(end) if end <= size => Ok(std::mem::replace(position, end)),
        _ => {
            let message =
                format!("{len} bytes at position {position} overrun the packed buffer of {size}");
            Err(Error::new(Class::Truncate, message))
        }
    }
}
