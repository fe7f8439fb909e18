//! Reductions: the standard's on numbers, and the application's on any plain type.

use std::fmt;
use std::marker::PhantomData;

use bytemuck::Pod;

use super::buffers::typed;
use crate::datatype::{Basic, Buffer, Datatype};
use crate::error::Result;
use crate::op::Builtin;
use crate::raw;

mod sealed {
    pub trait Number {}
    pub trait Reduces<T> {}
}

/// A number that an [`Op`] applies to, and that a window can hold.
pub trait Element: Pod + Send + Sync + sealed::Number {
    #[doc(hidden)]
    fn datatype() -> &'static Datatype;
}

macro_rules! elements {
    ($($type:ty: $basic:ident,)*) => {$(
        impl sealed::Number for $type {}

        impl Element for $type {
            #[inline]
            fn datatype() -> &'static Datatype {
                Basic::$basic.datatype()
            }
        }
    )*};
}

const _: () = assert!(size_of::<usize>() == 8, "`usize` is reduced as 64 bits");

elements! {
    i8: Int8, i16: Int16, i32: Int32, i64: Int64, isize: Long,
    u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64, usize: UnsignedLong,
    f32: Float, f64: Double,
}

macro_rules! operations {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A predefined operation. Integer arithmetic wraps. The logical and bitwise operations
        /// take only integers.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Op {
            $($(#[$doc])* $name,)*
        }

        impl Op {
            #[inline]
            pub(crate) fn builtin(self) -> Builtin {
                match self {
                    $(Self::$name => Builtin::$name,)*
                }
            }
        }
    };
}

operations! {
    /// The greater.
    Max,
    /// The lesser.
    Min,
    /// The sum.
    Sum,
    /// The product.
    Product,
    /// 1 if both are not 0, else 0.
    LogicalAnd,
    /// 1 if either is not 0, else 0.
    LogicalOr,
    /// 1 if exactly one is not 0, else 0.
    LogicalXor,
    /// The bits that both have.
    BitAnd,
    /// The bits that either has.
    BitOr,
    /// The bits that exactly one has.
    BitXor,
    /// The new value. Only for windows.
    Replace,
    /// The old value. Only for windows.
    NoOp,
}

/// The application's own reduction, which must be associative.
///
/// Its function must not call MPI, when it runs or when it is dropped. If it panics, this rank's
/// later calls may fail.
///
/// ```
/// use mpi_shim::Custom;
///
/// # let settings = mpi_shim::Settings::default().with_device("soft0".into());
/// # mpi_shim::run_threads(3, &settings, |world| {
/// // Each rank has a digit: its value, and the power of ten that it shifts by.
/// let append = Custom::ordered(|[a, shift_a]: [u32; 2], [b, shift_b]| {
///     [a * shift_b + b, shift_a * shift_b]
/// })?;
/// let digit = [world.rank().0 as u32 + 1, 10];
/// assert_eq!(world.all_reduce_value(digit, &append)?, [123, 1000]);
/// # Ok(()) })?;
/// # Ok::<(), mpi_shim::Error>(())
/// ```
pub struct Custom<T> {
    op: raw::Op,
    datatype: Datatype,
    items: PhantomData<fn(T, T) -> T>,
}

impl<T: Pod> Custom<T> {
    /// A reduction whose first operand always comes from lower ranks than its second. It fails
    /// only if `T` has 2 GiB or more.
    pub fn ordered(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Result<Self> {
        Self::new(false, function)
    }

    /// A reduction whose operands may come in either order, which saves some copies.
    pub fn commutative(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Result<Self> {
        Self::new(true, function)
    }

    fn new(commutes: bool, function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Result<Self> {
        let size = i32::try_from(size_of::<T>()).unwrap_or(-1);
        let datatype = Datatype::contiguous(size, Basic::Byte.datatype())?;
        datatype.commit();
        let op = raw::Op::user(commutes, move |input, inout, count, _| {
            for index in 0..count {
                // SAFETY: both hold `count` items of the datatype, whose bytes are any `T`.
                unsafe {
                    let (first, second) =
                        (input.cast::<T>().add(index), inout.cast::<T>().add(index));
                    second
                        .write_unaligned(function(first.read_unaligned(), second.read_unaligned()));
                }
            }
        });
        Ok(Self {
            op,
            datatype,
            items: PhantomData,
        })
    }
}

impl<T> fmt::Debug for Custom<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Custom")
            .field("commutes", &self.op.commutes())
            .finish_non_exhaustive()
    }
}

/// What reduces items of `T`: an [`Op`], or a reference to a [`Custom`].
pub trait Reduction<T: Pod>: Copy + sealed::Reduces<T> {
    #[doc(hidden)]
    fn op(&self) -> raw::Op;

    /// Its size is that of `T`, and it has no gaps.
    #[doc(hidden)]
    fn datatype(&self) -> &Datatype;
}

/// `items`, as the datatype of `reduction`.
#[inline]
pub(super) fn operands<T: Pod>(reduction: &impl Reduction<T>, items: *const [T]) -> Buffer<'_> {
    typed(items, reduction.datatype())
}

impl<T: Element> sealed::Reduces<T> for Op {}

impl<T: Element> Reduction<T> for Op {
    #[inline]
    fn op(&self) -> raw::Op {
        raw::Op::Builtin(self.builtin())
    }

    #[inline]
    fn datatype(&self) -> &Datatype {
        T::datatype()
    }
}

impl<T> sealed::Reduces<T> for &Custom<T> {}

impl<T: Pod> Reduction<T> for &Custom<T> {
    fn op(&self) -> raw::Op {
        self.op.clone()
    }

    fn datatype(&self) -> &Datatype {
        &self.datatype
    }
}
