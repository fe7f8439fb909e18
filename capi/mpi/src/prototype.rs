//! The C prototype of each entry point, made from its Rust signature while it is compiled.
//!
//! Each is one line of text in the static library. `cargo xtask dist` gathers the lines into the
//! header `farside/mpi_calls.h`, and the linker leaves them out of `libmpi`.

use crate::argument::{Array, Const, Out, Pointer, Text, TextOut};
use crate::prelude::*;

/// A type that a prototype can name. `c_types!` implements it.
pub trait CType {
    const QUALIFIER: &str = "";
    const NAME: &str;
    const STAR: &str = "";
}

/// Gives Rust types their names in C: `c_types! { Rank = "int"; raw::Comm = "MPI_Comm" }`.
macro_rules! c_types {
    ($($type:ty = $name:literal);* $(;)?) => {$(
        impl $crate::prototype::CType for $type {
            const NAME: &str = $name;
        }
    )*};
}

c_types! {
    c_int = "int";
    bool = "int";
    Rank = "int";
    Tag = "int";
    isize = "MPI_Aint";
    i64 = "MPI_Count";
    f64 = "double";
    Text = "const char *";
    TextOut = "char *";
}

/// The standard passes a pointer to a pointer as `void *` too, so `Out<Pointer>` adds no star.
impl CType for Pointer {
    const NAME: &str = "void";
    const STAR: &str = "*";
}

impl<T: CType> CType for Const<T> {
    const QUALIFIER: &str = "const ";
    const NAME: &str = T::NAME;
    const STAR: &str = T::STAR;
}

macro_rules! wrappers {
    ($($wrapper:ident $star:literal),*) => {$(
        impl<T: CType> CType for $wrapper<T> {
            const NAME: &str = T::NAME;
            const STAR: &str = $star;
        }
    )*};
}

wrappers!(Handle "", Ref "", Freed "*", Out "*", Array "*");

/// Puts the prototype of a call in the library. `as "..."` replaces what a type would give.
macro_rules! prototype {
    ($name:expr, ($($argument:ident: $type:ty $(as $whole:literal)?),*)
        -> $result:ty $(as $result_name:literal)?) => {
        const _: () = {
            const PIECES: &[[&str; 5]] = &[
                ["FARSIDE_CALL(", prototype!(@result $result $(, $result_name)?), ", ", $name, ""],
                $(
                    [", ", "", "", "", ""],
                    prototype!(@parameter $argument: $type $(, $whole)?),
                )*
                [");\n", "", "", "", ""],
            ];
            #[unsafe(export_name = concat!("prototype_of_", $name))]
            static LINE: [u8; $crate::prototype::length(PIECES)] = $crate::prototype::join(PIECES);
        };
    };
    (@result $type:ty) => { <$type as $crate::prototype::CType>::NAME };
    (@result $type:ty, $name:literal) => { $name };
    (@parameter $argument:ident: $type:ty, $whole:literal) => { [$whole, "", "", "", ""] };
    (@parameter $argument:ident: $type:ty) => {{
        use $crate::prototype::CType;
        [<$type>::QUALIFIER, <$type as CType>::NAME, " ", <$type>::STAR, stringify!($argument)]
    }};
}

/// The bytes in all of `pieces`.
pub const fn length(pieces: &[[&str; 5]]) -> usize {
    let (mut pieces, mut total) = (pieces.as_flattened(), 0);
    while let [piece, rest @ ..] = pieces {
        (pieces, total) = (rest, total + piece.len());
    }
    total
}

/// `pieces`, end to end.
pub const fn join<const LENGTH: usize>(pieces: &[[&str; 5]]) -> [u8; LENGTH] {
    let mut line = [0; LENGTH];
    let (mut pieces, mut room) = (pieces.as_flattened(), line.as_mut_slice());
    while let [piece, rest @ ..] = pieces {
        pieces = rest;
        if !piece.is_empty() {
            let (filled, left) = room.split_at_mut(piece.len());
            filled.copy_from_slice(piece.as_bytes());
            room = left;
        }
    }
    line
}
