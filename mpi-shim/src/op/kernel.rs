//! The loops that run predefined operations on packed elements.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::ops::{Add, Mul, Sub};
use std::sync::LazyLock;

use rustc_apfloat::Float;
use rustc_apfloat::ieee::{Half, Quad, X87DoubleExtended};

use super::builtin::Builtin::{self, *};
use crate::datatype::{Basic, Form, Number};
use crate::error::Result;

/// Computes `inout = input op inout` on `count` elements with no padding and no alignment.
pub type Kernel = unsafe fn(input: *const u8, inout: *mut u8, count: usize);

impl Builtin {
    /// The loop that runs it on `element`, if the standard defines it there.
    #[inline(always)]
    pub fn kernel(self, element: Basic) -> Result<Kernel> {
        // Finding one would cost more than running it on a few elements.
        static KERNELS: LazyLock<[[Option<Kernel>; 16]; Basic::ALL.len()]> = LazyLock::new(|| {
            let kernel = |code, element| find(Builtin::from_code(code as u8)?, element);
            std::array::from_fn(|at| std::array::from_fn(|code| kernel(code, Basic::ALL[at])))
        });
        KERNELS[element as usize][self as usize].ok_or_else(|| self.undefined(element.name()))
    }
}

/// # Safety
/// Both pointers have `count` elements.
#[inline(always)]
unsafe fn each<T>(input: *const u8, inout: *mut u8, count: usize, op: impl Fn(T, T) -> T) {
    let (input, inout) = (input.cast::<T>(), inout.cast::<T>());
    for index in 0..count {
        // SAFETY: the index is within both arrays, and any bits are a valid `T`.
        unsafe {
            let (left, right) = (input.add(index), inout.add(index));
            right.write_unaligned(op(left.read_unaligned(), right.read_unaligned()));
        }
    }
}

macro_rules! kernel {
    ($type:ty, $op:expr) => {
        // SAFETY: a kernel's contract is that of `each`.
        Some(|input, inout, count| unsafe { each::<$type>(input, inout, count, $op) })
    };
}

/// A floating-point number that Rust has no type for, computed in software.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Soft<F, Bits>(Bits, PhantomData<F>);

type F16 = Soft<Half, u16>;
type F80 = Soft<X87DoubleExtended, u128>;
type F128 = Soft<Quad, u128>;

impl<F: Float, Bits: Copy + Into<u128>> Soft<F, Bits> {
    fn value(self) -> F {
        F::from_bits(self.0.into() & (u128::MAX >> (128 - F::BITS)))
    }
}

impl<F: Float, Bits: Copy + Into<u128>> PartialEq for Soft<F, Bits> {
    fn eq(&self, other: &Self) -> bool {
        self.value() == other.value()
    }
}

impl<F: Float, Bits: Copy + Into<u128>> PartialOrd for Soft<F, Bits> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        self.value().partial_cmp(&other.value())
    }
}

macro_rules! soft_operators {
    ($($trait:ident $method:ident;)*) => {$(
        impl<F: Float, Bits: Copy + Into<u128> + TryFrom<u128>> $trait for Soft<F, Bits> {
            type Output = Self;

            #[inline(never)]
            fn $method(self, other: Self) -> Self {
                let bits = self.value().$method(other.value()).value.to_bits();
                Self(bits.try_into().ok().expect("the format fits its bits"), PhantomData)
            }
        }
    )*};
}

soft_operators! {
    Add add;
    Sub sub;
    Mul mul;
}

trait Real: Copy + PartialOrd + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> {}

impl<T: Copy + PartialOrd + Add<Output = T> + Sub<Output = T> + Mul<Output = T>> Real for T {}

fn ordered<T: Copy + PartialOrd>(op: Builtin) -> Option<Kernel> {
    match op {
        Max => kernel!(T, |a, b| if a > b { a } else { b }),
        Min => kernel!(T, |a, b| if a < b { a } else { b }),
        _ => None,
    }
}

fn real<T: Real>(op: Builtin) -> Option<Kernel> {
    match op {
        Sum => kernel!(T, |a, b| a + b),
        Product => kernel!(T, |a, b| a * b),
        _ => ordered::<T>(op),
    }
}

fn complex<T: Real>(op: Builtin) -> Option<Kernel> {
    match op {
        Sum => kernel!([T; 2], |[a, b], [c, d]| [a + c, b + d]),
        Product => kernel!([T; 2], |[a, b], [c, d]| [a * c - b * d, a * d + b * c]),
        _ => None,
    }
}

/// Signed and unsigned integers differ only in their order.
fn integer(op: Builtin, number: Number) -> Option<Kernel> {
    macro_rules! of {
        ($type:ty) => {
            match op {
                Sum => kernel!($type, <$type>::wrapping_add),
                Product => kernel!($type, <$type>::wrapping_mul),
                LogicalAnd => kernel!($type, |a, b| ((a != 0) & (b != 0)).into()),
                LogicalOr => kernel!($type, |a, b| ((a != 0) | (b != 0)).into()),
                LogicalXor => kernel!($type, |a, b| ((a != 0) ^ (b != 0)).into()),
                BitAnd => kernel!($type, |a, b| a & b),
                BitOr => kernel!($type, |a, b| a | b),
                BitXor => kernel!($type, |a, b| a ^ b),
                _ => ordered::<$type>(op),
            }
        };
    }
    match (op, number) {
        (Max | Min, Number::I8) => ordered::<i8>(op),
        (Max | Min, Number::I16) => ordered::<i16>(op),
        (Max | Min, Number::I32) => ordered::<i32>(op),
        (Max | Min, Number::I64) => ordered::<i64>(op),
        (_, Number::I8 | Number::U8) => of!(u8),
        (_, Number::I16 | Number::U16) => of!(u16),
        (_, Number::I32 | Number::U32) => of!(u32),
        (_, Number::I64 | Number::U64) => of!(u64),
        _ => None,
    }
}

#[derive(Clone, Copy)]
#[repr(C, packed)]
struct Located<Value: Copy, Location: Copy>(Value, Location);

impl<Value: Copy + PartialOrd, Location: Copy + PartialOrd> Located<Value, Location> {
    /// The pair whose value compares as `wanted`, or of two equal values the earlier.
    fn choose(self, other: Self, wanted: Ordering) -> Self {
        let (Self(value, location), Self(other_value, other_location)) = (self, other);
        let wins = match value.partial_cmp(&other_value) {
            Some(Ordering::Equal) => location < other_location,
            order => order == Some(wanted),
        };
        if wins { self } else { other }
    }

    fn kernel(op: Builtin) -> Option<Kernel> {
        match op {
            MinLocation => kernel!(Self, |a, b| a.choose(b, Ordering::Less)),
            MaxLocation => kernel!(Self, |a, b| a.choose(b, Ordering::Greater)),
            _ => None,
        }
    }
}

fn pair(op: Builtin, value: Number, location: Number) -> Option<Kernel> {
    match (value, location) {
        (Number::I16, Number::I32) => Located::<i16, i32>::kernel(op),
        (Number::I32, Number::I32) => Located::<i32, i32>::kernel(op),
        (Number::I64, Number::I32) => Located::<i64, i32>::kernel(op),
        (Number::F32, Number::I32) => Located::<f32, i32>::kernel(op),
        (Number::F64, Number::I32) => Located::<f64, i32>::kernel(op),
        (Number::F80, Number::I32) => Located::<F80, i32>::kernel(op),
        (Number::F128, Number::I32) => Located::<F128, i32>::kernel(op),
        (Number::F32, Number::F32) => Located::<f32, f32>::kernel(op),
        (Number::F64, Number::F64) => Located::<f64, f64>::kernel(op),
        _ => None,
    }
}

fn replace(size: usize) -> Option<Kernel> {
    macro_rules! by_size {
        ($($size:literal)*) => {
            match size {
                // SAFETY: both pointers have `count` elements of this size.
                $($size => Some(|input, inout, count| unsafe { inout.copy_from(input, count * $size) }),)*
                _ => None,
            }
        };
    }
    by_size!(1 2 4 6 8 12 16 20 32)
}

fn find(op: Builtin, element: Basic) -> Option<Kernel> {
    macro_rules! floating {
        ($family:ident, $number:expr) => {
            match $number {
                Number::F16 => $family::<F16>(op),
                Number::F32 => $family::<f32>(op),
                Number::F64 => $family::<f64>(op),
                Number::F80 => $family::<F80>(op),
                Number::F128 => $family::<F128>(op),
                _ => None,
            }
        };
    }
    match (op, element.form()) {
        (_, Form::Marker) => None,
        (NoOp, _) => Some(|_, _, _| {}),
        (Replace, _) => replace(element.size()),
        (_, Form::Integer(number))
        | (LogicalAnd | LogicalOr | LogicalXor, Form::Logical(number))
        | (BitAnd | BitOr | BitXor, Form::Bits(number)) => integer(op, number),
        (_, Form::Real(number)) => floating!(real, number),
        (_, Form::Complex(number)) => floating!(complex, number),
        (_, Form::Pair(value, location)) => {
            pair(op, value.form().numbers().0, location.form().numbers().0)
        }
        _ => None,
    }
}
