//! The predefined operations, and their names.
#![forbid(unsafe_code)]

use crate::error::{Class, Error};

/// A predefined operation. Its code is the low byte of its handle in the MPICH ABI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
#[allow(missing_docs)]
pub enum Builtin {
    Max = 1,
    Min,
    Sum,
    Product,
    LogicalAnd,
    BitAnd,
    LogicalOr,
    BitOr,
    LogicalXor,
    BitXor,
    MinLocation,
    MaxLocation,
    Replace,
    NoOp,
}

const BUILTINS: [(Builtin, &str); 14] = [
    (Builtin::Max, "MPI_MAX"),
    (Builtin::Min, "MPI_MIN"),
    (Builtin::Sum, "MPI_SUM"),
    (Builtin::Product, "MPI_PROD"),
    (Builtin::LogicalAnd, "MPI_LAND"),
    (Builtin::BitAnd, "MPI_BAND"),
    (Builtin::LogicalOr, "MPI_LOR"),
    (Builtin::BitOr, "MPI_BOR"),
    (Builtin::LogicalXor, "MPI_LXOR"),
    (Builtin::BitXor, "MPI_BXOR"),
    (Builtin::MinLocation, "MPI_MINLOC"),
    (Builtin::MaxLocation, "MPI_MAXLOC"),
    (Builtin::Replace, "MPI_REPLACE"),
    (Builtin::NoOp, "MPI_NO_OP"),
];

impl Builtin {
    /// The operation for which `as u8` gives `code`.
    pub fn from_code(code: u8) -> Option<Self> {
        Some(BUILTINS.get(usize::from(code).checked_sub(1)?)?.0)
    }

    /// Its name in C.
    pub fn name(self) -> &'static str {
        BUILTINS[self as usize - 1].1
    }

    #[cold]
    pub(super) fn undefined(self, on: &str) -> Error {
        Error::new(Class::Op, format!("{} is not defined on {on}", self.name()))
    }
}
