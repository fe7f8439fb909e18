//! The predefined datatypes.
#![forbid(unsafe_code)]

use crate::error::{Class, Error, Result};

/// How a number is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Number {
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    /// x87's 80 bits, padded to 16 bytes.
    F80,
    F128,
}

use Number::*;

const LONG_DOUBLE: Number = if cfg!(target_arch = "x86_64") {
    F80
} else {
    F128
};

const CHAR: Number = if std::ffi::c_char::MIN == 0 { U8 } else { I8 };

impl Number {
    pub(crate) const fn size(self) -> usize {
        match self {
            I8 | U8 => 1,
            I16 | U16 | F16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 => 8,
            F80 | F128 => 16,
        }
    }
}

/// What a predefined datatype holds, which decides the reductions that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Form {
    Integer(Number),
    Real(Number),
    Complex(Number),
    Logical(Number),
    /// Bits with no arithmetic.
    Bits(Number),
    /// Data with no reduction.
    Opaque(Number),
    /// A value and its location, laid out as a C struct.
    Pair(Basic, Basic),
    /// `MPI_LB` or `MPI_UB`.
    Marker,
}

/// The families of `MPI_Type_match_size`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum TypeClass {
    Integer,
    Real,
    Complex,
}

macro_rules! predefined {
    ($($variant:ident $name:literal $form:ident $(($($part:expr),*))?;)*) => {
        /// A predefined datatype.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(u8)]
        pub enum Basic {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl Basic {
            /// All of them, in the order of their codes.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Its name in C.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(crate) const fn form(self) -> Form {
                match self {
                    $(Self::$variant => Form::$form $(($($part),*))?,)*
                }
            }
        }
    };
}

predefined! {
    Byte "MPI_BYTE" Bits(U8);
    Packed "MPI_PACKED" Opaque(U8);
    LowerBound "MPI_LB" Marker;
    UpperBound "MPI_UB" Marker;
    Char "MPI_CHAR" Integer(CHAR);
    SignedChar "MPI_SIGNED_CHAR" Integer(I8);
    UnsignedChar "MPI_UNSIGNED_CHAR" Integer(U8);
    WideChar "MPI_WCHAR" Opaque(U32);
    Short "MPI_SHORT" Integer(I16);
    UnsignedShort "MPI_UNSIGNED_SHORT" Integer(U16);
    Int "MPI_INT" Integer(I32);
    Unsigned "MPI_UNSIGNED" Integer(U32);
    Long "MPI_LONG" Integer(I64);
    UnsignedLong "MPI_UNSIGNED_LONG" Integer(U64);
    LongLong "MPI_LONG_LONG_INT" Integer(I64);
    UnsignedLongLong "MPI_UNSIGNED_LONG_LONG" Integer(U64);
    Float16 "MPIX_C_FLOAT16" Real(F16);
    Float "MPI_FLOAT" Real(F32);
    Double "MPI_DOUBLE" Real(F64);
    LongDouble "MPI_LONG_DOUBLE" Real(LONG_DOUBLE);
    Int8 "MPI_INT8_T" Integer(I8);
    Int16 "MPI_INT16_T" Integer(I16);
    Int32 "MPI_INT32_T" Integer(I32);
    Int64 "MPI_INT64_T" Integer(I64);
    Uint8 "MPI_UINT8_T" Integer(U8);
    Uint16 "MPI_UINT16_T" Integer(U16);
    Uint32 "MPI_UINT32_T" Integer(U32);
    Uint64 "MPI_UINT64_T" Integer(U64);
    Aint "MPI_AINT" Integer(I64);
    Offset "MPI_OFFSET" Integer(I64);
    Count "MPI_COUNT" Integer(I64);
    Bool "MPI_C_BOOL" Logical(U8);
    FloatComplex "MPI_C_FLOAT_COMPLEX" Complex(F32);
    DoubleComplex "MPI_C_DOUBLE_COMPLEX" Complex(F64);
    LongDoubleComplex "MPI_C_LONG_DOUBLE_COMPLEX" Complex(LONG_DOUBLE);
    CxxBool "MPI_CXX_BOOL" Logical(U8);
    CxxFloatComplex "MPI_CXX_FLOAT_COMPLEX" Complex(F32);
    CxxDoubleComplex "MPI_CXX_DOUBLE_COMPLEX" Complex(F64);
    CxxLongDoubleComplex "MPI_CXX_LONG_DOUBLE_COMPLEX" Complex(LONG_DOUBLE);
    TwoInt "MPI_2INT" Pair(Self::Int, Self::Int);
    FloatInt "MPI_FLOAT_INT" Pair(Self::Float, Self::Int);
    DoubleInt "MPI_DOUBLE_INT" Pair(Self::Double, Self::Int);
    LongInt "MPI_LONG_INT" Pair(Self::Long, Self::Int);
    ShortInt "MPI_SHORT_INT" Pair(Self::Short, Self::Int);
    LongDoubleInt "MPI_LONG_DOUBLE_INT" Pair(Self::LongDouble, Self::Int);
    Character "MPI_CHARACTER" Integer(I8);
    Logical "MPI_LOGICAL" Logical(I32);
    Integer "MPI_INTEGER" Integer(I32);
    Real "MPI_REAL" Real(F32);
    DoublePrecision "MPI_DOUBLE_PRECISION" Real(F64);
    Complex "MPI_COMPLEX" Complex(F32);
    FortranDoubleComplex "MPI_DOUBLE_COMPLEX" Complex(F64);
    TwoInteger "MPI_2INTEGER" Pair(Self::Integer, Self::Integer);
    TwoReal "MPI_2REAL" Pair(Self::Real, Self::Real);
    TwoDoublePrecision "MPI_2DOUBLE_PRECISION" Pair(Self::DoublePrecision, Self::DoublePrecision);
    Integer1 "MPI_INTEGER1" Integer(I8);
    Integer2 "MPI_INTEGER2" Integer(I16);
    Integer4 "MPI_INTEGER4" Integer(I32);
    Integer8 "MPI_INTEGER8" Integer(I64);
    Real4 "MPI_REAL4" Real(F32);
    Real8 "MPI_REAL8" Real(F64);
    Real16 "MPI_REAL16" Real(F128);
    Complex8 "MPI_COMPLEX8" Complex(F32);
    Complex16 "MPI_COMPLEX16" Complex(F64);
    Complex32 "MPI_COMPLEX32" Complex(F128);
}

pub(super) const COUNT: usize = Basic::ALL.len();

impl Form {
    /// The numbers that it is made of, and how many. A pair and a marker have none of their own.
    pub(crate) const fn numbers(self) -> (Number, usize) {
        match self {
            Self::Integer(number)
            | Self::Real(number)
            | Self::Logical(number)
            | Self::Bits(number)
            | Self::Opaque(number) => (number, 1),
            Self::Complex(number) => (number, 2),
            Self::Pair(..) | Self::Marker => (U8, 0),
        }
    }

    const fn size(self) -> usize {
        match self {
            Self::Pair(value, location) => value.form().size() + location.form().size(),
            _ => self.numbers().0.size() * self.numbers().1,
        }
    }
}

impl Basic {
    /// The datatype for which `as u8` gives `code`.
    pub fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }

    /// Its bytes, without any padding.
    #[inline]
    pub fn size(self) -> usize {
        const SIZES: [u8; COUNT] = {
            let (mut sizes, mut code) = ([0; COUNT], 0);
            while code < COUNT {
                sizes[code] = Basic::ALL[code].form().size() as u8;
                code += 1;
            }
            sizes
        };
        SIZES[self as usize].into()
    }

    /// The datatype that `MPI_MINLOC` and `MPI_MAXLOC` take for a `value` and its `index`.
    pub fn pair(value: Self, index: Self) -> Option<Self> {
        let mut all = Self::ALL.iter().copied();
        all.find(|pair| matches!(pair.form(), Form::Pair(first, second) if (first, second) == (value, index)))
    }

    /// Fortran's datatype of `class` that has `size` bytes.
    pub fn match_size(class: TypeClass, size: usize) -> Result<Self> {
        use Basic::*;
        let kinds: &[Self] = match class {
            TypeClass::Integer => &[Integer1, Integer2, Integer4, Integer8],
            TypeClass::Real => &[Real4, Real8, Real16],
            TypeClass::Complex => &[Complex8, Complex16, Complex32],
        };
        let found = kinds.iter().copied().find(|kind| kind.size() == size);
        found.ok_or_else(|| Error::new(Class::Arg, format!("no {class:?} type has {size} bytes")))
    }
}

/// The bytes in `external32` of `basic`, which is not a pair.
pub(super) fn external_size(basic: Basic) -> usize {
    match basic {
        Basic::Long | Basic::UnsignedLong => 4,
        Basic::WideChar => 2,
        _ => basic.size(),
    }
}
