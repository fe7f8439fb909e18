//! Counts, which are `int` in a call and wider in its `_c` form.

use std::fmt::Display;

use crate::prelude::*;

/// The types of a `#[large_count]` call under its plain name.
pub mod small {
    pub type Count = std::ffi::c_int;
    pub type Displacement = std::ffi::c_int;
    pub type Bytes = isize;
}

/// Its types under the name that ends in `_c`.
pub mod large {
    pub type Count = i64;
    pub type Displacement = isize;
    pub type Bytes = i64;
}

const _: () = assert!(
    size_of::<isize>() == size_of::<i64>(),
    "libmpi needs a 64-bit target"
);

/// `int`, `MPI_Aint` or `MPI_Count`.
pub trait Integer: Copy + Display + Ord + From<i16> + TryFrom<usize> {
    const MAX: Self;

    fn wide(self) -> i64;

    /// `value`, or `MPI_UNDEFINED` if there is none or it does not fit.
    #[inline]
    fn or_undefined(value: Option<usize>) -> Self {
        let fitted = value.and_then(|value| value.try_into().ok());
        fitted.unwrap_or((MPI_UNDEFINED as i16).into())
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Integer for $type {
            const MAX: Self = <$type>::MAX;

            #[inline(always)]
            fn wide(self) -> i64 {
                self as i64
            }
        }
    )*};
}

integers!(c_int, isize, i64);
