//! Slices as buffers: where the safe API makes the promise that a [`Buffer`] carries.
//!
//! The promise rests on two rules, which every caller in this folder keeps. Only a sink, or the
//! operands of a mutable slice, are given to an operation to store into. An operation that
//! outlives its call belongs to a scope or an epoch, which holds the borrow until it has ended.

use bytemuck::Pod;

use crate::datatype::{Basic, Buffer, Datatype};

/// The bytes of a slice that is only read.
#[inline]
pub(super) fn source<T: Pod>(items: &[T]) -> Buffer<'static> {
    let (start, len) = (items.as_ptr().cast_mut().cast(), size_of_val(items));
    // SAFETY: the slice has that many bytes, and the caller keeps the module's rules.
    unsafe { Buffer::unchecked(start, len, Basic::Byte.datatype()) }
}

/// The bytes of a slice that is written. Any bytes are a valid `T`.
#[inline]
pub(super) fn sink<T: Pod>(items: &mut [T]) -> Buffer<'static> {
    let (start, len) = (items.as_mut_ptr().cast(), size_of_val(items));
    // SAFETY: as for `source`.
    unsafe { Buffer::unchecked(start, len, Basic::Byte.datatype()) }
}

/// A slice, as items of a `datatype` that has the size of `T` and no gaps.
#[inline]
pub(super) fn typed<T: Pod>(items: *const [T], datatype: &Datatype) -> Buffer<'_> {
    // SAFETY: as for `source`.
    unsafe { Buffer::unchecked(items.cast_mut().cast(), items.len(), datatype) }
}
