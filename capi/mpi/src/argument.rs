//! The types that an entry point's arguments are converted to.
//!
//! Only [`Argument::convert`] makes them, from what a C caller passed. Their methods are safe
//! because that caller answers for each pointer that is not null.

use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::NonNull;

use crate::prelude::*;

/// An address that is passed on unread.
pub type Pointer = *mut u8;

/// A parameter of an entry point.
pub trait Argument: Sized {
    /// What C passes.
    type Raw: Copy;

    /// Checks what C passed for the parameter called `name`.
    ///
    /// # Safety
    /// A pointer is null, or is valid as the standard asks until the result is dropped.
    unsafe fn convert(raw: Self::Raw, name: &'static str) -> Result<Self>;

    /// The handle in this argument, if it is live and has an error handler.
    ///
    /// # Safety
    /// As for [`Argument::convert`].
    unsafe fn culprit(_raw: Self::Raw) -> Option<c_int> {
        None
    }
}

/// In a signature: a `T` that is `const` in C. The body gets a plain `T`.
pub struct Const<T>(PhantomData<T>);

pub type ConstPointer = Const<Pointer>;
pub type ConstArray<T> = Const<Array<T>>;

/// A type in the signature of an entry point.
pub trait Parameter {
    type Argument: Argument;
}

impl<T: Argument> Parameter for T {
    type Argument = T;
}

impl<T: Argument> Parameter for Const<T> {
    type Argument = T;
}

/// What the body of an entry point gets for a parameter of type `T`.
pub type Converted<T> = <T as Parameter>::Argument;

macro_rules! by_value {
    ($($type:ty: $raw:ty => $convert:expr;)*) => {$(
        impl Argument for $type {
            type Raw = $raw;

            #[inline(always)]
            unsafe fn convert(raw: $raw, _: &'static str) -> Result<Self> {
                Ok($convert(raw))
            }
        }
    )*};
}

by_value! {
    c_int: c_int => std::convert::identity;
    isize: isize => std::convert::identity;
    i64: i64 => std::convert::identity;
    Pointer: Pointer => std::convert::identity;
    bool: c_int => |flag| flag != 0;
    Rank: c_int => Rank;
    Tag: c_int => Tag;
}

#[cold]
pub fn null_argument(name: &str) -> Error {
    Error::new(MPI_ERR_ARG, format!("`{name}` is a null pointer"))
}

/// `value` as a length.
#[inline]
pub fn length(value: impl Integer, class: c_int, name: &str) -> Result<usize> {
    usize::try_from(value.wide())
        .map_err(|_| Error::new(class, format!("`{name}` is negative ({value})")))
}

/// A variable of the caller's.
pub struct Out<T>(NonNull<T>);

impl<T> Argument for Out<T> {
    type Raw = *mut T;

    #[inline(always)]
    unsafe fn convert(raw: *mut T, name: &'static str) -> Result<Self> {
        NonNull::new(raw)
            .map(Self)
            .ok_or_else(|| null_argument(name))
    }
}

impl<T: Copy> Out<T> {
    #[inline(always)]
    pub fn set(&self, value: impl Into<T>) {
        // SAFETY: the caller of the entry point passed a valid pointer.
        unsafe { self.0.write_unaligned(value.into()) }
    }

    /// Reads a variable that is an input too.
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the caller of the entry point passed a valid pointer.
        unsafe { self.0.read_unaligned() }
    }
}

impl<N: Integer> Out<N> {
    /// Stores a size, or `MPI_UNDEFINED` if it does not fit.
    pub fn set_size(&self, size: usize) {
        self.set(N::or_undefined(Some(size)));
    }
}

/// An array of the caller's, whose length other arguments give. It may be null while unused.
pub struct Array<T> {
    start: *mut T,
    name: &'static str,
}

impl<T> Argument for Array<T> {
    type Raw = *mut T;

    #[inline(always)]
    unsafe fn convert(start: *mut T, name: &'static str) -> Result<Self> {
        Ok(Self { start, name })
    }
}

impl<T: Copy> Array<T> {
    pub fn address(&self) -> usize {
        self.start.addr()
    }

    #[inline]
    fn span(&self, length: impl TryInto<usize>) -> Result<NonNull<[T]>> {
        let negative = |_| {
            Error::new(
                MPI_ERR_ARG,
                format!("`{}` has a negative length", self.name),
            )
        };
        let length = length.try_into().map_err(negative)?;
        let start = match length {
            0 => NonNull::dangling(),
            _ => NonNull::new(self.start).ok_or_else(|| null_argument(self.name))?,
        };
        Ok(NonNull::slice_from_raw_parts(start, length))
    }

    /// The array, whose length the standard says is `length`.
    #[inline]
    pub fn read(&self, length: impl TryInto<usize>) -> Result<&[T]> {
        // SAFETY: the caller of the entry point passed an array of that length.
        Ok(unsafe { self.span(length)?.as_ref() })
    }

    /// Like [`Array::read`], for an array that the call changes.
    #[inline]
    pub fn edit<'call>(self, length: impl TryInto<usize>) -> Result<&'call mut [T]> {
        // SAFETY: the caller of the entry point passed an array of that length, and the standard
        // forbids an output to overlap any other argument.
        Ok(unsafe { self.span(length)?.as_mut() })
    }

    /// Stores as many of `values` as fit in `capacity` elements.
    pub fn fill(self, capacity: impl TryInto<usize>, values: &[T]) -> Result<()> {
        let length = capacity.try_into().ok().map(|room| room.min(values.len()));
        let target = self.edit(length.map_or(-1, usize::cast_signed))?;
        target.copy_from_slice(&values[..target.len()]);
        Ok(())
    }
}

/// A string of the caller's.
pub struct Text(NonNull<c_char>);

impl Argument for Text {
    type Raw = *mut c_char;

    unsafe fn convert(raw: *mut c_char, name: &'static str) -> Result<Self> {
        NonNull::new(raw)
            .map(Self)
            .ok_or_else(|| null_argument(name))
    }
}

impl Deref for Text {
    type Target = CStr;

    fn deref(&self) -> &CStr {
        // SAFETY: the caller of the entry point passed a terminated string.
        unsafe { CStr::from_ptr(self.0.as_ptr()) }
    }
}

/// Room for a string that the call returns.
pub struct TextOut(NonNull<u8>);

impl Argument for TextOut {
    type Raw = *mut u8;

    unsafe fn convert(raw: *mut u8, name: &'static str) -> Result<Self> {
        NonNull::new(raw)
            .map(Self)
            .ok_or_else(|| null_argument(name))
    }
}

impl TextOut {
    /// Stores what fits of `text`, and a terminator, in the `capacity` bytes that the standard
    /// promises. Returns the length without the terminator.
    pub fn set(self, text: impl AsRef<[u8]>, capacity: c_int) -> c_int {
        let Ok(room) = usize::try_from(capacity.saturating_sub(1)) else {
            return 0;
        };
        let text = text.as_ref();
        let length = text.len().min(room);
        // SAFETY: the caller of the entry point passed `capacity` bytes, which is above `length`.
        unsafe {
            self.0.as_ptr().copy_from(text.as_ptr(), length);
            self.0.add(length).write(0);
        }
        length as c_int
    }
}

/// A function of the caller's, which is not null.
pub struct Function<F>(pub F);

impl<F: Copy> Argument for Function<F> {
    type Raw = Option<F>;

    unsafe fn convert(raw: Option<F>, name: &'static str) -> Result<Self> {
        raw.map(Self).ok_or_else(|| null_argument(name))
    }
}

/// A function of the caller's, which may be null.
impl<F: Copy> Argument for Option<Function<F>> {
    type Raw = Option<F>;

    unsafe fn convert(raw: Option<F>, _: &'static str) -> Result<Self> {
        Ok(raw.map(Function))
    }
}
